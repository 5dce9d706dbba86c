"""Summaries and HPD sets of weighted draws."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from misspec.analysis.posterior.irregular import EDGE, irregular_set, likeliest_integers, valley_depth
from misspec.analysis.posterior.marginals import Summary
from misspec.analysis.posterior.sets import HPDSet, IntervalKind, Sets
from misspec.analysis.posterior.weights import weighted_quantiles
from misspec.errors import InputError, check_probability

_NEGLIGIBLE_WEIGHT = 1e-12
_STARTS = 21  # left ends tried for the shortest interval
_SCREEN = np.linspace(EDGE, 1 - EDGE, 41)  # quantiles that screen for a point mass or a second mode
_LEAP = 1.75  # times the shortest width
_WIDE_SD = 0.33  # an SD as a share of the central 95%, which is 0.26 for a normal
_LARGEST_SHARE = 0.1  # of the variance, from one point
_LARGEST_PULL = 0.004  # of one point on the mean, as a share of the central 95%
_CURABLE_PULL = 4 * _LARGEST_PULL  # more points mend a light, far mode, but not a tail that has no mean

type Bounds = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""Given data sets, elements, and a mask of each one's outer draws: the bound beyond those, or NaN."""


@cache
def _smoother(most: int) -> np.ndarray:
    """Centred moving averages that narrow towards the ends. They steady the noisy minimum of the widths."""
    index = np.arange(_STARTS)
    reach = np.minimum(np.minimum(index, index[::-1]), most)[:, None]
    kernel = np.maximum(reach + 1 - np.abs(index - index[:, None]), 0)
    return kernel / kernel.sum(axis=1, keepdims=True)


def _shortest(lows: np.ndarray, highs: np.ndarray, are_nodes: bool) -> Sets:
    widths = np.nan_to_num(highs - lows, nan=1e300, posinf=1e300)
    best = np.vecdot(widths[:, None], _smoother(3)).argmin(axis=1)
    if not are_nodes:
        # The shortest of many noisy widths is short by luck, and holds too little. A wider average mends
        # that, unless some of the intervals leap a gap in the posterior.
        is_even = widths[:, 1:-1].max(axis=1) < _LEAP * widths.min(axis=1)
        best[is_even] = np.vecdot(widths[is_even, None], _smoother(_STARTS // 2)).argmin(axis=1)
    rows = np.arange(len(lows))
    return Sets.intervals(lows[rows, best], highs[rows, best])


class WeightedDraws:
    """`values[row, draw]` with weights that sum to one in each row.

    Several rows that share their weights may be given as values[group, row, draw].
    """

    @classmethod
    def by_element(
        cls, values: np.ndarray, weights: np.ndarray, bounds: Bounds | None = None, are_nodes: bool = False
    ) -> WeightedDraws:
        """values[data set, draw, ...] as one row for each data set and element."""
        elements = values.reshape(*weights.shape, -1).mT
        width = elements.shape[1]
        draws = cls(elements, weights)
        draws.are_nodes = are_nodes
        draws._bounds = bounds and (lambda rows, is_outer: bounds(rows // width, rows % width, is_outer))
        return draws

    def __init__(self, values: np.ndarray, weights: np.ndarray) -> None:
        self._bounds: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
        self.are_nodes = False
        """Whether the points are those of a quadrature, and so free of noise."""
        self.whole_numbers = values.dtype.kind in "iub"
        count, points = weights.shape
        own = np.array(values, float, order="C").reshape(count, -1, points)
        # Far out, where a point counts for nothing, its value may have overflowed.
        sets, far = np.nonzero(weights < _NEGLIGIBLE_WEIGHT)
        own[sets, :, far] = own[sets, :, weights.argmax(axis=1)[sets]]
        self.values = own.reshape(-1, points)
        self.weights = np.repeat(weights, own.shape[1], axis=0)

    def weighted(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        return self.values[row], self.weights[row]

    def mass(self, threshold: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        column = threshold[:, None]
        return np.vecdot(self.weights, self.values < column), np.vecdot(self.weights, self.values > column)

    def mass_error(self, floor: np.ndarray, ceiling: np.ndarray) -> np.ndarray:
        """The Monte Carlo SE of the probability between two values, were the points independent."""
        inside = (self.values > floor[:, None]) & (self.values < ceiling[:, None])
        influence = self.weights * (inside - np.vecdot(self.weights, inside)[:, None])
        return np.sqrt(np.vecdot(influence, influence))

    def _reach_bound(self, ends: np.ndarray, outer: np.ndarray, side: int) -> None:
        """Where a set ends at the outermost draws, and a bound lies just beyond them, move it there.

        `outer` has quantiles from the outermost inwards, and `side` is -1 for lower ends and 1 for upper.
        """
        rows = np.flatnonzero((side * ends >= side * outer[:, 0]) & np.isfinite(ends))
        if self._bounds and len(rows):
            inner = outer[rows, _STARTS // 2]
            bound = self._bounds(rows, side * self.values[rows] >= side * inner[:, None])
            gap = side * (bound - ends[rows])
            is_near = (gap > 0) & (gap <= side * (ends[rows] - inner) / 2)
            ends[rows[is_near]] = bound[is_near]

    def _lone_pull(self, mean: np.ndarray, sd: np.ndarray, width: np.ndarray) -> np.ndarray:
        """Where one point sets much of the variance: the most that any moves the mean, over `width`."""
        found = np.zeros(len(mean))
        rows = np.flatnonzero((sd > _WIDE_SD * width) & (width > 0) & np.isfinite(mean))
        apart = np.abs(self.values[rows] - mean[rows, None])
        pull = self.weights[rows] * apart
        is_heavy = ~((pull * apart).max(axis=1) < _LARGEST_SHARE * sd[rows] ** 2)
        found[rows] = np.where(is_heavy, pull.max(axis=1) / width[rows], 0)
        return found

    @np.errstate(all="ignore")
    def summary(self, level: float, kind: IntervalKind) -> Summary:
        values, weights = self.values, self.weights
        mean = np.vecdot(weights, values)
        deviations = values - mean[:, None]
        deviations *= deviations
        sd = np.where(np.isinf(mean), np.inf, np.sqrt(np.vecdot(weights, deviations)))
        edge = min(EDGE, (1 - level) / 100)
        starts = np.linspace(edge, 1 - level - edge, _STARTS)
        quantiles = weighted_quantiles(values, weights, np.concatenate([starts, starts + level, _SCREEN]))
        if self.whole_numbers:
            quantiles = np.round(quantiles)
        lows, highs, screen = np.split(quantiles, [_STARTS, 2 * _STARTS], axis=1)
        if kind == "equal-tailed":
            sets = Sets.intervals(lows[:, _STARTS // 2], highs[:, _STARTS // 2])
        else:
            sets = _shortest(lows, highs, self.are_nodes)
        if kind == "hpd":
            spacings = np.diff(screen, axis=1)
            irregular = (spacings == 0).any(axis=1) | (valley_depth(spacings) > 2.5).any(axis=1)
            for row in np.flatnonzero(irregular & np.isfinite(mean)).tolist():
                if self.whole_numbers:
                    sets.put(row, likeliest_integers(values[row], weights[row], level))
                elif region := irregular_set(values[row], weights[row], level):
                    sets.put(row, region)
        if kind != "equal-tailed" and not self.whole_numbers:
            self._reach_bound(sets.lower, lows, -1)
            self._reach_bound(sets.upper, highs[:, ::-1], 1)
        summary = Summary(mean, screen[:, len(_SCREEN) // 2], sd, sets)
        pull = self._lone_pull(mean, sd, screen[:, -2] - screen[:, 1])
        if (doubtful := pull > _LARGEST_PULL).any():
            summary.reasons = np.where(doubtful, "its mean rests on a few points far in a tail", "")
            summary.wants_points = doubtful & (pull < _CURABLE_PULL)
        return summary


def hpd_set(draws: ArrayLike, level: float = 0.95, weights: ArrayLike | None = None) -> HPDSet:
    """The highest posterior density set of some draws: its point masses, and one interval for each mode."""
    check_probability("The level", level)
    values = np.ravel(draws)
    if values.dtype.kind not in "fiub" or not values.size or np.isnan(values).any():
        raise InputError("An HPD set needs at least one draw, and all must be numbers.")
    masses = np.ones(len(values)) if weights is None else np.ravel(weights)
    if masses.shape != values.shape or not (masses.dtype.kind in "fiub" and masses.min() >= 0 < masses.sum()):
        raise InputError("There must be a weight for each draw. None may be negative, and not all zero.")
    return WeightedDraws(values[None], (masses / masses.sum())[None]).summary(level, "hpd").sets[0]
