"""The fast way to a template: call the factory once, with symbolic data."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pymc.pytensorf import constant_fold
from pytensor.compile import SharedVariable
from pytensor.graph import Variable, graph_inputs
from pytensor.tensor import TensorVariable

from misspec.studies.compiler.template import Template


def _asked_by_the_factory() -> bool:
    caller = sys._getframe(2).f_globals.get("__name__", "")
    return caller.partition(".")[0] not in ("pymc", "pytensor")


def _guarded_equality(tensor: TensorVariable, other: object) -> Any:
    if not isinstance(other, Variable) and _asked_by_the_factory():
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
    build: Callable[[Mapping[str, Any]], pm.Model], data: Mapping[str, np.ndarray], any_length: bool
) -> Template:
    """A template whose slots are the data themselves. Raises if the factory needs actual numbers."""
    slots = {}
    for name, value in data.items():
        shape = (None, *value.shape[1:]) if any_length and value.ndim and len(value) > 1 else value.shape
        slots[name] = pytensor.shared(value, name=name, shape=shape)
    with _comparisons_raise():
        model = build(slots)
    unknown = [rv.shape for rv in model.free_RVs if None in rv.type.shape]
    shapes = [s for s in constant_fold(unknown, raise_not_constant=False) if isinstance(s, Variable)]
    names = {v.name for v in graph_inputs(shapes) if isinstance(v, SharedVariable)}
    if names & slots.keys():
        raise TypeError("the number of its parameters depends on the data")
    return Template(model, list(slots.values()), "native" if any_length else "jax")
