"""The rows of a table of estimates as arrays, and which of them count in each measure."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from misspec.analysis.performance.measures import (
    MEASURES,
    Replicates,
    Score,
    average,
    needs,
    own_score,
    proportion,
    relative_precision,
)
from misspec.analysis.posterior.sets import Sets
from misspec.errors import InputError

LEFT_OUT = ("unreliable", "failed", "dropped")
"""The statuses other than ok, each of which is counted beside every measure."""
STATUSES = ("ok", *LEFT_OUT)
"""From best to worst."""
WITH_NUMBERS = ("ok", "unreliable")
type OwnMeasures = Mapping[str, Callable[[pd.DataFrame], Any]]
_FLAGS = ("rejects", "decision", "futility")
_OF_THE_DATA = ("truth", "centre", "significant")


def _numbers(estimates: pd.DataFrame, name: str) -> np.ndarray:
    if name not in estimates:
        return np.full(len(estimates), np.nan)
    try:
        return estimates[name].to_numpy(float, na_value=np.nan)
    except TypeError, ValueError:
        raise InputError(f"The column {name!r} must hold numbers.") from None


def has_numbers(estimates: pd.DataFrame) -> pd.Series:
    """Whether each row's fit gave an answer, reliable or not."""
    if "status" not in estimates:
        return pd.Series(True, index=estimates.index)
    return estimates["status"].isin(WITH_NUMBERS)


def sets_of(estimates: pd.DataFrame) -> Sets:
    """The credible set in each row of a table of estimates."""
    lower, upper = _numbers(estimates, "lower"), _numbers(estimates, "upper")
    return (
        Sets.from_text(lower, upper, estimates["gaps"])
        if "gaps" in estimates
        else Sets.intervals(lower, upper)
    )


class ScoredRows:
    """Any group of a table's rows, given by position, can be scored on any measure."""

    def __init__(
        self,
        estimates: pd.DataFrame,
        point: str,
        outputs: Sequence[str],
        nulls: Mapping[str, float],
        own: OwnMeasures,
    ) -> None:
        status = estimates.get("status", pd.Series("ok", index=estimates.index))
        self.status = {name: (status == name).to_numpy(bool, na_value=False) for name in STATUSES}
        self._estimates, self._own = estimates, own
        self.replicate = estimates["replicate"].to_numpy()
        self._answered = self.status["ok"] | self.status["unreliable"]
        self._sets = sets_of(estimates)
        has_limits = ~np.isnan(self._sets.lower) & ~np.isnan(self._sets.upper)
        self._values = {name: _numbers(estimates, name) for name in ("truth", "sd", "rejects", "decision")}
        self._values["estimate"] = _numbers(estimates, point)
        causes = estimates.get("stopped_for", pd.Series(np.nan, estimates.index))
        self._values["futility"] = np.where(
            np.isnan(_numbers(estimates, "stopped_at")), np.nan, causes == "futility"
        )
        self._null = np.zeros(len(estimates))
        for label, null in nulls.items():
            if null:
                self._null[estimates["estimand"] == label] = null
        if "rejects" not in estimates:
            self._values["rejects"] = np.where(has_limits, ~self._sets.contain(self._null), np.nan)
        self._has = {name: ~np.isnan(values) for name, values in self._values.items()} | {
            "limits": has_limits
        }
        self._has["rejects"] &= has_limits | ("lower" not in estimates)
        self._says_yes = {name: self._answered & (self._values[name] == 1) for name in _FLAGS}
        self._has["significant"] = self._says_yes["rejects"]
        self._outputs = {name: _numbers(estimates, name) for name in outputs}
        self._flag_outputs = [name for name in outputs if pd.api.types.is_bool_dtype(estimates[name])]

    def applies(self, measure: str, rows: np.ndarray) -> bool:
        """Whether a method gives what a measure needs, going by all its rows for an estimand."""
        if measure in self._own:
            return True
        if measure in self._outputs:
            return not np.isnan(self._outputs[measure][rows]).all()
        answered = rows[self._answered[rows]]
        if not len(answered):  # nothing is known of its answers, and its failures must still be seen
            is_ruled = measure == "decision_rate" and bool(self._has["decision"][rows].any())
            return is_ruled or measure not in ("decision_rate", "futility_rate")
        return all(self._has[need][answered].any() for need in needs(measure) if need not in _OF_THE_DATA)

    def counting(self, measure: str, rows: np.ndarray) -> np.ndarray:
        """Those of one cell's rows that count in a measure."""
        if measure in self._own:
            return rows[self._answered[rows]]
        if measure in self._outputs:
            return rows[~np.isnan(self._outputs[measure][rows]) & ~self.status["dropped"][rows]]
        usable = self._answered[rows]
        failed = self.status["failed"][rows]
        if measure in ("decision_rate", "futility_rate"):
            return rows[usable | failed]
        if measure == "rejection_rate":
            return rows[(usable & self._has["rejects"][rows]) | failed]
        for need in needs(measure):
            known = self._has["truth" if need == "centre" else need][rows]
            if need != "centre" or known.any():
                usable &= known
        return rows[usable]

    def _replicates(self, rows: np.ndarray) -> Replicates:
        estimate, truth, sd = (self._values[name][rows] for name in ("estimate", "truth", "sd"))
        rejects, decision, futility = (self._says_yes[name][rows] for name in _FLAGS)
        return Replicates(
            estimate, truth, sd, self._sets.take(rows), rejects, decision, futility, self._null[rows]
        )

    def score(self, measure: str, rows: np.ndarray, partners: np.ndarray | None = None) -> Score:
        """A measure on some rows or, with the rows that are their `partners`, the paired difference."""
        if not len(rows):
            return Score(np.nan, np.empty(0))
        if partners is not None:
            if measure == "relative_precision":
                return relative_precision(self._replicates(rows), self._replicates(partners))
            ours, theirs = self.score(measure, rows), self.score(measure, partners)
            return Score(ours.value - theirs.value, ours.influence - theirs.influence)
        if measure in self._own:
            return own_score(self._own[measure], self._estimates.iloc[rows])
        if measure in self._outputs:
            return (proportion if measure in self._flag_outputs else average)(self._outputs[measure][rows])
        return MEASURES[measure](self._replicates(rows))
