"""From fits to numbers: each estimand's summary, and how it stands to the truth, the null and the rule."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from misspec.analysis.performance.estimand import Estimand
from misspec.analysis.posterior.marginals import Marginals, Summary
from misspec.definitions.rules import Design
from misspec.inference.posterior.outcomes import Fits
from misspec.studies.estimands import Target
from misspec.studies.scoring import Scoring
from misspec.studies.verdicts import verdicts_of

_CELLS = 2**20  # draws of estimands that are summarised at once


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


@dataclass
class Summariser:
    """`truths` gives a target's true values as (data set, element), and `ties` a uniform for each id."""

    scoring: Scoring
    targets: Sequence[Target]
    truths: Callable[[Target, np.ndarray], np.ndarray]
    ties: Callable[[np.ndarray], np.ndarray]
    design: Design | None = None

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

    def _decisions(
        self,
        found: Summaries,
        fits: Fits,
        elements: Sequence[Estimand],
        marginals: Marginals,
        summary: Summary,
    ) -> dict[str, np.ndarray]:
        """By the study's rules or, for a trial that looks, by those that stopped it."""
        own, columns = list(map(self.scoring.rule_of, elements)), {}
        if self.design:
            stopping = {name for conditions in self.design.success for name, _ in conditions}
            own = [
                None if {e.name, e.label} & stopping else rule for e, rule in zip(elements, own, strict=True)
            ]
            columns["decision"] = np.repeat(fits.columns["stopped_for"] == "success", len(own)).astype(float)
        if any(own):
            verdicts = verdicts_of(fits, marginals, own, lambda: summary, self.scoring.level)
            has_rule = np.tile(list(map(bool, own)), len(fits))
            decision = np.where(has_rule, verdicts.decision.ravel(), columns.get("decision", np.nan))
            columns = {"probability": verdicts.probability.ravel(), "decision": decision}
            found.too_close = np.union1d(found.too_close, fits.ids[verdicts.is_close])
        return columns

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
        values |= self._decisions(found, fits, elements, marginals, summary)
        if scoring.ranks:
            below, above = marginals.mass(truth)
            ties = np.repeat(self.ties(fits.ids), len(elements))
            values["rank"] = below + ties * np.maximum(1 - below - above, 0)
        order = np.argsort(places)
        found.cells[target.name] = {
            name: value.reshape(count, -1)[:, order] for name, value in values.items()
        }
