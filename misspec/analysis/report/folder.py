"""A folder of results, in which all of our own files are replaced and none of the user's."""

import base64
import hashlib
import itertools
import json
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from misspec.errors import InputError

REPORT = "report.html"
FIGURES = "figures"
FIGURE_KINDS = ("png", "pdf", "svg")
_MANIFEST = ".misspec-files.json"
_REPORT_MARKS = (b"<h2>Seed and versions</h2>", b", misspec ", b"default-src 'none'; img-src data:;")
# How the tables of version 0.1.0, which kept no manifest, are told from a user's: a run of their columns.
_HEADERS = {
    "summary.csv": b"family,profile,quantity,at,mean,median,sd,lower,upper,status",
    "comparison.csv": b"family,elpd,se,p_loo,elpd_diff,diff_se,weight,high_k,status,reason,rejected",
    "curve_draws.csv": b"family,profile,draw,time,survival",
    "performance.csv": b"method,estimand,measure,value,mcse,replicates,unreliable,failed,dropped",
    "corrected.csv": b"row,naive_estimate,naive_se,naive_z,conditional_mean,conditional_mode",
}
_ESTIMATES = "estimates.parquet"
_ESTIMATES_COLUMNS = {"replicate", "method", "estimand", "truth", "covered", "status", "gaps", "sampler"}


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_plain_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _is_taken(path: Path) -> bool:
    return path.exists() or path.is_symlink()


def _has_our_columns(path: Path) -> bool:
    if path.name == _ESTIMATES:
        import pyarrow as pa
        import pyarrow.parquet as pq

        try:
            return set(pq.read_schema(path).names) >= _ESTIMATES_COLUMNS
        except pa.ArrowException:
            return False
    with path.open("rb") as file:
        header = file.readline(2**20).rstrip()
    if path.name == "corrected.csv":
        return _HEADERS[path.name] in header
    return header.endswith(_HEADERS[path.name])


class ResultFolder:
    """A file is ours if the manifest lists it with its present content. A study's store is never listed."""

    def __init__(self, path: Path) -> None:
        if any(_is_taken(place) and not place.is_dir() for place in (path, *path.parents)):
            raise InputError(f"{path} is not a folder.")
        self.path = path
        self._written: dict[str, str] = {}
        self._ours = self._find_ours()

    def _our_page(self) -> bytes:
        """The report, if it is ours. `.report(path)` may have written it, so it is known by its content."""
        page = (self.path / REPORT).read_bytes() if _is_plain_file(self.path / REPORT) else b""
        is_ours = page.rstrip().endswith(b"</html>") and all(mark in page for mark in _REPORT_MARKS)
        return page if is_ours else b""

    def _files(self) -> dict[str, Path]:
        """Only these are ever removed, whatever a manifest may name."""
        figures = (path for kind in FIGURE_KINDS for path in self.path.glob(f"{FIGURES}/*.{kind}"))
        paths = [*self.path.glob("*"), *figures]
        return {path.relative_to(self.path).as_posix(): path for path in paths if _is_plain_file(path)}

    def _manifest(self) -> dict[str, str] | None:
        try:
            return dict(json.loads((self.path / _MANIFEST).read_text(encoding="utf-8"))["files"])
        except OSError, ValueError, KeyError, TypeError:
            return None

    def _find_ours(self) -> set[Path]:
        page = self._our_page()
        manifest = self._manifest()

        def is_ours(name: str, path: Path) -> bool:
            if name == REPORT:
                return bool(page)
            if manifest is not None:
                return name in manifest and manifest[name] == _digest(path)
            if path.parent != self.path:  # a figure, which our page would hold too
                return bool(page) and b'base64,%b"' % base64.b64encode(path.read_bytes()) in page
            return name in (*_HEADERS, _ESTIMATES) and _has_our_columns(path)

        return {path for name, path in self._files().items() if is_ours(name, path)}

    def would_remove(self, path: Path) -> bool:
        return path.resolve() in {own.resolve() for own in self._ours}

    def check_free(self, tables: Iterable[str]) -> None:
        """Refuse if the report or one of these tables would overwrite a file of the user's."""
        taken = [self.path / name for name in (REPORT, *tables) if _is_taken(self.path / name)]
        if not (self.path / FIGURES).is_dir() and _is_taken(self.path / FIGURES):
            taken.append(self.path / FIGURES)
        for path in taken:
            if path not in self._ours:
                raise InputError(
                    f"{path} was not written by misspec, or has been changed since, so it will not be "
                    "overwritten. Move or rename it, or choose another folder (--out)."
                )

    def _free_name(self, name: Path) -> Path:
        """A figure's name is not known before the work is done, so it gives way to the user's file."""
        numbered = (name.with_stem(f"{name.stem}-{number}") for number in itertools.count(2))
        return next(own for own in itertools.chain([name], numbered) if not _is_taken(self.path / own))

    @contextmanager
    def adding(self) -> Iterator[Path]:
        """An empty folder to write into. Its files then move in, in place of those of any earlier save."""
        self.path.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.path, prefix=".saving-") as place:
            staging = Path(place)
            yield staging
            self.check_free(path.name for path in staging.iterdir() if path.is_file() and path.name != REPORT)
            self._remove_earlier()
            for path in sorted(path for path in staging.rglob("*") if path.is_file()):
                self._move_in(path, self._free_name(path.relative_to(staging)), staging)

    def _remove_earlier(self) -> None:
        had_figures = any(path.parent != self.path for path in self._ours)
        while self._ours:
            self._ours.pop().unlink(missing_ok=True)
        if had_figures:
            with suppress(OSError):  # the user may keep figures there too
                (self.path / FIGURES).rmdir()

    def _move_in(self, path: Path, name: Path, staging: Path) -> None:
        # The manifest goes first, so that a kill leaves no file of ours that looks like the user's.
        self._written[name.as_posix()] = _digest(path)
        (staging / _MANIFEST).write_text(json.dumps({"files": self._written}, indent=1), encoding="utf-8")
        (staging / _MANIFEST).replace(self.path / _MANIFEST)
        (self.path / name).parent.mkdir(exist_ok=True)
        path.replace(self.path / name)
