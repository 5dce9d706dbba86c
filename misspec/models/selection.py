"""PyMC factories for an estimate that was reported because it was significant.

`sides` is 2 for a two-sided test, and 1 for one that only a positive estimate can pass.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from misspec.definitions.selection import NormalTails, Significance
from misspec.errors import InputError, check_probability
from misspec.models.math.numeric import Tensor
from misspec.models.math.special import log_add, log_normal_density, log_normal_survival, mills_ratio


def _log_beyond(edge: Tensor, other: Tensor | None = None) -> Tensor:
    log_tail = log_normal_survival(edge)
    return log_tail if other is None else log_add(log_tail, log_normal_survival(other))


ON_TENSORS = NormalTails(_log_beyond, lambda x: pt.log(mills_ratio(x)), pt.switch)


def conditional(estimate: Any, se: Any, alpha: float = 0.05, sides: int = 2) -> pm.Model:
    """A flat prior, and the likelihood of the estimate given that it was significant."""
    z, test = estimate / se, Significance(alpha, sides)
    if sides == 1 and not isinstance(z, pt.TensorVariable) and not test.passes(z):
        raise InputError("With one-sided selection, the posterior is improper at or below the threshold.")
    with pm.Model() as model:
        # In standard errors from the estimate, so that a sampler starts at the right place and scale.
        m = z + pm.Flat("shift")
        pm.Deterministic("mu", m * se)
        pm.Potential("estimate", test.log_likelihood(z, m, ON_TENSORS))
    return model


def _with_spike(
    z: Tensor, se: Any, xi: float, slab_sd: float, log_likelihood: Callable[[Tensor], Tensor]
) -> pm.Model:
    """The prior (1 - xi) delta_0 + xi N(0, slab_sd²), in continuous variables that NUTS can sample.

    Under the null, the unused slab value gets a pseudo-prior close to its posterior under the alternative
    (Carlin and Chib 1995). Any choice is exact, and this one lets the indicator be summed out of a density
    with one mode. A uniform variable then draws the indicator back, so `mu` is exactly 0 in its share of
    draws.
    """
    check_probability("xi", xi)
    tau = slab_sd / se

    def log_slab(m: Tensor) -> Tensor:
        return log_normal_density(m / tau) - pt.log(tau) + log_likelihood(m)

    width = tau / pt.sqrt(1 + tau**2)
    grid = pt.minimum(z * width**2, 0) - 6 * width + (abs(z) * width**2 + 12 * width) * np.linspace(0, 1, 400)
    weights = pt.special.softmax(log_slab(grid))
    centre = weights @ grid
    spread = pt.sqrt(weights @ (grid - centre) ** 2 + (grid[1] - grid[0]) ** 2)
    with pm.Model() as model:
        standard = pm.Flat("slab")
        m = centre + spread * standard
        alternative = np.log(xi) + log_slab(m)
        null = np.log1p(-xi) + log_likelihood(pt.zeros(())) + log_normal_density(standard) - pt.log(spread)
        total = pm.Potential("estimate", log_add(alternative, null))
        nonnull = pm.Deterministic("nonnull", log_normal_survival(pm.Normal("coin")) < alternative - total)
        pm.Deterministic("mu", pt.switch(nonnull, m * se, 0.0))
    return model


def spike_slab(estimate: Any, se: Any, xi: float = 0.5, slab_sd: float = 1.0) -> pm.Model:
    """A point mass at zero and a normal slab, with the ordinary likelihood."""
    z = pt.as_tensor(estimate / se).astype("float64")
    return _with_spike(z, se, xi, slab_sd, lambda m: log_normal_density(z - m))


def adjusted_spike_slab(
    estimate: Any, se: Any, xi: float = 0.5, slab_sd: float = 1.0, alpha: float = 0.05, sides: int = 2
) -> pm.Model:
    """A point mass at zero and a normal slab, with the likelihood given significance."""
    z = pt.as_tensor(estimate / se).astype("float64")
    return _with_spike(
        z, se, xi, slab_sd, lambda m: Significance(alpha, sides).log_likelihood(z, m, ON_TENSORS)
    )
