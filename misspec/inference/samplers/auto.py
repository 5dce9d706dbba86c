"""The default sampler: the cheapest method that can be shown to work on each data set."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from misspec.inference.outcomes import Outcome
from misspec.inference.problem import Draws, Problem
from misspec.inference.samplers.importance import Proposal, rounds, weigh
from misspec.inference.samplers.mcmc.nuts import NUTS
from misspec.inference.samplers.mcmc.pymc_steps import PyMCSteps
from misspec.inference.samplers.modes import MOST_PARAMETERS, find_modes
from misspec.inference.samplers.quadrature import Quadrature

# With 1,000 independent draws, a 95% interval holds under 93% or over 97% of the posterior in 2% of fits.
_CHAIN_ESS = 2000
_MOST_MODES = 8
_LIGHT_SHARE = 1e-6  # of the heaviest mode's mass, by the Laplace approximation


def _escalate(problem: Problem, rows: np.ndarray, why: str) -> Iterator[Draws]:
    if len(rows):
        for draws in NUTS(draws=1250, min_ess=_CHAIN_ESS, check_modes=False).sample(problem.take(rows)):
            yield draws.take(np.arange(len(draws.rows)), escalated=why)


@dataclass(frozen=True)
class Auto:
    """Quadrature for one parameter; otherwise importance sampling at every mode found, then NUTS."""

    def sample(self, problem: Problem) -> Iterator[Outcome]:
        if problem.template.graph.discrete:
            yield from PyMCSteps(draws=1500, tune=500, min_ess=_CHAIN_ESS).sample(problem)
        elif problem.dimension == 1:
            yield from Quadrature().sample(problem)
        elif problem.dimension > MOST_PARAMETERS:
            yield from _escalate(problem, problem.rows, f"more than {MOST_PARAMETERS} parameters")
        else:
            yield from self._from_modes(problem)

    def _from_modes(self, problem: Problem) -> Iterator[Draws]:
        peaks = find_modes(problem)
        peaks = peaks[np.lexsort((-peaks.log_mass, peaks.rows))]
        counts = np.bincount(peaks.rows, minlength=len(problem))
        firsts, log_mass = np.cumsum(counts) - counts, peaks.log_mass
        is_heavy = log_mass >= log_mass[firsts[peaks.rows]] + np.log(_LIGHT_SHARE)
        heavy_counts = np.bincount(peaks.rows[is_heavy], minlength=len(problem))
        for count, heavy in np.unique(np.column_stack([counts, heavy_counts])[counts > 0], axis=0):
            rows, used = np.flatnonzero((counts == count) & (heavy_counts == heavy)), min(count, _MOST_MODES)
            chosen = firsts[rows, None] + np.arange(used)
            proposal = Proposal(peaks.centre[chosen], peaks.factor[chosen], light=max(0, used - heavy))
            for draws in weigh(problem, rows, proposal, rounds(problem.dimension, used)):
                failed = (draws.columns["reason"] != "") | (count > used)
                if not failed.any():
                    yield draws
                elif count > 1:
                    # NUTS is no cure here: its chains can all sit in one mode and pass every check.
                    reason = np.where(
                        failed, "the posterior has several modes, which could not be weighed", ""
                    )
                    yield draws.take(np.arange(len(failed)), reason=reason)
                else:
                    if not failed.all():
                        yield draws.take(np.flatnonzero(~failed))
                    yield from _escalate(problem, draws.rows[failed], "uneven importance weights")
        yield from _escalate(problem, np.flatnonzero(counts == 0), "no clean mode")
