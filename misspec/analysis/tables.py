"""Tables for reading, written as text, HTML, Markdown, LaTeX or CSV."""

import html
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from misspec.analysis.typesetting import Grid, lines_of
from misspec.analysis.wording import label

_NOTEBOOK_ROWS = 200
_MOST_UNFOLDED = 18  # rows, in a report
_TEXT_WIDTH = 120
NO_MATHS = "tex2jax_ignore mathjax_ignore"
"""The classes that stop a notebook from reading dollar signs as mathematics."""
# A spreadsheet runs a cell that starts like this. Numbers, and signs alone such as a strand, are harmless.
_FORMULA = r"^(?:[=@\t\r]|[+-].*[A-Za-z(|!=].*$)"
_NUMBER = r"^[+-](?:[0-9.,]+[eE][+-]?[0-9]+|[iI]nf)$"


@dataclass(frozen=True)
class Noted:
    """A cell with a remark, which is shown as a letter in the cell and a note under the table."""

    text: str
    note: str

    def __str__(self) -> str:
        return f"{self.text}; {self.note}"


def noted(text: str, *notes: str) -> str | Noted:
    return Noted(text, "; ".join(filter(None, notes))) if text and any(notes) else text


type Header = str | tuple[str, str]
"""A column's name, or the heading that it shares with its neighbours and then its name."""


def frame_of(header: Sequence[Header], rows: Iterable[Sequence[Any]]) -> pd.DataFrame:
    """Cells under a header in which a name may come twice."""
    return pd.DataFrame(list(rows), columns=pd.Index(header, object, tupleize_cols=False), dtype=object)


@dataclass
class Table:
    """A captioned table whose cells are already text or counts. It displays itself in Jupyter."""

    frame: pd.DataFrame
    caption: str = ""
    notes: Sequence[str] = ()
    """Sentences to go under it."""
    keys: int = 0
    """How many of the columns shown say what each row is."""
    layout: pd.DataFrame | None = None
    """What a reader is shown, if that is not the `frame` that a program gets."""
    is_minor: bool = False
    """Whether a report folds it away, as it does any long table."""

    @property
    def header(self) -> list[str]:
        return [str(name) for name in self.frame.columns]

    @property
    def rows(self) -> list[list[str]]:
        return [[label(cell) for cell in row] for row in self.frame.itertuples(index=False)]

    @property
    def shown(self) -> pd.DataFrame:
        return self.frame if self.layout is None else self.layout

    @property
    def is_folded(self) -> bool:
        return self.is_minor or len(self.shown) > _MOST_UNFOLDED

    def grid(self, most_rows: int | None = None) -> Grid:
        shown = self.shown[:most_rows]
        names = [own if isinstance(own, tuple) and len(own) == 2 else ("", own) for own in shown.columns]
        cells = list(shown.itertuples(index=False, name=None))
        marks = {
            (number, place): cell.note
            for number, row in enumerate(cells)
            for place, cell in enumerate(row)
            if isinstance(cell, Noted)
        }
        rows = [[cell.text if isinstance(cell, Noted) else label(cell) for cell in row] for row in cells]
        cut = [f"These are the first {len(shown):,} of {len(self.shown):,} rows."]
        notes = [*cut * (len(shown) < len(self.shown)), *self.notes]
        groups, header = ([str(name[part]) for name in names] for part in (0, 1))
        return Grid(groups, header, rows, self.keys, notes, marks)

    def __repr__(self) -> str:
        body = self.grid().as_text(_TEXT_WIDTH) if self.shown.size else ["(no rows)"]
        return "\n".join([*lines_of(self.caption, _TEXT_WIDTH), *body])

    def as_html(self, most_rows: int) -> str:
        grid = self.grid(most_rows)
        caption, notes = html.escape(self.caption), grid.notes_as_html()
        return f"<p><strong>{caption}</strong></p>{grid.as_html()}<p><small>{notes}</small></p>"

    def _repr_html_(self) -> str:
        return f'<div class="{NO_MATHS}">{self.as_html(_NOTEBOOK_ROWS)}</div>'

    def to_markdown(self) -> str:
        return self.grid().as_markdown()

    def to_latex(self) -> str:
        """A `tabular` for the booktabs package."""
        return self.grid().as_latex()


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write a CSV file in which no text can run as a spreadsheet formula: such a cell gets a leading `'`."""

    def defused(text: pd.Series) -> pd.Series:
        text = text.astype("string")
        return text.mask(
            text.str.contains(_FORMULA, na=False) & ~text.str.contains(_NUMBER, na=False), "'" + text
        )

    safe = frame.copy(deep=False)
    for place, dtype in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            safe.isetitem(place, defused(frame.iloc[:, place]))
    safe.to_csv(path, index=False, header=list(defused(frame.columns.to_series())))
