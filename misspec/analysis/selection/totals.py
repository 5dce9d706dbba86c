"""The sum of several effects, whose posteriors share the uncertainty of a learnt prior."""

import numpy as np

from misspec.analysis.selection.effect_prior import EffectPrior

_DRAWS = 4000
_MOST_CELLS = 2**25  # draws times rows times components


def total_draws(estimate: np.ndarray, se: np.ndarray, prior: EffectPrior) -> np.ndarray:
    """Draws of the summed effects, which are the same for the same rows."""
    rng = np.random.default_rng(0)
    slabs, z = prior.for_rows(estimate, se), estimate / se
    weights = slabs.weights[:1] if prior.draws is None else prior.draws
    each, likelihoods = slabs.given(z), slabs.likelihoods(z)
    chosen = weights[np.linspace(0, len(weights) - 1, _DRAWS).round().astype(int)]
    if _DRAWS * likelihoods.size > _MOST_CELLS:  # then, given the weights, a sum of so many is normal
        evidence = likelihoods @ weights.T
        means = (likelihoods * each.means) @ weights.T / evidence
        variances = (likelihoods * (each.means**2 + each.sds**2)) @ weights.T / evidence - means**2
        places = np.arange(_DRAWS) % len(weights)
        return rng.normal((se @ means)[places], np.sqrt(se**2 @ variances)[places])
    total = np.zeros(_DRAWS)
    for row, own in enumerate(likelihoods):
        cumulative = np.cumsum(chosen * own, axis=1)
        component = (cumulative[:, :-1] < cumulative[:, -1:] * rng.random((_DRAWS, 1))).sum(axis=1)
        total += se[row] * rng.normal(each.means[row, component], each.sds[row, component])
    return total
