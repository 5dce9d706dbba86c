"""Repairs for the width of a misspecified posterior. None of them removes its bias."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from misspec.analysis.posterior.draws import resample
from misspec.errors import InputError, check_choice, describe
from misspec.inference.information import Information
from misspec.inference.outcomes import Failure, Outcome
from misspec.inference.problem import Draws, Problem
from misspec.studies.methods.method import Method, as_estimator, guarded
from misspec.studies.methods.protocol import Estimator, Offer
from misspec.studies.run.batches import Batch, Cell

WIDTH_ONLY = "It repairs the width of the interval, not the bias"
_BAG_DRAWS = 4000


class OnPointwise(Estimator):
    """A method that works from another's draws and the log-likelihood of each observation."""

    def __init__(self, method: Estimator | Callable[..., Any]) -> None:
        base = as_estimator(method)
        if not isinstance(base, Method):
            raise InputError("This applies to a PyMC factory or a Method, not to a repair or a composite.")
        self.base, self.parts = base, (base,)

    def offer(self, name: str, cell: Cell, wanted: Mapping[str, Any]) -> Offer:
        offer = self.base.offer(name, cell, wanted)
        if not offer.error and self.base.require_pointwise(name, cell).discrete:
            raise InputError(f"Method {name!r} needs continuous parameters.")
        return offer

    @abstractmethod
    def rework(self, draws: Draws, level: float) -> Iterator[Outcome]: ...

    def fit(self, batch: Batch) -> Iterator[Outcome]:
        for outcome in self.base.shared_fit(batch):
            yield from (
                self.rework(outcome, batch.cell.design.level) if isinstance(outcome, Draws) else [outcome]
            )


def informed(draws: Draws) -> tuple[dict[int, Information], list[Failure]]:
    """The information at each place that has it, and a failure for each of the others."""
    found, failures = {}, []
    for place in range(len(draws.rows)):
        try:
            found[place] = Information.of(draws, place)
        except ValueError as error:
            failures.append(Failure(draws.positions[[place]], describe(error)))
    return found, failures


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    """A power of the positive part of a symmetric matrix."""
    values, axes = np.linalg.eigh(matrix)
    return (axes * np.maximum(values, 0) ** exponent) @ axes.T


class _Sandwich(OnPointwise):
    def describe(self) -> str:
        return f"{self.base.describe()} Draws are rescaled to the sandwich covariance. {WIDTH_ONLY}."

    def rework(self, draws: Draws, level: float) -> Iterator[Outcome]:
        found, failures = informed(draws)
        yield from failures
        if not found:
            return
        # The prior's share of the curvature is kept, so a parameter that the data say little about keeps its
        # width.
        stretches = [
            i.factor @ _power(i.variability + _power(i.prior_curvature, 1), 0.5) @ np.linalg.inv(i.factor)
            for i in found.values()
        ]
        centres, before = [i.centre for i in found.values()], draws.take(np.array(list(found)))

        def moved(place: int, points: np.ndarray) -> np.ndarray:
            return centres[place] + (points - centres[place]) @ stretches[place].T

        def redraw(place: int, rng: np.random.Generator) -> tuple[np.ndarray, dict[str, np.ndarray]]:
            points, stats = before.chains(place)
            return moved(place, points), stats

        points = np.array([moved(place, own) for place, own in enumerate(before.points)])
        yield Draws(before.problem, before.rows, points, before.weights, redraw, **before.columns)


def _refit(
    method: Method, problem: Problem, rows: np.ndarray, weights: list[np.ndarray], seeds: np.ndarray
) -> Iterator[Outcome]:
    """Fit data sets again with weights on their observations. Positions count along `rows`."""
    template, again = problem.template.weighted, problem.take(rows)
    datasets = [[*data, own] for data, own in zip(again.datasets, weights, strict=True)]
    again = replace(again, template=template, datasets=datasets, seeds=seeds, positions=np.arange(len(rows)))
    for first in range(0, len(rows), template.capacity):
        yield from guarded(method.sampler, again.take(again.rows[first : first + template.capacity]))


class _Tempered(OnPointwise):
    def describe(self) -> str:
        return f"{self.base.describe()} Its likelihood is raised to a power set from the data. {WIDTH_ONLY}."

    def rework(self, draws: Draws, level: float) -> Iterator[Outcome]:
        found, failures = informed(draws)
        yield from failures
        places, rates = np.array(list(found), int), np.array([1 / i.ratio for i in found.values()])
        weights = [np.full(len(i.scores), rate) for i, rate in zip(found.values(), rates, strict=True)]
        for outcome in _refit(
            self.base, draws.problem, draws.rows[places], weights, draws.problem.seeds[draws.rows[places]]
        ):
            own = places[outcome.positions]
            if isinstance(outcome, Draws):
                reason = np.where(
                    draws.columns["reason"][own] == "",
                    outcome.columns["reason"],
                    draws.columns["reason"][own],
                )
                columns = outcome.columns | {"learning_rate": rates[outcome.positions], "reason": reason}
                yield Draws(
                    draws.problem, draws.rows[own], outcome.points, outcome.weights, outcome.redraw, **columns
                )
            else:
                yield Failure(draws.positions[own], getattr(outcome, "reason", ""))


class _BayesBag(OnPointwise):
    def __init__(self, method: Estimator | Callable[..., Any], resamples: int) -> None:
        super().__init__(method)
        self.resamples = resamples

    def describe(self) -> str:
        return (
            f"{self.base.describe()} Its posteriors on {self.resamples} bootstrap samples are pooled. "
            f"{WIDTH_ONLY}."
        )

    def rework(self, draws: Draws, level: float) -> Iterator[Outcome]:
        problem, each = draws.problem, max(_BAG_DRAWS // self.resamples, 8)
        for place, row in enumerate(draws.rows):
            rng = problem.rng(row, 2)
            count = problem.pointwise(draws.points[place : place + 1, :1], np.array([row])).shape[2]
            weights = list(rng.multinomial(count, np.full(count, 1 / count), self.resamples).astype(float))
            offsets, seeds = rng.random(self.resamples), rng.integers(2**62, size=self.resamples)
            bag, reasons = np.full((self.resamples, each, problem.dimension), np.nan), []
            for outcome in _refit(self.base, problem, np.full(self.resamples, row), weights, seeds):
                if isinstance(outcome, Draws):
                    reasons += list(filter(None, outcome.columns["reason"]))
                    for position, points, own in zip(
                        outcome.positions, outcome.points, outcome.weights, strict=True
                    ):
                        bag[position] = points[resample(own, each, offsets[position])]
                else:
                    reasons.append(getattr(outcome, "reason", ""))
            reason = f"in a bootstrap sample, {reasons[0]}" if reasons else ""
            # The bootstrap's own noise, not the number of draws, limits the precision.
            yield Draws(
                problem,
                np.array([row]),
                bag.reshape(1, -1, problem.dimension),
                sampler="bayesbag",
                ess=self.resamples,
                reason=reason,
            )


def robust(
    method: Estimator | Callable[..., Any],
    how: Literal["sandwich", "bayesbag", "tempered"],
    resamples: int = 50,
) -> Estimator:
    """A factory's posterior with its width repaired. It stays centred on the pseudo-true value, bias and all.

    "sandwich" rescales the draws to the sandwich covariance. "tempered" raises the likelihood to the power
    that matches it on average. "bayesbag" pools the posteriors of `resamples` bootstrap samples, and errs
    wide.
    """
    check_choice("repair", how, ("sandwich", "bayesbag", "tempered"))
    if resamples < 10:
        raise InputError("BayesBag needs at least 10 resamples.")
    return (
        _BayesBag(method, resamples)
        if how == "bayesbag"
        else _Sandwich(method)
        if how == "sandwich"
        else _Tempered(method)
    )
