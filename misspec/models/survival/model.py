"""The PyMC factory for any survival family, with censoring, delayed entry and covariates."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph import graph_inputs

from misspec.definitions.censoring import censor
from misspec.errors import InputError, as_list, check_choice, check_kind
from misspec.models.math.numeric import Tensor, evaluate
from misspec.models.survival.calculus import area_to, time_at
from misspec.models.survival.curves import Curves
from misspec.models.survival.families import Family, Parameters
from misspec.models.survival.flexible import get_family
from misspec.models.survival.law import Law, check_times
from misspec.models.survival.likelihood import log_likelihood, registry_log_likelihood
from misspec.models.survival.priors import (
    DataScale,
    Prior,
    check_prior,
    column_spread,
    declare,
    is_random,
    resolve,
    step_of,
)

COEFFICIENTS = "beta"
TRIAL_TERM, REGISTRY_TERM = "time", "external"
_COEFFICIENT_SD = 2.5


def coefficient_names(family: Family) -> list[str]:
    """The vectors of coefficients that a family can have: the location's, and one for each other link."""
    return [COEFFICIENTS, *(f"{COEFFICIENTS}_{name}" for name in family.links)]


def _as_data(value: Any) -> Tensor | None:
    if value is None or isinstance(value, pt.TensorVariable):
        return None if value is None else value.astype("float64")
    return pt.constant(np.asarray(value, dtype=float))


def _is_concrete(*data: Tensor) -> bool:
    return not any(isinstance(source, SharedVariable) for source in graph_inputs(data))


def _scale_of(*data: Tensor | None) -> DataScale:
    """Of known data it is constant, so that the priors can be printed or frozen."""
    given = [own for own in data if own is not None]
    values = iter(evaluate(given) if _is_concrete(*given) else given)
    return DataScale.of(*(None if own is None else next(values) for own in data))


@dataclass(frozen=True)
class _TensorLaw(Law[Tensor]):
    """A family at a model's parameters. It is evaluated for every draw, so its grids are coarse."""

    family: Family
    parameters: Parameters
    scale: DataScale

    def _log_s(self, axes: int) -> Callable[[Tensor], Tensor]:
        padded = {name: pt.shape_padright(value, axes) for name, value in self.parameters.items()}
        return lambda t: self.family.log_s(t, padded)

    def survival(self, times: Sequence[float]) -> Tensor:
        return pt.exp(self._log_s(1)(pt.constant(np.array(times, float))))

    def time_at(self, log_survival: float) -> Tensor:
        return time_at(self._log_s(1), log_survival, self.scale.log_typical, self.scale.log_spread, 10, 3, pt)

    def rmst(self, horizon: float | Sequence[float]) -> Tensor:
        ends = np.array(horizon, float)[..., None]
        bulk = self.scale.log_typical, self.scale.log_spread
        return area_to(self._log_s(ends.ndim), pt.constant(ends), 0.0, *bulk, 32, pt)


@dataclass(frozen=True, eq=False)
class SurvivalModel:
    """A factory: `SurvivalModel("weibull", horizon=5)(time, event)` is a PyMC model.

    Its variables are the family's parameters, the coefficients `beta`, and `median`, `survival` at `times`
    and `rmst` at `horizon`. With covariates those are given for each row of `profiles`, along with
    `rmst_difference` from the first. The default profiles suit arms coded as dummy columns.

    `ancillary` names further parameters that the covariates reach, or maps each to some of the `covariates`.
    The coefficients of `shape` are then `beta_shape`. `priors` replace the defaults by name, and hold at the
    covariates' means.
    """

    family: Any
    """A name or a `Family`. It is a `Family` once the model is made."""
    priors: Mapping[str, Prior] = field(default_factory=dict)
    times: Sequence[float] = ()
    horizon: float | Sequence[float] | None = None
    median: bool = True
    covariates: Sequence[str] | None = None
    profiles: Mapping[Any, Any] | None = None
    ancillary: str | Sequence[str] | Mapping[str, Sequence[str] | None] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "family", get_family(self.family))
        check_kind("The priors", self.priors, Mapping, "a dict, such as {'shape': 'LogNormal(0, 0.5)'}")
        for name, prior in self.priors.items():
            check_choice(
                f"{self.family.name} parameter", name, [*self.family.priors, *coefficient_names(self.family)]
            )
            check_prior(name, prior)
        check_kind("The profiles", self.profiles, Mapping | None, "a dict of labels and rows of covariates")
        object.__setattr__(self, "times", tuple(as_list(self.times)))
        if self.covariates is not None:
            object.__setattr__(self, "covariates", as_list(self.covariates))
        for name in self.reached:
            check_choice(f"ancillary parameter of {self.family.name}", name, self.family.links)
        check_times(self.times)
        if self.horizon is not None:
            check_times(self.horizon)

    @property
    def reached(self) -> dict[str, Any]:
        """The ancillary parameters, each with the columns of x that it takes."""
        given = (
            self.ancillary if isinstance(self.ancillary, Mapping) else dict.fromkeys(as_list(self.ancillary))
        )
        names = list(self.covariates or ())
        columns: dict[str, Any] = dict.fromkeys([*self.family.ancillary, *given], slice(None))
        for parameter, own in given.items():
            if own is not None:
                for name in as_list(own):
                    check_choice("covariate", name, names)
                columns[parameter] = list(map(names.index, as_list(own)))
        return {parameter: own for parameter, own in columns.items() if own != []}

    @property
    def description(self) -> str:
        own = f", with its own prior for {', '.join(self.priors)}" if self.priors else ""
        return f"The {self.family.name} survival model{own}"

    def __call__(
        self,
        time: Any,
        event: Any,
        entry: Any = None,
        upper: Any = None,
        x: Any = None,
        case_weights: Any = None,
        background: Any = None,
        external: Any = None,
        external_x: Any = None,
    ) -> pm.Model:
        """`event` is 1 for an event at `time` and 0 for censoring. `x` has a column for each covariate.

        A subject's term is multiplied by its `case_weights`. With `background`, the population's hazard at
        each event, the family is the excess hazard. `external` has a registry's rows of (start, stop, at
        risk, survivors, the population's summed hazard), for people with the covariates `external_x`.
        """
        time, event, entry, upper, x = map(_as_data, (time, event, entry, upper, x))
        weights, background, external, external_x = map(
            _as_data, (case_weights, background, external, external_x)
        )
        scale = _scale_of(time, event, entry, upper, weights)
        with pm.Model() as model:
            fitted = shown = registered = self._declare(scale, x is not None)
            if x is not None:
                x = x[:, None] if x.ndim == 1 else x
                at = self._regress(fitted, scale, x, weights)
                fitted, shown = at(x), at(self._profile_rows(x.type.shape[1]))
                registered = registered if external_x is None else at(external_x)
            terms = log_likelihood(self.family, fitted, time, event, entry, upper, background)
            if x is not None and self.reached and self.family.is_law:
                terms = pt.switch(self.family.is_law(**fitted), terms, -np.inf)
            pm.Potential(TRIAL_TERM, terms if weights is None else weights * terms)
            if external is not None:
                pm.Potential(REGISTRY_TERM, registry_log_likelihood(self.family, registered, external))
            self._derive(shown, scale, () if x is None else ("profile",))
        return model

    def _declare(self, scale: DataScale, has_covariates: bool) -> Parameters:
        moving = [*self.family.located, *self.reached] if has_covariates else []
        parameters: dict[str, Tensor] = {}
        for name, default in self.family.priors.items():
            prior = resolve(self.priors.get(name, default), replace(scale, earlier=parameters))
            options = {}
            if self.family.parameters == ["rate"] and name in self.priors and is_random(prior):
                # A rate starts at events over total time, as its default prior would have it, if it can.
                guess = pt.exp(scale.log_rate)
                inside = pm.logp(prior, guess) > -np.inf
                options["initval"] = pt.switch(
                    inside, guess, pm.distributions.distribution.support_point(prior)
                )
            parameters[name] = declare(f"{name}_at_mean" if name in moving else name, prior, **options)
        return parameters

    def _regress(
        self, parameters: Parameters, scale: DataScale, x: Tensor, weights: Tensor | None
    ) -> Callable[[Tensor], Parameters]:
        """Declare the coefficients, and give the parameters as a function of rows of covariates."""
        model = pm.modelcontext(None)
        count = x.type.shape[1]
        names = np.array(self.covariates or range(count), object)
        if len(names) != count:
            raise InputError(f"There are {len(names)} covariate names for {count} columns.")

        def mean(values: Tensor) -> Tensor:
            if weights is None:
                return values.mean(axis=0)
            return (weights[:, None] * values).sum(axis=0) / weights.sum()

        centre, spread = mean(x), column_spread(x, mean)
        if _is_concrete(centre):
            centre, spread = map(pt.constant, evaluate([centre, spread]))

        def coefficients(name: str, dim: str, columns: Any, step: Any) -> Tensor:
            model.add_coord(dim, list(names[columns]))
            usual = pm.Normal.dist(0, _COEFFICIENT_SD * step / spread[columns])
            prior = resolve(self.priors.get(name, usual), scale)
            return declare(name, prior, () if prior.ndim else (len(names[columns]),), dims=(dim,))

        values = {COEFFICIENTS: coefficients(COEFFICIENTS, "covariate", slice(None), 1.0)}
        for name, columns in self.reached.items():
            own = f"{COEFFICIENTS}_{name}"
            values[own] = coefficients(own, f"{name}_covariate", columns, step_of(parameters[name]))

        def at(rows: Tensor) -> Parameters:
            centred = rows - centre
            return self._shifted(
                parameters, lambda name, columns: centred[..., columns] @ values[name], pt.exp
            )

        baseline = at(np.zeros(count))
        for name in [*self.family.located, *self.reached]:
            pm.Deterministic(name, baseline[name])
        return at

    def _shifted(
        self, parameters: Mapping[str, Any], effect: Callable[[str, Any], Any], exp: Callable[[Any], Any]
    ) -> dict[str, Any]:
        """`effect` gives the linear predictor of a vector of coefficients and its columns."""
        ancillary = {
            name: effect(f"{COEFFICIENTS}_{name}", columns) for name, columns in self.reached.items()
        }
        return self.family.shifted(parameters, effect(COEFFICIENTS, slice(None)), exp, ancillary)

    def _profile_rows(self, count: int) -> np.ndarray:
        profiles = self.profiles or dict(enumerate(np.eye(count + 1, count, -1)))
        pm.modelcontext(None).add_coord("profile", list(profiles))
        return np.array(list(profiles.values()), dtype=float).reshape(len(profiles), count)

    def _derive(self, parameters: Parameters, scale: DataScale, dims: tuple[str, ...]) -> None:
        model = pm.modelcontext(None)
        profiles = list(model.coords["profile"]) if dims else []
        law = _TensorLaw(self.family, parameters, scale)
        found = law.quantities(self.times, self.horizon, self.median, len(profiles))
        by_horizon = ("horizon",) if self.horizon is not None and np.ndim(self.horizon) else ()
        if "survival" in found:
            model.add_coord("at", list(self.times))
        if by_horizon:
            model.add_coord("horizon", np.array(self.horizon, float).tolist())
        if "rmst_difference" in found:
            model.add_coord("contrast", [f"{other} - {profiles[0]}" for other in profiles[1:]])
        axes = {
            "median": dims,
            "survival": (*dims, "at"),
            "rmst": (*dims, *by_horizon),
            "rmst_difference": ("contrast", *by_horizon),
        }
        for name, own in axes.items():
            if name in found:
                pm.Deterministic(name, found[name], dims=own)

    def curves(self, values: Mapping[str, Any], x: np.ndarray | None = None) -> Curves:
        """The family at some values of the variables. Rows of covariates `x` add a last axis."""
        parameters = {name: np.asarray(values[name], dtype=float) for name in self.family.parameters}
        if x is not None:
            rows = np.asarray(x) if np.ndim(x) == 2 else np.reshape(x, (-1, 1))
            parameters = self._shifted(
                {name: value[..., None] for name, value in parameters.items()},
                lambda name, columns: np.asarray(values[name]) @ rows[:, columns].T,
                np.exp,
            )
        return Curves(self.family, **parameters)

    def simulate(
        self, rng: np.random.Generator, time: np.ndarray, entry: Any = None, x: Any = None, **values: Any
    ) -> dict[str, np.ndarray]:
        """New outcomes for the same subjects, followed to the last time in `time`. Calibration uses it."""
        curves = self.curves(
            {
                name: np.broadcast_to(v, len(time)) if x is None and name in self.family.parameters else v
                for name, v in values.items()
            },
            x,
        )
        data = censor(curves.draw(rng, entry), np.max(time))
        if "upper" in values:
            data["upper"] = np.full(len(time), np.inf)
        return data
