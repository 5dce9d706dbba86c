"""Excel workbooks in which text stays text, and the limits on their size."""

import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from misspec.errors import InputError, check_count, check_positive

type Row = list[Any]

_MOST_CYCLES = 16_000  # a sheet has 16,384 columns
_MOST_CELLS = 2 * 10**7
_WIDE_COLUMNS = "ABCD"  # labels come first


class Heading(list[Any]):
    """A row in bold."""


def cycle_times(
    horizon: float, year: float | None, cycle: float | None, draws: int, profiles: int
) -> np.ndarray:
    """The start of each cycle of a workbook, from 0 until the horizon is reached."""
    check_count("draws", draws, 1, 10**6)
    if cycle is None:
        cycle = year / 12 if year else horizon / 100
    check_positive("The cycle", cycle)
    count = np.ceil(horizon / cycle - 1e-6)
    if count > _MOST_CYCLES or count * draws * profiles > _MOST_CELLS:
        raise InputError(
            f"A workbook holds at most {_MOST_CYCLES:,} cycles and {_MOST_CELLS:,} values, and this would "
            f"have {count:,.0f} and {count * draws * profiles:,.0f}. Give a longer cycle or fewer draws."
        )
    return cycle * np.arange(count + 1)


def rows_of(frame: pd.DataFrame) -> Iterator[Row]:
    yield Heading(frame.columns)
    yield from map(list, frame.itertuples(index=False))


def write_workbook(sheets: Mapping[str, Iterable[Row]], path: Path) -> Path:
    """Excel has no infinity and no NaN, so those become the text "inf" and an empty cell."""
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell
    from openpyxl.styles import Font

    book, bold = Workbook(write_only=True), Font(bold=True)

    def cell(sheet: Any, value: Any, is_heading: bool) -> Any:
        if isinstance(value, float) and not math.isfinite(value):
            value = "" if math.isnan(value) else str(value)
        if not (is_heading or isinstance(value, str)):
            return value
        found = WriteOnlyCell(
            sheet, ILLEGAL_CHARACTERS_RE.sub(" ", value) or None if isinstance(value, str) else value
        )
        if isinstance(found.value, str):
            found.data_type = "s"  # or one that starts with = would run as a formula
        if is_heading:
            found.font = bold
        return found

    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.freeze_panes = "A2"
        for letter in _WIDE_COLUMNS:
            sheet.column_dimensions[letter].width = 22
        for row in rows:
            is_heading = isinstance(row, Heading)
            sheet.append([cell(sheet, value, is_heading) for value in row])
    path.parent.mkdir(parents=True, exist_ok=True)
    book.save(path)
    return path
