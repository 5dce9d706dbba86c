"""Finding a hierarchy in a model: its scales from the graph, and its groups from the density."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.scalar as ps
from pytensor.graph import ancestors
from pytensor.graph.traversal import toposort
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor
from scipy.sparse.csgraph import connected_components

from misspec.inference.compiler.changes.noncentred import centred_effects, scale_of
from misspec.inference.compiler.changes.summed import SummedGraph
from misspec.inference.compiler.graph import ModelGraph
from misspec.inference.density import Density
from misspec.models.math.numeric import Tensor

MOST_SCALES = 7
_MOST_CANDIDATES = 3
_MOST_SHARED = 60
_LARGEST_BLOCK = 3
_MOST_PARAMETERS = 3000
_REARRANGING = DimShuffle | Reshape | SpecifyShape | Subtensor | AdvancedSubtensor


@dataclass(frozen=True, eq=False)
class Structure:
    """The coordinates of the point: `scales`, `shared`, and blocks[group, effect] for all the others."""

    scales: np.ndarray
    shared: np.ndarray
    blocks: np.ndarray

    @property
    def dimension(self) -> int:
        return len(self.scales) + len(self.shared) + self.blocks.size

    @property
    def key(self) -> Hashable:
        """The same for equal structures, as in the scenarios of one study."""
        return tuple((own.shape, own.tobytes()) for own in (self.scales, self.shared, self.blocks))


def _parents(model: pm.Model, expressions: Sequence[Tensor]) -> set[Tensor]:
    return set(ancestors(expressions, blockers=model.free_RVs)) & set(model.free_RVs)


def _rearranged(variable: Tensor) -> Tensor:
    while variable.owner and isinstance(variable.owner.op, _REARRANGING):
        variable = variable.owner.inputs[0]
    return variable


def _multipliers(model: pm.Model, vectors: Sequence[Tensor]) -> Iterator[tuple[Tensor, set[Tensor]]]:
    """Vectors that the user has standardised, each with the parameters that multiply it."""
    for node in toposort([*model.basic_RVs, *model.potentials]):
        op = node.op.core_op if isinstance(node.op, Blockwise) else node.op
        if isinstance(op, Dot) or isinstance(getattr(op, "scalar_op", None), ps.Mul | ps.TrueDiv):
            for factor in node.inputs:
                if (vector := _rearranged(factor)) in vectors:
                    others = [given for given in node.inputs if given is not factor]
                    yield vector, _parents(model, others) - {vector}


def _effects_and_scales(graph: ModelGraph) -> tuple[list[Tensor], set[Tensor], set[Tensor]]:
    """A model's group effects, their known scales, and parameters of which one may act as a scale."""
    model = graph.model
    vectors = [rv for rv, shape in zip(model.free_RVs, graph.shapes, strict=True) if np.prod(shape) > 1]
    centred = [rv for rv in centred_effects(model) if rv in vectors]
    found = [(rv, _parents(model, [scale_of(rv)])) for rv in centred]
    parents = {rv: _parents(model, rv.owner.inputs) for rv in vectors if rv not in centred}
    found += _multipliers(model, [rv for rv, own in parents.items() if not own])
    size = dict(zip(model.free_RVs, map(np.prod, graph.shapes), strict=True))
    # In a product of two vectors, the shorter is the scale.
    found = [(rv, own) for rv, own in found if own and max(map(size.__getitem__, own)) <= size[rv]]
    scales: set[Tensor] = set().union(*(own for _, own in found))
    others = {rv: own for rv, own in parents.items() if own and rv not in scales}
    effects = [rv for rv in vectors if rv not in scales and (rv in others or rv in dict(found))]
    return effects, scales, set().union(*others.values()) - scales - set(effects)


def _coupling(density: Density, coordinates: np.ndarray) -> np.ndarray:
    """Which pairs of some coordinates meet in a term of the density, on any of the first data sets."""
    moves = np.vstack([np.zeros(density.dimension), 0.1 * np.eye(density.dimension)[coordinates]])
    coupled = np.zeros((len(coordinates),) * 2, bool)
    for row in density.rows[:3]:
        points = density.start[row] + np.random.default_rng(0).uniform(-0.1, 0.1, density.dimension) + moves
        gradients = density.logp_and_gradient(points, np.full(len(points), row))[1][:, coordinates]
        changes = np.abs(gradients[1:] - gradients[0])
        coupled |= changes > 1e-4 * np.diagonal(changes)
    return coupled


def _blocks(density: Density, effects: Sequence[np.ndarray]) -> np.ndarray:
    """As many effects as will fall into small independent blocks of one size. Crossed ones are left out."""
    coordinates = np.concatenate(effects)
    coupled = _coupling(density, coordinates)
    kept = np.zeros(len(coordinates), bool)
    labels = np.empty(0, int)
    for own in sorted(effects, key=len, reverse=True):
        trial = kept | np.isin(coordinates, own)
        found = connected_components(coupled[np.ix_(trial, trial)], directed=False)[1]
        if np.bincount(found).max() <= _LARGEST_BLOCK:
            kept, labels = trial, found
    sizes = np.bincount(labels)[labels]
    width = sizes.max(initial=1)
    ordered = coordinates[kept][np.lexsort((labels, -sizes))]
    return ordered[: len(ordered) // width * width].reshape(-1, width)


def structures(density: Density) -> Iterator[Structure]:
    """The ways in which a model might be taken for a hierarchy. It has none if it is not one."""
    graph = density.graph
    effects, scales, candidates = _effects_and_scales(graph)
    if density.discrete or not effects or density.dimension > _MOST_PARAMETERS:
        return

    def coordinates(variables: Sequence[Tensor] | set[Tensor]) -> np.ndarray:
        return np.flatnonzero(graph.coordinates_of(variables))

    known, possible = coordinates(scales), coordinates(candidates)
    choices = [np.append(known, one) for one in possible[:_MOST_CANDIDATES]] + [known]
    choices = [own for own in choices if 0 < len(own) <= MOST_SCALES]
    blocks = _blocks(density, [coordinates([rv]) for rv in effects]) if choices else np.empty((0, 1), int)
    if choices and graph.has_had(SummedGraph):
        # A component's mean is tight while it has members and vague when it has none, which no normal fits.
        others = np.setdiff1d(np.arange(density.dimension), blocks)
        choices = [others] if len(others) <= MOST_SCALES else []
    for own in choices:
        shared = np.setdiff1d(np.arange(density.dimension), [*own, *blocks.ravel()])
        if len(shared) <= _MOST_SHARED:
            yield Structure(own, shared, blocks)
