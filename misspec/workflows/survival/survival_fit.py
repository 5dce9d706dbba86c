"""What `fit` returns: estimates for each family and profile, their comparison, and draws to export."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from misspec.analysis.kaplan_meier import kaplan_meier, turnbull
from misspec.analysis.posterior.draws import WeightedDraws, resample
from misspec.analysis.report.document import Report, Reportable, Section
from misspec.analysis.tables import Table, write_csv
from misspec.errors import (
    InputError,
    RunError,
    check_choice,
    check_count,
    check_positive,
    known_options,
)
from misspec.models import Curves
from misspec.models.survival.model import COEFFICIENTS
from misspec.progress import progress_bar
from misspec.readers.survival import SurvivalData
from misspec.studies.methods.composites import stack_shares
from misspec.workflows.check import readings_table
from misspec.workflows.survival import fit_report
from misspec.workflows.survival.family_fit import FamilyFit
from misspec.workflows.survival.options import positive_times

STACKED = "stacked"
_STACKED_DRAWS = 4000
_BAND_DRAWS = 1000
_MOST_VALUES = 10**8
_NEAR_CERTAIN = 1e-3  # a term this close to zero, such as very early censoring, has a meaningless Pareto k
_CONTRASTED = ("survival", "hazard", "median", "mean", "rmst", "discounted_mean", "discounted_rmst")


@dataclass(repr=False, eq=False)
class SurvivalFit(Reportable):
    """`fit["weibull"]` is that family's ArviZ object."""

    data: SurvivalData
    families: Mapping[str, FamilyFit]
    time_name: str
    profile_rows: Mapping[str, np.ndarray] | None
    times: Sequence[float]
    horizon: float
    discount: float
    """As a continuous rate for each unit of time."""
    level: float
    seed: int
    _progress: bool = False
    _curves_by_count: dict[tuple[str, int | None], Curves] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        if not any(own.sample for own in self.families.values()):
            raise RunError(" ".join(f"{name}: {own.reason}" for name, own in self.families.items()))

    def __getitem__(self, family: str) -> xr.DataTree:
        check_choice("family", family, self.families)
        return self.families[family].idata

    @property
    def profiles(self) -> list[str]:
        return list(self.profile_rows or [""])

    @property
    def profile_matrix(self) -> np.ndarray | None:
        return np.array(list(self.profile_rows.values())) if self.profile_rows else None

    @property
    def follow_up(self) -> float:
        return self.data.follow_up

    @property
    def origin(self) -> float:
        """The first entry. Before it, the data say nothing."""
        return 0.0 if self.data.entry is None else float(self.data.entry.min())

    @cached_property
    def comparison(self) -> pd.DataFrame:
        """PSIS-LOO for each family, best first, with stacking weights.

        A doubtful fit is labelled and gets no weight.
        """
        rows: dict[str, dict[str, Any]] = {
            name: {"status": own.status, "reason": own.reason} for name, own in self.families.items()
        }
        sound = [name for name, own in self.families.items() if own.is_sound]
        if len(self.families) > 1 and sound:
            pointwise = np.array([self.families[name].loo.elpd_i.to_numpy() for name in sound])
            gaps = pointwise - pointwise[pointwise.sum(axis=1).argmax()]
            shares = stack_shares({name: rival for name in sound if (rival := self.families[name].rival)})
            for name, gap in zip(sound, gaps, strict=True):
                loo = self.families[name].loo
                rows[name] |= {
                    "elpd": loo.elpd,
                    "se": loo.se,
                    "p_loo": loo.p,
                    "elpd_diff": gap.sum(),
                    "diff_se": np.sqrt(len(gap) * gap.var()),
                }
                rows[name] |= {
                    "weight": shares.get(name, 0.0),
                    "high_k": int(((loo.pareto_k > loo.good_k) & (loo.elpd_i < -_NEAR_CERTAIN)).sum()),
                }
        columns = ["elpd", "se", "p_loo", "elpd_diff", "diff_se", "weight", "high_k", "status", "reason"]
        table = pd.DataFrame(rows.values(), pd.Index(rows, name="family"), columns)
        # Under 4, a difference is too small for its standard error to be trusted.
        table["rejected"] = table["elpd_diff"] < -np.maximum(2 * table["diff_se"], 4)
        return table.sort_values("elpd", ascending=False, kind="stable").reset_index()

    @cached_property
    def methods(self) -> list[str]:
        """The families that have draws, and their stack if there is one."""
        fitted = [name for name, own in self.families.items() if own.sample]
        return [*fitted, STACKED] if self.comparison["weight"].count() > 1 else fitted

    @property
    def preferred(self) -> str:
        return (
            STACKED
            if STACKED in self.methods
            else next(f for f in self.comparison["family"] if f in self.methods)
        )

    def _curves(self, family: str, count: int | None) -> Curves:
        if (family, count) not in self._curves_by_count:
            own = self.families[family]
            total = len(next(iter(own.draws.values())))
            chosen = slice(None) if count is None else np.arange(count) * total // max(count, 1)
            self._curves_by_count[family, count] = own.curves(self.profile_matrix, 1, chosen)
        return self._curves_by_count[family, count]

    def quantity(self, family: str, name: str, at: Any = None, draws: int | None = None) -> np.ndarray:
        """Draws as [draw, profile], with a last axis for the times of `survival` or `hazard`."""
        check_choice("family", family, self.methods)
        check_choice("quantity", name, _CONTRASTED)
        if draws is not None:
            check_count("draws", draws, 1, _MOST_VALUES)
        if at is not None and name.endswith("rmst"):
            check_positive("The horizon", at)
        elif at is not None:
            positive_times("The times", at, zero=True)
        if family == STACKED:
            weights = self.comparison.set_index("family")["weight"].dropna()
            counts = np.bincount(
                resample(weights.to_numpy(), draws or _STACKED_DRAWS), minlength=len(weights)
            )
            return np.concatenate(
                [
                    self.quantity(f, name, at, int(count))
                    for f, count in zip(weights.index, counts, strict=True)
                    if count
                ]
            )
        curves = self._curves(family, draws)
        discount = self.discount if name.startswith("discounted") else 0.0
        if name in ("survival", "hazard"):
            return getattr(curves, name)(self.times if at is None else at)
        if name == "median":
            return curves.median
        if name.endswith("mean"):
            return curves.mean(discount)
        return curves.rmst(at or self.horizon, discount)

    def _series(self, family: str) -> Iterator[tuple[str, str, float, np.ndarray]]:
        """(profile, quantity, at, draws) for each row of the summary."""
        for name, values in self.families[family].draws.items() if family != STACKED else ():
            names = self.data.covariates.names if name == COEFFICIENTS and self.data.covariates else [name]
            yield from (
                ("", text, np.nan, column)
                for text, column in zip(names, values.reshape(len(values), -1).T, strict=True)
            )
        for name in _CONTRASTED if self.discount else _CONTRASTED[:5]:
            values = np.atleast_3d(self.quantity(family, name))
            at_once = [self.horizon] if name.endswith("rmst") else [np.nan]
            times = self.times if name in ("survival", "hazard") else at_once
            for place, profile in enumerate(self.profiles):
                yield from (
                    (profile, name, at, column) for at, column in zip(times, values[:, place].T, strict=True)
                )
            for place, profile in enumerate(self.profiles[1:], 1):
                with np.errstate(all="ignore"):
                    contrast = (
                        values[:, place] / values[:, 0]
                        if name == "hazard"
                        else values[:, place] - values[:, 0]
                    )
                text = "hazard_ratio" if name == "hazard" else f"{name}_difference"
                yield from (
                    (f"{profile} vs {self.profiles[0]}", text, at, column)
                    for at, column in zip(times, contrast.T, strict=True)
                )

    @cached_property
    def summary(self) -> pd.DataFrame:
        """Every estimate with its HPD interval. A difference between two infinite means is left empty."""
        tables = []
        with progress_bar(len(self.methods), self._progress, "summary") as bar:
            for family in self.methods:
                profiles, names, times, draws = zip(*self._series(family), strict=True)
                status = self.families[family].status if family in self.families else "ok"
                labels = {"family": family, "profile": profiles, "quantity": names, "at": times}
                tables.append(pd.DataFrame(labels | self._summarised(np.array(draws)) | {"status": status}))
                bar.update()
        return pd.concat(tables, ignore_index=True)

    def _summarised(self, draws: np.ndarray) -> dict[str, np.ndarray]:
        found = WeightedDraws(draws, np.full(draws.shape, 1 / draws.shape[1])).summary(self.level, "shortest")
        columns = {
            "mean": found.mean,
            "median": found.median,
            "sd": found.sd,
            "lower": found.sets.lower,
            "upper": found.sets.upper,
        }
        return {
            name: np.where(np.isnan(draws).any(axis=1), np.nan, values) for name, values in columns.items()
        }

    def band(self, family: str, quantity: str, times: np.ndarray) -> np.ndarray:
        """The median and the pointwise HPD band, each as [profile, time], given survival to `origin`."""
        draws = self.quantity(family, quantity, times, _BAND_DRAWS)
        if quantity == "survival":
            draws = draws / self.quantity(family, quantity, [self.origin], _BAND_DRAWS)
        found = self._summarised(draws.reshape(len(draws), -1).T)
        return np.reshape([found["median"], found["lower"], found["upper"]], (3, *draws.shape[1:]))

    @known_options
    def curve_draws(
        self, times: float | Sequence[float] | None = None, family: str | None = None, draws: int = 1000
    ) -> pd.DataFrame:
        """Survival curves for a cost-effectiveness model, as `family, profile, draw, time, survival`.

        Profiles share their draw numbers, so differences keep their correlation. The default is the stacked
        curve, at 100 steps to the horizon.
        """
        check_count("draws", draws, 1, _MOST_VALUES)
        if times is None:
            grid = np.linspace(0, self.horizon, 101)
        else:
            grid = np.array(positive_times("The times", times, zero=True))
        if not 0 < draws * len(grid) * len(self.profiles) <= _MOST_VALUES:
            raise InputError("Ask for between 1 and 100 million values: draws times times times profiles.")
        values = self.quantity(family or self.preferred, "survival", grid, draws).swapaxes(0, 1)
        index = pd.MultiIndex.from_product(
            [[family or self.preferred], self.profiles, range(draws), grid],
            names=["family", "profile", "draw", "time"],
        )
        return pd.DataFrame({"survival": values.ravel()}, index).reset_index()

    @known_options
    def densities(self, estimand: str | None) -> tuple[str, dict[str, Any]]:
        """For `plots.posteriors`: the RMST, the median or the mean under each family."""
        name = estimand or "rmst"
        check_choice("quantity", name, [own for own in _CONTRASTED if own not in ("survival", "hazard")])
        draws = {family: self.quantity(family, name, draws=_BAND_DRAWS) for family in self.methods}
        weights = np.full(_BAND_DRAWS, 1 / _BAND_DRAWS)
        panels = {
            p: ({f: (values[:, i], weights) for f, values in draws.items()}, np.nan)
            for i, p in enumerate(self.profiles[:12])
        }
        return f"RMST to {self.horizon:g}" if name == "rmst" else name, panels

    @property
    def nonparametric_name(self) -> str:
        return "Kaplan-Meier" if self.data.upper is None else "Turnbull"

    def nonparametric(self) -> dict[str, pd.DataFrame]:
        """Kaplan-Meier for each profile that is an arm, or Turnbull's estimate under interval censoring."""
        data = self.data
        arm, labels = (
            (data.covariates.arms()[0], list(data.covariates.profiles()))
            if data.covariates
            else (np.zeros(len(data)), [""])
        )
        curves = {}
        for place, profile in enumerate(labels):
            own = arm == place
            if data.upper is None:
                curve = kaplan_meier(
                    data.time[own], data.event[own], None if data.entry is None else data.entry[own]
                )
                last = pd.DataFrame(
                    {"time": [data.time[own].max()], "survival": [1.0, *curve["survival"]][-1]}
                )
                curves[profile] = pd.concat([curve[["time", "survival"]], last], ignore_index=True)
            elif data.entry is None:
                curves[profile] = turnbull(data.time[own], data.upper[own])
        return curves

    def checks(self) -> Table:
        """For each family: the posterior predictive, information-matrix and sensitivity checks."""
        return self._checks

    @cached_property
    def _checks(self) -> Table:
        readings: dict[str, Any] = {}
        with progress_bar(len(self.families), self._progress, "check") as bar:
            for name, own in self.families.items():
                readings |= {name: own.readings} if own.sample else {}
                bar.update()
        return readings_table(readings, "Checks.")

    @cached_property
    def _assessment(self) -> fit_report.Assessment:
        """All that the report reads. Each part is computed once, and only for someone who wants it."""
        return fit_report.Assessment(self.comparison, self.summary, self.checks())

    def _display(self) -> Section:
        return fit_report.display(self, self._assessment)

    def _report(self) -> Report:
        return fit_report.report(self, self._assessment)

    def _write_tables(self, folder: Path) -> None:
        write_csv(self.summary, folder / "summary.csv")
        write_csv(self.comparison, folder / "comparison.csv")

    def save(self, folder: str | os.PathLike[str], draws: int = 0) -> None:
        """Write what the command would. With `draws`, that many curves go to `curve_draws.csv` too."""
        check_count("draws", draws, 0, _MOST_VALUES)
        self._save(folder, {"curve_draws.csv": lambda: self.curve_draws(draws=draws)} if draws else {})
