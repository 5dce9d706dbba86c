"""For when no family is right: a piecewise-constant hazard, a mixture, and a cure fraction."""

import itertools
from collections.abc import Callable
from functools import cache

import pymc as pm
import pytensor.tensor as pt

from misspec.definitions.family_names import CURE_SUFFIX, FLEXIBLE_FAMILIES, NAMED_FAMILIES, SPLINE_FAMILIES
from misspec.errors import check_choice, check_count, check_positive
from misspec.models.math.numeric import Tensor
from misspec.models.math.special import log_add
from misspec.models.survival.families import FAMILIES, WEIBULL, Family
from misspec.models.survival.priors import DataScale, Prior
from misspec.models.survival.splines import spline


@cache
def piecewise(pieces: int = 10, step_sd: float = 0.7) -> Family:
    """A hazard that is constant between knots at quantiles of the event times.

    Each log rate is normal about the one before it, with SD `step_sd`, which smooths the hazard.
    """
    check_count("The number of pieces", pieces, 2, 40)
    check_positive("step_sd", step_sd)
    rates = [f"rate_{k}" for k in range(1, pieces + 1)]
    knots = [f"knot_{k}" for k in range(1, pieces)]

    def log_survival(t: Tensor, **p: Tensor) -> Tensor:
        reached = [0.0, *(pt.minimum(t, p[knot]) for knot in knots), t]
        return -pt.add(*(p[rate] * (reached[k + 1] - reached[k]) for k, rate in enumerate(rates)))

    def log_hazard(t: Tensor, **p: Tensor) -> Tensor:
        value = pt.log(p[rates[0]])
        for knot, rate in zip(knots, rates[1:], strict=True):
            value = pt.switch(t > p[knot], pt.log(p[rate]), value)
        return value

    def knot_at(probability: float) -> Callable[[DataScale], Tensor]:
        return lambda s: s.event_quantile(probability)

    def near(previous: str) -> Callable[[DataScale], Tensor]:
        return lambda s: pm.LogNormal.dist(pt.log(s[previous]), step_sd)

    priors: dict[str, Prior] = {knot: knot_at(k / pieces) for k, knot in enumerate(knots, 1)}
    priors[rates[0]] = lambda s: pm.LogNormal.dist(s.log_rate, 3)
    priors |= {rate: near(previous) for previous, rate in itertools.pairwise(rates)}
    return Family(
        "piecewise",
        log_survival,
        priors,
        location=rates,
        log_hazard=log_hazard,
        log_ratios={"hazard": lambda beta, **_: beta},
        extrapolation="Beyond its last knot, it carries the last piece's hazard forward for ever.",
    )


@cache
def weibull_mixture() -> Family:
    """Two Weibull groups, with a share `weight` in the first. The second has the larger scale."""

    def mixed(part: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def formula(
            t: Tensor, weight: Tensor, shape_1: Tensor, scale_1: Tensor, shape_2: Tensor, scale_2: Tensor
        ) -> Tensor:
            first = part(t, {"shape": shape_1, "scale": scale_1})
            second = part(t, {"shape": shape_2, "scale": scale_2})
            return log_add(pt.log(weight) + first, pt.log1p(-weight) + second)

        return formula

    def shape(s: DataScale) -> Tensor:
        return pm.LogNormal.dist(0.5 - pt.log(s.log_spread), 0.8)

    return Family(
        "weibull-mixture",
        mixed(WEIBULL.log_s),
        log_density=mixed(WEIBULL.log_f),
        priors={
            "weight": lambda s: pm.Beta.dist(3, 3),
            "shape_1": shape,
            "shape_2": shape,
            "scale_1": lambda s: pm.LogNormal.dist(s.log_typical, 1.5 * s.log_spread),
            # Positive, so that the labels cannot swap.
            "log_scale_ratio": lambda s: pm.Gamma.dist(3, 2 / s.log_spread),
            "scale_2": lambda s: s["scale_1"] * pt.exp(s["log_scale_ratio"]),
        },
        location=["scale_1", "scale_2"],
        links={"weight": "logit", "shape_1": "log", "shape_2": "log"},
        extrapolation="In the long run it follows the Weibull hazard of whichever group survives longer.",
    )


@cache
def cure(family: str | Family) -> Family:
    """Any family, with a share `cured` that never has the event. Covariates reach that share too."""
    base = get_family(family)
    return Family(
        f"{base.name}{CURE_SUFFIX}",
        log_survival=lambda t, cured, **p: log_add(pt.log(cured), pt.log1p(-cured) + base.log_s(t, p)),
        log_density=lambda t, cured, **p: pt.log1p(-cured) + base.log_f(t, p),
        priors={**base.priors, "cured": lambda s: pm.Beta.dist(1, 1)},
        location=base.location,
        log_link=base.log_link,
        links={**base.links, "cured": "logit"},
        ancillary=[*base.ancillary, "cured"],
        is_law=base.is_law,
        arguments=[*base.parameters, "cured"],
        extrapolation="The cured die only of what a life table says. Without one, the mean is infinite.",
    )


FLEXIBLE: dict[str, Callable[[], Family]] = dict(
    zip(FLEXIBLE_FAMILIES, (piecewise, weibull_mixture), strict=True)
)


def get_family(family: str | Family) -> Family:
    """A family by name. Any name may end in "-cure"."""
    if isinstance(family, Family):
        return family
    if isinstance(family, str) and family.endswith(CURE_SUFFIX):
        return cure(family.removesuffix(CURE_SUFFIX))
    check_choice("family", family, NAMED_FAMILIES)
    if family in SPLINE_FAMILIES:
        return spline(*SPLINE_FAMILIES[family])
    return FAMILIES[family] if family in FAMILIES else FLEXIBLE[family]()
