"""A grid of normals as a proposal: scales from their own density, and the rest from the normal there."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import gammaincinv, ndtri
from scipy.stats import qmc

from misspec.inference.samplers.importance import Round, log_t
from misspec.inference.samplers.nested.grid import Grid, along_axes, cubic_weights
from misspec.inference.samplers.nested.structure import Structure

_CELLS = {1: 192, 2: 48, 3: 24}  # along each axis, by the number of scales
_FLATTENING = 0.9  # the power of the scales' density that is proposed, which fattens its tails
_FLOOR = 25.0  # below the peak of the log density, where deeper values would only make the cubic ring
_SKEW_REACH = 2.5  # in SDs, beyond which the skewing map is straight
_TABLE_CELLS = 2**22
_TABLE_STEPS = 1024


@dataclass
class _Standard:
    """Uniforms for the scales, and standard t points for the rest, with their log density."""

    uniform: np.ndarray
    points: np.ndarray
    log_density: np.ndarray

    @classmethod
    def of(cls, uniform: np.ndarray, structure: Structure, freedom: int) -> "_Standard":
        """From uniforms with a column for each coordinate and two more. The first columns matter most."""
        scales, shared, effects = len(structure.scales), len(structure.shared), structure.blocks.size
        points = np.zeros((len(uniform), scales + shared + effects))
        log_density = np.zeros(len(uniform))
        columns = np.split(uniform[:, scales:], [shared + 1], axis=1)
        # Heavy tails for many effects at once would leave few points where the mass is.
        freedoms = freedom + shared, freedom * (1 + effects // 2)
        for where, own, nu in zip(
            (structure.shared, structure.blocks.ravel()), columns, freedoms, strict=True
        ):
            drawn = ndtri(own[:, 1:]) * np.sqrt(nu / (2 * gammaincinv(nu / 2, own[:, :1])))
            points[:, where] = drawn
            log_density += log_t(np.vecdot(drawn, drawn), len(where), nu)
        return cls(uniform[:, :scales], points, log_density)


@lru_cache(maxsize=32)
def _sobol(structure: Structure, count: int, freedom: int, scramble: int) -> _Standard:
    """Making these costs more than a fit, so a replicate takes one scramble and gives it its own signs."""
    columns = len(structure.scales) + len(structure.inner) + 2
    return _Standard.of(qmc.Sobol(columns, rng=scramble).random(count) + 2.0**-31, structure, freedom)


@lru_cache(maxsize=8)
def _even_weights(count: int) -> np.ndarray:
    """Interpolation weights for evenly spaced nodes, at many places between 0 and 1."""
    return cubic_weights(np.linspace(0, 1, _TABLE_STEPS + 1), np.linspace(0, 1, count))


def _draw_scales(edges: np.ndarray, masses: np.ndarray, uniform: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Scales from a density that is flat in each cell, one axis given those before it, and their log density."""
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


def _skewed(standard: np.ndarray, skew: np.ndarray) -> np.ndarray:
    """Bend z to z + a (z² - 1), in place, and give the log of the Jacobian. `skew` is used up."""
    clipped = np.clip(standard, -_SKEW_REACH, _SKEW_REACH)
    slope = skew * clipped
    standard += slope * (2 * standard - clipped) - skew
    slope *= 2
    slope += 1
    # Each slope is near 1, so a few logs of products do for very many logs.
    return sum(np.log(slope[:, i : i + 256].prod(axis=1)) for i in range(0, slope.shape[1], 256))


@dataclass
class GridProposal:
    structure: Structure
    grid: Grid

    def __getitem__(self, rows: np.ndarray | slice) -> "GridProposal":
        return GridProposal(self.structure, self.grid[rows])

    @classmethod
    def joined(cls, parts: Sequence["GridProposal"]) -> "GridProposal":
        return cls(parts[0].structure, Grid.joined([part.grid for part in parts]))

    def refitted(self, points: np.ndarray, weights: np.ndarray, last: Round, coming: Round) -> "GridProposal":
        return self

    def _cells(self) -> tuple[np.ndarray, np.ndarray]:
        """edges[row, scale, edge], and the mass to propose in each cell of the grid that they make."""
        grid, scales = self.grid, len(self.structure.scales)
        edges = grid.axes.nodes(_CELLS[scales] + 1)
        weights = cubic_weights((edges[..., 1:] + edges[..., :-1]) / 2, grid.axes.nodes(grid.count))
        heights = np.maximum(grid.log_mass - grid.log_mass.max(axis=1, keepdims=True), -_FLOOR)
        masses = np.exp(_FLATTENING * np.clip(along_axes(weights, heights)[..., 0], -_FLOOR / 2, 1))
        widths = np.diff(edges)[..., None] * np.eye(_CELLS[scales])
        return edges, along_axes(widths, masses)[..., 0]

    def _place(
        self,
        row: int,
        edges: np.ndarray,
        masses: np.ndarray,
        standard: _Standard,
        signs: np.ndarray,
        points: np.ndarray,
    ) -> np.ndarray:
        """Fill `points` for one row, and give the proposal's log density at them."""
        structure, normals = self.structure, self.grid.normals[row]
        scales, log_density = _draw_scales(edges, masses, standard.uniform)
        steps = np.rint(self.grid.axes[row].places(scales) * _TABLE_STEPS).astype(int)
        weights, *others = _even_weights(self.grid.count)[steps]
        for other in others:
            weights = (weights[:, :, None] * other[:, None]).reshape(len(weights), -1)

        nodes, dimension = weights.shape[1], points.shape[1]
        shared, blocks = structure.shared, structure.blocks
        linear = np.zeros((1 + len(shared), nodes, dimension))
        linear[0][:, shared] = normals.shared_mean
        linear[0][:, blocks] = normals.effect_mean
        linear[1:, :, shared] = np.moveaxis(np.tril(normals.root, -1), 2, 0)
        linear[1:, :, blocks] = np.moveaxis(normals.pull, 3, 0)
        log_sd, skew = np.zeros((2, nodes, dimension))
        log_sd[:, shared] = np.diagonal(normals.root, axis1=1, axis2=2)
        log_sd[:, blocks] = np.diagonal(normals.spread, axis1=2, axis2=3)
        skew[:, blocks] = normals.skew

        z = standard.points * signs
        features = np.column_stack([np.ones(len(z)), z[:, shared]])[:, :, None] * weights[:, None]
        np.matmul(features.reshape(len(z), -1), linear.reshape(-1, dimension), out=points)
        if np.sum(normals.skew**2, axis=(1, 2)).max() > 1e-3:
            log_density -= _skewed(z, np.clip(weights @ skew, -0.17, 0.17))
        for later, earlier in zip(*np.tril_indices(blocks.shape[1], -1), strict=True):
            points[:, blocks[:, later]] += (weights @ normals.spread[:, :, later, earlier]) * z[
                :, blocks[:, earlier]
            ]
        z *= np.exp(weights @ log_sd)
        points += z
        points[:, structure.scales] = scales.T
        return standard.log_density + log_density - weights @ log_sd.sum(axis=1)

    def points(self, seeds: np.ndarray, attempt: Round) -> tuple[np.ndarray, np.ndarray]:
        """Points for each row, and the proposal's log density at them, up to a constant."""
        dimension = len(self.structure.scales) + len(self.structure.inner)
        scrambles = int(np.clip(_TABLE_CELLS // (attempt.points * dimension), 1, 8))
        points = np.empty((len(seeds), attempt.points, dimension))
        log_density = np.empty(points.shape[:2])
        for row, (seed, edges, masses) in enumerate(zip(seeds.tolist(), *self._cells(), strict=True)):
            rng = np.random.default_rng(seed)
            standard = _sobol(self.structure, attempt.points, attempt.freedom, seed % scrambles)
            shifted = (standard.uniform + rng.random(standard.uniform.shape[1])) % 1
            own = _Standard(shifted, standard.points, standard.log_density)
            log_density[row] = self._place(
                row, edges, masses, own, rng.choice([-1.0, 1.0], dimension), points[row]
            )
        return points, log_density

    def random_points(
        self, rng: np.random.Generator, count: int, freedom: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Independent points for the only row, with their log density."""
        dimension = len(self.structure.scales) + len(self.structure.inner)
        standard = _Standard.of(rng.random((count, dimension + 2)), self.structure, freedom)
        (edges,), (masses,) = self._cells()
        points = np.empty((count, dimension))
        return points, self._place(0, edges, masses, standard, np.ones(dimension), points)
