"""Climbing to local maxima of the density, from many starts at once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from misspec.inference.density import Density
from misspec.inference.derivatives import curvature

_MOST_STEPS = 150
_MOST_POLISHES = 10


@dataclass
class Peaks:
    """Local maxima, each of the data set in `rows`. `factor @ factor.T` is the Laplace covariance."""

    rows: np.ndarray
    centre: np.ndarray
    factor: np.ndarray
    logp: np.ndarray

    def __getitem__(self, chosen: np.ndarray) -> Peaks:
        return Peaks(self.rows[chosen], self.centre[chosen], self.factor[chosen], self.logp[chosen])

    @property
    def log_mass(self) -> np.ndarray:
        return self.logp + np.linalg.slogdet(self.factor)[1]


type _Arrived = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def climb(
    density: Density,
    begin: Peaks,
    scale: np.ndarray,
    radius: np.ndarray,
    softness: float,
    arrived: _Arrived | None = None,
) -> tuple[Peaks, np.ndarray]:
    """BFGS ascents, one evaluation a step. Returns where they ended, and which ones `arrived` stopped.

    They climb asinh((logp - begin.logp) / softness), which has the same maxima. Far from the data, logp
    falls exponentially, and plain Newton steps would need one step for each factor of e.
    """

    def evaluate(points: np.ndarray, live: np.ndarray) -> tuple[np.ndarray, ...]:
        logp, gradient = density.logp_and_gradient(points, begin.rows[live])
        gap = (logp - begin.logp[live]) / softness
        damping = 1 / np.hypot(1, gap)
        height = np.where(
            np.isfinite(np.vecdot(gradient, gradient * damping[:, None])), np.arcsinh(gap), np.nan
        )
        return logp, softness * height, gradient * damping[:, None], damping

    end = Peaks(begin.rows, begin.centre.copy(), begin.factor.copy(), np.full(len(begin.rows), -np.inf))
    stopped = np.zeros(len(begin.rows), bool)
    live = np.arange(len(begin.rows))
    x = begin.centre.copy()
    inverse = begin.factor @ begin.factor.mT
    logp, height, slope, damping = evaluate(x, live)
    for remaining in range(_MOST_STEPS, -1, -1):
        step = np.matvec(inverse, slope)
        gain = np.vecdot(slope, step)
        home = arrived(live, x, slope / damping[:, None]) if arrived else np.zeros(len(live), bool)
        going = (gain > 1e-4 * damping) & np.isfinite(height) & (radius > 1e-12) & ~home & (remaining > 0)
        if not going.all():
            done = live[~going]
            end.centre[done] = x[~going]
            end.factor[done] = inverse[~going] * damping[~going, None, None]
            end.logp[done] = logp[~going]
            stopped[done] = home[~going]
            state = (live, x, inverse, logp, height, slope, damping, radius, step, gain)
            live, x, inverse, logp, height, slope, damping, radius, step, gain = (a[going] for a in state)
            if not len(live):
                break
        length = np.sqrt(np.vecdot(step / scale, step / scale))
        shrink = np.minimum(1, radius / length)
        step, gain, length = step * shrink[:, None], gain * shrink, length * shrink
        new_logp, new_height, new_slope, new_damping = evaluate(x + step, live)
        rise = new_height - height
        better = rise > 1e-4 * gain
        backtrack = np.fmin(np.fmax(gain / (2 * (gain - rise)), 0.1), 0.5)
        radius = np.where(better, np.maximum(radius, 2.5 * length), backtrack * length)
        _update_inverse(inverse, step, slope - new_slope, better)
        np.copyto(x, x + step, where=better[:, None])
        np.copyto(slope, new_slope, where=better[:, None])
        for old, new in ((logp, new_logp), (height, new_height), (damping, new_damping)):
            np.copyto(old, new, where=better)
    return end, stopped


def _update_inverse(inverse: np.ndarray, step: np.ndarray, change: np.ndarray, moved: np.ndarray) -> None:
    """The BFGS update, in place.

    Where the surface curves the wrong way, the next step is just made longer.
    """
    bend = np.vecdot(step, change)
    concave = moved & (bend > 0)
    change = np.where(concave[:, None], change, 0)
    rho = np.where(concave, 1 / bend, 0)
    mapped = np.matvec(inverse, change)
    half = rho[:, None] * (0.5 * (1 + rho * np.vecdot(change, mapped))[:, None] * step - mapped)
    inverse += np.stack([step, half], axis=2) @ np.stack([half, step], axis=1)
    inverse[moved & ~concave] *= 3


def polish(density: Density, ends: Peaks) -> Peaks:
    """Newton steps from where searches ended. Only points with no slope and positive curvature are kept."""
    ends = ends[np.isfinite(ends.logp) & np.isfinite(ends.factor).all(axis=(1, 2))]
    variances, axes = np.linalg.eigh(ends.factor)  # a search leaves a covariance here, not yet its root
    ends.factor = axes * np.sqrt(np.maximum(variances, 1e-14 * np.abs(variances[:, -1:]) + 1e-300))[:, None]
    found = np.zeros(len(ends.rows), bool)
    live = np.arange(len(ends.rows))
    for _ in range(_MOST_POLISHES):
        if not len(live):
            break
        rows = ends.rows[live]
        logp, gradient, hessian = curvature(
            partial(density.logp, rows=rows), ends.centre[live], ends.factor[live]
        )
        finite = np.isfinite(hessian).all(axis=(1, 2))
        # A stencil that leaves the support is too wide, and is shrunk as if the curvature were large.
        hessian[~finite], gradient[~finite] = 100 * np.eye(density.dimension), 0
        curvatures, axes = np.linalg.eigh(hessian)
        whitening = axes / np.sqrt(np.clip(np.abs(curvatures), 1e-3, 1e4))[:, None]
        step = np.vecmat(gradient, whitening)
        distance = np.sqrt(np.vecdot(step, step))
        ends.factor[live] = ends.factor[live] @ whitening
        ends.centre[live] += np.matvec(ends.factor[live], step / np.maximum(1, distance / 2)[:, None])
        ends.logp[live] = logp + distance**2 / 2
        settled = finite & (distance < 0.1) & (curvatures[:, 0] > 0.05) & (curvatures[:, -1] < 20)
        found[live[settled]] = True
        live = live[~settled]
    return ends[found]
