"""Hazards that assume no family: a smooth estimate, and whether arms keep theirs in proportion."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d
from scipy.special import chdtrc, ndtri

from misspec.analysis.kaplan_meier import RiskSets

_BINS = 200
_FEWEST_AT_RISK = 10
_FEWEST_EVENTS = 5


def smoothed_hazard(subjects: RiskSets, level: float = 0.95) -> pd.DataFrame:
    """Events over time at risk, both under one Gaussian kernel, for as long as ten subjects are at risk."""
    times = subjects.times[subjects.at_risk(subjects.times) >= _FEWEST_AT_RISK]
    if len(times) < _FEWEST_EVENTS:
        return pd.DataFrame(columns=["time", "hazard", "lower", "upper"], dtype=float)
    edges = np.linspace(subjects.origin, times[-1], _BINS + 1)
    middles, step = (edges[1:] + edges[:-1]) / 2, edges[1] - edges[0]
    events = np.histogram(subjects.times, edges, weights=subjects.events)[0].astype(float)
    width = _BINS * events.sum() ** -0.2 / 5

    def smooth(values: np.ndarray, sd: float = width) -> np.ndarray:
        return gaussian_filter1d(values, sd, mode="constant")

    with np.errstate(all="ignore"):
        hazard = smooth(events) / smooth(step * subjects.at_risk(middles))
        # The square of a Gaussian kernel is a narrower one, times a constant.
        variance = smooth(events, width / np.sqrt(2)) / (2 * np.sqrt(np.pi) * width)
        reach = np.exp(ndtri((1 + level) / 2) * np.sqrt(variance) / smooth(events))
        return pd.DataFrame(
            {"time": middles, "hazard": hazard, "lower": hazard / reach, "upper": hazard * reach}
        )


def _by_time(arms: Sequence[RiskSets]) -> tuple[np.ndarray, np.ndarray]:
    """The events and the numbers at risk as [event time, arm]."""
    times = np.unique(np.concatenate([arm.times for arm in arms]))
    events = [np.bincount(np.searchsorted(times, arm.times), arm.events, len(times)) for arm in arms]
    return np.transpose(events), np.transpose([arm.at_risk(times) for arm in arms])


def _scores(events: np.ndarray, at_risk: np.ndarray, log_ratios: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each time's score and information in Cox's partial likelihood, with Breslow's rule for ties."""
    shares = at_risk * np.exp([0, *log_ratios])
    shares = (shares / shares.sum(axis=1, keepdims=True))[:, 1:]
    total = events.sum(axis=1, keepdims=True)
    spread = shares[:, :, None] * (np.eye(len(log_ratios)) - shares[:, None])
    return events[:, 1:] - total * shares, total[:, :, None] * spread


def log_hazard_ratios(arms: Sequence[RiskSets]) -> tuple[np.ndarray, np.ndarray]:
    """Cox's estimate for each arm against the first, and its SE."""
    events, at_risk = _by_time(arms)
    found = np.zeros(len(arms) - 1)
    for _ in range(15):
        scores, information = _scores(events, at_risk, found)
        covariance = np.linalg.pinv(information.sum(axis=0))
        found += np.clip(covariance @ scores.sum(axis=0), -1, 1)
    return found, np.sqrt(np.diag(covariance))


def proportionality_p_value(arms: Sequence[RiskSets]) -> float:
    """The score test of Grambsch and Therneau (1994) for log hazard ratios that drift with Kaplan-Meier."""
    arms = [arm for arm in arms if arm.events.sum() >= _FEWEST_EVENTS]
    if len(arms) < 2:
        return np.nan
    events, at_risk = _by_time(arms)
    scores, information = _scores(events, at_risk, log_hazard_ratios(arms)[0])
    drift = 1 - np.cumprod([1, *(1 - events.sum(axis=1) / at_risk.sum(axis=1))])[:-1]
    plain, crossed, squared = (np.tensordot(drift**power, information, 1) for power in range(3))
    variance = squared - crossed @ np.linalg.pinv(plain) @ crossed
    return float(chdtrc(len(arms) - 1, drift @ scores @ np.linalg.pinv(variance) @ (drift @ scores)))
