"""A model written with `pymc.dims` as one of plain tensors, with the same parameters and density."""

import sys
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.compile import SharedVariable, optdb
from pytensor.compile.ops import ViewOp
from pytensor.graph import Constant, FunctionGraph, graph_inputs, graph_replace, node_rewriter
from pytensor.graph.rewriting.basic import in2out

from misspec.inference.compiler.assembly import assemble, copy_labels, parts_of
from misspec.models.math.numeric import Tensor

_PLAIN_TRANSFORMS = {
    "LogTransform": pm.distributions.transforms.log,
    "LogOddsTransform": pm.distributions.transforms.logodds,
}
_originals: WeakKeyDictionary[pm.Model, pm.Model] = WeakKeyDictionary()


def _is_named(variable: Tensor) -> bool:
    return hasattr(variable.type, "dims")


def has_named_dims(model: pm.Model) -> bool:
    return "pytensor.xtensor" in sys.modules and any(map(_is_named, model.named_vars.values()))


def _named(tensor: Tensor, dims: Sequence[str]) -> Tensor:
    from pytensor.xtensor import as_xtensor

    return as_xtensor(tensor, dims=dims)


@node_rewriter([ViewOp])
def _without_view(fgraph: FunctionGraph, node: Any) -> list[Tensor]:
    """A Deterministic is a view, which PyTensor's lowering would stop at."""
    return list(node.inputs)


def _plain_streams(fgraph: FunctionGraph) -> list[tuple[Tensor, Tensor]]:
    """PyMC can neither seed nor advance a stream of the named kind, so its draws would all be the same."""
    named = [node for node in fgraph.toposort() if type(node.op).__name__ == "XRNGToRNG"]
    return [(node.outputs[0], pt.random.shared_rng(seed=None)) for node in named if not node.inputs[0].owner]


def _plain(outputs: Sequence[Tensor]) -> list[Tensor]:
    """The same expressions with no named dimension left in them."""
    tensors = [output.values if _is_named(output) else output for output in outputs]
    named = list(filter(_is_named, graph_inputs(tensors)))
    arrays = {v: v.get_value() for v in named if isinstance(v, SharedVariable)}
    arrays |= {v: v.data for v in named if isinstance(v, Constant)}
    data = {v: _named(pt.TensorConstant(v.values.type, array), v.type.dims) for v, array in arrays.items()}
    fgraph = FunctionGraph(outputs=tensors, copy_inputs=False, copy_orphans=False)
    fgraph.replace_all(data.items(), import_missing=True)
    in2out(_without_view).rewrite(fgraph)
    optdb.query("+lower_xtensor").rewrite(fgraph)
    fgraph.replace_all(_plain_streams(fgraph), import_missing=True)
    return list(fgraph.outputs)


class _OnPlainTensors(Transform):
    """A transform of `pymc.dims`, none of which reads the parameters of its distribution."""

    def __init__(self, transform: Any, dims: Sequence[str]) -> None:
        self.name = transform.name
        self.ndim_supp = int(hasattr(transform, "core_dim") or hasattr(transform, "dims"))
        self._transform = transform
        self._dims = dims

    def _apply(self, method: Any, value: Tensor) -> Tensor:
        found = method(_named(value, self._dims))
        return _plain([found.transpose(*(dim for dim in self._dims if dim in found.dims))])[0]

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self._apply(self._transform.forward, value)

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self._apply(self._transform.backward, value)

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self._apply(self._transform.log_jac_det, value)


def _plain_transform(rv: Tensor, transform: Any) -> Any:
    if transform is None or not _is_named(rv):
        return transform
    return _PLAIN_TRANSFORMS.get(type(transform).__name__) or _OnPlainTensors(transform, rv.type.dims)


def lowered(model: pm.Model) -> pm.Model:
    parts = parts_of(model)
    transforms = {rv: _plain_transform(rv, model.rvs_to_transforms[rv]) for rv in model.free_RVs}
    new = dict(zip(parts, _plain(parts), strict=True))
    twin = assemble(model, new, model.deterministics, transforms=transforms)
    copy_labels(model, twin)
    _originals[twin] = model
    return twin


def stated_logp(model: pm.Model) -> Tensor | None:
    """If a model has been lowered, PyMC's own log density for the original, by its own value variables."""
    if (original := _originals.get(model)) is None:
        return None
    values = {}
    for rv, own in zip(original.free_RVs, model.free_RVs, strict=True):
        theirs, ours = original.rvs_to_values[rv], model.rvs_to_values[own]
        values[theirs] = _named(ours, rv.type.dims).transpose(*theirs.dims) if _is_named(rv) else ours
    return _plain([graph_replace(original.logp(), values, strict=False)])[0]
