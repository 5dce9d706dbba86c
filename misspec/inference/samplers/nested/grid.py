"""A grid over a hierarchy's scales, laid where their posterior is, with a normal at each node."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from misspec.inference.density import Density
from misspec.inference.samplers.importance import Round
from misspec.inference.samplers.nested import cells
from misspec.inference.samplers.nested.axes import Axes, all_nodes, along_axes, cubic_weights
from misspec.inference.samplers.nested.layout import Drawing, Ends
from misspec.inference.samplers.nested.newton import fit_normals
from misspec.inference.samplers.nested.normals import Normals
from misspec.inference.samplers.nested.structure import Structure

MOST_GRID_SCALES = 2
_COARSE_NODES = {1: 7, 2: 5}  # along each axis, by the number of scales
_FINE_NODES = {1: 13, 2: 9}
_DEPTH = 11.0  # the grid ends this far below the peak of the log density
_SHALLOWEST = 8.0
_LONGEST_STRIDE = 6.0


@dataclass
class Grid:
    """For several rows. `normals` has its SDs as logs, and like `log_mass` has the axes (row, node)."""

    axes: Axes
    normals: Normals
    log_mass: np.ndarray

    def __getitem__(self, chosen: np.ndarray | slice) -> Grid:
        return Grid(self.axes[chosen], self.normals[chosen], self.log_mass[chosen])

    @property
    def count(self) -> int:
        """Of nodes along each axis."""
        return round(self.log_mass.shape[1] ** (1 / self.axes.low.shape[1]))

    @property
    def middle(self) -> np.ndarray:
        return self.axes.middle

    @classmethod
    def joined(cls, parts: Sequence[Grid]) -> Grid:
        axes = zip(*(vars(grid.axes).values() for grid in parts), strict=True)
        log_mass = np.concatenate([grid.log_mass for grid in parts])
        return cls(
            Axes(*map(np.concatenate, axes)), Normals.joined([grid.normals for grid in parts]), log_mass
        )

    @classmethod
    def found(cls, density: Density, structure: Structure, row: np.ndarray, start: np.ndarray) -> Grid | None:
        return _lay(density, structure, row, _cold_start(structure, start), 1, is_cold=True)[1]

    def laid(
        self, density: Density, structure: Structure, rows: np.ndarray, seeds: np.ndarray, effort: int
    ) -> tuple[np.ndarray, Grid | None]:
        return _lay(density, structure, rows, self[np.zeros_like(rows)], effort)

    def normals_at(self, nodes: np.ndarray) -> Normals:
        """On the grid of nodes[row, scale, node], with the rows and nodes on one axis."""
        own = np.broadcast_to(np.linspace(0, 1, self.count), (*nodes.shape[:2], self.count))
        weights = cubic_weights(self.axes.places(nodes), own)
        total = len(nodes) * nodes.shape[2] ** nodes.shape[1]
        moved = [along_axes(weights, a).reshape(total, *a.shape[2:]) for a in self.normals.arrays]
        return Normals(*moved).on_scale(np.exp)

    def normals_near(self, scales: np.ndarray) -> Normals:
        return self.normals_at(scales[:, :, None])

    def spanning(self, others: Grid) -> Grid:
        axes = others.axes.union()
        normals = self.normals_at(axes.nodes(self.count)).on_scale(np.log)
        return Grid(axes, normals.by_row(1), np.zeros_like(self.log_mass))

    def ends(self) -> Ends:
        values = np.stack([self.axes.low, self.axes.high], axis=2)
        return Ends(values, self.profiles()[..., [0, -1]], self.log_mass.max(axis=1))

    def drawings(self) -> list[Drawing]:
        return cells.drawings(self.axes, self.count, self.log_mass)

    def refitted(self, scales: np.ndarray, weights: np.ndarray, coming: Round) -> Grid:
        return self

    def profiles(self) -> np.ndarray:
        """How far each scale's own log density is below its peak, as [row, scale, node]."""
        nodes = self.axes.nodes(self.count)
        rows, scales, count = nodes.shape
        log_widths = np.log(np.gradient(nodes, axis=2))
        masses = (self.log_mass + all_nodes(log_widths).sum(axis=2)).reshape(rows, *[count] * scales)
        others = [tuple(1 + axis for axis in range(scales) if axis != scale) for scale in range(scales)]
        logs = np.stack([logsumexp(masses, axis=own) for own in others], axis=1) - log_widths
        return np.minimum(logs.max(axis=2, keepdims=True) - logs, 1e6)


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
    grid = Grid(axes, normals.on_scale(np.log).by_row(len(rows)), log_mass.reshape(shape))
    return grid, settled.reshape(shape)


def _cold_start(structure: Structure, start: np.ndarray) -> Grid:
    """A wide grid about start[row], for when nothing is known of the posterior."""
    middle = start[:, structure.scales]
    nodes = 4 ** len(structure.scales)
    normals = Normals.about(np.repeat(start, nodes, axis=0), structure, 0.1).on_scale(np.log)
    axes = Axes(middle - 3, middle, middle + 3, np.full(middle.shape, 3.0))
    return Grid(axes, normals.by_row(len(start)), np.zeros((len(start), nodes)))


@np.errstate(all="ignore")
def _lay(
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
