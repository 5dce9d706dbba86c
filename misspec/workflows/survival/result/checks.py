"""Checks on survival fits, arm by arm. A misfit that two arms have in opposite ways cancels when pooled."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from misspec.analysis.hazards import proportionality_p_value
from misspec.analysis.kaplan_meier import RiskSets
from misspec.readers.covariates import MOST_ARMS
from misspec.workflows.check import REPLICATED, Predictive, Reading, information_reading, sensitivity_reading
from misspec.workflows.survival.censoring import middles
from misspec.workflows.survival.plan import Plan
from misspec.workflows.survival.result.model_fit import ModelFit
from misspec.workflows.survival.result.observed import risk_sets

PROPORTIONAL = "proportional hazards"
_MOST_SUBJECTS = 2000
_ALARM = 0.05


@dataclass
class PredictiveByArm:
    arms: dict[str, Predictive]

    @classmethod
    def of(cls, fitted: ModelFit) -> PredictiveByArm:
        """Kaplan-Meier curves of the data and of simulated trials, which are censored as the data were."""
        plan = fitted.plan
        subjects = np.sort(np.random.default_rng(plan.seed).permutation(len(plan.data))[:_MOST_SUBJECTS])
        data = plan.data.take(subjects)
        trials = fitted.replicate(subjects, lambda total: np.arange(REPLICATED) * total // REPLICATED, 6)
        times = np.vstack([middles(data.time, data.upper), middles(trials["time"], trials.get("upper"))])
        events = np.vstack([data.had_event, (trials["event"] > 0) | np.isfinite(trials.get("upper", np.inf))])
        arm = plan.data.arm[subjects] * (len(plan.arm_labels) <= MOST_ARMS)
        arms = {}
        for place in np.unique(arm):
            rows = arm == place
            entry, weights = (None if own is None else own[rows] for own in (data.entry, data.weights))
            grid = np.quantile(times[0, rows], np.linspace(0.01, 0.97, 60))
            pairs = zip(times[:, rows], events[:, rows], strict=True)
            curves = np.array([RiskSets(*pair, entry, weights).survival_at(grid) for pair in pairs])
            arms[plan.arm_labels[place] if arm.any() else ""] = Predictive(grid, curves[0], curves[1:])
        return cls(arms)

    @property
    def p_value(self) -> float:
        """How often a simulated trial has an arm that strays as far as the real one's worst."""
        strays = np.max([own.strays for own in self.arms.values()], axis=0)
        return float((strays >= strays[0]).mean())

    def reading(self) -> Reading:
        worst = max(self.arms, key=lambda arm: self.arms[arm].strays[0])
        if not worst:
            return self.arms[worst].reading()
        is_flagged = self.p_value < _ALARM
        verdict = f"The curve for {worst} is unlike" if is_flagged else "Each arm's curve is like"
        return Reading("posterior predictive", is_flagged, f"{verdict} the model's (p = {self.p_value:.3f}).")


def predictive_of(fitted: ModelFit) -> PredictiveByArm:
    return fitted.kept.once("predictive", lambda: PredictiveByArm.of(fitted))


def proportionality_reading(plan: Plan) -> Reading | None:
    """Of the arms themselves, under no family."""
    data = plan.data
    if not 1 < len(data.arm_rows) <= MOST_ARMS:
        return None
    if data.upper is not None:
        return Reading(PROPORTIONAL, False, "Not available: the events' times are not known exactly.")
    p_value = proportionality_p_value([risk_sets(data.take(rows)) for rows in data.arm_rows])
    if np.isnan(p_value):
        return Reading(PROPORTIONAL, False, "Not available: there are too few events.")
    verdict = (
        "The arms' hazard ratio changes"
        if p_value < _ALARM
        else "No sign that the arms' hazard ratio changes"
    )
    shown = f"p = {p_value:.3f}" if p_value >= 0.001 else "p < 0.001"
    return Reading(PROPORTIONAL, p_value < _ALARM, f"{verdict} over time ({shown}).")


def _part_readings(fitted: ModelFit) -> Iterator[Reading]:
    registry = fitted.plan.registry
    for part, (arm, own) in zip(fitted.candidate.parts, fitted.parts.items(), strict=True):
        if registry and part in (None, registry.arm):
            information = Reading(
                "information matrix", False, "Not available: a registry's terms are counts."
            )
        else:
            information = information_reading(own.sample)
        for reading in (information, sensitivity_reading(own.sample)):
            yield Reading(f"{reading.check}, {arm}" if arm else reading.check, reading.flagged, reading.text)


def part_readings(fitted: ModelFit) -> list[Reading]:
    """The information-matrix and sensitivity checks of each part."""
    return fitted.kept.once("readings", lambda: list(_part_readings(fitted)))
