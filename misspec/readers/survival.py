"""Reading survival data, and saying what was understood."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from misspec.definitions.units import IN_A_YEAR
from misspec.errors import InputError, as_list, check_choice, check_kind, listing
from misspec.readers.covariates import MOST_ARMS, Covariates, formula_of, read_covariate
from misspec.readers.durations import Clock
from misspec.readers.events import read_events
from misspec.readers.sources import Source, read_table
from misspec.readers.subjects import (
    check_one_row_each,
    choose_endpoint,
    choose_rows,
    read_ages,
    read_sexes,
    read_weights,
)
from misspec.readers.table import UserTable
from misspec.readers.tally import Tally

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
    unit: str | None = None
    weights: np.ndarray | None = None
    age: np.ndarray | None = None
    male: np.ndarray | None = None
    age_column: str | None = None
    sex_column: str | None = None

    def __len__(self) -> int:
        return len(self.time)

    @property
    def size(self) -> float:
        """The number of subjects or, with weights, their effective number."""
        return len(self) if self.weights is None else float(self.weights.sum())

    def take(self, rows: np.ndarray) -> SurvivalData:
        names = ("time", "event", "entry", "upper", "weights", "age", "male")
        arrays = {name: own[rows] for name in names if (own := getattr(self, name)) is not None}
        return replace(self, covariates=self.covariates and self.covariates.take(rows), **arrays)

    @cached_property
    def arm(self) -> np.ndarray:
        return self.covariates.arm_of(self.covariates.frame) if self.covariates else np.zeros(len(self), int)

    @cached_property
    def arm_rows(self) -> list[np.ndarray]:
        return [np.flatnonzero(self.arm == arm) for arm in range(self.arm.max() + 1)]

    @property
    def arguments(self) -> dict[str, np.ndarray]:
        """The data as a `SurvivalModel` takes them."""
        given = {
            "time": self.time,
            "event": self.event,
            "entry": self.entry,
            "upper": self.upper,
            "x": self.covariates.x if self.covariates else None,
            "case_weights": self.weights,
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


def _read_outcomes(
    clock: Clock, time: str, event: str | None, upper: str | None, entry: str | None, event_value: Any
) -> tuple[SurvivalData, str]:
    """Every row's outcome, and a sentence on its coding."""
    table, tally = clock.table, clock.tally
    times = clock.times(time)
    ends = None
    entries = None
    if upper is not None:
        ends = np.nan_to_num(clock.times(upper), nan=np.inf, posinf=np.inf)
        times = np.where(np.isnan(times) & np.isfinite(ends), 0, times)
    tally.leave_out(np.isnan(times), f"with no {time}" + (f" or no {clock.start}" if clock.start else ""))
    if clock.start:
        tally.refuse(times < 0, f"Column {time!r} is before {clock.start!r}", "Correct one of them.")
    _check_times(times, time, tally)
    if ends is None:
        if event == time:
            raise InputError(f"The time and the event are both column {time!r}.")
        codes = table.text(str(event)).to_pandas()
        tally.leave_out(codes.isna().to_numpy(), f"with no {event}")
        events = np.zeros(len(table))
        tally.summary()  # refuses a table with no usable row before its coding is judged
        events[tally.used], coding = read_events(str(event), codes[tally.used], event_value)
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
        entries = clock.times(entry)
        tally.leave_out(np.isnan(entries), f"with no {entry}")
        _check_times(entries, entry, tally)
        tally.refuse(
            entries > times,
            f"Column {entry!r} is after {time!r}",
            "Both count from the same origin, and entry comes first.",
        )
    open_ended = True if ends is None else np.isinf(ends) | (events > 0)
    tally.leave_out((times == (0 if entries is None else entries)) & open_ended, "with no time at risk")
    return SurvivalData(times, events, entries, ends, None, [], clock.unit), coding


def _read_covariates(
    table: UserTable,
    tally: Tally,
    covariates: str | Sequence[str] | None,
    by: str | None,
    reference: Mapping[str, Any],
    outcomes: set[str | None],
) -> Covariates | None:
    """Those of the rows that are in use once any with a gap is left out."""
    formula, columns = formula_of(table, covariates) if covariates else ("", [])
    if by and by not in columns:
        formula = " + ".join(filter(None, [formula_of(table, [by])[0], formula]))
        columns = [by, *columns]
    levels = {table.name(name): level for name, level in reference.items()}
    for name in levels:
        check_choice("covariate", name, columns)
    if shared := outcomes & set(columns):
        raise InputError(f"Column {shared.pop()!r} is the outcome, and cannot be a covariate too.")
    if not columns:
        return None
    frame = pd.DataFrame({name: read_covariate(table, name, tally, levels.get(name)) for name in columns})
    tally.summary()
    frame = frame[tally.used].reset_index(drop=True)
    if by and (arms := frame[by].nunique()) > MOST_ARMS:
        raise InputError(
            f"Column {by!r} has {arms:,} values, and at most {MOST_ARMS} arms can be fitted apart."
        )
    return replace(Covariates.build(formula, frame), by=by, referenced=tuple(levels))


def _weighted(data: SurvivalData, weights: np.ndarray, name: str) -> tuple[SurvivalData, str]:
    """Whole numbers count subjects. Others, as from matching, carry only their effective sample size."""
    if (weights % 1 == 0).all():
        if weights.sum() > MOST_ROWS:
            raise InputError(
                f"Column {name!r} counts {weights.sum():,.0f} subjects, and the limit is {MOST_ROWS:,}."
            )
        rows = np.repeat(np.arange(len(data)), weights.astype(int))
        return data.take(rows), f"Each row stands for {name!r} subjects, {len(rows):,} in all."
    scaled = weights * (np.bincount(data.arm, weights) / np.bincount(data.arm, weights**2))[data.arm]
    sizes = listing(f"{size:,.1f}" for size in np.bincount(data.arm, scaled))
    said = f"The weights {name!r} are scaled to each arm's effective sample size: {sizes}."
    return replace(data, weights=scaled), said


def _about(covariates: Covariates) -> str:
    frame = covariates.frame
    bases = [f"{name}={frame[name].cat.categories[0]}" for name in frame.select_dtypes("category")]
    references = f" Reference levels: {listing(bases)}." if bases else ""
    return f"Covariates: {listing(covariates.names)}.{references}"


def read_survival(
    source: Source,
    time: str,
    event: str | None = None,
    *,
    entry: str | None = None,
    upper: str | None = None,
    start: str | None = None,
    unit: str | None = None,
    covariates: str | Sequence[str] | None = None,
    by: str | None = None,
    weights: str | None = None,
    reference: Mapping[str, Any] | None = None,
    event_value: Any = None,
    endpoint: str | None = None,
    where: Mapping[str, Any] | None = None,
    age: float | str | None = None,
    male: float | str | None = None,
    **file_options: Any,
) -> SurvivalData:
    """Read a table with a column `event`, or with a column `upper` that closes each subject's interval.

    With an `age`, the subjects' ages and sexes are read too, for a life table.
    """
    if (event is None) == (upper is None):
        raise InputError(
            "Name the event column with --event or, for interval-censored data, the upper ends with "
            "--upper." + " Not both." * (event is not None)
        )
    named = {
        "time": time,
        "event": event,
        "entry": entry,
        "upper": upper,
        "start": start,
        "by": by,
        "weights": weights,
    }
    for option, column in named.items():
        if column is not None or option == "time":
            check_kind(f"`{option}`", column, str, "the name of a column")
    check_kind("`reference`", reference, Mapping | None, "a dict, such as {'stage': 'II'}")
    check_kind("`where`", where, Mapping | None, "a dict, such as {'ITTFL': 'Y'}")
    check_kind("`endpoint`", endpoint, str | None, "a PARAMCD, such as 'OS'")
    if unit is not None:
        check_choice("unit", unit, IN_A_YEAR)
    if covariates is not None and not isinstance(covariates, str):
        covariates = as_list(covariates)
        for name in covariates:
            check_kind("A covariate", name, str, "the name of a column")
    table = read_table(source, named.values(), **file_options)
    if len(table) > MOST_ROWS:
        raise InputError(f"The table has {len(table):,} rows, and the limit is {MOST_ROWS:,}.")
    time = table.name(time)
    event, entry, upper, by = (name and table.name(name) for name in (event, entry, upper, by))
    tally = Tally(table)
    choose_rows(table, where or {}, tally)
    said = choose_endpoint(table, endpoint, tally)
    clock = Clock.of(table, tally, time, start, unit)
    data, coding = _read_outcomes(clock, time, event, upper, entry, event_value)
    if entry is None:
        check_one_row_each(table, tally)
    else:  # a subject's follow-up may then be split between rows
        said.append(f"Subjects enter late, at {entry!r}.")
    if age is not None:
        data.age, data.age_column = read_ages(table, age, tally)
        data.male, data.sex_column = read_sexes(table, male, tally)
    given_weights = read_weights(table, weights, tally) if weights else None
    design = _read_covariates(table, tally, covariates, by, reference or {}, {time, event, upper})
    understood = tally.summary()
    data = replace(data.take(np.flatnonzero(tally.used)), covariates=design, understood=understood)
    if given_weights is not None:
        data, on_weights = _weighted(data, given_weights[tally.used], table.name(str(weights)))
        said.append(on_weights)
    count = int(data.had_event.sum())
    measured = (f" less {clock.start!r}" if clock.start else "") + (f", in {data.unit}" if data.unit else "")
    understood.append(
        f"Time is {time!r}{measured}. {coding} There are {count:,} events and {len(data) - count:,} censored."
    )
    understood += [*said, _about(design)] if design else said
    return data
