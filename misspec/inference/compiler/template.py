"""A model with slots for its data, and everything that has been compiled from it."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph import ancestors

from misspec.errors import describe
from misspec.inference.compiler.clock import compiling
from misspec.inference.compiler.graph import WEIGHTS, ModelGraph, reassemble
from misspec.inference.compiler.masks import masks_of
from misspec.inference.compiler.programs import Data, JaxProgram, Program, PyTensorProgram
from misspec.models.math.numeric import Tensor, evaluate

type Backend = Literal["jax", "python"]

_BATCH_BYTES = 2**23
_MOST_DATASETS = 512


class Template:
    """A PyMC model whose data are shared variables, so that one compilation serves every data set."""

    def __init__(self, model: pm.Model, slots: Sequence[Tensor], backend: Backend = "jax") -> None:
        self.graph = ModelGraph(model, slots)
        self.backend = backend
        self.notes: list[str] = []
        size = sum(slot.get_value(borrow=True).nbytes for slot in slots)
        self.capacity = int(np.clip(_BATCH_BYTES // max(size, 1), 1, _MOST_DATASETS))
        self._compiled: dict[Hashable, Any] = {}

    def fill(self, data: Data) -> None:
        """Put one data set in the slots, for samplers that work on the PyMC model itself."""
        for slot, value in zip(self.graph.slots, data, strict=True):
            slot.set_value(value, borrow=True)

    def once[T](self, key: Hashable, build: Callable[[], T]) -> T:
        """Build something from this model the first time that it is asked for."""
        if key not in self._compiled:
            with compiling():
                self._compiled[key] = build()
        return self._compiled[key]

    def program(self, key: Hashable, outputs: Callable[[ModelGraph], Sequence[Tensor]]) -> Program:
        return self.once(("program", key), lambda: self._compile(outputs(self.graph)))

    def _compile(self, outputs: Sequence[Tensor]) -> Program:
        point, slots = self.graph.point, self.graph.slots
        if self.backend == "jax":
            try:
                return JaxProgram(point, slots, outputs, self.capacity)
            except Exception as error:  # each operation fails to lower in its own way
                self.notes.append(f"its graph does not lower to JAX ({describe(error)[:120]})")
        return PyTensorProgram(point, slots, outputs, native=self.backend != "python")

    @cached_property
    def fixed_start(self) -> np.ndarray | None:
        """The initial point, if it is the same for every data set."""
        start = self.graph.start
        return None if set(self.graph.slots) & set(ancestors([start])) else evaluate([start])[0]

    @cached_property
    def weighted(self) -> "Template":
        """The same model with one more slot: a weight for each observation's log-likelihood."""
        with compiling():
            graph = ModelGraph(reassemble(self.graph.model, {}), self.graph.slots)
            count = len(evaluate([graph.pointwise], {graph.point: np.zeros(graph.dimension)})[0])
            length = None if masks_of(graph.pointwise) else count
            weights = pytensor.shared(np.ones(count), name=WEIGHTS, shape=(length,))
            with graph.model:
                pm.Potential("reweighting", pt.sum((weights - 1) * graph.pointwise_by_value))
            return Template(graph.model, [*graph.slots, weights], self.backend)
