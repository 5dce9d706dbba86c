"""Times as users record them: a duration or a pair of dates, and the unit that it is in."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from misspec.definitions.units import IN_A_YEAR
from misspec.errors import InputError, listing
from misspec.readers.table import UserTable, name_rows
from misspec.readers.tally import Tally

_UNIT_WORDS = {
    "days": r"days?",
    "weeks": r"weeks?|wks?",
    "months": r"months?|mos?|mths?",
    "years": r"years?|[a-z]*yrs|yr",
}
_LANDMARK = r"\d+[\W_]*[a-z]+"  # `os_5_years` is cut off at five years, in any unit
# Forms in a group can be mistaken for each other, so only the data can choose between them.
_DATE_FORMS = (
    ("%Y-%m-%d",),
    ("%Y%m%d",),
    ("%d-%m-%Y", "%m-%d-%Y"),
    ("%d%b%Y",),
    ("%d-%b-%Y",),
    ("%d-%B-%Y",),
    ("%b-%d-%Y",),
    ("%B-%d-%Y",),
    ("%d-%b-%y",),
    ("%d-%m-%y", "%m-%d-%y", "%y-%m-%d"),
)
_DATE_NAME = r"(?i)date|^a?dt$|^[a-z]{3,6}dt$|_dt$"
_LEAST_SERIAL = 10_000  # as SAS and Excel count days
_PEEK = 50


def unit_in(text: str) -> str | None:
    """The unit that a name such as `OS_MONTHS` or `time (days)` states, if it states one."""
    spaced = re.sub(r"([a-z])([A-Z])", r"\1 \2", text).lower()
    words = re.findall(r"[a-z]+", re.sub(_LANDMARK, " ", spaced))
    found = [unit for unit, forms in _UNIT_WORDS.items() if any(re.fullmatch(forms, word) for word in words)]
    return found[0] if len(found) == 1 else None


def _tidied(text: pd.Series) -> pd.Series:
    """Dates with no time of day, and with dashes between their parts."""
    day = text.str.replace(r"[T :]\d{1,2}:\d{2}\D?.*$|(?<=^\d{8})\.0+$", "", regex=True)
    return day.str.replace(r"[/.,\s]+", "-", regex=True)


def _parsed(text: pd.Series, form: str) -> pd.Series:
    dates = pd.to_datetime(text, format=form, errors="coerce")
    is_whole = text.str.len() == 8 if form == "%Y%m%d" else True
    return dates.where(dates.dt.year.between(1850, 2150) & is_whole)


def _forms_of(text: pd.Series) -> tuple[str, ...]:
    """The forms in which most of a column's first values are dates."""
    first = _tidied(text.dropna()[:_PEEK])
    if not len(first) or (first.str.fullmatch(r"-?\d*(-\d*)?").all() and not (first.str.len() == 8).any()):
        return ()
    return next((own for own in _DATE_FORMS if any(_parsed(first, f).notna().mean() > 0.5 for f in own)), ())


def _days_between(table: UserTable, start: str, end: str, tally: Tally) -> np.ndarray:
    readings = []
    for name in (start, end):
        text = table.text(name).to_pandas().where(tally.used)
        if not (forms := _forms_of(text)):
            raise InputError(f"Of {start!r} and {end!r}, one holds dates and {name!r} does not.")
        dates = {form: _parsed(_tidied(text), form) for form in forms}
        unread = {form: np.flatnonzero(own.isna() & text.notna()) for form, own in dates.items()}
        if len(rows := min(unread.values(), key=len)):
            raise InputError(
                f"Column {name!r} has {text.iloc[rows[0]]!r}, which is not a whole date in the form of the "
                f"others ({name_rows(rows)}). Write every date like 2024-03-31."
            )
        readings.append({form: own for form, own in dates.items() if not len(unread[form])})
    starts, ends = readings
    pairs = [(form, form) for form in starts if form in ends] or [(a, b) for a in starts for b in ends]
    days = [(ends[b] - starts[a]).dt.days.to_numpy(float, na_value=np.nan) for a, b in pairs]
    if any(not np.array_equal(own, days[0], equal_nan=True) for own in days):
        raise InputError(
            f"The dates in {start!r} and {end!r} could have the day or the month first. Write them "
            "like 2024-03-31."
        )
    return days[0]


def _has_dates(table: UserTable, name: str, tally: Tally) -> bool:
    return bool(_forms_of(table.text(name, np.flatnonzero(tally.used)[: 20 * _PEEK]).to_pandas()))


def _stated_unit(table: UserTable, time: str, tally: Tally) -> str | None:
    """From the column's name or, for ADaM's AVAL, from AVALU."""
    if time.upper() != "AVAL" or not table.find(["AVALU"]):
        return unit_in(time)
    units = table.text("AVALU").to_pandas()[tally.used].dropna().unique()
    if len(set(map(unit_in, units))) > 1:
        raise InputError(f"Column 'AVALU' has several units: {listing(units)}. Put every time in one unit.")
    return unit_in(units[0]) if len(units) else None


@dataclass
class Clock:
    """How a table's columns give times. With a `start` column, each counts from it."""

    table: UserTable
    tally: Tally
    start: str | None
    unit: str | None

    @classmethod
    def of(cls, table: UserTable, tally: Tally, time: str, start: str | None, unit: str | None) -> Clock:
        start = start and table.name(start)
        if start and _has_dates(table, start, tally):
            return cls(table, tally, start, unit or "days")
        stated = _stated_unit(table, time, tally)
        if unit and stated and unit != stated:
            raise InputError(
                f"The table gives {time!r} in {stated}, and --unit says {unit}. It names the unit, and does "
                "not convert. Leave it out, or correct the table."
            )
        return cls(table, tally, start, unit or stated)

    def times(self, name: str) -> np.ndarray:
        table, tally, start = self.table, self.tally, self.start
        if start and (_has_dates(table, start, tally) or _has_dates(table, name, tally)):
            return _days_between(table, start, name, tally) * (
                IN_A_YEAR[self.unit or "days"] / IN_A_YEAR["days"]
            )
        if start:
            return table.numbers(name) - table.numbers(start)
        if _has_dates(table, name, tally) or self._has_serial_dates(name):
            raise InputError(
                f"Column {name!r} holds dates, and a date alone is no length of time. Name the column of "
                "the dates on which follow-up began with --start (start= in Python)."
            )
        return table.numbers(name)

    def _has_serial_dates(self, name: str) -> bool:
        if not re.search(_DATE_NAME, name):
            return False
        return not (self.table.numbers(name)[self.tally.used] < _LEAST_SERIAL).any()
