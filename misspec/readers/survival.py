"""Reading survival data, and saying what was understood."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from misspec.errors import InputError, as_list, check_choice, check_kind, listing
from misspec.readers.covariates import Covariates, formula_of, read_covariate
from misspec.readers.events import read_events
from misspec.readers.table import Source, Tally, UserTable, read_table

MOST_ROWS = 2_000_000


@dataclass
class SurvivalData:
    """A censored subject's event lies in (time, upper], or after `time` if `upper` is None or infinite."""

    time: np.ndarray
    event: np.ndarray
    entry: np.ndarray | None
    upper: np.ndarray | None
    covariates: Covariates | None
    understood: list[str]

    def __len__(self) -> int:
        return len(self.time)

    @property
    def arguments(self) -> dict[str, np.ndarray]:
        """The data as a `SurvivalModel` takes them."""
        given = {
            "time": self.time,
            "event": self.event,
            "entry": self.entry,
            "upper": self.upper,
            "x": self.covariates.x if self.covariates else None,
        }
        return {name: value for name, value in given.items() if value is not None}

    @property
    def had_event(self) -> np.ndarray:
        return (self.event > 0) | (False if self.upper is None else np.isfinite(self.upper))

    @property
    def follow_up(self) -> float:
        """The last time at which anything was seen."""
        return float(
            max(
                self.time.max(),
                0 if self.upper is None else self.upper[np.isfinite(self.upper)].max(initial=0),
            )
        )


def _choose_endpoint(table: UserTable, endpoint: str | None, tally: Tally) -> list[str]:
    """An ADaM table has a row for each subject and endpoint."""
    if not table.find(["PARAMCD"]) and endpoint is None:
        return []
    codes = table.text("PARAMCD").to_pandas().str.upper()
    endpoints = list(codes.dropna().unique())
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


def _check_times(times: np.ndarray, column: str, tally: Tally) -> None:
    tally.refuse(
        times < 0,
        f"Column {column!r} is negative",
        "Times count from the start of follow-up: correct them, or leave the cell empty if unknown.",
    )
    tally.refuse(
        np.isinf(times),
        f"Column {column!r} is infinite",
        "Give the last time at which the subject was seen, as censored.",
    )


def read_survival(
    source: Source,
    time: str,
    event: str | None = None,
    *,
    entry: str | None = None,
    upper: str | None = None,
    covariates: str | Sequence[str] | None = None,
    reference: Mapping[str, Any] | None = None,
    event_value: Any = None,
    endpoint: str | None = None,
    **file_options: Any,
) -> SurvivalData:
    """Read a table with a column `event`, or with a column `upper` that closes each subject's interval."""
    if (event is None) == (upper is None):
        raise InputError(
            "Name the event column with --event or, for interval-censored data, the upper ends with "
            "--upper. Not both."
        )
    for option, column in {"time": time, "event": event, "entry": entry, "upper": upper}.items():
        if column is not None or option == "time":
            check_kind(f"`{option}`", column, str, "the name of a column")
    check_kind("`reference`", reference, Mapping | None, "a dict, such as {'stage': 'II'}")
    check_kind("`endpoint`", endpoint, str | None, "a PARAMCD, such as 'OS'")
    if covariates is not None and not isinstance(covariates, str):
        covariates = as_list(covariates)
        for name in covariates:
            check_kind("A covariate", name, str, "the name of a column")
    table = read_table(source, [time, event, entry, upper], **file_options)
    if len(table) > MOST_ROWS:
        raise InputError(f"The table has {len(table):,} rows, and the limit is {MOST_ROWS:,}.")
    tally = Tally(table)
    time = table.name(time)
    said = _choose_endpoint(table, endpoint, tally)
    times = table.numbers(time)
    ends = None
    entries = None
    if upper is not None:
        upper = table.name(upper)
        ends = np.nan_to_num(table.numbers(upper), nan=np.inf, posinf=np.inf)
        times = np.where(np.isnan(times) & np.isfinite(ends), 0, times)
    tally.leave_out(np.isnan(times), f"with no {time}")
    _check_times(times, time, tally)
    if ends is None:
        event = table.name(str(event))
        if event == time:
            raise InputError(f"The time and the event are both column {time!r}.")
        codes = table.text(event).to_pandas()
        tally.leave_out(codes.isna().to_numpy(), f"with no {event}")
        events = np.zeros(len(table))
        tally.summary()  # refuses a table with no usable row before its coding is judged
        events[tally.used], coding = read_events(event, codes[tally.used], event_value)
    else:
        tally.refuse(
            ends < times,
            f"Column {upper!r} is below {time!r}",
            "An interval runs from the last time without the event to the first with it.",
        )
        events = (ends == times).astype(float)
        coding = f"Each event lies after {time!r} and by {upper!r}; an empty {upper!r} is right censoring."
    tally.refuse(
        (times == 0) & (events > 0),
        f"Column {time!r} has an event at time 0",
        "Give it a small positive time, such as half the unit of measurement.",
    )
    if entry is not None:
        entry = table.name(entry)
        entries = table.numbers(entry)
        tally.leave_out(np.isnan(entries), f"with no {entry}")
        _check_times(entries, entry, tally)
        tally.refuse(
            entries > times,
            f"Column {entry!r} is after {time!r}",
            "Both count from the same origin, and entry comes first.",
        )
        said.append(f"Subjects enter late, at {entry!r}.")
    open_ended = True if ends is None else np.isinf(ends) | (events > 0)
    tally.leave_out((times == (0 if entries is None else entries)) & open_ended, "with no time at risk")
    formula, columns = formula_of(table, covariates) if covariates else ("", [])
    levels = {table.name(name): level for name, level in (reference or {}).items()}
    for name in levels:
        check_choice("covariate", name, map(table.name, columns))
    if outcomes := {time, event, upper} & set(map(table.name, columns)):
        raise InputError(f"Column {outcomes.pop()!r} is the outcome, and cannot be a covariate too.")
    frame = pd.DataFrame(
        {name: read_covariate(table, name, tally, levels.get(table.name(name))) for name in columns}
    )
    understood = tally.summary()
    used = tally.used
    design = Covariates.build(formula, frame[used].reset_index(drop=True)) if columns else None
    entries, ends = (None if column is None else column[used] for column in (entries, ends))
    data = SurvivalData(times[used], events[used], entries, ends, design, understood)
    count = int(data.had_event.sum())
    understood.append(
        f"Time is {time!r}. {coding} There are {count:,} events and {len(data) - count:,} censored."
    )
    if design:
        bases = [
            f"{name}={design.frame[name].cat.categories[0]}"
            for name in design.frame.select_dtypes("category")
        ]
        references = f" Reference levels: {listing(bases)}." if bases else ""
        said.append(f"Covariates: {listing(design.names)}.{references}")
    understood += said
    return data
