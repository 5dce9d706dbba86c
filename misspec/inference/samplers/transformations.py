"""Changes of a model that keep its posterior, and make it easier to sample."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from misspec.inference.posterior.draws import Draws
from misspec.inference.problem import Pilot, Problem
from misspec.inference.samplers.modes import find_modes
from misspec.inference.samplers.nested.stage import plan_for


@dataclass
class Transformed:
    """An easier problem on the same data sets, and the way `back` from its draws to the original's."""

    problem: Problem
    back: Callable[[Draws], Draws]


type Transformation = Callable[[Problem], Transformed | None]


def _non_centred_pilot(pilot: Pilot) -> Pilot | None:
    """The pilot in the other coordinates, if the fast path works there, or a posterior has a funnel."""
    other = Pilot([example.non_centred or example for example in pilot.densities])
    plans = [plan_for(example, other) for example in other.densities]
    if any(plan and not plan.trouble for plan in plans):
        return other
    has_funnel = any(
        example.non_centred and not np.isin(example.rows, find_modes(example, pilot).rows).all()
        for example in pilot.densities
    )
    return other if has_funnel else None


def non_centre(problem: Problem) -> Transformed | None:
    """Measure a hierarchy's effects in units of their scale, where the pilot shows a need."""
    density = problem.density.non_centred
    pilot = density and problem.pilot.decide("non-centred", _non_centred_pilot)
    if not density or not pilot:
        return None

    def back(draws: Draws) -> Draws:
        def centred(points: np.ndarray, places: np.ndarray) -> np.ndarray:
            rows = draws.rows[places]
            return draws.problem.density.evaluate("centred", lambda g: [g.own_point], points, rows)[0]

        return draws.moved(centred).of(problem, problem.rows_of(draws.ids))

    return Transformed(replace(problem, density=density, pilot=pilot), back)
