"""Back ends: expressions of (point, data) compiled to run on many points of many data sets."""

import warnings
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.compile.mode import JAX, get_default_mode
from pytensor.graph import Constant, FunctionGraph, ancestors, clone_replace, graph_inputs, vectorize_graph

from misspec.inference.compiler.clock import compiling
from misspec.inference.compiler.rewrites import simplify, tune_for_xla
from misspec.models.math.numeric import PYTHON_MODE, Tensor, jax_with_cache

type Data = Sequence[np.ndarray]
"""One data set: a value for each slot."""

_XLA_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    # XLA's own loops beat its calls into YNNPACK on blocks this small, and threads only add overhead.
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_multi_thread_eigen": False,
}
_BLOCK_CELLS = 2**15  # points times observations in one step: what fits a core's cache
_CALL_CELLS = 2**18  # numbers passed in or out by one call


class Program(Protocol):
    """Compiled outputs. `rows` says which loaded data set each leading slice of `points` belongs to."""

    def load(self, datasets: Sequence[Data]) -> Any:
        """Make data sets ready for any number of calls."""

    def __call__(self, loaded: Any, rows: np.ndarray, points: np.ndarray) -> list[np.ndarray]:
        """Each output at points[row, point, parameter], with the shape (row, point, ...)."""

    def gradient(self, loaded: Any, rows: np.ndarray, points: np.ndarray) -> list[np.ndarray]:
        """The first output and its gradient at points[row, parameter]."""


def _detached(point: Tensor, slots: Sequence[Tensor], outputs: Sequence[Tensor]) -> FunctionGraph:
    """A simplified copy of the graph, with plain inputs for the slots and other shared values frozen."""
    inputs = {variable: variable.type() for variable in (point, *slots)}
    shared = [v for v in graph_inputs(outputs) if isinstance(v, SharedVariable) and v not in inputs]
    frozen = {variable: pt.constant(variable.get_value()) for variable in shared}
    fgraph = FunctionGraph(list(inputs.values()), clone_replace(list(outputs), inputs | frozen))
    simplify(fgraph)
    return fgraph


def difference_gradient(
    program: Program, loaded: Any, rows: np.ndarray, points: np.ndarray
) -> list[np.ndarray]:
    """The first output and its gradient by central differences."""
    dimension = points.shape[1]
    steps = 1e-6 * (0.1 + np.abs(points))
    moves = np.vstack([np.zeros(dimension), np.eye(dimension), -np.eye(dimension)])
    values = program(loaded, rows, points[:, None] + steps[:, None] * moves)[0]
    return [values[:, 0], (values[:, 1 : dimension + 1] - values[:, dimension + 1 :]) / (2 * steps)]


class PyTensorProgram:
    """Takes any graph and data of any length, one data set at a time."""

    def __init__(
        self, point: Tensor, slots: Sequence[Tensor], outputs: Sequence[Tensor], native: bool = True
    ) -> None:
        fgraph = _detached(point, slots, outputs)
        points = pt.matrix(shape=(None, point.type.shape[0]))
        batched = vectorize_graph(fgraph.outputs, {fgraph.inputs[0]: points})
        self._constant_size = max(
            (v.data.size for v in fgraph.variables if isinstance(v, pt.TensorConstant)), default=1
        )
        self._ranks = [output.ndim for output in outputs]
        mode = get_default_mode() if native else PYTHON_MODE
        self._function = pytensor.function(
            [points, *fgraph.inputs[1:]], batched, mode=mode, on_unused_input="ignore", trust_input=True
        )
        self._warm = False

    def load(self, datasets: Sequence[Data]) -> Any:
        return datasets

    def __call__(self, loaded: Any, rows: np.ndarray, points: np.ndarray) -> list[np.ndarray]:
        if not self._warm:
            with compiling(), warnings.catch_warnings(action="ignore"):
                self._function(np.array(points[0, :1]), *loaded[rows[0]])
            self._warm = True
        results: list[np.ndarray] = []
        for row in np.unique(rows):
            chosen = rows == row
            flat = points[chosen].reshape(-1, points.shape[2])
            step = max(
                1, 2 * _BLOCK_CELLS // max(1, self._constant_size, *(np.size(value) for value in loaded[row]))
            )
            parts = [self._evaluate(flat[i : i + step], loaded[row]) for i in range(0, len(flat), step)]
            values = [np.concatenate(part) for part in zip(*parts, strict=True)]
            results = results or [np.empty(points.shape[:2] + v.shape[1:], v.dtype) for v in values]
            for result, value in zip(results, values, strict=True):
                result[chosen] = value.reshape(-1, *result.shape[1:])
        return results

    def _evaluate(self, points: np.ndarray, data: Data) -> list[np.ndarray]:
        values = self._function(points, *data)
        # An output that ignores the parameters comes back without the axis of points.
        return [
            np.broadcast_to(value, (len(points), *value.shape[value.ndim - rank :]))
            for value, rank in zip(values, self._ranks, strict=True)
        ]

    def gradient(self, loaded: Any, rows: np.ndarray, points: np.ndarray) -> list[np.ndarray]:
        return difference_gradient(self, loaded, rows, points)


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
        jax = jax_with_cache()
        results = jax.eval_shape(function, item, [jax.ShapeDtypeStruct(d.shape[1:], d.dtype) for d in data])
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
            lowered = jax.jit(kernel).lower(self._items, self._rows, np.int32(0), data)
            self._kernel = lowered.compile(compiler_options=_XLA_OPTIONS)

    def once(self, items: np.ndarray, rows: np.ndarray, data: Any) -> Any:
        self._items[: len(rows)], self._rows[: len(rows)] = items, rows
        return jax_with_cache().block_until_ready(
            self._kernel(self._items, self._rows, np.int32(len(rows)), data)
        )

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

    def __init__(
        self, point: Tensor, slots: Sequence[Tensor], outputs: Sequence[Tensor], capacity: int
    ) -> None:
        from pytensor.link.jax.dispatch import jax_funcify

        jax = jax_with_cache()
        fgraph = _detached(point, slots, outputs)
        JAX.optimizer.rewrite(fgraph)
        tune_for_xla(fgraph)
        frontier = _data_frontier(fgraph)
        stand_ins = {variable: variable.type() for variable in frontier}
        rest = clone_replace(fgraph.outputs, stand_ins)
        with warnings.catch_warnings(action="ignore"):
            prepare = jax_funcify(FunctionGraph(fgraph.inputs[1:], frontier))
            main = jax_funcify(FunctionGraph([fgraph.inputs[0], *stand_ins.values()], rest))
        self._main = lambda point, data: [jax.numpy.asarray(value) for value in main(point, *data)]
        self._dimension = point.type.shape[0]
        self._raw = [jax.ShapeDtypeStruct((capacity, *slot.type.shape), slot.dtype) for slot in slots]
        self._prepare = _Loop(
            lambda _, data: [jax.numpy.asarray(value) for value in prepare(*data)] if frontier else [],
            np.zeros(0),
            self._raw,
            capacity,
        )
        self._prepared = self.load([])
        observations = max((array.shape[1] for array in self._prepared if array.ndim > 1), default=1)
        self._block = 2 ** int(np.clip(np.log2(_BLOCK_CELLS / max(observations, 1)), 2, 7))
        self._loops: dict[int, _Loop] = {}
        # Tracing now shows an operation that JAX cannot take, while another back end can still be chosen.
        jax.eval_shape(self._main, np.zeros(self._dimension), [array[0] for array in self._prepared])

    def load(self, datasets: Sequence[Data]) -> Any:
        stacks = [np.zeros(spec.shape, spec.dtype) for spec in self._raw]
        for stack, values in zip(stacks, zip(*datasets, strict=True), strict=False):
            stack[: len(datasets)] = values
        return self._prepare.once(np.zeros(0), np.arange(len(datasets)), stacks)

    def __call__(self, loaded: Any, rows: np.ndarray, points: np.ndarray) -> list[np.ndarray]:
        count = points.shape[1]
        block = 4 if count <= 4 else min(self._block, 8) if count <= 24 else self._block
        if block not in self._loops:
            function = jax_with_cache().vmap(self._main, (0, None))
            self._loops[block] = _Loop(function, np.zeros((block, self._dimension)), self._prepared)
        if count % block:
            points = np.concatenate([points, np.repeat(points[:, :1], -count % block, axis=1)], axis=1)
        blocks = points.reshape(-1, block, self._dimension)
        outputs = self._loops[block](blocks, np.repeat(rows, points.shape[1] // block), loaded)
        return [output.reshape(*points.shape[:2], *output.shape[2:])[:, :count] for output in outputs]

    @cached_property
    def _gradient_loop(self) -> _Loop | None:
        function = jax_with_cache().value_and_grad(lambda point, data: self._main(point, data)[0])
        try:
            return _Loop(lambda *given: list(function(*given)), np.zeros(self._dimension), self._prepared)
        except (NotImplementedError, ValueError):  # an operation that JAX cannot differentiate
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
