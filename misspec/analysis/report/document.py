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

from misspec.analysis.tables import Table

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


def _png(picture: Picture, folder: Path | None) -> dict[str, Any]:
    figure = picture.draw()
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(buffer, format="png", dpi=_DPI, metadata={"Software": None})
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{re.sub(r'[^\w-]+', '-', picture.name)[:80].strip('-')}.png").write_bytes(
            buffer.getvalue()
        )
    return {"data": base64.b64encode(buffer.getvalue()).decode(), "width": round(figure.get_figwidth() * 100)}


@dataclass
class Report:
    title: str
    sections: Sequence[Section]
    provenance: Mapping[str, str]
    findings: Sequence[str] = ()

    def write(self, path: str | os.PathLike[str], figures: Path | None = None) -> Path:
        """Write the page, and each figure into the folder `figures` as well, if one is given."""
        import jinja2

        pages = jinja2.Environment(
            loader=jinja2.PackageLoader("misspec.analysis.report", "."), autoescape=True
        )
        page = pages.get_template("report.html.jinja").render(
            report=self,
            findings=[*self.findings, *(line for section in self.sections for line in section.findings)],
            png=lambda picture: _png(picture, figures),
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
    return {"Seed": "none: nothing is random" if seed is None else str(seed), "Versions": listed}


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
        return self._report().write(path)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write what the command would: the tables, `report.html`, and its figures in `figures/`."""
        self._save(Path(folder), self._write_tables)

    def _save(self, folder: Path, write_tables: Callable[[Path], None]) -> None:
        """The tables come first, so that an error in a sentence or a figure cannot cost them."""
        folder.mkdir(parents=True, exist_ok=True)
        write_tables(folder)
        self._report().write(folder / "report.html", figures=folder / "figures")
