"""Drawing scales from the density on a grid, through fine cells in each of which it is flat."""

from functools import lru_cache, partial

import numpy as np

from misspec.inference.samplers.nested.axes import Axes, all_nodes, along_axes, cubic_weights
from misspec.inference.samplers.nested.layout import Drawing

_CELLS = {1: 128, 2: 48}  # along each axis, by the number of scales
_FLATTENING = 0.9  # the power of the scales' density that is proposed, which fattens its tails
_FLOOR = 25.0  # below the peak of the log density, where deeper values would only make the cubic ring
_TABLE_STEPS = 1024


@lru_cache(maxsize=8)
def _even_weights(count: int) -> np.ndarray:
    """Interpolation weights for evenly spaced nodes, at many places between 0 and 1."""
    return cubic_weights(np.linspace(0, 1, _TABLE_STEPS + 1), np.linspace(0, 1, count))


def _draw_scales(edges: np.ndarray, masses: np.ndarray, uniform: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Scales from a density that is flat in each cell, axis by axis, and their log density."""
    scales, cells = len(edges), edges.shape[1] - 1
    values = np.empty((scales, len(uniform)))
    cell, log_density = np.zeros(len(uniform), int), np.zeros(len(uniform))
    for scale in range(scales):
        own = masses.reshape(cells ** (scale + 1), -1).sum(axis=1)
        ends = np.concatenate([[0], np.cumsum(own)])
        first, last = ends[cell * cells], ends[(cell + 1) * cells]
        target = first + uniform[:, scale] * (last - first)
        cell = np.clip(np.searchsorted(ends, target) - 1, cell * cells, (cell + 1) * cells - 1)
        low, width = edges[scale, cell % cells], np.diff(edges[scale])[cell % cells]
        values[scale] = low + width * np.clip((target - ends[cell]) / own[cell], 0, 1)
        log_density -= np.log(width)
    return values, log_density + np.log(own[cell])


def _draw(
    axes: Axes, count: int, edges: np.ndarray, masses: np.ndarray, uniform: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    scales, log_density = _draw_scales(edges, masses, uniform)
    weights, *others = _even_weights(count)[np.rint(axes.places(scales) * _TABLE_STEPS).astype(int)]
    for other in others:
        weights = (weights[:, :, None] * other[:, None]).reshape(len(weights), -1)
    return scales, log_density, weights


def drawings(axes: Axes, count: int, log_mass: np.ndarray) -> list[Drawing]:
    """For each row of a grid with `count` nodes along each axis."""
    edges = axes.nodes(_CELLS[axes.low.shape[1]] + 1)
    weights = cubic_weights((edges[..., 1:] + edges[..., :-1]) / 2, axes.nodes(count))
    heights = np.maximum(log_mass - log_mass.max(axis=1, keepdims=True), -_FLOOR)
    masses = np.exp(_FLATTENING * np.clip(along_axes(weights, heights)[..., 0], -_FLOOR / 2, 1))
    masses *= all_nodes(np.diff(edges)).prod(axis=2)
    return [partial(_draw, axes[row], count, edges[row], masses[row]) for row in range(len(edges))]
