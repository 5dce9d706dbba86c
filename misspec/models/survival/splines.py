"""Royston and Parmar's (2002) splines: the log cumulative hazard, or log odds, is cubic in log time."""

import itertools
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from misspec.definitions.family_names import MOST_KNOTS, SPLINE_SCALES
from misspec.errors import check_choice, check_count
from misspec.models.math.numeric import Tensor
from misspec.models.math.special import softplus
from misspec.models.survival.families import Family
from misspec.models.survival.priors import DataScale, Prior

_SLOPE_STEP_SD = 1.0
_LEAST_SLOPE = 1e-300
_LEAST_KNOT_GAP = 1e-4


def _bends(
    power: Callable[..., Tensor], x: Tensor, gammas: Sequence[Tensor], knots: Sequence[Tensor]
) -> Tensor:
    """The spline's terms beyond the linear one, for x between the outer knots."""
    first, *inner, last = knots
    from_first = power(x - first) / (last - first)
    terms = [
        gamma * (power(pt.maximum(x - knot, 0.0)) - (last - knot) * from_first)
        for gamma, knot in zip(gammas[2:], inner, strict=True)
    ]
    return sum(terms[1:], terms[0])


def _height_and_slope(x: Tensor, gammas: Sequence[Tensor], knots: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The spline at log time x. It is linear beyond the outer knots."""
    inside = pt.minimum(pt.maximum(x, knots[0]), knots[-1])
    height = gammas[0] + gammas[1] * inside + _bends(lambda d: d * d * d, inside, gammas, knots)
    slope = pt.maximum(gammas[1] + _bends(lambda d: 3 * d * d, inside, gammas, knots), _LEAST_SLOPE)
    return height + slope * (x - inside), slope


def _gamma_at(place: int, slopes: Sequence[Tensor], knots: Sequence[Tensor]) -> Tensor:
    """The coefficient of one inner knot, where the spline's slope has these B-spline coefficients."""

    def second_derivative(j: int) -> Tensor:
        is_outer = j in (0, len(knots) - 1)
        return 0.0 if is_outer else 2 * (slopes[j] - slopes[j - 1]) / (knots[j + 1] - knots[j - 1])

    def third_derivative(j: int) -> Tensor:
        return (second_derivative(j + 1) - second_derivative(j)) / (knots[j + 1] - knots[j])

    return (third_derivative(place) - third_derivative(place - 1)) / 6


def _rises(gammas: Sequence[Tensor], knots: Sequence[Tensor]) -> Tensor:
    """Whether the slope's B-spline coefficients are all positive. Each is where two knots' tangents meet."""
    found = gammas[1] > 0
    for knot, following in itertools.pairwise(knots[1:]):
        reach = following - knot
        found &= gammas[1] + _bends(lambda d, reach=reach: 3 * d * (d + reach), knot, gammas, knots) > 0
    return found


def _knot(place: int, count: int, s: DataScale) -> Tensor:
    """A quantile of the events' log times. If ties make two of those equal, the knots are evenly spaced."""
    quantiles = s.log_event_quantiles(np.linspace(0, 1, count))
    evenly = quantiles[0] + pt.maximum(quantiles[-1] - quantiles[0], 1.0) * place / (count - 1)
    return pt.switch((quantiles[1:] - quantiles[:-1]).min() > _LEAST_KNOT_GAP, quantiles[place], evenly)


def _priors(gammas: Sequence[str], knots: Sequence[str]) -> dict[str, Prior]:
    """The gammas derive from slopes that are positive, so that survival can never rise."""
    slopes = [f"slope_{j}" for j in range(len(knots) - 1)]

    def slope_near(previous: str, s: DataScale) -> Tensor:
        return pm.LogNormal.dist(pt.log(s[previous]), _SLOPE_STEP_SD)

    def gamma(place: int, s: DataScale) -> Tensor:
        return _gamma_at(place, [s[name] for name in slopes], [s[name] for name in knots])

    def intercept(s: DataScale) -> Tensor:
        others = [0.0, *(s[name] for name in gammas[1:])]
        return s["height"] - _height_and_slope(s.log_typical, others, [s[name] for name in knots])[0]

    priors: dict[str, Prior] = {name: partial(_knot, place, len(knots)) for place, name in enumerate(knots)}
    priors[slopes[0]] = lambda s: pm.LogNormal.dist(-pt.log(s.log_spread), 1.5)
    priors |= {name: partial(slope_near, previous) for previous, name in itertools.pairwise(slopes)}
    priors["height"] = lambda s: pm.Normal.dist(s.log_typical - s.log_mean, 3)
    priors[gammas[1]] = lambda s: s[slopes[0]]
    priors |= {name: partial(gamma, place) for place, name in enumerate(gammas[2:], 1)}
    return priors | {gammas[0]: intercept}


@cache
def spline(knots: int = 1, scale: str = "hazard") -> Family:
    """A spline with some inner `knots`, at quantiles of the events' log times, as in flexsurv.

    On the "hazard" scale covariates give proportional hazards, and on the "odds" scale proportional odds.
    """
    check_count("The number of knots", knots, 1, MOST_KNOTS)
    check_choice("spline scale", scale, SPLINE_SCALES)
    gamma_names = [f"gamma{j}" for j in range(knots + 2)]
    knot_names = [f"log_knot_{j}" for j in range(knots + 2)]

    def at(t: Tensor, p: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        return _height_and_slope(
            pt.log(t), [p[name] for name in gamma_names], [p[name] for name in knot_names]
        )

    def log_survival(t: Tensor, **p: Tensor) -> Tensor:
        height = at(t, p)[0]
        return -pt.exp(height) if scale == "hazard" else -softplus(height)

    def log_hazard(t: Tensor, **p: Tensor) -> Tensor:
        height, slope = at(t, p)
        return pt.log(slope) - pt.log(t) + (height if scale == "hazard" else -softplus(-height))

    tail = "Weibull" if scale == "hazard" else "log-logistic"
    return Family(
        f"spline-{scale}-{knots}",
        log_survival,
        _priors(gamma_names, knot_names),
        location=gamma_names[0],
        log_hazard=log_hazard,
        log_link=False,
        extrapolation=f"Beyond the last event it goes on as a {tail}, with the slope that it has there.",
        arguments=[*gamma_names, *knot_names],
        links=dict.fromkeys(gamma_names[1:], "identity"),
        is_law=lambda **p: _rises([p[name] for name in gamma_names], [p[name] for name in knot_names]),
        log_ratios={scale: lambda beta, **_: beta},
    )
