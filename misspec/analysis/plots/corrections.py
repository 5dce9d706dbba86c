"""Figures for real results that were corrected for their selection."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from misspec.analysis.plots.scored import per_cent_axis
from misspec.analysis.plots.style import (
    DIAGONAL,
    GREY,
    INK,
    MOST_POINTS,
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
from misspec.errors import InputError, as_list, counted

_MOST_SITES = 60
_APART = 0.17
_TITLES = {"naive": "as reported", "Bayesian": "corrected", "conditional": "conditional (no prior)"}
_CORRECTIONS: dict[str, Look] = looks(["Bayesian", "conditional"]) | {"naive": {"color": INK, "marker": "s"}}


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
    axis.axvline(1 if suffix else 0, zorder=0, **DIAGONAL)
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
    table = correction.table.iloc[:: len(correction.table) // MOST_POINTS + 1]
    figure, (effects, shares) = panels(["", ""], height=2.6)
    reach = 1.1 * table["naive_estimate"].abs().max()
    effects.plot([-reach, reach], [-reach, reach], **DIAGONAL)
    shares.axhline(1, **DIAGONAL)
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
    legend(figure, [*entries, ("no correction", DIAGONAL), ("threshold", {"color": GREY, "linestyle": ":"})])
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
    axis.axvline(0, **DIAGONAL)
    label_rows(axis, [_TITLES[name] for name in answers])
    if is_lift:
        per_cent_axis(axis.xaxis)
    return figure


@styled
def sites(combination: Any) -> Figure:
    """A forest plot: each site's own and shrunken effect, and below them each model's pooled effect."""
    if not hasattr(combination, "pooled_set"):
        raise InputError("This figure needs a result of `combine`.")
    sites, pooled = combination.sites, combination.table
    sites = sites.loc[
        sorted(sites.sort_values(["discovery", "se"], ascending=[False, True]).index[:_MOST_SITES])
    ]
    suffix = "_ratio" if combination.is_ratio else ""
    names = [
        f"{name} (discovery)" if is_it and "discovery" not in name.casefold() else name
        for name, is_it in zip(sites["site"], sites["discovery"], strict=True)
    ]
    names += [f"pooled: {model}" for model in pooled["model"]]
    title = f"The {_MOST_SITES} most precise of {len(combination.sites):,} sites" * (
        len(sites) < len(combination.sites)
    )
    figure, (axis,) = panels([title], "ratio" if suffix else "effect", height=max(height_of_rows(names), 3))
    colour = looks(["full"])["full"]["color"]
    styles = {
        "as reported": {"color": INK, "marker": "s"},
        "in the full model": {"color": colour, "marker": "o"},
    }
    columns = ("estimate", "lower", "upper"), ("shrunken_median", "shrunken_lower", "shrunken_upper")
    for shift, style, own in zip((-_APART, _APART), styles.values(), columns, strict=True):
        middle, lower, upper = (sites[name + suffix] for name in own)
        places = np.arange(len(sites)) + shift
        axis.hlines(places, lower, upper, color=style["color"], linewidth=1.1)
        axis.plot(middle, places, linestyle="", markersize=3.5, **style)
    diamond = {"color": looks(["full", "", "pooled"])["pooled"]["color"], "marker": "D"}
    has_points = False
    for place, row in enumerate(pooled.to_dict("records"), len(sites)):
        region = combination.pooled_set(row["model"], combination.is_ratio)[0]
        draw_set(axis, place, region, diamond["color"])
        has_points |= bool(len(region.points))
        axis.plot(row["median" + suffix], place, markersize=6, **diamond)
    axis.axvline(1 if suffix else 0, color=GREY, linestyle="--", linewidth=0.9, zorder=0)
    axis.axhline(len(sites) - 0.5, color=GREY, linewidth=0.6)
    label_rows(axis, names)
    if suffix:
        axis.set_xscale("log")
        log_axis(axis.xaxis)
    point = [("the set includes “no effect”", POINT_MASS | {"color": diamond["color"]})] * has_points
    legend(figure, [*styles.items(), ("pooled", diamond), *point])
    return figure
