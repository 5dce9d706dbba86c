"""Small tables whose columns have fixed names."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from misspec.errors import InputError, listing
from misspec.readers.covariates import spelt_alike
from misspec.readers.table import UserTable
from misspec.readers.tally import Tally

MOST_ROWS = 100_000


def find_column(table: UserTable, names: Sequence[str]) -> str | None:
    """The column that goes by one of some names, with any separators and any unit in brackets."""

    def essence(name: str) -> str:
        return "".join(filter(str.isalnum, name.casefold().partition(" (")[0]))

    if len(table) > MOST_ROWS:
        raise InputError(f"There are {len(table):,} rows, and the limit is {MOST_ROWS:,}.")
    for name in names:
        if found := table.find([name, *(own for own in table.names if essence(own) == essence(name))]):
            return found
    return None


def column(table: UserTable, names: Sequence[str]) -> str:
    if found := find_column(table, names):
        return found
    raise InputError(
        f"There is no column {names[0]!r}. Give that name to the one that holds it. The columns are: "
        f"{listing(filter(None, table.names), 40)}."
    )


def whole_rows(columns: Sequence[tuple[str, np.ndarray]], tally: Tally) -> list[np.ndarray]:
    """Named columns of numbers. Rows with none are left out, and rows with only some are refused."""
    numbers = [values for _, values in columns]
    tally.leave_out(np.isnan(numbers).all(axis=0), "with no numbers")
    for name, values in columns:
        tally.refuse(~np.isfinite(values), f"Column {name!r} has no number", "Fill it in, or remove the row.")
    return numbers


def arms_of(table: UserTable, tally: Tally) -> pd.Series:
    """Each row's arm, which is empty if the table has no column for it."""
    if not (name := table.find(["arm", "treat", "treatment", "group", "trt"])):
        return pd.Series("", range(len(table)))
    arms = table.text(name).to_pandas()
    tally.refuse(arms.isna().to_numpy(), f"Column {name!r} is empty", "Name the arm in every row.")
    return spelt_alike(arms, tally.used)


def check_counts(name: str, values: np.ndarray, tally: Tally) -> None:
    tally.refuse(
        (values < 0) | (values % 1 != 0), f"Column {name!r} is not a count", "Give a whole number of people."
    )
