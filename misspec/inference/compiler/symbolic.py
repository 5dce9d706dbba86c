"""The fast way to a template: call the factory once, with symbolic data."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pymc as pm
import pytensor
from pymc.pytensorf import constant_fold
from pytensor.graph import Variable, graph_inputs
from pytensor.tensor import TensorVariable

from misspec.inference.compiler.slots import Slots
from misspec.inference.compiler.template import Backend, Template


def _asked_by_the_factory() -> bool:
    caller = sys._getframe(2).f_globals.get("__name__", "")
    return caller.partition(".")[0] not in ("pymc", "pytensor", "misspec")


def _guarded_equality(tensor: TensorVariable, other: object) -> Any:
    if tensor is not other and _asked_by_the_factory():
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


def symbolic_template(
    build: Callable[[Mapping[str, Any]], pm.Model], slots: Slots, backend: Backend
) -> Template:
    """A template whose slots are the data themselves. Raises if the factory needs actual numbers."""
    shared = [
        pytensor.shared(array, name=f"slot {i}", shape=array.shape) for i, array in enumerate(slots.arrays)
    ]
    data = dict(zip(slots.names, shared, strict=False))
    with _comparisons_raise():
        model = build(data | {name: data[name][shared[place]] for name, place in slots.masks.items()})
    unknown = [rv.shape for rv in model.free_RVs if None in rv.type.shape]
    shapes = [s for s in constant_fold(unknown, raise_not_constant=False) if isinstance(s, Variable)]
    if set(graph_inputs(shapes)) & set(shared):
        raise TypeError("the number of its parameters depends on the data")
    return Template(model, shared, backend)
