"""A layout of normals as a proposal: scales from their own density, and the rest from the normal there."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
from scipy.special import gammaincinv, ndtr, ndtri, stdtrit
from scipy.stats import qmc

from misspec.inference.cache import Cache
from misspec.inference.samplers.importance import Round, log_t
from misspec.inference.samplers.nested.layout import Drawing, Layout
from misspec.inference.samplers.nested.normals import diagonal
from misspec.inference.samplers.nested.structure import Structure

_SKEW_REACH = 2.5  # in SDs, beyond which the skewing map is straight
EVEN_COLUMNS = 32
"""How many of a Sobol sequence are even in pairs. The others are only as good as a Latin hypercube."""
_TABLE_CELLS = 2**22
_LARGEST_SKEW = 0.17  # which keeps the skewing map increasing
_NEGLIGIBLE = 1e-3  # summed squared skew


@dataclass
class _Standard:
    """Uniforms for the scales, and standard t points for the rest, with their log density."""

    uniform: np.ndarray
    points: np.ndarray
    log_density: np.ndarray

    @classmethod
    def of(cls, structure: Structure, freedom: int, uniform: np.ndarray, effects: np.ndarray) -> "_Standard":
        """From uniforms for the scales, the shared coordinates and their radius, and from the effects' t."""
        scales, shared = len(structure.scales), len(structure.shared)
        radius = np.sqrt(freedom / (2 * gammaincinv(freedom / 2, uniform[:, -1:])))
        drawn = ndtri(uniform[:, scales:-1]) * radius
        own = _effect_freedom(structure, freedom)
        points = np.zeros((len(uniform), structure.dimension))
        points[:, structure.shared] = drawn
        points[:, structure.blocks.ravel()] = effects * np.sqrt((own - 2) / own)
        log_density = log_t(np.vecdot(drawn, drawn), shared, freedom) + log_t(effects**2, 1, own).sum(axis=1)
        return cls(uniform[:, :scales], points, log_density)

    def shifted(self, rng: np.random.Generator) -> "_Standard":
        """A copy with its own shift of the uniforms, and its own sign for each coordinate."""
        uniform = (self.uniform + rng.random(self.uniform.shape[1])) % 1
        signs = np.where(rng.random(self.points.shape[1]) < 0.5, -1.0, 1.0)
        return _Standard(uniform, self.points * signs, self.log_density)


def _effect_freedom(structure: Structure, freedom: int) -> float:
    """Heavy tails for many effects at once would leave few points where the mass is."""
    return max(4.0, freedom**2 / 25 * np.sqrt(structure.blocks.size))


@lru_cache(maxsize=12)
def _scrambles(key: Hashable, count: int, freedom: int) -> Cache:
    """Making points costs more than a fit, so a replicate takes one scramble and gives it its own signs."""
    return Cache()


def _quasi_random(structure: Structure, count: int, freedom: int, scramble: int) -> _Standard:
    rng = np.random.default_rng(scramble)
    leading = len(structure.scales) + len(structure.shared) + 1
    uniform = qmc.Sobol(leading + structure.blocks.size, rng=rng).random(count) + 2.0**-31
    # Far columns of a Sobol sequence all but repeat earlier ones, which would tie an effect to its mean.
    uniform[:, EVEN_COLUMNS:] = rng.permuted(uniform[:, EVEN_COLUMNS:], axis=0)
    # A table of quantiles spares millions of slow inversions.
    scores = np.linspace(-6.5, 6.5, 2001)
    quantiles = stdtrit(_effect_freedom(structure, freedom), ndtr(scores))
    effects = np.interp(ndtri(uniform[:, leading:]), scores, quantiles)
    return _Standard.of(structure, freedom, uniform[:, :leading], effects)


def _skewed(standard: np.ndarray, skew: np.ndarray) -> np.ndarray:
    """Bend z to z + a (z² - 1), in place, and give the log of the Jacobian. `skew` is used up."""
    clipped = np.clip(standard, -_SKEW_REACH, _SKEW_REACH)
    slope = skew * clipped
    standard += slope * (2 * standard - clipped) - skew
    slope *= 2
    slope += 1
    # Each slope is near 1, so a few logs of products do for very many logs.
    return np.log(np.multiply.reduceat(slope, np.arange(0, slope.shape[1], 256), axis=1)).sum(axis=1)


def _combined(weights: np.ndarray, factors: np.ndarray, values: np.ndarray) -> np.ndarray:
    """values[node, term, coordinate] summed under weights[point, node] and factors[point, term]."""
    nodes, terms, dimension = values.shape
    # Either order is the same arithmetic, so take the one with the smaller table on the way.
    if nodes > dimension:
        return np.vecmat(factors, (weights @ values.reshape(nodes, -1)).reshape(-1, terms, dimension))
    return (weights[:, :, None] * factors[:, None]).reshape(len(weights), -1) @ values.reshape(-1, dimension)


@dataclass
class NestedProposal:
    structure: Structure
    layout: Layout

    def __getitem__(self, rows: np.ndarray | slice) -> "NestedProposal":
        return NestedProposal(self.structure, self.layout[rows])

    @classmethod
    def joined(cls, parts: Sequence["NestedProposal"]) -> "NestedProposal":
        return cls(parts[0].structure, parts[0].layout.joined([part.layout for part in parts]))

    def refitted(
        self, points: np.ndarray, weights: np.ndarray, last: Round, coming: Round
    ) -> "NestedProposal":
        return NestedProposal(
            self.structure, self.layout.refitted(points[..., self.structure.scales], weights, coming)
        )

    def _by_coordinate(self, shared: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """Values for each node's shared coordinates and effects, as [node, coordinate of the point, ...]."""
        joined = np.zeros((len(shared), self.structure.dimension, *shared.shape[2:]))
        joined[:, self.structure.shared] = shared
        joined[:, self.structure.blocks] = effects
        return joined

    def _place(self, row: int, drawing: Drawing, standard: _Standard, points: np.ndarray) -> np.ndarray:
        """Fill `points` for one row, and give the proposal's log density at them. `standard` is used up."""
        shared, blocks, normals = self.structure.shared, self.structure.blocks, self.layout.normals[row]
        scales, log_density, weights = drawing(standard.uniform)
        z = standard.points

        skew = self._by_coordinate(normals.shared_skew, normals.skew)
        if np.sum(skew**2, axis=1).max() > _NEGLIGIBLE:
            log_density -= _skewed(z, np.clip(weights @ skew, -_LARGEST_SKEW, _LARGEST_SKEW))

        mean = self._by_coordinate(normals.shared_mean, normals.effect_mean)
        pull = self._by_coordinate(np.tril(normals.root, -1), normals.pull)
        linear = np.concatenate([mean[:, None], pull.mT], axis=1)
        points[:] = _combined(weights, np.column_stack([np.ones(len(z)), z[:, shared]]), linear)

        widening = np.clip(np.vecdot(weights @ normals.fan, z[:, shared]), -1, 1)
        for later, earlier in zip(*np.tril_indices(blocks.shape[1], -1), strict=True):
            within = (weights @ normals.spread[:, :, later, earlier]) * np.exp(widening)[:, None]
            points[:, blocks[:, later]] += within * z[:, blocks[:, earlier]]

        log_sds = self._by_coordinate(diagonal(normals.root), diagonal(normals.spread))
        is_effect = self._by_coordinate(np.zeros((1, len(shared))), np.ones(blocks.shape))
        widths, log_sds = np.column_stack([weights, widening]), np.vstack([log_sds, is_effect])
        # NumPy vectorises exp only in single precision, which is ample for a width.
        z *= np.exp((widths @ log_sds).astype(np.float32))
        points += z
        points[:, self.structure.scales] = scales.T
        return standard.log_density + log_density - widths @ log_sds.sum(axis=1)

    def points(self, seeds: np.ndarray, attempt: Round) -> tuple[np.ndarray, np.ndarray]:
        """Points for each row, and the proposal's log density at them, up to a constant."""
        dimension = self.structure.dimension
        scrambles = int(np.clip(_TABLE_CELLS // (attempt.points * dimension), 1, 8))
        made = _scrambles(self.structure.key, attempt.points, attempt.freedom)
        make = partial(_quasi_random, self.structure, attempt.points, attempt.freedom)
        points = np.empty((len(seeds), attempt.points, dimension))
        log_density = np.empty(points.shape[:2])
        for row, (seed, drawing) in enumerate(zip(seeds.tolist(), self.layout.drawings(), strict=True)):
            standard = made.once(seed % scrambles, partial(make, seed % scrambles))
            log_density[row] = self._place(
                row, drawing, standard.shifted(np.random.default_rng(seed)), points[row]
            )
        return points, log_density

    def random_points(
        self, rng: np.random.Generator, count: int, freedom: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Independent points for the only row, with their log density."""
        dimension, size = self.structure.dimension, self.structure.blocks.size
        effects = rng.standard_t(_effect_freedom(self.structure, freedom), (count, size))
        standard = _Standard.of(self.structure, freedom, rng.random((count, dimension - size + 1)), effects)
        points = np.empty((count, dimension))
        return points, self._place(0, self.layout.drawings()[0], standard, points)
