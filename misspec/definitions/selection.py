"""A significance test's critical value, and the likelihood of an estimate that passed it.

Throughout, z is the estimate and m the effect, both in standard errors.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri

from misspec.errors import InputError, check_choice, check_probability

LOG_ROOT_2PI = 0.5 * np.log(2 * np.pi)


@dataclass(frozen=True)
class NormalTails:
    """The operations that the likelihood needs, on arrays or on tensors. Z is standard normal."""

    log_beyond: Callable[..., Any]
    """The log of the sum of P(Z > edge) over one edge or two."""
    log_mills: Callable[[Any], Any]
    """log [P(Z > x) / phi(x)], for x >= 0."""
    where: Callable[[Any, Any, Any], Any]


def critical_value(alpha: float, sides: int) -> float:
    """The z beyond which a test at level `alpha` is significant."""
    check_probability("alpha", alpha)
    check_choice("number of sides", sides, (1, 2))
    if alpha < 1e-300:
        raise InputError("alpha must be at least 1e-300.")
    return float(-ndtri(alpha / sides))


def selected_log_likelihood(z: Any, m: Any, critical: float, sides: int, tails: NormalTails) -> Any:
    """log [phi(z - m) / P(significant | m)]."""
    error = z - m
    plain = -error * error / 2 - LOG_ROOT_2PI
    if sides == 2:
        return plain - tails.log_beyond(critical - m, critical + m)
    below = m < critical
    # Far below the threshold, two huge squares cancel. This form cancels them exactly.
    squares = (z - critical) * (m - (z + critical) / 2)
    cancelled = squares - tails.log_mills(tails.where(below, critical - m, 0.0))
    return tails.where(below, cancelled, plain - tails.log_beyond(critical - m))
