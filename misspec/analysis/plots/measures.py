"""Figures of performance measures."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import Normalize, TwoSlopeNorm

from misspec.analysis.performance.layout import SHARES
from misspec.analysis.performance.rows import has_numbers
from misspec.analysis.performance.scores import Scores
from misspec.analysis.plots.scored import (
    IDEAL,
    REACH,
    draw_lines,
    ideal_of,
    key_of,
    measure_axis,
    measure_of,
    measured,
    one_estimand,
    per_cent_axis,
    places_along,
)
from misspec.analysis.plots.style import (
    CHARACTERS,
    GREY,
    INK,
    Figure,
    Look,
    height_of_rows,
    label_rows,
    legend,
    looks,
    panels,
    styled,
    wrapped,
)
from misspec.analysis.wording import label, number
from misspec.errors import InputError, check_choice, check_kind

_ZIP_LINES = 300
_MOST_FACETS = 8
_MOST_ACROSS = 4
_COVERS: Look = {"color": "#a9c7e4"}
_MISSES: Look = {"color": "#bd1f01"}


@styled
def lollipop(result: Scores, measure: str = "bias", estimand: str | None = None, **scenario: Any) -> Figure:
    """A measure in every scenario, with its 95% Monte Carlo interval, as a stick from its ideal value."""
    check_kind("The measure", measure, str, "one name")
    estimand = one_estimand(result, estimand)
    table, _ = measured(result, measure, [estimand], scenario)
    style = looks(result.methods)
    ideal = ideal_of(result, measure)
    names = result.scenario_texts(table)
    several = names.nunique() > 1
    down, across = (names, table["method"]) if several else (table["method"], names)
    rows = {name: place for place, name in enumerate(down.unique())}
    groups = dict(list(table.groupby(across, sort=False)))
    height = max(height_of_rows(list(rows)), 1.2)
    figure, axes = panels(list(groups), "", "", 5, height, stretch=False, sharex=True, sharey=True)
    for axis, (title, group) in zip(axes, groups.items(), strict=True):
        places, values, reach = down[group.index].map(rows), group["value"], REACH * group["mcse"]
        colours = [style[method]["color"] for method in group["method"]]
        axis.axvline(ideal, **IDEAL)
        axis.hlines(places, ideal, values, colours, linewidth=1.2)
        axis.scatter(values, places, c=colours, s=24, zorder=3)
        axis.errorbar(values, places, xerr=reach, fmt="none", ecolor=INK, elinewidth=0.7, capsize=2, zorder=4)
        axis.set_title(wrapped(title, 52 // min(len(groups), 5), 6))
        axis.tick_params(axis="x", labelsize=8, rotation=90 if len(groups) > 3 else 0)
        if measure in SHARES:
            per_cent_axis(axis.xaxis)
    label_rows(axes[0], list(rows))
    figure.supxlabel(wrapped(measure_of(result, measure, estimand), CHARACTERS))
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
    estimand = one_estimand(result, estimand)
    table, measures = measured(result, measures, [estimand], scenario)
    check_choice("name of a scenario's value", x, result.scenario_names)
    others = [name for name in result.varying if name != x and table[name].nunique(dropna=False) > 1]
    facets = dict(list(table.groupby(result.scenario_texts(table, others), sort=False))[:_MOST_FACETS])
    is_across = 1 < len(facets) <= _MOST_ACROSS
    if is_across:
        cells = [(facet, measure) for measure in measures for facet in facets]
        titles = [facet if measure == measures[0] else "" for facet, measure in cells]
    else:
        cells = [(facet, measure) for facet in facets for measure in measures]
        titles = [facet for facet, _ in cells]
    figure, axes = panels(
        titles,
        result.words(x),
        columns=len(facets if is_across else measures),
        height=2.4 if len(facets) == 1 else 1.7,
        sharex=True,
        sharey="row" if is_across else "col",
    )
    places, style = places_along(axes[0], table[x]), looks(result.methods)
    for axis, (facet, measure) in zip(axes, cells, strict=True):
        axis.axhline(ideal_of(result, measure), **IDEAL)
        draw_lines(axis, facets[facet][facets[facet]["measure"] == measure], x, places, style)
        measure_axis(axis.yaxis, measure)
        if not is_across or facet == cells[0][0]:
            axis.set_ylabel(wrapped(measure_of(result, measure, estimand), 30 if len(facets) == 1 else 20))
    legend(figure, key_of(result, table))
    return figure


def _miss(rows: pd.DataFrame) -> pd.Series:
    """The error in SDs or, for limits alone, the distance from their middle in half widths."""
    if rows[["mean", "sd"]].notna().all(axis=None):
        return (rows["mean"] - rows["truth"]).abs() / rows["sd"]
    return (rows["lower"] + rows["upper"] - 2 * rows["truth"]).abs() / (rows["upper"] - rows["lower"])


@styled
def zip_plot(result: Scores, estimand: str | None = None, **scenario: Any) -> Figure:
    """Each method's intervals about the truth in one scenario, ranked by how far they miss it."""
    estimand = one_estimand(result, estimand)
    scenario = result.one_scenario(**scenario)
    table = result.select(result.estimates, estimand=estimand, **scenario)
    table = table[has_numbers(table) & table["covered"].notna()]
    if table.empty:
        raise InputError(f"No method has an interval and a true value for {estimand} in that scenario.")
    groups = dict(list(table.groupby("method", sort=False)))
    figure, axes = panels(
        list(groups), "interval less the truth", "centile of the error", 4, 2.0, sharex=True, sharey=True
    )
    for axis, rows in zip(axes, groups.values(), strict=True):
        order = np.argsort(_miss(rows).to_numpy())
        centiles = np.linspace(0, 100, min(len(order), _ZIP_LINES))
        rows = rows.iloc[order[np.round(centiles / 100 * (len(order) - 1)).astype(int)]]
        colours = [(_COVERS if covered else _MISSES)["color"] for covered in rows["covered"]]
        axis.hlines(
            centiles,
            rows["lower"] - rows["truth"],
            rows["upper"] - rows["truth"],
            colours,
            linewidth=min(2, 0.4 + 30 / len(rows)),
        )
        axis.axvline(0, color=INK, linewidth=0.8)
        axis.axhline(100 * result.level, color=GREY, linestyle="--", linewidth=0.8)
    figure.suptitle(
        wrapped(
            ", ".join(filter(None, [result.words(estimand), result.describe_scenario(scenario)])), CHARACTERS
        )
    )
    legend(
        figure,
        [
            ("covers the truth", _COVERS),
            ("misses it", _MISSES),
            ("nominal coverage", {"color": GREY, "linestyle": "--"}),
        ],
    )
    return figure


def _cell_text(value: float, is_share: bool, reach: float, is_narrow: bool) -> str:
    if np.isnan(value):
        return ""
    if is_share:
        return f"{100 * value:z.0f}" + "%" * (not is_narrow)
    if reach > 0.01:  # a small value's further decimals would be noise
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
    estimand = one_estimand(result, estimand)
    table, measures = measured(result, measures, [estimand], scenario)
    names = result.scenario_texts(table) if len(result.varying) != 1 else table[result.varying[0]].map(label)
    rows = list(names.unique())
    methods = list(table["method"].unique())
    is_narrow = len(methods) > 10
    titles = [
        measure_of(result, measure, estimand) + " (%)" * (is_narrow and measure in SHARES)
        for measure in measures
    ]
    y_label = result.words(result.varying[0]) if len(result.varying) == 1 else ""
    figure, axes = panels(titles, "method", y_label, 1, max(height_of_rows(rows) + 0.5, 2), stretch=False)
    is_crowded = len(methods) * max(map(len, methods)) > CHARACTERS * 0.7
    slant: Look = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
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
                _cell_text(value, measure in SHARES, reach, is_narrow),
                ha="center",
                va="center",
                fontsize=7.5,
                in_layout=False,
                color="white" if abs(norm(value) - 0.5) > 0.3 else INK,
            )
        label_rows(axis, rows)
        axis.set_xticks(range(len(methods)), [wrapped(name, 20, 3) for name in methods], fontsize=8, **slant)
    return figure
