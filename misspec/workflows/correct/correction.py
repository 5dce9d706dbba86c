"""What `correct` returns."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from misspec.analysis.posterior.grid import GridPosterior
from misspec.analysis.posterior.sets import Sets
from misspec.analysis.report.document import Report
from misspec.analysis.report.reportable import Reportable
from misspec.analysis.report.screen import Screen
from misspec.analysis.selection.best_of_k import BestOfK
from misspec.analysis.selection.effect_prior import EffectPrior
from misspec.analysis.tables import write_csv
from misspec.definitions.selection import Significance
from misspec.errors import InputError
from misspec.readers.effects.effects import Effects
from misspec.workflows.correct import report
from misspec.workflows.correct.answers import bayes_answers, beside_their_rows
from misspec.workflows.correct.beliefs import Beliefs
from misspec.workflows.correct.experiments import Total, best_variants, shipped_total, shrunken

_MOST_SAVED_ROWS = 100_000
_MOST_JUDGED = 10_000
_MOST_DRAWN = 25


def _estimates(table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    return table["naive_estimate"].to_numpy(), table["naive_se"].to_numpy()


@dataclass(repr=False)
class Correction(Reportable):
    """`table` has the significant rows as they came, with the answers beside them."""

    table: pd.DataFrame
    understood: list[str]
    test: Significance
    selection: str
    level: float
    _effects: Effects
    _beliefs: Beliefs
    _race: BestOfK
    _progress: bool

    @property
    def prior(self) -> EffectPrior:
        return self._beliefs.prior

    @property
    def inflation(self) -> float | None:
        """Lambda, if the table is a whole scan."""
        return self._beliefs.inflation.factor if self._beliefs.inflation else None

    @cached_property
    def doubted_rows(self) -> int:
        """How many more of the significant rows are null, if a scan's inflation is all bias."""
        if not (doubt := self._beliefs.doubt):
            return 0
        estimate, se = _estimates(self.table[:: (step := len(self.table) // _MOST_JUDGED + 1)])
        prior = self.prior.for_rows(estimate, se)
        more = doubt.null_share(estimate / se, prior) - prior.given(estimate / se).weights[:, 0]
        return round(step * np.maximum(more, 0).sum())

    @cached_property
    def is_ratio(self) -> bool:
        return bool(self._effects.is_ratio.all())

    @property
    def scale(self) -> str:
        return "log ratio" if self.is_ratio else "effect"

    def posterior(self, rows: ArrayLike) -> GridPosterior:
        """The exact Bayesian posteriors of some rows, by position. `.hpd_set()` gives a set as a value."""
        try:
            chosen = self.table.iloc[np.arange(len(self.table))[np.atleast_1d(rows)]]
        except IndexError:
            raise InputError(f"The rows must be positions in a table of {len(self.table):,}.") from None
        return self._beliefs.posterior(*_estimates(chosen))

    @cached_property
    def sets(self) -> Sets:
        """The column `bayes_set`, as values."""
        return bayes_answers(*_estimates(self.table), self._beliefs, self.level)[0]

    def _refuse_repeats(self, what: str) -> None:
        if self._beliefs.repeated:
            raise InputError(
                f"With redraw-data, only significant rows have an answer, so there is no {what}."
            )

    @cached_property
    def all_rows(self) -> pd.DataFrame:
        """Every row, significant or not, with its shrunken effect and its chance of being positive."""
        self._refuse_repeats("table of all rows")
        rows = np.flatnonzero(self._effects.is_sized)
        return beside_their_rows(
            self._effects, rows, shrunken(self._effects, rows, self._beliefs, self._progress)
        )

    @cached_property
    def best(self) -> pd.DataFrame | None:
        """Each experiment's best variant, significant or not. None unless some experiment has several."""
        effects = self._effects
        if not effects.experiments or not effects.experiments.has_rivals or self._beliefs.repeated:
            return None
        rows, columns = best_variants(effects, effects.experiments, self._race, self.level)
        return beside_their_rows(effects, rows, shrunken(effects, rows, self._beliefs, False) | columns)

    @cached_property
    def total(self) -> Total | None:
        """Of the winners that were shipped, with its interval. None if there are none."""
        self._refuse_repeats("total")
        is_significant = self.test.passes(self._race.sign * self._effects.estimate / self._effects.se)
        return shipped_total(self._effects, is_significant, self._race, self._beliefs, self.level)

    @property
    def has_experiments(self) -> bool:
        return bool(self._effects.experiments) and not self._beliefs.repeated

    @property
    def has_few_rows(self) -> bool:
        """Whether a figure has room for each significant row's intervals."""
        return len(self.table) <= _MOST_DRAWN

    @cached_property
    def names(self) -> list[str]:
        """What a figure calls each significant row."""
        return report.names_of(self)

    def _display(self) -> Screen:
        return report.screen(self)

    def _report(self) -> Report:
        return report.report(self)

    def _write_tables(self, folder: Path) -> None:
        write_csv(self.table, folder / "corrected.csv")
        if max(len(self.table), 1) < len(self._effects.se) <= _MOST_SAVED_ROWS and not self._beliefs.repeated:
            write_csv(self.all_rows, folder / "all_rows.csv")
        if self.best is not None:
            write_csv(self.best, folder / "best.csv")
