"""Running PyTensor expressions on NumPy arrays, without the seconds that native compilation takes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pytensor.compile.mode import Mode
from pytensor.graph import Constant, FunctionGraph
from pytensor.graph.rewriting.basic import in2out
from pytensor.link.vm import VMLinker

type Tensor = Any
"""A PyTensor variable."""

_CACHED_CELLS = 2**16
PYTHON_MODE = Mode(VMLinker(use_cloop=False, c_thunks=False), "minimum_compile").including("merge")


def python_function(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Callable[..., list[np.ndarray]]:
    fgraph = FunctionGraph(outputs=list(outputs), copy_inputs=False)
    in2out(local_check_parameter_to_ninf_switch).rewrite(fgraph)
    return pytensor.function(list(inputs), fgraph.outputs, mode=PYTHON_MODE, on_unused_input="ignore")


def evaluate(
    outputs: Sequence[Tensor], inputs: Mapping[Tensor, np.ndarray] | None = None, each_row: bool = False
) -> list[np.ndarray]:
    """The values of some expressions. With `each_row`, one for each row of the inputs, stacked."""
    if not each_row and all(isinstance(output, Constant) for output in outputs):
        return [np.array(output.data) for output in outputs]
    inputs = inputs or {}
    function = python_function(list(inputs), outputs)
    with np.errstate(all="ignore"):
        if not each_row:
            return [np.asarray(value) for value in function(*inputs.values())]
        rows = [function(*row) for row in zip(*inputs.values(), strict=True)]
    return [np.array(values) for values in zip(*rows, strict=True)]


class Numeric:
    """A function of (t, parameters) in tensors, made callable on t[row, column] and parameters[row].

    With `shared_times`, t has one row for all, and whatever depends on it alone is computed once.
    """

    def __init__(
        self,
        formula: Callable[[Tensor, Mapping[str, Tensor]], Tensor],
        names: Sequence[str],
        shared_times: bool,
    ) -> None:
        t = pt.row("t") if shared_times else pt.matrix("t")
        self._parameters = {name: pt.col(name) for name in names}
        self._function = python_function([t, *self._parameters.values()], [formula(t, self._parameters)])

    @np.errstate(all="ignore")
    def __call__(self, t: np.ndarray, parameters: Mapping[str, np.ndarray]) -> np.ndarray:
        columns = [parameters[name][:, None] for name in self._parameters]
        result = np.empty((len(columns[0]), t.shape[1]))
        step = max(1, _CACHED_CELLS // max(t.shape[1], 1))
        for first in range(0, len(result), step):
            rows = slice(first, first + step)
            result[rows] = self._function(t if len(t) == 1 else t[rows], *(own[rows] for own in columns))[0]
        return result
