"""What `fit` returns: estimates for each model and profile, their comparison, and draws to export."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from misspec.analysis.report.document import Report
from misspec.analysis.report.reportable import Reportable
from misspec.analysis.report.screen import Screen
from misspec.analysis.tables import Table, write_csv
from misspec.analysis.workbook import cycle_times
from misspec.errors import (
    InputError,
    RunError,
    check_choice,
    check_count,
    check_kind,
    check_positive,
    known_options,
)
from misspec.progress import progress_bar
from misspec.readers.survival import SurvivalData
from misspec.workflows.check import readings_table
from misspec.workflows.survival.candidates import counts_of
from misspec.workflows.survival.comparison import OVERALL, STACKED, Comparison
from misspec.workflows.survival.options import positive_times
from misspec.workflows.survival.plan import Plan
from misspec.workflows.survival.result import report, workbook
from misspec.workflows.survival.result.checks import (
    PredictiveByArm,
    part_readings,
    predictive_of,
    proportionality_reading,
)
from misspec.workflows.survival.result.estimates import CURVES, QUANTITIES, Estimates
from misspec.workflows.survival.result.fitting import fit_models
from misspec.workflows.survival.result.model_fit import ModelFit
from misspec.workflows.survival.result.observed import Observed

_FIGURE_DRAWS = 1000
_MOST_VALUES = 10**8
_COMPARED = [
    "elpd",
    "se",
    "p_loo",
    "elpd_diff",
    "diff_se",
    "weight",
    "high_k",
    "status",
    "reason",
    "rejected",
]


@dataclass(repr=False, eq=False)
class SurvivalFit(Reportable):
    """`fit["weibull"]` is that model's ArviZ object."""

    plan: Plan
    families: Mapping[str, ModelFit]
    _progress: bool = False

    @classmethod
    def of(cls, plan: Plan, workers: int | None, progress: bool, rivals: Sequence[str] = ()) -> SurvivalFit:
        """Fit the plan's models, and those of some further families as `rivals`."""
        fits = fit_models(plan, rivals, workers, progress)
        if not any(own.has_draws for own in fits.values()):
            raise RunError(" ".join(f"{name}: {own.reason}" for name, own in fits.items()))
        return cls(plan, fits, progress)

    def __getitem__(self, family: str) -> xr.DataTree:
        check_choice("family", family, self.families)
        return self.families[family].idata

    @property
    def data(self) -> SurvivalData:
        return self.plan.data

    @property
    def profiles(self) -> list[str]:
        return list(self.plan.profiles)

    @property
    def horizon(self) -> float:
        return self.plan.horizon

    @property
    def follow_up(self) -> float:
        return self.data.follow_up

    @property
    def origin(self) -> float:
        """The first entry. Before it, the data say nothing."""
        return 0.0 if self.data.entry is None else float(self.data.entry.min())

    @property
    def unit(self) -> str | None:
        return self.data.unit

    @property
    def time_label(self) -> str:
        return f"time ({self.unit})" if self.unit else self.plan.time_name

    @cached_property
    def observed(self) -> Observed:
        return Observed(self.plan)

    @cached_property
    def _compared(self) -> Comparison | None:
        sound = {name: own for name, own in self.families.items() if own.is_sound}
        if len(self.families) == 1 or not sound:
            return None
        loo = {}
        with progress_bar(len(sound), self._progress, "comparison") as bar:
            for name, own in sound.items():
                loo[name] = own.loo[0]
                bar.update()
        return Comparison(loo, counts_of(self.plan.arguments()))

    def _scores(self, name: str) -> dict[str, Any]:
        own, compared = self.families[name], self._compared
        found: dict[str, Any] = {"status": own.status, "reason": own.reason, "rejected": False}
        if own.has_draws:
            highest = sum(part.highest_log_likelihood for part in own.parts.values())
            penalties = {"aic": 2, "bic": np.log(self.data.size)}
            found |= {key: penalty * own.dimension - 2 * highest for key, penalty in penalties.items()}
            found |= {"log_likelihood": highest, "parameters": own.dimension}
        if compared and name in compared.loo:
            left_out, within, is_doubtful = own.loo
            found |= dict(zip(("elpd", "se"), compared.total(left_out), strict=True))
            found |= dict(zip(("elpd_diff", "diff_se"), compared.gap(name), strict=True))
            found |= {"p_loo": compared.total(within - left_out)[0], "high_k": int(is_doubtful.sum())}
            found |= {"weight": compared.stack[name], "rejected": name not in compared.plausible}
        return found

    @cached_property
    def comparison(self) -> pd.DataFrame:
        """PSIS-LOO for each model, best first, with stacking weights, AIC and BIC.

        A doubtful fit is labelled and gets no weight.
        """
        columns = [*_COMPARED, "aic", "bic", "log_likelihood", "parameters"]
        table = pd.DataFrame(
            map(self._scores, self.families), pd.Index(self.families, name="family"), columns
        )
        return table.sort_values("elpd", ascending=False, kind="stable").reset_index()

    @cached_property
    def pools(self) -> dict[str, dict[str, float]]:
        """`stacked` and `overall`, with their models' shares. One model alone needs neither."""
        compared = self._compared
        if compared:
            return {pool: compared.shares(pool) for pool in [STACKED] * (len(compared.loo) > 1) + [OVERALL]}
        fitted = [name for name, own in self.families.items() if own.has_draws]
        return {OVERALL: dict.fromkeys(fitted, 1 / len(fitted))} if len(self.families) > 1 else {}

    @cached_property
    def methods(self) -> list[str]:
        """The models that have draws, and their pools."""
        return [*(name for name, own in self.families.items() if own.has_draws), *self.pools]

    @property
    def preferred(self) -> str:
        """The answer that the findings lead with."""
        return OVERALL if self.pools else self.methods[0]

    def status(self, family: str) -> str:
        """A pool has the status of the models that give it half of its draws or more."""
        shares = self.pools.get(family, {family: 1.0})
        totals = pd.Series(shares).groupby(lambda name: self.families[name].status).sum()
        return next((own for own in totals.index if own != "ok" and totals[own] > 0.499), "ok")

    @cached_property
    def estimates(self) -> Estimates:
        return Estimates(self.plan, self.families, self.pools)

    def quantity(self, family: str, name: str, at: Any = None, draws: int | None = None) -> np.ndarray:
        """Draws as [draw, profile], with a last axis for the times of `survival` or `hazard`."""
        check_choice("family", family, self.methods)
        check_choice("quantity", name, QUANTITIES)
        if draws is not None:
            check_count("draws", draws, 1, _MOST_VALUES)
        if at is not None and name.endswith("rmst"):
            check_positive("The horizon", at)
        elif at is not None:
            positive_times("The times", at, zero=True)
        return self.estimates.draws(family, name, at, draws)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """Every estimate with its interval. A difference between two infinite means is left empty."""
        tables = []
        with progress_bar(len(self.methods), self._progress, "summary") as bar:
            for family in self.methods:
                tables.append(self.estimates.summary(family).assign(status=self.status(family)))
                bar.update()
        return pd.concat(tables, ignore_index=True)

    @cached_property
    def headline(self) -> pd.DataFrame:
        """The RMST and its differences: to the horizon, and inside follow-up beside Kaplan-Meier's."""
        wanted: list[tuple[str, float | None]] = [("rmst", None)]
        wanted += [("discounted_rmst", None)] if self.plan.discount else []
        wanted += [("rmst", self.observed.inside)] if self.observed.inside < self.horizon else []
        modelled = [self.estimates.table(self.preferred, name, at) for name, at in wanted]
        return pd.concat([*modelled, self.observed.rmst()], ignore_index=True)

    def band(self, family: str, quantity: str, times: np.ndarray) -> np.ndarray:
        """The median and the pointwise interval, each as [profile, time], given survival to `origin`."""
        return self.estimates.band(family, quantity, times, self.origin)

    @known_options
    def curve_draws(
        self, times: float | Sequence[float] | None = None, family: str | None = None, draws: int = 1000
    ) -> pd.DataFrame:
        """Survival curves for a cost-effectiveness model, as `family, profile, draw, time, survival`.

        Profiles share their draw numbers, so differences keep their correlation. The default is `overall`, at
        100 steps to the horizon. A pool's draws take its models in turn, and `family` names each one's.
        """
        check_count("draws", draws, 1, _MOST_VALUES)
        if times is None:
            grid = np.linspace(0, self.horizon, 101)
        else:
            grid = np.array(positive_times("The times", times, zero=True))
        if not 0 < draws * len(grid) * len(self.profiles) <= _MOST_VALUES:
            raise InputError("Ask for between 1 and 100 million values: draws times times times profiles.")
        family = family or self.preferred
        values = self.quantity(family, "survival", grid, draws).swapaxes(0, 1)
        index = pd.MultiIndex.from_product(
            [self.profiles, range(draws), grid], names=["profile", "draw", "time"]
        )
        table = pd.DataFrame({"survival": values.ravel()}, index).reset_index()
        table.insert(0, "family", self.estimates.sources(family, draws)[table["draw"]])
        return table

    @known_options
    def workbook(
        self,
        path: str | os.PathLike[str],
        cycle: float | None = None,
        draws: int = 1000,
        family: str | None = None,
    ) -> Path:
        """Write an Excel workbook for a cost-effectiveness model: curves by cycle, and the parameters.

        The default `cycle` is a month, or a hundredth of the horizon if the unit of time is not known.
        """
        check_kind("The workbook's path", path, (str, os.PathLike), "that of an .xlsx file")
        if Path(path).suffix.lower() != ".xlsx" or Path(path).is_dir():
            raise InputError(f"A workbook is a file whose name ends in .xlsx, not {path}.")
        check_choice("family", family or self.preferred, self.methods)
        times = cycle_times(self.horizon, self.plan.year, cycle, draws, len(self.profiles))
        return workbook.write(self, Path(path), times, draws, family or self.preferred, self._progress)

    @known_options
    def densities(self, estimand: str | None) -> tuple[str, dict[str, Any]]:
        """For `plots.posteriors`: the RMST, the median or the mean under each model."""
        name = estimand or "rmst"
        check_choice("quantity", name, [own for own in QUANTITIES if own not in CURVES])
        draws = {family: self.quantity(family, name, draws=_FIGURE_DRAWS) for family in self.methods}
        weights = np.full(_FIGURE_DRAWS, 1 / _FIGURE_DRAWS)
        panels = {
            p: ({f: (values[:, i], weights) for f, values in draws.items()}, np.nan)
            for i, p in enumerate(self.profiles[:12])
        }
        return f"RMST to {self.plan.with_unit(self.horizon)}" if name == "rmst" else name, panels

    @cached_property
    def predictive(self) -> dict[str, PredictiveByArm]:
        fitted = {name: own for name, own in self.families.items() if own.has_draws}
        return {name: predictive_of(own) for name, own in fitted.items()}

    def checks(self) -> Table:
        """Proportional hazards, and each model's predictive, information-matrix and sensitivity checks."""
        return self._checks

    @cached_property
    def _checks(self) -> Table:
        proportionality = proportionality_reading(self.plan)
        readings = {"(the arms)": [proportionality]} if proportionality else {}
        with progress_bar(len(self.predictive), self._progress, "check") as bar:
            for name, predictive in self.predictive.items():
                own = self.families[name]
                readings[name] = [predictive.reading()]
                # Checks for each arm of a model are worth their room only if the answer rests on it.
                if name == own.candidate.family_name or name in self.pools[OVERALL]:
                    readings[name] += part_readings(own)
                bar.update()
        return readings_table(readings, "Checks.")

    def _display(self) -> Screen:
        return report.screen(self)

    def _report(self) -> Report:
        return report.report(self)

    def _write_tables(self, folder: Path) -> None:
        write_csv(self.summary, folder / "summary.csv")
        write_csv(self.comparison, folder / "comparison.csv")
        write_csv(self.headline, folder / "headline.csv")

    @known_options
    def save(
        self,
        folder: str | os.PathLike[str],
        draws: int = 0,
        *,
        workbook: bool = False,
        cycle: float | None = None,
        figures: str = "png",
    ) -> None:
        """Write what the command would, with `figures` also as "pdf" or "svg".

        With `draws`, that many curves go to `curve_draws.csv`. `workbook` or a `cycle` adds `workbook.xlsx`.
        """
        check_count("draws", draws, 0, _MOST_VALUES)
        exports: dict[str, Callable[[Path], object]] = {}
        if draws:
            exports["curve_draws.csv"] = lambda path: write_csv(self.curve_draws(draws=draws), path)
        if workbook or cycle is not None:
            exports["workbook.xlsx"] = lambda path: self.workbook(path, cycle, draws or 1000)
        self._save(folder, exports, figures)
