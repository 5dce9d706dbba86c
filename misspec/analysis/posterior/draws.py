"""Summaries and HPD sets of weighted draws."""

import itertools
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import uniform_filter1d

from misspec.analysis.posterior.marginals import Summary
from misspec.analysis.posterior.sets import HPDSet, IntervalKind, Sets, mass_beside_atom
from misspec.errors import InputError, check_probability

_NEGLIGIBLE_WEIGHT = 1e-12
_EDGE = 1e-4  # the most extreme quantile that may end an interval
_STARTS = 21  # left ends tried for the shortest interval
_SCREEN = np.linspace(_EDGE, 1 - _EDGE, 41)  # quantiles that screen for a point mass or a second mode
_LEAP = 1.75  # times the shortest width
_CELLS = 400
_SMALLEST_ATOM = 0.02  # lighter ties are taken for a chain's rejections
_WIDE_SD = 0.33  # an SD as a share of the central 95%, which is 0.26 for a normal
_LARGEST_SHARE = 0.1  # of the variance, from one point
_LARGEST_PULL = 0.004  # of one point on the mean, as a share of the central 95%
_CURABLE_PULL = 4 * _LARGEST_PULL  # more points mend a light, far mode, but not a tail that has no mean

type Bounds = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""Given data sets, elements, and a mask of each one's outer draws: the bound beyond those, or NaN."""


def normalised(log_weights: np.ndarray) -> np.ndarray:
    """Weights that sum to one along the last axis. A NaN counts as zero."""
    with np.errstate(invalid="ignore"):
        weights = np.exp(log_weights - np.fmax.reduce(log_weights, axis=-1, keepdims=True))
        weights[np.isnan(weights)] = 0
        weights /= weights.sum(axis=-1, keepdims=True)
    return weights


def effective_size(weights: np.ndarray) -> np.ndarray:
    """Kish's effective sample size of normalised weights."""
    return 1 / np.vecdot(weights, weights)


def resample(weights: np.ndarray, count: int, offset: float = 0.5) -> np.ndarray:
    """Indices of `count` points that stand for one row of weighted points, by systematic resampling."""
    cumulative = np.cumsum(weights)
    return np.searchsorted(cumulative, (np.arange(count) + offset) / count * cumulative[-1])


def _sorting_order(values: np.ndarray) -> np.ndarray:
    """Like argsort and three times as fast: each value's last bits carry its place through a plain sort."""
    places = (1 << (values.shape[1] - 1).bit_length()) - 1
    keys = np.clip(values, -1e308, 1e308).view(np.int64)
    keys &= ~places
    keys |= np.arange(values.shape[1])
    keys.view(float).sort(axis=1)
    keys &= places
    return keys


def weighted_quantiles(values: np.ndarray, weights: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    order = _sorting_order(values)
    order += np.arange(len(values))[:, None] * values.shape[1]
    ordered, masses = values.take(order, mode="clip"), weights.take(order, mode="clip")
    midpoints = np.cumsum(masses, axis=1)
    masses *= 0.5
    midpoints -= masses
    return np.array([np.interp(probabilities, *row) for row in zip(midpoints, ordered, strict=True)])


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


def _valley_depth(spacings: np.ndarray) -> np.ndarray:
    """How many times thinner the density is at each place than at the lower of the peaks on either side."""
    left = np.minimum.accumulate(spacings, axis=-1)
    right = np.minimum.accumulate(spacings[..., ::-1], axis=-1)[..., ::-1]
    return spacings / np.maximum(left, right)


class WeightedDraws:
    """`values[row, draw]` with weights that sum to one in each row."""

    @classmethod
    def by_element(
        cls, values: np.ndarray, weights: np.ndarray, bounds: Bounds | None = None, are_nodes: bool = False
    ) -> "WeightedDraws":
        """values[data set, draw, ...] as one row for each data set and element."""
        count, points = weights.shape
        elements = np.moveaxis(values.reshape(count, points, -1), 1, 2)
        width = elements.shape[1]
        draws = cls(
            elements.reshape(-1, points), weights if width == 1 else np.repeat(weights, width, axis=0)
        )
        draws.are_nodes = are_nodes
        draws._bounds = bounds and (lambda rows, is_outer: bounds(rows // width, rows % width, is_outer))
        return draws

    def __init__(self, values: np.ndarray, weights: np.ndarray) -> None:
        self._bounds: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
        self.are_nodes = False
        """Whether the points are those of a quadrature, and so free of noise."""
        self.whole_numbers = values.dtype.kind in "iub"
        # Far out, where a point counts for nothing, its value may have overflowed.
        anchors = np.take_along_axis(values, weights.argmax(axis=1)[:, None], axis=1)
        self.values = np.ascontiguousarray(
            np.where(weights < _NEGLIGIBLE_WEIGHT, anchors, values), dtype=float
        )
        self.weights = np.ascontiguousarray(weights)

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
        edge = min(_EDGE, (1 - level) / 100)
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
            irregular = (spacings == 0).any(axis=1) | (_valley_depth(spacings) > 2.5).any(axis=1)
            for row in np.flatnonzero(irregular & np.isfinite(mean)).tolist():
                if self.whole_numbers:
                    sets.put(row, _likeliest_integers(values[row], weights[row], level))
                elif region := _irregular_set(values[row], weights[row], level):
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


def _likeliest_integers(values: np.ndarray, weights: np.ndarray, level: float) -> HPDSet:
    distinct, index = np.unique(values, return_inverse=True)
    masses = np.bincount(index, weights)
    order = np.argsort(-masses, kind="stable")
    chosen = np.sort(distinct[order[: np.searchsorted(np.cumsum(masses[order]), level) + 1]])
    runs = np.split(chosen, np.flatnonzero(np.diff(chosen) > 1) + 1)
    return HPDSet(tuple((float(run[0]), float(run[-1])) for run in runs))


def _irregular_set(values: np.ndarray, weights: np.ndarray, level: float) -> HPDSet | None:
    """The HPD set of draws that have point masses or several modes, or None if they have neither."""
    distinct, index, repeats = np.unique(values, return_inverse=True, return_counts=True)
    masses = np.bincount(index, weights)
    is_atom = (masses >= _SMALLEST_ATOM) & ((repeats > 4) | (masses > 0.5))
    included, share = mass_beside_atom(np.asarray(masses[is_atom].sum()), level)
    atoms = np.flatnonzero(is_atom)[np.argsort(-masses[is_atom])]
    atoms = atoms[: np.searchsorted(np.cumsum(masses[atoms]), level) + 1]
    pieces = [(point, point) for point in distinct[atoms]] if included else []
    if share > 0:
        rest = masses[~is_atom] / masses[~is_atom].sum()
        edges = weighted_quantiles(
            distinct[None, ~is_atom], rest[None], np.linspace(_EDGE, 1 - _EDGE, _CELLS + 1)
        )[0]
        valleys = _valleys(np.diff(edges), float(effective_size(rest)))
        if not valleys and not is_atom.any():
            return None
        pieces += _shortest_cover(edges, valleys, max(1, round(float(share) * _CELLS)))
    return Sets.union(np.array([pieces]))[0]


def _valleys(spacings: np.ndarray, size: float) -> list[int]:
    """The cells that separate modes: those where the density dips by more than noise could explain."""
    window = int(np.clip(_CELLS * 40 / size, 8, 80))
    needed = np.exp(5.5 * np.sqrt(_CELLS / (window * size)))
    smooth = np.maximum(uniform_filter1d(spacings, window, mode="nearest"), 1e-300)

    def search(first: int, last: int) -> list[int]:
        if last - first < 3:
            return []
        depth = _valley_depth(smooth[first:last])
        if not depth.max() > needed:
            return []
        centre = first + int(depth.argmax())
        near = max(first, centre - window // 2)
        cell = near + int(spacings[near : min(last, centre + window // 2 + 1)].argmax())
        return [*search(first, cell), cell, *search(cell + 1, last)]

    return search(0, len(spacings))


def _shortest_cover(edges: np.ndarray, valleys: list[int], cells: int) -> list[tuple[float, float]]:
    """At most one interval for each mode, holding `cells` of the equally likely cells in the least length."""
    bounds = [0, *(cell + 1 for cell in valleys), len(edges) - 1]
    spacings = np.diff(edges)
    # Narrow cells are dense ones. Each mode gets as many cells as it has among the narrowest.
    taken = np.zeros(len(spacings), bool)
    taken[np.argsort(spacings, kind="stable")[:cells]] = True
    pieces = []
    for first, last in itertools.pairwise(bounds):
        if count := int(taken[first:last].sum()):
            start = first + int(np.argmin(edges[first + count : last + 1] - edges[first : last + 1 - count]))
            pieces.append((edges[start], edges[start + count]))
    return pieces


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
