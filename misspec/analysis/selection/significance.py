"""Exact inference for a normal estimate that passed a significance test, vectorised over estimates.

Throughout, z is the estimate and m the effect, both in standard errors.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.optimize.elementwise import find_root
from scipy.special import erfcx, expit, ndtr

from misspec.analysis.posterior.grid import GridPosterior, hull
from misspec.analysis.selection.effect_prior import EffectPrior
from misspec.definitions.selection import LOG_ROOT_2PI, NormalTails, critical_value, selected_log_likelihood

_OUT_OF_REACH = 12.0  # this far past the threshold, selection changes nothing in double precision
_ONE_SIDED_EDGE = 10.0
_TABLE_ROWS = 300
_FINE_NODES = 3000


def _log_mills(x: np.ndarray) -> np.ndarray:
    """log [P(Z > x) / phi(x)]."""
    return np.log(erfcx(x / np.sqrt(2)) * np.sqrt(np.pi / 2))


def _log_beyond(edge: np.ndarray, other: np.ndarray | None = None) -> np.ndarray:
    # With alpha at least 1e-300, the nearer tail does not underflow where it is used.
    return np.log(ndtr(-edge) if other is None else ndtr(-edge) + ndtr(-other))


_ON_ARRAYS = NormalTails(_log_beyond, _log_mills, np.where)


@dataclass(frozen=True)
class Significance:
    """A z test at level `alpha`: two-sided, or with `sides=1` passed only by a positive estimate."""

    alpha: float = 0.05
    sides: int = 2

    def __post_init__(self) -> None:
        critical_value(self.alpha, self.sides)  # refuses a test that makes no sense

    @property
    def critical(self) -> float:
        return critical_value(self.alpha, self.sides)

    def passes(self, z: np.ndarray) -> np.ndarray:
        return (np.abs(z) if self.sides == 2 else z) > self.critical

    @np.errstate(all="ignore")
    def log_likelihood(self, z: np.ndarray, m: np.ndarray) -> np.ndarray:
        """log [phi(z - m) / P(significant | m)]."""
        return selected_log_likelihood(z, m, self.critical, self.sides, _ON_ARRAYS)

    def _solve(self, equation: Callable[[np.ndarray, np.ndarray], np.ndarray], z: np.ndarray) -> np.ndarray:
        """The m at which an increasing function of (m, z) is zero, for significant, positive z."""
        near = np.minimum(z, self.critical + _OUT_OF_REACH)
        floor = -near - 8 if self.sides == 2 else -8 - 40 / (near - self.critical)
        with np.errstate(all="ignore"):
            found = find_root(
                equation, (floor, near + 8), args=(near,), tolerances={"xatol": 1e-7, "xrtol": 1e-9}
            )
        return found.x + (z - near)

    def mode(self, z: np.ndarray) -> np.ndarray:
        """The conditional maximum-likelihood estimate: the m whose significant results average z."""
        c = np.asarray(self.critical)

        def excess(m: np.ndarray, z: np.ndarray) -> np.ndarray:
            lower_edge = np.exp(self.log_likelihood(-c, m)) if self.sides == 2 else 0
            return m + np.exp(self.log_likelihood(c, m)) - lower_edge - z

        return self._solve(excess, z)

    def inversion(self, z: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
        """Equal-tailed confidence limits from the truncated normal's distribution function."""

        def limit(tail: float) -> np.ndarray:
            return self._solve(lambda m, z: self.log_likelihood(z, m) + _log_mills(z - m) - np.log(tail), z)

        return limit((1 - level) / 2), limit((1 + level) / 2)

    def flat_prior_summary(self, z: np.ndarray, level: float) -> np.ndarray:
        """Columns: the mean, the HPD interval and the equal-tailed interval, for significant, positive z."""

        def exact(z: np.ndarray) -> np.ndarray:
            posterior = effect_posterior(z, np.ones(len(z)), test=self, nodes=_FINE_NODES)
            sets = posterior.hpd(level)
            tails = [posterior.quantile((1 + sign * level) / 2) for sign in (-1, 1)]
            return np.column_stack([posterior.mean, sets.lower, sets.upper, *tails])

        margin = np.minimum(z - self.critical, _OUT_OF_REACH)
        if len(z) <= _TABLE_ROWS:
            found = exact(self.critical + margin)
        else:  # the answers are smooth functions of the margin alone, so a table serves any number of rows
            least = np.clip(margin.min(), 1e-9, 0.1)
            table = np.geomspace(least, _OUT_OF_REACH, _TABLE_ROWS)
            spline = CubicSpline(np.log(table), np.arcsinh(exact(self.critical + table)))
            found = np.sinh(spline(np.log(np.maximum(margin, least))))
        return found + (z - self.critical - margin)[:, None]


@np.errstate(all="ignore")
def effect_posterior(
    estimate: np.ndarray,
    se: np.ndarray,
    prior: EffectPrior | None = None,
    test: Significance | None = None,
    replication: tuple[np.ndarray, np.ndarray] | None = None,
    nodes: int = 256,
) -> GridPosterior:
    """The posterior of each effect. The prior is flat if None, and the likelihood allows for `test` if given.

    `replication` is a further estimate and its SE, which was not selected.
    """
    z = (estimate / se)[:, None]
    one_sided = test is not None and test.sides == 1
    nodes = max(nodes, 512) if one_sided else nodes
    sds = prior.in_standard_errors(se) if prior else np.ones_like(z)
    centre = again = again_se = z
    width = np.ones_like(z)
    if replication:
        again, again_se = (replication[0] / se)[:, None], (replication[1] / se)[:, None]
        width = 1 / np.sqrt(1 + again_se**-2)
        centre = (z + again / again_se**2) * width**2

    def log_likelihood(m: np.ndarray) -> np.ndarray:
        first = test.log_likelihood(z, m) if test else -((z - m) ** 2) / 2
        return first - ((again - m) / again_se) ** 2 / 2 if replication else first

    def log_density(m: np.ndarray) -> np.ndarray:
        if not prior:
            return log_likelihood(m)
        # Taking out the widest slab's exponent keeps the sum from underflowing.
        half_square = -m * m / 2
        widest = sds.max(axis=1, keepdims=True) ** -2
        slabs = zip(prior.weights, sds.T[:, :, None], strict=True)
        total = sum(weight / sd * np.exp(half_square * (sd**-2 - widest)) for weight, sd in slabs)
        return log_likelihood(m) + half_square * widest + np.log(total) - LOG_ROOT_2PI

    # Features near zero are as narrow as the narrowest slab, or as the kink that a strict test puts there.
    fine = np.minimum(sds.min(axis=1, keepdims=True), 1 / max(test.critical, 1) if test else 1)
    far = 1e12 if one_sided else np.abs(centre) + 50
    outwards = fine * np.sinh(np.arcsinh(far / fine) * np.linspace(-1, 1, 41))
    points = np.sort(np.hstack([outwards, centre + width * np.linspace(-8, 8, 9)]), axis=1)
    for count in (24, 24, 24) if nodes > 256 else (24,):
        low, high = hull(points, log_density(points))
        points = low + (high - low) * np.linspace(0, 1, count)
    low, high = hull(points, log_density(points))
    near_low, near_high = np.clip(-4 * fine, low, high), np.clip(4 * fine, low, high)
    apart = near_low >= near_high
    near_low, near_high = np.where(apart, low, near_low), np.where(apart, high, near_high)
    extra = near_low + (near_high - near_low) * (np.arange(nodes // 6) + 0.382) / (nodes // 6)
    steps = np.linspace(0, 1, nodes - nodes // 6)
    main = low + (high - low) * steps
    if one_sided:  # a sharp edge near the estimate, and a tail that may be thousands of times longer
        main = high - _ONE_SIDED_EDGE * np.sinh(np.arcsinh((high - low) / _ONE_SIDED_EDGE) * steps[::-1])
    points = np.sort(np.hstack([main, extra]), axis=1)

    def atom(log_slab: np.ndarray) -> np.ndarray:
        assert prior is not None
        return expit(np.log(prior.null) + log_likelihood(np.zeros_like(z))[:, 0] - log_slab)

    return GridPosterior(points, log_density(points), se, atom if prior else None)
