"""Exact one-dimensional posteriors: a density on a fine grid, and a point mass at zero."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from misspec.analysis.posterior.marginals import Summary
from misspec.analysis.posterior.sets import HPDSet, IntervalKind, Sets, mass_beside_atom

_NEGLIGIBLE = 18.0  # a drop in log density beyond which there is no mass to speak of


def hull(nodes: np.ndarray, log_density: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As columns, the nodes just outside those that hold each row's mass."""
    inside = log_density > log_density.max(axis=1, keepdims=True) - _NEGLIGIBLE
    rows = np.arange(len(nodes))
    last = nodes.shape[1] - 1
    first_out = inside.argmax(axis=1) - 1
    last_out = last + 1 - inside[:, ::-1].argmax(axis=1)
    return nodes[rows, np.maximum(first_out, 0), None], nodes[rows, np.minimum(last_out, last), None]


class GridPosterior:
    """For each row, a continuous part given at sorted `nodes`, and the mass `atom` at zero.

    `atom` is a function of the log of the continuous part's integral. Every answer is multiplied by `scale`.
    """

    @np.errstate(all="ignore")
    def __init__(
        self,
        nodes: np.ndarray,
        log_density: np.ndarray,
        scale: np.ndarray,
        atom: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> None:
        self._nodes = nodes
        self._scale = scale
        self._rows = np.arange(len(nodes))
        top = log_density.max(axis=1)
        self._log_density = log_density - top[:, None]
        self._density = np.exp(self._log_density)
        widths = np.diff(nodes, axis=1)
        self._cdf = np.zeros(nodes.shape)
        np.cumsum(widths * (self._density[:, 1:] + self._density[:, :-1]), axis=1, out=self._cdf[:, 1:])
        self._area = self._cdf[:, -1] / 2
        self._cdf /= self._cdf[:, -1:]
        self._weights = np.zeros(nodes.shape)
        self._weights[:, 1:] = widths
        self._weights[:, :-1] += widths
        self._weights *= self._density / (2 * self._area[:, None])
        self._has_atom = atom is not None
        self.atom = atom(top + np.log(self._area)) if atom else np.zeros(len(nodes))

    def _between(self, known: np.ndarray, wanted: np.ndarray, value: np.ndarray) -> np.ndarray:
        """Row-wise linear interpolation of `wanted` where the increasing `known` equals `value`."""
        right = np.clip((known < value[:, None]).sum(axis=1), 1, known.shape[1] - 1)
        low, high = known[self._rows, right - 1], known[self._rows, right]
        share = np.clip(np.divide(value - low, high - low, out=np.zeros(len(value)), where=high > low), 0, 1)
        return (1 - share) * wanted[self._rows, right - 1] + share * wanted[self._rows, right]

    def _slab_quantile(self, probability: np.ndarray) -> np.ndarray:
        return self._between(self._cdf, self._nodes, probability)

    @cached_property
    def _slab_below_zero(self) -> np.ndarray:
        return self._between(self._nodes, self._cdf, np.zeros(len(self._rows)))

    def mass(self, threshold: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        below = self._between(self._nodes, self._cdf, threshold / self._scale)
        slab = 1 - self.atom
        atom_below = np.where(threshold > 0, self.atom, 0)
        atom_above = np.where(threshold < 0, self.atom, 0)
        return slab * below + atom_below, slab * (1 - below) + atom_above

    def curve(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        """The nodes and the density of the continuous part."""
        density = self._density[row] * (1 - self.atom[row]) / self._area[row] / self._scale[row]
        return self._nodes[row] * self._scale[row], density

    def weighted(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        values = np.append(self._nodes[row] * self._scale[row], 0)
        weights = np.append(self._weights[row] * (1 - self.atom[row]), self.atom[row])
        return values, weights

    def quantile(self, probability: float) -> np.ndarray:
        slab = np.maximum(1 - self.atom, 1e-300)
        negative = slab * self._slab_below_zero
        inner = self._slab_quantile((probability - np.where(probability > negative, self.atom, 0)) / slab)
        return (
            np.where((negative < probability) & (probability < negative + self.atom), 0, inner) * self._scale
        )

    @property
    def mean(self) -> np.ndarray:
        return (1 - self.atom) * np.vecdot(self._weights, self._nodes) * self._scale

    @property
    def sd(self) -> np.ndarray:
        mean = self.mean / self._scale
        slab = np.vecdot(self._weights, (self._nodes - mean[:, None]) ** 2)
        return np.sqrt((1 - self.atom) * slab + self.atom * mean**2) * self._scale

    @property
    @np.errstate(all="ignore")
    def mode(self) -> np.ndarray:
        """Zero if it has half the mass, and otherwise the peak of a parabola through the top nodes."""
        top = np.clip(self._log_density.argmax(axis=1), 1, self._nodes.shape[1] - 2)[:, None] + np.arange(
            -1, 2
        )
        x, y = (np.take_along_axis(values, top, axis=1) for values in (self._nodes, self._log_density))
        middles = (x[:, 1:] + x[:, :-1]) / 2
        slopes = np.diff(y, axis=1) / np.diff(x, axis=1)
        peak = middles[:, 0] + (middles[:, 1] - middles[:, 0]) * slopes[:, 0] / (slopes[:, 0] - slopes[:, 1])
        return np.where(self.atom >= 0.5, 0, np.where(np.isfinite(peak), peak, x[:, 1])) * self._scale

    @np.errstate(all="ignore")
    def _densest(self, share: np.ndarray) -> np.ndarray:
        """pieces[row, piece, end]: the densest region that holds `share` of the continuous part."""
        nodes = self._nodes
        log_density = self._log_density
        count = len(self._rows)
        # For a normal density this is the height itself, and Newton's method corrects it for any other.
        height = -(ndtri((1 + np.clip(share, 1e-9, 1 - 1e-6)) / 2) ** 2) / 2
        low, high = np.full(count, -_NEGLIGIBLE), np.zeros(count)
        for attempt in range(40):
            above = log_density > height[:, None]
            above[:, 0] = above[:, -1] = False
            rows, cells = np.divmod(np.flatnonzero(above[:, 1:] != above[:, :-1]), nodes.shape[1] - 1)
            rise = log_density[rows, cells + 1] - log_density[rows, cells]
            width = nodes[rows, cells + 1] - nodes[rows, cells]
            part = np.clip(np.nan_to_num((height[rows] - log_density[rows, cells]) / rise), 0, 1)
            level = np.exp(height[rows])
            cdf = self._cdf[rows, cells] + part * width * (self._density[rows, cells] + level) / (
                2 * self._area[rows]
            )
            excess = np.bincount(rows[::2], cdf[1::2] - cdf[::2], count) - share
            unsettled = (np.abs(excess) > 1e-6) & (share > 0)
            if not unsettled.any() or attempt == 39:
                break
            low, high = np.where(excess > 0, height, low), np.where(excess > 0, high, height)
            guess = height + excess * self._area / np.bincount(rows, level * width / np.abs(rise), count)
            height = np.where(
                unsettled, np.where((low < guess) & (guess < high), guess, (low + high) / 2), height
            )
        ends = (nodes[rows, cells] + part * width).reshape(-1, 2)
        owners = rows[::2]
        places = np.arange(len(owners)) - np.searchsorted(owners, owners)
        pieces = np.full((count, places.max(initial=0) + 1, 2), np.nan)
        pieces[owners, places] = ends
        pieces[share <= 0] = np.nan
        return pieces

    def hpd(self, level: float) -> Sets:
        included, share = mass_beside_atom(self.atom, level)
        zero = np.where(included, 0.0, np.nan)[:, None, None] * np.ones(2)
        return Sets.union(np.concatenate([self._densest(share), zero], axis=1)).scaled(self._scale)

    def hpd_set(self, level: float = 0.95, row: int = 0) -> HPDSet:
        return self.hpd(level)[row]

    def _shortest(self, level: float, hpd: Sets) -> Sets:
        """The shortest single interval: with the point mass, unless one without it is shorter."""
        share = np.maximum(level - self.atom, 0) / np.maximum(1 - self.atom, 1e-300)
        densest = Sets.union(self._densest(share))
        at_zero = self._slab_below_zero
        above, below = densest.lower > 0, densest.upper < 0
        lower = (
            np.select([share == 0, above, below], [0, 0, self._slab_quantile(at_zero - share)], densest.lower)
            * self._scale
        )
        upper = (
            np.select([share == 0, below, above], [0, 0, self._slab_quantile(at_zero + share)], densest.upper)
            * self._scale
        )
        without = (self.atom < 1 - level) & (hpd.upper - hpd.lower < upper - lower)
        return Sets.intervals(np.where(without, hpd.lower, lower), np.where(without, hpd.upper, upper))

    def summary(self, level: float, kind: IntervalKind) -> Summary:
        sets = self.hpd(level)
        extras = {"mode": self.mode}
        shortest = self._shortest(level, sets) if self._has_atom else sets
        if self._has_atom:
            extras |= {
                "prob_nonnull": 1 - self.atom,
                "shortest_lower": shortest.lower,
                "shortest_upper": shortest.upper,
            }
        if kind == "equal-tailed":
            sets = Sets.intervals(self.quantile((1 - level) / 2), self.quantile((1 + level) / 2))
        return Summary(
            self.mean, self.quantile(0.5), self.sd, shortest if kind == "shortest" else sets, extras
        )
