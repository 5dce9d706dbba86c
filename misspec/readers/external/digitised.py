"""Reading a published survival curve as a digitiser gives it, and its numbers at risk."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from misspec.errors import InputError, listing, reading
from misspec.readers.external.columns import arms_of, check_counts, column, whole_rows
from misspec.readers.sources import Source, read_table
from misspec.readers.table import UserTable
from misspec.readers.tally import Tally

_TIME = ["time", "t", "x", "days", "weeks", "months", "years"]
_SLIP = 0.03  # of an axis: how far a digitiser's click may stray


def _read(
    source: Source, second: Sequence[str], encoding: str, decimal: str | None, are_fractions: bool = False
) -> tuple[UserTable, Tally, np.ndarray, np.ndarray]:
    table = read_table(source, ["time", second[0]], encoding, decimal=decimal)
    tally = Tally(table)
    first, name = column(table, _TIME), column(table, second)
    read = table.fractions if are_fractions else table.numbers
    time, values = whole_rows([(first, table.numbers(first)), (name, read(name))], tally)
    tally.summary()
    return table, tally, time, values


def _with_arms(table: UserTable, tally: Tally, **columns: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(columns).assign(arm=arms_of(table, tally))[tally.used]


def read_curve(source: Source, encoding: str = "utf-8", decimal: str | None = None) -> pd.DataFrame:
    """`time`, `survival` as a share, and `arm`, in order of time."""
    with reading("the curve"):
        table, tally, time, survival = _read(
            source, ["survival", "surv", "s", "y"], encoding, decimal, are_fractions=True
        )
        if np.median(survival[tally.used]) > 1 + _SLIP:
            survival = survival / 100
        tally.refuse(
            abs(survival - 0.5) > 0.5 + _SLIP, "Survival is out of range", "Give it from 0 to 1, or 0 to 100."
        )
        tally.refuse(
            time < -_SLIP * time[tally.used].max(), "The time is negative", "Check the axes' calibration."
        )
        curve = _with_arms(table, tally, time=np.maximum(time, 0), survival=np.clip(survival, 0, 1))
        curve = curve.sort_values(["time", "survival"], ascending=[True, False])
        # A click on a long drop may land a little early, so a rise counts from what was clearly before it.
        rise = np.zeros(len(table))
        for _, own in curve.groupby("arm"):
            earlier = np.searchsorted(own["time"], own["time"] - _SLIP / 3 * own["time"].max())
            rise[own.index] = own["survival"] - np.minimum.accumulate([1, *own["survival"]])[earlier]
        tally.refuse(
            rise > _SLIP,
            f"Survival rises by over {_SLIP}",
            "Remove stray points, and give survival, not incidence. For several curves, add a column `arm`.",
        )
    return curve


def read_at_risk(source: Source, encoding: str = "utf-8", decimal: str | None = None) -> pd.DataFrame:
    """`time`, `at_risk` and `arm`, in order of time."""
    with reading("the numbers at risk"):
        table, tally, time, at_risk = _read(
            source, ["at_risk", "n_risk", "n", "number at risk"], encoding, decimal
        )
        check_counts("at_risk", at_risk, tally)
        counts = _with_arms(table, tally, time=time, at_risk=at_risk).drop_duplicates().sort_values("time")
        changes = counts.groupby("arm")[["time", "at_risk"]].diff().reindex(range(len(table)))
        tally.refuse(
            (changes["time"] == 0).to_numpy(), "A time is repeated", "For several arms, add a column `arm`."
        )
        tally.refuse(
            (changes["at_risk"] > 0).to_numpy(), "The number at risk rises", "Check it against the figure."
        )
        first = counts.groupby("arm").first()
        if len(late := first.index[(first["time"] != 0) | (first["at_risk"] == 0)]):
            whose = f" Its arms are {listing(map(repr, first.index))}." if late[0] else ""
            raise InputError(f"An arm's first row must give its number of patients, at time 0.{whose}")
    return counts
