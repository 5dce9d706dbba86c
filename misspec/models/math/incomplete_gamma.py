"""The log-gamma law, whose tail is the incomplete gamma function, for the gamma and generalised gamma
families.

PyTensor's own incomplete gamma function underflows, is slow under JAX, and has a gradient that JAX cannot
lower. Here it is plain arithmetic of fixed length, which vectorises. `xp` is the back end's functions.
"""

from collections.abc import Callable, Sequence
from functools import cache
from math import factorial, lgamma
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.graph import node_rewriter
from pytensor.graph.rewriting.basic import in2out
from pytensor.tensor.elemwise import Elemwise
from scipy.special import gammaln

from misspec.definitions.selection import LOG_ROOT_2PI
from misspec.models.math.jax_runtime import compile_kernel, running
from misspec.models.math.numeric import Tensor
from misspec.models.math.special import mills_ratio

_SMALL_Q = 0.25  # below it, the gamma shape 1 / Q² is large enough for Temme's expansion
_SERIES_TERMS = 38
_FRACTION_TERMS = 8
_CURVATURE = tuple(2 / factorial(k + 2) for k in range(7))
_STIRLING = (1 / 12, -1 / 360, 1 / 1260)
_TEMME_0 = (-1 / 3, 1 / 12, -2 / 135, 1 / 864, 1 / 2835, -139 / 777600)
_TEMME_1 = (-1 / 540, -1 / 288, 1 / 378, -77 / 77760)
_TEMME_2 = (25 / 6048, -139 / 51840, 1 / 1296)
_TEMME_2_FAR = (1 / 288, 1 / 12, 25 / 12, 5.0, 3.0)
_STEP = 1e-4  # of the central difference in q
_KERNEL_LENGTH = 8192


def _polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _curvature(x: Tensor, xp: Any) -> Tensor:
    """2 (exp(x) - 1 - x) / x², which is 1 at 0."""
    small = abs(x) < 0.05
    safe = xp.where(small, 1.0, xp.minimum(x, 600.0))
    series = _polynomial(xp.where(small, x, 0.0), _CURVATURE)
    return xp.where(small, series, 2 * (xp.exp(safe) - 1 - safe) / (safe * safe))


def _stirling_error(q: Tensor, xp: Any) -> Tensor:
    """log Gamma(a) less Stirling's approximation to it, for a = 1 / q²."""
    small = abs(q) < _SMALL_Q
    a = 1 / xp.where(small, 1.0, q * q)
    exact = xp.gammaln(a) - (a - 0.5) * xp.log(a) + a - LOG_ROOT_2PI
    return xp.where(small, q * q * _polynomial(q**4, _STIRLING), exact)


def log_gamma_density(w: Tensor, q: Tensor, xp: Any = pt) -> Tensor:
    """Log density of W = log(q² G) / q, where G is Gamma(1 / q², 1). W is standard normal at q = 0."""
    return -w * w / 2 * _curvature(q * w, xp) - (LOG_ROOT_2PI + _stirling_error(q, xp))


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


def _temme_ratio(w: Tensor, q: Tensor, xp: Any) -> tuple[Tensor, Tensor]:
    """Whether w is above the mode, and the tail beyond w over the density at w, for small q (DLMF 8.12)."""
    u = xp.maximum(xp.minimum(q * w, 50.0), -500.0)
    root = xp.sqrt(_curvature(u, xp))
    eta, near = u * root, abs(u) < 0.3
    e, m = 1 / xp.where(near, 1.0, eta), 1 / (xp.exp(xp.where(near, 1.0, u)) - 1)
    first = xp.where(near, _polynomial(eta, _TEMME_0), m - e)
    second = xp.where(near, _polynomial(eta, _TEMME_1), e * e * e - m * (1 / 12 + m * (1 + m)))
    third = xp.where(
        near, _polynomial(eta, _TEMME_2), m * _polynomial(m, _TEMME_2_FAR) - 3 * (e * e) * (e * e) * e
    )
    sign = xp.where(w > 0, 1.0, -1.0)
    ratio = mills_ratio(sign * w * root, xp) + sign * q * (first + q * q * (second + q * q * third))
    return w > 0, ratio * xp.exp(_stirling_error(q, xp))


def _log_survival(w: Tensor, q: Tensor, xp: Any) -> Tensor:
    # Each method gives one tail as a multiple of the density. The other tail is its complement.
    small = abs(q) < _SMALL_Q
    large_q = xp.where(small, 1.0, q)
    a = 1 / (large_q * large_q)
    x = a * xp.exp(xp.minimum(large_q * w, 600.0))
    boundary = a + 3 + 1 / abs(large_q)
    far = x > boundary
    ratio = xp.where(
        far, _upper_fraction(a, xp.maximum(x, boundary)), _lower_series(a, xp.minimum(x, boundary))
    )
    temme_is_upper, temme = _temme_ratio(w, xp.where(small, q, 0.0), xp)
    is_upper = xp.where(small, temme_is_upper, far ^ (q < 0))
    ratio = xp.where(small, xp.maximum(temme, 1e-300), ratio / abs(large_q))
    log_density = log_gamma_density(w, q, xp)
    logarithm = xp.log(xp.where(is_upper, ratio, 1 - xp.minimum(xp.exp(log_density) * ratio, 1 - 1e-16)))
    return xp.where(is_upper, log_density + logarithm, logarithm)


def _jax_functions(gammaln: Callable[[Any], Any]) -> SimpleNamespace:
    import jax

    names = ("where", "minimum", "maximum", "exp", "log", "sqrt")
    elementary = {name: getattr(jax.numpy, name) for name in names}
    return SimpleNamespace(**elementary, erfcx=jax.scipy.special.erfcx, gammaln=gammaln)


@cache
def _in_jax() -> Any:
    import jax

    xp = _jax_functions(jax.scipy.special.gammaln)
    plain = jax.jit(lambda w, q: _log_survival(w, q, xp))

    def slopes(primals: Any, tangents: Any) -> tuple[Any, Any]:
        w, q = primals
        steps = np.reshape([0, _STEP, -_STEP], (3, *[1] * max(np.ndim(w), np.ndim(q))))
        value, up, down = plain(w, q + steps)
        return value, (up - down) / (2 * _STEP) * tangents[1] - xp.exp(
            log_gamma_density(w, q, xp) - value
        ) * tangents[0]

    function = jax.custom_jvp(plain)
    function.defjvp(slopes)
    return function


@cache
def _kernel() -> Any:
    """It is given log Gamma(1 / q²), which would be a third of its work, and is shared by many values."""

    def given_log_gamma(w: Any, q: Any, log_gamma: Any) -> Any:
        return _log_survival(w, q, _jax_functions(lambda _: log_gamma))

    return compile_kernel(given_log_gamma, *np.zeros((3, _KERNEL_LENGTH)))


def on_arrays(w: Any, q: Any) -> np.ndarray:
    """`log_gamma_survival` for NumPy arrays, in pieces of one length so that it compiles once."""
    inputs = np.broadcast_arrays(w, q, gammaln(1 / np.maximum(np.abs(q), _SMALL_Q) ** 2))
    shape, size = inputs[0].shape, inputs[0].size
    padded = np.zeros((3, -(-size // _KERNEL_LENGTH) * _KERNEL_LENGTH))
    for row, values in zip(padded, inputs, strict=True):
        row[:size].reshape(shape)[...] = values
    with running():
        pieces = [_kernel()(*piece) for piece in padded.reshape(3, -1, _KERNEL_LENGTH).swapaxes(0, 1)]
    return np.concatenate([np.empty(0), *pieces])[:size].reshape(shape)


class _LogGammaSurvival(ps.BinaryScalarOp):
    """One node in a graph. Written out, it is a thousand, and takes PyTensor seconds to rewrite."""

    name = "log_gamma_survival"
    resolve_dtypes = ps.math.GammaInc.resolve_dtypes
    nfunc_spec = (f"{__name__}.on_arrays", 2, 1)

    def impl(self, w: float, q: float) -> float:
        return float(on_arrays(w, q))

    def pullback(self, inputs: Any, outputs: Any, gradients: Any) -> list[Any]:
        w, q = inputs
        by_w = (self(w + _STEP, q) - self(w - _STEP, q)) / (2 * _STEP)
        return [gradients[0] * by_w, gradients[0] * (self(w, q + _STEP) - self(w, q - _STEP)) / (2 * _STEP)]


_OP = Elemwise(_LogGammaSurvival())


@cache
def _teach_jax() -> None:
    from pytensor.link.jax.dispatch import jax_funcify

    jax_funcify.register(_LogGammaSurvival)(lambda op, **_: _in_jax())


@cache
def _teach_numba() -> None:
    import numba
    from pytensor.link.numba.dispatch.basic import numba_funcify_and_cache_key, register_funcify_and_cache_key

    for function in (
        _polynomial,
        _curvature,
        _stirling_error,
        mills_ratio,
        log_gamma_density,
        _lower_series,
        _upper_fraction,
        _temme_ratio,
        _log_survival,
    ):
        numba.extending.register_jitable(function)
    xp = ModuleType("scalars")  # Numba can pass a module as an argument, and no other namespace
    vars(xp).update(minimum=min, maximum=max, exp=np.exp, log=np.log, sqrt=np.sqrt, gammaln=lgamma)
    vars(xp).update(
        where=numba.njit(lambda test, yes, no: yes if test else no),
        erfcx=numba_funcify_and_cache_key(ps.erfcx, node=ps.erfcx(ps.float64()).owner)[0],
    )
    compiled = numba.njit(lambda w, q: _log_survival(w, q, xp), error_model="numpy")
    register_funcify_and_cache_key(_LogGammaSurvival)(lambda op, **_: (compiled, None))


def _teach_when_needed(backend: str, teach: Callable[[], None]) -> None:
    """Put off importing a back end until a graph with this operation is compiled for it."""

    @node_rewriter([_OP])
    def on_the_way(fgraph: Any, node: Any) -> None:
        teach()

    name = f"misspec_log_gamma_{backend}"
    optdb.register(name, in2out(on_the_way), backend, position=0, overwrite_existing=True)


_teach_when_needed("jax", _teach_jax)
_teach_when_needed("numba", _teach_numba)


def log_gamma_survival(w: Tensor, q: Tensor) -> Tensor:
    """log P(W > w) for the W of `log_gamma_density`, to about 1e-7."""
    return _OP(pt.as_tensor(w).astype("float64"), pt.as_tensor(q).astype("float64"))
