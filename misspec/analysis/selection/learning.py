"""The posterior of a mixture's weights, given rows that may have been seen only because they passed a test.

A row's likelihood is (densities @ w) / (passing @ w). With gamma priors on w, and the number of tests that it
took to see each row as a latent variable, every conditional is a gamma or a choice of component.
"""

import itertools
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

from misspec.analysis.selection.slabs import Slabs
from misspec.definitions.selection import Significance

_PRIOR_ROWS = 4.0  # what the default prior is worth
_TILT = 0.5  # below 1, a strict threshold is taken for a sign that real effects are rare
_MOST_DRAWN = 4000  # rows whose component is drawn; the rest are so many that their expected shares serve
_ROWS_A_SWEEP = 2048  # over all chains
_WARM_UP = 40
_SWEEPS = 120, 1600  # more rows mean fewer chains, which must then be longer
_SCAN_ROWS = 50_000  # beyond which the prior is all but certain
_MOST_DRAWS = 2000
_Z_STEP, _SE_STEP, _Z_CELLS = 0.015, 0.12, 2**12
_CHUNK = 2**18


def cells_of(estimate: np.ndarray, se: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """z, the SE and a count: for each row in order or, in a long table, for each occupied cell of a grid."""
    if len(se) <= _MOST_DRAWN:
        order = np.lexsort([se, estimate / se])
        return (estimate / se)[order], se[order], np.ones(len(se), int)
    keys = []
    for first in range(0, len(se), _CHUNK):
        rows = slice(first, first + _CHUNK)
        z_cell = np.floor(np.arcsinh((estimate[rows] / (4 * se[rows])).astype(np.float32)) / _Z_STEP)
        se_cell = np.rint(np.log(se[rows] / se.flat[0]) / _SE_STEP)
        keys.append((se_cell * _Z_CELLS + np.clip(z_cell + _Z_CELLS / 2, 0, _Z_CELLS - 1)).astype(np.int32))
    counts = pd.Series(np.concatenate(keys)).value_counts(sort=False).sort_index()
    se_cell, z_cell = np.divmod(counts.index.to_numpy(), _Z_CELLS)
    z = 4 * np.sinh((z_cell - _Z_CELLS / 2 + 0.5) * _Z_STEP)
    return z, se.flat[0] * np.exp(se_cell * _SE_STEP), counts.to_numpy()


@dataclass
class _Mixture:
    """Arrays of [cell, component], for weights that are shares among the rows seen."""

    densities: np.ndarray
    passing: np.ndarray
    counts: np.ndarray
    shapes: np.ndarray
    """Of the weights' gamma priors."""

    def mode(self) -> np.ndarray:
        """Of the log weights. Chains could not get there in a long table, where each sweep moves little."""

        def shares(logs: np.ndarray) -> list[np.ndarray]:
            terms = [own * np.exp(logs) for own in (self.densities, self.passing)]
            return [own / own.sum(axis=1, keepdims=True) for own in terms]

        def loss(logs: np.ndarray) -> tuple[float, np.ndarray]:
            weights = np.exp(logs)
            density, passing = self.densities @ weights, self.passing @ weights
            pull = (self.counts / density) @ self.densities - (self.counts / passing) @ self.passing
            value = self.counts @ np.log(density / passing) + self.shapes @ logs - weights.sum()
            return -value, weights * (1 - pull) - self.shapes

        def curvature(logs: np.ndarray) -> np.ndarray:
            given, seen = ((own.T * self.counts) @ own - np.diag(self.counts @ own) for own in shares(logs))
            return given - seen + np.diag(np.exp(logs))

        options = {"maxiter": 80, "gtol": 0.05, "max_trust_radius": 20}
        found = minimize(
            loss, np.log(self.shapes + 0.01), jac=True, hess=curvature, method="trust-exact", options=options
        )
        return np.exp(found.x)

    def draws(self, rng: np.random.Generator) -> np.ndarray:
        order = np.argsort(self.counts, kind="stable")
        drawn, expected = np.split(
            order, [np.searchsorted(np.cumsum(self.counts[order]), _MOST_DRAWN, "right")]
        )
        of_rows = self.densities[np.repeat(drawn, self.counts[drawn])].T.astype(np.float32)
        of_cells, counts = self.densities[expected], self.counts[expected]
        rows = self.counts.sum()
        weights = np.tile(self.mode(), (max(1, _ROWS_A_SWEEP // rows), 1))
        kept = []
        for _ in range(_WARM_UP + (np.clip(2 * rows, *_SWEEPS) if rows < _SCAN_ROWS else _SWEEPS[0])):
            members = _members(of_rows, weights, rng) + weights * (
                (counts / (weights @ of_cells.T)) @ of_cells
            )
            tests = rng.gamma(self.counts, 1 / (weights @ self.passing.T))
            weights = rng.gamma(self.shapes + members, 1 / (1 + tests @ self.passing)) + 1e-30
            kept.append(weights)
        found = np.concatenate(kept[_WARM_UP:])
        return found[np.linspace(0, len(found) - 1, min(len(found), _MOST_DRAWS)).astype(int)]


def _members(densities: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """How many rows each chain gives to each component, for densities[component, row]."""
    cumulative = weights.T.astype(np.float32, order="C")[:, :, None] * densities[:, None]
    for earlier, later in itertools.pairwise(cumulative):  # far quicker than cumsum
        later += earlier
    levels = cumulative[-1] * rng.random(cumulative.shape[1:], np.float32)
    chosen = (cumulative[:-1] < levels).sum(axis=0, dtype=np.uint8)
    cells = chosen + len(densities) * np.arange(len(weights))[:, None]
    return np.bincount(cells.ravel(), minlength=weights.size).reshape(weights.shape)


@np.errstate(all="ignore")
def weight_draws(ladder: Slabs, z: np.ndarray, counts: np.ndarray, seen: Significance | None) -> np.ndarray:
    """weights[draw, component] among all the tests. The same table always gives the same draws."""
    spreads = np.hypot(1, ladder.sds)
    log_passing = seen.log_probability(ladder.means, spreads) if seen else np.zeros_like(spreads)
    log_typical = logsumexp(log_passing, axis=0, b=counts[:, None] / counts.sum())
    shapes = _PRIOR_ROWS * softmax(np.log(ladder.weights[0]) + _TILT * log_typical) + 1e-12
    densities = softmax(ladder.log_marginals(z) - log_typical, axis=1)
    mixture = _Mixture(densities, np.exp(log_passing - log_typical), counts, shapes)
    # One row leaves no other to learn from.
    shares = mixture.draws(np.random.default_rng(0)) if counts.sum() > 1 else shapes[None]
    return softmax(np.log(shares) - log_typical, axis=1) + 1e-300
