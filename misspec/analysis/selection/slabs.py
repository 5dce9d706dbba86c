"""For each of some rows, a point mass at zero and a mixture of normals, in the row's standard errors."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, softmax

from misspec.definitions.selection import LOG_ROOT_2PI

_WEIGHTLESS = 1e-5  # a share of the posterior that is not zero
_BLOCK_CELLS = 2**16


@dataclass
class Slabs:
    """Arrays of [row, component]. The first component is the point mass, whose mean and SD are 0."""

    weights: np.ndarray
    means: np.ndarray
    sds: np.ndarray

    def log_marginals(self, z: np.ndarray) -> np.ndarray:
        """The log density of each row's z under each component."""
        variances = 1 + self.sds**2
        return -((z[:, None] - self.means) ** 2 / variances + np.log(variances)) / 2 - LOG_ROOT_2PI

    def likelihoods(self, z: np.ndarray) -> np.ndarray:
        """Those densities, in proportion within each row."""
        return softmax(self.log_marginals(z), axis=1)

    @np.errstate(divide="ignore")
    def given(self, z: np.ndarray) -> Slabs:
        """The posterior."""
        trust = self.sds**2 / (1 + self.sds**2)
        weights = softmax(np.log(self.weights) + self.log_marginals(z), axis=1)
        return Slabs(weights, self.means + trust * (z[:, None] - self.means), np.sqrt(trust))

    def pruned(self, z: np.ndarray) -> Slabs:
        """Without the slabs that play no part in any row's posterior."""
        weights = self.given(z).weights[:, 1:]
        is_idle = weights < _WEIGHTLESS * weights.sum(axis=1, keepdims=True)
        kept = np.append(True, ~is_idle.all(axis=0) | (len(z) == 0))
        return Slabs(self.weights[:, kept], self.means[:, kept], self.sds[:, kept])

    @property
    def mean(self) -> np.ndarray:
        return np.vecdot(self.weights, self.means)

    @property
    def sd(self) -> np.ndarray:
        return np.sqrt(np.vecdot(self.weights, self.sds**2 + (self.means - self.mean[:, None]) ** 2))

    @property
    def above_zero(self) -> np.ndarray:
        return np.vecdot(self.weights[:, 1:], ndtr(self.means[:, 1:] / self.sds[:, 1:]))

    @np.errstate(divide="ignore")
    def log_density(self, m: np.ndarray) -> np.ndarray:
        """Of the slabs alone, at m[row, node]."""
        weights, means, sds = (own[:, 1:, None] for own in (self.weights, self.means, self.sds))
        heights, slopes = np.log(weights / sds) - LOG_ROOT_2PI, np.sqrt(0.5) / sds
        found = np.empty_like(m)
        step = max(1, _BLOCK_CELLS // (m.shape[1] * sds.shape[1]))
        for first in range(0, len(m), step):
            rows = slice(first, first + step)
            terms = heights[rows] - ((m[rows, None] - means[rows]) * slopes[rows]) ** 2
            top = terms.max(axis=1)
            # NumPy vectorises exp only in single precision, which is ample beside the largest term.
            rest = np.maximum(terms - top[:, None], -30).astype(np.float32)
            found[rows] = top + np.log(np.exp(rest).sum(axis=1))
        return found
