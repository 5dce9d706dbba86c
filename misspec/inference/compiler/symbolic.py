"""The fast way to a template: call the factory once, with symbolic data."""

import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from types import CodeType
from typing import Any

import pymc as pm
import pytensor
from pytensor.graph import Variable, graph_inputs
from pytensor.tensor import TensorVariable

from misspec.errors import describe
from misspec.inference.arguments import is_library
from misspec.inference.compiler.graph import ModelGraph, check_parameter_count
from misspec.inference.compiler.idioms.labels import labels_accepted
from misspec.inference.compiler.idioms.patching import patched
from misspec.inference.compiler.idioms.stand_ins import Array, is_called_by_the_user, stand_ins
from misspec.inference.compiler.slots import Slots, shared_slots
from misspec.inference.compiler.template import Backend, Template
from misspec.models.math.numeric import Tensor


def _comparison(is_equality: bool) -> Callable[[TensorVariable, object], Any]:
    """On a tensor, `arm == 1` is plain False, and would silently drop a term from the model."""

    def compare(tensor: TensorVariable, other: object) -> Any:
        if tensor is other:
            return is_equality
        if isinstance(tensor, Array) and is_called_by_the_user():
            return tensor.compared(other, is_equality)
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if caller.partition(".")[0] not in ("pymc", "pytensor", "misspec"):
            raise TypeError("it compares a tensor with == or !=")
        return NotImplemented

    return compare


def _guarded_eval(slots: Sequence[Tensor]) -> Callable[..., Any]:
    """The value of a container would be that of the first data set, for all of them."""
    evaluate = Variable.eval

    def guarded(tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        if is_called_by_the_user() and set(graph_inputs([tensor])).intersection(slots):
            raise TypeError("it calls eval() on its data")
        return evaluate(tensor, *args, **kwargs)

    return guarded


def _container(make: Callable[..., Any], view: Callable[..., Tensor]) -> Callable[..., Any]:
    """`pm.Data` of symbolic data is those data themselves, as a plain tensor."""

    def container(value: Any, name: str | None = None, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(value, Variable):
            return make(value, *args, name=name, **kwargs)
        return view(value, kwargs.get("dims")).copy(name=name)

    return container


@contextmanager
def _symbolic_data_accepted(slots: Sequence[Tensor]) -> Iterator[None]:
    patches = [
        (TensorVariable, "__eq__", _comparison(is_equality=True)),
        (TensorVariable, "__ne__", _comparison(is_equality=False)),
        (Variable, "eval", _guarded_eval(slots)),
        (pytensor, "shared", _container(pytensor.shared, lambda value, _: value)),
    ]
    if dims := sys.modules.get("pymc.dims.model"):
        patches.append((dims, "xtensor_shared", _container(dims.xtensor_shared, dims.as_xtensor)))
    with ExitStack() as stack:
        for patch in patches:
            stack.enter_context(patched(*patch))
        yield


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
    build: Callable[[Mapping[str, Any]], pm.Model], data: Mapping[str, Any], slots: Slots, backend: Backend
) -> Template:
    """A template whose slots are the data themselves. Raises if the factory needs actual numbers."""
    shared = shared_slots(slots.arrays)
    # A custom log density is the user's code too, and runs only when the template asks for it.
    with _symbolic_data_accepted(shared), labels_accepted(), _caught_errors_raise():
        arguments, recording = stand_ins(data, slots, shared)
        model = build(arguments)
        check_parameter_count(model, shared)
        template = Template(ModelGraph(model, shared), backend)
    template.labels = recording
    return template
