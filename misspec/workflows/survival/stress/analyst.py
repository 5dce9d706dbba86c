"""The analysis that `fit` makes of the real trial, made of many simulated ones."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np

from misspec.analysis.posterior.comparison import quick_loo
from misspec.analysis.posterior.weights import resample
from misspec.inference.batch import Batch, Context
from misspec.inference.cache import Cache
from misspec.inference.posterior.draws import Draws
from misspec.inference.posterior.outcomes import Failure
from misspec.inference.posterior.sample import thinning
from misspec.models.survival.calculus import gauss_times
from misspec.models.survival.curves import RowLaw
from misspec.studies.methods.fitting import fit_many
from misspec.studies.methods.method import Method
from misspec.workflows.survival.candidates import Candidate, Values, counts_of
from misspec.workflows.survival.comparison import Comparison
from misspec.workflows.survival.plan import Plan
from misspec.workflows.survival.result.model_fit import ModelFit
from misspec.workflows.survival.stress.condensed import Arguments, can_condense, condensed

DRAWS = 1000
_LOO_DRAWS = 400
_FIRST_NODES, _FURTHER_NODES = 24, 10  # up to the first horizon, and from each to the next


@dataclass(frozen=True)
class Estimands:
    """What is scored: the RMST to some `horizons`, its differences, and survival at any `times`."""

    plan: Plan
    horizons: Sequence[float]
    times: Sequence[float]

    @cached_property
    def _discounts(self) -> dict[str, float]:
        return {"rmst": 0.0} | ({"discounted_rmst": self.plan.discount} if self.plan.discount else {})

    @cached_property
    def coords(self) -> dict[str, list[Sequence[Any]]]:
        first, *others = profiles = list(self.plan.profiles)
        by_profile = [profiles] if self.plan.data.covariates else []
        found: dict[str, list[Sequence[Any]]] = {}
        for name in self._discounts:
            found[name] = [*by_profile, self.horizons]
            if others:
                found[f"{name}_difference"] = [[f"{other} - {first}" for other in others], self.horizons]
        return found | ({"survival": [*by_profile, self.times]} if self.times else {})

    @cached_property
    def _grid(self) -> tuple[np.ndarray, np.ndarray]:
        """One coarse grid of times for all a fit's draws, and weights[time, horizon]."""
        data = self.plan.data
        seen = data.time[data.had_event & (data.time > 0)]
        logs = np.log(seen if len(np.unique(seen)) > 4 else data.follow_up * np.exp([-2, 0]))
        spans = [
            gauss_times(start, end, logs.mean(), logs.std(), _FURTHER_NODES if start else _FIRST_NODES, np)
            for start, end in pairwise([None, *self.horizons])
        ]
        times, weights = map(np.concatenate, zip(*spans, strict=True))
        return times, weights[:, None] * (times[:, None] < self.horizons)

    def _areas(self, law: RowLaw, is_truth: bool) -> Iterator[np.ndarray]:
        """For each discount, as [draw, profile, horizon]."""
        times, weights = self._grid
        survival = None if is_truth else law.survival(times)
        for discount in self._discounts.values():
            if survival is None:
                yield np.stack([law.rmst(horizon, discount) for horizon in self.horizons], axis=2)
            else:
                yield np.tensordot(survival, weights * np.exp(-discount * times)[:, None], 1)

    @np.errstate(all="ignore")
    def of(self, law: RowLaw, is_truth: bool = False) -> dict[str, np.ndarray]:
        """Their values under a law[draw, profile]."""
        found = {"survival": law.survival(self.times)} if self.times else {}
        for name, areas in zip(self._discounts, self._areas(law, is_truth), strict=True):
            found[name] = areas
            found[f"{name}_difference"] = areas[:, 1:] - areas[:, :1]
        return {name: found[name].reshape(-1, *map(len, axes)) for name, axes in self.coords.items()}


@dataclass
class _PartFit:
    values: Values
    loo: np.ndarray
    columns: Mapping[str, Any]


@dataclass
class Analysed:
    """One model's fit to one trial. `columns` are those of its worst part."""

    draws: Mapping[str, np.ndarray]
    loo: np.ndarray
    columns: Mapping[str, Any]

    @property
    def is_sound(self) -> bool:
        return not self.columns["reason"] and bool(np.isfinite(self.loo).all())


def _part_fits(fits: Draws, variables: Sequence[str]) -> Iterator[tuple[int, _PartFit]]:
    """Evenly weighted draws in a random order, so that those of two arms pair up independently."""
    problem = fits.problem
    chosen = [
        problem.rng(row, 5).permutation(resample(weights, DRAWS))
        for row, weights in zip(fits.rows, fits.weights, strict=True)
    ]
    points = np.take_along_axis(fits.points, np.array(chosen)[:, :, None], axis=1)
    values = problem.values(variables, points, fits.rows)
    for place, one in enumerate(fits.each()):
        counts = counts_of(problem.batch.data[one.rows[0]])
        scored = points[place, :_LOO_DRAWS][thinning(_LOO_DRAWS, len(counts))]
        loo = quick_loo(problem.pointwise(scored[None], one.rows)[0] / counts)
        columns = {name: own[0] for name, own in one.columns.items() if name in ("reason", "sampler", "ess")}
        yield int(one.ids[0]), _PartFit({name: own[place] for name, own in values.items()}, loo, columns)


@dataclass(eq=False)
class Analyst:
    """Samplers settle their choices on the `pilot`, once for all the rival truths."""

    estimands: Estimands
    candidates: Sequence[Candidate]
    pilot: Sequence[Arguments]
    condenses: bool
    methods: dict[tuple[str, int | None], Method] = field(init=False)

    def __post_init__(self) -> None:
        self.methods = {(own.name, part): own.method(part) for own in self.candidates for part in own.parts}

    @classmethod
    def of(cls, estimands: Estimands, fits: Sequence[ModelFit], pilot: Sequence[Arguments]) -> Analyst:
        """One that repeats these fits of the real trial."""
        condenses = can_condense(estimands.plan.arguments(), fits)
        return cls(estimands, [own.candidate for own in fits], pilot, condenses)

    def _prepared(self, datasets: Sequence[Arguments]) -> Sequence[Arguments]:
        return list(map(condensed, datasets)) if self.condenses else datasets

    def _of_part(self, part: int | None, datasets: Sequence[Arguments]) -> Sequence[Arguments]:
        return datasets if part is None else [self.estimands.plan.of_arm(part, own) for own in datasets]

    def _context(self, part: int | None, study: Context) -> Context:
        context = Context(level=study.level, effort=study.effort, route=study.route, compiled=study.compiled)
        ids = np.arange(len(self.pilot))
        context.pilot = Batch(ids, self._of_part(part, self._prepared(self.pilot)), ids, context)
        return context

    def _fit_part(
        self, candidate: Candidate, part: int | None, batch: Batch, data: Sequence[Arguments]
    ) -> dict[int, _PartFit | Failure]:
        study = batch.context
        context = study.compiled.once((self, part, study.route), partial(self._context, part, study))
        own = replace(
            batch,
            data=self._of_part(part, data),
            seeds=batch.seeds ^ (part or 0),
            context=context,
            shared_fits=None,
        )
        found: dict[int, _PartFit | Failure] = {}
        for outcome in fit_many(self.methods[candidate.name, part], own):
            if isinstance(outcome, Failure):
                found |= {id_: replace(outcome, ids=np.array([id_])) for id_ in outcome.ids.tolist()}
            elif isinstance(outcome, Draws) and len(outcome):
                found.update(_part_fits(outcome, candidate.variables))
        return found

    def _data(self, batch: Batch, cache: Cache) -> Sequence[Arguments]:
        return cache.once(self, partial(self._prepared, batch.data))

    def _analyse(self, candidate: Candidate, batch: Batch, cache: Cache) -> list[Analysed | Failure]:
        data = self._data(batch, cache)
        by_part = [self._fit_part(candidate, part, batch, data) for part in candidate.parts]

        def joined(id_: int, arguments: Arguments) -> Analysed | Failure:
            outcomes = [own[id_] for own in by_part]
            parts = [own for own in outcomes if isinstance(own, _PartFit)]
            if len(parts) < len(outcomes):
                return next(own for own in outcomes if isinstance(own, Failure))
            law = candidate.law([own.values for own in parts], self.estimands.plan.projection)
            loo = candidate.in_trial_order([own.loo for own in parts], arguments["arm"])
            worst = min(
                (own.columns for own in parts), key=lambda own: (not own["reason"], own.get("ess", 0))
            )
            return Analysed(self.estimands.of(law), loo, worst)

        return list(map(joined, batch.ids.tolist(), data, strict=True))

    def analyse(self, candidate: Candidate, batch: Batch, cache: Cache) -> list[Analysed | Failure]:
        """One model's fit to each trial of a batch, made once."""
        return cache.once(candidate, partial(self._analyse, candidate, batch, cache))

    def compare(self, batch: Batch, cache: Cache) -> list[tuple[dict[str, Analysed], Comparison]]:
        """For each trial: the models that fitted it soundly, and their comparison."""

        def compared(
            arguments: Arguments, *fits: Analysed | Failure
        ) -> tuple[dict[str, Analysed], Comparison]:
            pairs = zip(self.candidates, fits, strict=True)
            sound = {model.name: own for model, own in pairs if isinstance(own, Analysed) and own.is_sound}
            return sound, Comparison({name: own.loo for name, own in sound.items()}, counts_of(arguments))

        by_model = [self.analyse(own, batch, cache) for own in self.candidates]
        return cache.once(
            (self, "compared"), lambda: list(map(compared, self._data(batch, cache), *by_model, strict=True))
        )
