"""Excel workbooks in which text stays text."""

import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

type Row = list[Any]

_WIDE_COLUMNS = "ABCD"  # labels come first


class Heading(list[Any]):
    """A row in bold."""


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
