"""Credible sets as values: one at a time, and many at once."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

type IntervalKind = Literal["hpd", "shortest", "equal-tailed"]
INTERVAL_KINDS = get_args(IntervalKind.__value__)


@dataclass(frozen=True)
class HPDSet:
    """Disjoint closed intervals, in order. A point mass is an interval of no length.

    >>> region = HPDSet(((0.0, 0.0), (0.069, 0.426)))
    >>> str(region), 0 in region, 0.05 in region
    ('{0} ∪ [0.069, 0.426]', True, False)
    """

    pieces: tuple[tuple[float, float], ...]

    @property
    def intervals(self) -> tuple[tuple[float, float], ...]:
        return tuple((low, high) for low, high in self.pieces if low < high)

    @property
    def points(self) -> tuple[float, ...]:
        """The point masses that lie outside every interval."""
        return tuple(low for low, high in self.pieces if low == high)

    @property
    def lower(self) -> float:
        return self.pieces[0][0]

    @property
    def upper(self) -> float:
        return self.pieces[-1][1]

    @property
    def length(self) -> float:
        return sum(high - low for low, high in self.intervals)

    def __contains__(self, value: float) -> bool:
        return any(low <= value <= high for low, high in self.pieces)

    def __str__(self) -> str:
        length = self.length
        # Three significant figures of the length tell the ends apart on any scale.
        decimals = max(0, 2 - math.floor(math.log10(length))) if 0 < length < np.inf else 3
        return " ∪ ".join(
            f"{{{low:g}}}" if low == high else f"[{low:.{decimals}f}, {high:.{decimals}f}]"
            for low, high in self.pieces
        )


@dataclass
class Sets:
    """Many sets: each is [lower, upper] less some open gaps. `gaps[set, gap, end]` is padded with NaN."""

    lower: np.ndarray
    upper: np.ndarray
    gaps: np.ndarray

    @classmethod
    def intervals(cls, lower: np.ndarray, upper: np.ndarray) -> Sets:
        return cls(lower, upper, np.empty((len(lower), 0, 2)))

    @classmethod
    def union(cls, pieces: np.ndarray) -> Sets:
        """The unions of `pieces[set, piece, end]`, which may overlap, be unordered, or be NaN."""
        order = np.argsort(pieces[:, :, 0], axis=1, kind="stable")
        lows, highs = np.moveaxis(np.take_along_axis(pieces, order[:, :, None], axis=1), 2, 0)
        reach = np.fmax.accumulate(highs, axis=1)
        gaps = np.stack([reach[:, :-1], lows[:, 1:]], axis=2)
        gaps[~(gaps[:, :, 0] < gaps[:, :, 1])] = np.nan
        return cls(lows[:, 0].copy(), reach[:, -1].copy(), gaps)

    def __getitem__(self, row: int) -> HPDSet:
        gaps = self.gaps[row][~np.isnan(self.gaps[row, :, 0])]
        ends = np.concatenate([[self.lower[row]], gaps.ravel(), [self.upper[row]]])
        return HPDSet(tuple((low, high) for low, high in ends.reshape(-1, 2).tolist()))

    def as_ratios(self) -> Sets:
        """Sets of log ratios, on the scale of the ratios."""
        return Sets(np.exp(self.lower), np.exp(self.upper), np.exp(self.gaps))

    def texts(self) -> np.ndarray:
        """Each set in its readable form."""
        ends = np.column_stack(
            [self.lower, self.gaps.reshape(len(self.lower), 2 * self.gaps.shape[1]), self.upper]
        )
        present = ([end for end in row if end == end] for row in ends.tolist())
        return np.array(
            [str(HPDSet(tuple(zip(row[::2], row[1::2], strict=True)))) for row in present], object
        )

    def take(self, rows: np.ndarray) -> Sets:
        return Sets(self.lower[rows], self.upper[rows], self.gaps[rows])

    def put(self, row: int, region: HPDSet) -> None:
        """Replace a set that is still a single interval."""
        gaps = np.ravel(region.pieces)[1:-1].reshape(-1, 2)
        extra = max(0, len(gaps) - self.gaps.shape[1])
        if extra:
            self.gaps = np.pad(self.gaps, ((0, 0), (0, extra), (0, 0)), constant_values=np.nan)
        self.lower[row] = region.lower
        self.upper[row] = region.upper
        self.gaps[row, : len(gaps)] = gaps

    def with_zero(self, where: np.ndarray) -> Sets:
        """The same sets, some of them with the point 0 added."""
        gaps = self.gaps.reshape(len(self.lower), 2 * self.gaps.shape[1])
        ends = np.sort(np.column_stack([self.lower, gaps, self.upper]), axis=1)
        zero = np.where(where, 0.0, np.nan)[:, None] * np.ones(2)
        return Sets.union(np.hstack([ends, zero]).reshape(len(ends), ends.shape[1] // 2 + 1, 2))

    def scaled(self, factor: np.ndarray) -> Sets:
        """Each set multiplied by its own positive factor."""
        return Sets(self.lower * factor, self.upper * factor, self.gaps * factor[:, None, None])

    def contain(self, values: np.ndarray | float) -> np.ndarray:
        column = np.reshape(values, (-1, 1))
        in_a_gap = ((self.gaps[:, :, 0] < column) & (column < self.gaps[:, :, 1])).any(axis=1)
        return (self.lower <= values) & (values <= self.upper) & ~in_a_gap

    @property
    def lengths(self) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return self.upper - self.lower - np.nansum(self.gaps[:, :, 1] - self.gaps[:, :, 0], axis=1)

    def gap_text(self) -> np.ndarray:
        """The ends of each set's gaps, exact and separated by spaces, for a table cell."""
        ends = self.gaps.reshape(len(self.lower), 2 * self.gaps.shape[1])
        present = ~np.isnan(ends)
        offsets = np.concatenate([[0], np.cumsum(present.sum(axis=1))])
        lists = pa.ListArray.from_arrays(offsets, pa.array(ends[present]).cast(pa.string()))
        return pc.binary_join(lists, " ").to_numpy(zero_copy_only=False)

    @classmethod
    def from_text(cls, lower: np.ndarray, upper: np.ndarray, gap_text: object) -> Sets:
        """The inverse of `gap_text`."""
        text = pa.chunked_array(pa.array(gap_text)).cast(pa.large_string()).fill_null("")
        split = pc.not_equal(text, "").to_numpy()
        lists = pc.split_pattern(text.filter(split), " ")
        counts = pc.list_value_length(lists).to_numpy()
        ends = np.full((len(lower), counts.max(initial=0)), np.nan)
        present = np.zeros(ends.shape, bool)
        present[split] = np.arange(ends.shape[1]) < counts[:, None]
        ends[present] = pc.list_flatten(lists).cast(pa.float64()).to_numpy()
        return cls(lower, upper, ends.reshape(len(lower), ends.shape[1] // 2, 2))


def mass_beside_atom(atom: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
    """Whether an HPD set takes in a point mass, and the share of the continuous part that it then needs."""
    included = atom >= 1 - level
    needed = np.maximum(level - np.where(included, atom, 0), 0)
    return included, np.minimum(needed / np.maximum(1 - atom, 1e-300), 1)
