"""Survival families. Each is one declaration, from which its likelihood, curves and simulation derive."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pymc as pm
import pytensor.tensor as pt

from misspec.definitions.family_names import STANDARD_FAMILIES
from misspec.definitions.signatures import parameters_of
from misspec.errors import InputError, as_list, check_choice, check_kind
from misspec.models.math import special
from misspec.models.math.incomplete_gamma import log_gamma_density, log_gamma_survival
from misspec.models.math.numeric import Tensor
from misspec.models.survival.links import LINKS
from misspec.models.survival.priors import DataScale, Prior, check_prior

type Formula = Callable[..., Tensor]
type Parameters = Mapping[str, Tensor]


@dataclass(frozen=True, eq=False, repr=False)
class Family:
    """A law for survival times, stated in PyTensor operations as functions of (t, **parameters).

    `log_survival` is enough. A `log_hazard` or a `log_density` beside it is faster and more exact in the
    tails. `priors` come in order, and may use the ones before them. Covariates multiply the `location`
    parameters by exp(x'b), or add x'b to them if `log_link` is false. They may also reach any parameter
    that has one of the `links` "log", "logit" and "identity", and reach the `ancillary` ones unasked.
    """

    name: str
    log_survival: Formula
    priors: Mapping[str, Prior]
    location: str | Sequence[str]
    log_hazard: Formula | None = None
    log_density: Formula | None = None
    log_link: bool = True
    extrapolation: str = "It extrapolates by its own formula."
    links: Mapping[str, str] = field(default_factory=dict)
    ancillary: Sequence[str] = ()
    log_ratios: Mapping[str, Formula] = field(default_factory=dict)
    """What a coefficient means, by kind, as in `{"hazard": lambda beta, shape, **_: -shape * beta}`."""
    is_law: Formula | None = None
    """Whether some `**parameters` give a survival curve, if moving the ancillary ones may not."""
    arguments: Sequence[str] | None = None
    """The parameters of formulas that take `**parameters`, if some of the priors are only helpers."""

    def __post_init__(self) -> None:
        check_kind("A family's name", self.name, str, "text")
        for formula in ("log_survival", "log_hazard", "log_density"):
            if formula == "log_survival" or getattr(self, formula) is not None:
                check_kind(f"`{formula}`", getattr(self, formula), Callable, "a function of (t, parameters)")
        check_kind("A family's priors", self.priors, Mapping, "a dict with one for each parameter")
        for name, prior in self.priors.items():
            check_prior(name, prior)
        for name in self.parameters:
            if name not in self.priors:
                raise InputError(f"Family {self.name!r} has no prior for its parameter {name!r}.")
        for name in self.located:
            check_choice("location parameter", name, self.parameters)
        for name, link in self.links.items():
            check_choice("parameter", name, self.parameters)
            check_choice("link", link, LINKS)

    def __repr__(self) -> str:
        return f"Family({self.name!r})"

    @cached_property
    def parameters(self) -> list[str]:
        """The arguments of the formulas. `priors` may also have helpers from which these derive."""
        if self.arguments is not None:
            return list(self.arguments)
        arguments = parameters_of(self.log_survival)[1:]
        return (
            list(self.priors)
            if any(a.kind is a.VAR_KEYWORD for a in arguments)
            else [a.name for a in arguments]
        )

    @property
    def located(self) -> list[str]:
        return as_list(self.location)

    def link(self, parameter: str) -> str:
        if parameter in self.located:
            return "log" if self.log_link else "identity"
        return self.links.get(parameter, "identity")

    def shifted(
        self,
        parameters: Mapping[str, Any],
        effect: Any,
        exp: Callable[[Any], Any] = pt.exp,
        ancillary: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """The parameters at the location's linear predictor `effect`, and at those of `ancillary` ones."""
        effects = dict.fromkeys(self.located, effect) | dict(ancillary or {})
        moved = {
            name: LINKS[self.link(name)].moved(parameters[name], own, exp) for name, own in effects.items()
        }
        return {**parameters, **moved}

    def log_s(self, t: Tensor, parameters: Parameters) -> Tensor:
        return self.log_survival(t, **{name: parameters[name] for name in self.parameters})

    def log_h(self, t: Tensor, parameters: Parameters) -> Tensor:
        own = {name: parameters[name] for name in self.parameters}
        if self.log_hazard:
            return self.log_hazard(t, **own)
        if self.log_density:
            return self.log_density(t, **own) - self.log_survival(t, **own)
        # Each element needs a time of its own for the gradient of the sum to be the elementwise derivative.
        times = t + pt.zeros_like(self.log_survival(t, **own))
        return pt.log(-pt.grad(self.log_survival(times, **own).sum(), times))

    def log_f(self, t: Tensor, parameters: Parameters) -> Tensor:
        if self.log_density:
            return self.log_density(t, **{name: parameters[name] for name in self.parameters})
        return self.log_h(t, parameters) + self.log_s(t, parameters)


def _log_time_prior(scale: DataScale) -> Tensor:
    return pm.LogNormal.dist(scale.log_mean, 3)


def _shape_prior(scale: DataScale) -> Tensor:
    return pm.LogNormal.dist(-pt.log(scale.log_spread), 1.5)


def _spread_prior(scale: DataScale) -> Tensor:
    return pm.LogNormal.dist(pt.log(scale.log_spread), 1.5)


def _log_ratio(t: Tensor, scale: Tensor) -> Tensor:
    return pt.log(t) - pt.log(scale)


EXPONENTIAL = Family(
    "exponential",
    log_survival=lambda t, rate: -rate * t,
    log_hazard=lambda t, rate: pt.log(rate) + pt.zeros_like(t),
    priors={"rate": lambda s: pm.Gamma.dist(0.5, 0.5 * pt.exp(-s.log_rate))},  # worth half an event
    location="rate",
    log_ratios={"hazard": lambda beta, **_: beta, "time": lambda beta, **_: -beta},
    extrapolation="Its hazard stays constant.",
)

WEIBULL = Family(
    "weibull",
    log_survival=lambda t, shape, scale: -pt.exp(shape * _log_ratio(t, scale)),
    log_hazard=lambda t, shape, scale: pt.log(shape) - pt.log(t) + shape * _log_ratio(t, scale),
    priors={"shape": _shape_prior, "scale": _log_time_prior},
    location="scale",
    links={"shape": "log"},
    log_ratios={"hazard": lambda beta, shape, **_: -shape * beta, "time": lambda beta, **_: beta},
    extrapolation="Its hazard goes on rising or falling as a power of time.",
)


def _as_log_gamma(t: Tensor, shape: Tensor, rate: Tensor) -> tuple[Tensor, Tensor]:
    return (pt.log(t) + pt.log(rate) - pt.log(shape)) * pt.sqrt(shape), 1 / pt.sqrt(shape)


GAMMA = Family(
    "gamma",
    log_survival=lambda t, shape, rate: log_gamma_survival(*_as_log_gamma(t, shape, rate)),
    log_density=lambda t, shape, rate: (
        log_gamma_density(*_as_log_gamma(t, shape, rate)) + pt.log(shape) / 2 - pt.log(t)
    ),
    priors={
        "shape": lambda s: pm.LogNormal.dist(-2 * pt.log(s.log_spread), 2),
        "rate": lambda s: pm.LogNormal.dist(pt.log(s["shape"]) - s.log_mean, 3),
    },
    location="rate",
    links={"shape": "log"},
    log_ratios={"time": lambda beta, **_: -beta},
    extrapolation="Its hazard levels off at the rate.",
)

LOGNORMAL = Family(
    "lognormal",
    log_survival=lambda t, meanlog, sdlog: special.log_normal_survival((pt.log(t) - meanlog) / sdlog),
    log_density=lambda t, meanlog, sdlog: (
        special.log_normal_density((pt.log(t) - meanlog) / sdlog) - pt.log(sdlog) - pt.log(t)
    ),
    priors={"meanlog": lambda s: pm.Normal.dist(s.log_mean, 3), "sdlog": _spread_prior},
    location="meanlog",
    log_link=False,
    links={"sdlog": "log"},
    log_ratios={"time": lambda beta, **_: beta},
    extrapolation="Its hazard peaks and then falls towards zero, which gives a long tail.",
)

LOGLOGISTIC = Family(
    "loglogistic",
    log_survival=lambda t, shape, scale: -special.softplus(shape * _log_ratio(t, scale)),
    log_hazard=lambda t, shape, scale: (
        pt.log(shape) - pt.log(t) - special.softplus(-shape * _log_ratio(t, scale))
    ),
    priors={"shape": _shape_prior, "scale": _log_time_prior},
    location="scale",
    links={"shape": "log"},
    log_ratios={"time": lambda beta, **_: beta, "odds": lambda beta, shape, **_: -shape * beta},
    extrapolation="Its hazard falls like 1 / t, and its mean is infinite if the shape is at most 1.",
)


def _gompertz_rate_prior(s: DataScale) -> Tensor:
    """For any shape, it centres the cumulative hazard at a typical time near the exponential model's."""
    return pm.LogNormal.dist(-s.log_mean - pt.log(special.exprel(s["shape"] * pt.exp(s.log_typical))), 3)


GOMPERTZ = Family(
    "gompertz",
    log_survival=lambda t, shape, rate: -rate * t * special.exprel(shape * t),
    log_hazard=lambda t, shape, rate: pt.log(rate) + shape * t,
    priors={
        "shape": lambda s: pm.Normal.dist(0, 2 / (s.log_spread * pt.exp(s.log_typical))),
        "rate": _gompertz_rate_prior,
    },
    location="rate",
    links={"shape": "identity"},
    log_ratios={"hazard": lambda beta, **_: beta},
    extrapolation=(
        "Its hazard changes exponentially. If it falls, survival levels off and the mean is infinite."
    ),
)

GENGAMMA = Family(
    "gengamma",
    log_survival=lambda t, mu, sigma, Q: log_gamma_survival((pt.log(t) - mu) / sigma, Q),
    log_density=lambda t, mu, sigma, Q: (
        log_gamma_density((pt.log(t) - mu) / sigma, Q) - pt.log(sigma) - pt.log(t)
    ),
    priors={
        "mu": lambda s: pm.Normal.dist(s.log_mean, 3),
        "sigma": _spread_prior,
        "Q": lambda s: pm.Normal.dist(0, 2),
    },
    location="mu",
    log_link=False,
    links={"sigma": "log", "Q": "identity"},
    log_ratios={"time": lambda beta, **_: beta},
    extrapolation="Its tail runs from Weibull (Q = 1) through log-normal (Q = 0) to a power of time (Q < 0).",
)

_DECLARED = {value.name: value for value in list(globals().values()) if isinstance(value, Family)}
FAMILIES = {name: _DECLARED[name] for name in STANDARD_FAMILIES}
