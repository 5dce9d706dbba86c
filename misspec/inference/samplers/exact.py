"""The exact posteriors of the factories in `models.selection`, as samplers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from misspec.analysis.posterior.grid import GridPosterior
from misspec.analysis.posterior.marginals import Marginals
from misspec.analysis.selection.effect_prior import EffectPrior
from misspec.analysis.selection.posterior import effect_posterior
from misspec.definitions.selection import Significance
from misspec.errors import InputError, check_choice
from misspec.inference.arguments import unwrapped
from misspec.inference.posterior.outcomes import Failure, Fits, Outcome
from misspec.inference.problem import Problem
from misspec.inference.samplers.auto import Auto
from misspec.models import adjusted_spike_slab, conditional, spike_slab

_CHUNK = 128  # rows whose grids fit a core's cache
_SETTINGS = ("xi", "slab_sd", "alpha", "sides")

type _Posterior = Callable[[np.ndarray], GridPosterior]


class _Exact(Fits):
    names = ("mu",)

    def __init__(self, problem: Problem, rows: np.ndarray, posterior: _Posterior) -> None:
        super().__init__(problem.ids[rows], {"sampler": "exact", "ess": np.inf})
        self._problem = problem
        self._rows = rows
        self._posterior = posterior

    def _keep(self, places: np.ndarray) -> None:
        self._rows = self._rows[places]

    def marginals(self, names: Sequence[str]) -> dict[str, Marginals]:
        for name in names:
            check_choice("estimand for the exact sampler", name, self.names)
        return {"mu": self._posterior(self._rows)}

    def as_draws(self) -> Fits:
        outcomes = Auto().sample(self._problem.take(self._rows[:1]))
        return next(found for found in outcomes if isinstance(found, Fits))


@dataclass(frozen=True)
class ExactSelection:
    """For `conditional`, `spike_slab` and `adjusted_spike_slab`.

    It gives `mu`, with its mode and P(non-null).
    """

    reads_density = False

    def sample(self, problem: Problem) -> Iterator[Outcome]:
        kind = unwrapped(problem.source.factory)
        if kind not in (conditional, spike_slab, adjusted_spike_slab):
            raise InputError(
                "The exact sampler is for the conditional and spike-and-slab factories of misspec.models."
            )
        # Any setting may come with the data, and so differ from one data set to the next.
        groups: dict[tuple, list[int]] = {}
        for row, given in enumerate(problem.arguments):
            settings = tuple(float(given[name]) for name in _SETTINGS if name in given)
            groups.setdefault(settings, []).append(row)
        estimate = np.array([given["estimate"] for given in problem.arguments], float)
        se = np.array([given["se"] for given in problem.arguments], float)
        for rows in groups.values():
            yield from self._alike(problem, kind, np.array(rows), estimate, se)

    @staticmethod
    def _alike(
        problem: Problem, kind: Any, rows: np.ndarray, estimate: np.ndarray, se: np.ndarray
    ) -> Iterator[Outcome]:
        """The posteriors of rows that share their settings."""
        settings = problem.arguments[rows[0]]
        prior = None if kind is conditional else EffectPrior.spike_slab(settings["xi"], settings["slab_sd"])
        test = None if kind is spike_slab else Significance(float(settings["alpha"]), int(settings["sides"]))
        if test and test.sides == 1 and not prior:
            proper = test.passes(estimate[rows] / se[rows])
            reason = "the posterior is improper at or below a one-sided threshold"
            yield Failure(problem.ids[rows[~proper]], reason)
            rows = rows[proper]
        for first in range(0, len(rows), _CHUNK):
            chunk = rows[first : first + _CHUNK]
            yield _Exact(problem, chunk, lambda own: effect_posterior(estimate[own], se[own], prior, test))
