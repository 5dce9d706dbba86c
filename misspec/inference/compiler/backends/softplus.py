"""A softplus that XLA vectorises. Logistic likelihoods spend nearly all their time in it."""

from functools import cache
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.tensor.elemwise import Elemwise

# log(1 + e) = 2 atanh(s) with s = e / (2 + e), and s is at most 1/3. This fit of atanh(s) / s in s² is
# good to 1e-12.
_SERIES = np.polynomial.Chebyshev.interpolate(lambda q: 2 * np.arctanh(q**0.5) / q**0.5, 7, (0, 1 / 9))
_COEFFICIENTS = _SERIES.convert(kind=np.polynomial.Polynomial).coef.tolist()


class _Softplus(ps.math.Softplus):
    """The same function, for the JAX back end to translate in our way."""


@cache
def fast_softplus() -> Elemwise:
    """The operation, once JAX has been taught it."""
    import jax
    from pytensor.link.jax.dispatch import jax_funcify

    @jax.custom_jvp
    def softplus(x: Any) -> Any:
        tail = jax.numpy.exp(-abs(x))
        s = tail / (2 + tail)
        series = _COEFFICIENTS[-1]
        for coefficient in reversed(_COEFFICIENTS[:-1]):
            series = series * (s * s) + coefficient
        return jax.numpy.maximum(x, 0) + s * series

    def slope(change: Any, _: Any, x: Any) -> Any:
        tail = jax.numpy.exp(-abs(x))
        return change * (jax.numpy.where(x >= 0, 1, tail) / (1 + tail))

    softplus.defjvps(slope)
    jax_funcify.register(_Softplus)(lambda op, **_: softplus)
    return Elemwise(_Softplus())
