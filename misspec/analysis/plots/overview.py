"""Figures of a whole study at once, however many estimands or scenarios it has."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from misspec.analysis.performance.layout import measure_words
from misspec.analysis.performance.scores import Scores
from misspec.analysis.plots.scored import (
    IDEAL,
    REACH,
    check_study,
    draw_points,
    ideal_of,
    key_of,
    measure_axis,
    measure_of,
    measured,
    one_estimand,
    places_along,
)
from misspec.analysis.plots.style import (
    GREY,
    Figure,
    Look,
    label_rows,
    legend,
    looks,
    panels,
    styled,
    wrapped,
)
from misspec.errors import InputError, check_choice

_MOST_CASES = 24
_MOST_POINTS = 72
_MOST_LABELS = 30
_TALLEST = 6.0
_MOST_MARGINS = 4
_NOISE: Look = {"color": GREY, "alpha": 0.2, "linewidth": 0}


def _in_sds(result: Scores, table: pd.DataFrame) -> pd.DataFrame:
    """With each bias over the SD of its estimates, so that estimands in different units share an axis."""
    keys = [*result.scenario_names, "method", "estimand"]
    spreads = result.evidence.loc[result.evidence["measure"] == "empirical_se", [*keys, "value"]]
    spread = table[keys].merge(spreads, "left", keys)["value"].where(lambda own: own > 0).to_numpy()
    scale = np.where(table["measure"] == "bias", spread, 1)
    return table.assign(value=table["value"] / scale, mcse=table["mcse"] / scale)


def _noise_limits(result: Scores, rows: pd.DataFrame) -> tuple[float, float]:
    """Where the coverage of right intervals falls in 95% of studies of this size."""
    reach = REACH * np.sqrt(result.level * (1 - result.level) / max(rows["replicates"].median(), 1))
    return result.level - reach, min(result.level + reach, 1)


def _draw_spread(axis: Axes, places: pd.Series, rows: pd.DataFrame, look: Look, size: float) -> None:
    """A dot for each scenario, joined by a line."""
    ends = rows["value"].groupby(places).agg(["min", "max"])
    axis.hlines(ends.index, ends["min"], ends["max"], look["color"], linewidth=0.8, alpha=0.5)
    is_firm = rows["caveat"] == ""
    for chosen, face in ((is_firm, look["color"]), (~is_firm, "white")):
        axis.plot(
            rows["value"][chosen],
            places[chosen],
            linestyle="",
            markersize=size,
            markerfacecolor=face,
            markeredgewidth=0.6,
            alpha=0.8,
            **look,
        )


@styled
def overview(
    result: Scores,
    measures: str | Sequence[str] = ("bias", "coverage"),
    estimand: str | None = None,
    point: str | None = None,
    **scenario: Any,
) -> Figure:
    """The methods side by side, for every estimand, or for one name or label.

    A few scenarios get a row each, with 95% Monte Carlo intervals. Many get a dot each, by estimand.
    """
    check_study(result)
    if estimand is not None:
        check_choice("estimand", estimand, dict.fromkeys([*result.families, *result.estimands]))
    chosen = result.estimands if estimand is None else result.families.get(estimand, [estimand])
    table, measures = measured(result, measures, chosen, scenario, point)
    words = table["estimand"].map({own: result.words(own) for own in chosen})
    where = result.scenario_texts(table, [name for name in result.varying if table[name].nunique(False) > 1])
    is_mixed = len({result.elements[own].name for own in table["estimand"].unique()}) > 1
    table = _in_sds(result, table) if is_mixed else table
    methods = [method for method in result.methods if (table["method"] == method).any()]

    is_one = words.nunique() == 1
    cases = where if is_one else (words + ", " + where).str.removesuffix(", ")
    is_detailed = cases.nunique() <= max(1, min(_MOST_CASES, _MOST_POINTS // len(methods)))
    names = cases if is_detailed else words
    is_by_method = names.nunique() == 1
    if is_by_method:
        names = table["method"]
    in_order = names.iloc[np.argsort(pd.Index(chosen).get_indexer(table["estimand"]), kind="stable")]
    rows = {name: place for place, name in enumerate(in_order.unique())}
    lanes = 1 if is_by_method else len(methods)
    lines = 1 + max(wrapped(name, 30, 3).count("\n") for name in list(rows)[:_MOST_LABELS])
    height = 0.7 + len(rows) * max(0.09 * lanes + 0.1, 0.08 + 0.135 * lines)
    step = 1 if len(rows) <= _MOST_LABELS else -(-len(rows) // (_MOST_LABELS // (1 + lines)))
    height = height if step == 1 else _TALLEST * 0.7

    figure, axes = panels([""] * len(measures), height=height, stretch=False, columns=4, sharey=True)
    style = looks(result.methods)
    for axis, measure in zip(axes, measures, strict=True):
        axis.axvline(ideal_of(result, measure), **IDEAL)
        own = table[table["measure"] == measure]
        for method, cells in own.groupby("method", sort=False):
            lane = 0 if is_by_method else methods.index(str(method)) - (lanes - 1) / 2
            places = names[cells.index].map(rows) + lane * min(0.75 / lanes, 0.26)
            if is_detailed:
                draw_points(axis, places, cells, style[method], upright=False)
            else:
                _draw_spread(axis, places, cells, style[method], 3.5 if step == 1 else 1.8)
        if measure.endswith("coverage") and not is_detailed:
            axis.axvspan(*_noise_limits(result, own), **_NOISE)
        if lanes > 1 and step == 1:
            edges = np.arange(len(rows) - 1) + 0.5
            axis.hlines(edges, 0, 1, "#e3e7eb", linewidth=0.6, transform=axis.get_yaxis_transform(), zorder=0)
        subject = measure_of(result, measure, table["estimand"].iloc[0]) if is_one else measure_words(measure)
        is_scaled = is_mixed and measure == "bias"
        axis.set_xlabel(
            wrapped("bias, in SDs of the estimates" if is_scaled else subject, 60 // len(measures))
        )
        measure_axis(axis.xaxis, measure)
    label_rows(axes[0], list(rows), 30, step)
    entries = key_of(result, table)[len(methods) if is_by_method else 0 :]
    if is_detailed:
        entries.append(("95% Monte Carlo interval", {"color": GREY, "linewidth": 1.1}))
    elif any(measure.endswith("coverage") for measure in measures):
        entries.append(("Monte Carlo noise", _NOISE | {"linewidth": 7}))
    legend(figure, entries)
    return figure


@styled
def margins(
    result: Scores,
    measures: str | Sequence[str] = ("bias", "coverage"),
    estimand: str | None = None,
    **scenario: Any,
) -> Figure:
    """For many scenarios: measures against each of their values in turn, over all settings of the others.

    A line is the mean of those scenarios, and its band holds the middle 80% of them.
    """
    estimand = one_estimand(result, estimand)
    table, measures = measured(result, measures, [estimand], scenario)
    names = [name for name in result.varying if table[name].nunique(dropna=False) > 1]
    if not names:
        raise InputError("This figure needs more than one scenario.")

    def effect(name: str) -> float:
        rows = table[table["measure"] == measures[-1]]
        means = rows.groupby(["method", name], dropna=False)["value"].mean()
        return float(np.nan_to_num(means.groupby("method").std().mean()))

    names = sorted(names, key=effect, reverse=True)[:_MOST_MARGINS]
    cells = [(measure, name) for measure in measures for name in names]
    figure, axes = panels([""] * len(cells), columns=len(names), height=1.8, sharex="col", sharey="row")
    style = looks(result.methods)
    for axis, (measure, name) in zip(axes, cells, strict=True):
        axis.axhline(ideal_of(result, measure), **IDEAL)
        own = table[table["measure"] == measure]
        places = own[name].map(places_along(axis, table[name]))
        for method, rows in own.groupby("method", sort=False):
            by_place = rows["value"].groupby(places[rows.index])
            ends = by_place.quantile([0.1, 0.9]).unstack()
            colour = style[method]["color"]
            axis.fill_between(ends.index, ends[0.1], ends[0.9], color=colour, alpha=0.18, linewidth=0)
            axis.plot(ends.index, by_place.mean(), markersize=3, linewidth=1.2, **style[method])
        measure_axis(axis.yaxis, measure)
        axis.set_xlabel(wrapped(result.words(name), 72 // len(names)) * (measure == measures[-1]))
        axis.set_ylabel(wrapped(measure_of(result, measure, estimand), 22) * (name == names[0]))
    legend(figure, key_of(result, table.assign(caveat="")))
    return figure
