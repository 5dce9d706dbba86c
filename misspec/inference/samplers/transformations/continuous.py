"""Other coordinates for continuous parameters."""

import numpy as np
from pytensor.graph import ancestors

from misspec.inference.compiler.changes.circle import OneTurnGraph, angles
from misspec.inference.compiler.changes.noncentred import is_centred
from misspec.inference.compiler.changes.partly_centred import (
    PartlyCentredGraph,
    locations_and_scales,
    standardised_effects,
)
from misspec.inference.compiler.graph import ModelGraph
from misspec.inference.density import Density
from misspec.inference.problem import Pilot, Problem
from misspec.inference.samplers.modes import find_modes
from misspec.inference.samplers.nested.stage import plan_for
from misspec.inference.samplers.transformations.base import Transformed, changed_pilot, reparametrised
from misspec.inference.starts import climbed
from misspec.models.math.numeric import Tensor

_NUDGE = 0.01  # of a standardised effect


def _non_centred(density: Density) -> Density | None:
    return density.non_centred


def _needs_non_centring(pilot: Pilot) -> bool:
    """Whether the fast path works in the other coordinates, or a posterior has a funnel."""
    other = changed_pilot(pilot, "non-centred", _non_centred)
    plans = [plan_for(example, other) for example in other.densities]
    return any(plan and not plan.trouble for plan in plans) or any(
        example.non_centred and not np.isin(example.rows, find_modes(example, pilot).rows).all()
        for example in pilot.densities
    )


def non_centre(problem: Problem) -> Transformed | None:
    """Measure a hierarchy's effects in units of their scale, where the pilot shows a need."""
    if problem.density.non_centred and problem.pilot.decide("has a funnel", _needs_non_centring):
        return reparametrised(problem, "non-centred", _non_centred)
    return None


def _on_one_turn(density: Density) -> Density | None:
    if not angles(density.graph.model):
        return None
    centres = climbed(density.logp_and_gradient, density.start, ~density.graph.is_discrete)
    return density.changed("one turn", OneTurnGraph, list(centres[:, None]))


def one_turn(problem: Problem) -> Transformed | None:
    """Cut each angle's circle open, opposite its posterior."""
    return reparametrised(problem, "one turn", _on_one_turn)


def _effects_and_scales(graph: ModelGraph) -> tuple[list[Tensor], list[Tensor]]:
    if is_centred(graph) or graph.has_had(PartlyCentredGraph):
        return [], []
    effects, parameters = standardised_effects(graph), graph.model.free_RVs
    read = set(ancestors([effect.scale for effect in effects], parameters))
    return [effect.rv for effect in effects], [rv for rv in parameters if rv in read]


def _partly_centred(density: Density) -> Density | None:
    graph, rows = density.graph, density.rows
    effects, scales = density.template.once("standardised effects", lambda: _effects_and_scales(graph))
    if not effects:
        return None
    others = [name for name in graph.terms if name not in {rv.name for rv in effects}]

    def slope(points: np.ndarray) -> np.ndarray:
        return density.gradient("but for the effects", lambda own: [own.total(others)], points, rows)[1]

    # The scales are held at their start: a joint mode would put them at an extreme.
    point = climbed(
        density.logp_and_gradient, density.start, ~graph.coordinates_of(scales) & ~graph.is_discrete
    )
    location, scale = (
        own[:, 0] for own in density.evaluate("placing", locations_and_scales, point[:, None], rows)
    )
    rise, bend = slope(point), np.zeros_like(point)
    for rv in effects:  # all of one variable at once, as its groups share no rows
        move = _NUDGE * graph.coordinates_of([rv])
        bend += (slope(point - move) - slope(point + move)) * move / (2 * _NUDGE**2)
    with np.errstate(all="ignore"):
        precision = bend / scale**2
        pull = rise / scale + precision * (location + scale * point)
    is_known = (precision > 0) & np.isfinite(pull)
    observations = np.where(is_known, [precision, pull], 0).swapaxes(0, 1)
    return density.changed("partly centred", PartlyCentredGraph, list(observations))


def partly_centre(problem: Problem) -> Transformed | None:
    """Measure non-centred effects in units of their spread given their own data."""
    return reparametrised(problem, "partly centred", _partly_centred)
