"""A normal mixture of effects written with an indicator for each, so that it can be non-centred."""

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.mixture import MixtureRV
from pymc.pytensorf import rvs_in_graph

from misspec.inference.compiler.assembly import assemble, replaced, replaced_parts
from misspec.inference.compiler.changes.changed import ChangedGraph
from misspec.inference.compiler.changes.noncentred import scale_of
from misspec.inference.compiler.graph import ModelGraph
from misspec.models.math.numeric import Tensor


def mixed_effects(model: pm.Model) -> list[Tensor]:
    """The parameters whose prior is a mixture of normals, with a scale that is itself a parameter."""

    def is_mixed(rv: Tensor) -> bool:
        if not isinstance(rv.owner.op, MixtureRV) or model.rvs_to_transforms[rv] is not None:
            return False
        components = rv.owner.inputs[2:]
        are_normal = all(getattr(own.owner.op, "name", "") == "normal" for own in components)
        return are_normal and bool(rvs_in_graph(list(map(scale_of, components))))

    return list(filter(is_mixed, model.free_RVs))


def _with_indicator(model: pm.Model, rv: Tensor, shape: tuple[int, ...]) -> pm.Model:
    _, weights, *components = rv.owner.inputs
    indicator = pm.Categorical.dist(weights, shape=shape)
    is_chosen = pt.eq(indicator[..., None], pt.arange(weights.shape[-1]))

    def chosen(parts: tuple[Tensor, ...]) -> Tensor:
        each = parts[0] if len(parts) == 1 else pt.stack(pt.broadcast_arrays(*parts), axis=-1)
        return pt.switch(is_chosen, each, 0).sum(axis=-1)

    parameters = zip(*(own.owner.op.dist_params(own.owner) for own in components), strict=True)
    effect = pm.Normal.dist(*map(chosen, parameters), shape=shape)
    twin = assemble(model, replaced_parts(model, {rv: effect}), ())
    twin.register_rv(indicator, f"indicator of {rv.name}")
    return twin


class IndicatorGraph(ChangedGraph):
    """Its point is its base's, followed by the indicators."""

    def __init__(self, base: ModelGraph) -> None:
        model = base.model
        for place in map(model.free_RVs.index, mixed_effects(model)):
            model = _with_indicator(model, model.free_RVs[place], base.shapes[place])
        ModelGraph.__init__(self, model, base.slots)
        self.base = base
        self._base_values = self.value_vars[: len(base.value_vars)]
        self._fixed |= base._fixed  # as they were when the base was made
        added = {name: term for name, term in base.terms.items() if name not in self.terms}
        renamed = dict(zip(base.value_vars, self._base_values, strict=True))
        self.terms |= zip(added, replaced(added.values(), renamed), strict=True)
