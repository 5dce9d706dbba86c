"""Selection by a significance test, as a value: what passes, how often, and how to simulate it.

Throughout, z is the estimate and m the effect, both in standard errors.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import erfcx, log_ndtr, ndtr, ndtri, ndtri_exp

from misspec.errors import InputError, check_choice, check_probability

LOG_ROOT_2PI = 0.5 * np.log(2 * np.pi)

type Spans = tuple[tuple[float, float], ...]


@dataclass(frozen=True)
class NormalTails:
    """The operations that the likelihood needs, on arrays or on tensors. Z is standard normal."""

    log_beyond: Callable[..., Any]
    """The log of the sum of P(Z > edge) over one edge or two."""
    log_mills: Callable[[Any], Any]
    """log [P(Z > x) / phi(x)], for x >= 0."""
    where: Callable[[Any, Any, Any], Any]


def _log_beyond(edge: np.ndarray, other: np.ndarray | None = None) -> np.ndarray:
    # With alpha at least 1e-300, the nearer tail of two does not underflow.
    return log_ndtr(-edge) if other is None else np.log(ndtr(-edge) + ndtr(-other))


def log_mills(x: np.ndarray) -> np.ndarray:
    return np.log(erfcx(x / np.sqrt(2)) * np.sqrt(np.pi / 2))


_ON_ARRAYS = NormalTails(_log_beyond, log_mills, np.where)


def _tail_logs(low: float, high: float) -> tuple[float, float, float]:
    """The sign that mirrors a normal span into the lower tail, where nothing cancels; log Phi; log mass."""
    sign = -1.0 if low + high > 0 else 1.0
    near, far = (float(log_ndtr(end)) for end in ((-low, -high) if sign < 0 else (high, low)))
    return sign, near, near + math.log1p(-math.exp(far - near))


def draw_within(rng: np.random.Generator, mean: float, sd: float, spans: Spans) -> tuple[float, float]:
    """A draw of N(mean, sd²) given that it falls in one span or two, and the log probability that it does."""
    tails = [_tail_logs((low - mean) / sd, (high - mean) / sd) for low, high in spans]
    log_total = tails[0][2] if len(tails) == 1 else float(np.logaddexp(tails[0][2], tails[1][2]))
    sign, near, log_mass = tails[0] if rng.random() < math.exp(tails[0][2] - log_total) else tails[-1]
    standard = float(ndtri_exp(near + math.log1p(-rng.random() * math.exp(log_mass - near))))
    return mean + sd * sign * standard, log_total


@dataclass(frozen=True)
class Significance:
    """A z test at level `alpha`: two-sided, or with `sides=1` passed only by a positive estimate.

    Its methods take estimates and effects in standard errors.

    >>> round(float(Significance(0.05).probability(2.8)), 2)
    0.8
    """

    alpha: float = 0.05
    sides: int = 2

    def __post_init__(self) -> None:
        check_probability("alpha", self.alpha)
        check_choice("number of sides", self.sides, (1, 2))
        if self.alpha < 1e-300:
            raise InputError("alpha must be at least 1e-300.")

    @classmethod
    def beyond(cls, critical: float, sides: int) -> Significance | None:
        """The test with this critical value. None if it would pass everything."""
        alpha = max(sides * float(ndtr(-critical)), 1e-300)
        return cls(alpha, sides) if alpha < 1 - 1e-9 else None

    @cached_property
    def critical(self) -> float:
        return float(-ndtri(self.alpha / self.sides))

    @cached_property
    def spans(self) -> Spans:
        """Of the z that pass."""
        return ((self.critical, math.inf), (-math.inf, -self.critical))[: self.sides]

    def strength(self, z: ArrayLike) -> np.ndarray:
        """What is compared with the critical value."""
        return np.abs(z) if self.sides == 2 else np.asarray(z)

    def passes(self, z: ArrayLike) -> np.ndarray:
        return self.strength(z) > self.critical

    def log_probability(self, m: Any, sd: Any = 1.0, tails: NormalTails = _ON_ARRAYS) -> Any:
        """That a z from N(m, sd²) passes."""
        edges = (self.critical - m) / sd, (self.critical + m) / sd
        return tails.log_beyond(*edges[: self.sides])

    def probability(self, m: ArrayLike) -> np.ndarray:
        """The power at an effect."""
        return np.exp(self.log_probability(np.asarray(m)))

    def simulate(self, rng: np.random.Generator, m: float, sd: float = 1.0) -> float:
        """A z from N(m, sd²), given that it passes."""
        return draw_within(rng, m, sd, self.spans)[0]

    @np.errstate(all="ignore")
    def log_likelihood(self, z: Any, m: Any, tails: NormalTails = _ON_ARRAYS) -> Any:
        """log [phi(z - m) / P(passing | m)]."""
        error = z - m
        plain = -error * error / 2 - LOG_ROOT_2PI - self.log_probability(m, tails=tails)
        if self.sides == 2:
            return plain
        below = m < self.critical
        # Far below the threshold, two huge squares cancel. This form cancels them exactly.
        squares = (z - self.critical) * (m - (z + self.critical) / 2)
        cancelled = squares - tails.log_mills(tails.where(below, self.critical - m, 0.0))
        return tails.where(below, cancelled, plain)


def log_bayes_factor_bound(z: Any, sides: int = 2, tails: NormalTails = _ON_ARRAYS) -> Any:
    """The log of 1 / (-e p ln p), the most evidence against the null that z's p-value can carry."""
    log_p = tails.log_beyond(abs(z)) + np.log(sides)
    log_p = tails.where(log_p < -1, log_p, -1.0)
    return -1 - log_p - np.log(-log_p)
