"""A built model's graph made again from other leaves, whose lengths may be open."""

from collections.abc import Mapping, Sequence
from typing import Any

from pymc.distributions.distribution import SymbolicRandomVariable
from pytensor.compile.builders import SymbolicOp
from pytensor.graph.traversal import toposort
from pytensor.tensor.subtensor import AdvancedIncSubtensor, AdvancedSubtensor

from misspec.models.math.numeric import Tensor


def is_custom(op: Any) -> bool:
    """`pm.CustomDist` makes a new class on every call, with the user's functions attached to it."""
    return type(op).__name__.startswith(("CustomDist", "CustomSymbolicDist"))


def _is_resizable(op: Any) -> bool:
    """Whether it is a law of PyMC's with shapes in its inner graph, which its parameters can make anew."""
    is_pymcs = isinstance(op, SymbolicRandomVariable) and not is_custom(op)
    return is_pymcs and bool(op.extended_signature) and hasattr(op, "rv_op")


def whatever_its_lengths(op: Any) -> Any:
    """An operation, less the inner graph that it has made for inputs of one shape."""
    if isinstance(op, SymbolicOp):
        return type(op), *(getattr(op, name) for name in getattr(op, "__props__", ()))
    return (type(op), op.extended_signature) if _is_resizable(op) else op


def sole_mask(node: Any) -> Tensor | None:
    """The mask of `x[mask]`, or of an assignment to it."""
    is_indexing = isinstance(node.op, AdvancedSubtensor | AdvancedIncSubtensor) and node.op.idx_list == (0,)
    return node.inputs[-1] if is_indexing and node.inputs[-1].dtype == "bool" else None


def _by_position(node: Any, array: Tensor, *rest: Tensor) -> Tensor:
    *values, positions = rest
    chosen = array[tuple(positions[:, axis] for axis in range(positions.type.shape[1]))]
    if not values:
        return chosen
    return chosen.set(*values) if node.op.set_instead_of_inc else chosen.inc(*values)


def _resized(node: Any, inputs: Sequence[Tensor]) -> Tensor:
    op, new = node.op, dict(zip(node.inputs, inputs, strict=True))
    size = op.size_param(node)
    sizes = {} if size is None else {"size": new[size]}
    return op.rebuild_rv(*(new[parameter] for parameter in op.dist_params(node)), **sizes)


def remade(
    outputs: Sequence[Tensor], leaves: Mapping[Tensor, Tensor], are_resized: bool
) -> dict[Tensor, Tensor]:
    """Each output on new leaves. A mask may give way to its positions, as `np.argwhere` has them."""
    new = dict(leaves)
    for node in toposort(outputs):
        if not any(given in new for given in node.inputs):
            continue
        inputs = [new.get(given, given) for given in node.inputs]
        if sole_mask(node) is not None and inputs[-1].dtype != "bool":
            new[node.outputs[0]] = _by_position(node, *inputs)
        elif are_resized and _is_resizable(node.op) and node.default_output().ndim:
            new[node.default_output()] = _resized(node, inputs)
        elif isinstance(node.op, SymbolicOp):
            new.update(zip(node.outputs, node.op(*inputs, return_list=True), strict=True))
        else:
            twin = node.op.make_node(*inputs) if are_resized else node.clone_with_new_inputs(inputs)
            new.update(zip(node.outputs, twin.outputs, strict=True))
    return {output: new.get(output, output) for output in outputs}
