"""A prior for effects: a point mass at zero and a mixture of normal slabs, stated or learnt from a scan."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.optimize import minimize

from misspec.errors import InputError, as_list, check_number

_NULL_PSEUDO_COUNT = 9.0  # settles the tie between the point mass and a slab too narrow to tell from it
_SLAB_RATIO = 2**0.5


@dataclass(frozen=True)
class EffectPrior:
    """Slabs N(0, sd²) with the given `weights`. The rest of the mass is at zero.

    If `relative`, the SDs are multiples of each estimate's own standard error.
    """

    weights: tuple[float, ...]
    sds: tuple[float, ...]
    relative: bool = False

    def __post_init__(self) -> None:
        for field in ("weights", "sds"):
            values = tuple(as_list(getattr(self, field)))
            for value in values:
                check_number(f"Each of a prior's {field}", value)
            object.__setattr__(self, field, values)
        valid = len(self.weights) == len(self.sds) > 0 and all(
            0 < v < np.inf for v in (*self.weights, *self.sds)
        )
        if not (valid and sum(self.weights) <= 1 + 1e-9):
            raise InputError(
                "A prior needs a positive weight and SD for each slab, with weights that sum to at most 1."
            )

    @classmethod
    def spike_slab(cls, xi: float, slab_sd: float) -> "EffectPrior":
        """A share `xi` of real effects, which are N(0, slab_sd²)."""
        return cls((xi,), (slab_sd,))

    @classmethod
    def default(cls) -> "EffectPrior":
        """Half null. Real effects are a few standard errors, with tails that leave a large z alone."""
        return cls((0.25, 0.18, 0.05, 0.02), (2.5, 7.0, 30.0, 200.0), relative=True)

    @property
    def null(self) -> float:
        return max(1 - sum(self.weights), 0.0)

    def __str__(self) -> str:
        unit = " SE" if self.relative else ""
        slabs = ", ".join(
            f"{100 * w:.3g}% with SD {sd:.3g}{unit}" for w, sd in zip(self.weights, self.sds, strict=True)
        )
        return f"{100 * self.null:.4g}% of effects are zero, and the rest are normal about zero: {slabs}"

    def in_standard_errors(self, se: np.ndarray) -> np.ndarray:
        """sds[row, slab]."""
        return np.array(self.sds) / (np.ones_like(se) if self.relative else se)[:, None]

    @classmethod
    def learn(cls, estimate: ArrayLike, se: ArrayLike) -> "EffectPrior":
        """Maximum likelihood over a ladder of slabs (Stephens 2017).

        It needs all the tests, not only hits.
        """
        z, se, counts = _binned(*_checked_scan(estimate, se))
        order = np.argsort(se)
        narrowest = se[order][np.searchsorted(np.cumsum(counts[order]), 0.1 * counts.sum())] / 2
        widest = max(2 * np.sqrt(np.max(np.maximum(z**2 - 1, 0) * se**2)), 8 * narrowest)
        rungs = min(int(np.log(widest / narrowest) / np.log(_SLAB_RATIO)) + 2, 40)
        sds = np.concatenate([[0], np.geomspace(narrowest, widest, rungs)])
        variance = 1 + (sds / se[:, None]) ** 2
        log_likelihood = -(z[:, None] ** 2 / variance + np.log(variance)) / 2
        likelihood = np.exp(log_likelihood - log_likelihood.max(axis=1, keepdims=True))
        weights = _mixing_weights(np.vstack([likelihood, sds == 0]), np.append(counts, _NULL_PSEUDO_COUNT))
        kept = weights[1:] * counts.sum() > 0.01
        if not kept.any():  # nothing but noise: keep a trace of a slab, so that the posterior is defined
            return cls((0.01 / counts.sum(),), (float(sds[len(sds) // 2]),))
        return cls(tuple(weights[1:][kept].tolist()), tuple(sds[1:][kept].tolist()))


def _checked_scan(estimate: ArrayLike, se: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    try:
        estimates, ses = np.broadcast_arrays(np.asarray(estimate, float), np.asarray(se, float))
    except (TypeError, ValueError):
        raise InputError("The estimates must be numbers, with one SE for each or one for all.") from None
    usable = np.isfinite(estimates) & np.isfinite(ses) & (ses > 0)
    if not (estimates.ndim == 1 and len(estimates) and usable.all()):
        raise InputError("A prior is learnt from a list of finite estimates, whose SEs are above 0.")
    return estimates, ses


def _binned(estimate: np.ndarray, se: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """|z|, the SE and the count in each occupied cell of a fine grid, so that a long scan fits quickly."""
    z_step = 0.005
    se_step = 0.03
    span = 2**13
    keys = []
    for first in range(0, len(se), 2**18):
        chunk = slice(first, first + 2**18)
        z_cell = np.floor(np.log1p(np.abs(estimate[chunk]) / (4 * se[chunk])) / z_step)
        keys.append(
            (np.rint(np.log(se[chunk]) / se_step) * span + np.minimum(z_cell, span - 1)).astype(np.int32)
        )
    counts = pd.Series(np.concatenate(keys)).value_counts(sort=False).sort_index()
    se_cell, z_cell = np.divmod(counts.index.to_numpy(), span)
    return 4 * np.expm1((z_cell + 0.5) * z_step), np.exp(se_cell * se_step), counts.to_numpy(float)


def _mixing_weights(likelihood: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The weights that maximise sum(counts * log(likelihood @ weights))."""
    shares = counts / counts.sum()
    weights = np.full(likelihood.shape[1], 1 / likelihood.shape[1])
    for _ in range(30):
        weights = weights * ((shares / (likelihood @ weights)) @ likelihood)
    # Weights run from 1 down to one in a million, so each is measured in units of its own curvature.
    units = 1 / np.sqrt(shares @ (likelihood / (likelihood @ weights)[:, None]) ** 2 + 1e-12)
    scaled = likelihood * units

    def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
        mixture = scaled @ x + 1e-100
        # Adding the sum of the weights makes them sum to one at the optimum, with no constraint.
        return float(units @ x - shares @ np.log(mixture)), units - (shares / mixture) @ scaled

    best = minimize(
        loss,
        weights / units,
        jac=True,
        method="SLSQP",
        bounds=[(0, None)] * len(units),
        options={"ftol": 1e-13, "maxiter": 400},
    )
    weights = np.maximum(best.x, 0) * units
    return weights / weights.sum()
