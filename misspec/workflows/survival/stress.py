"""`misspec stress`: how a survival analysis fares if any of several rival laws is the truth."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from misspec.analysis.report.document import Picture, Section, plot
from misspec.analysis.tables import Table, label, number
from misspec.definitions.family_names import STANDARD_FAMILIES
from misspec.errors import InputError, listing
from misspec.readers.table import Source
from misspec.workflows.survival.censoring import Observation
from misspec.workflows.survival.fit import fit
from misspec.workflows.survival.options import family_list, positive_times, rounded_down

if TYPE_CHECKING:
    from misspec.studies.result import Result
    from misspec.workflows.survival.survival_fit import SurvivalFit

_POOR_COVERAGE = 0.1  # below the nominal level


class _Rival:
    """A family at its fitted values, as a truth for trials with the real one's subjects."""

    def __init__(
        self, real: "SurvivalFit", family: str, horizons: Sequence[float], times: Sequence[float]
    ) -> None:
        from misspec.studies.generators.survival import Truth

        def truth_at(x: np.ndarray | None) -> Truth:
            curves = real.families[family].model.curves(real.families[family].typical, x)
            return Truth(curves.family, family, **curves.parameters)

        x = real.data.covariates.x if real.data.covariates else None
        self.pattern: np.ndarray
        patterns, self.pattern = (
            (None, np.zeros(len(real.data), int)) if x is None else np.unique(x, axis=0, return_inverse=True)
        )
        self.law = truth_at(patterns)
        self.values = truth_at(real.profile_matrix).values(times, horizons, median=False)
        if real.profile_rows:
            self.values = {name: np.atleast_2d(value) for name, value in self.values.items()}
        rejected = real.comparison.set_index("family")["rejected"][family]
        self.label = family + " (rejected)" * bool(rejected)


class _Trials:
    description = (
        "Trials with the real subjects' covariates and entry times, observed and censored as they were"
    )

    def __init__(self, real: "SurvivalFit") -> None:
        self._fixed = {name: value for name, value in real.data.arguments.items() if name in ("x", "entry")}
        self._observation = Observation(real.data)

    def __call__(self, rng: np.random.Generator, rival: _Rival) -> tuple[dict[str, Any], dict[str, Any]]:
        times = rival.law.event_times(rng, rival.pattern, self._fixed.get("entry"))
        return self._observation.observe(rng, times) | self._fixed, rival.values


def _at(table: pd.DataFrame, quantity: str, horizon: float) -> pd.DataFrame:
    names = table["estimand"]
    return table[
        names.str.startswith(f"{quantity}[")
        & names.str.endswith((f"[{label(horizon)}]", f", {label(horizon)}]"))
    ]


def _grid(table: pd.DataFrame, caption: str) -> Table:
    """Truth by model, each cell for the arm with the worst coverage."""
    wide = table.pivot(index=["rival", "method", "estimand"], columns="measure", values="value").reset_index()
    worst = wide.sort_values("coverage", kind="stable").drop_duplicates(["rival", "method"])
    cells = [
        f"{bias:+z.1%} / {coverage:.0%}" if np.isfinite(coverage) else ""
        for bias, coverage in zip(worst["relative_bias"], worst["coverage"], strict=True)
    ]
    grid = (
        worst.assign(cell=cells)
        .pivot(index="rival", columns="method", values="cell")
        .reindex(index=table["rival"].unique(), columns=table["method"].unique())
    )
    errors = table.groupby("measure")["mcse"].max()
    counts = " to ".join(
        f"{n:,}" for n in dict.fromkeys([table["replicates"].min(), table["replicates"].max()])
    )
    arms = ", in the arm with the worst coverage" * (table["estimand"].nunique() > 1)
    caption = (
        f"{caption}: relative bias / coverage{arms}. {counts} trials a cell; Monte Carlo SEs up to "
        f"{errors['relative_bias']:.1%} / {errors['coverage']:.1%}."
    )
    return Table(grid.rename_axis(index="truth", columns=None).reset_index(), caption)


def _conclusions(real: "SurvivalFit", table: pd.DataFrame, horizons: Sequence[float]) -> Iterator[str]:
    plausible = table[~table["rival"].str.endswith("(rejected)")].dropna(subset="value")
    families = [name for name in plausible["rival"].unique() if name in real.methods]
    rejected = [
        name.removesuffix(" (rejected)") for name in table["rival"].unique() if name.endswith("(rejected)")
    ]
    yield (
        f"The data leave {listing(families)} as possible truths"
        + f", and reject {listing(rejected)}" * bool(rejected)
        + "."
    )
    for horizon in horizons:
        where = f"To {horizon:g}, {'inside' if horizon <= real.follow_up else 'beyond'} follow-up"
        draws = [real.quantity(family, "rmst", horizon) for family in families]
        for place, profile in enumerate(real.profiles[1:5], 1):
            ends = np.array(
                [
                    np.quantile(d[:, place] - d[:, 0], [(1 - real.level) / 2, 0.5, (1 + real.level) / 2])
                    for d in draws
                ]
            )
            clear = int(max((ends[:, 0] > 0).sum(), (ends[:, 2] < 0).sum()))
            verdict = (
                "survives: every one of them finds it"
                if clear == len(ends)
                else f"does not survive: only {clear} of {len(ends)} find it"
                if clear
                else "is not found by any of them"
            )
            yield (
                f"{where}, a difference in RMST for {profile} vs {real.profiles[0]} {verdict} (they put it "
                f"at {number(ends[:, 1].min())} to {number(ends[:, 1].max())})."
            )
        rows = _at(plausible, "rmst", horizon)
        coverage = rows[rows["measure"] == "coverage"].groupby("method", sort=False)["value"].min()
        safe = coverage.index[coverage >= real.level - _POOR_COVERAGE]
        floor = f"{real.level - _POOR_COVERAGE:.0%}"
        yield f"{where}, " + (
            f"the RMST's interval covers at least {floor} under all those truths with {listing(safe)}."
            if len(safe)
            else f"no model's interval for the RMST covers {floor} under all those truths."
        )
    rows = _at(plausible, "rmst", horizons[-1])
    worst = rows[rows["measure"] == "rmse"].groupby("method")["value"].max().sort_values()
    if len(worst):
        runner_up = f" Next is {worst.index[1]}, with {number(worst.iloc[1])}." if len(worst) > 1 else ""
        yield (
            f"The least bad worst case is {worst.index[0]}: at {horizons[-1]:g}, its RMSE is at most "
            f"{number(worst.iloc[0])} and its coverage at least {coverage[worst.index[0]]:.0%}.{runner_up}"
        )


def _commentary(real: "SurvivalFit", horizons: Sequence[float], result: "Result") -> list[Section]:
    table = result.performance(["relative_bias", "coverage", "rmse"])
    tables = [_grid(_at(table, "rmst", horizon), f"RMST to {horizon:g}") for horizon in horizons]
    shown = [
        _at(table, quantity, horizon)["estimand"][:1].tolist()
        for quantity in ("rmst", "rmst_difference")
        for horizon in horizons
    ]
    pictures = [
        Picture(
            f"heat-map-{name}",
            f"Bias and coverage of {name}, by truth and model.",
            plot("heat_map", result, name),
        )
        for names in shown
        for name in names
    ]
    pictures.append(
        Picture("survival", "The rival truths, as fitted to the real data.", plot("survival", real))
    )
    return [
        Section(
            "Stress test",
            list(_conclusions(real, table, horizons)),
            real.data.understood,
            tables=tables,
            pictures=pictures,
        )
    ]


def stress(
    data: Source,
    time: str,
    event: str | None = None,
    *,
    family: Any = None,
    horizon: float | None = None,
    times: Sequence[float] | None = None,
    replicates: int = 200,
    seed: int = 0,
    workers: int | None = None,
    out: str | os.PathLike[str] | None = None,
    executor: Any = None,
    mcse: Any = None,
    progress: bool = True,
    **fit_options: Any,
) -> "Result":
    """Fit rival truths to real data, simulate trials like it from each, and score every candidate model on
    them.

    The candidates are `family` (all seven by default), picking among them by LOO, and stacking them. The RMST
    is scored to the end of follow-up and to `horizon`, which is twice that by default, and survival at any
    `times`. The other options are those of `fit` and of `Study.run`.
    """
    candidates = family_list(family)
    if replicates < 2 or fit_options.get("discount"):
        raise InputError("A stress test needs at least 2 replicates, and does not discount.")
    horizon = None if horizon is None else positive_times("The horizon", horizon)[0]
    scored_times = () if times is None else positive_times("The times", times)
    real = fit(
        data,
        time,
        event,
        family=[*STANDARD_FAMILIES, "piecewise", *candidates],
        seed=seed,
        progress=progress,
        **fit_options,
    )

    from misspec.models import get_family
    from misspec.studies.methods.composites import pick_by_loo, stack
    from misspec.studies.methods.method import Method
    from misspec.studies.study import Study

    inside = rounded_down(real.follow_up)
    real.horizon = horizon or 2 * inside
    horizons = sorted({min(inside, real.horizon), real.horizon})
    rivals = [
        _Rival(real, name, horizons, scored_times) for name, own in real.families.items() if own.is_sound
    ]
    models: dict[str, Any] = {}
    for name in (get_family(candidate).name for candidate in candidates):
        model = replace(
            real.families[name].model, times=scored_times, horizon=horizons, profiles=real.profile_rows
        )
        models[name] = Method(model, fit_options.get("sampler", "auto"))
    composites = {"best by LOO": pick_by_loo(models), "stacked": stack(models)} if len(models) > 1 else {}
    study = Study(
        _Trials(real),
        models | composites,
        {"rival": rivals},
        level=real.level,
        title="Stress test of a survival analysis",
        aims=(
            "To find which conclusions hold whichever plausible law is the truth. The data reject a truth "
            "that predicts them worse than the best by over 4 and by over 2 SEs."
        ),
        commentary=partial(_commentary, real, horizons),
    )
    return study.run(
        replicates, seed, workers=workers, out=out, executor=executor, mcse=mcse, progress=progress
    )
