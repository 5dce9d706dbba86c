"""A study's folder: `study.json` says what was run, and `batches/` holds the finished rows as Parquet."""

import json
import os
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import pyarrow as pa
import pyarrow.parquet as pq

from misspec.errors import InputError, RunError, describe
from misspec.studies.run.finished import FinishedBatches
from misspec.studies.storage.migrations import batch_from_format_1, record_from_format_1, without_placeholders

FORMAT = 2


class Store:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        if not isinstance(folder, str | os.PathLike):
            raise InputError(f"A study's folder is given by its path, not {folder!r}.")
        self.folder = Path(folder)
        self._record = self.folder / "study.json"
        self._batches = self.folder / "batches"
        self._last_order = 0

    @property
    def is_empty(self) -> bool:
        return not (self._record.exists() or any(self._batches.glob("*.parquet")))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder. The operating system lets go if the process is killed."""
        lock = filelock.FileLock(self.folder / ".lock", blocking=False)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise InputError(
                f"{self.folder} is in use by another run. Wait for it, or choose another folder."
            ) from None
        except OSError as error:
            raise InputError(f"Cannot write to {self.folder}: {error.strerror}.") from None
        try:
            yield
        finally:
            lock.release()

    def read(self) -> tuple[dict[str, Any], FinishedBatches]:
        """The record and the rows, in today's format. Where a fit was made again, its latest rows count."""
        try:
            record = json.loads(self._record.read_text(encoding="utf-8"))
            version = int(record["format"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self.folder} holds no readable study: {describe(error)}") from None
        if version > FORMAT:
            raise InputError(
                f"{self.folder} is in format {version}, and this misspec reads up to {FORMAT}. Upgrade it."
            )
        batches = list(map(self._read_batch, sorted(self._batches.glob("*.parquet"))))
        batches.sort(key=lambda batch: (batch[1]["order"], batch[0]["replicate"][0].as_py()))
        self._last_order = max((about["order"] for _, about in batches), default=0)
        finished = FinishedBatches()
        while batches:
            finished.add(*batches.pop(0))
        if version == 1:
            record = record_from_format_1(record, finished)
        return without_placeholders(record), finished

    def _read_batch(self, path: Path) -> tuple[pa.Table, dict[str, Any]]:
        try:
            table = pq.ParquetFile(path).read()
            about = json.loads(table.schema.metadata[b"misspec"]) | {"file": path.name}
        except pa.ArrowException, OSError, KeyError, TypeError:
            raise InputError(
                f"{path} is damaged. Delete it, and run the study again to redo its rows."
            ) from None
        return table.replace_schema_metadata(), batch_from_format_1(about) if about["format"] == 1 else about

    def put_record(self, record: Mapping[str, Any]) -> None:
        text = json.dumps({**record, "format": FORMAT}, indent=1)
        self._write(self._record, lambda file: file.write(text.encode()))

    def discard_partial(self) -> None:
        for path in self._batches.glob("*.partial"):
            path.unlink()

    def discard_replaced(self) -> None:
        """Delete the files whose rows have all been made again since."""
        kept = {part.about["file"] for parts in self.read()[1].parts.values() for part in parts}
        for path in self._batches.glob("*.parquet"):
            if path.name not in kept:
                path.unlink()

    def _write(self, path: Path, write: Callable[[Any], object]) -> None:
        """A file appears whole, or not at all."""
        partial = path.with_suffix(".partial")
        try:
            path.parent.mkdir(exist_ok=True)
            with partial.open("wb") as file:
                write(file)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        except OSError as error:
            partial.unlink(missing_ok=True)
            raise RunError(
                f"Could not write to {self.folder}: {error.strerror or error}. The finished batches are "
                "safe. Make room and run the study again to resume it."
            ) from None

    def add(self, table: pa.Table, about: Mapping[str, Any]) -> None:
        self._last_order += 1
        text = json.dumps({**about, "format": FORMAT, "order": self._last_order})
        tagged = table.replace_schema_metadata({"misspec": text})
        self._write(self._batches / f"{uuid.uuid4().hex}.parquet", lambda file: pq.write_table(tagged, file))

    def put_table(self, name: str, table: pa.Table) -> None:
        self._write(self.folder / f"{name}.parquet", lambda file: pq.write_table(table, file))

    def get_table(self, name: str) -> pa.Table | None:
        path = self.folder / f"{name}.parquet"
        return pq.read_table(path) if path.exists() else None

    def drop_table(self, name: str) -> None:
        (self.folder / f"{name}.parquet").unlink(missing_ok=True)
