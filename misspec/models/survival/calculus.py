"""Quantiles and restricted means from a log survival function, on tensors or on arrays alike.

Both work on u, where log t = centre + spread * sinh(u). Evenly spaced u are dense where most events happen,
and still reach any tail in a few steps. `xp` is `pytensor.tensor` or `numpy`. The arguments have a last axis
of length one, along which `log_s` gets its times.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import roots_legendre

REACH = 150.0
"""In log time, on each side of the centre. A quantile beyond it is infinite."""


def _sinh(u: Any, xp: Any) -> Any:
    growth = xp.exp(u)  # XLA vectorises exp, and not sinh
    return (growth - 1 / growth) / 2


def time_at(
    log_s: Callable[[Any], Any], target: Any, centre: Any, spread: Any, branches: int, levels: int, xp: Any
) -> Any:
    """The time at which log S falls to `target`. Each level narrows the search `branches`-fold."""

    def excess(u: Any) -> Any:
        return log_s(xp.exp(centre + spread * _sinh(u, xp))) - target

    width = 2 * xp.arcsinh(REACH / spread)
    low = -width / 2
    for _ in range(levels):
        width = width / branches
        low = low + width * (excess(low + width * np.arange(1.0, branches)) > 0).sum(axis=-1, keepdims=True)
    ends = excess(low + width * np.array([0.0, 1.0]))
    before, after = ends[..., :1], ends[..., 1:]
    u = low + width * xp.where(before > 0, before / (before - after), 0.0)
    return xp.where(after > 0, np.inf, xp.exp(centre + spread * _sinh(u, xp)))[..., 0]


def gauss_times(start: Any, horizon: Any, centre: Any, spread: Any, nodes: int, xp: Any) -> tuple[Any, Any]:
    """Gauss-Legendre times and weights for an integral up to the horizon. A `start` of None is time 0."""
    end = xp.log(horizon)
    centre = xp.minimum(centre, end)
    first = xp.arcsinh((-16 if start is None else xp.log(start) - centre) / spread)
    last = xp.arcsinh((end - centre) / spread)
    places, weights = roots_legendre(nodes)
    u = first + (last - first) * (places + 1) / 2
    sinh = _sinh(u, xp)
    t = xp.exp(centre + spread * sinh)
    slope = (xp.exp(u) - sinh) * (spread * (last - first) / 2)
    return t, t * slope * weights


def area_to(
    log_s: Callable[[Any], Any], horizon: Any, discount: float, centre: Any, spread: Any, nodes: int, xp: Any
) -> Any:
    """The integral of S(t) exp(-discount t) from 0 to the horizon."""
    t, weights = gauss_times(None, horizon, centre, spread, nodes, xp)
    return (xp.exp(log_s(t) - discount * t) * weights).sum(axis=-1)
