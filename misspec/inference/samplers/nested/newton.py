"""Fitting the normal that is closest to a hierarchy's posterior at given scales, for many of those at once.

Its groups are independent given the shared parameters. So moving every group at once shows each one's
curvature, and a Newton step needs a few gradients however many groups there are.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from misspec.inference.density import Density
from misspec.inference.samplers.nested.normals import Normals, diagonal, total
from misspec.inference.samplers.nested.structure import Structure

_REACH = np.sqrt(3)  # in SDs: the stencil then averages like three-point Gauss-Hermite quadrature
_CURVATURES = 0.04, 1e4  # the limits in one step, relative to the last
_LARGEST_SKEW = 0.15
_FULL_STEPS = 4
_FEW_COLUMNS = 4
_SETTLED = 0.3  # the squared length of a last step, in SDs, for each root of the dimension


def _times(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """A product of stacks of tiny matrices, at which matmul is slow."""
    (rows, inner), columns = left.shape[-2:], right.shape[-1]
    if columns > _FEW_COLUMNS:
        return reduce(np.add, (left[..., :, i, None] * right[..., None, i, :] for i in range(inner)))
    # An entry at a time gives NumPy long loops, where a short last axis would give it many short ones.
    product = np.empty((*np.broadcast_shapes(left.shape[:-2], right.shape[:-2]), rows, columns))
    for row, column in np.ndindex(rows, columns):
        terms = (left[..., row, i] * right[..., i, column] for i in range(inner))
        product[..., row, column] = reduce(np.add, terms)
    return product


def _inverse_root(curvature: np.ndarray) -> np.ndarray:
    """A lower triangular C with C C' the inverse of each matrix, with its pivots forced within limits."""
    rest = curvature.copy()
    root = np.broadcast_to(np.eye(rest.shape[-1]), rest.shape).copy()
    for last in reversed(range(rest.shape[-1])):
        pivot = np.clip(np.abs(rest[..., last, last, None]), *_CURVATURES)
        share = rest[..., last, :last] / pivot
        rest[..., :last, :last] -= rest[..., :last, last, None] * share[..., None, :]
        root[..., :, :last] -= root[..., :, last, None] * share[..., None, :]
        root[..., :, last] /= np.sqrt(pivot)
    return root


@dataclass
class _Step:
    """What one stencil shows: the log density at the mean, and a better normal with its evidence."""

    logp: np.ndarray
    better: Normals
    log_mass: np.ndarray
    is_near: np.ndarray
    is_small: np.ndarray


def _stencil(structure: Structure, scales: np.ndarray, normals: Normals, ways: int) -> np.ndarray:
    """The mean, and moves one way or both: along each shared column, and each effect of all groups."""
    shared, width = len(structure.shared), structure.blocks.shape[1]
    centre = np.empty((len(scales), structure.dimension))
    centre[:, structure.scales] = scales
    centre[:, structure.shared] = normals.shared_mean
    centre[:, structure.blocks] = normals.effect_mean
    moves = np.zeros((len(centre), shared + width, centre.shape[1]))
    moves[:, :shared, structure.shared] = normals.root.mT
    moves[:, :, structure.blocks] = np.moveaxis(np.concatenate([normals.pull, normals.spread], axis=3), 3, 1)
    moves *= _REACH
    return np.concatenate(
        [centre[:, None], *(way(centre[:, None], moves) for way in (np.add, np.subtract)[:ways])], axis=1
    )


def _newton(
    density: Density,
    structure: Structure,
    rows: np.ndarray,
    scales: np.ndarray,
    normals: Normals,
    is_quadratic: bool = False,
) -> _Step:
    """One step on the expected log density. With many groups, the mode would be a badly biased centre."""
    points = _stencil(structure, scales, normals, 1 if is_quadratic else 2)
    count, stencil, dimension = points.shape
    shared, (groups, width) = len(structure.shared), structure.blocks.shape
    logp, gradient = density.logp_and_gradient(points.reshape(-1, dimension), np.repeat(rows, stencil))
    logp, gradient = logp.reshape(count, stencil), gradient.reshape(points.shape)

    # From here on, all is in the coordinates in which the present normal is standard.
    by_effect = gradient[:, :, structure.blocks]
    flat_pull = normals.pull.reshape(count, groups * width, shared)
    on_shared = gradient[:, :, structure.shared] @ normals.root
    on_shared += by_effect.reshape(count, stencil, -1) @ flat_pull
    on_effects = _times(by_effect[..., None, :], normals.spread[:, None])[..., 0, :]

    def differences(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rises = values[:, 1:] - values[:, :1]
        if is_quadratic:  # whose gradient is straight
            return rises / -_REACH, np.zeros_like(rises)
        forward, backward = np.split(rises, 2, axis=1)
        return (backward - forward) / (2 * _REACH), (forward + backward) / (2 * _REACH**2)

    (shared_rows, shared_bends), (effect_rows, effect_bends) = differences(on_shared), differences(on_effects)
    among_shared = (shared_rows[:, :shared] + shared_rows[:, :shared].mT) / 2
    crossed = np.moveaxis(effect_rows[:, :shared], 1, 3)
    within = np.moveaxis(effect_rows[:, shared:], 1, 3)
    within = (within + within.mT) / 2
    own_root = _inverse_root(within)
    scaled_crossed = _times(own_root.mT, crossed).reshape(flat_pull.shape)
    # Where the effects' spread moves with a shared coordinate, the latter is freer than its curvature says.
    fan = shared_bends[:, shared:].sum(axis=1) / max(groups * width, 1)
    fan *= np.abs(np.log(diagonal(own_root))).max(axis=(1, 2), initial=0)[:, None] < np.log(2)
    fan /= np.maximum(1, np.sqrt(4 * groups * width * np.vecdot(fan, fan)))[:, None]
    freedom = 2 * groups * width * fan[:, :, None] * fan[:, None]
    shared_root = _inverse_root(among_shared - scaled_crossed.mT @ scaled_crossed - freedom)

    # While the normal is still far too wide or narrow, its stencil says nothing of the skew.
    changes = np.hstack([diagonal(shared_root), diagonal(own_root).reshape(count, -1)])
    change = np.abs(np.log(changes)).max(axis=1, initial=0)
    is_near = change < np.log(3)
    shared_slope = on_shared[:, 0] + is_near[:, None] * shared_bends.sum(axis=1)
    effect_slope = on_effects[:, 0] + is_near[:, None, None] * effect_bends.sum(axis=1)
    effect_step = _times(own_root.mT, effect_slope[..., None])
    shared_slope -= np.vecmat(effect_step.reshape(count, -1), scaled_crossed)
    shared_step = np.vecmat(shared_slope, shared_root)

    root = normals.root @ shared_root
    spread = _times(normals.spread, own_root)
    pull = normals.pull - _times(spread, scaled_crossed.reshape(crossed.shape))
    pull = (pull.reshape(flat_pull.shape) @ shared_root).reshape(pull.shape)
    effect_mean = normals.effect_mean + _times(spread, effect_step)[..., 0]
    effect_mean += np.matvec(pull.reshape(flat_pull.shape), shared_step).reshape(effect_mean.shape)
    thirds = 2 * diagonal(np.moveaxis(effect_bends[:, shared:], 1, 3)) * diagonal(own_root) ** 3
    skew = np.clip(is_near[:, None, None] * thirds / 6, -_LARGEST_SKEW, _LARGEST_SKEW)
    shared_thirds = 2 * diagonal(shared_bends[:, :shared]) * diagonal(shared_root) ** 3
    shared_skew = np.clip(is_near[:, None] * shared_thirds / 6, -_LARGEST_SKEW, _LARGEST_SKEW)
    shared_mean = normals.shared_mean + np.matvec(root, shared_step)
    better = Normals(
        shared_mean, root, effect_mean, pull, spread, skew, shared_skew, np.vecmat(fan, shared_root)
    )

    length = np.vecdot(shared_step, shared_step) + total(effect_step**2)
    traces = total(diagonal(among_shared)) + total(diagonal(within))
    expected = logp[:, 0] + (-traces / 2 if is_quadratic else differences(logp)[1].sum(axis=1))
    log_mass = expected + (traces + length) / 2 + better.log_volume + 3 * total(skew**2)
    is_small = (length < _SETTLED * np.sqrt(dimension)) & (change < np.log(1.4))
    return _Step(
        logp[:, 0], better, log_mass, is_near & np.isfinite(log_mass), is_small & np.isfinite(log_mass)
    )


def _part_way(start: Normals, end: Normals, share: float) -> Normals:
    """A mean closer to the start's, with a narrower stencil."""
    return Normals(
        start.shared_mean + share * (end.shared_mean - start.shared_mean),
        end.root / 2,
        start.effect_mean + share * (end.effect_mean - start.effect_mean),
        end.pull / 2,
        end.spread / 2,
        start.skew,
        start.shared_skew,
        start.fan,
    )


@np.errstate(all="ignore")
def fit_normals(
    density: Density, structure: Structure, rows: np.ndarray, scales: np.ndarray, start: Normals, steps: int
) -> tuple[Normals, np.ndarray, np.ndarray]:
    """For each of scales[normal, scale]: the normal, the log of the mass there, and if it settled."""
    live = np.arange(len(rows))
    trial, accepted = start[live], start[live]
    logp, log_mass = np.full((2, len(rows)), -np.inf)
    settled = np.zeros(len(rows), bool)
    # The mean of a skewed posterior lies below its mode, so a good step may lose a little height.
    slack = 2 + 0.1 * structure.dimension
    for count in range(steps):
        present = trial[live]
        step = _newton(density, structure, rows[live], scales[live], present)
        is_finite = np.isfinite(step.log_mass + total(step.better.effect_mean))
        is_good = is_finite & (step.logp > logp[live] - slack)
        good, bad = live[is_good], live[~is_good]
        trial[bad] = _part_way(accepted[bad], trial[bad], 0.25)
        accepted[good] = present[is_good]
        trial[good] = step.better[is_good]
        if count >= _FULL_STEPS:  # along a bent ridge, full steps can swing to and fro for ever
            swinging = live[is_good & step.is_near & ~step.is_small]
            pairs = zip(accepted[swinging].arrays, trial[swinging].arrays, strict=True)
            trial[swinging] = Normals(*((old + new) / 2 for old, new in pairs))
        logp[good] = step.logp[is_good]
        settled[good] = step.is_small[is_good]
        # Until it settles, a step's promise is not to be trusted, and the height reached must serve.
        reached = step.logp + present.log_volume
        log_mass[good] = np.where(step.is_small, step.log_mass, reached)[is_good]
        live = live[~settled[live]]
        if not len(live):
            break
    accepted[settled] = trial[settled]
    return accepted, log_mass, settled


@np.errstate(all="ignore")
def fit_quadratic(
    density: Density, structure: Structure, rows: np.ndarray, scales: np.ndarray, start: Normals, steps: int
) -> tuple[Normals, np.ndarray, np.ndarray]:
    """The same where the log density is quadratic, so that a step from nearby needs no confirming."""
    step = _newton(density, structure, rows, scales, start, is_quadratic=True)
    normals, log_mass, settled = step.better, step.log_mass, step.is_near
    if (far := ~settled).any():
        found = fit_normals(density, structure, rows[far], scales[far], start[far], steps)
        normals[far], log_mass[far], settled[far] = found
    return normals, log_mass, settled
