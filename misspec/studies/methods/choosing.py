"""A method that reports only the arm that looks best."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from misspec.analysis.posterior.marginals import Marginals, Subset
from misspec.analysis.selection.best_of_k import BestOfK
from misspec.errors import InputError, check_kind, listing
from misspec.inference.batch import Batch, Context
from misspec.inference.posterior.outcomes import Fits, Outcome
from misspec.studies.methods.method import as_method
from misspec.studies.methods.protocol import BaseMethod, Estimable, Estimator, MethodLike


class _OfTheBest(Fits):
    """Other fits, with one vector cut down to the element whose mean is best."""

    def __init__(self, fits: Fits, name: str, race: BestOfK) -> None:
        super().__init__(fits.ids, fits.columns)
        means = fits.marginals([name])[name].summary(0.5, "equal-tailed").mean.reshape(len(fits), -1)
        self._fits, self._name, self._width = fits, name, means.shape[1]
        self._places = race.passes(np.nan_to_num(means, nan=-race.sign * np.inf)).argmax(axis=1)
        labels = np.array(fits.labels.get(name) or range(self._width), object)
        self.labels, self.refinable = fits.labels, fits.refinable
        self.arms = {**fits.arms, name: labels[self._places]}

    def _keep(self, places: np.ndarray) -> None:
        self._fits, self._places = self._fits.take(places), self._places[places]

    @property
    def names(self) -> Sequence[str]:
        return self._fits.names

    def marginals(self, names: Sequence[str]) -> dict[str, Marginals]:
        found = self._fits.marginals(names)
        if self._name in found:
            rows = self._width * np.arange(len(self)) + self._places
            found[self._name] = Subset(found[self._name], rows, self._width * len(self))
        return found

    def outputs(self, estimands: Collection[str]) -> dict[str, np.ndarray]:
        return self._fits.outputs(estimands)

    def as_draws(self) -> Fits:
        return self._fits.as_draws()


class _PickArm(BaseMethod):
    def __init__(self, method: MethodLike, estimand: str, race: BestOfK) -> None:
        self.parts = [as_method(method)]
        self.estimand, self.race = estimand, race

    def describe(self) -> str:
        choice = f"It reports the {self.estimand} with the {self.race.best} estimate."
        return f"{self.parts[0].describe()} {choice}".lstrip()

    def estimable(self, name: str, context: Context) -> Estimable:
        found = self.parts[0].estimable(name, context)
        if not found.error and (self.estimand not in found.shapes or self.estimand in found.chosen):
            offered = listing(own for own in found.shapes if own not in found.chosen)
            raise InputError(
                f"Method {name!r} picks an arm of {self.estimand!r}, but it estimates {offered}."
            )
        return replace(found, chosen=[*found.chosen, self.estimand])

    def fit(self, batch: Batch) -> Iterator[Outcome]:
        for outcome in self.parts[0].outcomes(batch):
            if isinstance(outcome, Fits) and len(outcome) and self.estimand in outcome.names:
                yield _OfTheBest(outcome, self.estimand, self.race)
            else:
                yield outcome


def pick_arm(method: MethodLike, estimand: str, best: str = "highest") -> Estimator:
    """A method that is scored on the one element of `estimand` whose estimate is highest, or lowest.

    Its rows have the estimand `name[chosen]`, that arm's true value, and its label in `chosen_arm`.
    """
    check_kind("The estimand", estimand, str, "the name of a vector")
    return _PickArm(method, estimand, BestOfK(best))
