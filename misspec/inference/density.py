"""One compiled model on several data sets. It knows only numbers."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from misspec.inference.cache import Cache
from misspec.inference.clock import compiling
from misspec.inference.compiler.backends.program import Data, Program
from misspec.inference.compiler.changes.noncentred import NonCentredGraph, is_centred
from misspec.inference.compiler.graph import ModelGraph
from misspec.inference.compiler.template import Outputs, Template
from misspec.inference.starts import nearer_the_data


class Density:
    """Points are in PyMC's unconstrained space, with the shape (row, point, parameter).

    `rows` say which data set each leading slice of the points belongs to. One that `is_quick` spares the
    compiling, for a few evaluations.
    """

    def __init__(self, template: Template, datasets: Sequence[Data], is_quick: bool = False) -> None:
        self._is_quick = is_quick
        self.template = template
        self.graph = template.graph
        self.datasets = datasets
        self.dimension = self.graph.dimension
        self.discrete = self.graph.discrete
        self._loaded = Cache()

    def __len__(self) -> int:
        return len(self.datasets)

    @property
    def rows(self) -> np.ndarray:
        return np.arange(len(self))

    def take(self, rows: np.ndarray) -> Density:
        return Density(self.template, [self.datasets[row] for row in rows])

    def _program(self, key: Hashable, outputs: Outputs) -> tuple[Program, Any]:
        program = self.template.program(key, outputs, self._is_quick)
        return program, self._loaded.once(key, lambda: program.load(self.datasets))

    def evaluate(
        self, key: Hashable, outputs: Outputs, points: np.ndarray, rows: np.ndarray
    ) -> list[np.ndarray]:
        """Any expressions of the model's graph at some points. They are compiled once, under `key`."""
        program, loaded = self._program(key, outputs)
        return program(loaded, rows, points)

    def logp(self, points: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The log posterior density, up to a constant. It may be NaN or -inf outside the support."""
        return self.evaluate("logp", lambda graph: [graph.logp], points, rows)[0]

    def logp_and_gradient(self, points: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
        """The same with its gradient, at one point for each row."""
        return self.gradient("logp", lambda graph: [graph.logp], points, rows)

    def gradient(
        self, key: Hashable, total: Outputs, points: np.ndarray, rows: np.ndarray
    ) -> list[np.ndarray]:
        """Any one number of the model's graph with its gradient, at one point for each row."""
        program, loaded = self._program(key, total)
        return program.gradient(loaded, rows, points)

    def variables(self, names: Sequence[str], points: np.ndarray, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Parameters and deterministics by name, with the shape (row, point, ...)."""
        if not names:
            return {}
        values = self.evaluate(("variables", *names), lambda graph: graph.variables(names), points, rows)
        return dict(zip(names, values, strict=True))

    @cached_property
    def start(self) -> np.ndarray:
        """The model's initial point for each data set, moved to the data if a flat prior left it far away."""
        if (fixed := self.template.fixed_start) is not None:
            start = np.tile(fixed, (len(self), 1))
        else:
            anywhere = np.zeros((len(self), 1, self.dimension))
            density = Density(self.template, self.datasets, self._is_quick or self.template.is_for_one)
            start = density.evaluate("start", lambda graph: [graph.start], anywhere, self.rows)[0][:, 0]
        return nearer_the_data(self.logp, start, np.flatnonzero(self.graph.is_flat & ~self.graph.is_discrete))

    def prior_draws(self, row: int, count: int) -> np.ndarray:
        """Seeded draws of the point from one data set's prior."""
        with compiling():
            return self.graph.prior_draws(self.datasets[row], count)

    def changed(
        self, key: Hashable, change: Callable[[ModelGraph], ModelGraph], extras: Sequence[Data] | None = None
    ) -> Density:
        """The same data sets under a changed graph, with `extras` for its new slots. `key` names it."""
        template = self.template.once(key, lambda: Template(change(self.graph), self.template.backend))
        pairs = zip(self.datasets, extras or [()] * len(self), strict=True)
        template.capacity = self.template.capacity
        return Density(template, [[*data, *own] for data, own in pairs])

    @cached_property
    def non_centred(self) -> Density | None:
        """The same posteriors with each hierarchy's effects standardised, if the model has any to do."""
        if not self.template.once("is centred", lambda: is_centred(self.graph)):
            return None
        return self.changed("non-centred", NonCentredGraph)
