"""Genomic inflation, which z-scores alone cannot tell from many small effects."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, ndtri

from misspec.analysis.selection.slabs import Slabs
from misspec.definitions.selection import LOG_ROOT_2PI

FEWEST_IN_A_SCAN = 5000
_MOST_SAMPLED = 10**6


@dataclass(frozen=True)
class Inflation:
    factor: float
    """Lambda: the median z², over that of the null."""

    @classmethod
    def of(cls, z: np.ndarray) -> Inflation:
        return cls(float(np.median(np.abs(z[:: len(z) // _MOST_SAMPLED + 1])) / ndtri(0.75)) ** 2)

    @np.errstate(divide="ignore")
    def null_share(self, z: np.ndarray, prior: Slabs) -> np.ndarray:
        """Of the rows at each z, the share that would be null if all the inflation were bias."""
        log_null = -(z**2 / self.factor + np.log(self.factor)) / 2 - LOG_ROOT_2PI
        log_all = logsumexp(np.log(prior.weights) + prior.log_marginals(z), axis=1)
        return np.exp(np.minimum(log_null - log_all, 0))
