"""What a sampler gives back: weighted points for some rows of a problem."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from misspec.analysis.posterior.draws import WeightedDraws
from misspec.analysis.posterior.marginals import Marginals
from misspec.analysis.posterior.weights import resample
from misspec.inference.posterior.outcomes import Fits
from misspec.inference.posterior.support import bounds
from misspec.inference.problem import Problem

type Chained = tuple[np.ndarray, dict[str, np.ndarray]]
"""Real chains as points[chain, draw, parameter], and their sample stats."""
type Redraw = Callable[[int, np.random.Generator], Chained]
"""Runs the chains of one data set, given its place among those of the draws."""

CHAINS, CHAIN_LENGTH = 4, 1000


class Draws(Fits):
    """Points for some rows of a problem. `weights` sum to one in each row, and are equal if left out.

    Other keywords become columns. `refinable` says that the sampler heeds `problem.effort`.
    """

    are_nodes = False
    """Whether the points are those of a quadrature, and so free of noise."""

    def __init__(
        self,
        problem: Problem,
        rows: np.ndarray,
        points: np.ndarray,
        weights: np.ndarray | None = None,
        redraw: Redraw | None = None,
        refinable: bool = False,
        **columns: Any,
    ) -> None:
        super().__init__(problem.ids[rows], columns)
        self.problem = problem
        self.rows = np.asarray(rows)
        self.points = points
        self.weights = np.full(points.shape[:2], 1 / points.shape[1]) if weights is None else weights
        self.redraw = redraw
        self.refinable = refinable
        self.labels = {n: own for n, own in problem.labels.items() if n not in problem.source.derived}

    def _keep(self, places: np.ndarray) -> None:
        self.rows = self.rows[places]
        self.points = self.points[places]
        self.weights = self.weights[places]
        if redraw := self.redraw:
            self.redraw = lambda place, rng: redraw(places[place], rng)

    @property
    def names(self) -> list[str]:
        return self.problem.names

    def values(self, names: Sequence[str]) -> dict[str, np.ndarray]:
        return self.problem.values(names, self.points, self.rows)

    def marginals(self, names: Sequence[str]) -> dict[str, Marginals]:
        return {
            name: WeightedDraws.by_element(values, self.weights, partial(bounds, self, name), self.are_nodes)
            for name, values in self.values(names).items()
        }

    def moved(self, move: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Draws:
        """The same draws, and any chains run later, through a map of (points[place, ...], places)."""

        def redraw(place: int, rng: np.random.Generator) -> Chained:
            points, stats = self.chains(place)
            flat = points.reshape(1, -1, points.shape[2])
            return move(flat, np.array([place])).reshape(*points.shape[:2], -1), stats

        twin = copy.copy(self)
        twin.points = move(self.points, np.arange(len(self)))
        twin.redraw = redraw
        return twin

    def repeated(self, least: int) -> Draws:
        """The same posteriors, with copies of the points until there are at least so many."""
        copies = -(-least // self.points.shape[1])
        twin = copy.copy(self)
        twin.points, twin.weights = (
            np.tile(self.points, (1, copies, 1)),
            np.tile(self.weights / copies, copies),
        )
        return twin

    def of(self, problem: Problem, rows: np.ndarray) -> Draws:
        """The same points as answers to some rows of another problem."""
        kind = type(self)
        return kind(problem, rows, self.points, self.weights, self.redraw, self.refinable, **self.columns)

    def chains(self, place: int = 0) -> Chained:
        """Unweighted draws for one data set: real chains if the sampler can run them, or one resample."""
        rng = self.problem.rng(self.rows[place], 1)
        if self.redraw:
            return self.redraw(place, rng)
        chosen = rng.permutation(resample(self.weights[place], CHAINS * CHAIN_LENGTH, rng.random()))
        return self.points[place, chosen][None], {}
