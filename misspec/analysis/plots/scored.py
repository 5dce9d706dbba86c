"""What the figures of performance measures share: their rows, their axes and their points."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis, YAxis
from matplotlib.ticker import FuncFormatter, MaxNLocator

from misspec.analysis.performance.layout import SHARES, measure_words
from misspec.analysis.performance.scores import Scores
from misspec.analysis.plots.style import CHARACTERS, GREY, INK, Look, looks, wrapped
from misspec.analysis.wording import label
from misspec.errors import InputError, as_list, check_choice, check_kind, listing

REACH = 1.96
"""Of a 95% Monte Carlo interval, in SEs."""
IDEAL: Look = {"color": GREY, "linewidth": 0.9, "linestyle": "--", "zorder": 1}
_IN_DOUBT: Look = {"color": INK, "marker": "o", "markerfacecolor": "white", "linestyle": ""}
_MOST_TICKS = 8
_NARROWEST_TICK = 6  # characters
_APART = 0.012  # of an axis, between the points of two methods


def check_study(result: object) -> None:
    check_kind("The result", result, Scores, "that of a study")


def measured(
    result: Scores,
    measures: str | Sequence[str],
    estimands: Sequence[str],
    scenario: dict[str, Any],
    point: str | None = None,
) -> tuple[pd.DataFrame, list[str]]:
    """The rows to draw, and those of the measures that apply to any method."""
    names = as_list(measures)
    table = result.performance(names, point=point)
    table = table[table["estimand"].isin(estimands)]
    if not names or table.empty:
        raise InputError(f"No method gives what {listing(names)} needs for {listing(estimands)}.")
    table = result.select(table, **scenario)
    return table, [name for name in names if (table["measure"] == name).any()]


def one_estimand(result: Scores, estimand: str | None) -> str:
    check_study(result)
    estimand = estimand or result.main_estimands[0]
    check_choice("estimand", estimand, result.estimands)
    return estimand


def ideal_of(result: Scores, measure: str) -> float:
    return result.level if measure.endswith("coverage") else 0.0


def measure_of(result: Scores, measure: str, estimand: str) -> str:
    if measure == "decision_rate":
        return f"chance of success for {result.words(estimand)}"
    return f"{measure_words(measure)} of {result.words(estimand)}"


def per_cent_axis(axis: Axis) -> None:
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{round(100 * value, 6):zg}%".replace("-", "−")))


def measure_axis(axis: Axis, measure: str) -> None:
    if measure in SHARES:
        per_cent_axis(axis)
    axis.set_major_locator(MaxNLocator(6 if isinstance(axis, YAxis) else 5, steps=[1, 2, 2.5, 5, 10]))


def places_along(axis: Axes, values: pd.Series) -> dict[Any, float]:
    """Where each of a scenario's values goes on an x axis, which gets their ticks."""
    distinct = list(values.unique())
    room = 0.85 * CHARACTERS / getattr(axis.get_gridspec(), "ncols", 1)
    if not pd.api.types.is_numeric_dtype(values) or pd.api.types.is_bool_dtype(values) or values.isna().any():
        step = len(distinct) // _MOST_TICKS + 1
        shown = distinct[::step]
        names = [wrapped(label(value), max(int(room / len(shown)), _NARROWEST_TICK)) for value in shown]
        axis.set_xticks(range(0, len(distinct), step), names)
        axis.set_xlim(-0.4, len(distinct) - 0.6)
        return {value: place for place, value in enumerate(distinct)}
    distinct.sort()
    names = [f"{value:g}" for value in distinct]
    needed = [(len(left) + len(right)) / 2 for left, right in itertools.pairwise(names)]
    if (
        len(distinct) <= _MOST_TICKS
        and (np.diff(distinct) * room > np.multiply(needed, np.ptp(distinct))).all()
    ):
        axis.set_xticks(distinct, names)
    return {value: float(value) for value in distinct}


def draw_points(axis: Axes, places: Any, rows: pd.DataFrame, look: Look, upright: bool = True) -> None:
    """Values with their Monte Carlo intervals. One that has a caveat is hollow."""
    places, values, reach = (
        np.asarray(places, float),
        rows["value"].to_numpy(),
        REACH * rows["mcse"].to_numpy(),
    )
    low, high = values - reach, values + reach
    if rows["measure"].iloc[0] in SHARES - {"relative_bias"}:
        low, high = low.clip(0, 1), high.clip(0, 1)
    (axis.vlines if upright else axis.hlines)(places, low, high, look["color"], linewidth=1.1)
    is_firm = (rows["caveat"] == "").to_numpy()
    for chosen, face in ((is_firm, look["color"]), (~is_firm, "white")):
        if chosen.any():
            ends = (places[chosen], values[chosen]) if upright else (values[chosen], places[chosen])
            axis.plot(*ends, linestyle="", markerfacecolor=face, zorder=3, **look)


def draw_lines(
    axis: Axes, table: pd.DataFrame, x: str, places: dict[Any, float], style: dict[str, Look]
) -> None:
    """A line of points for each method. They are a little apart, so that none hides another."""
    by_method = table.assign(**{x: table[x].map(places)}).sort_values(x).groupby("method", sort=False)
    methods = [method for method in style if method in by_method.groups]
    gap = np.ptp(list(places.values())) * min(_APART, 0.06 / max(len(methods), 1))
    for lane, method in enumerate(methods):
        rows = by_method.get_group(method)
        along = rows[x] + gap * (lane - (len(methods) - 1) / 2)
        axis.plot(along, rows["value"], color=style[method]["color"], linewidth=1.2)
        draw_points(axis, along, rows, style[method])


def key_of(result: Scores, table: pd.DataFrame) -> list[tuple[str, Look]]:
    """The methods that were drawn, and what a hollow point means if there is one."""
    style, drawn = looks(result.methods), set(table["method"])
    entries = [(method, style[method]) for method in result.methods if method in drawn]
    return entries + [("moved by unreliable fits", _IN_DOUBT)] * bool((table["caveat"] != "").any())
