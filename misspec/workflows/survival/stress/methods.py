"""Each answer that `fit` gives, as a method of a study: every model, the best by LOO, and the two pools."""

from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from misspec.analysis.posterior.draws import WeightedDraws
from misspec.analysis.posterior.marginals import Marginals, Summary
from misspec.analysis.posterior.sets import IntervalKind
from misspec.analysis.wording import in_words
from misspec.inference.batch import Batch, Context
from misspec.inference.cache import Cache
from misspec.inference.posterior.outcomes import Failure, Fits, Outcome
from misspec.studies.methods.fitting import fit_many
from misspec.studies.methods.method import Method
from misspec.studies.methods.protocol import BaseMethod, Estimable
from misspec.workflows.survival.candidates import Candidate, Values
from misspec.workflows.survival.comparison import OVERALL, STACKED, enveloped, in_turn
from misspec.workflows.survival.stress.analyst import DRAWS, Analysed, Analyst

BEST = "best by LOO"
_RULES = {
    BEST: "Whichever of {} has the best leave-one-out score.",
    STACKED: "A mixture of the posteriors of {}, with leave-one-out stacking weights.",
    OVERALL: "An equal mixture of those of {} that are not rejected. Its interval spans all of theirs.",
}


def _evenly_weighted(draws: Sequence[np.ndarray]) -> WeightedDraws:
    return WeightedDraws.by_element(np.array(draws), np.full((len(draws), DRAWS), 1 / DRAWS))


class _Enveloped(WeightedDraws):
    """Pooled draws for each trial, whose intervals span those of that trial's members."""

    def __init__(self, pooled: WeightedDraws, members: Sequence[Sequence[np.ndarray]]) -> None:
        super().__init__(pooled.values, pooled.weights)
        self._members = members

    def summary(self, level: float, kind: IntervalKind) -> Summary:
        by_trial = [_evenly_weighted(own).summary(level, "shortest").sets for own in self._members]
        ends = [
            np.reshape([sets.lower, sets.upper], (2, len(own), -1))
            for sets, own in zip(by_trial, self._members, strict=True)
        ]
        return enveloped(super().summary(level, "shortest"), ends)


@dataclass
class _Answer:
    """One trial's draws. `members` are those that its interval spans, and `joint` is a lone joint model."""

    draws: Values
    columns: Mapping[str, Any]
    members: Sequence[Values] = ()
    joint: Method | None = None


class _Answers(Fits):
    def __init__(self, batch: Batch, answers: Sequence[_Answer]) -> None:
        columns = pd.DataFrame([own.columns for own in answers])
        super().__init__(batch.ids, {name: own.tolist() for name, own in columns.items()})
        self._batch = batch
        self._answers = answers

    def _keep(self, places: np.ndarray) -> None:
        self._batch = self._batch.take(places)
        self._answers = [self._answers[place] for place in places]

    @property
    def names(self) -> list[str]:
        return list(self._answers[0].draws)

    def _marginal(self, name: str) -> Marginals:
        pooled = _evenly_weighted([own.draws[name] for own in self._answers])
        members = [[member[name] for member in own.members] for own in self._answers]
        return _Enveloped(pooled, members) if all(members) else pooled

    def marginals(self, names: Sequence[str]) -> dict[str, Marginals]:
        return {name: self._marginal(name) for name in names}

    def as_draws(self) -> Fits:
        """A joint model's fit to the trial's own rows, for a replay."""
        joint = self._answers[0].joint
        refitted = list(fit_many(joint, self._batch)) if joint else []
        return next((own for own in refitted if isinstance(own, Fits)), self)


class _FromAnalyst(BaseMethod):
    """The analyst's parts see other data than the study's, so they are not asked about its scenarios."""

    def __init__(self, analyst: Analyst) -> None:
        self.analyst = analyst
        self.parts = list(analyst.methods.values())

    @abstractmethod
    def answers(self, batch: Batch, cache: Cache) -> Sequence[_Answer | Failure]: ...

    def fit(self, batch: Batch) -> Iterator[Outcome]:
        found = self.answers(batch, Cache() if batch.shared_fits is None else batch.shared_fits)
        yield from (own for own in found if isinstance(own, Failure))
        if answers := {place: own for place, own in enumerate(found) if isinstance(own, _Answer)}:
            yield _Answers(batch.take(list(answers)), list(answers.values()))

    def estimable(self, name: str, context: Context) -> Estimable:
        coords: dict[str, Any] = self.analyst.estimands.coords
        return Estimable(list(coords), {own: tuple(map(len, axes)) for own, axes in coords.items()}, coords)

    def takes(self, settings: Collection[str]) -> set[str]:
        return set()

    def behaviour(self, context: Context) -> None:
        return

    def notes(self, context: Context) -> list[str]:
        return []


class _Model(_FromAnalyst):
    def __init__(self, analyst: Analyst, candidate: Candidate) -> None:
        super().__init__(analyst)
        self._candidate = candidate
        self.joint = None
        if not candidate.is_apart:  # it can then be replayed, and has pseudo-true values
            estimands = {name: partial(self._estimand, name) for name in analyst.estimands.coords}
            self.joint = candidate.method(None, estimands)
            self.parts = [self.joint]

    def _estimand(self, name: str, draws: Values) -> np.ndarray:
        estimands = self.analyst.estimands
        return estimands.of(self._candidate.law([draws], estimands.plan.projection))[name]

    def describe(self) -> str:
        return self._candidate.model.description + (
            ", fitted to each arm apart." if self._candidate.is_apart else "."
        )

    def answers(self, batch: Batch, cache: Cache) -> list[_Answer | Failure]:
        return [
            own if isinstance(own, Failure) else _Answer(own.draws, own.columns, joint=self.joint)
            for own in self.analyst.analyse(self._candidate, batch, cache)
        ]


def _mixed(shares: Mapping[str, float], sound: Mapping[str, Analysed]) -> dict[str, np.ndarray]:
    members = [sound[name].draws for name in shares]
    turns = in_turn(list(shares.values()), DRAWS)
    return {name: np.array([own[name] for own in members])[turns, np.arange(DRAWS)] for name in members[0]}


class _Pool(_FromAnalyst):
    def __init__(self, analyst: Analyst, rule: str, models: Mapping[str, _Model]) -> None:
        super().__init__(analyst)
        self._rule = rule
        self._models = models

    def describe(self) -> str:
        return _RULES[self._rule].format(in_words(list(self._models)))

    def answers(self, batch: Batch, cache: Cache) -> list[_Answer | Failure]:
        found: list[_Answer | Failure] = []
        for id_, (sound, compared) in zip(batch.ids, self.analyst.compare(batch, cache), strict=True):
            if not sound:
                found.append(Failure(np.array([id_]), "none of its models had a reliable fit"))
            elif self._rule == BEST:
                best = sound[compared.best]
                columns = {**best.columns, "chosen": compared.best}
                found.append(_Answer(best.draws, columns, joint=self._models[compared.best].joint))
            else:
                shares = compared.shares(self._rule)
                members = [sound[name].draws for name in shares] if self._rule == OVERALL else []
                chosen = compared.best if members else max(shares, key=shares.__getitem__)
                columns = {"sampler": "pooling" if members else "stacking", "chosen": chosen}
                found.append(_Answer(_mixed(shares, sound), columns, members))
        return found


def methods_of(analyst: Analyst) -> dict[str, BaseMethod]:
    models = {own.name: _Model(analyst, own) for own in analyst.candidates}
    pools = {rule: _Pool(analyst, rule, models) for rule in _RULES if len(models) > 1}
    return {**models, **pools}
