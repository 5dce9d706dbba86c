"""The stages of the default sampler. Each answers the data sets that it can, and passes the rest on."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from misspec.inference.density import Density
from misspec.inference.posterior.draws import Draws
from misspec.inference.posterior.outcomes import Outcome
from misspec.inference.problem import Pilot, Problem
from misspec.inference.samplers.adaptive import ADAPTIVE_ROUNDS, MOST_ADAPTED, from_the_prior
from misspec.inference.samplers.ascent import Peaks
from misspec.inference.samplers.importance import Round, count_passing, weigh
from misspec.inference.samplers.mcmc.nuts import NUTS
from misspec.inference.samplers.mcmc.pymc_steps import PyMCSteps
from misspec.inference.samplers.mixture import Mixture, rounds
from misspec.inference.samplers.modes import are_apart, find_modes, is_irregular, why_unsearchable
from misspec.inference.samplers.nested.stage import plan_for, weigh_hierarchy
from misspec.inference.samplers.quadrature import Quadrature

# With 1,000 independent draws, a 95% interval holds under 93% or over 97% of the posterior in 2% of fits.
_CHAIN_ESS = 2000
_MOST_MODES = 8
_FEW_PARAMETERS = 20
_ADAPTED_AT_ONCE = 32
_LIGHT_SHARE = 1e-6  # of the heaviest mode's mass, by the Laplace approximation
# NUTS is no cure for this: its chains can all sit in one mode and pass every check.
_SEVERAL_MODES = "the posterior has several modes, which could not be weighed"


@dataclass
class Passed:
    """Rows that a stage leaves to the next. `why` is empty if the stage is simply not meant for them."""

    rows: np.ndarray
    why: str = ""


class Stage(Protocol):
    def __call__(self, problem: Problem, /) -> Iterator[Outcome | Passed]: ...


def discrete_steps(problem: Problem) -> Iterator[Outcome | Passed]:
    """PyMC's own steps, for a model with discrete parameters."""
    if problem.density.discrete:
        yield from PyMCSteps(draws=1500, tune=500, min_ess=_CHAIN_ESS).sample(problem)
    else:
        yield Passed(problem.rows)


def enumeration(problem: Problem) -> Iterator[Outcome | Passed]:
    """For a model that has no parameter left, once its discrete ones are summed out."""
    if problem.dimension:
        yield Passed(problem.rows)
    else:
        points = np.empty((len(problem), _CHAIN_ESS * 2 * problem.effort, 0))
        yield Draws(problem, problem.rows, points, refinable=True, sampler="enumeration", ess=points.shape[1])


def quadrature(problem: Problem) -> Iterator[Outcome | Passed]:
    """For a model with one parameter."""
    if Quadrature.suits(problem):
        yield from Quadrature().sample(problem)
    else:
        yield Passed(problem.rows)


def hierarchical(problem: Problem) -> Iterator[Outcome | Passed]:
    """Importance sampling from a normal at each value of a hierarchy's scales."""
    plan = plan_for(problem.density, problem.pilot)
    if plan is None or plan.trouble:
        yield Passed(problem.rows, f"a hierarchy, but {plan.trouble}" if plan else "")
        return
    is_left = np.ones(len(problem), bool)
    for draws, has_far_mode in weigh_hierarchy(problem, plan):
        is_final = (draws.columns["reason"] == "") | has_far_mode
        is_left[draws.rows[is_final]] = False
        judged = draws.with_outputs(reason=np.where(has_far_mode, _SEVERAL_MODES, ""))
        yield judged if is_final.all() else judged.take(is_final)
    yield Passed(problem.rows[is_left], "uneven importance weights in a hierarchy")


def _mixtures(density: Density, peaks: Peaks) -> Iterator[tuple[np.ndarray, Mixture, list[Round], int]]:
    """Rows that have the same number of modes, a proposal at those, its rounds, and that number."""
    peaks = peaks[np.lexsort((-peaks.log_mass, peaks.rows))]
    counts = np.bincount(peaks.rows, minlength=len(density))
    firsts = np.cumsum(counts) - counts
    log_mass = peaks.log_mass
    is_heavy = log_mass >= log_mass[firsts[peaks.rows]] + np.log(_LIGHT_SHARE)
    heavy_counts = np.bincount(peaks.rows[is_heavy], minlength=len(density))
    for count, heavy in np.unique(np.column_stack([counts, heavy_counts])[counts > 0], axis=0):
        rows = np.flatnonzero((counts == count) & (heavy_counts == heavy))
        used = min(count, _MOST_MODES)
        chosen = firsts[rows, None] + np.arange(used)
        proposal = Mixture(peaks.centre[chosen], peaks.factor[chosen], light=max(0, used - heavy))
        yield rows, proposal, rounds(density.dimension, used), count


def _trouble_at_modes(example: Density, pilot: Pilot) -> str:
    """Why a scenario should not look for modes, if it should not."""
    if not is_irregular(pilot) and example.dimension <= _FEW_PARAMETERS:
        return ""
    peaks = find_modes(example, pilot)
    if are_apart(example, peaks).any():  # then each fit must be searched, whatever it costs
        return ""
    if len(np.unique(peaks.rows)) < len(example) / 3:
        return "no clean mode"
    passed = sum(count_passing(example, *given[:3]) for given in _mixtures(example, peaks))
    return "uneven importance weights" if passed < len(example) / 3 else ""


def importance(problem: Problem) -> Iterator[Outcome | Passed]:
    """Importance sampling at every mode that a search finds."""
    density = problem.density
    if why := why_unsearchable(density) or problem.pilot.trial(density, _trouble_at_modes):
        yield Passed(problem.rows, why)
        return
    peaks = find_modes(density, problem.pilot)
    is_split = are_apart(density, peaks)
    for rows, proposal, attempts, modes in _mixtures(density, peaks):
        for draws in weigh(problem, rows, proposal, [attempt.times(problem.effort) for attempt in attempts]):
            failed = (draws.columns["reason"] != "") | (modes > _MOST_MODES)
            is_final = ~failed | is_split[draws.rows]
            judged = draws.with_outputs(reason=np.where(failed, _SEVERAL_MODES, ""))
            yield judged if is_final.all() else judged.take(is_final)
            yield Passed(draws.rows[~is_final], "uneven importance weights")
    yield Passed(np.setdiff1d(problem.rows, peaks.rows), "no clean mode")


def _is_too_hard_to_adapt(example: Density, pilot: Pilot) -> bool:
    proposal = from_the_prior(example, example.rows, 64 * example.rows, pilot)
    return count_passing(example, example.rows, proposal, ADAPTIVE_ROUNDS) < len(example) / 2


def adaptive(problem: Problem) -> Iterator[Outcome | Passed]:
    """Importance sampling from a proposal that needs no mode and no derivative."""
    density, pilot = problem.density, problem.pilot
    is_left = np.ones(len(problem), bool)
    if density.dimension <= MOST_ADAPTED and not pilot.trial(density, _is_too_hard_to_adapt):
        attempts = [attempt.times(problem.effort) for attempt in ADAPTIVE_ROUNDS]
        for rows in np.array_split(problem.rows, -(-len(problem) // _ADAPTED_AT_ONCE)):
            proposal = from_the_prior(density, rows, problem.batch.seeds[rows], pilot)
            for draws in weigh(problem, rows, proposal, attempts):
                passed = draws.take(draws.columns["reason"] == "")
                is_left[passed.rows] = False
                yield passed.with_outputs(sampler="adaptive")
    yield Passed(problem.rows[is_left])


def nuts(problem: Problem) -> Iterator[Outcome | Passed]:
    """For whatever is left."""
    yield from NUTS(draws=1250, min_ess=_CHAIN_ESS, check_modes=False).sample(problem)
