"""What `correct` returns."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from misspec.analysis.posterior.grid import GridPosterior
from misspec.analysis.report.document import Report, Reportable, Section
from misspec.analysis.selection.effect_prior import EffectPrior
from misspec.analysis.selection.significance import Significance, effect_posterior
from misspec.analysis.tables import write_csv
from misspec.errors import InputError
from misspec.workflows.correct import report


@dataclass(repr=False)
class Correction(Reportable):
    """`table` has the significant rows as they came, with the answers beside them."""

    table: pd.DataFrame
    understood: list[str]
    test: Significance
    prior: EffectPrior
    selection: str
    level: float
    is_ratio: bool

    @property
    def scale(self) -> str:
        return "log ratio" if self.is_ratio else "effect"

    def posterior(self, rows: ArrayLike) -> GridPosterior:
        """The exact Bayesian posteriors of some rows, by position. `.hpd_set()` gives a set as a value."""
        try:
            chosen = np.arange(len(self.table))[np.atleast_1d(rows)]
        except IndexError:
            raise InputError(f"The rows must be positions in a table of {len(self.table):,}.") from None
        estimate, se = (self.table[name].to_numpy()[chosen] for name in ("naive_estimate", "naive_se"))
        return effect_posterior(
            estimate, se, self.prior, self.test if self.selection == "redraw-data" else None
        )

    def _display(self) -> Section:
        return report.display(self)

    def _report(self) -> Report:
        return report.report(self)

    def _write_tables(self, folder: Path) -> None:
        write_csv(self.table, folder / "corrected.csv")
