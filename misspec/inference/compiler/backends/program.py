"""What every back end offers, and the graph that each starts from."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import FunctionGraph, clone_replace, node_rewriter
from pytensor.graph.rewriting.basic import in2out
from pytensor.tensor.math import Dot

from misspec.inference.compiler.backends.rewrites import make_safe, simplify
from misspec.inference.derivatives import slopes
from misspec.models.math.numeric import Tensor

type Data = Sequence[np.ndarray]
"""One data set: a value for each slot."""


class Program(Protocol):
    """Compiled outputs. `rows` says which loaded data set each leading slice of `points` belongs to."""

    def load(self, datasets: Sequence[Data]) -> Any:
        """Make data sets ready for any number of calls."""

    def __call__(self, loaded: Any, rows: np.ndarray, points: np.ndarray) -> list[np.ndarray]:
        """Each output at points[row, point, parameter], with the shape (row, point, ...)."""

    def gradient(self, loaded: Any, rows: np.ndarray, points: np.ndarray) -> list[np.ndarray]:
        """The first output and its gradient at points[row, parameter]."""


@node_rewriter([Dot])
def _state_inner_length(fgraph: FunctionGraph, node: Any) -> list[Tensor] | None:
    """Coefficients with `dims` have an open length, and JAX will not broadcast one row of such an array."""
    left, right = node.inputs
    inner = left.type.shape[1] or right.type.shape[0]
    if left.type.shape[1] == right.type.shape[0]:
        return None
    return [node.op(pt.specify_shape(left, (None, inner)), pt.specify_shape(right, (inner, None)))]


def detached(
    point: Tensor, slots: Sequence[Tensor], outputs: Sequence[Tensor], rewrite: bool = True
) -> FunctionGraph:
    """A copy of the graph with plain inputs for the point and the slots."""
    inputs = {variable: variable.type() for variable in (point, *slots)}
    fgraph = FunctionGraph(list(inputs.values()), clone_replace(list(outputs), inputs))
    if rewrite:
        simplify(fgraph)
        in2out(_state_inner_length, ignore_newtrees=True).rewrite(fgraph)
    else:
        make_safe(fgraph)
    return fgraph


def difference_gradient(
    program: Program, loaded: Any, rows: np.ndarray, points: np.ndarray
) -> list[np.ndarray]:
    """The first output and its gradient by central differences."""
    steps = 1e-6 * (0.1 + np.abs(points))
    moves = steps[:, None] * np.eye(points.shape[1])
    values, rises, _ = slopes(lambda nearby: program(loaded, rows, nearby)[0], points, moves)
    return [values, rises / steps]
