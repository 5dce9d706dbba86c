"""Figures for a study of effects that were selected for significance."""

from typing import Any

import pandas as pd

from misspec.analysis.performance.rows import has_numbers
from misspec.analysis.performance.scores import Scores
from misspec.analysis.performance.table import POINT_ESTIMATES, nonnull_calibration, sets_of
from misspec.analysis.plots.scored import check_study, per_cent_axis
from misspec.analysis.plots.style import (
    DIAGONAL,
    INK,
    MOST_PANELS,
    MOST_POINTS,
    Figure,
    height_of_rows,
    label_rows,
    legend,
    looks,
    panels,
    styled,
)
from misspec.errors import InputError, check_choice

_FEWEST_IN_A_BIN = 10


def _by_scenario(result: Scores, scenario: dict[str, Any]) -> dict[str, pd.DataFrame]:
    check_study(result)
    table = result.select(result.estimates, **scenario)
    table = table[has_numbers(table)]
    if table.empty:
        raise InputError("No fit there has numbers to draw.")
    return dict(list(table.groupby(result.scenario_texts(table), sort=False))[:MOST_PANELS])


@styled
def absolute_errors(result: Scores, **scenario: Any) -> Figure:
    """Box plots of the absolute error of each method's point estimates."""
    groups = _by_scenario(result, scenario)
    style = looks(result.methods)
    first = next(iter(groups.values()))
    estimators = [
        (method, point)
        for method, rows in first.groupby("method", sort=False)
        for point in POINT_ESTIMATES
        if point in rows
        and rows[point].notna().any()
        and (point == "mean" or not rows[point].equals(rows["mean"]))
    ]
    if not estimators:
        raise InputError("No method gives a point estimate.")
    names = [f"{method}: {point}" for method, point in estimators]
    figure, axes = panels(
        list(groups), "absolute error", height=height_of_rows(names) + 0.5, sharex=True, sharey=True
    )
    for axis, table in zip(axes, groups.values(), strict=True):
        errors = [
            (table[point] - table["truth"])[table["method"] == method].abs().dropna()
            for method, point in estimators
        ]
        boxes = axis.boxplot(
            errors,
            positions=range(len(names)),
            orientation="horizontal",
            showfliers=False,
            patch_artist=True,
            manage_ticks=False,
            medianprops={"color": INK},
        )
        for box, (method, _) in zip(boxes["boxes"], estimators, strict=True):
            box.set_facecolor(style[method]["color"])
    label_rows(axes[0], names)
    return figure


@styled
def interval_lengths(
    result: Scores, x: str = "spike-slab", y: str = "conditional", naive: str = "naive", **scenario: Any
) -> Figure:
    """The length of one method's set against another's, coloured by the size of the naive estimate."""
    groups = _by_scenario(result, scenario)
    for method in (x, y, naive):
        check_choice("method", method, result.methods)
    figure, axes = panels(list(groups), f"length: {x}", f"length: {y}", height=2.2, sharex=True, sharey=True)
    for axis, table in zip(axes, groups.values(), strict=True):
        table = table[table["replicate"] < MOST_POINTS]
        wide = table.assign(length=sets_of(table).lengths).pivot(
            index=["replicate", "estimand"], columns="method", values=["length", "mean"]
        )
        wide = wide.reindex(columns=pd.MultiIndex.from_product([["length", "mean"], result.methods]))
        plain = wide["length"][naive].median()
        dots = axis.scatter(
            wide["length"][x],
            wide["length"][y],
            c=wide["mean"][naive].abs(),
            s=7,
            cmap="viridis",
            vmin=0,
            vmax=1.5 * plain,
        )
        axis.axline((plain, plain), slope=1, **DIAGONAL)
        axis.plot(plain, plain, "+", color="#bd1f01", markersize=12)
    figure.colorbar(dots, ax=axes, label="|naive estimate|", extend="max")
    legend(
        figure,
        [
            ("equal lengths", DIAGONAL),
            ("naive length", {"color": "#bd1f01", "marker": "+", "markersize": 10, "linestyle": ""}),
        ],
    )
    return figure


@styled
def calibration(result: Scores, **scenario: Any) -> Figure:
    """The share of effects that are real, against the probability that each method gave them."""
    groups = _by_scenario(result, scenario)
    style = looks(result.methods)
    if "prob_nonnull" not in result.estimates:
        raise InputError("No method gives the probability that the effect is not zero.")
    figure, axes = panels(
        list(groups),
        "stated chance of an effect",
        "share of real effects",
        height=2.2,
        sharex=True,
        sharey=True,
    )
    shown: dict[str, Any] = {}
    for axis, table in zip(axes, groups.values(), strict=True):
        axis.plot([0, 1], [0, 1], **DIAGONAL)
        bins = nonnull_calibration(table, [])
        bins = bins[bins["replicates"] >= min(_FEWEST_IN_A_BIN, bins["replicates"].max())]
        for method, rows in bins.groupby("method", sort=False):
            axis.errorbar(
                rows["stated"],
                rows["value"],
                1.96 * rows["mcse"].fillna(0),
                linewidth=1.2,
                **shown.setdefault(method, style[method]),
            )
        axis.set_ylim(-0.03, 1.03)
        per_cent_axis(axis.xaxis)
        per_cent_axis(axis.yaxis)
    legend(figure, [*shown.items(), ("calibrated", DIAGONAL)])
    return figure
