"""Which cells can bear a finding, and how methods are ranked fairly."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from misspec.analysis.performance.rows import has_numbers
from misspec.analysis.performance.scores import Scores
from misspec.analysis.performance.table import performance
from misspec.errors import counted

CLEAR = 3.0
"""In Monte Carlo SEs. A study has many cells, and some would pass two by chance."""
OVERTURNED = "the failed fits could overturn it"


def doubts(cells: pd.DataFrame, verdict: Callable[[pd.Series], pd.Series]) -> pd.Series:
    """Why each row of `Scores.evidence` cannot bear a finding, or "" if it can.

    `verdict` turns values into what would be said of them. It must never return to an earlier answer as
    the value grows, since it is tried only at the two ends of the value's reach.
    """
    overturned = verdict(cells["least_value"]) != verdict(cells["most_value"])
    return cells["caveat"].mask((cells["caveat"] == "") & overturned & cells["value"].notna(), OVERTURNED)


def clear_sign(cells: pd.DataFrame) -> Callable[[pd.Series], pd.Series]:
    """The verdict on a bias: 1 or -1 if it is clearly away from zero, and otherwise 0."""
    return lambda value: np.sign(value).where(value.abs() > CLEAR * cells["mcse"], 0)


def per_cent(row: Mapping[str, Any], of: str = "") -> str:
    """A row of `performance` that is a share, for a sentence: `94.3% (Monte Carlo SE 0.7%)`."""
    return f"{row['value']:z.1%}{of} (Monte Carlo SE {row['mcse']:.1%})"


def withheld(subject: str, reasons: pd.Series) -> Iterator[str]:
    """A sentence to stand in the place of a finding, if any cell has a reason for doubt."""
    counts = reasons[reasons != ""].value_counts()
    if len(counts):
        why = "; ".join(f"{reason} in {count:,}" for reason, count in counts.items())
        if len(counts) == 1:
            why = counts.index[0]
        where = f" in {counts.sum():,} of {counted(len(reasons), 'case')}" if len(reasons) > 1 else ""
        yield f"No finding is made on {subject}{where}: {why}."


def shared_rmse(result: Scores, cells: pd.DataFrame) -> pd.DataFrame:
    """The RMSE of some cells, on the replicates that all of them answered in each scenario.

    A method that skips the hard data sets would otherwise look the best. `cells` are rows of `performance`.
    """
    contest: Sequence[str] = [*result.scenario_names, "estimand"]
    keys = [*contest, "method"]
    estimates = result.estimates
    answered = (
        has_numbers(estimates) & estimates["mean"].notna() & estimates["estimand"].isin(cells["estimand"])
    )
    rows = estimates.loc[answered, [*keys, "replicate", "status", "truth", "mean"]]
    rows = rows.merge(cells[keys].drop_duplicates(), on=keys)
    entrants = rows.groupby(list(contest), dropna=False)["method"].transform("nunique")
    present = rows.groupby([*contest, "replicate"], dropna=False)["method"].transform("size")
    return performance(rows[present == entrants], result.scenario_names, "rmse")
