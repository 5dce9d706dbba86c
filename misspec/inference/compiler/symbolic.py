"""The fast way to a template: call the factory once, with symbolic data."""

import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import CodeType
from typing import Any

import pymc as pm
import pytensor
from pymc.pytensorf import constant_fold
from pytensor.graph import Variable, graph_inputs
from pytensor.tensor import TensorVariable

from misspec.errors import describe
from misspec.inference.arguments import is_library
from misspec.inference.compiler.graph import ModelGraph
from misspec.inference.compiler.slots import Slots
from misspec.inference.compiler.template import Backend, Template


def _guarded_equality(tensor: TensorVariable, other: object) -> Any:
    caller = sys._getframe(1).f_globals.get("__name__", "")
    if tensor is not other and caller.partition(".")[0] not in ("pymc", "pytensor", "misspec"):
        raise TypeError("it compares data with == or !=")
    return tensor is other or NotImplemented


@contextmanager
def _comparisons_raise() -> Iterator[None]:
    """On a tensor, `arm == 1` is plain False, and would silently drop a term from the model."""
    TensorVariable.__eq__ = _guarded_equality
    try:
        yield
    finally:
        del TensorVariable.__eq__


@contextmanager
def _caught_errors_raise() -> Iterator[None]:
    """A factory that catches an error, as `float(tensor)` gives, takes a branch that numbers might not."""
    monitoring, event = sys.monitoring, sys.monitoring.events.EXCEPTION_HANDLED
    tool = next(tool for tool in range(5, -1, -1) if monitoring.get_tool(tool) is None)
    thread = threading.get_ident()
    caught: list[BaseException] = []

    def notice(code: CodeType, _: int, error: BaseException) -> None:
        is_the_users = not is_library(code.co_filename)
        if is_the_users and isinstance(error, Exception) and threading.get_ident() == thread:
            caught.append(error)

    monitoring.use_tool_id(tool, "misspec")
    monitoring.register_callback(tool, event, notice)
    monitoring.set_events(tool, event)
    try:
        yield
    finally:
        monitoring.set_events(tool, 0)
        monitoring.free_tool_id(tool)
    if caught := [error for error in caught if not isinstance(error, StopIteration)]:
        raise TypeError(f"it catches {describe(caught[0])}")


def symbolic_template(
    build: Callable[[Mapping[str, Any]], pm.Model], slots: Slots, backend: Backend
) -> Template:
    """A template whose slots are the data themselves. Raises if the factory needs actual numbers."""
    shared = [
        pytensor.shared(array, name=f"slot {i}", shape=array.shape) for i, array in enumerate(slots.arrays)
    ]
    data = dict(zip(slots.names, shared, strict=False))
    unpadded = {name: data[name][shared[place]] for name, place in slots.masks.items()}
    # A custom log density is the user's code too, and runs only when the template asks for it.
    with _comparisons_raise(), _caught_errors_raise():
        model = build(data | unpadded)
        unknown = [rv.shape for rv in model.free_RVs if None in rv.type.shape]
        shapes = [s for s in constant_fold(unknown, raise_not_constant=False) if isinstance(s, Variable)]
        if set(graph_inputs(shapes)) & set(shared):
            raise TypeError("the number of its parameters depends on the data")
        return Template(ModelGraph(model, shared), backend)
