"""Figures of what the methods say: their posteriors for one data set, and their curves."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from matplotlib.axes import Axes

from misspec.analysis.performance.curves import curve_points
from misspec.analysis.performance.rows import has_numbers
from misspec.analysis.performance.scores import Scores
from misspec.analysis.plots.scored import per_cent_axis
from misspec.analysis.plots.style import (
    INK,
    MOST_PANELS,
    Figure,
    Look,
    legend,
    looks,
    panels,
    styled,
    wrapped,
)
from misspec.analysis.posterior.weights import resample
from misspec.errors import InputError, check_count, check_kind

_DRAWS = 2000
_TRUTH: dict[str, Any] = {"color": INK, "linestyle": "--", "linewidth": 1.2}

type Weighted = tuple[np.ndarray, np.ndarray]


class HasPosteriors(Protocol):
    methods: list[str]

    def densities(
        self, estimand: str | None, **where: Any
    ) -> tuple[str, Mapping[str, tuple[Mapping[str, Weighted], float]]]:
        """The estimand's name and, by panel, each method's weighted draws and the truth or NaN."""


def _density(axis: Axes, draws: Weighted, colour: str, filled: bool) -> None:
    values = np.sort(draws[0])[resample(draws[1][np.argsort(draws[0])], _DRAWS)]
    values = values[np.isfinite(values)]
    if len(values) < 20:
        return
    low, high = np.quantile(values, [0.002, 0.998])
    if low == high:
        return
    grid = np.linspace(low, high + 1e-12 * abs(high), 200)
    inside = values[(low <= values) & (values <= high)]
    width = inside.std() * len(inside) ** -0.2  # Scott's rule. SciPy's own takes half a second to import
    density = np.exp(-(((grid[:, None] - inside) / width) ** 2) / 2).sum(axis=1) / (
        width * _DRAWS * np.sqrt(2 * np.pi)
    )
    axis.plot(grid, density, color=colour)
    axis.fill_between(grid, density, color=colour, alpha=0.12 if filled else 0, linewidth=0)


@styled
def posteriors(result: HasPosteriors, estimand: str | None = None, **where: Any) -> Figure:
    """The posterior of one quantity under each likelihood.

    For a study, `where` has `replicate` and scenario values.
    """
    if not hasattr(result, "densities"):
        raise InputError("This figure needs the result of a study or of `misspec.fit`.")
    name, found = result.densities(estimand, **where)
    style = looks(result.methods)
    figure, axes = panels(list(found), name, "posterior density", 4 if len(found) > 6 else 3, 1.8)
    for axis, (by_method, truth) in zip(axes, found.values(), strict=True):
        for method, draws in by_method.items():
            _density(axis, draws, style[method]["color"], len(by_method) < 5)
        axis.axvline(truth, **_TRUTH)
        axis.set(ylim=(0, None), yticks=[])
    shown = dict.fromkeys(method for by_method, _ in found.values() for method in by_method)
    entries = [(method, {"color": style[method]["color"]}) for method in shown]
    if any(np.isfinite(truth) for _, truth in found.values()):
        entries.append(("truth", _TRUTH))
    legend(figure, entries)
    return figure


@styled
def curves(
    result: Scores, estimand: str = "survival", replicate: int | None = None, **scenario: Any
) -> Figure:
    """Each method's curve and band against the truth: averaged over replicates, or for one `replicate`.

    Each arm has a panel of its own.
    """
    check_kind("The result", result, Scores, "that of a study")
    points = curve_points(result.select(result.estimates, **scenario), result.elements, estimand)
    style = looks(result.methods)
    if replicate is not None:
        check_count("The replicate", replicate, 0, int(result.estimates["replicate"].max()))
        points = points[points["replicate"] == replicate]
    if points.empty:
        raise InputError(f"There is no curve named {estimand!r} to draw.")
    values = points[["mean", "lower", "upper"]].where(has_numbers(points)).assign(truth=points["truth"])
    keys = [points[name] for name in (*result.varying, "estimand", "method", "at")]
    means = values.groupby(keys, sort=False, dropna=False).mean().reset_index()
    titles = result.scenario_texts(means, [name for name in result.varying if means[name].nunique() > 1])
    if means["estimand"].nunique() > 1:
        titles = (means["estimand"] + ", " + titles).str.removesuffix(", ")
    groups = dict(list(means.groupby(titles, sort=False))[:MOST_PANELS])
    figure, axes = panels(
        list(groups),
        "time" if estimand == "survival" else "coordinate",
        estimand,
        4 if len(groups) > 6 else 3,
        1.8,
        sharex=True,
        sharey=True,
    )
    for axis, group in zip(axes, groups.values(), strict=True):
        for method, rows in group.sort_values("at").groupby("method", sort=False):
            axis.fill_between(
                rows["at"],
                rows["lower"],
                rows["upper"],
                color=style[method]["color"],
                alpha=0.22,
                linewidth=0,
            )
            axis.plot(rows["at"], rows["mean"], color=style[method]["color"])
        axis.plot(group.groupby("at")["truth"].mean(), **_TRUTH)
    legend(
        figure, [*((m, {"color": style[m]["color"]}) for m in means["method"].unique()), ("truth", _TRUTH)]
    )
    return figure


@styled
def replicated(checks: Any) -> Figure:
    """The distribution of each observed variable, among those of data sets drawn from the fitted model."""
    if not getattr(checks, "predictives", None):
        raise InputError("This figure needs a result of `misspec.check` that has a predictive check.")
    shown = dict(list(checks.predictives.items())[:MOST_PANELS])
    figure, axes = panels([f"p = {own.p_value:.3f}" for own in shown.values()], "", "share at or below")
    band: Look = {"color": "C0", "alpha": 0.3}
    for axis, (name, own) in zip(axes, shown.items(), strict=True):
        axis.fill_between(own.grid, *np.quantile(own.replicated, [0.025, 0.975], axis=0), linewidth=0, **band)
        axis.plot(own.grid, own.observed, color=INK)
        axis.set_xlabel(wrapped(name, 24))
        per_cent_axis(axis.yaxis)
    legend(figure, [("the data", {"color": INK}), ("95% of the model's data sets", band | {"linewidth": 7})])
    return figure
