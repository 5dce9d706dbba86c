"""The words, tables and figures for a stress test."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from misspec.analysis.performance.findings import doubts, shared_rmse, withheld
from misspec.analysis.report.design import replicates_words
from misspec.analysis.report.document import Picture, Section, plot
from misspec.analysis.report.measures import worst_cases
from misspec.analysis.tables import Header, Noted, Table, frame_of, noted
from misspec.analysis.wording import capitalised, in_words, label, number
from misspec.errors import counted, listing
from misspec.studies.result import Result
from misspec.workflows.survival.candidates import BY_ARM
from misspec.workflows.survival.comparison import OVERALL
from misspec.workflows.survival.plan import Plan
from misspec.workflows.survival.result.report import priors_table
from misspec.workflows.survival.result.survival_fit import SurvivalFit
from misspec.workflows.survival.stress.rivals import Rival

_POOR_COVERAGE = 0.1  # below the nominal level
_CLOSE_CALL = 2  # Monte Carlo SEs
_MOST_CONTRASTS = 4
_AREAS = {
    "rmst": "RMST",
    "rmst_difference": "difference in RMST",
    "discounted_rmst": "discounted RMST",
    "discounted_rmst_difference": "difference in discounted RMST",
}


def labels_of(plan: Plan) -> dict[str, str]:
    """The words for each estimand, whose coordinates are any profile or contrast, and then a time."""
    time, whose = ("{1}", " for {0}") if plan.data.covariates else ("{0}", "")
    time = f"{time} {plan.data.unit}" if plan.data.unit else time
    areas = {name: f"{words} to {time}{whose}" for name, words in _AREAS.items()}
    return areas | {"survival": f"survival at {time}{whose}", "rival": "truth"}


def _labels(result: Result, quantity: str, horizon: float) -> list[str]:
    """A quantity's estimands at one horizon: one for each profile or contrast."""
    return [
        text
        for text, element in result.elements.items()
        if element.name == quantity and element.coords[-1] == label(horizon)
    ]


def _rmst_at(result: Result, table: pd.DataFrame, horizon: float) -> pd.DataFrame:
    return table[table["estimand"].isin(_labels(result, "rmst", horizon))]


def _cell(bias: Mapping[str, Any], coverage: Mapping[str, Any], most: int) -> str | Noted:
    if np.isnan(coverage["value"]):
        return ""
    doubt = ""
    if np.isnan(coverage["ok_value"]):
        doubt = coverage["caveat"]
    elif bias["caveat"] or coverage["caveat"]:
        doubt = f"ok fits alone {bias['ok_value']:+z.1%} / {coverage['ok_value']:.0%}"
    count = counted(coverage["replicates"], "trial") if coverage["replicates"] != most else ""
    return noted(f"{bias['value']:+z.1%} / {coverage['value']:.0%}", doubt, count)


def _grid(table: pd.DataFrame, caption: str) -> Table:
    """Truth by model, each cell for the arm with the worst coverage."""
    keys, most = ["rival", "method", "estimand"], table["replicates"].max()
    biases = table[table["measure"] == "relative_bias"].set_index(keys).to_dict("index")
    coverages = table[table["measure"] == "coverage"].sort_values("value", kind="stable")
    cells = {
        (row["rival"], row["method"]): _cell(biases[row["rival"], row["method"], row["estimand"]], row, most)
        for row in coverages.drop_duplicates(keys[:2]).to_dict("records")
    }
    methods = table["method"].unique()
    rows = ([rival, *(cells.get((rival, own), "") for own in methods)] for rival in table["rival"].unique())
    errors = table.groupby("measure")["mcse"].max()
    arms = ", in the arm with the worst coverage" if table["estimand"].nunique() > 1 else ""
    notes = [
        f"Each cell is relative bias / coverage{arms}, from {counted(most, 'trial')}.",
        f"Monte Carlo SEs are up to {errors['relative_bias']:.1%} / {errors['coverage']:.1%}.",
    ]
    header: list[Header] = ["Truth", *(("Model fitted", own) for own in methods)]
    return Table(frame_of(header, rows), f"{capitalised(caption)}.", notes, 1, is_minor=True)


def _grids(table: pd.DataFrame, caption: str) -> Iterator[Table]:
    """The models by arm have a table of their own, so that neither is too wide to read."""
    is_apart = table["method"].astype(str).str.endswith(BY_ARM)
    yield _grid(table[~is_apart], caption)
    if is_apart.any():
        apart = table[is_apart]
        families = apart["method"].astype(str).str.removesuffix(BY_ARM)
        yield _grid(apart.assign(method=families), f"{caption}, with each family fitted{BY_ARM}")


def _verdict(finding: int, total: int) -> str:
    if finding == total:
        return "holds up: every plausible model finds it in the real data"
    if finding:
        return f"does not hold up: only {finding} of {total} plausible models find it in the real data"
    return "is not found in the real data by any plausible model"


def _differences(real: SurvivalFit, families: Sequence[str], horizon: float) -> Iterator[str]:
    """Whether each plausible family finds each difference between profiles in the real data."""
    draws = [real.quantity(family, "rmst", horizon) for family in families]
    shares = [(1 - real.plan.level) / 2, (1 + real.plan.level) / 2]
    for place, profile in enumerate(real.profiles[1 : 1 + _MOST_CONTRASTS], 1):
        lower, upper = np.transpose([np.quantile(d[:, place] - d[:, 0], shares) for d in draws])
        finding = int(max((lower > 0).sum(), (upper < 0).sum()))
        yield (
            f"a difference in RMST for {profile} vs {real.profiles[0]} {_verdict(finding, len(families))} "
            f"(their intervals span {number(lower.min())} to {number(upper.max())})."
        )


def _safe_models(rows: pd.DataFrame, level: float) -> str:
    """A model is safe if it firmly covers under every truth, and unsafe if it firmly fails under any."""
    cells, floor = rows[rows["measure"] == "coverage"], level - _POOR_COVERAGE
    reasons = doubts(cells, lambda value: value >= floor)
    covers = cells["value"] >= floor
    safe = ((reasons == "") & covers).groupby(cells["method"], sort=False).all()
    unsafe = ((reasons == "") & ~covers).groupby(cells["method"], sort=False).any()
    unsettled = safe.index[~safe & ~unsafe]
    interval = f"{100 * level:g}% interval"
    covered = f"the RMST in {floor:.0%} or more under every plausible truth"
    if safe.any():
        text = f"the {interval} of {in_words(f'“{name}”' for name in safe.index[safe])} covered {covered}."
    else:
        text = f"no method's {interval} {'is shown to cover' if len(unsettled) else 'covered'} {covered}."
    shortfall = (floor - cells["value"]).where(reasons == "") / cells["mcse"]
    worst = shortfall.groupby(cells["method"], sort=False).max()
    if len(close := worst.index[worst.abs() < _CLOSE_CALL]):
        trials = counted(int(cells["replicates"].max()), "trial")
        who = "any method" if len(close) == len(worst) > 1 else in_words(f"“{name}”" for name in close)
        text += f" With {trials} of each truth, chance could turn that verdict for {who}."
    notes = withheld(f"the coverage of {listing(unsettled)}", reasons[cells["method"].isin(unsettled)])
    return " ".join([text, *notes])


def _least_bad(result: Result, rows: pd.DataFrame, horizon: float) -> Iterator[str]:
    cells = rows[rows["measure"] == "rmse"]
    # A model's worst case may be just the one in doubt, so one such cell takes it out of the ranking.
    unranked = cells.loc[cells["caveat"] != "", "method"].unique()
    ranked = cells[~cells["method"].isin(unranked)]
    shared = shared_rmse(result, ranked)
    worst = shared.groupby("method")["value"].max()
    # Ties keep the study's order, as they do in the table.
    worst = worst.reindex(result.methods).dropna().sort_values(kind="stable")
    if len(worst) and len(shared) == len(ranked):
        best = worst.index[0]
        coverage = rows.loc[(rows["measure"] == "coverage") & (rows["method"] == best), "least_value"].min()
        text = (
            f"The least bad worst case is that of “{best}”: for the RMST to {horizon:g}, its RMSE is at most "
            f"{number(worst.iloc[0])} and its coverage at least {coverage:.0%}."
        )
        if len(worst) > 1:
            text += f" Next is “{worst.index[1]}”, with {number(worst.iloc[1])}."
        if ranked["failed"].any():
            text += " The RMSEs are over the trials that all these models could fit."
        yield text
    elif len(ranked):
        yield "The models are not ranked: under some truth, no trial was fitted by all of them."
    yield from withheld(
        f"the worst case of {listing(unranked)}", cells.loc[cells["method"].isin(unranked), "caveat"]
    )


def _twisted(rivals: Sequence[Rival], horizon: float, result: Result, table: pd.DataFrame) -> Iterator[str]:
    """What each twist does to the first quantity at the horizon, and to the leading answer's coverage."""
    if not (twisted := [rival for rival in rivals if rival.twist]):
        return
    (base,) = (rival for rival in rivals if rival.family == twisted[0].family and not rival.twist)
    quantity = "rmst_difference" if "rmst_difference" in base.values else "rmst"
    estimand = _labels(result, quantity, horizon)[0]
    method = OVERALL if OVERALL in result.methods else result.methods[0]
    cells = result.select(table[table["measure"] == "coverage"], method=method, estimand=estimand).set_index(
        "rival"
    )

    def value(rival: Rival) -> str:
        return number(np.atleast_2d(rival.values[quantity])[0, -1])

    yield (
        f"The data cannot show what happens after they end. Under {base.family}, the "
        f"{result.words(estimand)} is {value(base)}."
    )
    for rival in twisted:
        cell = cells.loc[rival.label]
        is_firm = np.isfinite(cell["value"]) and not cell["caveat"]
        covers = f", which the {method} interval covers in {cell['value']:.0%} of trials" if is_firm else ""
        yield f"If the {rival.twist}, it is {value(rival)}{covers}."


def _plausible(rivals: Sequence[Rival]) -> list[str]:
    return [rival.family for rival in rivals if not (rival.rejected or rival.twist)]


def _conclusions(
    real: SurvivalFit, rivals: Sequence[Rival], horizons: Sequence[float], result: Result, table: pd.DataFrame
) -> Iterator[str]:
    """The furthest horizon leads, since decisions rest on it."""
    plausible = _plausible(rivals)
    rows = table[table["rival"].isin(plausible)]
    for horizon in reversed(horizons):
        side = "inside" if horizon <= real.follow_up else "beyond"
        safety = _safe_models(_rmst_at(result, rows, horizon), real.plan.level)
        first, *others = (
            *_differences(real, plausible, horizon),
            f"in simulated trials like this one, {safety}",
        )
        text = " ".join(
            [f"Up to {real.plan.moment(horizon)}, {side} follow-up, {first}", *map(capitalised, others)]
        )
        yield text.replace("RMST", "restricted mean survival time (RMST)", horizon == horizons[-1])
    yield from _least_bad(result, _rmst_at(result, rows, horizons[-1]), horizons[-1])
    if twists := " ".join(_twisted(rivals, horizons[-1], result, table)):
        yield twists
    rejected = real.comparison.query("rejected")["family"].tolist()
    rejections = f" The data reject {listing(rejected)}." if rejected else ""
    yield f"The plausible truths are {listing(plausible)}.{rejections}"


def _worst_table(result: Result, plausible: Sequence[str], subject: str, horizon: float) -> Table:
    rows = _rmst_at(result, result.evidence[result.evidence["rival"].isin(plausible)], horizon)
    arms = " and the arms" if rows["estimand"].nunique() > 1 else ""
    worst = worst_cases(result, rows, []).drop(columns="estimand")
    errors = worst[worst["measure"] == "rmse"].set_index("method")["value"]
    worst = worst.iloc[
        np.lexsort((worst["measure"] != "coverage", worst["method"].map(errors).to_numpy(float)))
    ]
    caption = f"The {subject}: each model at its worst over the plausible truths{arms}, least RMSE first."
    return result.side_by_side(worst, caption)


def _heat_maps(result: Result, plausible: Sequence[str], horizon: float) -> Iterator[Picture]:
    """For the profile, and then the contrast, whose coverage is lowest. The tables have the others."""
    for quantity in ("rmst", "rmst_difference"):
        rows = result.evidence[result.evidence["estimand"].isin(_labels(result, quantity, horizon))]
        coverage = rows[(rows["measure"] == "coverage") & rows["rival"].isin(plausible)]
        for name in coverage.sort_values("value", kind="stable")["estimand"][:1]:
            errors = rows[rows["estimand"] == name].groupby("measure")["mcse"].max()
            for measure, error in {
                "coverage": f"{errors['coverage']:.1%}",
                "bias": number(errors["bias"], 2),
            }.items():
                caption = (
                    f"The {measure} of the {result.words(name)}, for each truth and each model fitted to it. "
                    f"Paler is better. A cell is from {replicates_words(result)}, and Monte Carlo SEs are "
                    f"up to {error}."
                )
                yield Picture(f"heat-map-{measure}-{name}", caption, plot("heat_map", result, name, measure))


def commentary(
    real: SurvivalFit, rivals: Sequence[Rival], horizons: Sequence[float], result: Result
) -> list[Section]:
    table = result.evidence[result.evidence["measure"].isin(["relative_bias", "coverage", "rmse"])]
    grids = [
        grid
        for quantity, words in _AREAS.items()
        for horizon in (horizons if quantity == "rmst" else horizons[-1:])
        if (labels := _labels(result, quantity, horizon))
        for grid in _grids(
            table[table["estimand"].isin(labels)], f"{words} to {real.plan.with_unit(horizon)}"
        )
    ]
    worst = _worst_table(
        result, _plausible(rivals), f"RMST to {real.plan.with_unit(horizons[-1])}", horizons[-1]
    )
    findings = list(_conclusions(real, rivals, horizons, result, table))
    truths = Picture("survival", "The rival truths, as fitted to the real data.", plot("survival", real))
    understood = [" ".join(real.data.understood)]
    return [
        Section(
            "Stress test",
            findings,
            understood,
            tables=[worst, *grids],
            pictures=list(_heat_maps(result, _plausible(rivals), horizons[-1])),
        ),
        Section(
            "The rival truths",
            tables=[replace(priors_table(real), caption="Priors, on the real data.")],
            pictures=[truths],
        ),
    ]
