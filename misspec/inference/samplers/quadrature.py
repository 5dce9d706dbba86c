"""Adaptive quadrature for one parameter: every mode in its right proportion, and no derivatives."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from misspec.analysis.posterior.weights import normalised
from misspec.errors import InputError
from misspec.inference.posterior.draws import CHAIN_LENGTH, CHAINS, Chained, Draws
from misspec.inference.posterior.outcomes import Failure, Outcome
from misspec.inference.problem import Problem
from misspec.inference.samplers.modes import starts_for

_NEW_NODES = 128
_MOST_ROUNDS = 16
_LARGEST_CELL = 0.008  # of the posterior's mass
_LARGEST_ERROR = 1e-3
_MOST_FINENESS = 32
_CHUNK = 128


class _Nodes(Draws):
    are_nodes = True


def _scan(problem: Problem) -> np.ndarray:
    """Offsets that cover the prior's bulk evenly, and reach far beyond it in growing steps."""
    low, high = starts_for(problem.density, problem.pilot).corners[:2, 0]
    middle = (low + high) / 2
    reach = max(high - low, 1e-9)
    outer = np.geomspace(1.1, 1e9, 24)
    return middle + reach * np.concatenate([-outer[::-1], np.linspace(-1, 1, _NEW_NODES - 48), outer])


def _cell_masses(nodes: np.ndarray, logp: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An upper estimate of the mass between neighbouring nodes, and the cells beside an unresolved peak."""
    top = logp.max(axis=1, keepdims=True)
    density = np.exp(np.maximum(logp - top, -700))
    masses = np.diff(nodes, axis=1) * np.maximum(density[:, 1:], density[:, :-1])
    masses /= masses.sum(axis=1, keepdims=True)
    rise, fall = logp[:, 1:-1] - logp[:, :-2], logp[:, 1:-1] - logp[:, 2:]
    # A peak may hide a taller one in the cells beside it, by an amount that its steeper side limits.
    steep = np.maximum(rise, fall)
    peak = (rise >= 0) & (fall >= 0) & (steep > 0.5) & (logp[:, 1:-1] + 100 * steep > top - 30)
    peak &= np.isfinite(steep) | (logp[:, 1:-1] > top - 30)
    peak &= np.minimum(rise, fall) > 0.01
    beside = np.zeros(masses.shape, bool)
    beside[:, :-1] |= peak
    beside[:, 1:] |= peak
    return masses, beside


def _spread(nodes: np.ndarray, shares: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Points at the given cumulative `levels` of a density that is flat within each cell."""
    cumulative = np.zeros(nodes.shape)
    np.cumsum(shares, axis=1, out=cumulative[:, 1:])
    return np.array([np.interp(levels * c[-1], c, row) for c, row in zip(cumulative, nodes, strict=True)])


def _draws(
    problem: Problem, rows: np.ndarray, nodes: np.ndarray, logp: np.ndarray, reason: np.ndarray
) -> Draws:
    def trapezoid(nodes: np.ndarray, logp: np.ndarray) -> np.ndarray:
        return normalised(logp + np.log(np.gradient(nodes, axis=1)))

    weights = trapezoid(nodes, logp)
    mean = np.vecdot(weights, nodes)
    variance = np.vecdot(weights, (nodes - mean[:, None]) ** 2)
    # The ESS is the number of independent draws that would miss the mean by as much as half the nodes do.
    miss = np.vecdot(trapezoid(nodes[:, ::2], logp[:, ::2]), nodes[:, ::2]) - mean
    ess = np.minimum(variance / miss**2, 1e6)

    def redraw(place: int, rng: np.random.Generator) -> Chained:
        cumulative = np.cumsum(weights[place]) - weights[place] / 2
        return np.interp(rng.random((CHAINS, CHAIN_LENGTH, 1)), cumulative, nodes[place]), {}

    columns = {"sampler": "quadrature", "ess": ess, "reason": reason}
    return _Nodes(problem, rows, nodes[:, :, None], weights, redraw, refinable=True, **columns)


@dataclass(frozen=True)
class Quadrature:
    """Scans widely, then adds nodes where the mass is, until no cell holds as much as 1% of it."""

    @staticmethod
    def suits(problem: Problem) -> bool:
        return problem.dimension == 1 and not problem.density.discrete

    def sample(self, problem: Problem) -> Iterator[Outcome]:
        if not self.suits(problem):
            raise InputError("Quadrature needs a model with exactly one continuous parameter.")
        for first in range(0, len(problem), _CHUNK):
            with np.errstate(all="ignore"):
                finished = list(self._refine(problem, problem.rows[first : first + _CHUNK]))
            yield from finished

    def _refine(self, problem: Problem, rows: np.ndarray) -> Iterator[Outcome]:
        nodes = logp = np.empty((len(rows), 0))
        fresh = problem.start[rows] + _scan(problem)
        fineness = min(problem.effort, _MOST_FINENESS)
        largest_cell = _LARGEST_CELL / fineness
        largest_error = _LARGEST_ERROR / fineness**2
        levels = (np.arange(_NEW_NODES * fineness) + 0.5) / (_NEW_NODES * fineness)
        for attempt in range(_MOST_ROUNDS):
            values = problem.logp(fresh[:, :, None], rows)
            values[~np.isfinite(values)] = -np.inf
            nodes, logp = np.hstack([nodes, fresh]), np.hstack([logp, values])
            order = np.argsort(nodes, axis=1) + np.arange(len(rows))[:, None] * nodes.shape[1]
            nodes, logp = nodes.take(order), logp.take(order)
            masses, beside = _cell_masses(nodes, logp)
            # The trapezoid rule's error in a cell grows with the square of the step in log density across it.
            errors = masses * np.fmin(np.diff(logp, axis=1) ** 2, 16) / 12
            resolved = (
                (masses.max(axis=1) < largest_cell)
                & (errors.sum(axis=1) < largest_error)
                & ~beside.any(axis=1)
            )
            empty = np.isnan(masses[:, 0])
            unbounded = np.maximum(logp[:, 0], logp[:, -1]) > logp.max(axis=1) - 25
            reason = np.select(
                [unbounded, resolved], ["the posterior looks improper", ""], "quadrature did not converge"
            )
            done = (resolved | (attempt == _MOST_ROUNDS - 1)) & ~empty
            if empty.any():
                yield Failure(problem.ids[rows[empty]], "the density is zero wherever it was tried")
            if done.any():
                yield _draws(problem, rows[done], nodes[done], logp[done], reason[done])
            if (done | empty).all():
                return
            rows, nodes, logp, masses, errors, beside = (
                a[~done & ~empty] for a in (rows, nodes, logp, masses, errors, beside)
            )
            # Into how many pieces each cell should be cut. One that is fine as it is gets no new node.
            pieces = np.maximum(2 * masses / largest_cell, np.cbrt(errors * nodes.shape[1] / largest_error))
            shares = np.where(pieces > 1, pieces, 1e-12)
            shares += beside * (shares.sum(axis=1) / np.maximum(beside.sum(axis=1), 1) / 3)[:, None]
            fresh = _spread(nodes, shares, levels)
