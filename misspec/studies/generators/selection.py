"""Generators of results that were selected for significance."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from misspec.definitions.selection import Significance, Spans, draw_within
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


def _window(test: Significance) -> Spans:
    low, high = test.critical - _WINDOW, test.critical + _WINDOW
    if test.sides == 2:
        low = max(low, 0)
    return ((low, high), (-high, -low))[: test.sides]


@lru_cache(maxsize=64)
def _checked_test(n: float, alpha: float, xi: float, slab_sd: float, sides: int) -> Significance:
    test = Significance(alpha, sides)
    if not (0 < n < math.inf and 0 < slab_sd < math.inf and 0 <= xi <= 1):
        raise InputError("n and slab_sd must be above 0, and xi between 0 and 1.")
    return test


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
            test = _checked_test(n, alpha, xi, slab_sd, sides)
        except TypeError:
            raise InputError("n, alpha, xi, slab_sd and sides must each be one number.") from None
        se = 1 / math.sqrt(n)
        spans = _window(test) if self.label == "near-threshold" else test.spans
        tau = slab_sd / se
        if self.label == "redraw-both":
            z, log_power = draw_within(rng, 0.0, math.hypot(1, tau), spans)
            shrinkage = tau**2 / (1 + tau**2)
            real = xi * math.exp(log_power)
            if rng.random() * (real + (1 - xi) * alpha) < real:
                m = rng.normal(shrinkage * z, math.sqrt(shrinkage))
            else:
                m, z = 0.0, test.simulate(rng, 0.0)
        else:
            m = rng.normal(0, tau) if rng.random() < xi else 0.0
            z, log_chance = draw_within(rng, m, 1.0, spans)
            if self.label == "near-threshold" and rng.random() < (1 - math.exp(log_chance)) ** _TRIES:
                return None
        return {"estimate": z * se, "se": se}, {"mu": m * se}
