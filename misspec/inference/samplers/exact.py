"""The exact posteriors of the factories in `models.selection`, as samplers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from misspec.analysis.posterior.grid import GridPosterior
from misspec.analysis.posterior.marginals import Marginals
from misspec.analysis.selection.effect_prior import EffectPrior
from misspec.analysis.selection.significance import Significance, effect_posterior
from misspec.errors import InputError, check_choice
from misspec.inference.arguments import unwrapped
from misspec.inference.outcomes import Failure, Outcome, Posterior
from misspec.inference.problem import Problem
from misspec.inference.samplers.auto import Auto
from misspec.models import adjusted_spike_slab, conditional, spike_slab

_CHUNK = 128  # rows whose grids fit a core's cache


class _Exact(Posterior):
    def __init__(self, problem: Problem, rows: np.ndarray, grid: GridPosterior) -> None:
        super().__init__(problem.positions[rows], {"sampler": "exact", "ess": np.inf})
        self._problem, self._rows, self._grid = problem, rows, grid

    def marginals(self, names: Sequence[str]) -> dict[str, Marginals]:
        for name in names:
            check_choice("estimand for the exact sampler", name, ["mu"])
        return {"mu": self._grid}

    def as_draws(self) -> Posterior:
        return next(
            found
            for found in Auto().sample(self._problem.take(self._rows[:1]))
            if isinstance(found, Posterior)
        )


@dataclass(frozen=True)
class ExactSelection:
    """For `conditional`, `spike_slab` and `adjusted_spike_slab`.

    It gives `mu`, with its mode and P(non-null).
    """

    def sample(self, problem: Problem) -> Iterator[Outcome]:
        kind = unwrapped(problem.factory)
        if kind not in (conditional, spike_slab, adjusted_spike_slab):
            raise InputError(
                "The exact sampler is for the conditional and spike-and-slab factories of misspec.models."
            )
        settings: Any = problem.arguments[0]
        prior = None if kind is conditional else EffectPrior.spike_slab(settings["xi"], settings["slab_sd"])
        test = None if kind is spike_slab else Significance(settings["alpha"], settings["sides"])
        estimate, se = (
            np.array([given[name] for given in problem.arguments], float) for name in ("estimate", "se")
        )
        rows = problem.rows
        if test and test.sides == 1 and not prior:
            proper = test.passes(estimate / se)
            yield Failure(
                problem.positions[~proper], "the posterior is improper at or below a one-sided threshold"
            )
            rows = rows[proper]
        for first in range(0, len(rows), _CHUNK):
            chunk = rows[first : first + _CHUNK]
            yield _Exact(problem, chunk, effect_posterior(estimate[chunk], se[chunk], prior, test))
