"""The back end for any graph: PyTensor's own, compiled natively or run in Python."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile.mode import get_default_mode
from pytensor.graph import FunctionGraph, vectorize_graph

from misspec.inference.clock import compiling
from misspec.inference.compiler.backends.program import Data, difference_gradient
from misspec.models.math.numeric import PYTHON_MODE

_BLOCK_CELLS = 2**18  # points times observations in one call: enough to hide the cost of each operation


class PyTensorProgram:
    """Takes any graph and data of any length, one data set at a time."""

    def __init__(self, fgraph: FunctionGraph, native: bool) -> None:
        point = fgraph.inputs[0]
        points = pt.matrix(shape=(None, point.type.shape[0]), dtype=point.dtype)
        batched = vectorize_graph(fgraph.outputs, {point: points})
        self._constant_size = max(
            (v.data.size for v in fgraph.variables if isinstance(v, pt.TensorConstant)), default=1
        )
        self._ranks = [output.ndim for output in fgraph.outputs]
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
            largest = max(1, self._constant_size, *map(np.size, loaded[row]))
            step = max(1, _BLOCK_CELLS // largest)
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
