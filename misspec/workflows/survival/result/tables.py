"""A survival fit's tables, to read."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from misspec.analysis.tables import Header, Noted, Table, frame_of
from misspec.analysis.wording import with_interval
from misspec.workflows.survival.result.observed import KAPLAN_MEIER

if TYPE_CHECKING:
    from misspec.workflows.survival.result.survival_fit import SurvivalFit

_WORDS = {
    "rmst": "RMST to {at}",
    "discounted_rmst": "Discounted RMST to {at}",
    "median": "Median survival{unit}",
    "mean": "Mean survival{unit}",
    "discounted_mean": "Discounted mean survival{unit}",
    "survival": "Survival at {at}",
    "hazard_ratio": "Hazard ratio at {at}",
    "time_ratio": "Ratio of median times",
}
_TIMES = ("rmst", "discounted_rmst", "median", "mean", "discounted_mean")
_MOST_ACROSS = 5
_COMPARED: dict[str, tuple[Header, int]] = {
    "elpd": (("Leave-one-out", "ELPD"), 1),
    "elpd_diff": (("Leave-one-out", "Gap to best"), 1),
    "diff_se": (("Leave-one-out", "SE of gap"), 1),
    "p_loo": (("Leave-one-out", "Effective parameters"), 1),
    "high_k": (("Leave-one-out", "Terms in doubt"), 0),
    "weight": ("Stacking weight", 2),
    "aic": ("AIC", 1),
    "bic": ("BIC", 1),
}


def _cell(median: float, lower: float, upper: float) -> str | Noted:
    text = with_interval(median, lower, upper)
    if np.isnan(median):
        return Noted("–", "Not defined, since some draws make both sides infinite, or both zero")
    return Noted(text, "No interval, since one of its models has none") if np.isnan(lower) else text


def _cells(rows: pd.DataFrame) -> list[str | Noted]:
    return list(map(_cell, rows["median"], rows["lower"], rows["upper"], strict=True))


def _note(fit: "SurvivalFit") -> str:
    return f"Posterior medians, with {100 * fit.plan.level:g}% intervals."


def _worded(fit: "SurvivalFit", table: pd.DataFrame, quantities: Sequence[str]) -> pd.DataFrame:
    """Some quantities and their differences, in that order, under the names that a reader sees."""
    names = table["quantity"].str.removesuffix("_difference")
    places = pd.Index(quantities).get_indexer(names)
    rows = table.assign(name=names)[places >= 0].iloc[np.argsort(places[places >= 0], kind="stable")]
    unit = f" ({fit.unit})" if fit.unit else ""
    words = [
        _WORDS[name].format(at=fit.plan.with_unit(at), unit=unit)
        for name, at in zip(rows["name"], rows["at"], strict=True)
    ]
    is_difference = rows["quantity"] != rows["name"]
    profiles = rows["profile"].mask(
        is_difference, "Difference" if len(fit.profiles) == 2 else rows["profile"]
    )
    return pd.DataFrame(
        {"Quantity": words, "Model": rows["family"], "Profile": profiles, "cell": _cells(rows)}, rows.index
    )


def _pivoted(cells: pd.DataFrame, down: list[str], across: str, caption: str, notes: Sequence[str]) -> Table:
    columns = list(cells[across].unique())
    blocks = cells.groupby(down[0], sort=False).ngroup()
    rows: dict[tuple[str, ...], list[str | Noted]] = {}
    for *labels, column, text in cells.loc[
        blocks.sort_values(kind="stable").index, [*down, across, "cell"]
    ].to_numpy():
        rows.setdefault(tuple(labels), [""] * len(columns))[columns.index(column)] = text
    header = [*down, *(name or "Estimate" for name in columns)]
    return Table(
        frame_of(header, ([*labels, *own] for labels, own in rows.items())), caption, notes, len(down)
    )


def _by_model(fit: "SurvivalFit", quantities: Sequence[str], caption: str) -> Table:
    """Profiles side by side, unless there is one or there are too many."""
    summary = fit.summary.sort_values("family", key=lambda own: own != fit.preferred, kind="stable")
    cells = _worded(fit, summary, quantities)
    models = ["Model"] * (len(fit.methods) > 1)
    count = cells["Profile"].nunique()
    if count == 1 and models:
        whose = f", for {cells['Profile'].iloc[0]}" if cells["Profile"].iloc[0] else ""
        return _pivoted(cells, models, "Quantity", f"{caption}{whose}.", [_note(fit)])
    if count <= _MOST_ACROSS:
        return _pivoted(cells, ["Quantity", *models], "Profile", f"{caption}.", [_note(fit)])
    return _pivoted(cells, ["Profile", *models], "Quantity", f"{caption}.", [_note(fit)])


def headline(fit: "SurvivalFit") -> Table:
    """The leading answer, with Kaplan-Meier's inside follow-up."""
    areas = _worded(fit, fit.headline, _TIMES[:2])
    areas["Quantity"] += np.where(areas["Model"] == KAPLAN_MEIER, f", {KAPLAN_MEIER}", "")
    areas = areas.loc[fit.headline.index.intersection(areas.index, sort=False)]
    others = _worded(fit, fit.summary[fit.summary["family"] == fit.preferred], ["median", "survival"])
    cells = pd.concat([areas, others], ignore_index=True)
    caption = "The overall answer." if fit.pools else f"The answer of the {fit.preferred} model."
    notes = [
        _note(fit),
        f"The RMST is the area under the survival curve{f', in {fit.unit}' if fit.unit else ''}.",
    ]
    if len(fit.profiles) == 2:
        notes.append("The difference is {1} less {0}.".format(*fit.profiles))
    if cells["Profile"].nunique() <= _MOST_ACROSS - 2:
        return _pivoted(cells, ["Quantity"], "Profile", caption, notes)
    return _pivoted(
        cells[~cells["Quantity"].str.startswith("Survival")], ["Profile"], "Quantity", caption, notes
    )


def estimates(fit: "SurvivalFit") -> list[Table]:
    whose = " under each model" if len(fit.methods) > 1 else ""
    unit = f", in {fit.unit}" if fit.unit else ""
    tables = [
        _by_model(fit, _TIMES, f"Survival times{whose}{unit}"),
        _by_model(fit, ["survival"], f"The chance of survival{whose}"),
    ]
    if len(fit.profiles) > 1:
        tables.append(
            _by_model(fit, ["hazard_ratio", "time_ratio"], f"Ratios of hazards and of times{whose}")
        )
    return tables


def _parameter_words(name: str) -> str:
    """`hazard_ratio(age)` as `hazard ratio for age`."""
    kind, is_ratio, covariate = name.partition("_ratio(")
    return f"{kind} ratio for {covariate[:-1]}" if is_ratio and kind.isalpha() else name


def parameters(fit: "SurvivalFit", only_ratios: bool = False) -> Table:
    summary = fit.summary
    is_derived = summary["quantity"].str.removesuffix("_difference").isin(list(_WORDS))
    rows = summary[summary["at"].isna() & ~is_derived]
    if only_ratios:
        rows = rows[rows["quantity"].map(_parameter_words) != rows["quantity"]]
    words = rows["quantity"].map(_parameter_words)
    columns = {"Model": rows["family"]} if len(fit.methods) > 1 else {}
    columns |= {"Arm": rows["profile"]} if (rows["profile"] != "").any() else {}
    frame = pd.DataFrame(columns | {"Parameter": words, "Estimate": _cells(rows)})
    if only_ratios:
        return Table(frame, "The effect of one unit of each covariate.", keys=len(columns) + 1)
    caption = "Parameters."
    if fit.data.covariates:
        caption = "Parameters at covariates of zero, coefficients, and the ratios that they imply."
    return Table(frame, caption, [_note(fit)], len(columns) + 1)


def comparison(fit: "SurvivalFit") -> Table:
    table = fit.comparison
    shown = {
        header: table[name].map(lambda value, digits=digits: "" if pd.isna(value) else f"{value:z.{digits}f}")
        for name, (header, digits) in _COMPARED.items()
        if table[name].notna().any()
    }
    status = table["status"].mask(table["rejected"] & (table["status"] == "ok"), "rejected")
    notes = ["AIC and BIC are from the maximised likelihood, and lower is better."]
    if table["elpd"].notna().any():
        notes.insert(0, "ELPD is the expected log predictive density, by PSIS-LOO, and higher is better.")
    rows = zip(table["family"], *shown.values(), status, strict=True)
    caption = "How well each model fits, best first." if len(table) > 1 else "How well the model fits."
    return Table(frame_of(["Model", *shown, "Status"], rows), caption, notes, 1)
