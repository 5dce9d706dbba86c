"""A user's table, with its columns found by name and read as numbers or as labels."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from misspec.errors import InputError, listing
from misspec.readers.files import plain

_MISSING_IN_TCGA = ("[not available]", "[not applicable]", "[not evaluated]", "[unknown]", "[discrepancy]")
MISSING = (
    *("", "na", "n/a", "#na", "#n/a", "nan", "-nan", "null", ".", "-", "?", "<na>", "\\n"),
    *_MISSING_IN_TCGA,
)
_MISSING_AS_WRITTEN = pa.array(["", "NA", "#NA", "."])
_SPACER = r"[ \x{a0}\x{202f}']"
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$|^[+-]?inf(inity)?$"


def name_rows(rows: np.ndarray) -> str:
    """Rows by their number under the header, from 1."""
    noun = "row" if len(rows) == 1 else "rows"
    rest = f" and {len(rows) - 6:,} more" if len(rows) > 6 else ""
    return f"{noun} {listing((np.asarray(rows[:6]) + 1).tolist())}{rest}"


def _is_text(column: pa.ChunkedArray) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def _clean_numbers(column: pa.ChunkedArray) -> np.ndarray:
    """Raises ArrowInvalid unless every cell is a plain number, or missing in a usual way."""
    found = np.empty(len(column))

    def fill(chunk: pa.Array, end: int) -> None:
        try:
            numbers = chunk.cast(pa.float64())
        except pa.ArrowInvalid:
            numbers = pc.if_else(pc.is_in(chunk, _MISSING_AS_WRITTEN), None, chunk).cast(pa.float64())
        found[end - len(chunk) : end] = numbers.to_numpy(zero_copy_only=False)

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        list(pool.map(fill, column.chunks, accumulate(map(len, column.chunks))))
    return found


@dataclass
class UserTable:
    header: list[str]
    columns: Sequence[pa.ChunkedArray]
    separator: str = ""
    decimal: str | None = None
    """The mark, or "fractions" for numbers that never group their thousands."""
    notes: list[str] = field(default_factory=list)
    frame: pd.DataFrame | None = None
    """The DataFrame that it came from, if any."""

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    @property
    def names(self) -> list[str]:
        return [name.replace("\ufeff", "").strip() for name in self.header]

    def find(self, candidates: Iterable[str]) -> str | None:
        """The first candidate that is a column, as the table spells it."""
        known = {plain(name) for name in self.names}
        return next((self.name(candidate) for candidate in candidates if plain(candidate) in known), None)

    def _place(self, name: str) -> int:
        places = [i for i, own in enumerate(self.names) if own == name] or [
            i for i, own in enumerate(self.names) if plain(own) == plain(name)
        ]
        if not places:
            raise InputError(
                f"There is no column {name!r}. The columns are: {listing(filter(None, self.names), 40)}."
            )
        if any(not self.columns[place].equals(self.columns[places[0]]) for place in places[1:]):
            raise InputError(f"{len(places)} different columns are called {name!r}. Rename all but one.")
        return places[0]

    def name(self, name: str) -> str:
        return self.names[self._place(name)]

    def text(self, name: str, rows: np.ndarray | None = None) -> pa.ChunkedArray:
        """A column as trimmed text, which is null where the value is missing."""
        column = self.columns[self._place(name)]
        text = pc.utf8_trim(
            pc.utf8_trim_whitespace((column if rows is None else column.take(rows)).cast(pa.string())), '"'
        )
        return pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(MISSING)), None, text)

    def blank(self, rows: np.ndarray) -> np.ndarray:
        """Which of some rows have nothing in any cell."""
        empty = np.ones(len(rows), bool)
        for column in self.columns:
            cells = column.take(rows[empty])
            filled = pc.not_equal(pc.utf8_trim_whitespace(cells), "") if _is_text(cells) else cells.is_valid()
            empty[empty] = ~filled.fill_null(False).to_numpy()
        return empty

    def _with_points(self, name: str, text: pa.ChunkedArray) -> pa.ChunkedArray:
        """Numbers respelt with a decimal point and no digit grouping."""

        def count(pattern: str) -> int:
            return pc.sum(pc.match_substring_regex(text, pattern)).as_py() or 0

        def could_group(mark: str) -> bool:
            return count(f"[{mark}]") == count(rf"^[+-]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+([.,]\d+)?$")

        spaced = pc.match_substring_regex(text, rf"^[+-]?\d{{1,3}}({_SPACER}\d{{3}})+([.,]\d+)?$")
        text = pc.if_else(spaced, pc.replace_substring_regex(text, _SPACER, ""), text)
        decimal = self.decimal
        if decimal == "fractions":
            return pc.replace_substring(text, ",", ".")
        commas = count(r"\d,\d|^-?,\d")
        points = count(r"\.")
        if decimal is None and commas and points:
            decimal = "." if could_group(",") and not count(r"\.\d+,") else ","
        elif decimal is None and (commas or points):
            mark, other = (",", ".") if commas else (".", ",")
            # With three digits after every mark, 1,234 may be either. Only a file's own style can settle it.
            usual = (mark == ",") == (self.separator == ";")
            all_marked = max(commas, points) == count(r"\d")
            if could_group(mark) and count(rf"[{mark}]\d+[{mark}]"):
                decimal = other
            elif could_group(mark) and not usual and not (all_marked and mark == "."):
                example = text.filter(pc.match_substring(text, mark))[0].as_py()
                raise InputError(
                    f"In column {name!r}, {example} may be a fraction or thousands. Give the decimal mark "
                    "with --decimal '.' or --decimal ','."
                )
            else:
                decimal = mark
        grouping = "." if decimal == "," else ","
        if could_group(grouping):
            text = pc.replace_substring(text, grouping, "")
        return pc.replace_substring(text, ",", ".") if decimal == "," else text

    def parse(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """A column as numbers, with NaN where one is missing, and the rows that hold something else."""
        column = self.columns[self._place(name)]
        none = np.empty(0, int)
        if (
            pa.types.is_integer(column.type)
            or pa.types.is_floating(column.type)
            or pa.types.is_decimal(column.type)
        ):
            return column.cast(pa.float64(), safe=False).to_numpy(), none
        if pa.types.is_temporal(column.type):
            raise InputError(
                f"Column {name!r} holds dates or durations. Turn it into a number, such as days of follow-up."
            )
        if _is_text(column) and self.separator != ";" and self.decimal != ",":
            with suppress(pa.ArrowInvalid):  # and take the slower, more forgiving way
                return _clean_numbers(column), none
        text = self._with_points(name, pc.replace_substring(pc.utf8_lower(self.text(name)), "−", "-"))
        readable = pc.match_substring_regex(text, _NUMBER)
        numbers = pc.if_else(readable, text, None).cast(pa.float64()).to_numpy()
        return numbers, np.flatnonzero(~readable.fill_null(True).to_numpy())

    def numbers(self, name: str) -> np.ndarray:
        numbers, unreadable = self.parse(name)
        if len(unreadable):
            raise InputError(
                f"Column {self.name(name)!r} must hold numbers, but has "
                f"{self.text(name, unreadable[:1])[0].as_py()!r} "
                f"({name_rows(unreadable)}). Correct it, or leave the cell empty if the value is unknown."
            )
        return numbers

    def fractions(self, name: str) -> np.ndarray:
        """Numbers that never reach a thousand, so that 1,234 has one reading."""
        return replace(self, decimal=self.decimal or "fractions").numbers(name)

    def blank_out(self, markers: Sequence[Any]) -> None:
        """Empty the cells that hold one of these markers of a missing value."""
        forms = [plain(marker) for marker in markers]
        forms += [form + ending for form in forms if form.lstrip("-").isdigit() for ending in (".0", ",0")]

        def blanked(cells: pa.ChunkedArray) -> pa.ChunkedArray:
            text = pc.utf8_lower(pc.utf8_trim_whitespace(cells.cast(pa.string())))
            return pc.if_else(pc.is_in(text, pa.array(forms)), None, cells)

        self.columns = list(map(blanked, self.columns))

    def rows(self, rows: np.ndarray) -> pd.DataFrame:
        """Some rows, exactly as they came."""
        if self.frame is not None:
            return self.frame.iloc[rows]
        mask = np.zeros(len(self), bool)
        mask[rows] = True
        chosen = pa.array(mask)
        kept = [(name, column.filter(chosen)) for name, column in zip(self.names, self.columns, strict=True)]
        kept = [(name, cells) for name, cells in kept if name or any(cells.to_pylist())]
        series = [
            cells.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get).rename(name)
            for name, cells in kept
        ]
        return pd.concat(series, axis=1).set_axis(rows)
