"""Figures of survival models fitted to real data."""

from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from misspec.analysis.plots.posteriors import MOST_PANELS
from misspec.analysis.plots.style import GREY, INK, Figure, legend, log_axis, looks, panels, styled
from misspec.errors import check_kind

_FOLLOW_UP: dict[str, Any] = {"color": GREY, "linestyle": ":"}
_OBSERVED: dict[str, Any] = {"color": INK, "linewidth": 1.2}


@runtime_checkable
class FittedFamilies(Protocol):
    """What these figures read of the result of `misspec.fit`."""

    time_name: str
    horizon: float
    families: Mapping[str, Any]

    @property
    def methods(self) -> list[str]: ...
    @property
    def profiles(self) -> list[str]: ...
    @property
    def preferred(self) -> str: ...
    @property
    def origin(self) -> float: ...
    @property
    def follow_up(self) -> float: ...
    @property
    def nonparametric_name(self) -> str: ...
    def nonparametric(self) -> dict[str, pd.DataFrame]: ...
    def band(self, family: str, quantity: str, times: np.ndarray) -> np.ndarray: ...


def _check(fit: object) -> None:
    check_kind("The fit", fit, FittedFamilies, "the result of `misspec.fit`")


def _families(
    fit: FittedFamilies, quantity: str, y_label: str
) -> tuple[Figure, list[Axes], list[tuple[str, dict[str, Any]]]]:
    style = looks(fit.methods)
    profiles = fit.profiles[:MOST_PANELS]
    figure, axes = panels(
        profiles, fit.time_name, y_label, 2 if len(profiles) == 4 else 3, 2.9, sharex=True, sharey=True
    )
    times = np.linspace(fit.origin, max(fit.horizon, fit.follow_up), 81)
    if quantity == "hazard":
        times = times[1:]  # it may be infinite at the origin
    for family in fit.methods:
        middle, lower, upper = fit.band(family, quantity, times)
        for place, axis in enumerate(axes):
            axis.plot(times, middle[place], color=style[family]["color"], linewidth=1.3)
            if family == fit.preferred:
                axis.fill_between(
                    times, lower[place], upper[place], color=style[family]["color"], alpha=0.22, linewidth=0
                )
    for axis in axes:
        axis.axvline(fit.follow_up, **_FOLLOW_UP)
    entries = [
        (f"{name} (with band)" if name == fit.preferred else name, {"color": style[name]["color"]})
        for name in fit.methods
    ]
    return figure, axes, [*entries, ("end of follow-up", _FOLLOW_UP)]


@styled
def survival(fit: FittedFamilies) -> Figure:
    """Every family against Kaplan-Meier, out to the horizon, with the end of follow-up marked."""
    _check(fit)
    figure, axes, entries = _families(
        fit, "survival", f"survival, given alive at {fit.origin:g}" if fit.origin else "survival"
    )
    observed = fit.nonparametric()
    for axis, profile in zip(axes, fit.profiles, strict=False):
        if profile in observed:
            axis.step(
                [fit.origin, *observed[profile]["time"]],
                [1, *observed[profile]["survival"]],
                where="post",
                **_OBSERVED,
            )
        axis.set_ylim(0, 1.02)
    if observed:
        entries.append((fit.nonparametric_name, _OBSERVED))
    legend(figure, entries)
    return figure


@styled
def hazards(fit: FittedFamilies) -> Figure:
    """Every family's hazard. Their differences beyond follow-up are assumptions, not findings."""
    _check(fit)
    figure, axes, entries = _families(fit, "hazard", "hazard")
    heights = np.concatenate([np.ravel(line.get_ydata()) for axis in axes for line in axis.lines[:-1]])
    low, high = np.quantile(heights[np.isfinite(heights) & (heights > 0)], [0.02, 0.99])
    axes[0].set(yscale="log", ylim=(max(low, high / 1e4) / 2, high * 2))
    log_axis(axes[0].yaxis)
    legend(figure, entries)
    return figure


@styled
def predictive(fit: FittedFamilies) -> Figure:
    """The data's Kaplan-Meier curve among those of trials simulated from each family, censored alike."""
    _check(fit)
    checks = {family: own.predictive for family, own in fit.families.items() if own.sample}
    style = looks(fit.methods)
    titles = [f"{family}: p = {check.p_value:.3f}" for family, check in checks.items()]
    figure, axes = panels(titles, fit.time_name, "Kaplan-Meier", 4, 2.0, sharex=True, sharey=True)
    for axis, (family, check) in zip(axes, checks.items(), strict=True):
        axis.fill_between(
            check.grid,
            *np.quantile(check.replicated, [0.025, 0.975], axis=0),
            color=style[family]["color"],
            alpha=0.45,
            linewidth=0,
        )
        axis.plot(check.grid, check.observed, **_OBSERVED)
    legend(
        figure,
        [("observed", _OBSERVED), ("95% of simulated trials", {"color": GREY, "alpha": 0.5, "linewidth": 7})],
    )
    return figure
