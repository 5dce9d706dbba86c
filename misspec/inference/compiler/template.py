"""A model with slots for its data, and everything that has been compiled from it."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from typing import Literal

import numpy as np
import pytensor

from misspec.errors import describe
from misspec.inference.cache import Cache
from misspec.inference.clock import compiling
from misspec.inference.compiler.backends.jax_program import JaxProgram
from misspec.inference.compiler.backends.masks import is_unmasked, masks_of
from misspec.inference.compiler.backends.program import Program, detached
from misspec.inference.compiler.backends.pytensor_program import PyTensorProgram
from misspec.inference.compiler.graph import ModelGraph
from misspec.inference.compiler.idioms.labels import Recording
from misspec.inference.compiler.idioms.precision import double_precision
from misspec.models.math.numeric import Tensor, evaluate

type Backend = Literal["jax", "python", "unrewritten"]
"""JAX, or else PyTensor's native code; Python, which needs no compiling; Python with none of our rewrites."""
type Outputs = Callable[[ModelGraph], Sequence[Tensor]]

_BATCH_BYTES = 2**23
_MOST_DATASETS = 512


class Template:
    """One compilation that serves many data sets. It never changes: data are arguments of its programs."""

    def __init__(self, graph: ModelGraph, backend: Backend) -> None:
        self.graph = graph
        self.backend = backend
        self.notes: list[str] = []
        self.rooms: Mapping[str, int] = {}
        """The least lengths that its model's imputed variables were given."""
        self.labels: Recording | None = None
        """What its factory did with columns of labels, whose slots come last."""
        self.is_for_one = False
        """Whether it serves a lone data set, so that what is worked out once for each is not compiled."""
        size = sum(slot.get_value(borrow=True).nbytes for slot in graph.slots)
        self.capacity = int(np.clip(_BATCH_BYTES // max(size, 1), 1, _MOST_DATASETS))
        self._compiled = Cache()

    def once[T](self, key: Hashable, build: Callable[[], T]) -> T:
        """Build something from this model the first time that it is asked for."""
        if key in self._compiled:
            return self._compiled[key]
        with compiling(), double_precision():
            return self._compiled.once(key, build)

    def program(self, key: Hashable, outputs: Outputs, quick: bool = False) -> Program:
        """`quick` spares the compiling, for a program that is seldom run."""
        quick = quick and self.backend == "jax"
        return self.once(("program", key, quick), lambda: self._compile(outputs(self.graph), quick))

    def _compile(self, outputs: Sequence[Tensor], quick: bool) -> Program:
        point, slots = self.graph.point, self.graph.slots
        native = self.backend == "jax" and not quick
        if native:
            try:
                return JaxProgram(detached(point, slots, outputs), self.capacity)
            except Exception as error:  # JAX has no one error for an operation that it lacks
                self.notes.append(f"its graph does not lower to JAX ({describe(error)[:120]})")
        return PyTensorProgram(detached(point, slots, outputs, self.backend != "unrewritten"), native)

    @property
    def has_fixed_shapes(self) -> bool:
        """Whether the log density can be worked out on whole slots, whichever of their rows are real."""
        graph = self.graph
        return is_unmasked(detached(graph.point, graph.slots, [graph.logp]))

    @cached_property
    def fixed_start(self) -> np.ndarray | None:
        """The initial point, if it is the same for every data set."""
        start = self.graph.start
        return None if self.graph.reads_data(start) else evaluate([start])[0]

    def weighted(self, groups: tuple[tuple[str, ...], ...]) -> Template:
        """The same model with one more slot: a weight for each subject's log-likelihood."""

        def build() -> Template:
            graph = self.graph
            terms = graph.pointwise_by_value(groups)
            count = len(evaluate(graph.of_point([terms]), {graph.point: np.zeros(graph.dimension)})[0])
            length = None if masks_of(terms) else count
            weights = pytensor.shared(np.ones(count), name="weights", shape=(length,))
            return Template(graph.extended("reweighting", (weights - 1) * terms, weights), self.backend)

        return self.once(("weighted", groups), build)
