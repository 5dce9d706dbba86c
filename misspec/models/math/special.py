"""Elementary functions that stay finite far into the tails.

Each branch of a switch gets a clipped argument, because an infinity in the branch that is not taken would
still turn the gradient into NaN.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt

from misspec.definitions.selection import LOG_ROOT_2PI
from misspec.models.math.numeric import Tensor


def softplus(x: Tensor) -> Tensor:
    """log(1 + exp(x))."""
    return pt.switch(x > 0, x, 0.0) + pt.log1p(pt.exp(pt.switch(x > 0, -x, x)))


def log_add(a: Tensor, b: Tensor) -> Tensor:
    """log(exp(a) + exp(b))."""
    return pt.switch(a > b, a, b) + pt.log1p(pt.exp(pt.switch(a > b, b - a, a - b)))


def log_complement(log_p: Tensor) -> Tensor:
    """log(1 - exp(log_p))."""
    return pt.log(-pt.expm1(pt.minimum(log_p, -1e-300)))


def exprel(x: Tensor) -> Tensor:
    """(exp(x) - 1) / x, which is 1 at 0."""
    small = abs(x) < 1e-5
    safe = pt.switch(small, 1.0, x)
    return pt.switch(small, 1 + x / 2 * (1 + x / 3), pt.expm1(safe) / safe)


def mills_ratio(z: Tensor, xp: Any = pt) -> Tensor:
    """P(Z > z) / phi(z) for a standard normal Z and z >= 0."""
    return np.sqrt(np.pi / 2) * xp.erfcx(z / np.sqrt(2))


def log_normal_density(z: Tensor) -> Tensor:
    return -z * z / 2 - LOG_ROOT_2PI


def log_normal_survival(z: Tensor) -> Tensor:
    """log P(Z > z) for a standard normal Z."""
    ratio = mills_ratio(pt.switch(z > 0, z, -z))
    log_density = log_normal_density(z)
    return pt.switch(z > 0, log_density + pt.log(ratio), pt.log1p(-pt.exp(log_density) * ratio))
