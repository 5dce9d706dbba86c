"""Figures of performance measures."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import Normalize, TwoSlopeNorm

from misspec.analysis.performance.rows import has_numbers
from misspec.analysis.performance.scores import Scores
from misspec.analysis.plots.style import (
    GREY,
    INK,
    Figure,
    height_of_rows,
    label_rows,
    legend,
    looks,
    panels,
    styled,
    wrapped,
)
from misspec.analysis.tables import label, number
from misspec.errors import InputError, as_list, check_choice, check_kind, listing

_ZIP_LINES = 400
_MOST_FACETS = 8


def _ideal(result: Scores, measure: str) -> float:
    return result.level if measure.endswith("coverage") else 0.0


def _words(measure: str) -> str:
    return measure.replace("_", " ").replace("rmse", "RMSE").replace("mse", "MSE").replace(" se", " SE")


def _measured(
    result: Scores, measures: str | Sequence[str], estimand: str | None, scenario: dict[str, Any]
) -> tuple[pd.DataFrame, list[str]]:
    """The rows to draw, and those of the measures that apply to any method."""
    check_kind("The result", result, Scores, "that of a study")
    estimand = estimand or result.main_estimands[0]
    check_choice("estimand", estimand, result.estimands)
    names = as_list(measures)
    table = result.performance(names)
    table = table[table["estimand"] == estimand]
    if not names or table.empty:
        raise InputError(f"No method gives what {listing(names)} needs for {estimand}.")
    table = result.select(table, **scenario)
    return table, [name for name in names if (table["measure"] == name).any()]


@styled
def lollipop(result: Scores, measure: str = "bias", estimand: str | None = None, **scenario: Any) -> Figure:
    """A measure in every scenario, with its 95% Monte Carlo interval, as a stick from its ideal value."""
    check_kind("The measure", measure, str, "one name")
    table, _ = _measured(result, measure, estimand, scenario)
    style = looks(result.methods)
    ideal = _ideal(result, measure)
    names = result.scenario_texts(table)
    several = names.nunique() > 1
    table = table.assign(
        row=names if several else table["method"], panel=table["method"] if several else names
    )
    rows = list(table["row"].unique())
    groups = dict(list(table.groupby("panel", sort=False)))
    x_label = f"{_words(measure)} of {table['estimand'].iloc[0]}"
    figure, axes = panels(list(groups), "", "", 5, max(height_of_rows(rows), 1.2), sharex=True, sharey=True)
    for axis, (title, group) in zip(axes, groups.items(), strict=True):
        places = group["row"].map(rows.index)
        colours = [style[method]["color"] for method in group["method"]]
        axis.axvline(ideal, color=GREY, linewidth=0.8)
        axis.hlines(places, ideal, group["value"], colours, linewidth=1.2)
        axis.scatter(group["value"], places, c=colours, s=24, zorder=3)
        axis.errorbar(
            group["value"],
            places,
            xerr=1.96 * group["mcse"],
            fmt="none",
            ecolor=INK,
            elinewidth=0.7,
            capsize=2,
            zorder=4,
        )
        axis.set_title(wrapped(title, 62 // min(len(groups), 5), 6))
        axis.tick_params(axis="x", labelsize=8, rotation=90 if len(groups) > 3 else 0)
    label_rows(axes[0], rows)
    figure.supxlabel(wrapped(x_label, 90))
    return figure


@styled
def against(
    result: Scores,
    x: str,
    measures: str | Sequence[str] = ("bias", "coverage"),
    estimand: str | None = None,
    **scenario: Any,
) -> Figure:
    """Measures against one of the scenario's values, such as the degree of misspecification."""
    table, measures = _measured(result, measures, estimand, scenario)
    style = looks(result.methods)
    check_choice("name of a scenario's value", x, result.scenario_names)
    table = table.assign(
        facet=result.scenario_texts(table, [n for n in result.varying if n != x and table[n].nunique() > 1])
    )
    facets = list(table["facet"].unique())[:_MOST_FACETS]
    cells = [(facet, measure) for facet in facets for measure in measures]
    figure, axes = panels(
        [facet for facet, _ in cells],
        x,
        columns=len(measures),
        height=2.5 if len(facets) == 1 else 1.8,
        sharex=True,
        sharey="col",
    )
    numeric = pd.api.types.is_numeric_dtype(table[x])
    for axis, (facet, measure) in zip(axes, cells, strict=True):
        axis.axhline(_ideal(result, measure), color=GREY, linewidth=0.8, linestyle="--")
        for method, rows in table[(table["facet"] == facet) & (table["measure"] == measure)].groupby(
            "method", sort=False
        ):
            rows = rows.sort_values(x) if numeric else rows
            places = rows[x] if numeric else [wrapped(label(value), 14) for value in rows[x]]
            axis.errorbar(places, rows["value"], 1.96 * rows["mcse"], linewidth=1.2, **style[method])
        axis.set_ylabel(wrapped(f"{_words(measure)} of {table['estimand'].iloc[0]}", 22))
    legend(figure, ((method, style[method]) for method in table["method"].unique()))
    return figure


def _miss(rows: pd.DataFrame) -> pd.Series:
    """The error in SDs or, for limits alone, the distance from their middle in half widths."""
    if rows[["mean", "sd"]].notna().all(axis=None):
        return (rows["mean"] - rows["truth"]).abs() / rows["sd"]
    return (rows["lower"] + rows["upper"] - 2 * rows["truth"]).abs() / (rows["upper"] - rows["lower"])


@styled
def zip_plot(result: Scores, estimand: str | None = None, **scenario: Any) -> Figure:
    """Each method's intervals about the truth in one scenario, ranked by how far they miss it."""
    check_kind("The result", result, Scores, "that of a study")
    estimand = estimand or result.main_estimands[0]
    scenario = result.one_scenario(**scenario)
    table = result.select(result.estimates, estimand=estimand, **scenario)
    style = looks(result.methods)
    table = table[has_numbers(table) & table["covered"].notna()]
    if table.empty:
        raise InputError(f"No method has an interval and a true value for {estimand} in that scenario.")
    groups = dict(list(table.groupby("method", sort=False)))
    figure, axes = panels(
        list(groups), "interval less the truth", "centile of |error| / SD", 4, sharex=True, sharey=True
    )
    for axis, (method, rows) in zip(axes, groups.items(), strict=True):
        order = np.argsort(_miss(rows).to_numpy())
        centiles = np.linspace(0, 100, min(len(order), _ZIP_LINES))
        rows = rows.iloc[order[np.round(centiles / 100 * (len(order) - 1)).astype(int)]]
        colours = [style[method]["color"] if covered else INK for covered in rows["covered"]]
        axis.hlines(
            centiles,
            rows["lower"] - rows["truth"],
            rows["upper"] - rows["truth"],
            colours or INK,
            linewidth=0.6,
        )
        axis.axvline(0, color=INK, linewidth=0.8)
        axis.axhline(100 * result.level, color=GREY, linestyle="--", linewidth=0.8)
    figure.suptitle(wrapped(", ".join(filter(None, [estimand, result.describe_scenario(scenario)])), 90))
    legend(
        figure,
        [("misses the truth", {"color": INK}), ("nominal coverage", {"color": GREY, "linestyle": "--"})],
    )
    return figure


def _cell_text(value: float, is_share: bool, reach: float, is_narrow: bool) -> str:
    if np.isnan(value):
        return ""
    if is_share:
        return f"{value:.0%}"
    if is_narrow and reach > 0.01:  # there is no room for a small value's further decimals
        return f"{value:z.{max(0, 1 - int(np.floor(np.log10(reach / 2))))}f}"
    return number(value, 2) if abs(value) >= reach / 1000 else "0"


@styled
def heat_map(
    result: Scores,
    estimand: str | None = None,
    measures: str | Sequence[str] = ("bias", "coverage"),
    **scenario: Any,
) -> Figure:
    """Measures as coloured tables of scenario by method. Paler is better."""
    table, measures = _measured(result, measures, estimand, scenario)
    names = result.scenario_texts(table) if len(result.varying) != 1 else table[result.varying[0]].map(label)
    rows = list(names.unique())
    methods = list(table["method"].unique())
    titles = [f"{_words(measure)} of {table['estimand'].iloc[0]}" for measure in measures]
    figure, axes = panels(
        titles, "method", ", ".join(result.varying), 1, max(height_of_rows(rows) + 0.04 * len(rows) + 0.7, 2)
    )
    for axis, measure in zip(axes, measures, strict=True):
        chosen = table.assign(row=names)[table["measure"] == measure]
        grid = (
            chosen.pivot(index="row", columns="method", values="value")
            .reindex(index=rows, columns=methods)
            .to_numpy()
        )
        reach = np.abs(grid[np.isfinite(grid)]).max(initial=1e-12)
        is_coverage = measure.endswith("coverage")
        norm = TwoSlopeNorm(result.level, 0, 2 * result.level) if is_coverage else Normalize(-reach, reach)
        axis.imshow(grid, "RdBu" if is_coverage else "PuOr", norm, aspect="auto")
        for (row, column), value in np.ndenumerate(grid):
            axis.text(
                column,
                row,
                _cell_text(value, is_coverage, reach, is_narrow=len(methods) > 12),
                ha="center",
                va="center",
                fontsize=7.5,
                color="white" if abs(norm(value) - 0.5) > 0.3 else INK,
            )
        label_rows(axis, rows)
        axis.set_xticks(
            range(len(methods)),
            [wrapped(name, 20, 3) for name in methods],
            rotation=35,
            ha="right",
            rotation_mode="anchor",
            fontsize=8,
        )
    return figure
