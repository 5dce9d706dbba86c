"""Performance measures and their Monte Carlo standard errors (Morris, White and Crowther 2019).

A measure returns its value and each replicate's influence on it. The standard error, and that of a paired
difference between methods, follow from the influences.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from misspec.analysis.posterior.sets import Sets
from misspec.errors import InputError

_RESAMPLES = 200


@dataclass
class Replicates:
    """One method's answers for one estimand in one scenario: those that have what a measure needs."""

    estimate: np.ndarray
    truth: np.ndarray
    sd: np.ndarray
    sets: Sets
    rejects: np.ndarray
    decision: np.ndarray
    futility: np.ndarray
    null: np.ndarray

    @property
    def error(self) -> np.ndarray:
        return self.estimate - self.truth

    @property
    def variation(self) -> np.ndarray:
        """The errors about their mean. With a fixed truth, these are the estimates about theirs."""
        values = self.error if np.isfinite(self.truth).all() else self.estimate
        return values - values.mean()


@dataclass
class Score:
    value: float
    influence: np.ndarray
    formula_mcse: float | None = None
    is_share: bool = False

    @property
    def mcse(self) -> float:
        return standard_error(self.influence) if self.formula_mcse is None else self.formula_mcse

    def reach(self, missing: int) -> tuple[float, float]:
        """The least and the most that the value could be, if some missing replicates were as extreme as any.

        That is exact for a share. For other measures, it takes them to lie within the range that was seen.
        """
        if not (missing and len(self.influence)):
            return self.value, self.value
        extremes = (0.0, 1.0) if self.is_share else (self.influence.min(), self.influence.max())
        weight = missing / (missing + len(self.influence))
        least, most = self.value + weight * (np.array(extremes) - self.influence.mean())
        return least, most


def standard_error(values: np.ndarray) -> float:
    """The standard error of a mean."""
    return float(values.std(ddof=1) / np.sqrt(len(values))) if len(values) > 1 else np.nan


def average(values: np.ndarray) -> Score:
    return Score(float(values.mean()), values)


def root_of_average(values: np.ndarray) -> Score:
    root = float(np.sqrt(values.mean()))
    return Score(root, values / (2 * root) if root else values)


def proportion(flags: np.ndarray) -> Score:
    share = float(flags.mean())
    count = len(flags)
    # The usual formula gives 0 for 100 out of 100. There, use the reach of Wilson's one-sigma interval.
    mcse = 1 / (count + 1) if share in (0, 1) else np.sqrt(share * (1 - share) / count)
    return Score(share, flags.astype(float), float(mcse), is_share=True)


def own_score(function: Callable[[pd.DataFrame], Any], rows: pd.DataFrame) -> Score:
    """A user's measure: the mean of a value for each row, or one number with its bootstrap error."""
    found = np.asarray(function(rows.copy(deep=False)))
    if found.shape == (len(rows),) and found.dtype.kind in "biuf":
        return proportion(found) if found.dtype == bool else average(found)
    if found.shape or found.dtype.kind not in "biuf":
        raise InputError(
            "A measure of your own must return one number, or a number for each row that it is given."
        )
    # The same resamples serve every method, so that these influences pair up like any others.
    resamples = np.random.default_rng(0).integers(len(rows), size=(_RESAMPLES, len(rows)))
    again = np.array([function(rows.iloc[own]) for own in resamples], float)
    return Score(float(found), again * np.sqrt(_RESAMPLES))


def _covers(runs: Replicates, target: np.ndarray) -> Score:
    return proportion(runs.sets.contain(target))


def empirical_se(runs: Replicates) -> Score:
    count = len(runs.estimate)
    if count < 2:
        return Score(np.nan, runs.variation, np.nan)
    score = root_of_average(runs.variation**2 * count / (count - 1))
    return Score(score.value, score.influence, score.value / np.sqrt(2 * (count - 1)))


def se_error(runs: Replicates) -> Score:
    """The per cent by which the model's SE overstates the empirical SE."""
    model = root_of_average(runs.sd**2)
    empirical = empirical_se(runs)
    ratio = 100 * np.divide(model.value, empirical.value)
    influence = ratio * (model.influence / model.value - empirical.influence / empirical.value)
    spread = np.hypot(np.divide(model.mcse, model.value), np.divide(empirical.mcse, empirical.value))
    return Score(ratio - 100, influence, ratio * spread)


def relative_precision(runs: Replicates, comparator: Replicates) -> Score:
    """The per cent gain in precision over a comparator, on the same data sets."""
    ours, theirs = runs.variation, comparator.variation
    ratio = (theirs @ theirs) / (ours @ ours)
    unexplained = max(1 - (ours @ theirs) ** 2 / ((ours @ ours) * (theirs @ theirs)), 0)
    return Score(100 * (ratio - 1), ours, 200 * ratio * np.sqrt(np.divide(unexplained, len(ours) - 1)))


def _magnification(runs: Replicates) -> np.ndarray:
    """Each estimate's distance from the null over the truth's. NaN where the truth is the null."""
    return (runs.estimate - runs.null) / np.where(runs.truth == runs.null, np.nan, runs.truth - runs.null)


MEASURES: dict[str, Callable[[Replicates], Score]] = {
    "bias": lambda runs: average(runs.error),
    "relative_bias": lambda runs: average(runs.error / np.where(runs.truth == 0, np.nan, runs.truth)),
    "empirical_se": empirical_se,
    "model_se": lambda runs: root_of_average(runs.sd**2),
    "se_error": se_error,
    "mse": lambda runs: average(runs.error**2),
    "rmse": lambda runs: root_of_average(runs.error**2),
    "coverage": lambda runs: _covers(runs, runs.truth),
    "bias_removed_coverage": lambda runs: _covers(runs, runs.estimate - runs.variation),
    "width": lambda runs: average(runs.sets.lengths),
    "rejection_rate": lambda runs: proportion(runs.rejects),
    "decision_rate": lambda runs: proportion(runs.decision),
    "futility_rate": lambda runs: proportion(runs.futility),
    "wrong_sign_rate": lambda runs: proportion(~(_magnification(runs) > 0)),
    "exaggeration": lambda runs: average(np.abs(_magnification(runs))),
}
OF_THE_SIGNIFICANT = ("wrong_sign_rate", "exaggeration")
"""Among the replicates that reject the null (Gelman and Carlin 2014). They are given on request."""

# What a replicate must have to count in a measure. A "centre" is its truth, unless no replicate has one.
_ERROR = ("estimate", "truth")
_NEEDS = {
    "empirical_se": ("estimate", "centre"),
    "relative_precision": ("estimate", "centre"),
    "model_se": ("sd",),
    "se_error": ("estimate", "centre", "sd"),
    "coverage": ("limits", "truth"),
    "bias_removed_coverage": ("estimate", "centre", "limits"),
    "width": ("limits",),
    "rejection_rate": ("rejects",),
    "decision_rate": ("decision",),
    "futility_rate": ("futility",),
    **dict.fromkeys(OF_THE_SIGNIFICANT, (*_ERROR, "rejects", "significant")),
}
OF_TRIALS = ("rejection_rate", "decision_rate", "futility_rate")
"""Shares of all trials: one whose fit failed rejects nothing and decides nothing, and still counts."""


def needs(measure: str) -> tuple[str, ...]:
    return _NEEDS.get(measure, _ERROR)
