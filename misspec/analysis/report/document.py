"""Reports as plain data, and their rendering as text, in Jupyter, and as one offline HTML file."""

import base64
import html
import io
import os
import platform
import re
import textwrap
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

from misspec.analysis.report.folder import FIGURE_KINDS, FIGURES, REPORT, ResultFolder
from misspec.analysis.tables import Table
from misspec.errors import InputError, check_choice, check_kind

_DPI = 150
MOST_ROWS = 1500
"""Of one table in a report. The files beside the report have them all."""


@dataclass
class Picture:
    """A figure that is drawn only if a report is written."""

    name: str
    caption: str
    draw: Callable[[], Any]


def plot(name: str, /, *arguments: Any, **options: Any) -> Callable[[], Any]:
    """A call to a function of `plots`, put off so that matplotlib loads only when a figure is wanted."""
    return lambda: getattr(import_module("misspec.analysis.plots"), name)(*arguments, **options)


@dataclass
class Section:
    """`findings` also open the report. `text` and `facts` stay in the section."""

    title: str
    findings: Sequence[str] = ()
    text: Sequence[str] = ()
    facts: Mapping[str, str] = field(default_factory=dict)
    tables: Sequence[Table] = ()
    pictures: Sequence[Picture] = ()

    def __repr__(self) -> str:
        def wrapped(lines: Sequence[str]) -> str:
            return "\n".join(textwrap.fill(line, 110, subsequent_indent="  ") for line in lines)

        return "\n\n".join(
            filter(None, [wrapped(self.text), *map(repr, self.tables), wrapped(self.findings)])
        )

    def _repr_html_(self) -> str:
        def paragraphs(lines: Sequence[str]) -> str:
            return "".join(f"<p>{html.escape(line)}</p>" for line in lines)

        return (
            paragraphs(self.text)
            + "".join(table._repr_html_() for table in self.tables)
            + paragraphs(self.findings)
        )


def _png(picture: Picture, folder: Path | None, kind: str) -> dict[str, Any]:
    figure = picture.draw()
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(buffer, format="png", dpi=_DPI, metadata={"Software": None})
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
            stem = re.sub(r"[^\w-]+", "-", picture.name)[:80].strip("-")
            (folder / f"{stem}.png").write_bytes(buffer.getvalue())
            if kind != "png":
                figure.savefig(folder / f"{stem}.{kind}")
    return {"data": base64.b64encode(buffer.getvalue()).decode(), "width": round(figure.get_figwidth() * 100)}


@dataclass
class Report:
    title: str
    sections: Sequence[Section]
    provenance: Mapping[str, str]
    findings: Sequence[str] = ()

    def write(self, path: str | os.PathLike[str], figures: Path | None = None, kind: str = "png") -> Path:
        """Write the page, and each figure into any folder `figures`, as a PNG and as this `kind`."""
        import jinja2

        pages = jinja2.Environment(
            loader=jinja2.PackageLoader("misspec.analysis.report", "."), autoescape=True
        )
        page = pages.get_template("report.html.jinja").render(
            report=self,
            findings=[*self.findings, *(line for section in self.sections for line in section.findings)],
            png=lambda picture: _png(picture, figures, kind),
            shown=lambda table: Table(table.frame[:MOST_ROWS]).rows,
        )
        path = Path(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(page, encoding="utf-8")
        return path


def versions() -> dict[str, str]:
    libraries = ("misspec", "pymc", "pytensor", "arviz", "jax", "nutpie", "numpy", "scipy", "pandas")
    return {"python": platform.python_version()} | {name: version(name) for name in libraries}


def provenance(seed: int | None, used: Mapping[str, str] | None = None) -> dict[str, str]:
    listed = ", ".join(f"{name} {number}" for name, number in (used or versions()).items())
    return {
        "Seed": "none: the same input always gives the same result" if seed is None else str(seed),
        "Versions": listed,
    }


class Reportable(ABC):
    """A result that displays itself in a terminal and in Jupyter, and writes a report."""

    @abstractmethod
    def _display(self) -> Section: ...

    @abstractmethod
    def _report(self) -> Report: ...

    def _write_tables(self, folder: Path) -> None:
        return

    def __repr__(self) -> str:
        return repr(self._display())

    def _repr_html_(self) -> str:
        return self._display()._repr_html_()

    def report(self, path: str | os.PathLike[str] = "report.html") -> Path:
        """Write one offline HTML file with the findings, design, tables, figures and diagnostics."""
        check_kind("The report's path", path, (str, os.PathLike), "that of a file")
        if Path(path).is_dir():
            raise InputError(f"{path} is a folder. Name a file, or use `save` to write into a folder.")
        return self._report().write(path)

    def save(self, folder: str | os.PathLike[str], *, figures: str = "png") -> None:
        """Write what the command would: the tables, `report.html`, and its figures in `figures/`.

        With `figures` of "pdf" or "svg", each is saved as a vector too. All that an earlier save wrote there
        is replaced. A file of your own never is.
        """
        self._save(folder, {}, figures)

    def _save(
        self, folder: str | os.PathLike[str], exports: Mapping[str, Callable[[Path], object]], figures: str
    ) -> None:
        """The tables come first, so that an error in a sentence or a figure cannot cost them.

        `exports` write further files, by name.
        """
        check_kind("The folder", folder, (str, os.PathLike), "a path")
        check_choice("kind of figure", figures, FIGURE_KINDS)
        results = ResultFolder(Path(folder))
        results.check_free(exports)
        with results.adding() as place:
            self._write_tables(place)
        for name, write in exports.items():
            with results.adding() as place:
                write(place / name)
        with results.adding() as place:
            self._report().write(place / REPORT, place / FIGURES, figures)
