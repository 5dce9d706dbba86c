"""A grid over a hierarchy's scales, laid where their posterior is, with a normal at each node."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp

from misspec.inference.density import Density
from misspec.inference.samplers.nested.normals import Normals, fit_normals
from misspec.inference.samplers.nested.structure import Structure

_COARSE_NODES = {1: 7, 2: 5, 3: 5}  # along each axis, by the number of scales
_FINE_NODES = {1: 13, 2: 9, 3: 7}
_DEPTH = 11.0  # the grid ends this far below the peak of the log density
_SHALLOWEST = 8.0
_LONGEST_STRIDE = 6.0


@dataclass
class Axes:
    """For each row and scale: a range, with nodes that are densest within `width` of its `middle`."""

    low: np.ndarray
    middle: np.ndarray
    high: np.ndarray
    width: np.ndarray

    def __getitem__(self, chosen: np.ndarray | slice | int | None) -> "Axes":
        return Axes(self.low[chosen], self.middle[chosen], self.high[chosen], self.width[chosen])

    def union(self) -> "Axes":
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


def _with_diagonal(matrices: np.ndarray, function: np.ufunc) -> np.ndarray:
    changed, index = matrices.copy(), np.arange(matrices.shape[-1])
    changed[..., index, index] = function(matrices[..., index, index])
    return changed


def _on_scale(normals: Normals, function: np.ufunc) -> Normals:
    """SDs are interpolated as logs, which keeps them positive."""
    root, spread = _with_diagonal(normals.root, function), _with_diagonal(normals.spread, function)
    return replace(normals, root=root, spread=spread)


@dataclass
class Grid:
    """For several rows. `normals` has its SDs as logs, and like `log_mass` has the axes (row, node)."""

    axes: Axes
    normals: Normals
    log_mass: np.ndarray

    def __getitem__(self, chosen: np.ndarray | slice) -> "Grid":
        return Grid(self.axes[chosen], self.normals[chosen], self.log_mass[chosen])

    @property
    def count(self) -> int:
        """Of nodes along each axis."""
        return round(self.log_mass.shape[1] ** (1 / self.axes.low.shape[1]))

    @classmethod
    def joined(cls, grids: list["Grid"]) -> "Grid":
        axes = zip(*(vars(grid.axes).values() for grid in grids), strict=True)
        normals = zip(*(grid.normals.arrays for grid in grids), strict=True)
        log_mass = np.concatenate([grid.log_mass for grid in grids])
        return cls(Axes(*map(np.concatenate, axes)), Normals(*map(np.concatenate, normals)), log_mass)

    def normals_at(self, nodes: np.ndarray) -> Normals:
        """On the grid of nodes[row, scale, node], with the rows and nodes on one axis."""
        own = np.broadcast_to(np.linspace(0, 1, self.count), (*nodes.shape[:2], self.count))
        weights = cubic_weights(self.axes.places(nodes), own)
        total = len(nodes) * nodes.shape[2] ** nodes.shape[1]
        moved = [along_axes(weights, a).reshape(total, *a.shape[2:]) for a in self.normals.arrays]
        return _on_scale(Normals(*moved), np.exp)

    def over(self, axes: Axes) -> "Grid":
        """The same normals on other axes, as a start."""
        normals = _on_scale(self.normals_at(axes.nodes(self.count)), np.log)
        return Grid(axes, normals.by_row(len(self.log_mass)), np.zeros_like(self.log_mass))

    def profiles(self) -> np.ndarray:
        """How far each scale's own log density is below its peak, as [row, scale, node]."""
        nodes = self.axes.nodes(self.count)
        rows, scales, count = nodes.shape
        log_widths = np.log(np.gradient(nodes, axis=2))
        masses = (self.log_mass + all_nodes(log_widths).sum(axis=2)).reshape(rows, *[count] * scales)
        others = [tuple(1 + axis for axis in range(scales) if axis != scale) for scale in range(scales)]
        logs = np.stack([logsumexp(masses, axis=own) for own in others], axis=1) - log_widths
        return np.minimum(logs.max(axis=2, keepdims=True) - logs, 1e6)


def all_nodes(nodes: np.ndarray) -> np.ndarray:
    """nodes[row, scale, node] in every combination, as [row, combination, scale]."""
    _, scales, count = nodes.shape
    return nodes[:, np.arange(scales), np.indices([count] * scales).reshape(scales, -1).T]


def _end(nodes: np.ndarray, drops: np.ndarray, depth: float) -> np.ndarray:
    """Where the density has fallen by `depth`, on the side of the last nodes."""

    def at(values: np.ndarray, index: np.ndarray) -> np.ndarray:
        return np.take_along_axis(values, index[..., None], axis=2)[..., 0]

    last = nodes.shape[2] - 1
    inner = np.minimum(last - (drops < depth)[..., ::-1].argmax(axis=2), last - 1)
    near, far = at(drops, inner), at(drops, inner + 1)
    gap = at(nodes, inner + 1) - at(nodes, inner)
    # Both err outwards: between nodes the drop may grow exponentially, and beyond them only in a line.
    within = (np.log1p(depth) - np.log1p(near)) / (np.log1p(far) - np.log1p(near))
    beyond = (depth + 1 - far) / np.maximum(far - near, 1e-9) * np.abs(gap)
    stride = np.minimum(np.abs(nodes[..., -1] - nodes[..., 0]), _LONGEST_STRIDE)
    outside = nodes[..., -1] + np.sign(gap) * np.minimum(beyond, stride)
    return np.where(far >= depth, at(nodes, inner) + np.maximum(within, 0.3) * gap, outside)


def _next_axes(grid: Grid, drops: np.ndarray, depth: float) -> Axes:
    nodes = grid.axes.nodes(grid.count)
    low, high = _end(nodes[..., ::-1], drops[..., ::-1], depth), _end(nodes, drops, depth)
    # The nodes gather at the peak, and as closely as its steeper side needs.
    weights = np.exp(-drops)
    middle = np.clip(
        np.vecdot(weights, nodes) / weights.sum(axis=2), 0.9 * low + 0.1 * high, 0.1 * low + 0.9 * high
    )
    return Axes(low, middle, high, np.minimum(middle - low, high - middle) / 2.5)


def _is_well_laid(grid: Grid, drops: np.ndarray, settled: np.ndarray, depth: float) -> np.ndarray:
    """Whether the density dies out before every end, fills the grid, and is known wherever it matters."""
    dies_out = (drops[..., [0, -1]] > depth - (_DEPTH - _SHALLOWEST)).all(axis=(1, 2))
    fills = ((drops < 2 * depth).sum(axis=2) >= grid.count - 3).all(axis=1)
    scales = drops.shape[1]
    heavy = grid.log_mass > grid.log_mass.max(axis=1, keepdims=True) - 5
    neighbours = np.abs(np.subtract.outer(*[np.arange(grid.count)] * 2)) <= 1
    spreading = np.broadcast_to(neighbours, (len(drops), scales, *neighbours.shape))
    matters = along_axes(spreading, heavy)[..., 0] if scales == 1 else heavy
    return dies_out & fills & (settled | ~matters).all(axis=1)


def _fitted(
    density: Density, structure: Structure, rows: np.ndarray, start: Grid, axes: Axes, count: int, steps: int
) -> tuple[Grid, np.ndarray]:
    nodes = axes.nodes(count)
    scales = all_nodes(nodes)
    shape = scales.shape[:2]
    each = np.repeat(rows, shape[1]), scales.reshape(-1, scales.shape[2]), start.normals_at(nodes)
    normals, log_mass, settled = fit_normals(density, structure, *each, steps)
    return Grid(axes, _on_scale(normals, np.log).by_row(len(rows)), log_mass.reshape(shape)), settled.reshape(
        shape
    )


def cold_start(density: Density, structure: Structure, rows: np.ndarray) -> Grid:
    """A wide grid about the model's initial point, for when nothing is known of the posterior."""
    start = density.start[rows]
    middle = start[:, structure.scales]
    nodes = 4 ** len(structure.scales)
    normals = _on_scale(Normals.about(np.repeat(start, nodes, axis=0), structure, 0.1), np.log)
    axes = Axes(middle - 3, middle, middle + 3, np.full(middle.shape, 3.0))
    return Grid(axes, normals.by_row(len(rows)), np.zeros((len(rows), nodes)))


@np.errstate(all="ignore")
def lay_grid(
    density: Density, structure: Structure, rows: np.ndarray, start: Grid, effort: int, is_cold: bool = False
) -> tuple[np.ndarray, Grid | None]:
    """Move each row's grid until it holds the posterior. Gives the rows for which it does, and their grid."""
    scales, depth = len(structure.scales), _DEPTH + np.log(effort)
    coarse_passes = 6 if is_cold else 1
    axes, grid = start.axes, start
    done_rows, done = [rows[:0]], []
    for attempt in range(coarse_passes + 6):
        is_fine = attempt >= coarse_passes
        count = (_FINE_NODES if is_fine else _COARSE_NODES)[scales]
        grid, settled = _fitted(density, structure, rows, grid, axes, count, 40 if is_cold else 12)
        drops = grid.profiles()
        is_done = _is_well_laid(grid, drops, settled, depth) & is_fine
        if is_done.any():
            done_rows.append(rows[is_done])
            done.append(grid[is_done])
        going = ~is_done & np.isfinite(grid.log_mass.max(axis=1))
        if not going.any():
            break
        rows, grid = rows[going], grid[going]
        axes = _next_axes(grid, drops[going], depth)
    return np.concatenate(done_rows), Grid.joined(done) if done else None
