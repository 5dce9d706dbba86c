"""What every kind of one-dimensional answer can say about itself."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from scipy.special import ndtr, ndtri

from misspec.analysis.posterior.sets import IntervalKind, Sets


@dataclass
class Summary:
    """Point estimates and sets, one for each row. `extras` holds those that only some methods have."""

    mean: np.ndarray
    median: np.ndarray
    sd: np.ndarray
    sets: Sets
    extras: dict[str, np.ndarray] = field(default_factory=dict)


class Marginals(Protocol):
    """Many distributions of one number each."""

    def summary(self, level: float, kind: IntervalKind) -> Summary: ...

    def mass(self, threshold: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The probabilities below and above each row's threshold. A point mass on it is in neither."""

    def weighted(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        """Values and weights that stand for one row's distribution, for a figure."""


@dataclass
class Reported:
    """Estimates with intervals at `level`, as a method that is not Bayesian gives them."""

    estimate: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    se: np.ndarray
    level: float

    def summary(self, level: float, kind: IntervalKind) -> Summary:
        implied = (self.upper - self.lower) / (2 * ndtri((1 + self.level) / 2))
        sd = np.where(np.isnan(self.se), implied, self.se)
        return Summary(self.estimate, self.estimate, sd, Sets.intervals(self.lower, self.upper))

    def mass(self, threshold: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # A normal with its own scale on each side agrees with the interval's test, symmetric or not.
        reach = np.where(threshold < self.estimate, self.estimate - self.lower, self.upper - self.estimate)
        with np.errstate(all="ignore"):
            z = (threshold - self.estimate) / reach * ndtri((1 + self.level) / 2)
        return ndtr(z), ndtr(-z)

    def weighted(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        z = ndtri(np.linspace(0, 1, 2001)[1::2]) / ndtri((1 + self.level) / 2)
        reach = np.where(z < 0, self.estimate[row] - self.lower[row], self.upper[row] - self.estimate[row])
        return self.estimate[row] + z * reach, np.full(len(z), 1 / len(z))
