"""Figures of a design's operating characteristics."""

from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.ticker import PercentFormatter

from misspec.analysis.plots.style import Figure, height_of_rows, label_rows, legend, looks, panels, styled
from misspec.analysis.trials.characteristics import Characteristics
from misspec.errors import check_choice, check_kind

_MOST_PANELS = 12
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
        titles = (rates["estimand"] + ", " + titles).str.rstrip(", ")
    groups, style = dict(list(rates.groupby(titles, sort=False))[:_MOST_PANELS]), looks(result.methods)
    figure, axes = panels(list(groups), x, "chance of success", sharex=True, sharey=True)
    for axis, table in zip(axes, groups.values(), strict=True):
        for method, rows in table.sort_values(x).groupby("method", sort=False):
            axis.errorbar(rows[x], rows["value"], 1.96 * rows["mcse"], linewidth=1.2, **style[method])
        axis.set_ylim(0, min(1.02, 1.3 * rates["value"].max() + 0.01))
        axis.yaxis.set_major_formatter(PercentFormatter(1))
        axis.grid(axis="y", linewidth=0.4, alpha=0.5)
    legend(figure, ((method, style[method]) for method in rates["method"].unique()))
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
    groups = dict(list(shares.groupby("method", sort=False))[:_MOST_PANELS])
    figure, axes = panels(list(groups), "share of trials", "", 2, max(height_of_rows(rows), 1.3), sharey=True)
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
            keys[cause, look] = {"color": colour, "linewidth": 7, "solid_capstyle": "butt"}
        axis.set_xlim(0, 1)
        axis.xaxis.set_major_formatter(PercentFormatter(1))
    label_rows(axes[0], rows)
    names = {end: f"{end[0]} at look {end[1]}" if end[1] else "neither" for end in ends if end in keys}
    legend(figure, [(name, keys[end]) for end, name in names.items() if last <= 8 or end[1] in (0, 1, last)])
    return figure
