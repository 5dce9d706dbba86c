"""What `combine` returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from misspec.analysis.posterior.marginals import Summary
from misspec.analysis.posterior.sets import Sets
from misspec.analysis.report.document import Report
from misspec.analysis.report.reportable import Reportable
from misspec.analysis.report.screen import Screen
from misspec.analysis.tables import write_csv
from misspec.errors import RunError, check_choice
from misspec.workflows.combine import report

if TYPE_CHECKING:
    import xarray as xr

    from misspec.inference.posterior.outcomes import Fits

_PRECISE = 0.995  # a level, whose effort gives a single fit some tens of thousands of points


@dataclass
class SiteFit:
    fits: "Fits"
    summaries: Mapping[str, Summary]

    @classmethod
    def of(
        cls, factory: Callable[..., Any], sites: Mapping[str, np.ndarray], seed: int, level: float
    ) -> SiteFit:
        from misspec.inference.posterior.outcomes import Failure
        from misspec.studies.methods.fitting import fit_many

        (fits,) = fit_many(factory, [sites], seed, max(level, _PRECISE))
        if isinstance(fits, Failure):
            raise RunError(f"The fit failed: {fits.reason}")
        names = [name for name in ("mu", "sigma", "theta", "prob_nonnull") if name in fits.names]
        return cls(fits, {name: own.summary(level, "hpd") for name, own in fits.marginals(names).items()})

    @property
    def prob_nonnull(self) -> float:
        return self.summaries["prob_nonnull"].mean[0] if "prob_nonnull" in self.summaries else np.nan


@dataclass(repr=False)
class Combination(Reportable):
    """`table` has each model's pooled effect, and `sites` each site's own and shrunken effect."""

    names: list[str]
    _data: Mapping[str, np.ndarray]
    discovery: int | None
    _fits: Mapping[str, SiteFit]
    understood: list[str]
    level: float
    is_ratio: bool
    seed: int

    def _with_ratios(self, table: pd.DataFrame) -> pd.DataFrame:
        if not self.is_ratio:
            return table
        scaled = [name for name in table if name.endswith(("estimate", "median", "lower", "upper"))]
        ratios = {f"{name}_ratio": np.exp(table[name]) for name in scaled if not name.startswith("sigma")}
        return table.assign(**ratios)

    def pooled_set(self, model: str = "full", as_ratio: bool = False) -> Sets:
        sets = self._fits[model].summaries["mu"].sets
        return sets.as_ratios() if as_ratio else sets

    @cached_property
    def table(self) -> pd.DataFrame:
        rows = []
        for model, fit in self._fits.items():
            mu, reason = fit.summaries["mu"], fit.fits.columns["reason"][0]
            numbers = {"mean": mu.mean, "median": mu.median, "lower": mu.sets.lower, "upper": mu.sets.upper}
            numbers |= {"set": mu.sets.texts(), "sigma_median": fit.summaries["sigma"].median}
            state = {
                "prob_nonnull": fit.prob_nonnull,
                "status": "unreliable" if reason else "ok",
                "reason": reason,
            }
            rows.append({"model": model} | {name: own[0] for name, own in numbers.items()} | state)
        return self._with_ratios(pd.DataFrame(rows))

    @cached_property
    def sites(self) -> pd.DataFrame:
        estimate, se = self._data["estimate"], self._data["se"]
        reach, theta = ndtri((1 + self.level) / 2) * se, self._fits["full"].summaries["theta"]
        columns = {"site": self.names, "discovery": np.arange(len(se)) == self.discovery, **self._data}
        columns |= {"lower": estimate - reach, "upper": estimate + reach, "shrunken_median": theta.median}
        columns |= {"shrunken_lower": theta.sets.lower, "shrunken_upper": theta.sets.upper}
        return self._with_ratios(pd.DataFrame(columns))

    def posterior(self, model: str = "full") -> "xr.DataTree":
        """One model's fit as an ArviZ object."""
        from misspec.studies.methods.fitting import sample_of

        check_choice("model", model, self._fits)
        return sample_of([self._fits[model].fits]).datatree()

    def _display(self) -> Screen:
        return report.screen(self)

    def _report(self) -> Report:
        return report.report(self)

    def _write_tables(self, folder: Path) -> None:
        write_csv(self.table, folder / "combined.csv")
        write_csv(self.sites, folder / "sites.csv")
