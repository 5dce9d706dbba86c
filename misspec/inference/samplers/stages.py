"""The stages of the default sampler. Each answers the data sets that it can, and passes the rest on."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from misspec.inference.posterior.draws import Draws
from misspec.inference.posterior.outcomes import Outcome
from misspec.inference.problem import Problem
from misspec.inference.samplers.importance import weigh
from misspec.inference.samplers.mcmc.nuts import NUTS
from misspec.inference.samplers.mcmc.pymc_steps import PyMCSteps
from misspec.inference.samplers.mixture import Mixture, rounds
from misspec.inference.samplers.modes import find_modes, why_unsearchable
from misspec.inference.samplers.nested.stage import plan_for, weigh_hierarchy
from misspec.inference.samplers.quadrature import Quadrature

# With 1,000 independent draws, a 95% interval holds under 93% or over 97% of the posterior in 2% of fits.
_CHAIN_ESS = 2000
_MOST_MODES = 8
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


def importance(problem: Problem) -> Iterator[Outcome | Passed]:
    """Importance sampling at every mode that a search finds."""
    peaks = find_modes(problem.density, problem.pilot)
    peaks = peaks[np.lexsort((-peaks.log_mass, peaks.rows))]
    counts = np.bincount(peaks.rows, minlength=len(problem))
    firsts = np.cumsum(counts) - counts
    log_mass = peaks.log_mass
    is_heavy = log_mass >= log_mass[firsts[peaks.rows]] + np.log(_LIGHT_SHARE)
    heavy_counts = np.bincount(peaks.rows[is_heavy], minlength=len(problem))
    for count, heavy in np.unique(np.column_stack([counts, heavy_counts])[counts > 0], axis=0):
        rows = np.flatnonzero((counts == count) & (heavy_counts == heavy))
        used = min(count, _MOST_MODES)
        chosen = firsts[rows, None] + np.arange(used)
        proposal = Mixture(peaks.centre[chosen], peaks.factor[chosen], light=max(0, used - heavy))
        attempts = [attempt.times(problem.effort) for attempt in rounds(problem.dimension, used)]
        for draws in weigh(problem, rows, proposal, attempts):
            yield from _judged(draws, count)
    yield Passed(np.flatnonzero(counts == 0), why_unsearchable(problem.density) or "no clean mode")


def _judged(draws: Draws, modes: int) -> Iterator[Draws | Passed]:
    failed = (draws.columns["reason"] != "") | (modes > _MOST_MODES)
    if not failed.any():
        yield draws
    elif modes > 1:
        yield draws.with_outputs(reason=np.where(failed, _SEVERAL_MODES, ""))
    else:
        yield draws.take(~failed)
        yield Passed(draws.rows[failed], "uneven importance weights")


def nuts(problem: Problem) -> Iterator[Outcome | Passed]:
    """For whatever is left."""
    yield from NUTS(draws=1250, min_ess=_CHAIN_ESS, check_modes=False).sample(problem)
