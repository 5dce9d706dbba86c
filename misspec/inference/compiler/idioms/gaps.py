"""Room for a fixed number of imputed values, so that data sets with any number of gaps share a program.

A spare value is imputed for a row that was observed. PyMC writes the observed values last, so nothing reads
it, and its prior integrates to one.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Constant
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.op import RandomVariable

from misspec.inference.compiler.assembly import assemble, copy_labels, parts_of
from misspec.inference.compiler.idioms.resizing import remade, sole_mask
from misspec.inference.compiler.slots import room_for
from misspec.models.math.numeric import Tensor


def _imputed(model: pm.Model) -> Iterator[tuple[Tensor, Tensor]]:
    """Each variable that does nothing but fill the gaps of another, with the mask of those."""
    candidates = [rv for rv in model.free_RVs if rv.name.endswith("_unobserved")]
    nodes = list(toposort(parts_of(model))) if candidates else []
    for rv in candidates:
        uses = [node for node in nodes if rv in node.inputs]
        mask = sole_mask(uses[0]) if len(uses) == 1 else None
        is_plain = isinstance(rv.owner.op, RandomVariable) and rv.owner.op.ndim_supp == 0 and rv.ndim == 1
        if is_plain and isinstance(mask, Constant) and not mask.data.all():
            yield rv, mask


def gap_counts(model: pm.Model) -> dict[str, int]:
    return {rv.name: int(mask.data.sum()) for rv, mask in _imputed(model)}


def with_spare_gaps(model: pm.Model, rooms: Mapping[str, int]) -> pm.Model:
    """The same posterior, with at least so many elements in some imputed variables. Spare ones come last."""
    leaves = {}
    for rv, mask in _imputed(model) if rooms else ():
        if rv.name not in rooms:
            continue
        gaps = np.argwhere(mask.data)
        room = max(rooms[rv.name], room_for(len(gaps)))
        positions = np.vstack([gaps, np.repeat(np.argwhere(~mask.data)[:1], room - len(gaps), axis=0)])
        own_nodes = toposort([rv], blockers=[other for other in model.basic_RVs if other is not rv])
        for used in (mask, *map(sole_mask, own_nodes)):
            if isinstance(used, Constant) and np.array_equal(used.data, mask.data):
                leaves[used] = pt.constant(positions)
        if isinstance((size := rv.owner.op.size_param(rv.owner)).type, pt.TensorType):
            leaves[size] = pt.constant([room], dtype="int64")
    if not leaves:
        return model
    twin = assemble(model, remade(parts_of(model), leaves, are_resized=True), model.deterministics)
    copy_labels(model, twin)
    return twin
