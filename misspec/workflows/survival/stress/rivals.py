"""Rival truths that are fitted to real data, and trials like the real one that are drawn from them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from misspec.workflows.survival.censoring import Observation
from misspec.workflows.survival.plan import Plan
from misspec.workflows.survival.projection import of_subjects
from misspec.workflows.survival.result.survival_fit import SurvivalFit
from misspec.workflows.survival.stress.analyst import Estimands

_CHANGES = {"hazard doubles": 2.0, "hazard halves": 0.5}
_WANING_SHARE = 0.25  # of the time between the end of follow-up and the horizon


class Rival:
    """A model at its fitted values, as a truth. A `twist` departs from it where the data cannot see."""

    def __init__(
        self, real: SurvivalFit, family: str, estimands: Estimands, twist: str = "", **assumed: Any
    ) -> None:
        plan, fitted = real.plan, real.families[family]
        self.family = family
        self.twist = twist
        self.rejected = bool(real.comparison.set_index("family")["rejected"][family])
        assumed = {"wane": plan.projection.wane} | assumed
        subjects = of_subjects(
            plan.data, np.arange(len(plan.data)), plan.people, plan.control if assumed["wane"] else None
        )
        self.law = fitted.typical_law(replace(subjects, **assumed))
        self.registry_law = plan.registry and fitted.typical_law(replace(plan.registry.projection, **assumed))
        profiles = fitted.typical_law(replace(plan.projection, **assumed))
        self.values = {name: own[0] for name, own in estimands.of(profiles, is_truth=True).items()}

    @property
    def label(self) -> str:
        if self.twist:
            return f"{self.family}, {self.twist}"
        return f"{self.family} (rejected)" if self.rejected else self.family


def _twists(plan: Plan) -> Iterator[tuple[str, dict[str, Any]]]:
    """What may happen between the last data and the horizon."""
    follow_up, stated = plan.data.follow_up, plan.projection.wane
    if stated:
        yield "effect lasts", {"wane": None}
    if plan.control and plan.horizon > follow_up and not (stated and stated[0] <= follow_up):
        yield "effect wanes", {"wane": (follow_up, follow_up + _WANING_SHARE * (plan.horizon - follow_up))}
    if plan.horizon > plan.known_until:
        yield from ((twist, {"change": (plan.known_until, ratio)}) for twist, ratio in _CHANGES.items())


def rivals_of(real: SurvivalFit, estimands: Estimands) -> list[Rival]:
    """Each family, the same by arm unless the data reject that, and twists on the best of them."""
    sound = [name for name, own in real.families.items() if own.is_sound]
    fitted = [Rival(real, name, estimands) for name in sound]
    kept = [
        own
        for own in fitted
        if not (own.rejected and real.plan.fits_jointly and real.families[own.family].candidate.is_apart)
    ]
    best = real.comparison["family"][0]
    return kept + [Rival(real, best, estimands, twist, **assumed) for twist, assumed in _twists(real.plan)]


class Trials:
    description = (
        "Trials with the real subjects' covariates and entry times, observed and censored as they were"
    )

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._observation = Observation(plan.data)

    def __call__(self, rng: np.random.Generator, rival: Rival) -> tuple[dict[str, Any], dict[str, Any]]:
        plan = self._plan
        data = plan.arguments(self._observation.observe(rng, rival.law.draw(rng, plan.data.entry)[0]))
        if rival.registry_law:
            external = data["external"]
            start, stop = rival.registry_law.log_survival(external[:, :2].T)[0, 0]
            external[:, 3] = rng.binomial(external[:, 2].astype(int), np.exp(np.minimum(stop - start, 0)))
        return data, rival.values
