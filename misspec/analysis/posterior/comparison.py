"""Comparing and combining models by how well they predict each observation from the others."""

import warnings

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp

_BLOCK_CELLS = 2**18  # which stay in the cache
_EVEN = 0.3  # an SD of log weights, below which they have no tail to smooth
_FEWEST_DRAWS = 100  # for a Pareto tail to be fitted


def quick_loo(log_likelihood: np.ndarray) -> np.ndarray:
    """Each observation's leave-one-out log density, from log_likelihood[draw, observation].

    This is importance sampling with truncated weights. It stands in for Pareto smoothing
    inside a study, where that would take far longer than the fits.
    """
    least = log_likelihood.min(axis=0)
    ratios = np.exp(least - log_likelihood)
    weights = np.minimum(ratios, ratios.sum(axis=0) / np.sqrt(len(ratios)))
    return least + np.log((weights / np.maximum(ratios, 1e-300)).sum(axis=0) / weights.sum(axis=0))


def leave_one_out(log_likelihood: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each observation's PSIS-LOO log density, that within the sample, and whether its Pareto k is high.

    ArviZ smooths the weights that are uneven. The rest need none, and it refuses those that are all equal.
    """
    step = max(1, _BLOCK_CELLS // len(log_likelihood))
    blocks = (log_likelihood[:, first : first + step] for first in range(0, log_likelihood.shape[1], step))
    left_out, within, is_doubtful = map(np.concatenate, zip(*map(_of_a_block, blocks), strict=True))
    return left_out, within, is_doubtful


def _of_a_block(log_likelihood: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    from arviz_stats.base import array_stats

    count = len(log_likelihood)
    highest = log_likelihood.max(axis=0)
    within = highest + np.log(np.exp(log_likelihood - highest).mean(axis=0))
    left_out, is_doubtful = quick_loo(log_likelihood), np.zeros(len(within), bool)
    uneven = np.flatnonzero(log_likelihood.std(axis=0) > _EVEN)
    if len(uneven) and count >= _FEWEST_DRAWS:
        terms = log_likelihood.T[uneven]
        with warnings.catch_warnings(action="ignore"):
            log_weights, pareto_k = array_stats.psislw(terms)
        left_out[uneven] = logsumexp(log_weights + terms, axis=1)
        is_doubtful[uneven] = pareto_k > min(1 - 1 / np.log10(count), 0.7)
    else:
        is_doubtful[uneven] = True
    return left_out, within, is_doubtful


def stacking_weights(loo: np.ndarray, counts: np.ndarray | float = 1.0) -> np.ndarray:
    """The mixture of models with the best leave-one-out log score (Yao et al. 2018).

    It takes loo[model, observation], and how many times each observation `counts`.
    """
    density, count = np.exp(loo - loo.max(axis=0)), len(loo)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        mixture = weights @ density + 1e-100
        return float(-(counts * np.log(mixture)).sum()), -density @ (counts / mixture)

    total = {"type": "eq", "fun": lambda weights: weights.sum() - 1, "jac": lambda _: np.ones(count)}
    best = minimize(
        loss, np.full(count, 1 / count), jac=True, method="SLSQP", bounds=[(0, 1)] * count, constraints=total
    ).x
    best[best < 1e-4] = 0
    return best / best.sum()
