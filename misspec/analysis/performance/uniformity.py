"""Whether ranks are uniform, by simultaneous bands on their ECDF (Säilynoja, Bürkner and Vehtari 2022).

ArviZ's `ecdf_pit` gives no p-value, and simulates its band anew for each quantity, which takes
seconds. Its `uniformity_test` gives no band.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.stats import binom

_GRID = np.linspace(0, 1, 51)
_SIMULATIONS = 20_000


def _extremity(counts: np.ndarray, total: int) -> np.ndarray:
    """The smallest two-sided binomial tail probability along an ECDF."""
    least = counts.min(axis=0)
    values = least + np.arange((counts - least).max() + 1)[:, None]
    tails = np.minimum(binom.cdf(values, total, _GRID[1:-1]), binom.sf(values - 1, total, _GRID[1:-1]))
    return 2 * np.take_along_axis(tails, counts - least, axis=0).min(axis=1)


@lru_cache(maxsize=8)
def _chance_extremities(total: int) -> np.ndarray:
    cells = np.random.default_rng(0).multinomial(total, np.diff(_GRID), _SIMULATIONS)
    return np.sort(_extremity(np.cumsum(cells, axis=1)[:, :-1], total))


@dataclass
class Uniformity:
    grid: np.ndarray
    ecdf: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    p_value: float

    @classmethod
    def of(cls, ranks: np.ndarray, false_alarms: float) -> Uniformity:
        """Uniform `ranks` between 0 and 1 leave the band somewhere with probability `false_alarms`."""
        total = len(ranks)
        chance = _chance_extremities(len(ranks))
        counts = np.searchsorted(np.sort(ranks), _GRID[1:-1], side="right")
        observed = _extremity(counts[None], total)[0]
        # Beyond the simulations' reach, Bonferroni's bound over the grid is the sharper of the two.
        p_value = min(
            (np.searchsorted(chance, observed, side="right") + 1) / (_SIMULATIONS + 1), len(counts) * observed
        )
        pointwise = max(np.quantile(chance, false_alarms), false_alarms / len(counts))
        lower, upper = (
            np.r_[0, end, total] / total for end in binom.interval(1 - pointwise, total, _GRID[1:-1])
        )
        return cls(_GRID, np.r_[0, counts, total] / total, lower, upper, float(p_value))
