"""The sure way to a template: build the model for every data set, and treat its constants as the data."""

import copy
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, Variable, ancestors, graph_inputs
from pytensor.graph.traversal import toposort
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.subtensor import AdvancedIncSubtensor, AdvancedSubtensor
from scipy import sparse

from misspec.analysis.wording import label
from misspec.inference.compiler.assembly import assemble, parts_of
from misspec.inference.compiler.graph import ModelGraph, check_parameter_count, variable_names
from misspec.inference.compiler.idioms.resizing import is_custom, remade, sole_mask, whatever_its_lengths
from misspec.inference.compiler.slots import real_rows, room_for, shared_slots, with_spare_rows
from misspec.inference.compiler.template import Backend, Template
from misspec.models.math.numeric import Tensor

type Labels = tuple[tuple[str, tuple[str, ...]], ...]
"""The labels of a model's vectors, where they may differ from one data set to the next."""

_SHAPE_FREE_OPS = (Elemwise, DimShuffle, CAReduce, Dot, Blockwise, Shape, Shape_i)
_MOST_AXES = 4  # a longer vector of whole numbers is not taken for a shape


@dataclass(frozen=True)
class _Open:
    """A length that is no part of a structure, by its place among those."""

    place: int


def _value(leaf: Tensor) -> np.ndarray:
    return np.asarray(leaf.data if isinstance(leaf, Constant) else leaf.get_value(borrow=True))


def _is_array_leaf(variable: Tensor) -> bool:
    return isinstance(variable, Constant | SharedVariable) and isinstance(variable.type, pt.TensorType)


def _fixed_inputs(node: Any) -> Iterable[Tensor]:
    """The inputs of a node whose values may decide a shape, or which PyMC or XLA must see as constants."""
    op = node.op
    if isinstance(op, Elemwise) and isinstance(op.scalar_op, ps.Pow):
        power = node.inputs[1]
        while power.owner and isinstance(power.owner.op, DimShuffle):
            power = power.owner.inputs[0]
        return [power] if _is_array_leaf(power) and _value(power).tolist() in (-2, -1, 0.5, 2, 3) else []
    if isinstance(op, AdvancedSubtensor | AdvancedIncSubtensor):
        indices = node.inputs[1 if isinstance(op, AdvancedSubtensor) else 2 :]
        return [index for index in indices if index.dtype == "bool" or index.ndim == 0]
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
        if is_custom(node.op):
            drawn = node.clone_with_new_inputs(stand_ins(node)).default_output()
            parts.append(pm.logp(drawn, drawn.type(), warn_rvs=False))
    return parts


def _start_key(initval: Any, model: pm.Model, rv: Tensor) -> bytes | None:
    """An initial value that the model cannot do without, as ordered cut points cannot."""
    is_needed = getattr(model.rvs_to_transforms[rv], "name", "") in ("ordered", "chain")
    is_numbers = initval is not None and not isinstance(initval, str | Variable)
    return np.asarray(initval, float).tobytes() if is_needed and is_numbers else None


def _is_size(leaf: Tensor) -> bool:
    return "int" in leaf.dtype and leaf.ndim <= 1 and _value(leaf).size <= _MOST_AXES


def _is_no_bound(leaf: Tensor, lengths: Collection[int]) -> bool:
    """Whether it is one infinite bound, repeated for each of some rows."""
    value = _value(leaf)
    return value.ndim == 1 and len(value) in lengths and np.isinf(value[0]) and (value == value[0]).all()


def _array_leaves(outputs: Sequence[Tensor]) -> list[Tensor]:
    return list(filter(_is_array_leaf, graph_inputs(outputs)))


def parameter_lengths(model: pm.Model) -> tuple[int, ...]:
    """The lengths of the parameters' axes, as far as they can be read without running a graph."""
    lengths = []
    for rv in model.free_RVs:
        lengths += [length for length in rv.type.shape if length is not None]
        if None in rv.type.shape:
            for leaf in _array_leaves(list(_fixed_inputs(rv.owner))):
                lengths += _value(leaf).ravel().tolist() if _is_size(leaf) else _value(leaf).shape
    return tuple(lengths)


def row_counts(model: pm.Model, given: Iterable[int]) -> tuple[int, ...]:
    """Those lengths, of the observed values and the `given` ones, that the parameters do not share."""
    observed = _array_leaves([model.rvs_to_values[rv] for rv in model.observed_RVs])
    lengths = dict.fromkeys([*(len(_value(leaf)) for leaf in observed if leaf.ndim), *given])
    taken = parameter_lengths(model)
    return tuple(length for length in lengths if length > 1 and length not in taken)


def _index_masks(nodes: Sequence[Any]) -> set[Tensor]:
    """The constant masks that do nothing but pick elements, as those of imputed values do."""
    masks = {mask for mask in map(sole_mask, nodes) if mask is not None and _is_array_leaf(mask)}
    others = (node.inputs if sole_mask(node) is None else node.inputs[:-1] for node in nodes)
    return {mask for mask in masks if mask.ndim}.difference(*others)


def vector_labels(model: pm.Model, row_counts: Collection[int] = ()) -> Labels:
    """Coordinates that come from the data, as with `pd.factorize`, may be in any order."""
    dims = {name: model.named_vars_to_dims.get(name, ()) for name in variable_names(model)}
    coords = {name: model.coords.get(own[0]) for name, own in dims.items() if len(own) == 1}
    return tuple(
        (name, tuple(map(label, values)))
        for name, values in coords.items()
        if values is not None and not (len(values) in row_counts and values == tuple(range(len(values))))
    )


class ModelParts:
    """A built model taken apart: its `structure`, and the `data` in the constants that may vary.

    Two models with equal structures differ only in their data, so they can share a template. If `lengths` are
    given, the structure holds for other such lengths too, and for any masks that pick as many elements.
    """

    def __init__(self, model: pm.Model, lengths: Sequence[int] | None = None) -> None:
        self._model = model
        self.lengths = self._built_lengths = tuple(lengths or ())
        self.labels = vector_labels(model, self.lengths)
        visible = parts_of(model)
        nodes = list(toposort(visible))
        hidden = _hidden_parts(model)
        closed_over = set(ancestors(hidden))  # a closure would go on using the first data set's values
        masks = set() if lengths is None else _index_masks(nodes) - closed_over
        fixed = set(closed_over)
        for node in reversed(nodes):
            if sole_mask(node) not in masks:
                fixed.update(_fixed_inputs(node))
            if fixed.intersection(node.outputs) and not isinstance(node.op, Shape | Shape_i):
                fixed.update(node.inputs)
        used = list(filter(_is_array_leaf, dict.fromkeys([i for n in nodes for i in n.inputs] + visible)))
        # An infinite bound tells PyMC that there is no bound, so it has to stay a constant.
        finite = [leaf for leaf in used if not np.isinf(_value(leaf)).all()]
        self._open_bounds = [leaf for leaf in used if _is_no_bound(leaf, self.lengths)]
        self._leaves = [leaf for leaf in finite if leaf not in fixed]
        sizes = [leaf for leaf in finite if leaf in fixed and leaf not in closed_over and _is_size(leaf)]
        self._sizes = [leaf for leaf in sizes if set(self.lengths).intersection(_value(leaf).flat)]
        # A factory may hand back one model every time, and change its data in between.
        self.data = [np.argwhere(_value(v)) if v in masks else _value(v).copy() for v in self._leaves]
        self._shapes = [self._open_shape(value.shape) for value in self.data]
        transforms = tuple(type(model.rvs_to_transforms[rv]) for rv in model.free_RVs)
        roles = (len(model.free_RVs), len(model.observed_RVs), len(model.potentials))
        names = tuple(variable.name for variable in visible[: len(visible) - len(model.observed_RVs)])
        starts = tuple(_start_key(model.rvs_to_initial_values[rv], model, rv) for rv in model.free_RVs)
        self.structure: Any = (names, roles, transforms, starts, self._describe(visible + hidden, masks))

    def _open(self, length: int) -> int | _Open:
        return _Open(self.lengths.index(length)) if length in self.lengths else length

    def _open_shape(self, shape: tuple[int, ...]) -> tuple[int | _Open, ...]:
        return (*map(self._open, shape[:1]), *shape[1:])

    def _describe(self, outputs: list[Tensor], masks: Collection[Tensor]) -> Hashable:
        numbers: dict[Tensor, Hashable] = {
            leaf: (index, "mask" if leaf in masks else value.dtype.str, shape)
            for index, (leaf, value, shape) in enumerate(
                zip(self._leaves, self.data, self._shapes, strict=True)
            )
        }
        numbers |= {size: ("size", size.ndim, *map(self._open, _value(size).flat)) for size in self._sizes}
        numbers |= {leaf: ("bound", _value(leaf)[0]) for leaf in self._open_bounds}

        def name(variable: Tensor) -> Hashable:
            if variable in numbers:
                return numbers[variable]
            if _is_array_leaf(variable):
                return variable.dtype, _value(variable).shape, _value(variable).tobytes()
            if isinstance(variable, Constant) and sparse.issparse(variable.data):
                return variable.data.shape, variable.data.toarray().tobytes()
            return repr(variable.data) if isinstance(variable, Constant) else variable.name

        def kind(op: Any) -> Hashable:
            if is_custom(op):
                return "custom"
            return whatever_its_lengths(op) if self.lengths else op

        steps = []
        for node in toposort(outputs):
            steps.append((kind(node.op), *map(name, node.inputs)))
            numbers.update({output: (len(steps), i) for i, output in enumerate(node.outputs)})
        return (*steps, *map(name, outputs))

    def with_data(self, data: list[np.ndarray], lengths: tuple[int, ...]) -> ModelParts | None:
        """The same structure with other data and lengths, or None if they do not suit it."""
        twin = copy.copy(self)
        twin.data, twin.lengths = data, lengths
        return twin if [twin._open_shape(value.shape) for value in data] == self._shapes else None

    @property
    def key(self) -> Hashable:
        """The same for all that share a template."""
        return self.structure, *map(room_for, self.lengths)

    @cached_property
    def _mask_places(self) -> list[int | None]:
        return [shape[0].place if shape and isinstance(shape[0], _Open) else None for shape in self._shapes]

    @property
    def values(self) -> list[np.ndarray]:
        """What the template's slots hold: the data, and then a mask of the real rows for each length."""
        pairs = zip(self.data, self._mask_places, strict=True)
        padded = [value if place is None else with_spare_rows(value) for value, place in pairs]
        return [*padded, *map(real_rows, self.lengths)]

    def outline(self) -> list[str | bytes]:
        """The structure in a form that is the same in another process."""

        def flatten(part: Any) -> list[str | bytes]:
            if isinstance(part, tuple):
                return [item for inner in part for item in flatten(inner)]
            return [part if isinstance(part, bytes) else str(part)]

        return flatten(self.structure)

    def template(self, backend: Backend) -> Template:
        slots = shared_slots(self.values)
        masks = slots[len(self.data) :]
        leaves = {
            leaf: slot if place is None else slot[masks[place]]
            for leaf, slot, place in zip(self._leaves, slots, self._mask_places, strict=False)
        }
        leaves |= {leaf: pt.constant(_value(leaf)[:1]) for leaf in self._open_bounds}
        counts = {length: mask.sum() for length, mask in zip(self._built_lengths, masks, strict=True)}
        for size in self._sizes:
            axes = [counts.get(length, length) for length in _value(size).flat]
            leaves[size] = pt.stack(axes) if size.ndim else axes[0]
        new = remade(parts_of(self._model), leaves, are_resized=bool(self.lengths))
        model = assemble(self._model, new, self._model.deterministics)
        # A start must not depend on which data set came first, so only those in the structure are kept.
        for rv in model.free_RVs:
            if _start_key(model.rvs_to_initial_values[rv], model, rv) is None:
                model.rvs_to_initial_values[rv] = None
        if masks:
            check_parameter_count(model, masks)
        return Template(ModelGraph(model, slots), backend)
