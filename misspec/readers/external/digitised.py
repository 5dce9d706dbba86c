"""Reading a published survival curve as a digitiser gives it, and its numbers at risk."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from misspec.errors import InputError, listing, reading
from misspec.readers.external.columns import arms_of, check_counts, column, find_column, whole_rows
from misspec.readers.sources import Source, read_table
from misspec.readers.table import UserTable
from misspec.readers.tally import Tally

_TIME = ["time", "t", "x", "days", "weeks", "months", "years"]
_TIME_WORDS = [name for name in _TIME if len(name) > 1]  # a single letter may be an arm, and not a header
_SURVIVAL = ["survival", "surv", "s", "y"]
_AT_RISK = [
    "at_risk",
    "n_risk",
    "n",
    *(f"{who} at risk" for who in ("number", "numbers", "no", "n", "patients")),
]
_SLIP = 0.03  # of an axis: how far a digitiser's click may stray


def _read(table: UserTable, name: str, are_fractions: bool = False) -> tuple[Tally, np.ndarray, np.ndarray]:
    """The times, and the numbers in one more column."""
    tally, first = Tally(table), column(table, _TIME)
    read = table.fractions if are_fractions else table.numbers
    time, values = whole_rows([(first, table.numbers(first)), (name, read(name))], tally)
    tally.summary()
    return tally, time, values


def _with_arms(table: UserTable, tally: Tally, **columns: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(columns).assign(arm=arms_of(table, tally))[tally.used]


def read_curve(source: Source, encoding: str = "utf-8", decimal: str | None = None) -> pd.DataFrame:
    """`time`, `survival` as a share, and `arm`, in order of time."""
    with reading("the curve"):
        table = read_table(source, [*_TIME_WORDS, _SURVIVAL[0]], encoding, decimal=decimal)
        tally, time, survival = _read(table, column(table, _SURVIVAL), are_fractions=True)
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


def _counts_in(table: UserTable, name: str) -> pd.DataFrame:
    tally, time, at_risk = _read(table, name)
    check_counts(name, at_risk, tally)
    counts = _with_arms(table, tally, time=time, at_risk=at_risk).drop_duplicates().sort_values("time")
    changes = counts.groupby("arm")[["time", "at_risk"]].diff().reindex(range(len(table)))
    tally.refuse(
        (changes["time"] == 0).to_numpy(), "A time is repeated", "For several arms, add a column `arm`."
    )
    tally.refuse(
        (changes["at_risk"] > 0).to_numpy(), "The number at risk rises", "Check it against the figure."
    )
    return counts


def read_at_risk(
    source: Source, arms: Sequence[str] = (), encoding: str = "utf-8", decimal: str | None = None
) -> pd.DataFrame:
    """`time`, `at_risk` and `arm`, in order of time. The table may have a column for each of the `arms`."""
    with reading("the numbers at risk"):
        table = read_table(source, [*_TIME_WORDS, *_AT_RISK[:2]], encoding, decimal=decimal)
        own = {arm: name for arm in arms if arm and (name := table.find([arm]))}
        if own and len(own) == len(arms) and not find_column(table, _AT_RISK):
            counts = pd.concat([_counts_in(table, name).assign(arm=arm) for arm, name in own.items()])
        else:
            counts = _counts_in(table, column(table, _AT_RISK))
        first = counts.groupby("arm").first()
        if len(late := first.index[(first["time"] != 0) | (first["at_risk"] == 0)]):
            whose = f" Its arms are {listing(map(repr, first.index))}." if late[0] else ""
            raise InputError(f"An arm's first row must give its number of patients, at time 0.{whose}")
    return counts
