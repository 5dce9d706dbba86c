"""From fits to numbers: each estimand's summary, and how it stands to the truth, the null and the rule."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from misspec.analysis.posterior.draws import WeightedDraws
from misspec.analysis.posterior.marginals import Marginals, Summary
from misspec.inference.posterior.outcomes import Fits
from misspec.studies.estimands import Target
from misspec.studies.scoring import Rule, Scoring

_CLOSE = 3.0  # Monte Carlo SEs from a rule's probability
_FINE = 0.06  # of the tail that a rule leaves. At 50% power, this error reverses under 1% of decisions.
_CELLS = 2**22  # draws of estimands that are summarised at once


@dataclass
class Summaries:
    """`cells` have the shape (data set, element), and `columns` and `outputs` one value for each id."""

    ids: np.ndarray
    columns: dict[str, np.ndarray]
    outputs: dict[str, np.ndarray]
    cells: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)
    """By the name of the true value, and then by column."""
    too_close: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """The ids whose decisions might change with more effort."""
    unsteady: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """The ids that a little more effort might make sound."""


class _Rules:
    """The rules of several elements, as arrays that are NaN where there is none."""

    def __init__(self, rules: Sequence[Rule | None], repeats: int) -> None:
        numbers = [(r.floor, r.ceiling, r.probability) if r else (np.nan,) * 3 for r in rules]
        self.floor, self.ceiling, self.needed = np.tile(np.transpose(numbers), repeats)

    def probability(self, marginals: Marginals) -> np.ndarray:
        has_floor, has_ceiling = np.isfinite(self.floor), np.isfinite(self.ceiling)
        above = np.where(has_floor, marginals.mass(np.where(has_floor, self.floor, 0))[1], 1)
        below = np.where(has_ceiling, marginals.mass(np.where(has_ceiling, self.ceiling, 0))[0], 1)
        return np.where(np.isnan(self.needed), np.nan, np.maximum(above + below - 1, 0))

    def decision(self, probability: np.ndarray, summary: Summary, level: float) -> np.ndarray:
        """From the probability, or from limits alone where they are the rule's own."""
        sets, tail = summary.sets, (1 + level) / 2
        by_limits = np.isnan(probability) & ~np.isnan(self.needed) & ~np.isnan(sets.lower)
        is_one_sided = np.isinf(self.floor) | np.isinf(self.ceiling)
        if (by_limits & ~(is_one_sided & np.isclose(self.needed, tail, rtol=1e-9))).any():
            raise ValueError(
                f"limits at {level:g} decide only a one-sided rule at {tail:g}. For any other, return "
                "draws or a SciPy distribution, such as stats.norm(estimate, se)"
            )
        passes = (sets.lower > self.floor) | np.isinf(self.floor)
        passes &= (sets.upper < self.ceiling) | np.isinf(self.ceiling)
        return np.where(by_limits, passes, np.where(np.isnan(probability), np.nan, probability > self.needed))

    def too_close(self, probability: np.ndarray, draws: WeightedDraws, ess: np.ndarray) -> np.ndarray:
        tail = np.minimum(self.needed, 1 - self.needed)
        # A chain's draws count for less than their number, and the nodes of a quadrature for more.
        independent = 1 / np.vecdot(draws.weights, draws.weights)
        error = draws.mass_error(self.floor, self.ceiling) * np.sqrt(
            independent / np.fmin(ess, independent**1.5)
        )
        return (np.abs(probability - self.needed) < _CLOSE * error) & (error > _FINE * tail)


@dataclass
class Summariser:
    """`truths` gives a target's true values as (data set, element), and `ties` a uniform for each id."""

    scoring: Scoring
    targets: Sequence[Target]
    truths: Callable[[Target, np.ndarray], np.ndarray]
    ties: Callable[[np.ndarray], np.ndarray]

    def __call__(self, fits: Fits) -> Iterator[Summaries]:
        # Memory must not grow with the batch times the draws times the estimands.
        draws = np.shape(getattr(fits, "weights", [[1]]))[1]
        step = max(1, _CELLS // (draws * sum(len(target.elements) for target in self.targets)))
        if len(fits) <= step:
            yield self._summarise(fits)
        else:
            yield from (self._summarise(fits.take(slice(i, i + step))) for i in range(0, len(fits), step))

    def _summarise(self, fits: Fits) -> Summaries:
        names = [target.name for target in self.targets]
        found = Summaries(fits.ids, fits.columns, fits.outputs(names))
        marginals = fits.marginals(names)
        for target in self.targets:
            if target.name in marginals:
                self._add(found, fits, target, marginals[target.name])
        return found

    def _true_values(
        self, fits: Fits, target: Target, places: np.ndarray
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """In the order of the marginals, and the columns that a chosen arm adds."""
        truths = self.truths(target, fits.ids)
        if bool(target.arms) != (target.name in fits.arms):
            raise ValueError(f"an arm of {target.name!r} is chosen for some data sets, and not for others")
        if not target.arms:
            return truths[:, places].ravel(), {}
        chosen = list(map(target.place_of_arm, fits.arms[target.name]))
        truth = truths[np.arange(len(chosen)), chosen]
        labels = np.array([", ".join(arm.coords) for arm in target.arms], object)
        return truth, {"truth": truth, "chosen_arm": labels[chosen]}

    def _add(self, found: Summaries, fits: Fits, target: Target, marginals: Marginals) -> None:
        scoring, count = self.scoring, len(fits)
        places = target.places(fits.labels.get(target.name, ()))
        elements = [target.elements[place] for place in places]
        truth, arms = self._true_values(fits, target, places)
        summary = marginals.summary(scoring.level, scoring.interval)
        if len(summary.mean) != len(truth):
            raise ValueError(f"{target.name!r} changed its shape between replicates")
        sets = summary.sets
        has_set = ~(np.isnan(sets.lower) | np.isnan(sets.upper))
        nulls = np.tile(list(map(scoring.null_of, elements)), count)
        values = summary.extras | {
            "mean": summary.mean,
            "median": summary.median,
            "sd": summary.sd,
            "lower": sets.lower,
            "upper": sets.upper,
            "covered": np.where(has_set & ~np.isnan(truth), sets.contain(truth), np.nan),
            "rejects": np.where(has_set, ~sets.contain(nulls), np.nan),
        }
        values |= arms
        if sets.gaps.size:
            values["gaps"] = sets.gap_text()
        if summary.reasons is not None:
            values["reason"] = summary.reasons.astype(object)
        if fits.refinable and summary.wants_points is not None:
            is_unsteady = summary.wants_points.reshape(count, -1).any(axis=1)
            found.unsteady = np.union1d(found.unsteady, fits.ids[is_unsteady])
        if any(own := list(map(scoring.rule_of, elements))):
            rules = _Rules(own, count)
            values["probability"] = probability = rules.probability(marginals)
            values["decision"] = rules.decision(probability, summary, scoring.level)
            if fits.refinable and isinstance(marginals, WeightedDraws):
                ess = np.repeat(fits.columns.get("ess", np.full(count, np.nan)), len(elements))
                is_close = rules.too_close(probability, marginals, ess).reshape(count, -1).any(axis=1)
                found.too_close = np.union1d(found.too_close, fits.ids[is_close])
        if scoring.ranks:
            below, above = marginals.mass(truth)
            ties = np.repeat(self.ties(fits.ids), len(elements))
            values["rank"] = below + ties * np.maximum(1 - below - above, 0)
        order = np.argsort(places)
        found.cells[target.name] = {
            name: value.reshape(count, -1)[:, order] for name, value in values.items()
        }
