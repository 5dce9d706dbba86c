"""A prior for effects: a point mass at zero and a mixture of normal slabs, stated, published or learnt."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from misspec.analysis.selection.learning import cells_of, weight_draws
from misspec.analysis.selection.slabs import Slabs
from misspec.definitions.selection import Significance
from misspec.errors import InputError, as_list, check_number

_NULL_SHARE = 2.0
_CENTRED = (0.35, 0.5, 0.7, 1, 1.4, 2, 2.8, 4, 5.6, 8, 16, 32)
_LADDER = (
    *((0.2, 0, sd) for sd in _CENTRED),
    *((0.02, 0, sd) for sd in (128, 2048)),  # which leave a huge z alone
    *((0.05, side * mean, 0.7 * mean) for side in (1, -1) for mean in (0.5, 1, 2, 4)),
    *((0.01, side * mean, np.hypot(0.5, 0.3 * mean)) for side in (1, -1) for mean in (1, 1.5, 2.2, 3.3, 5)),
)
"""Each slab's share, mean and SD, in standard errors."""
DEFAULT_SIZES = f"a mixture of normals, nearly all with SDs from {_CENTRED[0]} to {_CENTRED[-1]} SEs"
_ALIKE = 1.2  # the ratio of SEs below which a ladder in their units is the same as one in the effects'
_MOST_LISTED = 4


@dataclass(frozen=True)
class EffectPrior:
    """Slabs N(mean, sd²) with the given `weights`, about zero by default. The rest of the mass is at zero.

    Where `relative`, for all slabs or for each, they are in units of each estimate's own standard error.
    """

    weights: tuple[float, ...]
    sds: tuple[float, ...]
    relative: bool | tuple[bool, ...] = False
    means: tuple[float, ...] = ()
    draws: np.ndarray | None = field(default=None, compare=False, repr=False, kw_only=True)
    """Of a learnt prior: weights[draw, component] from their posterior, with the point mass's first."""

    def __post_init__(self) -> None:
        for name in ("weights", "sds", "means"):
            values = tuple(as_list(getattr(self, name))) or (0.0,) * len(self.sds)
            for value in values:
                check_number(f"Each of a prior's {name}", value)
            object.__setattr__(self, name, tuple(map(float, values)))
        are_positive = all(0 < value < np.inf for value in (*self.weights, *self.sds))
        if not (are_positive and len(self.weights) == len(self.sds) > 0 and sum(self.weights) <= 1 + 1e-9):
            raise InputError(
                "A prior needs a positive weight and SD for each slab, with weights that sum to at most 1."
            )
        is_each = len(self.means) == len(self.sds) and np.size(self.relative) in (1, len(self.sds))
        if not (is_each and np.isfinite(self.means).all()):
            raise InputError(
                "A prior's `means` need a number for each slab, and `relative` one flag or each."
            )

    @classmethod
    def spike_slab(cls, xi: float, slab_sd: float) -> EffectPrior:
        """A share `xi` of real effects, which are N(0, slab_sd²)."""
        return cls((xi,), (slab_sd,))

    @classmethod
    def clinical_trials(cls) -> EffectPrior:
        """Of the main outcomes of the trials in the Cochrane database (van Zwet, Schwab and Senn 2021)."""
        return cls((0.32, 0.31, 0.30, 0.07), (0.61, 1.42, 2.16, 5.64), relative=True)

    @classmethod
    def default(cls) -> EffectPrior:
        """What is believed before any row is seen."""
        shares, means, sds = np.transpose(_LADDER)
        return cls(tuple(shares / (shares.sum() + _NULL_SHARE)), tuple(sds), True, tuple(means))

    @classmethod
    def learn(cls, estimate: ArrayLike, se: ArrayLike, seen: Significance | None = None) -> EffectPrior:
        """The default prior, updated by all the tests or by those alone that passed the test `seen`."""
        estimates, ses = _checked(estimate, se)
        z, cell_se, counts = cells_of(estimates, ses)
        unit, large = np.quantile(cell_se, [0.1, 0.9], weights=counts, method="inverted_cdf")
        ladder = cls.default()._in_both_units(unit) if large > _ALIKE * unit else cls.default()
        draws = weight_draws(ladder._slabs(cell_se), z, counts, seen)
        return replace(ladder, weights=tuple(draws.mean(axis=0)[1:]), draws=draws)

    def _in_both_units(self, unit: float) -> EffectPrior:
        """Effects may follow their SEs, as across outcomes, or ignore them, as in a scan. Rows can tell."""
        count = len(self.sds)
        scale = np.repeat([1, unit], count)
        weights, sds, means = (np.tile(own, 2) for own in (self.weights, self.sds, self.means))
        relative = (True,) * count + (False,) * count
        return EffectPrior(tuple(weights / 2), tuple(sds * scale), relative, tuple(means * scale))

    @property
    def null(self) -> float:
        return max(1 - sum(self.weights), 0.0)

    def _slabs(self, se: np.ndarray) -> Slabs:
        units = np.where(np.append(True, np.broadcast_to(self.relative, len(self.sds))), 1, se[:, None])
        weights = np.broadcast_to([self.null, *self.weights], units.shape)
        return Slabs(weights, np.append(0, self.means) / units, np.append(0, self.sds) / units)

    def for_rows(self, estimate: np.ndarray, se: np.ndarray) -> Slabs:
        """Each row's own prior. A learnt one leaves the row out, so that it does not count twice."""
        slabs = self._slabs(se)
        if self.draws is None:
            return slabs
        evidence = slabs.likelihoods(estimate / se) @ self.draws.T
        weights = (evidence.min(axis=1, keepdims=True) / evidence) @ self.draws
        return replace(slabs, weights=weights / weights.sum(axis=1, keepdims=True))

    def __str__(self) -> str:
        opening = f"{100 * self.null:.{3 if self.null < 0.99 else 4}g}% of effects are zero"
        if len(self.sds) > _MOST_LISTED:
            positive = self._slabs(np.ones(1)).above_zero[0]
            return f"{opening}, {positive:.1%} positive and {1 - self.null - positive:.1%} negative"
        units = [" SE" if own else "" for own in np.broadcast_to(self.relative, len(self.sds))]
        slabs = ", ".join(
            f"{100 * weight:.3g}% with {f'mean {mean:.3g}{unit} and ' if mean else ''}SD {sd:.3g}{unit}"
            for weight, mean, sd, unit in zip(self.weights, self.means, self.sds, units, strict=True)
        )
        return f"{opening}, and the rest are normal{'' if any(self.means) else ' about zero'}: {slabs}"


def _checked(estimate: ArrayLike, se: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    try:
        estimates, ses = np.broadcast_arrays(np.asarray(estimate, float), np.asarray(se, float))
    except TypeError, ValueError:
        raise InputError("The estimates must be numbers, with one SE for each or one for all.") from None
    usable = np.isfinite(estimates) & np.isfinite(ses) & (ses > 0)
    if not (estimates.ndim == 1 and len(estimates) and usable.all()):
        raise InputError("A prior is learnt from a list of finite estimates, whose SEs are above 0.")
    return estimates, ses
