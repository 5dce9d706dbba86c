"""Special functions that stay finite far into the tails, built from plain arithmetic.

PyTensor's incomplete gamma function underflows, is slow under JAX, and has a gradient that JAX cannot
lower. Fixed-length series vectorise on every back end. Each branch of a switch gets a clipped argument,
because an infinity in the branch that is not taken would still turn the gradient into NaN.
"""

from collections.abc import Sequence
from functools import cache
from math import factorial
from typing import Any

import numpy as np
import pytensor.tensor as pt

from misspec.models.numeric import ElementwiseGraph, Tensor

_LOG_ROOT_2PI = 0.5 * np.log(2 * np.pi)
_SMALL_Q = 0.25  # below it, the gamma shape 1 / Q² is large enough for Temme's expansion
_SERIES_TERMS = 38
_FRACTION_TERMS = 8


def _polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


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


def _mills_ratio(z: Tensor) -> Tensor:
    """P(Z > z) / phi(z) for a standard normal Z and z >= 0."""
    return np.sqrt(np.pi / 2) * pt.erfcx(z / np.sqrt(2))


def log_normal_density(z: Tensor) -> Tensor:
    return -z * z / 2 - _LOG_ROOT_2PI


def log_normal_survival(z: Tensor) -> Tensor:
    """log P(Z > z) for a standard normal Z."""
    ratio = _mills_ratio(pt.switch(z > 0, z, -z))
    log_density = log_normal_density(z)
    return pt.switch(z > 0, log_density + pt.log(ratio), pt.log1p(-pt.exp(log_density) * ratio))


def _curvature(x: Tensor) -> Tensor:
    """2 (exp(x) - 1 - x) / x², which is 1 at 0."""
    small = abs(x) < 0.05
    safe = pt.switch(small, 1.0, pt.minimum(x, 600.0))
    series = _polynomial(pt.switch(small, x, 0.0), [2 / factorial(k + 2) for k in range(7)])
    return pt.switch(small, series, 2 * (pt.exp(safe) - 1 - safe) / (safe * safe))


def _stirling_error(q: Tensor) -> Tensor:
    """log Gamma(a) less Stirling's approximation to it, for a = 1 / q²."""
    small = abs(q) < _SMALL_Q
    a = 1 / pt.switch(small, 1.0, q * q)
    exact = pt.gammaln(a) - (a - 0.5) * pt.log(a) + a - _LOG_ROOT_2PI
    return pt.switch(small, q * q * _polynomial(q**4, [1 / 12, -1 / 360, 1 / 1260]), exact)


def log_gamma_density(w: Tensor, q: Tensor) -> Tensor:
    """Log density of W = log(q² G) / q, where G is Gamma(1 / q², 1). W is standard normal at q = 0."""
    return -w * w / 2 * _curvature(q * w) - (_LOG_ROOT_2PI + _stirling_error(q))


def _lower_series(a: Tensor, x: Tensor) -> Tensor:
    """The sum over n of x^n / (a (a + 1) ... (a + n)), with a single division."""
    numerator = denominator = 1.0
    for n in range(_SERIES_TERMS, 0, -1):
        denominator = denominator * (a + n)
        numerator = denominator + x * numerator
    return numerator / (denominator * a)


def _upper_fraction(a: Tensor, x: Tensor) -> Tensor:
    """Legendre's continued fraction for Gamma(a, x) exp(x) / x^a, scaled by x so that it cannot overflow."""
    r = 1 / x
    base = 1 + (1 - a) * r
    numerator, denominator = base + 2 * _FRACTION_TERMS * r, 1.0
    for n in range(_FRACTION_TERMS, 0, -1):
        term = (base + 2 * (n - 1) * r) * numerator - n * (n - a) * r * r * denominator
        numerator, denominator = term, numerator
    return r * denominator / numerator


def _temme_ratio(w: Tensor, q: Tensor) -> tuple[Tensor, Tensor]:
    """Whether w is above the mode, and the tail beyond w over the density at w, for small q (DLMF 8.12)."""
    u = pt.clip(q * w, -500.0, 50.0)
    root = pt.sqrt(_curvature(u))
    eta, near = u * root, abs(u) < 0.3
    e, m = 1 / pt.switch(near, 1.0, eta), 1 / (pt.exp(pt.switch(near, 1.0, u)) - 1)
    series = [
        [-1 / 3, 1 / 12, -2 / 135, 1 / 864, 1 / 2835, -139 / 777600],
        [-1 / 540, -1 / 288, 1 / 378, -77 / 77760],
        [25 / 6048, -139 / 51840, 1 / 1296],
    ]
    closed = [
        m - e,
        e * e * e - _polynomial(m, [0, 1 / 12, 1, 1]),
        _polynomial(m, [0, 1 / 288, 1 / 12, 25 / 12, 5, 3]) - 3 * (e * e) * (e * e) * e,
    ]
    terms = [pt.switch(near, _polynomial(eta, s), c) for s, c in zip(series, closed, strict=True)]
    sign = pt.switch(w > 0, 1.0, -1.0)
    ratio = _mills_ratio(sign * w * root) + sign * q * _polynomial(q * q, terms)
    return w > 0, ratio * pt.exp(_stirling_error(q))


def _log_gamma_survival(w: Tensor, q: Tensor) -> Tensor:
    # Each method gives one tail as a multiple of the density. The other tail is its complement.
    small = abs(q) < _SMALL_Q
    large_q = pt.switch(small, 1.0, q)
    a = 1 / (large_q * large_q)
    x = a * pt.exp(pt.minimum(large_q * w, 600.0))
    boundary = a + 3 + 1 / abs(large_q)
    far = x > boundary
    ratio = pt.switch(
        far, _upper_fraction(a, pt.maximum(x, boundary)), _lower_series(a, pt.minimum(x, boundary))
    )
    temme_is_upper, temme = _temme_ratio(w, pt.switch(small, q, 0.0))
    is_upper = pt.switch(small, temme_is_upper, pt.eq(far, q > 0))
    ratio = pt.switch(small, pt.maximum(temme, 1e-300), ratio / abs(large_q))
    log_density = log_gamma_density(w, q)
    logarithm = pt.log(pt.switch(is_upper, ratio, 1 - pt.minimum(pt.exp(log_density) * ratio, 1 - 1e-16)))
    return pt.switch(is_upper, log_density + logarithm, logarithm)


@cache
def _packed_survival(w_type: Any, q_type: Any) -> ElementwiseGraph:
    w, q = w_type(), q_type()
    return ElementwiseGraph([w, q], [_log_gamma_survival(w, q)], name="log_gamma_survival")


def log_gamma_survival(w: Tensor, q: Tensor) -> Tensor:
    """log P(W > w) for the W of `log_gamma_density`: the incomplete gamma function, to about 1e-7."""
    w, q = pt.as_tensor(w).astype("float64"), pt.as_tensor(q).astype("float64")
    return _packed_survival(w.type, q.type)(w, q)
