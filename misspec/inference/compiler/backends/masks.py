"""Sums over `y[mask]` as sums over all of `y`, so that their shapes are fixed and JAX can take them."""

from typing import Any

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import FunctionGraph, ancestors, node_rewriter
from pytensor.tensor.basic import Alloc, Nonzero
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Shape, SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from misspec.models.math.numeric import Tensor

_NEUTRAL = {ps.Add: 0, ps.AND: True, ps.OR: False}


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


def _row_wise_inputs(node: Any) -> list[int]:
    """The inputs whose rows are the output's rows, if the node treats each row apart."""
    op = node.op.core_op if isinstance(node.op, Blockwise) and node.outputs[0].ndim == 2 else node.op
    if isinstance(op, Elemwise):
        return [place for place, given in enumerate(node.inputs) if not given.broadcastable[0]]
    keeps_rows = (
        isinstance(op, Dot)
        or (isinstance(op, DimShuffle) and op.new_order[0] == 0)
        or (isinstance(op, CAReduce) and op.axis is not None and 0 not in op.axis)
        or (isinstance(op, Subtensor) and op.idx_list[0] == slice(None))
    )
    return [0] if keeps_rows else []


def _lifted(variable: Tensor, known: dict[Tensor, Any]) -> tuple[Tensor, Tensor] | None:
    """(whole, mask) such that the variable is whole[mask], if there are such."""
    if variable not in known:
        known[variable] = _lift(variable.owner, known) if variable.owner and variable.ndim else None
    return known[variable]


def _lift(node: Any, known: dict[Tensor, Any]) -> tuple[Tensor, Tensor] | None:
    if (mask := _row_mask(node)) is not None:
        return node.inputs[0], mask
    if isinstance(node.op, Alloc | SpecifyShape):
        same_shape = node.inputs[0].broadcastable == node.outputs[0].broadcastable
        return _lifted(node.inputs[0], known) if same_shape else None
    found = {place: _lifted(node.inputs[place], known) for place in _row_wise_inputs(node)}
    pairs = {place: pair for place, pair in found.items() if pair}
    masks = {mask for _, mask in pairs.values()}
    if len(pairs) < len(found) or len(masks) != 1 or len(node.outputs) > 1:
        return None
    wholes = [pairs[i][0] if i in pairs else given for i, given in enumerate(node.inputs)]
    return node.op(*wholes), masks.pop()


@node_rewriter([CAReduce, Shape])
def unmask(fgraph: FunctionGraph, node: Any) -> list[Tensor] | None:
    (given,) = node.inputs
    if not given.ndim or given.type.shape[0] is not None or not (pair := _lifted(given, {})):
        return None
    whole, mask = pair
    if isinstance(node.op, Shape):
        return [pt.stack([mask.sum(), *(whole.shape[axis] for axis in range(1, whole.ndim))])]
    neutral = _NEUTRAL.get(type(node.op.scalar_op))
    if neutral is None or not (node.op.axis is None or 0 in node.op.axis):
        return None
    kept = pt.shape_padright(mask, whole.ndim - 1)
    return [node.op(pt.switch(kept, whole, pt.constant(neutral, dtype=whole.dtype)))]
