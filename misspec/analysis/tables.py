"""Tables for reading: rounded to their error, and written as text, HTML, Markdown, LaTeX or CSV."""

import html
import math
import re
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

_NOTEBOOK_ROWS = 200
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


def _rounded_alike(values: tuple[float, ...], spread: float, digits: int) -> list[str]:
    """Numbers rounded to the place that shows `digits` significant figures of `spread`."""
    largest = max((abs(value) for value in values if math.isfinite(value)), default=0)
    if not (1e-6 <= spread < math.inf and largest < 1e7):
        return [number(value) for value in values]
    decimals = max(0, digits - 1 - math.floor(math.log10(spread)))
    return [f"{value:z.{decimals}f}" if math.isfinite(value) else number(value) for value in values]


def with_error(value: float, mcse: float) -> str:
    """`0.943 (0.007)`: a value to the first figure of its Monte Carlo SE, or the second if that is 1 or 2."""
    if not (math.isfinite(value) and math.isfinite(mcse)):
        return number(value)
    if mcse < 1e-12 * abs(value):  # a constant, but for rounding
        mcse = 0.0
    return "{} ({})".format(*_rounded_alike((value, mcse), mcse / 3, 1))


def point_in(value: float, lower: float, upper: float) -> str:
    """A value to three figures of its interval's width, as a set's ends are."""
    return _rounded_alike((value,), upper - lower, 3)[0]


def with_interval(value: float, lower: float, upper: float) -> str:
    """`1.31 (1.16 to 1.48)`, to two figures of the distance to the nearer end."""
    if math.isnan(value):
        return ""
    reach = min((d for d in (value - lower, upper - value) if d > 0), default=math.nan)
    return "{} ({} to {})".format(*_rounded_alike((value, lower, upper), reach, 2))


def label(value: object) -> str:
    """A scenario's value as text."""
    if isinstance(value, float):
        return "none" if math.isnan(value) else f"{value:.10g}"
    return "none" if value is None else str(value)


@dataclass
class Table:
    """A captioned table whose cells are already text or counts. It displays itself in Jupyter."""

    frame: pd.DataFrame
    caption: str = ""

    @property
    def header(self) -> list[str]:
        return [str(name) for name in self.frame.columns]

    @property
    def rows(self) -> list[list[str]]:
        return [[label(cell) for cell in row] for row in self.frame.itertuples(index=False)]

    def _text(self) -> pd.DataFrame:
        return pd.DataFrame(self.rows, columns=self.header)

    def __repr__(self) -> str:
        with pd.option_context("display.unicode.east_asian_width", True, "display.max_colwidth", None):
            body = self._text().to_string(index=False) if len(self.frame) else "(no rows)"
        return f"{self.caption}\n{body}" if self.caption else body

    def _repr_html_(self) -> str:
        body = self._text().to_html(index=False, border=0, max_rows=_NOTEBOOK_ROWS)
        return f"<p>{html.escape(self.caption)}</p>{body}"

    def to_markdown(self) -> str:
        def line(cells: list[str]) -> str:
            escaped = (re.sub(r"([\\|*_`<\[])", r"\\\1", cell).replace("\n", " ") for cell in cells)
            return f"| {' | '.join(escaped)} |"

        return "\n".join([line(self.header), "|" + "---|" * len(self.header), *map(line, self.rows)])

    def to_latex(self) -> str:
        """A `tabular` for the booktabs package."""
        style = (
            self._text().style.hide(axis="index").format(escape="latex").format_index(escape="latex", axis=1)
        )
        symbols = {"∞": r"$\infty$", "∪": r"$\cup$", "<": "$<$", ">": "$>$", "|": "$|$", "\n[": "\n{}["}
        return re.sub(
            "|".join(map(re.escape, symbols)), lambda found: symbols[found[0]], style.to_latex(hrules=True)
        )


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
