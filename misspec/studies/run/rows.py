"""One method's answers for a batch, as rows of the table of estimates."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from misspec.analysis.posterior.marginals import Marginals
from misspec.errors import InputError, describe
from misspec.inference.outcomes import Failure, Outcome, Posterior
from misspec.inference.problem import Draws
from misspec.studies.estimands import Target
from misspec.studies.run.batches import Batch
from misspec.studies.scoring import Rule

KEY_COLUMNS = ("replicate", "method", "estimand")
FIXED_COLUMNS = (
    *("truth", "mean", "median", "sd", "lower", "upper", "covered", "ess", "status", "reason"),
    *("gaps", "rejects", "sampler"),
)
OPTIONAL_COLUMNS = (
    *("mode", "prob_nonnull", "shortest_lower", "shortest_upper", "probability", "decision", "rank"),
    *("escalated", "rhat", "autocorrelation", "acceptance", "divergences", "chosen", "learning_rate"),
)
_TEXT = ("status", "reason", "gaps", "sampler")
_FLAGS = ("covered", "rejects", "decision")


def _setting(settings: Mapping[str, Any], estimand: Target, places: np.ndarray, default: Any) -> list[Any]:
    return [settings.get(estimand.labels[place], settings.get(estimand.name, default)) for place in places]


def _probability(marginals: Marginals, rules: Sequence[Rule | None]) -> np.ndarray:
    floors = np.array([rule.above if rule and rule.above is not None else -np.inf for rule in rules])
    ceilings = np.array([rule.below if rule and rule.below is not None else np.inf for rule in rules])
    above = np.where(np.isinf(floors), 1, marginals.mass(floors)[1])
    below = np.where(np.isinf(ceilings), 1, marginals.mass(ceilings)[0])
    return np.where([rule is not None for rule in rules], np.maximum(above + below - 1, 0), np.nan)


class Rows:
    """Columns of the shape (replicate, element of an estimand), filled in as the outcomes arrive."""

    def __init__(self, batch: Batch, layout: Sequence[Target]) -> None:
        self._batch, self._layout, self._design = batch, layout, batch.cell.design
        self._labels = [text for estimand in layout for text in estimand.labels]
        ends = np.cumsum([0, *(len(estimand.labels) for estimand in layout)])
        self._firsts = {estimand.name: first for estimand, first in zip(layout, ends, strict=False)}
        self._shape = (len(batch) + len(batch.dropped), len(self._labels))
        self._columns: dict[str, np.ndarray] = {}
        for name in FIXED_COLUMNS:
            self._column(name, name in _TEXT)
        self._misshapen = np.zeros(len(batch), bool)
        self._columns["truth"][: len(batch)] = np.hstack([self._truths(estimand) for estimand in layout])

    def _column(self, name: str, text: bool = False) -> np.ndarray:
        if name not in self._columns:
            self._columns[name] = np.full(self._shape, "", object) if text else np.full(self._shape, np.nan)
        return self._columns[name]

    def _truths(self, estimand: Target) -> np.ndarray:
        truths = np.full((len(self._batch), len(estimand.labels)), np.nan)
        for row, values in enumerate(self._batch.truths):
            value = values.get(estimand.name)
            if isinstance(value, float | int) and not estimand.shape:
                truths[row, 0] = value
            elif value is not None:
                array = estimand.read(value)
                truths[row] = array if len(array) == truths.shape[1] else np.nan
                self._misshapen[row] |= len(array) != truths.shape[1]
        return truths

    def add(self, outcome: Outcome) -> None:
        if isinstance(outcome, Failure):
            self._mark(outcome.positions, "failed", outcome.reason)
            return
        try:
            self._summarise(outcome)
        except InputError:
            raise
        except Exception as error:  # an estimand's function is the user's code
            if isinstance(outcome, Draws) and len(outcome.rows) > 1:
                for half in np.array_split(np.arange(len(outcome.rows)), 2):
                    self.add(outcome.take(half))
            else:
                self._mark(outcome.positions, "failed", describe(error))

    def _mark(self, where: Any, status: str, reason: Any) -> None:
        self._columns["status"][where], self._columns["reason"][where] = status, reason

    def _summarise(self, posterior: Posterior) -> None:
        rows, design = posterior.positions, self._design
        answers, found = [], posterior.marginals(list(self._firsts))
        for estimand in self._layout:
            marginals, places = found[estimand.name], estimand.places(posterior.labels.get(estimand.name, ()))
            cells = np.ix_(rows, self._firsts[estimand.name] + places)
            summary, truth = (
                marginals.summary(design.level, design.interval),
                self._columns["truth"][cells].ravel(),
            )
            if len(summary.mean) != len(truth):
                raise ValueError(f"{estimand.name!r} changed its shape between replicates")
            sets = summary.sets
            values = summary.extras | {
                "mean": summary.mean,
                "median": summary.median,
                "sd": summary.sd,
                "lower": sets.lower,
                "upper": sets.upper,
                "covered": np.where(np.isnan(truth), np.nan, sets.contain(truth)),
                "rejects": ~sets.contain(np.tile(_setting(design.nulls, estimand, places, 0.0), len(rows))),
            }
            if sets.gaps.size:
                values["gaps"] = sets.gap_text()
            if any(rules := _setting(design.decisions, estimand, places, None) * len(rows)):
                values["probability"] = probability = _probability(marginals, rules)
                needed = np.array([rule.probability if rule else np.nan for rule in rules])
                values["decision"] = np.where(np.isnan(needed), np.nan, probability > needed)
            if design.ranks:
                below, above = marginals.mass(truth)
                tie_break = np.repeat(self._batch.seeds[rows] / 2.0**63, len(estimand.labels))
                values["rank"] = below + tie_break * np.maximum(1 - below - above, 0)
            answers.append((cells, values))
        for cells, values in answers:
            for column, value in values.items():
                self._column(column)[cells] = value.reshape(len(rows), -1)
        status = np.where(posterior.columns["reason"] == "", "ok", "unreliable").astype(object)
        for column, value in (posterior.columns | {"status": status}).items():
            self._column(column, value.dtype == object)[rows] = value[:, None]

    def table(self, method: str) -> pa.Table:
        batch, columns = self._batch, self._columns
        undefined = np.isnan(columns["mean"]) | np.isnan(columns["lower"]) | np.isnan(columns["upper"])
        self._mark(undefined & (columns["reason"] == ""), "failed", "the estimate is not a number")
        self._mark(
            np.flatnonzero(self._misshapen), "failed", "a true value changed its shape between replicates"
        )
        self._mark(
            slice(len(batch), None), "dropped", np.array(list(batch.dropped.values()), object)[:, None]
        )
        count, width = self._shape
        table = {
            "scenario": _coded([batch.cell.scenario.key], np.zeros(count * width)),
            "replicate": np.repeat(np.array([*batch.replicates, *batch.dropped], np.int64), width),
            "method": _coded([method], np.zeros(count * width)),
            "estimand": _coded(self._labels, np.tile(np.arange(width), count)),
        }
        for name, values in columns.items():
            if values.dtype == object:
                table[name] = pa.array(values.ravel(), pa.string()).dictionary_encode()
            elif name in _FLAGS:
                table[name] = pa.array(values.ravel() == 1, mask=(np.isnan(values) | undefined).ravel())
            else:
                table[name] = values.ravel()
        return pa.table(table)


def _coded(texts: Sequence[str], codes: np.ndarray) -> pa.Array:
    return pa.DictionaryArray.from_arrays(codes.astype(np.int32), pa.array(texts, pa.string()))


def tabulate(batch: Batch, method: str, layout: Sequence[Target], outcomes: Iterable[Outcome]) -> pa.Table:
    rows = Rows(batch, layout)
    for outcome in outcomes:
        rows.add(outcome)
    return rows.table(method)
