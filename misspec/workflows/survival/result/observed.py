"""What the trial shows of each arm with no model at all."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import ndtri

from misspec.analysis.hazards import smoothed_hazard
from misspec.analysis.kaplan_meier import RiskSets, turnbull
from misspec.readers.covariates import MOST_ARMS
from misspec.readers.survival import SurvivalData
from misspec.workflows.survival.options import rounded_down
from misspec.workflows.survival.plan import Plan

KAPLAN_MEIER = "Kaplan-Meier"


def risk_sets(data: SurvivalData) -> RiskSets:
    return RiskSets(data.time, data.event, data.entry, data.weights)


@dataclass
class Observed:
    plan: Plan

    @property
    def name(self) -> str:
        return KAPLAN_MEIER if self.plan.data.upper is None else "Turnbull"

    @cached_property
    def arms(self) -> dict[str, SurvivalData]:
        """The subjects of each profile that is just an arm, by that profile's label."""
        data = self.plan.data
        if not data.covariates:
            return {"": data}
        frame, factors = data.covariates.frame, set(data.covariates.factors)
        found = {}
        for label, values in list(self.plan.profiles.items())[:MOST_ARMS]:
            rows = np.flatnonzero((frame[list(values)] == pd.Series(values, dtype=object)).all(axis=1))
            if factors.issuperset(values) and len(rows):
                found[label] = data.take(rows)
        return found

    @cached_property
    def exact(self) -> dict[str, RiskSets]:
        """Those arms' risk sets, unless events are known only to lie in intervals."""
        return {label: risk_sets(own) for label, own in self.arms.items() if own.upper is None}

    @cached_property
    def curves(self) -> dict[str, pd.DataFrame]:
        """Kaplan-Meier, to the last time seen, or Turnbull's estimate under interval censoring."""
        curves = {}
        for label, own in self.arms.items():
            if own.upper is None:
                times = np.append(self.exact[label].times, own.follow_up)
                curves[label] = pd.DataFrame(
                    {"time": times, "survival": self.exact[label].survival_at(times)}
                )
            elif own.entry is None:
                curves[label] = turnbull(own.time, own.upper, weights=own.weights)
        return curves

    def at_risk(self, times: np.ndarray) -> dict[str, np.ndarray]:
        return {label: own.at_risk(np.maximum(times, 1e-300)) for label, own in self.exact.items()}

    def hazards(self) -> dict[str, pd.DataFrame]:
        return {label: smoothed_hazard(own) for label, own in self.exact.items()}

    @cached_property
    def inside(self) -> float:
        """The horizon, or a round time to which every arm was followed, if that is sooner."""
        arms = self.arms.values() or [self.plan.data]
        followed = min(own.follow_up for own in arms)
        return self.plan.horizon if self.plan.horizon <= followed else rounded_down(followed)

    def rmst(self) -> pd.DataFrame:
        """The areas under the Kaplan-Meier curves inside follow-up and their differences, as summary rows."""
        entry = self.plan.data.entry
        areas = {
            label: own.rmst(self.inside)
            for label, own in self.exact.items()
            if entry is None or not entry.min()
        }
        rows = [(label, "rmst", *area) for label, area in areas.items()]
        first, *others = self.plan.profiles
        for other in (own for own in others if own in areas and first in areas):
            (area, se), (base, base_se) = areas[other], areas[first]
            rows.append((f"{other} vs {first}", "rmst_difference", area - base, float(np.hypot(se, base_se))))
        table = pd.DataFrame(rows, columns=["profile", "quantity", "mean", "sd"]).astype(
            {"mean": float, "sd": float}
        )
        reach = ndtri((1 + self.plan.level) / 2) * table["sd"]
        return table.assign(
            family=KAPLAN_MEIER,
            at=self.inside,
            median=table["mean"],
            lower=table["mean"] - reach,
            upper=table["mean"] + reach,
        )
