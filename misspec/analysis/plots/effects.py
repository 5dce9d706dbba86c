"""Figures for effects that were selected for significance."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from misspec.analysis.performance.rows import has_numbers
from misspec.analysis.performance.scores import Scores
from misspec.analysis.performance.table import POINT_ESTIMATES, nonnull_calibration, sets_of
from misspec.analysis.plots.scored import check_study, per_cent_axis
from misspec.analysis.plots.style import (
    GREY,
    INK,
    MOST_PANELS,
    POINT_MASS,
    Figure,
    Look,
    draw_set,
    height_of_rows,
    label_rows,
    legend,
    log_axis,
    looks,
    panels,
    styled,
)
from misspec.errors import InputError, as_list, check_choice, counted

_MOST_POINTS = 3000
_FEWEST_IN_A_BIN = 10
_DIAGONAL: dict[str, Any] = {"color": GREY, "linestyle": "--", "linewidth": 0.9}
_TITLES = {"naive": "as reported", "Bayesian": "corrected", "conditional": "conditional (no prior)"}
_CORRECTIONS: dict[str, Look] = looks(["Bayesian", "conditional"]) | {"naive": {"color": INK, "marker": "s"}}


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
        table = table[table["replicate"] < _MOST_POINTS]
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
        axis.axline((plain, plain), slope=1, **_DIAGONAL)
        axis.plot(plain, plain, "+", color="#bd1f01", markersize=12)
    figure.colorbar(dots, ax=axes, label="|naive estimate|", extend="max")
    legend(
        figure,
        [
            ("equal lengths", _DIAGONAL),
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
        axis.plot([0, 1], [0, 1], **_DIAGONAL)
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
    legend(figure, [*shown.items(), ("calibrated", _DIAGONAL)])
    return figure


def _check_has_rows(correction: Any) -> None:
    if not isinstance(getattr(correction, "table", None), pd.DataFrame) or correction.table.empty:
        raise InputError("This figure needs a result of `correct` that has a significant row.")


@styled
def spike_slab(correction: Any, rows: int | Sequence[int] | None = None) -> Figure:
    """Posteriors with their point mass and HPD set: by default, for a few rows from the weakest up."""
    _check_has_rows(correction)
    count = len(correction.table)
    rows = [] if rows is None else as_list(rows)
    if not rows:
        weakest_first = np.argsort(np.abs(correction.table["naive_z"].to_numpy()))
        rows = list(weakest_first[np.unique(np.round(np.linspace(0, 1, 3) ** 2 * (count - 1)).astype(int))])
    posterior = correction.posterior(np.array(rows))
    sets = posterior.hpd(correction.level)
    colour = _CORRECTIONS["Bayesian"]["color"]
    titles = [
        f"z = {correction.table['naive_z'].iloc[row]:.2f}, P(zero) = {atom:.2f}"
        for row, atom in zip(rows, posterior.atom, strict=True)
    ]
    figure, axes = panels(titles, correction.scale, "posterior density")
    for place, axis in enumerate(axes):
        nodes, density = posterior.curve(place)
        seen = nodes[density > density.max() / 500]
        axis.plot(nodes, density, color=colour)
        for low, high in sets[place].intervals:
            axis.fill_between(
                nodes, density, where=(low <= nodes) & (nodes <= high), color=colour, alpha=0.25, linewidth=0
            )
        if (atom := posterior.atom[place]) > 0.005:
            top = density.max() * atom / max(1 - atom, 0.1)
            axis.plot(
                [0, 0],
                [0, top],
                color=INK,
                marker="o",
                markevery=[1],
                markerfacecolor=INK if 0 in sets[place] else "white",
            )
            seen = np.append(seen, 0)
        axis.axvline(
            correction.table["naive_estimate"].iloc[rows[place]],
            color=_CORRECTIONS["naive"]["color"],
            linestyle="--",
        )
        axis.set(
            xlim=(seen.min() - np.ptp(seen) / 20, seen.max() + np.ptp(seen) / 20), ylim=(0, None), yticks=[]
        )
        axis.set_title(f"{titles[place]}\n{sets[place]}", fontsize=8)
    key = {"color": colour, "alpha": 0.35, "linewidth": 7}
    naive = {"color": _CORRECTIONS["naive"]["color"], "linestyle": "--"}
    legend(
        figure,
        [
            (f"{100 * correction.level:g}% credible set", key),
            ("point mass (filled: in set)", {"color": INK, "marker": "o"}),
            ("as reported", naive),
        ],
    )
    return figure


def _each_result(correction: Any) -> Figure:
    """A forest plot of each row as it was reported and as it is corrected, the strongest first."""
    order = np.argsort(-correction.table["naive_z"].abs().to_numpy(), kind="stable")
    table, suffix = correction.table.iloc[order], "_ratio" if correction.is_ratio else ""
    sets = correction.sets.as_ratios() if suffix else correction.sets
    is_one = len(table) == 1
    answers = {"naive": "naive_estimate", "Bayesian": "bayes_mean", "conditional": "conditional_mean"}
    shown = list(answers)[: 3 if is_one else 2]
    names = [_TITLES[name] for name in shown] if is_one else [correction.names[place] for place in order]
    height = height_of_rows(names) + (0.3 if is_one else 0.04 * len(names))
    figure, (axis,) = panels([""], "ratio" if suffix else "effect", height=height, stretch=False)
    for lane, name in enumerate(shown):
        places = np.array([lane]) if is_one else np.arange(len(table)) + 0.34 * lane - 0.17
        colour = _CORRECTIONS[name]["color"]
        if name == "Bayesian":
            for place, row in zip(places, order, strict=True):
                draw_set(axis, place, sets[row], colour)
        else:
            axis.hlines(places, table[f"{name}_lower{suffix}"], table[f"{name}_upper{suffix}"], colour)
        axis.plot(table[answers[name] + suffix], places, linestyle="", **_CORRECTIONS[name])
    axis.axvline(1 if suffix else 0, zorder=0, **_DIAGONAL)
    label_rows(axis, names)
    if suffix:
        axis.set_xscale("log")
        log_axis(axis.xaxis)
    entries = [] if is_one else [(_TITLES[name], _CORRECTIONS[name]) for name in shown]
    if any(len(sets[row].points) for row in order):
        entries.append(
            ("the set includes “no effect”", POINT_MASS | {"color": _CORRECTIONS["Bayesian"]["color"]})
        )
    legend(figure, entries)
    return figure


def _all_results(correction: Any) -> Figure:
    """Corrected against naive effects, and how much of each effect survives against its z."""
    table = correction.table.iloc[:: len(correction.table) // _MOST_POINTS + 1]
    figure, (effects, shares) = panels(["", ""], height=2.6)
    reach = 1.1 * table["naive_estimate"].abs().max()
    effects.plot([-reach, reach], [-reach, reach], **_DIAGONAL)
    shares.axhline(1, **_DIAGONAL)
    shares.axvline(correction.test.critical, color=GREY, linestyle=":")
    for name, column in (("conditional", "conditional_mean"), ("Bayesian", "bayes_mean")):
        kept = (table[column] / table["naive_estimate"]).clip(lower=-1)
        look: Look = _CORRECTIONS[name] | {
            "linestyle": "",
            "alpha": 0.7,
            "markersize": 3,
            "markeredgewidth": 0,
        }
        effects.plot(table["naive_estimate"], kept * table["naive_estimate"], **look)
        shares.plot(table["naive_z"].abs(), kept, **look)
    effects.set(xlabel=f"reported {correction.scale}", ylabel=f"corrected {correction.scale}")
    shares.set(
        xlabel="|z|", ylabel="share of the effect that is kept", ylim=(min(0, shares.get_ylim()[0]), None)
    )
    per_cent_axis(shares.yaxis)
    entries = [
        (_TITLES[name], _CORRECTIONS[name] | {"linestyle": ""}) for name in ("Bayesian", "conditional")
    ]
    legend(figure, [*entries, ("no correction", _DIAGONAL), ("threshold", {"color": GREY, "linestyle": ":"})])
    return figure


@styled
def corrected(correction: Any) -> Figure:
    """Corrected against naive effects: with their intervals for a few rows, and as points for many."""
    _check_has_rows(correction)
    return (_each_result if correction.has_few_rows else _all_results)(correction)


@styled
def total(correction: Any) -> Figure:
    """The summed effect of the winners of some experiments, by their own estimates and as corrected."""
    if not (getattr(correction, "has_experiments", False) and (found := correction.total)):
        raise InputError("This figure needs a result of `correct` for experiments that have a winner.")
    answers = {
        "naive": (found.naive, found.naive_lower, found.naive_upper),
        "Bayesian": (found.mean, found.lower, found.upper),
    }
    is_lift = correction.is_ratio and found.reads_as_a_lift
    what = "log ratio" if correction.is_ratio and not is_lift else "effect"
    figure, (axis,) = panels(
        [""], f"total {what} of {counted(found.count, 'winner')}", height=0.9, stretch=False
    )
    for place, (name, values) in enumerate(answers.items()):
        middle, lower, upper = np.expm1(values) if is_lift else values
        axis.hlines(place, lower, upper, _CORRECTIONS[name]["color"])
        axis.plot(middle, place, **_CORRECTIONS[name])
    axis.axvline(0, **_DIAGONAL)
    label_rows(axis, [_TITLES[name] for name in answers])
    if is_lift:
        per_cent_axis(axis.xaxis)
    return figure
