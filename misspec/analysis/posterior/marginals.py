"""What every kind of one-dimensional answer can say about itself."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from scipy.special import ndtr, ndtri

from misspec.analysis.posterior.sets import IntervalKind, Sets

_FIGURE_LEVELS = np.linspace(0, 1, 2001)[1::2]


@dataclass
class Summary:
    """Point estimates and sets, one for each row. `extras` holds those that only some methods have."""

    mean: np.ndarray
    median: np.ndarray
    sd: np.ndarray
    sets: Sets
    extras: dict[str, np.ndarray] = field(default_factory=dict)
    reasons: np.ndarray | None = None
    """Why a row's numbers are missing or in doubt, or "" for one that is sound."""
    wants_points: np.ndarray | None = None
    """The rows whose doubt a few times as many points might settle."""


class Marginals(Protocol):
    """Many distributions of one number each."""

    def summary(self, level: float, kind: IntervalKind) -> Summary: ...

    def mass(self, threshold: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The probabilities below and above each row's threshold. A point mass on it is in neither.

        Both are NaN if the answer is not a distribution.
        """

    def weighted(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        """Values and weights that stand for one row's distribution, for a figure."""


@dataclass
class Subset:
    """Some `rows` of other marginals, which have `count`."""

    whole: Marginals
    rows: np.ndarray
    count: int

    def summary(self, level: float, kind: IntervalKind) -> Summary:
        found, rows = self.whole.summary(level, kind), self.rows
        extras = {name: values[rows] for name, values in found.extras.items()}
        doubts = [None if own is None else own[rows] for own in (found.reasons, found.wants_points)]
        return Summary(
            found.mean[rows], found.median[rows], found.sd[rows], found.sets.take(rows), extras, *doubts
        )

    def mass(self, threshold: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        thresholds = np.zeros(self.count)
        thresholds[self.rows] = threshold
        below, above = self.whole.mass(thresholds)
        return below[self.rows], above[self.rows]

    def weighted(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        return self.whole.weighted(self.rows[row])


@dataclass
class Reported:
    """Estimates and limits at `level`, as a method that is not Bayesian gives them. Any may be NaN."""

    estimate: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    se: np.ndarray
    level: float

    @property
    def _reach(self) -> float:
        return ndtri((1 + self.level) / 2)

    @np.errstate(all="ignore")
    def summary(self, level: float, kind: IntervalKind) -> Summary:
        faults = {
            "the estimate is infinite": np.isinf(self.estimate),
            "the lower limit is above the upper: give (estimate, lower, upper)": self.lower > self.upper,
            "the SE is negative": self.se < 0,
        }
        reasons = np.select(list(faults.values()), list(faults), "")
        has_limits = ~(np.isnan(self.lower) | np.isnan(self.upper)) & (reasons == "")
        lower, upper = (np.where(has_limits, end, np.nan) for end in (self.lower, self.upper))
        estimate = np.where(reasons == "", self.estimate, np.nan)
        sd = np.where(np.isnan(self.se), (upper - lower) / (2 * self._reach), self.se)
        sd[np.isnan(estimate)] = np.nan
        return Summary(estimate, estimate, sd, Sets.intervals(lower, upper), reasons=reasons)

    @np.errstate(all="ignore")
    def mass(self, threshold: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # Limits say nothing of any other level, unless their SE shows them to be a normal's.
        halves = np.array([self.estimate - self.lower, self.upper - self.estimate])
        is_normal = np.isclose(halves, self._reach * self.se, rtol=1e-3, atol=0).all(axis=0)
        z = np.where(is_normal, (threshold - self.estimate) / self.se, np.nan)
        return ndtr(z), ndtr(-z)

    def weighted(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        z = ndtri(_FIGURE_LEVELS) / self._reach
        reach = np.where(z < 0, self.estimate[row] - self.lower[row], self.upper[row] - self.estimate[row])
        return self.estimate[row] + z * reach, np.full(len(z), 1 / len(z))


def law_shape(law: Any) -> tuple[int, ...]:
    """The shape of a frozen SciPy distribution's parameters."""
    return np.broadcast_shapes(*map(np.shape, (*law.args, *law.kwds.values())))


class Laws:
    """Frozen SciPy distributions, each of one number or of an array."""

    def __init__(self, laws: Sequence[Any]) -> None:
        first = laws[0]
        self._law = first.dist
        self._is_discrete = hasattr(first, "pmf")

        def column(values: Iterable[Any]) -> np.ndarray:
            return np.concatenate([np.broadcast_to(value, law_shape(first)).ravel() for value in values])

        # All have one family and the same arguments, so each call to SciPy serves every row.
        self._args = [column(law.args[i] for law in laws) for i in range(len(first.args))]
        self._kwds = {name: column(law.kwds[name] for law in laws) for name in first.kwds}
        self._count = len(laws) * int(np.prod(law_shape(first)))

    def _call(self, method: str, *at: np.ndarray) -> np.ndarray:
        """A method of the family, at values whose last axis is the rows."""
        values = getattr(self._law, method)(*at, *self._args, **self._kwds)
        return np.array(np.broadcast_to(values, np.broadcast_shapes(np.shape(values), (self._count,))), float)

    def _ends(self, tail: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
        """The intervals that leave `tail` below them."""
        lower = self._call("ppf", np.maximum(tail, 1e-300) if self._is_discrete else tail)
        return lower, self._call("isf", np.maximum(1 - level - tail, 0))

    def _shortest_tail(self, level: float) -> np.ndarray:
        low, high = np.zeros(self._count), np.full(self._count, 1 - level)
        for _ in range(4):
            tails = np.linspace(low, high, 11)
            lower, upper = self._ends(tails, level)
            best = tails[np.nan_to_num(upper - lower, nan=np.inf).argmin(axis=0), np.arange(self._count)]
            step = tails[1] - tails[0]
            low, high = np.maximum(best - step, low), np.minimum(best + step, high)
        return best

    @np.errstate(all="ignore")
    def summary(self, level: float, kind: IntervalKind) -> Summary:
        tail = np.full(self._count, (1 - level) / 2) if kind == "equal-tailed" else self._shortest_tail(level)
        sets = Sets.intervals(*self._ends(tail, level))
        summary = Summary(self._call("mean"), self._call("median"), self._call("std"), sets)
        has_no_mean = ~np.isfinite(summary.mean) & np.isfinite(summary.median)
        summary.mean[has_no_mean] = np.nan
        summary.reasons = np.where(has_no_mean, "the distribution has no mean", "")
        return summary

    def mass(self, threshold: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        atom = self._call("pmf", threshold) if self._is_discrete else 0
        return self._call("cdf", threshold) - atom, self._call("sf", threshold)

    def weighted(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        values = self._call("ppf", _FIGURE_LEVELS[:, None])[:, row]
        return values, np.full(len(values), 1 / len(values))
