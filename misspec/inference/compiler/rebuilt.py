"""The sure way to a template: build the model for every data set, and treat its constants as the data."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, Variable, ancestors
from pytensor.graph.traversal import toposort
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.subtensor import AdvancedSubtensor

from misspec.inference.compiler.graph import ModelGraph, reassemble
from misspec.inference.compiler.template import Backend, Template
from misspec.models.math.numeric import Tensor

_SHAPE_FREE_OPS = (Elemwise, DimShuffle, CAReduce, Dot, Blockwise, AdvancedSubtensor, Shape, Shape_i)


def _value(leaf: Tensor) -> np.ndarray:
    return np.asarray(leaf.data if isinstance(leaf, Constant) else leaf.get_value(borrow=True))


def _is_array_leaf(variable: Tensor) -> bool:
    return isinstance(variable, Constant | SharedVariable) and isinstance(variable.type, pt.TensorType)


def _is_custom(op: Any) -> bool:
    """`pm.CustomDist` makes a new class on every call, with the user's functions attached to it."""
    return type(op).__name__.startswith(("CustomDist", "CustomSymbolicDist"))


def _fixed_inputs(node: Any) -> Iterable[Tensor]:
    """The inputs of a node whose values may decide a shape, or which PyMC or XLA must see as constants."""
    op = node.op
    if isinstance(op, Elemwise) and isinstance(op.scalar_op, ps.Pow):
        power = node.inputs[1]
        while power.owner and isinstance(power.owner.op, DimShuffle):
            power = power.owner.inputs[0]
        return [power] if _is_array_leaf(power) and _value(power).tolist() in (-2, -1, 0.5, 2, 3) else []
    if isinstance(op, AdvancedSubtensor):
        return [i for i in node.inputs[1:] if i.dtype == "bool" or i.ndim == 0]
    if isinstance(op, _SHAPE_FREE_OPS):
        return []
    if isinstance(op, RandomVariable) or (isinstance(op, SymbolicRandomVariable) and op.extended_signature):
        size = op.size_param(node)
        return [] if size is None else [size]
    tensors = [i for i in node.inputs if isinstance(i.type, pt.TensorType | ps.ScalarType)]
    return [i for i in tensors if "int" in i.type.dtype and i.type.ndim <= 1]


def _hidden_parts(model: pm.Model) -> list[Tensor]:
    """Graphs that a transform or a custom log density makes, from data that it may have closed over."""

    def stand_ins(node: Any) -> list[Tensor]:
        """With these in place of a node's own inputs, whatever else the graph reaches was closed over."""
        return [given.type() if isinstance(given.type, pt.TensorType) else given for given in node.inputs]

    parts = []
    for rv in model.free_RVs:
        transform = model.rvs_to_transforms[rv]
        if transform is not None and vars(transform):
            parts.append(transform.backward(model.rvs_to_values[rv], *stand_ins(rv.owner)))
    for node in toposort(model.basic_RVs):
        if _is_custom(node.op):
            drawn = node.clone_with_new_inputs(stand_ins(node)).default_output()
            parts.append(pm.logp(drawn, drawn.type(), warn_rvs=False))
    return parts


def _start_key(initval: Any, model: pm.Model, rv: Tensor) -> bytes | None:
    """An initial value that the model cannot do without, as ordered cut points cannot."""
    is_needed = getattr(model.rvs_to_transforms[rv], "name", "") in ("ordered", "chain")
    is_numbers = initval is not None and not isinstance(initval, str | Variable)
    return np.asarray(initval, float).tobytes() if is_needed and is_numbers else None


class ModelParts:
    """A built model taken apart: its `structure`, and the `data` in the constants that may vary.

    Two models with equal structures differ only in their data, so they can share a template.
    """

    def __init__(self, model: pm.Model) -> None:
        self._model = model
        observed = [model.rvs_to_values[rv] for rv in model.observed_RVs]
        visible = [*model.basic_RVs, *model.potentials, *model.deterministics, *observed]
        nodes = list(toposort(visible))
        hidden = _hidden_parts(model)
        fixed = set(ancestors(hidden))  # a closure would go on using the first data set's values
        for node in reversed(nodes):
            fixed.update(_fixed_inputs(node))
            if fixed.intersection(node.outputs) and not isinstance(node.op, Shape | Shape_i):
                fixed.update(node.inputs)
        used = dict.fromkeys([i for node in nodes for i in node.inputs] + visible)
        # An infinite bound tells PyMC that there is no bound, so it has to stay a constant.
        self._leaves = [
            v for v in used if _is_array_leaf(v) and v not in fixed and not np.isinf(_value(v)).all()
        ]
        # A factory may hand back one model every time, and change its data in between.
        self.data = [_value(leaf).copy() for leaf in self._leaves]
        transforms = tuple(type(model.rvs_to_transforms[rv]) for rv in model.free_RVs)
        roles = (len(model.free_RVs), len(observed), len(model.potentials))
        names = tuple(variable.name for variable in visible[: len(visible) - len(observed)])
        starts = tuple(_start_key(model.rvs_to_initial_values[rv], model, rv) for rv in model.free_RVs)
        self.structure: Any = (names, roles, transforms, starts, self._describe(visible + hidden))

    def _describe(self, outputs: list[Tensor]) -> Hashable:
        numbers: dict[Tensor, Hashable] = {
            leaf: (index, value.dtype.str, value.shape)
            for index, (leaf, value) in enumerate(zip(self._leaves, self.data, strict=True))
        }

        def name(variable: Tensor) -> Hashable:
            if variable in numbers:
                return numbers[variable]
            if _is_array_leaf(variable):
                return variable.dtype, _value(variable).shape, _value(variable).tobytes()
            return repr(variable.data) if isinstance(variable, Constant) else variable.name

        steps = []
        for node in toposort(outputs):
            steps.append(("custom" if _is_custom(node.op) else node.op, *map(name, node.inputs)))
            numbers.update({output: (len(steps), i) for i, output in enumerate(node.outputs)})
        return (*steps, *map(name, outputs))

    def outline(self) -> list[str | bytes]:
        """The structure in a form that is the same in another process."""

        def flatten(part: Any) -> list[str | bytes]:
            if isinstance(part, tuple):
                return [item for inner in part for item in flatten(inner)]
            return [part if isinstance(part, bytes) else str(part)]

        return flatten(self.structure)

    def template(self, backend: Backend) -> Template:
        slots = [
            pytensor.shared(value, name=f"slot {index}", shape=value.shape)
            for index, value in enumerate(self.data)
        ]
        model = reassemble(self._model, dict(zip(self._leaves, slots, strict=True)))
        # A start must not depend on which data set came first, so only those in the structure are kept.
        for rv in model.free_RVs:
            if _start_key(model.rvs_to_initial_values[rv], model, rv) is None:
                model.rvs_to_initial_values[rv] = None
        return Template(ModelGraph(model, slots), backend)
