"""A result on one screen, or in a notebook's cell: the finding, a small table, and where the rest is."""

import html
import shutil
from collections.abc import Sequence
from dataclasses import dataclass

from misspec.analysis.performance.layout import REPLICATES
from misspec.analysis.tables import NO_MATHS, Table
from misspec.analysis.typesetting import lines_of
from misspec.errors import counted

_WIDEST, _NARROWEST = 100, 60
_HEIGHT = 38
MOST_ROWS = 12
"""Of a table on the screen."""


def _table_lines(table: Table, width: int) -> list[str]:
    """As much of a table as fits. Its last rows are given up before any column is."""
    count = min(len(table.shown), MOST_ROWS)
    shorter = (table.grid(rows) for rows in range(count, count // 2, -1))
    whole = grid = next((own for own in shorter if own.text_width(width) <= width), table.grid(count))
    kept = 1 + (grid.header[-1] == REPLICATES)  # no value is shown without its denominator
    while grid.text_width(width) > width and len(grid.header) > grid.keys + kept:
        grid = grid.without_column(len(grid.header) - kept)
    if lost := len(whole.header) - len(grid.header):
        grid.notes = [*grid.notes, f"The report has {counted(lost, 'more column')}."]
    return [*lines_of(table.caption, width), *grid.as_text(width)]


@dataclass(repr=False)
class Screen:
    findings: Sequence[str]
    """The first leads. The others are shown for as long as there is room."""
    tables: Sequence[Table] = ()
    warnings: Sequence[str] = ()
    remarks: Sequence[str] = ()
    """On what was read or run. Like the warnings, they are always shown."""
    rest: str = ""
    """Where the rest is."""

    def __repr__(self) -> str:
        width = max(_NARROWEST, min(_WIDEST, shutil.get_terminal_size((_WIDEST, _HEIGHT)).columns))
        opening = [line for text in self.findings[:1] for line in lines_of(text, width)]
        opening += [line for text in self.warnings for line in lines_of(text, width, "! ", "  ")]
        tables = [_table_lines(table, width) for table in self.tables if table.shown.size]
        closing = [*lines_of(" ".join(self.remarks), width), *lines_of(self.rest, width)]
        room = _HEIGHT - sum(len(block) + 1 for block in (opening, *tables, closing))
        further: list[str] = []
        for place, text in enumerate(self.findings[1:], 1):
            lines = lines_of(text, width, "- ", "  ")
            if len(further) + len(lines) > room - (place < len(self.findings) - 1):
                further.append(f"- The report has {counted(len(self.findings) - place, 'more finding')}.")
                break
            further += lines
        return "\n\n".join("\n".join(block) for block in (opening, *tables, further, closing) if block)

    def _repr_html_(self) -> str:
        def each(form: str, texts: Sequence[str]) -> str:
            return "".join(form.format(html.escape(text)) for text in texts if text)

        parts = [
            each('<p style="font-size:1.1em">{}</p>', self.findings[:1]),
            each("<p><b>Caution.</b> {}</p>", self.warnings),
            *(table.as_html(MOST_ROWS) for table in self.tables if table.shown.size),
            f"<ul>{each('<li>{}</li>', self.findings[1:])}</ul>",
            each("<p><small>{}</small></p>", [" ".join(self.remarks), self.rest]),
        ]
        return f'<div class="{NO_MATHS}" style="max-width:60em">{"".join(parts)}</div>'
