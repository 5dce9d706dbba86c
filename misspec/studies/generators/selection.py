"""Generators of results that were selected for significance."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from misspec.definitions.selection import critical_value
from misspec.errors import InputError, check_choice, check_kind

MECHANISMS = {
    "redraw-both": "Effects and data are drawn together, and the significant pairs are kept.",
    "redraw-data": "Each effect is kept, and its data are redrawn until they are significant.",
    "near-threshold": (
        "Each effect is kept, and its data are redrawn until |z| is within 0.2 of the threshold, or 1,000 "
        "tries fail."
    ),
}
_WINDOW = 0.2
_TRIES = 1000

type _Spans = tuple[tuple[float, float], ...]


def _tail_logs(low: float, high: float) -> tuple[float, float, float]:
    """The sign that mirrors a normal span into the lower tail, where nothing cancels; log Phi; log mass."""
    sign = -1.0 if low + high > 0 else 1.0
    near, far = (float(log_ndtr(end)) for end in ((-low, -high) if sign < 0 else (high, low)))
    return sign, near, near + math.log1p(-math.exp(far - near))


def _truncated(rng: np.random.Generator, mean: float, sd: float, spans: _Spans) -> tuple[float, float]:
    """A draw of N(mean, sd²) given that it falls in a span, and the log probability that it does."""
    tails = [_tail_logs((low - mean) / sd, (high - mean) / sd) for low, high in spans]
    log_total = tails[0][2] if len(tails) == 1 else float(np.logaddexp(tails[0][2], tails[1][2]))
    sign, near, log_mass = tails[0] if rng.random() < math.exp(tails[0][2] - log_total) else tails[-1]
    standard = float(ndtri_exp(near + math.log1p(-rng.random() * math.exp(log_mass - near))))
    return mean + sd * sign * standard, log_total


@lru_cache(maxsize=64)
def _spans(alpha: float, sides: int, near: bool) -> _Spans:
    c = critical_value(alpha, sides)
    low, high = (c - _WINDOW, c + _WINDOW) if near else (c, math.inf)
    if sides == 2:
        low = max(low, 0)
    return ((low, high), (-high, -low))[:sides]


@lru_cache(maxsize=64)
def _check_settings(n: float, alpha: float, xi: float, slab_sd: float, sides: int) -> None:
    critical_value(alpha, sides)
    if not (0 < n < math.inf and 0 < slab_sd < math.inf and 0 <= xi <= 1):
        raise InputError("n and slab_sd must be above 0, and xi between 0 and 1.")


@dataclass(frozen=True)
class Selection:
    """The mean of n draws of N(mu, 1), selected by a mechanism.

    mu is 0, or with probability xi N(0, slab_sd²).
    Results come straight from the truncated law, so alpha may be as small as 1e-300.
    """

    label: str

    def __post_init__(self) -> None:
        check_choice("selection mechanism", self.label, MECHANISMS)

    def __call__(
        self,
        rng: np.random.Generator,
        n: float = 100,
        alpha: float = 0.05,
        xi: float = 0.5,
        slab_sd: float = 1.0,
        sides: int = 2,
    ) -> tuple[dict[str, Any], dict[str, float]] | None:
        check_kind("`rng`", rng, (np.random.Generator, np.random.RandomState), "a NumPy Generator")
        try:
            _check_settings(n, alpha, xi, slab_sd, sides)
        except TypeError:
            raise InputError("n, alpha, xi, slab_sd and sides must each be one number.") from None
        se = 1 / math.sqrt(n)
        spans = _spans(alpha, sides, self.label == "near-threshold")
        tau = slab_sd / se
        if self.label == "redraw-both":
            z, log_power = _truncated(rng, 0.0, math.hypot(1, tau), spans)
            shrinkage = tau**2 / (1 + tau**2)
            real = xi * math.exp(log_power)
            if rng.random() * (real + (1 - xi) * alpha) < real:
                m = rng.normal(shrinkage * z, math.sqrt(shrinkage))
            else:
                m, z = 0.0, _truncated(rng, 0.0, 1.0, spans)[0]
        else:
            m = rng.normal(0, tau) if rng.random() < xi else 0.0
            z, log_chance = _truncated(rng, m, 1.0, spans)
            if self.label == "near-threshold" and rng.random() < (1 - math.exp(log_chance)) ** _TRIES:
                return None
        return {"estimate": z * se, "se": se}, {"mu": m * se}
