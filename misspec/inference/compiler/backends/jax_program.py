"""The fast back end: JAX kernels of fixed shape, looped over points and data sets."""

import warnings
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.mode import JAX
from pytensor.graph import Constant, FunctionGraph, ancestors, clone_replace

from misspec.inference.clock import compiling
from misspec.inference.compiler.backends.program import Data, difference_gradient
from misspec.inference.compiler.backends.rewrites import tune_for_xla
from misspec.models.math.jax_runtime import compile_kernel, running, tracing
from misspec.models.math.numeric import Tensor

_BLOCK_CELLS = 2**15  # points times observations in one step: what fits a core's cache
_CALL_CELLS = 2**18  # numbers passed in or out by one call


def _aligned_zeros(shape: tuple[int, ...]) -> np.ndarray:
    """JAX reads an array in place only if it starts on a 64-byte boundary."""
    size = int(np.prod(shape))
    buffer = np.zeros(size + 8)
    return buffer[-buffer.ctypes.data % 64 // 8 :][:size].reshape(shape)


class _Loop:
    """A function of (item, data set) run over any number of items by one kernel of fixed shape.

    Every item goes through the same machine code whatever its neighbours are, so a replicate's result does
    not depend on its batch. The trip count is an argument, so the padding costs nothing.
    """

    def __init__(self, function: Callable[..., Any], item: Any, data: Any, length: int | None = None) -> None:
        with compiling(), tracing() as jax:
            one_dataset = [jax.ShapeDtypeStruct(array.shape[1:], array.dtype) for array in data]
            results = jax.eval_shape(function, item, one_dataset)
        cells = item.size + sum(result.size for result in results)
        self.length = length or int(np.clip(_CALL_CELLS // max(cells, 1), 1, 2048))

        # Plain indexing would add checks that cost as much as a small model's gradient.
        pick = partial(jax.lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
        put = partial(jax.lax.dynamic_update_index_in_dim, axis=0, allow_negative_indices=False)

        def kernel(items: Any, rows: Any, count: Any, data: Any) -> Any:
            def step(i: Any, outputs: Any) -> Any:
                values = function(pick(items, i), [pick(array, pick(rows, i)) for array in data])
                return [put(output, value, i) for output, value in zip(outputs, values, strict=True)]

            outputs = [jax.numpy.zeros((self.length, *r.shape), r.dtype) for r in results]
            return jax.lax.fori_loop(0, count, step, outputs)

        self._items = _aligned_zeros((self.length, *item.shape))
        self._rows = np.zeros(self.length, np.uint32)
        with compiling():
            self._kernel = compile_kernel(kernel, self._items, self._rows, np.int32(0), data)

    def once(self, items: np.ndarray, rows: np.ndarray, data: Any) -> Any:
        self._items[: len(rows)] = items
        self._rows[: len(rows)] = rows
        with running() as jax:
            return jax.block_until_ready(self._kernel(self._items, self._rows, np.int32(len(rows)), data))

    def __call__(self, items: np.ndarray, rows: np.ndarray, data: Any) -> list[np.ndarray]:
        parts = []
        for first in range(0, len(rows), self.length):
            chosen = slice(first, first + self.length)
            outputs = self.once(items[chosen], rows[chosen], data)
            parts.append([np.asarray(output)[: len(rows[chosen])] for output in outputs])
        return [np.concatenate(part) for part in zip(*parts, strict=True)]


def _data_frontier(fgraph: FunctionGraph) -> list[Tensor]:
    """The last variables that depend on the data alone, which need computing only once per data set."""
    live = {fgraph.inputs[0]}
    for node in fgraph.toposort():
        if live.intersection(node.inputs) or not isinstance(node.outputs[0].type, pt.TensorType):
            live.update(node.outputs)
    used = [i for node in fgraph.toposort() if node.outputs[0] in live for i in node.inputs]
    candidates = [v for v in dict.fromkeys(used + fgraph.outputs) if v not in live]
    return [v for v in candidates if not all(isinstance(a, Constant) or a.owner for a in ancestors([v]))]


class JaxProgram:
    """Takes graphs that lower to JAX, on up to `capacity` data sets of one shape."""

    def __init__(self, fgraph: FunctionGraph, capacity: int) -> None:
        with tracing() as jax, warnings.catch_warnings(action="ignore"):
            self._jax = jax
            self._translate(fgraph, capacity)
        observations = max((array.shape[1] for array in self._prepared if array.ndim > 1), default=1)
        self._block = 2 ** int(np.clip(np.log2(_BLOCK_CELLS / max(observations, 1)), 2, 7))
        self._loops: dict[int, _Loop] = {}

    def _translate(self, fgraph: FunctionGraph, capacity: int) -> None:
        """Split the graph into what is done once for a data set and what is done at every point."""
        from pytensor.link.jax.dispatch import jax_funcify

        jax = self._jax
        JAX.optimizer.rewrite(fgraph)
        tune_for_xla(fgraph)
        point, *slots = fgraph.inputs
        frontier = _data_frontier(fgraph)
        stand_ins = {variable: variable.type() for variable in frontier}
        prepare = jax_funcify(FunctionGraph(slots, frontier))
        rest = clone_replace(fgraph.outputs, stand_ins)
        main = jax_funcify(FunctionGraph([point, *stand_ins.values()], rest))

        def prepared(_: Any, data: Any) -> list[Any]:
            return [jax.numpy.asarray(value) for value in prepare(*data)] if frontier else []

        self._main = lambda point, data: [jax.numpy.asarray(value) for value in main(point, *data)]
        self._dimension = point.type.shape[0]
        self._raw = [jax.ShapeDtypeStruct((capacity, *slot.type.shape), slot.dtype) for slot in slots]
        self._prepare = _Loop(prepared, np.zeros(0), self._raw, capacity)
        self._prepared = self.load([])
        # Tracing now shows an operation that JAX cannot take, while another back end can still be chosen.
        one_dataset = [jax.ShapeDtypeStruct(array.shape[1:], array.dtype) for array in self._prepared]
        jax.eval_shape(self._main, np.zeros(self._dimension), one_dataset)

    def _block_for(self, count: int) -> int:
        """Each block size is one more compilation, so there are three."""
        if count <= 4:
            return 4
        return min(self._block, 8) if count <= 24 else self._block

    def load(self, datasets: Sequence[Data]) -> Any:
        stacks = [np.zeros(spec.shape, spec.dtype) for spec in self._raw]
        for stack, values in zip(stacks, zip(*datasets, strict=True), strict=False):
            stack[: len(datasets)] = values
        return self._prepare.once(np.zeros(0), np.arange(len(datasets)), stacks)

    def __call__(self, loaded: Any, rows: np.ndarray, points: np.ndarray) -> list[np.ndarray]:
        count = points.shape[1]
        block = self._block_for(count)
        if block not in self._loops:
            function = self._jax.vmap(self._main, (0, None))
            self._loops[block] = _Loop(function, np.zeros((block, self._dimension)), self._prepared)
        if count % block:
            points = np.concatenate([points, np.repeat(points[:, :1], -count % block, axis=1)], axis=1)
        blocks = points.reshape(len(rows) * points.shape[1] // block, block, self._dimension)
        outputs = self._loops[block](blocks, np.repeat(rows, points.shape[1] // block), loaded)
        return [output.reshape(*points.shape[:2], *output.shape[2:])[:, :count] for output in outputs]

    @cached_property
    def _gradient_loop(self) -> _Loop | None:
        function = self._jax.value_and_grad(lambda point, data: self._main(point, data)[0])
        try:
            return _Loop(lambda *given: list(function(*given)), np.zeros(self._dimension), self._prepared)
        except NotImplementedError, ValueError:  # an operation that JAX cannot differentiate
            return None

    def gradient(self, loaded: Any, rows: np.ndarray, points: np.ndarray) -> list[np.ndarray]:
        if self._gradient_loop is None:
            return difference_gradient(self, loaded, rows, points)
        values, gradients = self._gradient_loop(points, rows, loaded)
        # A NaN in the branch that a switch does not take still poisons the automatic gradient.
        poisoned = np.isfinite(values) & np.isnan(gradients @ np.ones(self._dimension))
        if poisoned.any():
            gradients[poisoned] = difference_gradient(self, loaded, rows[poisoned], points[poisoned])[1]
        return [values, gradients]
