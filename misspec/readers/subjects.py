"""Which rows are the subjects of an analysis, and what is known of them beside their outcomes."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from misspec.errors import InputError, as_list, check_choice, check_number, listing
from misspec.readers.events import code_of
from misspec.readers.files import plain
from misspec.readers.table import UserTable
from misspec.readers.tally import Tally

_IDENTIFIERS = ("USUBJID", "SUBJID", "patient_id", "subject_id", "patient", "subject", "id")
_ANALYSIS_COLUMNS = r"param.*|parqual|parcat\d*|[a-z]{0,2}eval(id)?|assessor|reviewer|endpoint|etype"
_MOST_CHOICES = 8
_SEXES = dict.fromkeys(["m", "male", "males", "man", "men"], 1.0)
_SEXES |= dict.fromkeys(["f", "female", "females", "woman", "women"], 0.0)


def choose_endpoint(table: UserTable, endpoint: str | None, tally: Tally) -> list[str]:
    """An ADaM table has a row for each subject and endpoint."""
    if not table.find(["PARAMCD"]) and endpoint is None:
        return []
    codes = table.text("PARAMCD").to_pandas().str.upper()
    endpoints = list(codes[tally.used].dropna().unique())
    if endpoint is None and len(endpoints) > 1:
        raise InputError(
            f"Column 'PARAMCD' has several endpoints: {listing(endpoints)}. Choose one with --endpoint "
            "(endpoint= in Python)."
        )
    if endpoint is None:
        return []
    check_choice("endpoint", endpoint.upper(), endpoints)
    tally.leave_out((codes != endpoint.upper()).to_numpy(), "for other endpoints")
    return [f"The endpoint is {endpoint.upper()}."]


def _has_value(table: UserTable, name: str, values: Any) -> np.ndarray:
    text = table.text(name).to_pandas()
    codes = {written: code_of(written) for written in text.dropna().unique()}
    wanted = list(map(code_of, as_list(values)))
    if absent := [
        own for own, code in zip(as_list(values), wanted, strict=True) if code not in codes.values()
    ]:
        raise InputError(
            f"Column {table.name(name)!r} has no value {listing(absent)}. It has {listing(codes)}."
        )
    return text.map(codes).isin(wanted).to_numpy()


def choose_rows(table: UserTable, where: Mapping[str, Any], tally: Tally) -> None:
    for name, values in where.items():
        tally.leave_out(
            ~_has_value(table, name, values), f"whose {table.name(name)} is not {listing(as_list(values))}"
        )


def check_one_row_each(table: UserTable, tally: Tally) -> None:
    """Refuse a subject who would count twice. Only USUBJID must be unique: other names need a cause."""
    if not (identifier := table.find(_IDENTIFIERS)):
        return
    rows = np.flatnonzero(tally.used)
    subjects = table.text(identifier, rows).to_pandas()
    if not (repeated := subjects.duplicated() & subjects.notna()).any():
        return
    is_sure = plain(identifier) == "usubjid"
    names = [name for name in table.names if name and table.names.count(name) == 1]
    likely = [name for name in names if re.fullmatch(_ANALYSIS_COLUMNS, plain(name))]
    problem = f"Column {identifier!r} has {subjects[repeated].iloc[0]!r} in several rows"
    by_variety = sorted(names, key=lambda name: len(table.text(name, rows).unique())) if is_sure else []
    for name in [*likely, *by_variety]:
        values = table.text(name, rows).to_pandas()
        if (
            values.nunique() <= _MOST_CHOICES
            and not pd.concat([subjects, values], axis=1).dropna().duplicated().any()
        ):
            raise InputError(
                f"{problem}, one for each {name}: {listing(values.dropna().unique())}. Choose which with "
                f"--where '{name}=VALUE' (where= in Python)."
            )
    if is_sure:
        raise InputError(
            f"{problem}. Remove the repeats, or choose rows with --where COL=VALUE (where= in Python)."
        )


def read_weights(table: UserTable, name: str, tally: Tally) -> np.ndarray:
    name, weights = table.name(name), table.numbers(name)
    tally.leave_out(np.isnan(weights), f"with no {name}")
    tally.refuse(
        (weights < 0) | np.isinf(weights),
        f"Column {name!r} is negative or infinite",
        "A weight is 0 or more.",
    )
    tally.leave_out(weights == 0, "with a weight of 0")
    return weights


def _as_number(value: Any) -> Any:
    return float(value) if isinstance(value, str) and re.fullmatch(r"-?\d*\.?\d+", value) else value


def read_ages(table: UserTable, age: float | str, tally: Tally) -> tuple[np.ndarray, str | None]:
    """Each row's age, from a number or a column, and the column if it is one."""
    if not isinstance(age := _as_number(age), str):
        check_number("The age", age, 0, 130)
        return np.full(len(table), float(age)), None
    ages = table.numbers(age)
    tally.leave_out(np.isnan(ages), f"with no {table.name(age)}")
    return ages, table.name(age)


def as_male(text: pd.Series) -> pd.Series:
    """1 for a word that means male, 0 for female, and NaN for any other."""
    return text.str.lower().str.rstrip(".").map(_SEXES).astype(float)


def read_sexes(table: UserTable, male: float | str | None, tally: Tally) -> tuple[np.ndarray, str | None]:
    """Each row's chance of being male, from a share, from "COL=VALUE" or from the table's own words."""
    name = table.find(["sex", "gender"])
    if male is None and name is None:
        male = 0.5
    if male is not None and not isinstance(male := _as_number(male), str):
        check_number("The share of men", male, 0, 1)
        return np.full(len(table), float(male)), None
    value = ""
    if male is not None:
        name, _, value = map(str.strip, male.partition("="))
    name = table.name(str(name))
    text = table.text(name).to_pandas()
    tally.leave_out(text.isna().to_numpy(), f"with no {name}")
    found = _has_value(table, name, value).astype(float) if value else as_male(text).to_numpy()
    if np.isnan(found[tally.used]).any():
        raise InputError(
            f"The life table gives the sexes apart, and column {name!r} has "
            f"{listing(text.dropna().unique(), 8)}. Say which is male with --male '{name}=VALUE', or give "
            "the share of men (male= in Python)."
        )
    return found, name
