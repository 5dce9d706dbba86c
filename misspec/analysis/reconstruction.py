"""Patients whose Kaplan-Meier curve and numbers at risk are the published ones (Guyot et al. 2012).

Between two numbers at risk, follow-up is taken to end at an even pace, so censoring keeps step with the
share still alive. Each drop in the curve then says how many had the event, and the number censored is the one
that leaves the right number at risk.
"""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression

_NOBODY_ALIVE = 0.01  # a digitiser cannot tell less from none


def falling(curve: pd.DataFrame) -> pd.Series:
    """Survival just after each time above 0, with a digitiser's upward steps levelled by least squares."""
    levelled = isotonic_regression(curve["survival"].to_numpy(), increasing=False).x
    found = pd.Series(levelled, curve["time"].to_numpy()).groupby(level=0).min()
    return found[found.index > 0]


@dataclass
class _Stretch:
    """The events and the censoring of one interval, and the survival and the number at risk after it."""

    events: list[float]
    censored: list[float]
    survival: float
    left: int


def _censoring_times(points: pd.Series, start: float, stop: float, survival: float, count: int) -> np.ndarray:
    """Even steps of the area under the curve, which starts at `survival`."""
    edges = np.array([start, *points.index, stop])
    heights = np.maximum([survival, *points], _NOBODY_ALIVE)
    areas = np.append(0, np.cumsum(heights * np.diff(edges)))
    return np.interp(np.linspace(0, areas[-1], count + 2)[1:-1], areas, edges)


def _walk(
    points: pd.Series, start: float, stop: float, before: _Stretch, least_left: int, censored: int
) -> _Stretch:
    """One interval, with so many censored in it. Events stop when only `least_left` would remain."""
    leaving = _censoring_times(points, start, stop, before.survival, censored)
    gone_before = np.searchsorted(leaving, points.index.to_numpy()).tolist()
    events: list[float] = []
    survival = before.survival
    for time, height, gone in zip(points.index, points.tolist(), gone_before, strict=True):
        at_risk = before.left - gone - len(events)
        if at_risk > 0 and height < survival:
            count = min(round(at_risk * (1 - height / survival)), at_risk - least_left)
            events += [time] * max(count, 0)
            survival *= 1 - max(count, 0) / at_risk
    return _Stretch(events, leaving.tolist(), survival, before.left - len(events) - censored)


def _fewest(most: int, is_enough: Callable[[int], bool]) -> int:
    return min(bisect_left(range(most + 1), True, key=is_enough), most)


def _between_counts(points: pd.Series, start: float, stop: float, before: _Stretch, left: int) -> _Stretch:
    walk = cache(partial(_walk, points, start, stop, before, left))
    censored = _fewest(before.left - left, lambda count: walk(count).left <= left)
    found = walk(censored)
    # Events come in whole numbers, so the search may overshoot. The last to be censored then stay.
    return _Stretch(found.events, found.censored[: censored - (left - found.left)], found.survival, left)


def _after_counts(
    points: pd.Series, start: float, before: _Stretch, rate: float, events: int | None
) -> _Stretch:
    """Censoring goes on at its last rate, or at the one that gives so many `events`."""
    stop = max([start, *points.index[-1:]])
    walk = cache(partial(_walk, points, start, stop, before, 0))
    outlasting = int(points.empty or points.iloc[-1] > _NOBODY_ALIVE)
    most = max(0, _fewest(before.left, lambda count: walk(count).left < outlasting) - 1)
    if events is None:
        found = walk(min(round(rate * (stop - start)), most))
    else:
        found = walk(_fewest(most, lambda count: len(walk(count).events) <= events))
    return _Stretch(found.events, found.censored + [stop] * found.left, found.survival, 0)


def rebuild(curve: pd.DataFrame, at_risk: pd.DataFrame, events: int | None = None) -> pd.DataFrame:
    """`time` and `event` for each patient. Both tables are in order of time, and `at_risk` starts at 0."""
    points = falling(curve)
    # Nobody at risk at a time says only that follow-up had ended, which the curve's end says better.
    counts = at_risk[at_risk["at_risk"] > 0]
    ended = at_risk["time"][at_risk["at_risk"] == 0].min()
    times, numbers = counts["time"].tolist(), counts["at_risk"].astype(int).tolist()
    stretches, rate = [_Stretch([], [], 1.0, numbers[0])], 0.0
    for start, stop, left in zip(times, times[1:], numbers[1:], strict=False):
        inside = points[(points.index >= start) & (points.index < stop)]
        stretches.append(_between_counts(inside, start, stop, stretches[-1], left))
        rate = len(stretches[-1].censored) / (stop - start)
    last = points[points.index >= times[-1]]
    if len(last) and last.index[-1] >= ended:
        last = last.set_axis(np.minimum(last.index, np.nextafter(ended, 0)))
    wanted = None if events is None else events - sum(len(own.events) for own in stretches)
    stretches.append(_after_counts(last, times[-1], stretches[-1], rate, wanted))
    rows = [(time, 1) for own in stretches for time in own.events]
    rows += [(time, 0) for own in stretches for time in own.censored]
    return pd.DataFrame(rows, columns=["time", "event"]).sort_values(
        ["time", "event"], ascending=[True, False], ignore_index=True
    )
