"""Derivatives by central differences, for any back end and for many data sets at once.

A function here maps points[row, point, parameter] to values[row, point, ...].
"""

from collections.abc import Callable
from functools import cache

import numpy as np

type Batched = Callable[[np.ndarray], np.ndarray]

_HESSIAN_STEP = 0.1  # in posterior SDs


def slopes(function: Batched, centre: np.ndarray, moves: np.ndarray) -> tuple[np.ndarray, ...]:
    """The value at centre[row], and the first and second differences along each of moves[row, move]."""
    stencil = np.concatenate([np.zeros_like(moves[:, :1]), moves, -moves], axis=1)
    values = function(centre[:, None] + stencil)
    forward, backward = np.split(values[:, 1:] - values[:, :1], 2, axis=1)
    return values[:, 0], (forward - backward) / 2, forward + backward


@cache
def _axes_and_diagonals(dimension: int) -> np.ndarray:
    axes = np.eye(dimension)
    first, second = np.triu_indices(dimension, 1)
    return np.vstack([axes, axes[first] + axes[second]])


def curvature(function: Batched, centre: np.ndarray, factor: np.ndarray) -> tuple[np.ndarray, ...]:
    """The value, the gradient and minus the Hessian, along the columns of factor[row]."""
    dimension = centre.shape[1]
    moves = _HESSIAN_STEP * _axes_and_diagonals(dimension) @ factor.mT
    value, rises, bends = slopes(function, centre, moves)
    bends = -bends / _HESSIAN_STEP**2
    first, second = np.triu_indices(dimension, 1)
    crossed = (bends[:, dimension:] - bends[:, first] - bends[:, second]) / 2
    hessian = bends[:, :dimension, None] * np.eye(dimension)
    hessian[:, first, second] = hessian[:, second, first] = crossed
    return value, rises[:, :dimension] / _HESSIAN_STEP, hessian


def sandwich_root(hessian: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """A root of the covariance H⁻¹ S'S H⁻¹, where S is scores[term, parameter]."""
    return np.linalg.solve(hessian, np.linalg.qr(scores, mode="r").T)
