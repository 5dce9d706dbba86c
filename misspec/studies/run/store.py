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

from misspec.errors import InputError, RunError, describe, listing
from misspec.studies.scenarios import Scenario

FORMAT = 1
_FIXED = {
    "seed": "seed",
    "level": "interval level",
    "interval": "kind of interval",
    "ranks": "choice of ranks",
    "nulls": "null values",
    "decisions": "decision rules",
}


def _changes(stored: Mapping[str, Any], asked: Mapping[str, Any]) -> Iterator[str]:
    for key, name in _FIXED.items():
        if stored[key] != asked[key]:
            yield f"the {name} (stored {stored[key]}, now {asked[key]})"
    if stored["seed"] != asked["seed"]:
        return  # every fingerprint differs, which would only mislead
    old, new = (sorted(next(iter(record["scenarios"].values()))) for record in (stored, asked))
    if old != new:
        yield f"the scenario's names (stored {listing(old)}, now {listing(new)})"
    for part, prints in asked["fingerprints"].items():
        before = stored["fingerprints"].get(part, {})
        differing = [key for key, value in prints.items() if value and before.get(key) not in (None, value)]
        if differing:
            labels = stored["scenarios"].get(differing[-1])
            yield part + (f" (seen in {Scenario({}, labels)})" if labels else "")
            if part == "the generator" and labels:
                return  # the models hold the data, so they would all differ too


class Store:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        self._record, self._batches = self.folder / "study.json", self.folder / "batches"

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

    def record(self) -> dict[str, Any]:
        try:
            record = json.loads(self._record.read_text(encoding="utf-8"))
            version = record["format"]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self.folder} holds no readable study: {describe(error)}") from None
        if version != FORMAT:
            raise InputError(
                f"{self.folder} is in format {version}, and this misspec reads {FORMAT}. Upgrade misspec."
            )
        return record

    def scenarios_of(self, part: str) -> dict[str, Any]:
        """The scenarios in which the generator or a method has been fingerprinted."""
        if not self._record.exists():
            return {}
        record = self.record()
        return {
            key: labels
            for key, labels in record["scenarios"].items()
            if key in record["fingerprints"].get(part, {})
        }

    def begin(self, asked: dict[str, Any]) -> None:
        """Add a run's scenarios and methods to the folder, unless that would mix two studies."""
        if self._record.exists() or any(self._batches.glob("*.parquet")):
            stored = self.record()
            if changes := list(_changes(stored, asked)):
                upgraded = (
                    ""
                    if stored["versions"] == asked["versions"]
                    else " Library versions differ too, which may be the cause."
                )
                raise InputError(
                    f"{self.folder} holds a study that differs in {'; '.join(changes)}. Nothing was changed. "
                    f"Choose another folder, or delete this one to start again.{upgraded}"
                )
            prints = {
                part: stored["fingerprints"].get(part, {}) | new
                for part, new in asked["fingerprints"].items()
            }
            merged = {key: stored[key] | asked[key] for key in ("scenarios", "methods")}
            if any(merged[key].keys() != stored[key].keys() for key in merged):
                (self.folder / "pseudo_true.parquet").unlink(missing_ok=True)  # it would lack the new rows
            asked = asked | merged | {"fingerprints": stored["fingerprints"] | prints}
        self._write(
            self._record, lambda file: file.write(json.dumps({"format": FORMAT, **asked}, indent=1).encode())
        )
        for leftover in self._batches.glob("*.partial"):
            leftover.unlink()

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
        tagged = table.replace_schema_metadata({"misspec": json.dumps({"format": FORMAT, **about})})
        self._write(self._batches / f"{uuid.uuid4().hex}.parquet", lambda file: pq.write_table(tagged, file))

    def batches(self) -> Iterator[tuple[pa.Table, dict[str, Any]]]:
        for path in sorted(self._batches.glob("*.parquet")):
            try:
                table = pq.ParquetFile(path).read()
                about = json.loads(table.schema.metadata[b"misspec"])
            except (pa.ArrowException, OSError, KeyError, TypeError):
                raise InputError(
                    f"{path} is damaged. Delete it, and run the study again to redo its rows."
                ) from None
            yield table.replace_schema_metadata(), about

    def put_table(self, name: str, table: pa.Table) -> None:
        self._write(self.folder / f"{name}.parquet", lambda file: pq.write_table(table, file))

    def get_table(self, name: str) -> pa.Table | None:
        path = self.folder / f"{name}.parquet"
        return pq.read_table(path) if path.exists() else None
