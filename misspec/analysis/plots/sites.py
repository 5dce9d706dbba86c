"""The forest plot of a discovery and its replications."""

from typing import Any

import numpy as np

from misspec.analysis.plots.style import (
    GREY,
    INK,
    POINT_MASS,
    Figure,
    draw_set,
    height_of_rows,
    label_rows,
    legend,
    log_axis,
    looks,
    panels,
    styled,
)
from misspec.errors import InputError

_MOST_SITES = 60
_APART = 0.17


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
        f"{name} (discovery)" if is_it else name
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
