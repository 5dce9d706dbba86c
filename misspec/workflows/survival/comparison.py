"""Which models the data leave standing, and the answer that holds whichever of them is right.

`fit` and `stress` share these rules, so that the stress test scores the very answer that `fit` gives.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from misspec.analysis.posterior.comparison import stacking_weights
from misspec.analysis.posterior.marginals import Summary
from misspec.analysis.posterior.sets import Sets

OVERALL, STACKED = "overall", "stacked"
_LEAST_GAP = 4  # a smaller difference in elpd is too small for its standard error to be trusted
_GOLDEN = (5**0.5 - 1) / 2


@dataclass
class Comparison:
    """Each sound model's leave-one-out log density for each term, and the people that a term counts."""

    loo: Mapping[str, np.ndarray]
    counts: np.ndarray

    def total(self, terms: np.ndarray) -> tuple[float, float]:
        """A sum over all the people, and its standard error."""
        total = self.counts @ terms
        return float(total), float(np.sqrt(self.counts @ (terms - total / self.counts.sum()) ** 2))

    @cached_property
    def best(self) -> str:
        return max(self.loo, key=lambda name: self.counts @ self.loo[name])

    def gap(self, name: str) -> tuple[float, float]:
        return self.total(self.loo[name] - self.loo[self.best])

    @cached_property
    def plausible(self) -> list[str]:
        """The models that the data do not reject."""
        gaps = {name: self.gap(name) for name in self.loo}
        return [name for name, (gap, se) in gaps.items() if gap >= -max(2 * se, _LEAST_GAP)]

    @cached_property
    def stack(self) -> dict[str, float]:
        weights = stacking_weights(np.array(list(self.loo.values())), self.counts)
        return dict(zip(self.loo, weights.tolist(), strict=True))

    def shares(self, pool: str) -> dict[str, float]:
        """Each model's share of a pool's draws. Inside the trial, nothing says which tail is right."""
        if pool == STACKED:
            return {name: share for name, share in self.stack.items() if share}
        return dict.fromkeys(self.plausible, 1 / len(self.plausible))


def in_turn(shares: Sequence[float], count: int) -> np.ndarray:
    """The model of each draw from a pool. Any run of draws has the models in about their shares."""
    ends = np.cumsum(shares)
    return np.searchsorted(ends, (0.5 + _GOLDEN * np.arange(count)) % 1 * ends[-1])


def enveloped(pooled: Summary, ends: Sequence[np.ndarray]) -> Summary:
    """A pool's estimates, with the least intervals that hold its members'. So they cover if any member's do.

    `ends` has the members' limits as [lower or upper, member, row], for each run of rows that share them.
    """
    lower = np.concatenate([own[0].min(axis=0) for own in ends])
    upper = np.concatenate([own[1].max(axis=0) for own in ends])
    return replace(pooled, sets=Sets.intervals(lower, upper))
