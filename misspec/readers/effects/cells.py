"""Numbers as analysts write them: rounded, in per cents, and counts with their thousands grouped."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from misspec.errors import InputError
from misspec.readers.table import UserTable, name_rows

_PER_CENT = r"[\s\x{a0}\x{202f}]*%$"
_MOST_DIGITS = 5
_GROUPED = r"^[1-9]\d{0,2}([.,]\d{3})+$"


def last_places(values: np.ndarray) -> np.ndarray:
    """The unit of each number's last figure, or 0 if it has many."""
    first = 10 ** np.floor(np.log10(values))
    units = np.zeros(len(values))
    for digits in range(_MOST_DIGITS, 0, -1):
        unit = first / 10 ** (digits - 1)
        units = np.where(np.abs(values / unit - np.rint(values / unit)) < 1e-6, unit, units)
    return units


def _numbers_in(table: UserTable, name: str, text: pa.ChunkedArray) -> np.ndarray:
    return replace(table, header=[name], columns=[text]).numbers(name)


def _matches(text: pa.ChunkedArray, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(text, pattern).fill_null(False).to_numpy()


def fractions(table: UserTable, name: str) -> tuple[np.ndarray, bool]:
    """A column's numbers, in which 5.2% is 0.052, and whether it is written so."""
    numbers, unreadable = table.parse(name)
    if not len(unreadable):
        return numbers, False
    text = table.text(name)
    numbers = _numbers_in(table, name, pc.replace_substring_regex(text, _PER_CENT, ""))
    if len(bare := np.flatnonzero(~_matches(text, _PER_CENT) & (np.abs(numbers) > 0))):
        raise InputError(
            f"Column {name!r} has per cents, but no % in {name_rows(bare)}. Write all its cells in one way."
        )
    return numbers / 100, True


def counts(table: UserTable, name: str) -> np.ndarray:
    """A column of whole numbers, in which 12,345 and 12.345 can only be thousands."""
    text = table.text(name)
    is_grouped = _matches(text, _GROUPED)
    if is_grouped.any() and (is_grouped == _matches(text, "[.,]")).all():
        is_padded = table.separator != ";" and (_matches(text, r"^\d+[.]000$") == is_grouped).all()
        if not (is_padded or pa.types.is_floating(table.columns[table.names.index(name)].type)):
            return _numbers_in(table, name, pc.replace_substring_regex(text, "[.,]", ""))
    return table.numbers(name)
