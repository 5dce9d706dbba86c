"""Survival curves that assume no family."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from misspec.errors import InputError, known_options


def _at_risk(
    time: np.ndarray, event: np.ndarray, entry: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    times, events = np.unique(time[event > 0], return_counts=True)
    entered = len(time) if entry is None else np.searchsorted(np.sort(entry), times)
    return times, entered - np.searchsorted(np.sort(time), times), events


def _for_each_subject(what: str, values: ArrayLike, count: int | None = None) -> np.ndarray:
    try:
        array = np.asarray(values, float)
    except (TypeError, ValueError):
        raise InputError(f"`{what}` must be numbers.") from None
    if array.ndim != 1 or count not in (None, len(array)) or np.isnan(array).any():
        raise InputError(f"`{what}` must have one number for each subject, with none missing.")
    return array


@known_options
def kaplan_meier(time: ArrayLike, event: ArrayLike, entry: ArrayLike | None = None) -> pd.DataFrame:
    """The estimate at each event time, with Greenwood's SE. A subject is at risk on (entry, time]."""
    time = _for_each_subject("time", time)
    event = _for_each_subject("event", event, len(time))
    if not np.isin(event, (0, 1)).all():
        raise InputError(
            "`event` must be 1 for an event and 0 for censoring. For 1 and 2, give `event == 2`."
        )
    if entry is not None:
        entry = _for_each_subject("entry", entry, len(time))
        if (entry > time).any():
            raise InputError("A subject's `entry` must not be after its `time`.")
        event = np.where(entry < time, event, 0)  # one who was never at risk says nothing
    times, at_risk, events = _at_risk(time, event, entry)
    survival = np.cumprod(1 - events / at_risk)
    with np.errstate(all="ignore"):
        se = survival * np.sqrt(np.cumsum(events / at_risk / (at_risk - events)))
    return pd.DataFrame({"time": times, "n_risk": at_risk, "n_event": events, "survival": survival, "se": se})


def kaplan_meier_at(
    grid: np.ndarray, time: np.ndarray, event: np.ndarray, entry: np.ndarray | None = None
) -> np.ndarray:
    times, at_risk, events = _at_risk(time, event, entry)
    steps = np.cumprod([1, *(1 - events / np.maximum(at_risk, events))])
    return steps[np.searchsorted(times, grid, side="right")]


def turnbull(lower: np.ndarray, upper: np.ndarray, iterations: int = 1000) -> pd.DataFrame:
    """The counterpart for events known to lie in (lower, upper], by Turnbull's (1976) EM algorithm."""
    ends = np.unique(upper)
    first = np.where(lower == upper, np.searchsorted(ends, lower), np.searchsorted(ends, lower, side="right"))
    last = np.searchsorted(ends, upper) + 1
    mass = np.full(len(ends), 1 / len(ends))
    for _ in range(iterations):
        cumulative = np.concatenate([[0], np.cumsum(mass)])
        pull = 1 / (cumulative[last] - cumulative[first]) / len(lower)
        changes = np.bincount(first, pull, len(ends) + 1) - np.bincount(last, pull, len(ends) + 1)
        mass *= np.cumsum(changes)[:-1]
    return pd.DataFrame({"time": ends, "survival": 1 - np.cumsum(mass)})[np.isfinite(ends)]
