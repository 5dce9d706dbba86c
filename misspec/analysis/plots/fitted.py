"""What the figures of a survival fit read of it, and the looks that they share."""

from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, MultipleLocator

from misspec.analysis.plots.style import GREY, INK, Look, looks
from misspec.errors import check_kind

FOLLOW_UP: Look = {"color": GREY, "linestyle": ":", "linewidth": 1.2}
OBSERVED: Look = {"color": INK, "linewidth": 1.2}
_POINTS = 60


@runtime_checkable
class FittedFamilies(Protocol):
    """The result of `misspec.fit`."""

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
    def horizon(self) -> float: ...
    @property
    def unit(self) -> str | None: ...
    @property
    def time_label(self) -> str: ...
    @property
    def observed(self) -> Any: ...
    @property
    def predictive(self) -> Mapping[str, Any]: ...
    @property
    def summary(self) -> pd.DataFrame: ...
    @property
    def comparison(self) -> pd.DataFrame: ...
    def band(self, family: str, quantity: str, times: np.ndarray) -> np.ndarray: ...


def check_fit(fit: object) -> None:
    check_kind("The fit", fit, FittedFamilies, "the result of `misspec.fit`")


def times_of(fit: FittedFamilies) -> np.ndarray:
    """As many in the trial as beyond it."""
    beyond = np.linspace(fit.follow_up, max(fit.horizon, fit.follow_up), _POINTS // 2 + 1)
    return np.unique([*np.linspace(fit.origin, fit.follow_up, _POINTS), *beyond])


def spans_of(fit: FittedFamilies) -> dict[str, float]:
    """The ends of a figure's panels, by their titles."""
    return {"in the trial": fit.follow_up} | (
        {"to the horizon": fit.horizon} if fit.horizon > fit.follow_up else {}
    )


def survival_label(fit: FittedFamilies) -> str:
    return f"survival, given alive at {fit.origin:g}" if fit.origin else "survival"


def colours_of(names: list[str]) -> dict[str, str]:
    return {name: look["color"] for name, look in looks(names).items()}


def model_looks(fit: FittedFamilies) -> dict[str, Look]:
    """A family has one colour, and is dashed where its arms are fitted apart as well as jointly."""
    families = {name: own.candidate.family_name for name, own in fit.families.items() if own.has_draws}
    colours = colours_of(list(dict.fromkeys(families.values())))
    return {
        name: {"color": colours[family], "linestyle": "-" if name == family else "--", "linewidth": 1.1}
        for name, family in families.items()
    }


def time_axis(axis: Axes, fit: FittedFamilies, end: float, most_ticks: int = 6) -> np.ndarray:
    """Limits and ticks for time, which in months go by whole years. It returns the ticks."""
    locator: Any = MaxNLocator(most_ticks, steps=[1, 2, 5, 10])
    if fit.unit == "months" and end - fit.origin > 20:
        steps = (6, 12, 24, 36, 60, 120, 240, 600)
        locator = MultipleLocator(
            next((own for own in steps if own * most_ticks >= end - fit.origin), steps[-1])
        )
    ticks = np.array([own for own in locator.tick_values(fit.origin, end) if fit.origin <= own <= end])
    axis.set(xticks=ticks, xlim=(fit.origin, end + (end - fit.origin) / 100))
    if end > fit.follow_up:
        axis.axvline(fit.follow_up, **FOLLOW_UP)
    return ticks


def draw_steps(axis: Axes, curve: pd.DataFrame, origin: float, **look: Any) -> None:
    axis.step([origin, *curve["time"]], [1, *curve["survival"]], where="post", **look)
