"""Rival truths that are fitted to real data, and trials like the real one that are drawn from them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from misspec.studies.generators.survival import Truth
from misspec.workflows.survival.censoring import Observation
from misspec.workflows.survival.survival_fit import SurvivalFit


class Rival:
    """A family at its fitted values, as a truth for trials with the real one's subjects."""

    def __init__(
        self, real: SurvivalFit, family: str, horizons: Sequence[float], times: Sequence[float]
    ) -> None:
        fitted = real.families[family]

        def truth_at(x: np.ndarray | None) -> Truth:
            curves = fitted.model.curves(fitted.typical, x)
            return Truth(curves.family, family, **curves.parameters)

        self.family = family
        self.rejected = bool(real.comparison.set_index("family")["rejected"][family])
        patterns = None
        self.pattern_of_subject = np.zeros(len(real.data), int)
        if real.data.covariates:
            patterns, self.pattern_of_subject = np.unique(real.data.covariates.x, axis=0, return_inverse=True)
        self.law = truth_at(patterns)
        self.values = truth_at(real.profile_matrix).values(times, horizons, median=False)
        if real.profile_rows:
            self.values = {name: np.atleast_2d(value) for name, value in self.values.items()}

    @property
    def label(self) -> str:
        return f"{self.family} (rejected)" if self.rejected else self.family


class Trials:
    description = (
        "Trials with the real subjects' covariates and entry times, observed and censored as they were"
    )

    def __init__(self, real: SurvivalFit) -> None:
        self._fixed = {name: value for name, value in real.data.arguments.items() if name in ("x", "entry")}
        self._observation = Observation(real.data)

    def __call__(self, rng: np.random.Generator, rival: Rival) -> tuple[dict[str, Any], dict[str, Any]]:
        times = rival.law.event_times(rng, rival.pattern_of_subject, self._fixed.get("entry"))
        return self._observation.observe(rng, times) | self._fixed, rival.values
