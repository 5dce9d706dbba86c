"""Summing out finite discrete variables, and drawing them back."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import numpy as np

from misspec.inference.compiler.changes.indicators import IndicatorGraph, mixed_effects
from misspec.inference.compiler.changes.summed import Summation, SummedGraph, bounds, discrete_terms
from misspec.inference.compiler.graph import ModelGraph
from misspec.inference.density import Density
from misspec.inference.posterior.draws import Draws
from misspec.inference.problem import Problem
from misspec.inference.samplers.transformations.base import Transformed, changed_pilot, reparametrised
from misspec.models.math.numeric import Tensor

_MOST_STATES = 1024
_MOST_CELLS = 2**16  # states times units
_FEWEST_DRAWS = 4096  # a drawn state is random, and so less precise than its quasi-random point
_CHUNK_CELLS = 2**21
_CHECKED = 64  # points of each fit
ENTANGLED = "its discrete variables depend on each other"

type _Found = tuple[Summation | None, list[np.ndarray]]
"""How one data set is summed, if it can be, and what its new slots hold."""


def is_finite(density: Density) -> bool:
    return density.template.once("is finite", lambda: bounds(density.graph) is not None)


def _terms(graph: ModelGraph) -> list[Tensor]:
    return graph.of_point(discrete_terms(graph).values())


def _readers(density: Density, row: np.ndarray, ranges: np.ndarray) -> list[np.ndarray] | None:
    """For each element of each term, the discrete coordinate that it reads, or -1. None if one reads two.

    Each probe moves the coordinates that have, or lack, one binary digit in their number.
    """
    numbers = np.arange(len(ranges))
    has_digit = numbers >> np.arange(len(ranges).bit_length())[:, None] & 1 == 1
    lows, highs = ranges.T
    states = np.minimum(lows + np.arange(1, (highs - lows).max() + 1)[:, None], highs)
    probes = np.where(np.array([has_digit, ~has_digit])[:, :, None], states, lows)
    anywhere = density.start[row] + np.random.default_rng(0).uniform(0.05, 0.3, density.dimension)
    points = np.repeat(anywhere, 1 + probes.size // len(ranges), axis=0)
    points[:, density.graph.is_discrete] = np.vstack([lows, probes.reshape(-1, len(ranges))])
    readers = []
    for (values,) in density.evaluate("discrete terms", _terms, points[None], row):
        has_moved = ~np.isclose(values[1:], values[0], rtol=1e-12, atol=0, equal_nan=True)
        with_digit, without = has_moved.reshape(*probes.shape[:3], -1).any(axis=2)
        is_read = has_moved.any(axis=0)
        if (with_digit == without)[:, is_read].any():
            return None
        readers.append(np.where(is_read, 2 ** np.arange(len(with_digit)) @ with_digit, -1))
    return readers


def _first_in_order(read: np.ndarray, units: int) -> int | None:
    """The unit of a term's first element, if the others follow it. One that reads none may go anywhere."""
    firsts = set((read - np.arange(len(read)))[read >= 0].tolist()) or {0}
    return min(firsts) if len(firsts) == 1 and 0 <= min(firsts) <= units - len(read) else None


@np.errstate(all="ignore")
def _find(density: Density, row: np.ndarray, limits: np.ndarray) -> _Found:
    graph = density.graph
    ranges = np.repeat(limits, np.unique_counts(graph.owners[graph.is_discrete]).counts, axis=0)
    joint = Summation(tuple(map(tuple, ranges.tolist())))
    most = joint.counts.max()
    is_small = len(ranges) > 1 and 1 < most <= _MOST_STATES and most * len(ranges) <= _MOST_CELLS
    if is_small and (readers := _readers(density, row, ranges)) is not None:
        firsts = [_first_in_order(read, len(ranges)) for read in readers]
        slots = [np.maximum(read, 0) for read, first in zip(readers, firsts, strict=True) if first is None]
        return replace(joint, terms=tuple(zip(map(len, readers), firsts, strict=True))), slots
    return (joint if math.prod(joint.counts.tolist()) <= _MOST_STATES else None), []


def _found(density: Density) -> list[_Found]:
    limits = density.evaluate("bounds", lambda g: bounds(g) or [], density.start[:, None], density.rows)[0][
        :, 0
    ]
    return [_find(density, row, own) for row, own in zip(density.rows[:, None], limits, strict=True)]


def summations(density: Density) -> list[Summation | None]:
    """How each data set's discrete variables can be summed, if they can."""
    return [summation for summation, _ in _found(density)]


def _log_probabilities(graph: ModelGraph) -> list[Tensor]:
    return [cast(SummedGraph, graph).log_probabilities]


def _state_logs(summed: Draws, points: np.ndarray) -> np.ndarray:
    """The log probability of each [point, state, unit], for points[point, parameter] of one data set."""
    return summed.problem.density.evaluate("states", _log_probabilities, points[None], summed.rows)[0][0]


def _chosen(logs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A state for each [point, unit]."""
    cumulative = np.exp(logs[:, :-1], dtype=np.float32).cumsum(axis=1)
    uniform = rng.random((len(logs), 1, logs.shape[2]), np.float32)
    return (cumulative <= uniform * np.float32(1 - 1e-6)).sum(axis=1)


def _whole(points: np.ndarray, chosen: np.ndarray, summation: Summation, problem: Problem) -> np.ndarray:
    is_discrete = problem.density.graph.is_discrete
    found = np.empty((len(points), problem.dimension))
    found[:, ~is_discrete] = points
    found[:, is_discrete] = (
        summation.states[0] + chosen if summation.terms else summation.states[chosen[:, 0]]
    )
    return found


@np.errstate(all="ignore")
def _is_entangled(summed: Draws, summation: Summation, problem: Problem) -> bool:
    """The probes were at one point, and a dependence may show only at others. So try across the posterior."""
    rows = problem.rows_of(summed.ids)
    rng = problem.rng(rows[0], 6)
    weights = None if summed.weights is None else summed.weights[0]
    points = summed.points[0, rng.choice(summed.points.shape[1], _CHECKED, p=weights)]
    logs = _state_logs(summed, points)
    # A wrong table can put all its weight on states where it happens to be right.
    chosen = _chosen(logs, rng)
    chosen[::2] = rng.integers(summation.counts, size=chosen[::2].shape)
    expected = np.take_along_axis(logs, chosen[:, None], axis=1).sum(axis=(1, 2))
    expected += summed.problem.logp(points[None], summed.rows)[0]
    found = problem.logp(_whole(points, chosen, summation, problem)[None], rows)[0]
    return not np.allclose(np.fmax(found, -np.inf), np.fmax(expected, -np.inf), rtol=1e-6, atol=1e-6)


def _drawn_back(summed: Draws, summation: Summation, problem: Problem) -> Draws:
    """Draws of the summed problem for one data set, as draws of the whole."""
    rows = problem.rows_of(summed.ids)

    @np.errstate(all="ignore")
    def whole(points: np.ndarray, _: np.ndarray) -> np.ndarray:
        rng = problem.rng(rows[0], 5)
        pieces = np.array_split(points[0], -(-points.shape[1] * summation.cells // _CHUNK_CELLS))
        chosen = np.concatenate([_chosen(_state_logs(summed, piece), rng) for piece in pieces])
        return _whole(points[0], chosen, summation, problem)[None]

    drawn = summed.repeated(_FEWEST_DRAWS).moved(whole).of(problem, rows)
    is_doubted = bool(summation.terms) and _is_entangled(summed, summation, problem)
    return drawn.with_outputs(reason=ENTANGLED) if is_doubted else drawn


def sum_out(summation: Summation, problem: Problem) -> Transformed:
    """For a problem whose data sets are all summed in this way."""

    def summed(density: Density) -> Density | None:
        found = _found(density) if density.discrete and is_finite(density) else []
        rows = np.flatnonzero([own == summation for own, _ in found])
        if not len(rows):
            return None
        slots = [found[row][1] for row in rows]
        return density.take(rows).changed(summation, lambda graph: SummedGraph(graph, summation), slots)

    def back(draws: Draws) -> Iterator[Draws]:
        return (_drawn_back(own, summation, problem) for own in draws.each())

    pilot = changed_pilot(problem.pilot, summation, summed)
    return Transformed(replace(problem, density=cast(Density, summed(problem.density)), pilot=pilot), back)


def _with_indicators(density: Density) -> Density | None:
    has_mixture = density.template.once("has a mixture", lambda: bool(mixed_effects(density.graph.model)))
    return density.changed("indicators", IndicatorGraph) if has_mixture else None


def add_indicators(problem: Problem) -> Transformed | None:
    """Say which component of a mixture each effect comes from, if that can be summed out again."""

    def can_be_summed(example: Density) -> bool:
        density = example.non_centred or example
        return density.discrete and is_finite(density) and all(summations(density))

    changed = reparametrised(problem, "indicators", _with_indicators)
    if changed and changed.problem.pilot.decide(
        "summable", lambda own: all(map(can_be_summed, own.densities))
    ):
        return changed
    return None
