"""Whether fits meet their rules, and whether more draws might say otherwise."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from misspec.analysis.posterior.draws import WeightedDraws
from misspec.analysis.posterior.marginals import Marginals, Summary
from misspec.definitions.rules import Rule
from misspec.inference.posterior.outcomes import Fits

EXTRA_EFFORTS = (1, 4, 16, 64)
"""In turn, for as long as a verdict is too close to call."""
_CLOSE = 3.0  # Monte Carlo SEs from a rule's probability
_FINE = 0.06  # of the tail that a rule leaves. At 50% power, this error reverses under 1% of decisions.


@dataclass
class Verdicts:
    """Arrays of [data set, element], which are NaN where there is no rule or no answer."""

    probability: np.ndarray
    decision: np.ndarray
    is_close: np.ndarray
    """For each data set."""


class _Rules:
    """The rules of several elements, as arrays that are NaN where there is none."""

    def __init__(self, rules: Sequence[Rule | None], repeats: int) -> None:
        numbers = [(r.floor, r.ceiling, r.probability) if r else (np.nan,) * 3 for r in rules]
        self.floor, self.ceiling, self.needed = np.tile(np.transpose(numbers), repeats)

    def probability(self, marginals: Marginals) -> np.ndarray:
        probability = np.ones(len(self.needed))
        for side, bound in enumerate((self.ceiling, self.floor)):
            if (is_set := np.isfinite(bound)).any():
                probability -= np.where(is_set, 1 - marginals.mass(np.where(is_set, bound, 0))[side], 0)
        return np.where(np.isnan(self.needed), np.nan, np.maximum(probability, 0))

    def by_limits(self, is_open: np.ndarray, summary: Summary, level: float) -> np.ndarray:
        """The decision from limits alone, which is exact only where they are the rule's own."""
        sets, tail = summary.sets, (1 + level) / 2
        has_limits = is_open & ~np.isnan(sets.lower)
        is_one_sided = np.isinf(self.floor) | np.isinf(self.ceiling)
        if (has_limits & ~(is_one_sided & np.isclose(self.needed, tail, rtol=1e-9))).any():
            raise ValueError(
                f"limits at {level:g} decide only a one-sided rule at {tail:g}. For any other, return "
                "draws or a SciPy distribution, such as stats.norm(estimate, se)"
            )
        passes = (sets.lower > self.floor) | np.isinf(self.floor)
        passes &= (sets.upper < self.ceiling) | np.isinf(self.ceiling)
        return np.where(has_limits, passes, np.nan)

    def too_close(self, probability: np.ndarray, draws: WeightedDraws, ess: np.ndarray) -> np.ndarray:
        tail = np.minimum(self.needed, 1 - self.needed)
        # A chain's draws count for less than their number, and the nodes of a quadrature for more.
        independent = 1 / np.vecdot(draws.weights, draws.weights)
        error = draws.mass_error(self.floor, self.ceiling) * np.sqrt(
            independent / np.fmin(ess, independent**1.5)
        )
        return (np.abs(probability - self.needed) < _CLOSE * error) & (error > _FINE * tail)


def verdicts_of(
    fits: Fits, marginals: Marginals, own: Sequence[Rule | None], summary: Callable[[], Summary], level: float
) -> Verdicts:
    """For one estimand, with its `own` rule for each element. The `summary` is made only if it is needed."""
    count, rules = len(fits), _Rules(own, len(fits))
    probability = rules.probability(marginals)
    decision = np.where(np.isnan(probability), np.nan, probability > rules.needed)
    if (is_open := np.isnan(probability) & ~np.isnan(rules.needed)).any():
        decision = np.where(is_open, rules.by_limits(is_open, summary(), level), decision)
    decision = decision.reshape(count, -1)
    for place, rule in enumerate(own):
        if rule and rule.reads_mean:
            decision[:, place] *= rule.allows_mean(summary().mean.reshape(count, -1)[:, place])
    is_close = np.zeros(count, bool)
    if fits.refinable and isinstance(marginals, WeightedDraws):
        ess = np.repeat(fits.columns.get("ess", np.full(count, np.nan)), len(own))
        is_close = rules.too_close(probability, marginals, ess).reshape(count, -1).any(axis=1)
    return Verdicts(probability.reshape(count, -1), decision, is_close)
