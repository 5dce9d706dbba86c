"""Which rows of a table are in use, and why the others are not."""

from typing import Any

import numpy as np

from misspec.errors import InputError
from misspec.readers.files import plain
from misspec.readers.table import UserTable, name_rows

_TOTALS = ("total", "totals", "grand total", "sum")
_LAST_ROWS = 5


class Tally:
    """Which rows are still in use, and why each of the others was left out."""

    def __init__(self, table: UserTable) -> None:
        self._table = table
        self.used = np.ones(len(table), bool)
        self._blank = 0
        self._reasons: list[str] = []
        ending = range(len(table))[-_LAST_ROWS:]
        for row, cell in zip(ending, table.columns[0][-_LAST_ROWS:].to_pylist(), strict=True):
            if plain(cell).rstrip(":") in _TOTALS:
                self.used[row] = False
                self._reasons.append(f"the row labelled {cell!r}")

    def leave_out(self, flags: Any, reason: str) -> None:
        rows = np.flatnonzero(self.used & flags)
        self.used[rows] = False
        blank = int(self._table.blank(rows).sum()) if len(rows) else 0
        self._blank += blank
        if len(rows) > blank:
            self._reasons.append(f"{len(rows) - blank:,} {reason}")

    def refuse(self, flags: Any, problem: str, remedy: str) -> None:
        if len(rows := np.flatnonzero(self.used & flags)):
            raise InputError(f"{problem} in {name_rows(rows)}. {remedy}")

    def summary(self) -> list[str]:
        """What was read. Raises if nothing is left."""
        left_out = f" Left out: {'; '.join(self._reasons)}." if self._reasons else ""
        if not self.used.any():
            raise InputError(f"No row can be used.{left_out}")
        return [
            f"Read {len(self.used) - self._blank:,} rows and used {int(self.used.sum()):,}.{left_out}",
            *self._table.notes,
        ]
