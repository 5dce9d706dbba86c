"""The probability that a rule needs for a stated type I error."""

from dataclasses import dataclass

import numpy as np

from misspec.errors import InputError

_FEWEST_ERRORS = 5


@dataclass(frozen=True)
class Threshold:
    """A rule's `probability`, with its Monte Carlo SE and 95% limits."""

    probability: float
    mcse: float
    lower: float
    upper: float
    alpha_mcse: float
    """How far the true type I error at this threshold may be from the stated one."""
    replicates: int
    scenario: str = ""
    """Of those with a null, the one that needs the strictest."""
    by_look: tuple[float | None, ...] = ()
    """For a method that takes looks: its own thresholds, with 1 - probability scaled alike at every look."""

    def __str__(self) -> str:
        looks = ", ".join("none" if own is None else f"{own:.5g}" for own in self.by_look)
        return (
            f"The threshold is {self.probability:.5g} (95% Monte Carlo limits {self.lower:.5g} to "
            f"{self.upper:.5g}), from {self.replicates:,} trials{self.scenario and ' with '}{self.scenario}."
            + f" By look, it is {looks}."
            * bool(looks)
        )

    @classmethod
    def of(cls, evidence: np.ndarray, alpha: float, scenario: str) -> Threshold:
        """`evidence` has, for each trial, the highest threshold at which it would make a false claim."""
        count = len(evidence)
        if count * alpha < _FEWEST_ERRORS:
            raise InputError(
                f"{count:,} trials are too few to find a type I error of {alpha:g}. Run at least "
                f"{int(np.ceil(_FEWEST_ERRORS / alpha)):,}, and better {round(100 / alpha):,}."
            )
        error, ordered = np.sqrt(alpha * (1 - alpha) / count), np.append(np.sort(evidence)[::-1], 0)

        def at(rate: float) -> float:
            allowed = int(np.clip(np.floor(rate * count + 1e-9), 0, count - 1))
            return float(np.clip((ordered[allowed] + ordered[max(allowed - 1, 0)]) / 2, 1e-12, 1 - 1e-12))

        lower, upper = at(alpha + 1.96 * error), at(alpha - 1.96 * error)
        return cls(at(alpha), (upper - lower) / 3.92, lower, upper, float(error), count, scenario)
