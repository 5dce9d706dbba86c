"""Reading a table from a DataFrame, or from a file of any kind."""

import os
import tempfile
import zipfile
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from misspec.errors import InputError, as_list, check_choice, check_kind, listing
from misspec.readers.files import explain, plain, read_delimited, read_workbook
from misspec.readers.table import UserTable

type Source = str | os.PathLike[str] | pd.DataFrame
_STATISTICAL = {".xpt": "read_xport", ".dta": "read_dta", ".sav": "read_sav", ".sas7bdat": "read_sas7bdat"}
_MOST_UNZIPPED_BYTES = 2**33


def _from_frame(frame: pd.DataFrame) -> UserTable:
    def column(series: pd.Series) -> pa.ChunkedArray:
        is_mixed = series.dtype == object or isinstance(series.dtype, pd.CategoricalDtype)
        return pa.chunked_array(pa.array(series.astype("string") if is_mixed else series, from_pandas=True))

    return UserTable(
        [str(name) for name in frame.columns],
        [column(frame.iloc[:, i]) for i in range(frame.shape[1])],
        frame=frame,
    )


def _from_statistical(path: Path, encoding: str) -> UserTable:
    """A file of SAS, Stata or SPSS. Labelled codes come as their labels."""
    import pyreadstat

    options: dict[str, Any] = {} if encoding == "utf-8" else {"encoding": encoding}
    if path.suffix.lower() in (".dta", ".sav"):
        options |= {"apply_value_formats": True, "formats_as_category": False}
    return _from_frame(getattr(pyreadstat, _STATISTICAL[path.suffix.lower()])(path, **options)[0])


def _from_zip(path: Path, expected: Collection[str], encoding: str, sheet: str | None) -> UserTable:
    with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory() as folder:
        members = [
            own for own in archive.infolist() if not (own.is_dir() or Path(own.filename).name[0] == ".")
        ]
        if len(members) != 1 or members[0].filename.lower().endswith(".zip"):
            names = listing(own.filename for own in members)
            raise InputError(
                f"{path} must hold one table, and it holds {names}. Unzip the one that you want."
            )
        if members[0].file_size > _MOST_UNZIPPED_BYTES:
            raise InputError(
                f"{path} holds over {_MOST_UNZIPPED_BYTES // 2**30} GB, which is the limit. Unzip it."
            )
        try:
            return _from_path(Path(archive.extract(members[0], folder)), expected, encoding, sheet)
        except InputError as error:
            raise InputError(str(error).replace(folder, str(path))) from None


def _from_path(path: Path, expected: Collection[str], encoding: str, sheet: str | None) -> UserTable:
    kind = path.suffix.lower()
    if kind in (".xlsx", ".xlsm"):
        return UserTable(*read_workbook(path, expected, sheet))
    if kind == ".xls":
        raise InputError(f"{path} is in the old Excel format. Save it as .xlsx or .csv.")
    if kind in (".parquet", ".pq"):
        import pyarrow.parquet as pq

        table = pq.read_table(path)
        return UserTable(table.column_names, table.columns)
    if kind in _STATISTICAL:
        return _from_statistical(path, encoding)
    if kind == ".zip":
        return _from_zip(path, expected, encoding, sheet)
    header, columns, separator, notes = read_delimited(path, expected, encoding)
    return UserTable(header, columns, separator, notes=notes)


def read_table(
    source: Source,
    expected: Iterable[str | None],
    encoding: str = "utf-8",
    sheet: str | None = None,
    decimal: str | None = None,
    missing: Any = None,
) -> UserTable:
    """Read a DataFrame or a file. `expected` are names that mark the header row.

    `missing` are further markers of a missing value.
    """
    check_choice("decimal mark", decimal or ".", ".,")
    check_kind("The encoding", encoding, str, "a name, such as 'latin-1'")
    check_kind("The sheet", sheet, str | None, "its name")
    if isinstance(source, pd.DataFrame):
        table = _from_frame(source)
    elif not isinstance(source, str | os.PathLike):
        raise InputError(
            f"The data must be a DataFrame or the path of a file, not a {type(source).__name__}."
        )
    elif not Path(source).is_file():
        raise InputError(f"There is no file {source}.")
    elif not Path(source).stat().st_size:
        raise InputError(f"{source} is empty.")
    else:
        try:
            table = _from_path(Path(source), {plain(name) for name in expected if name}, encoding, sheet)
        except InputError:
            raise
        except Exception as error:  # each format's library has its own errors for a damaged file
            raise explain(Path(source), error, encoding) from None
    if not len(table):
        raise InputError("The table has a header and no rows.")
    table.decimal = decimal
    if missing is not None:
        table.blank_out(missing.split(",") if isinstance(missing, str) else as_list(missing))
    return table
