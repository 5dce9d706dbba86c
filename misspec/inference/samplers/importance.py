"""Quasi-random importance sampling, in rounds of more points until the weights are even enough."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from misspec.analysis.posterior.weights import effective_size, normalised
from misspec.inference.density import Density
from misspec.inference.posterior.draws import CHAIN_LENGTH, CHAINS, Chained, Draws, Redraw
from misspec.inference.problem import Problem

_LARGEST_WEIGHT = 0.003
_MOST_POINTS = 2**19
_CHUNK_CELLS = 2**18


@dataclass(frozen=True)
class Round:
    """One attempt: how many points, from a t with what degrees of freedom, and the ESS that passes."""

    points: int
    freedom: int
    needed: float
    cuts: tuple[float, ...] = ()
    """Quantiles at which the last round's points are sliced into components, to follow a bend or a skew."""
    worthwhile: float = 0
    """The ESS that the last round must have reached for this one to be tried."""
    heaviest: float = _LARGEST_WEIGHT

    def passes(self, weights: np.ndarray) -> np.ndarray:
        return (effective_size(weights) >= self.needed) & (weights.max(axis=1) <= self.heaviest)

    def times(self, effort: int) -> Round:
        """The same round with more points, held to the same standard for each."""
        factor = min(effort, _MOST_POINTS // self.points)
        return replace(
            self,
            points=self.points * factor,
            needed=self.needed * factor,
            worthwhile=self.worthwhile * factor,
            heaviest=self.heaviest / np.sqrt(factor),
        )


def log_t(squared_distance: np.ndarray, dimension: int, freedom: float) -> np.ndarray:
    return -(freedom + dimension) / 2 * np.log1p(squared_distance / freedom)


class Proposal(Protocol):
    """A distribution to draw from for each of some rows. Log densities are up to a constant for each row."""

    def __getitem__(self, rows: np.ndarray | slice) -> Self: ...

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self: ...

    def points(self, seeds: np.ndarray, attempt: Round) -> tuple[np.ndarray, np.ndarray]:
        """Quasi-random points for each row, and their log density."""

    def random_points(
        self, rng: np.random.Generator, count: int, freedom: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Independent points for the only row, and their log density."""

    def refitted(self, points: np.ndarray, weights: np.ndarray, last: Round, coming: Round) -> Self:
        """The proposal for the coming round, given the weighted points of the last."""


def _independence_chains(
    problem: Problem, rows: np.ndarray, proposal: Proposal, freedom: int, ess: np.ndarray
) -> Redraw:
    """Independence Metropolis-Hastings from the same proposal, for diagnostics that need a real chain."""

    def redraw(place: int, rng: np.random.Generator) -> Chained:
        thin = int(np.clip(np.ceil(1.5 / np.nan_to_num(ess[place], nan=1)), 2, 12))
        count = CHAINS * (CHAIN_LENGTH + 50) * thin
        points, log_density = proposal[place : place + 1].random_points(rng, count, freedom)
        log_weights = problem.logp(points[None], rows[place : place + 1])[0] - log_density
        log_weights[np.isnan(log_weights)] = -np.inf
        proposed = np.arange(count).reshape(-1, CHAINS)
        states, allowance = proposed.copy(), rng.exponential(size=proposed.shape)
        for i in range(1, len(states)):
            stay = log_weights[proposed[i]] + allowance[i] <= log_weights[states[i - 1]]
            states[i, stay] = states[i - 1, stay]
        kept = slice(50 * thin, None, thin)
        return points[states[kept].T], {"accepted": (states == proposed)[kept].T}

    return redraw


@dataclass
class _Weighed:
    rows: np.ndarray
    proposal: Proposal
    attempt: Round
    points: np.ndarray
    weights: np.ndarray
    passed: np.ndarray


def _in_rounds(
    density: Density, seeds: np.ndarray, rows: np.ndarray, proposal: Proposal, attempts: Sequence[Round]
) -> Iterator[_Weighed]:
    """Each row at the first attempt that passes, or the last that is worthwhile. `seeds` are of all rows."""
    attempt, *later = attempts
    step = max(1, _CHUNK_CELLS // (attempt.points * density.dimension))
    retries = []
    for first in range(0, len(rows), step):
        chunk, part = rows[first : first + step], proposal[first : first + step]
        with np.errstate(all="ignore"):
            points, log_density = part.points(seeds[chunk], attempt)
            weights = normalised(density.logp(points, chunk) - log_density)
            passed = attempt.passes(weights)
            again = ~passed & (effective_size(weights) >= later[0].worthwhile if later else False)
            if again.any():
                refitted = part[again].refitted(points[again], weights[again], attempt, later[0])
                retries.append((chunk[again], refitted))
        if not again.all():
            kept = ~again if again.any() else slice(None)
            yield _Weighed(chunk[kept], part[kept], attempt, points[kept], weights[kept], passed[kept])
    if retries:
        failed, proposals = zip(*retries, strict=True)
        yield from _in_rounds(density, seeds, np.concatenate(failed), proposal.joined(proposals), later)


def count_passing(density: Density, rows: np.ndarray, proposal: Proposal, attempts: Sequence[Round]) -> int:
    """How many of some rows of a pilot would pass."""
    found = _in_rounds(density, density.rows, rows, proposal, attempts) if attempts else ()
    return sum(int(weighed.passed.sum()) for weighed in found)


def weigh(
    problem: Problem, rows: np.ndarray, proposal: Proposal, attempts: Sequence[Round]
) -> Iterator[Draws]:
    """Draws for each row, from the first attempt that passes. A row that none passes has a `reason`."""
    for found in _in_rounds(problem.density, problem.batch.seeds, rows, proposal, attempts):
        with np.errstate(all="ignore"):
            ess = effective_size(found.weights)
        share = ess / found.points.shape[1]
        redraw = _independence_chains(problem, found.rows, found.proposal, found.attempt.freedom, share)
        reason = np.where(found.passed, "", "the importance weights stayed uneven")
        columns = {"sampler": "importance", "ess": ess, "reason": reason}
        yield Draws(problem, found.rows, found.points, found.weights, redraw, refinable=True, **columns)
