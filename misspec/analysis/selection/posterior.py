"""The exact posterior of an effect given its normal estimate, vectorised over estimates.

Throughout, z is the estimate and m the effect, both in standard errors.
"""

import numpy as np
from scipy.special import expit

from misspec.analysis.posterior.grid import GridPosterior, hull
from misspec.analysis.selection.effect_prior import EffectPrior
from misspec.definitions.selection import Significance

_ONE_SIDED_EDGE = 10.0
_NEAR_ZERO = 0.6  # beyond this, the evenly spaced nodes are close enough for any slab


@np.errstate(all="ignore")
def effect_posterior(
    estimate: np.ndarray,
    se: np.ndarray,
    prior: EffectPrior | None = None,
    test: Significance | None = None,
    replication: tuple[np.ndarray, np.ndarray] | None = None,
    nodes: int = 256,
) -> GridPosterior:
    """The posterior of each effect. The prior is flat if None, and the likelihood allows for `test` if given.

    `replication` is a further estimate and its SE, which was not selected.
    """
    z = (estimate / se)[:, None]
    one_sided = test is not None and test.sides == 1
    nodes = max(nodes, 512) if one_sided else nodes
    slabs = prior.for_rows(estimate, se) if prior else None
    if slabs and not (test or replication):
        slabs = slabs.pruned(z[:, 0])
    centre = again = again_se = z
    width = np.ones_like(z)
    if replication:
        again, again_se = (replication[0] / se)[:, None], (replication[1] / se)[:, None]
        width = 1 / np.sqrt(1 + again_se**-2)
        centre = (z + again / again_se**2) * width**2

    def log_likelihood(m: np.ndarray) -> np.ndarray:
        first = test.log_likelihood(z, m) if test else -((z - m) ** 2) / 2
        return first - ((again - m) / again_se) ** 2 / 2 if replication else first

    def log_density(m: np.ndarray) -> np.ndarray:
        return log_likelihood(m) + slabs.log_density(m) if slabs else log_likelihood(m)

    # Features near zero are as narrow as the narrowest slab, or as the kink that a strict test puts there.
    narrowest = slabs.sds[:, 1:].min(axis=1, keepdims=True) if slabs else np.ones_like(z)
    fine = np.minimum(narrowest, 1 / max(test.critical, 1) if test else 1)
    far = 1e12 if one_sided else np.abs(centre) + 50
    outwards = fine * np.sinh(np.arcsinh(far / fine) * np.linspace(-1, 1, 41))
    points = np.sort(np.hstack([outwards, centre + width * np.linspace(-8, 8, 9)]), axis=1)
    for count in (24, 24, 24) if nodes > 256 else (24,):
        low, high = hull(points, log_density(points))
        points = low + (high - low) * np.linspace(0, 1, count)
    low, high = hull(points, log_density(points))
    near = np.clip(np.maximum(4 * fine, _NEAR_ZERO) * [-1, 1], low, high)
    near = np.arcsinh(np.where(near[:, :1] < near[:, 1:], near, np.hstack([low, high])) / (2 * fine))
    extra = 2 * fine * np.sinh(near[:, :1] + np.diff(near) * (np.arange(nodes // 6) + 0.382) / (nodes // 6))
    steps = np.linspace(0, 1, nodes - nodes // 6)
    main = low + (high - low) * steps
    if one_sided:  # a sharp edge near the estimate, and a tail that may be thousands of times longer
        main = high - _ONE_SIDED_EDGE * np.sinh(np.arcsinh((high - low) / _ONE_SIDED_EDGE) * steps[::-1])
    points = np.sort(np.hstack([main, extra]), axis=1)

    def atom(log_slab: np.ndarray) -> np.ndarray:
        assert slabs is not None
        return expit(np.log(slabs.weights[:, 0]) + log_likelihood(np.zeros_like(z))[:, 0] - log_slab)

    return GridPosterior(points, log_density(points), se, atom if prior else None)
