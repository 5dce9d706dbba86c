"""The axes of a grid, and interpolation between its nodes."""

from dataclasses import dataclass

import numpy as np


@dataclass
class Axes:
    """For each row and scale: a range, with nodes that are densest within `width` of its `middle`."""

    low: np.ndarray
    middle: np.ndarray
    high: np.ndarray
    width: np.ndarray

    def __getitem__(self, chosen: np.ndarray | slice | int | None) -> Axes:
        return Axes(self.low[chosen], self.middle[chosen], self.high[chosen], self.width[chosen])

    def union(self) -> Axes:
        """One row that spans them all."""
        middle, width = np.median(self.middle, axis=0), np.median(self.width, axis=0)
        return Axes(self.low.min(axis=0), middle, self.high.max(axis=0), width + self.middle.std(axis=0))[
            None
        ]

    def _warped(self, values: np.ndarray) -> np.ndarray:
        return np.arcsinh((values - self.middle[..., None]) / self.width[..., None])

    def places(self, values: np.ndarray) -> np.ndarray:
        """values[..., scale, any] as shares of the way along each axis, from 0 to 1."""
        first, last = self._warped(self.low[..., None]), self._warped(self.high[..., None])
        return np.clip((self._warped(values) - first) / (last - first), 0, 1)

    def nodes(self, count: int) -> np.ndarray:
        first, last = self._warped(self.low[..., None]), self._warped(self.high[..., None])
        warped = first + (last - first) * np.linspace(0, 1, count)
        return self.middle[..., None] + self.width[..., None] * np.sinh(warped)


def cubic_weights(at: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """weights[..., point, node] that interpolate through the four nodes nearest to each of at[..., point]."""
    count = nodes.shape[-1]
    first = np.clip((at[..., None] > nodes[..., None, :]).sum(axis=-1) - 2, 0, count - 4)
    near = [np.take_along_axis(nodes, first + i, axis=-1) for i in range(4)]
    weights = np.zeros((*at.shape, count))
    for i in range(4):
        value = np.prod([(at - near[j]) / (near[i] - near[j]) for j in range(4) if j != i], axis=0)
        np.put_along_axis(weights, (first + i)[..., None], value[..., None], axis=-1)
    return weights


def along_axes(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """values[row, node, any] on one grid, carried to another by weights[row, scale, new node, old node]."""
    rows, scales, new, old = weights.shape
    for scale in range(scales):
        values = weights[:, scale, None] @ values.reshape(rows, new**scale, old, -1)
    return values.reshape(rows, new**scales, -1)


def all_nodes(nodes: np.ndarray) -> np.ndarray:
    """nodes[row, scale, node] in every combination, as [row, combination, scale]."""
    _, scales, count = nodes.shape
    return nodes[:, np.arange(scales), np.indices([count] * scales).reshape(scales, -1).T]
