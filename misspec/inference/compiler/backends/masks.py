"""Sums over `y[mask]` as sums over all of `y`, so that their shapes are fixed and JAX can take them."""

from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.ops import ViewOp
from pytensor.graph import Constant, FunctionGraph, ancestors, node_rewriter
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc, AllocEmpty, ARange, Join, MakeVector, Nonzero
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.special import LogAddExp, LogSoftmax, LogSumExp, Softmax, XLog1PY, XLogY
from pytensor.tensor.subtensor import AdvancedIncSubtensor, AdvancedSubtensor, Subtensor

from misspec.models.math.numeric import Tensor

_NEUTRAL = {ps.Add: 0, ps.AND: True, ps.OR: False}
_NEUTRAL_FLOATS = _NEUTRAL | {ps.Maximum: -np.inf, ps.Minimum: np.inf}
_ELEMENTWISE = (Elemwise, LogAddExp, XLog1PY, XLogY)
_ALONG_AXES = (CAReduce, CumOp, LogSoftmax, LogSumExp, Softmax)

type _Masked = tuple[Tensor, Tensor]
"""(whole, mask), which stands for whole[mask]."""
type _Known = dict[Any, _Masked | None]


def _row_mask(node: Any) -> Tensor | None:
    if isinstance(node.op, AdvancedSubtensor) and len(node.inputs) == 2 and node.op.idx_list[0] == 0:
        index = node.inputs[1]
        return index if index.dtype == "bool" and index.ndim == 1 else None
    return None


def masks_of(variable: Tensor) -> frozenset[Tensor]:
    """The masks on which a variable's length may depend."""
    if None not in variable.type.shape:
        return frozenset()
    nodes = [source.owner for source in ancestors([variable]) if source.owner]
    masks = [node.inputs[0] if isinstance(node.op, Nonzero) else _row_mask(node) for node in nodes]
    return frozenset(mask for mask in masks if mask is not None)


def is_unmasked(fgraph: FunctionGraph) -> bool:
    """Whether no shape in a graph hangs on a mask."""
    leads = [node.inputs[1] for node in fgraph.apply_nodes if isinstance(node.op, Alloc) and node.inputs[1:]]
    has_masks = any(_row_mask(node) is not None for node in fgraph.apply_nodes)
    return not has_masks and all(_counted_mask(length, {}) is None for length in leads)


def _spares_rows(axes: Any, ndim: int) -> bool:
    return axes is not None and bool(np.all(np.mod(axes, ndim)))


def _row_wise_inputs(node: Any) -> list[int]:
    """The inputs whose rows are the output's rows, if the node treats each row apart."""
    op = node.op.core_op if isinstance(node.op, Blockwise) and node.outputs[0].ndim == 2 else node.op
    if isinstance(op, _ELEMENTWISE):
        return [place for place, given in enumerate(node.inputs) if not given.broadcastable[0]]
    if isinstance(op, Join):
        return list(range(len(node.inputs))) if _spares_rows(op.axis, node.outputs[0].ndim) else []
    keeps_rows = (
        isinstance(op, Dot)
        or (isinstance(op, DimShuffle) and op.new_order[0] == 0)
        or (isinstance(op, _ALONG_AXES) and _spares_rows(op.axis, node.inputs[0].ndim))
        or (isinstance(op, Subtensor) and op.idx_list[0] == slice(None))
    )
    return [0] if keeps_rows else []


def _where_kept(whole: Tensor, mask: Tensor, elsewhere: float) -> Tensor:
    kept = pt.shape_padright(mask, whole.ndim - 1)
    return pt.switch(kept, whole, pt.constant(elsewhere, dtype=whole.dtype))


def _lifted(variable: Tensor, known: _Known) -> _Masked | None:
    if variable not in known:
        known[variable] = _lift(variable.owner, known) if variable.owner and variable.ndim else None
    return known[variable]


def _is_number(variable: Tensor, number: int) -> bool:
    return isinstance(variable, Constant) and variable.data == number


def _counted_mask(length: Tensor, known: _Known) -> Tensor | None:
    """The mask whose count is this length, or the first length of this shape, if there is one."""
    node = length.owner
    if node is None:
        return None
    op, first = node.op, node.inputs[0]
    if isinstance(op, Sum) and first.dtype == "bool" and first.ndim == 1:
        return first
    if isinstance(op, Shape) or (isinstance(op, Shape_i) and op.i == 0):
        return pair[1] if (pair := _lifted(first, known)) else None
    if isinstance(getattr(op, "scalar_op", None), ps.Maximum):  # how lengths are broadcast
        masks = {_counted_mask(given, known) for given in node.inputs}
        return masks.pop() if len(masks) == 1 else None
    takes_first = isinstance(op, Subtensor) and op.idx_list == (0,) and _is_number(node.inputs[1], 0)
    only_converts = isinstance(op, MakeVector | DimShuffle | CheckAndRaise | SpecifyShape) or isinstance(
        getattr(op, "scalar_op", None), ps.Cast | ps.Identity
    )
    return _counted_mask(first, known) if takes_first or only_converts else None


def _lift_filled(node: Any, known: _Known) -> _Masked | None:
    """An array that is filled to the length of a mask's count, as by `pt.ones(n)` or by broadcasting."""
    value, *shape = node.inputs if isinstance(node.op, Alloc) else [pt.zeros((), node.op.dtype), *node.inputs]
    if value.ndim == len(shape) and not value.broadcastable[0]:
        pair = _lifted(value, known)
    else:
        pair = None if (mask := _counted_mask(shape[0], known)) is None else (value, mask)
    return pair and (pt.alloc(pair[0], pair[1].shape[0], *shape[1:]), pair[1])


def _lift_range(node: Any, known: _Known) -> _Masked | None:
    """The numbers of the rows, by which a categorical likelihood finds each one's probability."""
    start, stop, step = node.inputs
    mask = _counted_mask(stop, known) if _is_number(start, 0) and _is_number(step, 1) else None
    return None if mask is None else ((pt.cumsum(mask.astype("int64")) - 1).astype(node.op.dtype), mask)


def _lift_reshaped(node: Any, known: _Known) -> _Masked | None:
    array, shape = node.inputs
    if not (pair := _lifted(array, known)):
        return None
    whole, mask = pair
    is_column = array.ndim == 1 and isinstance(shape, Constant) and shape.data.tolist() == [-1, 1]
    if not (is_column or _counted_mask(shape, known) is mask):
        return None
    return whole.reshape([mask.shape[0], *(shape[axis] for axis in range(1, node.op.ndim))]), mask


def _index_arrays(node: Any) -> list[Tensor]:
    """The indices of `x[i]` or `x[i, j]`, or of an assignment to it, if they are arrays of whole numbers."""
    if not isinstance(node.op, AdvancedSubtensor | AdvancedIncSubtensor):
        return []
    indices = node.inputs[1 if isinstance(node.op, AdvancedSubtensor) else 2 :]
    are_alike = all(0 < index.ndim == indices[0].ndim and index.dtype != "bool" for index in indices)
    slices = node.op.idx_list[len(indices) :]
    return indices if are_alike and all(entry == slice(None) for entry in slices) else []


def _among_all_rows(index: Tensor, mask: Tensor) -> Tensor:
    """Where the elements of `whole[mask][index]` are in the whole. An index out of range stays so."""
    count, room = mask.sum(), mask.shape[0]
    is_valid = (index >= -count) & (index < count)
    own = pt.switch(is_valid, pt.switch(index < 0, index + count, index), 0)
    return pt.switch(is_valid, pt.argsort(~mask, stable=True)[own], room)


def _lift_indexed(node: Any, known: _Known) -> _Masked | None:
    """`effects[group[mask]]`. A row that is masked may have an index that is out of range."""
    pairs = [pair for index in _index_arrays(node) if (pair := _lifted(index, known))]
    if len(pairs) < len(node.inputs) - 1 or len({mask for _, mask in pairs}) != 1:
        return None
    array, indices = node.inputs[0], [_where_kept(whole, mask, 0) for whole, mask in pairs]
    if source := _lifted(array, known):
        array, indices[0] = source[0], _among_all_rows(indices[0], source[1])
    return node.op(array, *indices), pairs[0][1]


def _lift_assigned(node: Any, known: _Known) -> _Masked | None:
    """An assignment to some rows of a masked array, which is how PyMC fills gaps."""
    array, values, *indices = node.inputs
    if not (target := _lifted(array, known)) or [index.ndim for index in indices] != [1]:
        return None
    (whole, mask), rows, given = target, _lifted(indices[0], known), _lifted(values, known)
    if not (rows or given):
        return node.op(whole, values, _among_all_rows(indices[0], mask)), mask
    if not (rows and given and rows[1] is given[1]):
        return None
    # Values that are masked go to a spare row, which is then cut off.
    places = pt.switch(rows[1], _among_all_rows(rows[0], mask), whole.shape[0])
    return node.op(pt.concatenate([whole, whole[:1]]), given[0], places)[:-1], mask


def _lift_selected(array: Tensor, mask: Tensor, known: _Known) -> _Masked:
    """`y[arm > 0]`, where both may be masked already."""
    inner, own = _lifted(array, known), _lifted(mask, known)
    if not (inner and own and inner[1] is own[1]):
        return array, mask
    # All that one mask selects must come with the very same mask.
    both = known.setdefault(mask.owner, (own[0] & own[1], own[1]))
    return inner[0], (both or own)[0]


def _lift(node: Any, known: _Known) -> _Masked | None:
    if (mask := _row_mask(node)) is not None:
        return _lift_selected(node.inputs[0], mask, known)
    if isinstance(node.op, SpecifyShape | ViewOp):
        same_shape = node.inputs[0].broadcastable == node.outputs[0].broadcastable
        return _lifted(node.inputs[0], known) if same_shape else None
    if isinstance(node.op, Alloc | AllocEmpty):
        return _lift_filled(node, known)
    if isinstance(node.op, Reshape):
        return _lift_reshaped(node, known)
    if isinstance(node.op, ARange):
        return _lift_range(node, known)
    if _index_arrays(node):
        return (_lift_indexed if isinstance(node.op, AdvancedSubtensor) else _lift_assigned)(node, known)
    found = {place: _lifted(node.inputs[place], known) for place in _row_wise_inputs(node)}
    pairs = {place: pair for place, pair in found.items() if pair}
    masks = {mask for _, mask in pairs.values()}
    if len(pairs) < len(found) or len(masks) != 1 or len(node.outputs) > 1:
        return None
    wholes = [pairs[i][0] if i in pairs else given for i, given in enumerate(node.inputs)]
    return node.op(*wholes), masks.pop()


@node_rewriter([CAReduce, Shape, Shape_i, AdvancedSubtensor])
def unmask(fgraph: FunctionGraph, node: Any) -> list[Tensor] | None:
    given = node.inputs[0]
    known: _Known = {}
    if not given.ndim or given.type.shape[0] is not None or not (pair := _lifted(given, known)):
        return None
    whole, mask = pair
    if isinstance(node.op, Shape | Shape_i):
        lengths = [mask.sum(), *(whole.shape[axis] for axis in range(1, whole.ndim))]
        return [pt.stack(lengths) if isinstance(node.op, Shape) else lengths[node.op.i]]
    if isinstance(node.op, AdvancedSubtensor):
        indices = _index_arrays(node)
        is_last = indices and not _lifted(indices[0], known)  # otherwise, the result is masked in turn
        return [node.op(whole, _among_all_rows(indices[0], mask), *indices[1:])] if is_last else None
    neutral = (_NEUTRAL_FLOATS if whole.dtype.startswith("float") else _NEUTRAL).get(type(node.op.scalar_op))
    if neutral is None or not (node.op.axis is None or 0 in node.op.axis):
        return None
    return [node.op(_where_kept(whole, mask, neutral))]
