"""Finding the table in a file: its format, its separator and its header row. Cells are left as typed."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from misspec.errors import InputError, describe, listing

_SAMPLE_BYTES = 2**18
_HEADER_ROWS = 200
_SEPARATORS = ("\t", ";", ",", "|", " ")
MOST_COLUMNS = 20_000


def plain(name: object) -> str:
    """A column's name without its case, stray spaces or byte-order mark."""
    return " ".join(str(name).replace("\ufeff", "").split()).casefold()


def _header_row(rows: Sequence[Sequence[str]], expected: Collection[str]) -> tuple[tuple[int, int], int]:
    """How good the best candidate for a header is, and which row it is."""
    widths = Counter(len(row) for row in rows if any(cell.strip() for cell in row))
    merits = []
    for row in rows[:_HEADER_ROWS]:
        names = {plain(cell) for cell in row} - {""}
        # A title may mention a column, but it does not have as many cells as the rows below it.
        known = len(names & set(expected))
        usual = [len(row) + step for step in ((-1, 0, 1) if known else (0,))]
        fits = sum(widths[width] for width in usual) * 2 >= widths.total() and len(names) > 1
        words = sum(not re.fullmatch(r"[-+\d.,e]+", name) for name in names)
        merits.append((3 * known + 4 * fits, words * fits))
    best = max((merit[0] for merit in merits), default=0)
    candidates = [i for i, merit in enumerate(merits) if merit[0] == best]

    def is_remark(row: Sequence[str]) -> bool:
        """A line that starts with # is the header only if no other line has the names too."""
        return bool({plain(cell) for cell in row} & set(expected)) and row[0].lstrip().startswith("#")

    top = max(candidates, key=lambda i: (not is_remark(rows[i]), merits[i][1]), default=0)
    return (merits[top] if merits else (0, 0)), top


def _open(path: Path) -> Any:
    return pa.input_stream(path, compression="gzip" if path.suffix.lower() in (".gz", ".bgz") else "detect")


def _split(lines: Iterable[str], separator: str) -> list[list[str]]:
    return [
        next(
            csv.reader(
                [line.strip() if separator == " " else line], delimiter=separator, skipinitialspace=True
            ),
            [],
        )
        for line in lines
    ]


def _read_aligned(lines: pa.ChunkedArray, width: int, skip: Any) -> list[pa.ChunkedArray]:
    """Columns of a file whose fields are apart by runs of spaces."""
    columns: list[list[pa.Array]] = [[] for _ in range(width)]
    for chunk in lines.chunks:
        fields = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(chunk))
        whole = pc.equal(pc.list_value_length(fields), width)
        for row in fields.filter(pc.invert(whole)).to_pylist():
            skip(" ".join(row), len(row))
        fields = fields.filter(whole)
        for place, column in enumerate(columns):
            column.append(pc.ascii_trim(pc.list_element(fields, place), '"'))
    return [pa.chunked_array(column, pa.string()) for column in columns]


def read_delimited(
    path: Path, expected: Collection[str], encoding: str
) -> tuple[list[str], list[pa.ChunkedArray], str, list[str]]:
    """The header, the columns as text, the separator, and notes on lines that were not rows."""
    with _open(path) as stream:
        sample = stream.read(_SAMPLE_BYTES)
    text = codecs.getincrementaldecoder(encoding)().decode(sample).lstrip("\ufeff")
    if "\0" in text:
        raise InputError(f"{path} has NUL characters. If it is UTF-16 text, give --encoding utf-16.")
    lines = [line.rstrip("\n") for line in io.StringIO(text, newline=None)][: 2 * _HEADER_ROWS]
    if not any(line.strip() for line in lines):
        raise InputError(f"{path} is empty.")
    found = {separator: _header_row(_split(lines, separator), expected) for separator in _SEPARATORS}
    separator = max(found, key=lambda s: (found[s][0][0], found[s][0][1] > 0))
    top = found[separator][1]
    header = _split([lines[top]], separator)[0]
    if len(header) > MOST_COLUMNS:
        raise InputError(f"{path} has over {MOST_COLUMNS:,} columns, which is the limit.")
    body = [row for row in _split(lines[top + 1 :], separator) if len(row) > 1]
    usual = Counter(map(len, body)).most_common(1)[0][0] if body else len(header)
    if usual == len(header) + 1 and not any(row[-1] for row in body if len(row) == usual):
        header.append("")  # each row ends in a separator
    elif usual == len(header) + 1 and [row[0] for row in body[:3]] == ["1", "2", "3"]:
        header.insert(0, "")  # R writes row names without a heading
    elif usual == len(header) - 1 and not header[-1]:
        header.pop()
    asides: list[str] = []
    ragged: list[str] = []

    def skip(line: str, fields: int) -> str:
        if line.strip(separator + " \t\x1a"):
            (asides if fields == 1 or line.startswith("#") else ragged).append(line)
        return "skip"

    aligned = separator == " " and any(re.search(r"^ |  | $|\t", line) for line in lines[top:])
    names = [str(place) for place in range(1 if aligned else len(header))]
    with _open(path) as stream:
        table = pyarrow.csv.read_csv(
            stream,
            pyarrow.csv.ReadOptions(
                column_names=names, skip_rows=top + 1, encoding=encoding, block_size=2**22
            ),
            pyarrow.csv.ParseOptions(
                delimiter="\x1f" if aligned else separator,
                quote_char=not aligned and '"',
                newlines_in_values='"' in text,
                invalid_row_handler=lambda row: skip(row.text, row.actual_columns),
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    columns = _read_aligned(table[0], len(header), skip) if aligned else table.columns
    if ragged:
        raise InputError(
            f"{path} has {len(header)} columns, but {len(ragged):,} of its rows do not, such as "
            f"{min(ragged)[:80]!r}. "
            "Give every row a cell for each column, and put quotes around any cell that contains the "
            "separator."
        )
    notes = (
        [f"{len(asides):,} lines are not rows and were passed over, such as {min(asides)[:60]!r}."]
        if asides
        else []
    )
    return header, columns, separator, notes


def read_workbook(
    path: Path, expected: Collection[str], sheet: str | None
) -> tuple[list[str], list[pa.ChunkedArray]]:
    import pandas as pd

    book = pd.read_excel(path, sheet_name=None, header=None, dtype=str, keep_default_na=False)
    book = {name: cells.fillna("#ERROR") for name, cells in book.items()}  # pandas reads #DIV/0! as NaN
    if sheet is not None and sheet not in book:
        raise InputError(f"{path} has no sheet {sheet!r}. It has {listing(book)}.")
    found = {
        name: _header_row(cells[: 2 * _HEADER_ROWS].to_numpy().tolist(), expected)
        for name, cells in book.items()
        if sheet in (None, name) and len(cells)
    }
    if not found:
        raise InputError(f"{path} is empty.")
    best = [name for name in found if found[name][0][0] == max(merit[0] for merit, _ in found.values())]
    if len(best) > 1:
        raise InputError(
            f"{path} has a table on each of the sheets {listing(best)}. Choose one with --sheet."
        )
    cells = book[best[0]]
    top = found[best[0]][1]
    return list(cells.iloc[top]), [
        pa.chunked_array([cells[column][top + 1 :].tolist()], pa.string()) for column in cells
    ]


def explain(path: Path, error: Exception, encoding: str) -> InputError:
    """A reading error in the user's terms."""
    if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
        return InputError(
            f"{path} is not {encoding} text. Name its encoding with --encoding, such as cp1252 or utf-16."
        )
    if isinstance(error, LookupError) and "encoding" in str(error):
        return InputError(f"Unknown encoding {encoding!r}. Examples are utf-8, cp1252 and utf-16.")
    if "Empty CSV" in str(error) or "Could not skip initial" in str(error):
        return InputError(f"{path} has a header and no rows.")
    return InputError(f"Cannot read {path}: {describe(error)}")
