"""Survival curves that assume no family."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from misspec.errors import InputError, known_options


def _count_before(values: np.ndarray, weights: np.ndarray | None, times: np.ndarray) -> np.ndarray:
    if weights is None:
        return np.searchsorted(np.sort(values), times)
    order = np.argsort(values)
    return np.append(0, np.cumsum(weights[order]))[np.searchsorted(values[order], times)]


class RiskSets:
    """Subjects at risk on (entry, time], with the `times` of their events and the `events` at each."""

    def __init__(
        self,
        time: np.ndarray,
        event: np.ndarray,
        entry: np.ndarray | None = None,
        weights: np.ndarray | None = None,
    ) -> None:
        self._time = time
        self._entry = entry
        self._weights = weights
        self.origin = 0.0 if entry is None else float(entry.min())
        self.times, places = np.unique(time[event > 0], return_inverse=True)
        self.events = np.bincount(places, None if weights is None else weights[event > 0])

    def at_risk(self, times: np.ndarray) -> np.ndarray:
        everyone = len(self._time) if self._weights is None else self._weights.sum()
        entered = everyone if self._entry is None else _count_before(self._entry, self._weights, times)
        return entered - _count_before(self._time, self._weights, times)

    def survival_at(self, times: np.ndarray) -> np.ndarray:
        """The Kaplan-Meier estimate."""
        steps = np.cumprod(1 - self.events / np.maximum(self.at_risk(self.times), self.events))
        return np.append(1.0, steps)[np.searchsorted(self.times, times, side="right")]

    @np.errstate(all="ignore")
    def greenwood(self) -> np.ndarray:
        """What each event time adds to the variance of log S."""
        at_risk = self.at_risk(self.times)
        return self.events / at_risk / np.maximum(at_risk - self.events, 0)

    def rmst(self, horizon: float) -> tuple[float, float]:
        """The area under that estimate, and its standard error."""
        edges = np.minimum([0, *self.times, horizon], horizon)
        beyond = np.cumsum((self.survival_at(edges[:-1]) * np.diff(edges))[::-1])[::-1]
        variance = beyond[1:] ** 2 @ np.nan_to_num(self.greenwood(), posinf=0)
        return float(beyond[0]), float(np.sqrt(variance))


def _for_each_subject(what: str, values: ArrayLike, count: int | None = None) -> np.ndarray:
    try:
        array = np.asarray(values, float)
    except TypeError, ValueError:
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
    subjects = RiskSets(time, event, entry)
    times = subjects.times
    survival = subjects.survival_at(times)
    with np.errstate(all="ignore"):
        se = survival * np.sqrt(np.cumsum(subjects.greenwood()))
    counts = {"n_risk": subjects.at_risk(times), "n_event": subjects.events}
    return pd.DataFrame({"time": times, **counts, "survival": survival, "se": se})


def turnbull(
    lower: np.ndarray, upper: np.ndarray, iterations: int = 1000, weights: np.ndarray | None = None
) -> pd.DataFrame:
    """The counterpart for events known to lie in (lower, upper], by Turnbull's (1976) EM algorithm."""
    ends = np.unique(upper)
    first = np.where(lower == upper, np.searchsorted(ends, lower), np.searchsorted(ends, lower, side="right"))
    last = np.searchsorted(ends, upper) + 1
    mass = np.full(len(ends), 1 / len(ends))
    shares = 1 / len(lower) if weights is None else weights / weights.sum()
    for _ in range(iterations):
        cumulative = np.concatenate([[0], np.cumsum(mass)])
        pull = shares / (cumulative[last] - cumulative[first])
        changes = np.bincount(first, pull, len(ends) + 1) - np.bincount(last, pull, len(ends) + 1)
        mass *= np.cumsum(changes)[:-1]
    return pd.DataFrame({"time": ends, "survival": 1 - np.cumsum(mass)})[np.isfinite(ends)]
