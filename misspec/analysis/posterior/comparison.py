"""Comparing and combining models by how well they predict each observation from the others."""

import numpy as np
from scipy.optimize import minimize


def quick_loo(log_likelihood: np.ndarray) -> np.ndarray:
    """Each observation's leave-one-out log density, from log_likelihood[draw, observation].

    This is importance sampling with truncated weights. It stands in for Pareto smoothing
    inside a study, where that would take far longer than the fits.
    """
    least = log_likelihood.min(axis=0)
    ratios = np.exp(least - log_likelihood)
    weights = np.minimum(ratios, ratios.sum(axis=0) / np.sqrt(len(ratios)))
    return least + np.log((weights / np.maximum(ratios, 1e-300)).sum(axis=0) / weights.sum(axis=0))


def stacking_weights(loo: np.ndarray) -> np.ndarray:
    """The mixture of models with the best leave-one-out log score (Yao et al. 2018), from loo[model,
    observation].
    """
    density, count = np.exp(loo - loo.max(axis=0)), len(loo)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        mixture = weights @ density + 1e-100
        return float(-np.log(mixture).sum()), -density @ (1 / mixture)

    total = {"type": "eq", "fun": lambda weights: weights.sum() - 1, "jac": lambda _: np.ones(count)}
    best = minimize(
        loss, np.full(count, 1 / count), jac=True, method="SLSQP", bounds=[(0, 1)] * count, constraints=total
    ).x
    best[best < 1e-4] = 0
    return best / best.sum()
