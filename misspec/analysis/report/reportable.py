"""What every result can do: show itself, write a report, and save a folder."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from misspec.analysis.report.document import Report
from misspec.analysis.report.folder import FIGURE_KINDS, FIGURES, REPORT, ResultFolder
from misspec.analysis.report.page import write_page
from misspec.analysis.report.screen import Screen
from misspec.errors import InputError, check_choice, check_kind


class Reportable(ABC):
    """A result that displays itself in a terminal and in Jupyter, and writes a report."""

    @abstractmethod
    def _display(self) -> Screen: ...

    @abstractmethod
    def _report(self) -> Report: ...

    def _write_tables(self, folder: Path) -> None:
        return

    def __repr__(self) -> str:
        return repr(self._display())

    def _repr_html_(self) -> str:
        return self._display()._repr_html_()

    def report(self, path: str | os.PathLike[str] = "report.html") -> Path:
        """Write one offline HTML file with the findings, figures, tables, methods and diagnostics."""
        check_kind("The report's path", path, (str, os.PathLike), "that of a file")
        if Path(path).is_dir():
            raise InputError(f"{path} is a folder. Name a file, or use `save` to write into a folder.")
        return write_page(self._report(), path)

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
            write_page(self._report(), place / REPORT, place / FIGURES, figures)


def as_saved(result: Reportable, folder: Path) -> str:
    """What a command prints: the result's screen, which points to the folder that it was saved in."""
    rest = f"Wrote {folder / REPORT}, with the tables and figures beside it."
    return repr(replace(result._display(), rest=rest))
