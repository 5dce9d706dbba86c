"""Figures of a design's operating characteristics."""

from typing import Any

import matplotlib as mpl
import numpy as np

from misspec.analysis.plots.scored import draw_lines, key_of, per_cent_axis, places_along
from misspec.analysis.plots.style import (
    MOST_PANELS,
    Figure,
    height_of_rows,
    label_rows,
    legend,
    looks,
    panels,
    styled,
)
from misspec.analysis.trials.characteristics import Characteristics
from misspec.errors import check_choice, check_kind

_MOST_ROWS = 30
_SHADES = {"success": "Blues", "futility": "Oranges"}
_UNDECIDED = "#c9ced3"


@styled
def power(result: Characteristics, x: str, estimand: str | None = None, **scenario: Any) -> Figure:
    """The chance of success against one of the scenario's values, with a line for each method."""
    check_kind("The result", result, Characteristics, "that of a study")
    check_choice("name of a scenario's value", x, result.scenario_names)
    keys = ["method", "estimand"]
    rates = result.performance("decision_rate").merge(
        result.with_rules(estimand)[keys].drop_duplicates(), on=keys
    )
    rates = result.select(rates, **scenario)
    others = [name for name in result.varying if name != x and rates[name].nunique() > 1]
    titles = result.scenario_texts(rates, others)
    if rates["estimand"].nunique() > 1:
        titles = (rates["estimand"].map(result.words) + ", " + titles).str.removesuffix(", ")
    groups, style = dict(list(rates.groupby(titles, sort=False))[:MOST_PANELS]), looks(result.methods)
    figure, axes = panels(list(groups), result.words(x), "chance of success", sharex=True, sharey=True)
    places = places_along(axes[0], rates[x])
    top = min(1, 1.3 * np.nan_to_num(rates["value"].max()) + 0.01)
    for axis, table in zip(axes, groups.values(), strict=True):
        draw_lines(axis, table, x, places, style)
        axis.set_ylim(-0.03 * top, 1.03 * top)
        per_cent_axis(axis.yaxis)
        axis.grid(axis="y", linewidth=0.4, alpha=0.5)
    legend(figure, key_of(result, rates))
    return figure


@styled
def stopping(result: Characteristics, **scenario: Any) -> Figure:
    """The share of trials that stop at each look: success from the left, and futility from the right."""
    check_kind("The result", result, Characteristics, "that of a study")
    shares = result.select(result.stopping(), **scenario)
    shares = shares[["method", "stopped_at", "stopped_for", "value"]].assign(
        row=result.scenario_texts(shares)
    )
    rows, last = list(shares["row"].unique())[:_MOST_ROWS], shares["stopped_at"].max()
    ends = [("success", look) for look in range(1, last + 1)]
    ends += [("neither", 0), *(("futility", look) for look in range(last, 0, -1))]
    shares["stopped_at"] = shares["stopped_at"].where(shares["stopped_for"] != "neither", 0)
    groups = dict(list(shares.groupby("method", sort=False))[:MOST_PANELS])
    figure, axes = panels(
        list(groups), "share of trials", "", 2, max(height_of_rows(rows), 1.3), stretch=False, sharey=True
    )
    keys = {}
    for axis, table in zip(axes, groups.values(), strict=True):
        wide, left = (
            table.pivot(index="row", columns=["stopped_for", "stopped_at"], values="value").reindex(rows),
            np.zeros(len(rows)),
        )
        for cause, look in (end for end in ends if end in wide and wide[end].any()):
            colour = mpl.colormaps[_SHADES[cause]](0.95 - 0.6 * look / last) if look else _UNDECIDED
            axis.barh(
                range(len(rows)), wide[cause, look], 0.7, left, color=colour, edgecolor="white", linewidth=0.5
            )
            left += wide[cause, look].fillna(0)
            keys[cause, look] = {"color": colour, "linewidth": 7}
        axis.set_xlim(0, 1)
        per_cent_axis(axis.xaxis)
    label_rows(axes[0], rows)
    names = {end: f"{end[0]} at look {end[1]}" if end[1] else "neither" for end in ends if end in keys}
    legend(figure, [(name, keys[end]) for end, name in names.items() if last <= 8 or end[1] in (0, 1, last)])
    return figure
