"""Tables for reading: rounded to their error, and written as text, HTML, Markdown, LaTeX or CSV."""

import html
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from misspec.analysis.typesetting import Grid, lines_of

_NOTEBOOK_ROWS = 200
_MOST_UNFOLDED = 18  # rows, in a report
_TEXT_WIDTH = 120
NO_MATHS = "tex2jax_ignore mathjax_ignore"
"""The classes that stop a notebook from reading dollar signs as mathematics."""
# A spreadsheet runs a cell that starts like this. Numbers, and signs alone such as a strand, are harmless.
_FORMULA = r"^(?:[=@\t\r]|[+-].*[A-Za-z(|!=].*$)"
_NUMBER = r"^[+-](?:[0-9.,]+[eE][+-]?[0-9]+|[iI]nf)$"


def number(value: float, digits: int = 3) -> str:
    """A number to some significant figures, without an exponent unless it is very large or small."""
    if pd.isna(value):
        return ""
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    if value == 0 or not 1e-4 <= abs(value) < 1e7:
        return f"{value:.{digits}g}"
    return f"{value:.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"


def brief(value: float) -> str:
    """The same with no trailing zeros, for a value that is exact: `0.5`, and not `0.500`."""
    return f"{float(number(value)):g}" if math.isfinite(value) else number(value)


def _rounded_alike(values: tuple[float, ...], spread: float, digits: int) -> list[str]:
    """Numbers rounded to the place that shows `digits` significant figures of `spread`."""
    largest = max((abs(value) for value in values if math.isfinite(value)), default=0)
    if not (1e-6 <= spread < math.inf and largest < 1e7):
        return [number(value) for value in values]
    decimals = max(0, digits - 1 - math.floor(math.log10(spread)))
    return [f"{value:z.{decimals}f}" if math.isfinite(value) else number(value) for value in values]


def with_error(value: float, mcse: float, usual: float = math.nan) -> str:
    """`0.943 (0.007)`: a value to the first figure of its Monte Carlo SE, or the second if that is 1 or 2.

    Values that are read together get the decimals of their `usual` SE, unless their own is far from it.
    """
    if not (math.isfinite(value) and math.isfinite(mcse)):
        return number(value)
    if mcse < 1e-12 * abs(value):  # a constant, but for rounding
        mcse = 0.0
    unit = 10.0 ** math.floor(math.log10(usual / 1.5)) if 0 < usual < math.inf else math.nan
    spread = 2 * unit if 0.6 * unit <= mcse < 300 * unit else mcse / 3
    return "{} ({})".format(*_rounded_alike((value, mcse), spread, 1))


def point_in(value: float, lower: float, upper: float) -> str:
    """A value to three figures of its interval's width, as a set's ends are."""
    return _rounded_alike((value,), upper - lower, 3)[0]


def with_interval(value: float, lower: float, upper: float) -> str:
    """`1.31 (1.16 to 1.48)`, to two figures of the distance to the nearer end."""
    if math.isnan(value):
        return ""
    reach = min((d for d in (value - lower, upper - value) if d > 0), default=math.nan)
    return "{} ({} to {})".format(*_rounded_alike((value, lower, upper), reach, 2))


def chance(probability: float) -> str:
    """As a per cent that never rounds to certainty."""
    if probability < 0.001 or probability > 0.999:
        return "<0.1%" if probability < 0.001 else ">99.9%"
    return f"{probability:.0%}" if 0.1 <= probability <= 0.9 else f"{probability:.1%}"


def set_in_words(region: object, level: float) -> str:
    """The set `{1} ∪ [1.01, 1.45]` as `95% credible set: exactly 1, or 1.01 to 1.45`."""
    pieces = str(region).split(" ∪ ")
    words = [f"exactly {own[1:-1]}" if own[0] == "{" else own[1:-1].replace(", ", " to ") for own in pieces]
    is_interval = len(pieces) == 1 and pieces[0][0] != "{"
    return f"{100 * level:g}% credible {'interval' if is_interval else 'set:'} {', or '.join(words)}"


def set_notes(sets: Iterable[str]) -> list[str]:
    """What to say under a table with these sets in it."""
    has_points = any("{" in text for text in sets)
    return ["A set may come in pieces, joined by ∪. The value in braces is that of no effect."] * has_points


def label(value: object) -> str:
    """A scenario's value as text."""
    if isinstance(value, float):
        return "none" if math.isnan(value) else f"{value:.10g}"
    return "none" if value is None else str(value)


def capitalised(text: str) -> str:
    """With a capital first letter, and the rest as it was."""
    return text[:1].upper() + text[1:]


def in_words(names: Iterable[object], most: int = 6) -> str:
    """`a, b and c`, with a long list cut short."""
    items = [str(name) for name in names]
    if len(items) > most + 1:
        items = [*items[:most], f"{len(items) - most:,} others"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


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
