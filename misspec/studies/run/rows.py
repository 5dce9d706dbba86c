"""One method's summaries for a batch, as rows of the table of estimates."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

from misspec.analysis.performance.measures import MEASURES
from misspec.analysis.performance.table import LEFT_OUT, REACH_COLUMNS, RESULT_COLUMNS
from misspec.errors import describe
from misspec.inference.posterior.outcomes import Failure
from misspec.studies.estimands import Target
from misspec.studies.run.simulation import Replicates
from misspec.studies.run.summaries import Summaries
from misspec.studies.scenarios import Scenario
from misspec.studies.scoring import Scoring

KEY_COLUMNS = ("replicate", "method", "estimand")
FIXED_COLUMNS = (
    *("truth", "mean", "median", "sd", "lower", "upper", "covered", "ess", "status", "reason"),
    *("gaps", "rejects", "sampler"),
)
_SUMMARY_COLUMNS = (
    "mode",
    "prob_nonnull",
    "shortest_lower",
    "shortest_upper",
    "probability",
    "decision",
    "rank",
    "chosen_arm",
)
_FIT_COLUMNS = (
    "escalated",
    "rhat",
    "autocorrelation",
    "acceptance",
    "divergences",
    "chosen",
    "learning_rate",
    "stopped_at",
    "stopped_for",
    "peak_probability",
)
OPTIONAL_COLUMNS = (*_SUMMARY_COLUMNS, *_FIT_COLUMNS, "warning", "traceback")
_MEASURE_COLUMNS = (*RESULT_COLUMNS, *REACH_COLUMNS, "point", "against", "subgroup", "comparator")
RESERVED_NAMES = (
    *(*KEY_COLUMNS, *FIXED_COLUMNS, *_SUMMARY_COLUMNS, *_FIT_COLUMNS),
    *(*_MEASURE_COLUMNS, "seconds", "fits", *LEFT_OUT, "warning", "traceback"),
)
"""What a scenario may not be called."""
DATA_COLUMN = "data fingerprint"

_OF_THE_FIT = ("ess", "reason", "sampler", "warning", *_FIT_COLUMNS)
_TEXT = ("status", "reason", "gaps", "sampler")
_FLAGS = ("covered", "rejects", "decision")


class Rows:
    """Columns of the shape (replicate, element of an estimand), filled in as the outcomes arrive."""

    def __init__(
        self,
        scenario: Scenario,
        replicates: Replicates,
        targets: Sequence[Target],
        scoring: Scoring,
        always_decides: bool,
    ) -> None:
        self._scenario = scenario
        self._numbers = np.sort(np.array([*replicates.data, *replicates.dropped], np.int64))
        self._elements = [element for target in targets for element in target.elements]
        ends = np.cumsum([0, *(len(target.elements) for target in targets)])
        self._spans = {target.name: slice(*ends[i : i + 2]) for i, target in enumerate(targets)}
        self._shape = len(self._numbers), len(self._elements)
        self._has_rule = np.array(
            [always_decides or (t.decides and bool(scoring.rule_of(e))) for t in targets for e in t.elements]
        )
        self._columns: dict[str, np.ndarray] = {}
        for name in FIXED_COLUMNS:
            self._column(name, name in _TEXT)
        self._bad_truths: list[Failure] = []
        self._truths = {  # a chosen arm's is known only once there is a fit
            target.name: np.full((len(self._numbers), len(target.arms)), np.nan)
            if target.arms
            else self._columns["truth"][:, self._spans[target.name]]
            for target in targets
        }
        for target in targets:
            self._read_truths(target, replicates)
        for failure in replicates.dropped.values():
            self._mark(failure, "dropped")

    def _rows(self, ids: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._numbers, ids)

    def _column(self, name: str, text: bool = False) -> np.ndarray:
        if name not in self._columns:
            self._columns[name] = np.full(self._shape, "", object) if text else np.full(self._shape, np.nan)
        elif text and self._columns[name].dtype != object:  # an output that is a number for some replicates
            numbers = self._columns[name]
            self._columns[name] = np.where(np.isnan(numbers), "", numbers.astype(str)).astype(object)
        return self._columns[name]

    def _read_truths(self, target: Target, replicates: Replicates) -> None:
        truths = self._truths[target.name]
        rows = self._rows(np.array(list(replicates.truths))).tolist()
        for row, (number, values) in zip(rows, replicates.truths.items(), strict=True):
            value = values.get(target.name)
            try:
                if isinstance(value, float | int) and not target.shape:
                    truths[row, 0] = value
                elif value is not None:
                    truths[row] = target.read(value)
            except (TypeError, ValueError, OverflowError) as error:
                reason = f"the true value {target.name!r} could not be read: {describe(error)}"
                self._bad_truths.append(Failure(np.array([number]), reason))

    def truths(self, target: Target, ids: np.ndarray) -> np.ndarray:
        return self._truths[target.name][self._rows(ids)]

    def _clear(self, rows: np.ndarray) -> None:
        for name, values in self._columns.items():
            if name != "truth":
                values[rows] = "" if values.dtype == object else np.nan

    def _mark(self, failure: Failure, status: str) -> None:
        rows = self._rows(failure.ids)
        self._clear(rows)
        self._columns["status"][rows] = status
        self._columns["reason"][rows] = failure.reason
        if failure.traceback:
            self._column("traceback", text=True)[rows] = failure.traceback

    def _put(self, name: str, where: tuple, values: np.ndarray) -> None:
        column = self._column(name, values.dtype == object)
        column[where] = values.astype(str) if column.dtype == object != values.dtype else values

    def _free_name(self, output: str, allowed: Collection[str] = ()) -> str:
        taken = (*RESERVED_NAMES, *MEASURES, *self._scenario.labels, "scenario")
        return f"{output}_output" if output in taken and output not in allowed else output

    def add(self, outcome: Summaries | Failure) -> None:
        """Write some replicates' rows, over any that they had."""
        if isinstance(outcome, Failure):
            self._mark(outcome, "failed")
            return
        rows = self._rows(outcome.ids)
        self._clear(rows)
        for name, values in outcome.columns.items():
            self._put(self._free_name(name, _OF_THE_FIT), (rows,), values[:, None])
        for name, values in outcome.outputs.items():
            self._put(self._free_name(name), (rows,), values[:, None])
        for target, cells in outcome.cells.items():
            where = rows, self._spans[target]
            for name, values in cells.items():
                if name == "reason":  # the estimand's own goes before the fit's
                    values = np.where(values == "", self._columns[name][where], values)
                self._put(name, where, values)

    def _settle_status(self) -> None:
        columns = self._columns
        for failure in self._bad_truths:
            self._mark(failure, "failed")
        is_open = columns["status"] == ""
        has_numbers = ~np.isnan(columns["mean"]) | ~(np.isnan(columns["lower"]) | np.isnan(columns["upper"]))
        has_reason = columns["reason"] != ""
        columns["reason"][is_open & ~has_numbers & ~has_reason] = "the estimate is not a number"
        columns["status"][is_open] = "ok"
        columns["status"][is_open & has_reason] = "unreliable"
        columns["status"][is_open & ~has_numbers] = "failed"
        if self._has_rule.any():
            # A trial with no answer makes no decision.
            decision = self._column("decision")
            is_silent = np.isnan(decision) | ~has_numbers
            decision[is_silent & self._has_rule & (columns["status"] != "dropped")] = 0

    def table(self, method: str) -> pa.Table:
        self._settle_status()
        count, width = self._shape
        table = {
            "scenario": _coded([self._scenario.key], np.zeros(count * width)),
            "replicate": np.repeat(self._numbers, width),
            "method": _coded([method], np.zeros(count * width)),
            "estimand": _coded([e.label for e in self._elements], np.tile(np.arange(width), count)),
        }
        for name, values in self._columns.items():
            if values.dtype == object:
                table[name] = pa.array(values.ravel(), pa.string()).dictionary_encode()
            elif name in _FLAGS:
                table[name] = pa.array(values.ravel() == 1, mask=np.isnan(values).ravel())
            else:
                table[name] = values.ravel()
        return pa.table(table)


def _coded(texts: Sequence[str], codes: np.ndarray) -> pa.Array:
    return pa.DictionaryArray.from_arrays(codes.astype(np.int32), pa.array(texts, pa.string()))


def joined(tables: Sequence[pa.Table]) -> pa.Table:
    """Tables one after another. An output that is text in any of them becomes text in all."""
    texts = {field.name for table in tables for field in table.schema if pa.types.is_dictionary(field.type)}

    def with_texts(table: pa.Table) -> pa.Table:
        for place, field in enumerate(table.schema):
            if field.name in texts and pa.types.is_floating(field.type):
                numbers = table[place].to_numpy()
                text = pa.array(np.where(np.isnan(numbers), "", numbers.astype(str)))
                table = table.set_column(place, field.name, text.dictionary_encode())
        return table

    return pa.concat_tables(list(map(with_texts, tables)), promote_options="default")
