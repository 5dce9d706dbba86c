"""Answers from the likelihood given significance, which need no prior.

Throughout, z is the estimate and m the effect, both in standard errors.
"""

from collections.abc import Callable

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.optimize.elementwise import find_root

from misspec.analysis.selection.posterior import effect_posterior
from misspec.definitions.selection import Significance, log_mills

_OUT_OF_REACH = 12.0  # this far past the threshold, selection changes nothing in double precision
_TABLE_ROWS = 300
_FINE_NODES = 3000


def _solve(
    test: Significance, equation: Callable[[np.ndarray, np.ndarray], np.ndarray], z: np.ndarray
) -> np.ndarray:
    """The m at which an increasing function of (m, z) is zero, for significant, positive z."""
    near = np.minimum(z, test.critical + _OUT_OF_REACH)
    floor = -near - 8 if test.sides == 2 else -8 - 40 / (near - test.critical)
    with np.errstate(all="ignore"):
        found = find_root(
            equation, (floor, near + 8), args=(near,), tolerances={"xatol": 1e-7, "xrtol": 1e-9}
        )
    return found.x + (z - near)


def mode(test: Significance, z: np.ndarray) -> np.ndarray:
    """The conditional maximum-likelihood estimate: the m whose significant results average z."""
    c = np.asarray(test.critical)

    def excess(m: np.ndarray, z: np.ndarray) -> np.ndarray:
        lower_edge = np.exp(test.log_likelihood(-c, m)) if test.sides == 2 else 0
        return m + np.exp(test.log_likelihood(c, m)) - lower_edge - z

    return _solve(test, excess, z)


def inversion(test: Significance, z: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
    """Equal-tailed confidence limits from the truncated normal's distribution function."""

    def limit(tail: float) -> np.ndarray:
        return _solve(test, lambda m, z: test.log_likelihood(z, m) + log_mills(z - m) - np.log(tail), z)

    return limit((1 - level) / 2), limit((1 + level) / 2)


def flat_prior_summary(test: Significance, z: np.ndarray, level: float) -> np.ndarray:
    """Columns: the mean, the HPD interval and the equal-tailed interval, for significant, positive z."""

    def exact(z: np.ndarray) -> np.ndarray:
        posterior = effect_posterior(z, np.ones(len(z)), test=test, nodes=_FINE_NODES)
        sets = posterior.hpd(level)
        tails = [posterior.quantile((1 + sign * level) / 2) for sign in (-1, 1)]
        return np.column_stack([posterior.mean, sets.lower, sets.upper, *tails])

    margin = np.minimum(z - test.critical, _OUT_OF_REACH)
    if len(z) <= _TABLE_ROWS:
        found = exact(test.critical + margin)
    else:  # the answers are smooth functions of the margin alone, so a table serves any number of rows
        least = np.clip(margin.min(), 1e-9, 0.1)
        table = np.geomspace(least, _OUT_OF_REACH, _TABLE_ROWS)
        spline = CubicSpline(np.log(table), np.arcsinh(exact(test.critical + table)))
        found = np.sinh(spline(np.log(np.maximum(margin, least))))
    return found + (z - test.critical - margin)[:, None]
