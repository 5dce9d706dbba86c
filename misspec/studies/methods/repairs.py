"""Repairs for the width of a misspecified posterior. None of them removes its bias."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd

from misspec.analysis.posterior.weights import resample
from misspec.errors import InputError, check_choice, check_count, check_kind
from misspec.inference.batch import Batch, Context
from misspec.inference.derivatives import sandwich_root
from misspec.inference.isolation import attempt
from misspec.inference.posterior.draws import Draws
from misspec.inference.posterior.information import Information
from misspec.inference.posterior.outcomes import Failure, Outcome
from misspec.studies.methods.fitting import fit_many
from misspec.studies.methods.method import Method, as_method
from misspec.studies.methods.protocol import BaseMethod, Estimable, Estimator, MethodLike

_WIDTH_ONLY = "It repairs the width of the interval, not the bias"
_BAG_DRAWS = 4000


class _OnPointwise(BaseMethod):
    """A method that works from another's draws and the log-likelihood of each subject."""

    def __init__(self, method: MethodLike, cluster: str | None = None) -> None:
        base = as_method(method)
        if not isinstance(base, Method):
            raise InputError("This applies to a PyMC factory or a Method, not to a repair or a composite.")
        self.base = base
        self.parts = (base,)
        self.cluster = cluster

    def _described(self, how: str) -> str:
        units = f" Its independent units are the clusters in {self.cluster}." if self.cluster else ""
        return f"{self.base.describe()} {how}{units} {_WIDTH_ONLY}.".lstrip()

    def _labels(self, data: Mapping[str, Any]) -> Any:
        """Each subject's cluster, which is an array of the data or a column of a DataFrame among them."""
        holders = [data, *(own for own in data.values() if isinstance(own, pd.DataFrame))]
        check_choice("cluster", self.cluster, [name for holder in holders for name in holder])
        return next(holder[str(self.cluster)] for holder in holders if self.cluster in holder)

    def _units(self, draws: Draws) -> np.ndarray:
        """For one data set: the number of each subject's cluster, or else of the subject itself."""
        subjects = draws.problem.pointwise(draws.points[:, :1], draws.rows).shape[2]
        if not self.cluster:
            return np.arange(subjects)
        codes = pd.factorize(np.ravel(self._labels(draws.problem.batch.data[draws.rows[0]])))[0]
        if len(codes) != subjects or len(draws.problem.subject_groups) > 1 or codes.min() < 0:
            raise ValueError(
                f"{self.cluster!r} must have a label for each of the likelihood's {subjects} rows, in one "
                f"order. It has {(codes >= 0).sum()}"
            )
        return codes

    def estimable(self, name: str, context: Context) -> Estimable:
        found = self.base.estimable(name, context)
        if self.cluster and len(context.pilot):
            self._labels(context.pilot.data[0])
        if not found.error and self.base.bayesian(name, context).require_pointwise(name).discrete:
            raise InputError(f"Method {name!r} needs continuous parameters.")
        return found

    @abstractmethod
    def rework(self, draws: Draws) -> Iterator[Outcome]: ...

    def fit(self, batch: Batch) -> Iterator[Outcome]:
        for outcome in fit_many(self.base, batch):
            if isinstance(outcome, Failure):
                yield outcome
            elif isinstance(outcome, Draws):
                yield from self.rework(outcome)
            else:
                yield Failure(outcome.ids, "this needs a sampler that gives draws")


class _OnInformation(_OnPointwise):
    @abstractmethod
    def use(self, draws: Draws, information: list[Information]) -> Iterator[Outcome]: ...

    def rework(self, draws: Draws) -> Iterator[Outcome]:
        def information_of(one: Draws) -> Information:
            return Information.of(one, self._units(one) if self.cluster else None)

        found = [attempt(partial(information_of, one), one.ids[0]) for one in draws.each()]
        yield from (one for one in found if isinstance(one, Failure))
        if information := [one for one in found if isinstance(one, Information)]:
            yield from self.use(draws.take([isinstance(one, Information) for one in found]), information)


def _root(matrix: np.ndarray) -> np.ndarray:
    """The symmetric root of the positive part of a symmetric matrix."""
    values, axes = np.linalg.eigh(matrix)
    return (axes * np.sqrt(np.maximum(values, 0))) @ axes.T


def _stretch(information: Information) -> np.ndarray:
    """The map about the mean that gives the posterior the sandwich covariance."""
    # The prior keeps its share, so a parameter that the data say little about keeps its width.
    scores = np.vstack([information.unbiased_scores, _root(information.prior_curvature)])
    root = sandwich_root(np.eye(scores.shape[1]), scores)
    return information.factor @ _root(root @ root.T) @ np.linalg.inv(information.factor)


class _Sandwich(_OnInformation):
    def describe(self) -> str:
        return self._described("Draws are rescaled to the sandwich covariance.")

    def use(self, draws: Draws, information: list[Information]) -> Iterator[Outcome]:
        centres = np.array([own.centre for own in information])[:, None]
        stretches = np.array(list(map(_stretch, information)))
        yield draws.moved(lambda points, at: centres[at] + (points - centres[at]) @ stretches[at].mT)


class _Tempered(_OnInformation):
    def describe(self) -> str:
        return self._described("Its likelihood is raised to a power set from the data.")

    def use(self, draws: Draws, information: list[Information]) -> Iterator[Outcome]:
        rates = np.array([1 / own.ratio for own in information])
        weights = [np.full(own.subjects, 1 / own.ratio) for own in information]
        places = {id_: place for place, id_ in enumerate(draws.ids.tolist())}
        for outcome in fit_many(self.base, replace(draws.problem.batch.take(draws.rows), weights=weights)):
            if isinstance(outcome, Draws):
                own = [places[id_] for id_ in outcome.ids.tolist()]
                tempered = outcome.of(draws.problem, draws.rows[own]).with_outputs(learning_rate=rates[own])
                yield tempered.doubted(draws.columns["reason"][own])
            else:
                yield outcome


class _BayesBag(_OnPointwise):
    def __init__(self, method: MethodLike, resamples: int, cluster: str | None) -> None:
        super().__init__(method, cluster)
        self.resamples = resamples

    def describe(self) -> str:
        return self._described(f"Its posteriors on {self.resamples} bootstrap samples are pooled.")

    def rework(self, draws: Draws) -> Iterator[Outcome]:
        return map(self._bagged, draws.each())

    def _bagged(self, draws: Draws) -> Draws:
        problem, count = draws.problem, self.resamples
        each = max(_BAG_DRAWS * problem.effort // count, 8)
        rng = problem.rng(draws.rows[0], 2)
        units = self._units(draws)
        size = units.max() + 1
        weights = rng.multinomial(size, np.full(size, 1 / size), count).astype(float)[:, units]
        offsets = rng.random(count)
        copies = problem.batch.take(np.repeat(draws.rows, count))
        seeds = rng.integers(2**62, size=count)
        samples = replace(copies, ids=np.arange(count), seeds=seeds, weights=list(weights))
        bag = np.full((count, each, problem.dimension), np.nan)
        reasons = []
        for outcome in fit_many(self.base, samples):
            if isinstance(outcome, Failure):
                reasons.append(outcome.reason)
            elif isinstance(outcome, Draws):
                reasons += filter(None, outcome.columns["reason"])
                for id_, points, own in zip(outcome.ids, outcome.points, outcome.weights, strict=True):
                    bag[id_] = points[resample(own, each, offsets[id_])]
        reason = f"in a bootstrap sample, {reasons[0]}" if reasons else ""
        pooled = bag.reshape(1, -1, problem.dimension)
        # The bootstrap's own noise, not the number of draws, limits the precision.
        return Draws(problem, draws.rows, pooled, sampler="bayesbag", ess=count, reason=reason)


def robust(
    method: MethodLike,
    how: Literal["sandwich", "bayesbag", "tempered"],
    resamples: int = 50,
    *,
    cluster: str | None = None,
) -> Estimator:
    """A factory's posterior with its width repaired. It stays centred on the pseudo-true value, bias and all.

    "sandwich" rescales the draws to the sandwich covariance. "tempered" raises the likelihood to the power
    that matches it on average. "bayesbag" pools the posteriors of `resamples` bootstrap samples, and errs
    wide.

    If subjects are alike within clusters, `cluster` names the array of their labels, which the factory need
    not take. It takes some dozens of clusters.
    """
    check_choice("repair", how, ("sandwich", "bayesbag", "tempered"))
    check_count("BayesBag's resamples", resamples, 10, 100_000)
    check_kind("The cluster", cluster, str | None, "the name of an array of the data")
    if how == "bayesbag":
        return _BayesBag(method, resamples, cluster)
    return (_Sandwich if how == "sandwich" else _Tempered)(method, cluster)
