"""Effects in units of their spread given the data, which leaves no funnel at a small scale or a large one.

Each effect's data are taken for one normal observation of it. Any values for those give the same posterior.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.pytensorf import rvs_in_graph
from pytensor.graph import Apply, ancestors
from pytensor.graph.traversal import toposort

from misspec.inference.compiler.changes.changed import RecentredGraph
from misspec.inference.compiler.changes.noncentred import centred_effects
from misspec.inference.compiler.graph import ModelGraph
from misspec.models.math.numeric import Tensor


@dataclass
class Effect:
    """The model reads `location + scale * z`, where z is what a non-centred graph holds for `rv`."""

    rv: Tensor
    location: Tensor
    scale: Tensor


def _by_hand(graph: ModelGraph, rv: Tensor, nodes: list[Apply]) -> Iterator[Effect]:
    def partners(variable: Tensor, kind: type) -> tuple[list[Tensor], Tensor] | None:
        """What a variable is combined with, and the result, if that is its only use and keeps its shape."""
        uses = [node for node in nodes if variable in node.inputs]
        if len(uses) != 1 or not isinstance(getattr(uses[0].op, "scalar_op", None), kind):
            return None
        others = [given for given in uses[0].inputs if given is not variable]
        is_apart = len(others) == len(uses[0].inputs) - 1 and rv not in ancestors(
            others, graph.model.free_RVs
        )
        return (others, uses[0].out) if is_apart and uses[0].out.broadcastable == rv.broadcastable else None

    if not rvs_in_graph(rv.owner.inputs) and (product := partners(rv, ps.Mul)):
        factors, scaled = product
        terms = (partners(scaled, ps.Add) or ([], None))[0]
        if rvs_in_graph(factors):
            yield Effect(rv, sum(terms, pt.zeros(())), pt.mul(1.0, *factors))


def standardised_effects(graph: ModelGraph) -> list[Effect]:
    """Those of a non-centred graph, whether the user standardised them or we did, in the order of use."""
    model = graph.model
    centred, nodes = centred_effects(model), list(toposort([*model.basic_RVs, *model.potentials]))
    effects = []
    for rv, shape in zip(model.free_RVs, graph.shapes, strict=True):
        if rv in centred and rv.owner.op.ndim_supp == 0:
            effects.append(Effect(rv, *rv.owner.op.dist_params(rv.owner)[-2:]))
        elif np.prod(shape) > 1 and rv.dtype == "float64" and model.rvs_to_transforms[rv] is None:
            effects += _by_hand(graph, rv, nodes)

    def depth(effect: Effect) -> int:
        return len(set(ancestors([effect.location, effect.scale])).intersection(own.rv for own in effects))

    return sorted(effects, key=depth)


def locations_and_scales(graph: ModelGraph) -> list[Tensor]:
    """Two vectors that are laid out like the point."""
    vectors = [pt.zeros(graph.dimension), pt.ones(graph.dimension)]
    for effect in standardised_effects(graph):
        places = graph.piece(np.arange(graph.dimension), effect.rv).astype(int)
        parts = graph.of_point(graph.expressed([effect.location, effect.scale]))
        vectors = [vector[places].set(part) for vector, part in zip(vectors, parts, strict=True)]
    return vectors


class PartlyCentredGraph(RecentredGraph):
    """Two more slots, laid out like the point: each observation's precision, and that times its value."""

    def __init__(self, base: ModelGraph) -> None:
        super().__init__(base)
        precisions, pulls = (self.new_slot(np.zeros(self.dimension)) for _ in range(2))
        effects = standardised_effects(base)
        for effect in effects:
            value = self.model.rvs_to_values[effect.rv]
            location, scale = self.expressed([effect.location, effect.scale])
            precision, pull = self.piece(precisions, effect.rv), self.piece(pulls, effect.rv)
            variance = 1 / (1 + precision * scale**2)
            self.substitute(
                value, variance * scale * (pull - precision * location) + pt.sqrt(variance) * value
            )
            self.terms[effect.rv.name] += pt.log(variance) / 2
        self.is_changed = self.coordinates_of(effect.rv for effect in effects)
