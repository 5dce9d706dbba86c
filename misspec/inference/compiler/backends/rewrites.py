"""Graph rewrites that keep a log density's value and make it cheaper, or safe outside PyMC."""

from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph import Constant, FunctionGraph, node_rewriter
from pytensor.graph.rewriting.basic import MergeOptimizer, in2out, out2in
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.rewriting.basic import topo_constant_folding
from pytensor.tensor.shape import Reshape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from misspec.inference.compiler.backends.masks import unmask
from misspec.inference.compiler.backends.softplus import fast_softplus

_MOST_UNROLLED = 12


def _is(variable: Any, scalar_op: Any) -> bool:
    op = variable.owner and variable.owner.op
    return isinstance(op, Elemwise) and isinstance(op.scalar_op, scalar_op)


def _same_type(replacement: Any, node: Any) -> list[Any] | None:
    output = node.outputs[0]
    if replacement.broadcastable != output.broadcastable:
        return None
    return [replacement.astype(output.dtype)]


@node_rewriter([CheckAndRaise])
def _check_to_switch(fgraph: FunctionGraph, node: Any) -> list[Any] | None:
    """JAX drops assertions, so a failed check must show in the value."""
    value, *conditions = node.inputs
    if not (isinstance(value.type, pt.TensorType) and value.dtype.startswith("float")):
        return None
    failed = -np.inf if isinstance(node.op, CheckParameterValue) else np.nan
    return _same_type(pt.switch(pt.all([pt.as_tensor(c) for c in conditions]), value, failed), node)


def _complement(log_p: Any) -> Any | None:
    """log(1 - exp(log_p)) where that cancels a log1mexp inside `log_p`, and otherwise None."""
    if _is(log_p, ps.math.Log1mexp):
        return log_p.owner.inputs[0]
    if log_p.owner and isinstance(log_p.owner.op, CheckAndRaise | Alloc):
        inner = _complement(log_p.owner.inputs[0])
        return None if inner is None else log_p.owner.op(inner, *log_p.owner.inputs[1:])
    if _is(log_p, ps.Switch):
        condition, *branches = log_p.owner.inputs
        inners = [_complement(branch) for branch in branches]
        if any(inner is not None for inner in inners):
            pairs = zip(branches, inners, strict=True)
            return pt.switch(condition, *(pt.log1mexp(b) if inner is None else inner for b, inner in pairs))
    return None


@node_rewriter([pt.log1mexp])
def _cancel_complements(fgraph: FunctionGraph, node: Any) -> list[Any] | None:
    """`pm.Censored` takes log S as log(1 - (1 - S)), which is slow, and -inf once S underflows."""
    inner = _complement(node.inputs[0])
    return None if inner is None else _same_type(inner, node)


def _exponent(variable: Any) -> Any | None:
    """The x of a variable that is exp(x), or a product of such, and otherwise None."""
    if _is(variable, ps.Exp):
        return variable.owner.inputs[0]
    if variable.owner and isinstance(variable.owner.op, DimShuffle):
        inner = _exponent(variable.owner.inputs[0])
        return None if inner is None else inner.dimshuffle(variable.owner.op.new_order)
    if _is(variable, ps.Mul):
        inners = [_exponent(factor) for factor in variable.owner.inputs]
        return None if any(inner is None for inner in inners) else pt.add(*inners)
    return None


def _log(variable: Any) -> Any:
    """A logarithm with positive factors taken out, so that log(data) is computed once per data set."""
    if (exponent := _exponent(variable)) is not None:
        return exponent
    if _is(variable, ps.TrueDiv | ps.Mul) and len(variable.owner.inputs) == 2:
        left, right = variable.owner.inputs
        if _exponent(left) is not None or _exponent(right) is not None:
            return _log(left) + _log(right) if _is(variable, ps.Mul) else _log(left) - _log(right)
    return pt.log(variable.astype("float64"))


@node_rewriter([pt.log])
def _split_log(fgraph: FunctionGraph, node: Any) -> list[Any] | None:
    split = _log(node.inputs[0])
    return None if _is(split, ps.Log) else _same_type(split, node)


_STRICTLY_MONOTONE = ps.Exp | ps.Log | ps.Neg | ps.Sqrt | ps.math.Sigmoid | ps.math.Softplus | ps.Identity


def _is_fractional(variable: Any, point: Any) -> bool:
    """Whether a variable is certain to be whole at almost no value of the parameters."""
    if isinstance(variable, Constant):
        return bool(np.all(variable.data % 1 != 0))
    return _moves_freely(variable, point)


def _moves_freely(variable: Any, point: Any) -> bool:
    """Whether every element takes a continuum of values. A product with data may be stuck at 0."""
    if variable.owner is None:
        return variable is point
    inputs = variable.owner.inputs
    only_rearranges = isinstance(variable.owner.op, Subtensor | AdvancedSubtensor | DimShuffle | Reshape)
    if only_rearranges or _is(variable, _STRICTLY_MONOTONE):
        return _moves_freely(inputs[0], point)
    if _is(variable, ps.Add | ps.Sub):
        return any(_moves_freely(term, point) for term in inputs)
    if _is(variable, ps.Mul | ps.TrueDiv):
        varying = [given for given in inputs if not (isinstance(given, Constant) and np.all(given.data))]
        return bool(varying) and all(_moves_freely(factor, point) for factor in varying)
    return False


@node_rewriter([pt.pow])
def _power_to_exp(fgraph: FunctionGraph, node: Any) -> list[Any] | None:
    """XLA vectorises exp and log but not pow, which is ten times slower."""
    base, power = node.inputs
    # A whole power of a negative base or of 0 is defined, and would be lost on the way through a log.
    is_positive = _exponent(base) is not None and not isinstance(power, Constant)
    if is_positive or _is_fractional(power, fgraph.inputs[0]):
        return _same_type(pt.exp(power * _log(base)), node)
    return None


@node_rewriter([AdvancedSubtensor])
def _check_index(fgraph: FunctionGraph, node: Any) -> list[Any] | None:
    """JAX takes an index that is out of range for the nearest valid one.

    Here it gives NaN, and fails the fit.
    """
    array, *indices = node.inputs
    if not array.dtype.startswith("float") or any(index.dtype == "bool" for index in indices):
        return None
    arrays = {axis: indices[entry] for axis, entry in enumerate(node.op.idx_list) if isinstance(entry, int)}
    valid = pt.all(
        [pt.all((i >= -array.shape[axis]) & (i < array.shape[axis])) for axis, i in arrays.items()]
    )
    return [node.op(pt.switch(valid, array, np.nan), *indices)]


def make_safe(fgraph: FunctionGraph) -> None:
    """The least that a graph needs, in place, so that an invalid parameter gives no error."""
    in2out(_check_to_switch).rewrite(fgraph)


def simplify(fgraph: FunctionGraph) -> None:
    """Rewrite, in place, a graph whose first input is the parameter vector."""
    topo_constant_folding.rewrite(fgraph)
    MergeOptimizer().rewrite(fgraph)
    out2in(_cancel_complements).rewrite(fgraph)
    make_safe(fgraph)
    in2out(unmask).rewrite(fgraph)
    in2out(_check_index, ignore_newtrees=True).rewrite(fgraph)
    in2out(_power_to_exp).rewrite(fgraph)
    in2out(_split_log).rewrite(fgraph)


@node_rewriter([Dot])
def _unroll_dot(fgraph: FunctionGraph, node: Any) -> list[Any] | None:
    """A short linear predictor as plain arithmetic, which XLA fuses with what follows."""
    left, right = node.inputs
    inner = left.type.shape[1]
    if (
        inner is None
        or not 0 < inner <= _MOST_UNROLLED
        or not (left.broadcastable[0] or right.broadcastable[1])
    ):
        return None
    return _same_type(pt.add(0, *(left[:, j : j + 1] * right[j : j + 1] for j in range(inner))), node)


@node_rewriter([pt.switch])
def _switch_inside(fgraph: FunctionGraph, node: Any) -> list[Any] | None:
    """switch(c, f(a), f(b)) as f(switch(c, a, b)), which halves the cost of a Bernoulli likelihood."""
    condition, *branches = node.inputs
    if not any(
        all(_is(b, op) and len(fgraph.clients[b]) == 1 for b in branches)
        for op in (ps.Neg, ps.math.Softplus, ps.Log)
    ):
        return None
    return _same_type(
        branches[0].owner.op(pt.switch(condition, *(b.owner.inputs[0] for b in branches))), node
    )


@node_rewriter([pt.softplus])
def _vectorised_softplus(fgraph: FunctionGraph, node: Any) -> list[Any] | None:
    (given,) = node.inputs
    return [fast_softplus()(given)] if given.dtype == "float64" and given.ndim else None


def tune_for_xla(fgraph: FunctionGraph) -> None:
    """Rewrites that come after PyTensor's own, which would undo them."""
    in2out(_unroll_dot).rewrite(fgraph)
    out2in(_switch_inside).rewrite(fgraph)
    in2out(_vectorised_softplus, ignore_newtrees=True).rewrite(fgraph)
