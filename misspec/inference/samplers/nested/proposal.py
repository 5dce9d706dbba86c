"""A layout of normals as a proposal: scales from their own density, and the rest from the normal there."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import combinations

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
    def of(cls, structure: Structure, freedom: int, uniform: np.ndarray, effects: np.ndarray) -> _Standard:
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

    def shifted(self, rng: np.random.Generator) -> _Standard:
        """A copy with its own shift of the uniforms, and its own sign for each coordinate."""
        uniform = self.uniform + rng.random(self.uniform.shape[1])
        uniform -= uniform >= 1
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
        by_term = (weights @ values.reshape(nodes, terms * dimension)).reshape(len(weights), terms, dimension)
        return np.einsum("pt,ptd->pd", factors, by_term)
    products = (weights[:, :, None] * factors[:, None]).reshape(len(weights), nodes * terms)
    return products @ values.reshape(nodes * terms, dimension)


def _evenly(columns: np.ndarray) -> np.ndarray | slice:
    """Evenly spaced columns as a slice, which NumPy takes far sooner."""
    steps = np.unique(np.diff(columns))
    return slice(columns[0], columns[-1] + 1, steps[0]) if len(steps) == 1 and steps[0] > 0 else columns


@dataclass
class _Placing:
    """One row's map from standard points to its own. Arrays start with an axis for the layout's nodes."""

    structure: Structure
    drawing: Drawing
    skew: np.ndarray | None
    mean: np.ndarray
    pull: np.ndarray
    """Of each shared coordinate on all the others."""
    fan: np.ndarray
    spread: np.ndarray
    log_sds: np.ndarray
    """With a last row that marks the effects, which the fan widens."""

    def __call__(self, standard: _Standard, points: np.ndarray) -> np.ndarray:
        """Fill `points`, and give the proposal's log density at them. `standard` is used up."""
        shared, blocks = self.structure.shared, self.structure.blocks
        scales, log_density, weights = self.drawing(standard.uniform)
        z = standard.points
        if self.skew is not None:
            log_density -= _skewed(z, np.clip(weights @ self.skew, -_LARGEST_SKEW, _LARGEST_SKEW))
        np.matmul(weights, self.mean, out=points)

        # All else is as large as an SD, so single precision is ample for it, and twice as quick.
        rough, on_shared = weights.astype(np.float32), z[:, shared].astype(np.float32)
        points += _combined(rough, on_shared, self.pull)
        widening = np.clip(np.vecdot(rough @ self.fan, on_shared), -1, 1)
        for earlier, later in combinations(range(blocks.shape[1]), 2):
            within = (rough @ self.spread[:, :, later, earlier]) * np.exp(widening)[:, None]
            points[:, _evenly(blocks[:, later])] += within * z[:, _evenly(blocks[:, earlier])]
        log_widths = np.column_stack([rough, widening]) @ self.log_sds
        z *= np.exp(log_widths)
        points += z
        points[:, self.structure.scales] = scales.T
        return standard.log_density + log_density - log_widths @ np.ones(points.shape[1])


@dataclass
class NestedProposal:
    structure: Structure
    layout: Layout

    def __getitem__(self, rows: np.ndarray | slice) -> NestedProposal:
        return NestedProposal(self.structure, self.layout[rows])

    @classmethod
    def joined(cls, parts: Sequence[NestedProposal]) -> NestedProposal:
        return cls(parts[0].structure, parts[0].layout.joined([part.layout for part in parts]))

    def refitted(self, points: np.ndarray, weights: np.ndarray, last: Round, coming: Round) -> NestedProposal:
        return NestedProposal(
            self.structure, self.layout.refitted(points[..., self.structure.scales], weights, coming)
        )

    def _by_coordinate(self, shared: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """Values for the shared coordinates and the effects, as [row, node, coordinate of the point, ...]."""
        joined = np.zeros((*shared.shape[:2], self.structure.dimension, *shared.shape[3:]))
        joined[:, :, self.structure.shared] = shared
        joined[:, :, self.structure.blocks] = effects
        return joined

    def _placings(self) -> Iterator[_Placing]:
        """For each row."""
        normals = self.layout.normals
        skew = self._by_coordinate(normals.shared_skew, normals.skew)
        is_skewed = np.vecdot(skew, skew).max(axis=1) > _NEGLIGIBLE
        mean = self._by_coordinate(normals.shared_mean, normals.effect_mean)
        pull = self._by_coordinate(np.tril(normals.root, -1), normals.pull)
        own_sds = self._by_coordinate(diagonal(normals.root), diagonal(normals.spread))
        is_effect = self._by_coordinate(np.zeros_like(normals.fan[:, :1]), np.ones(1))
        log_sds = np.concatenate([own_sds, is_effect], axis=1)
        skews = (own if is_own else None for own, is_own in zip(skew, is_skewed, strict=True))
        rough = (own.astype(np.float32, "C") for own in (pull.mT, normals.fan, normals.spread, log_sds))
        return map(
            partial(_Placing, self.structure), self.layout.drawings(), skews, mean, *rough, strict=True
        )

    def points(self, seeds: np.ndarray, attempt: Round) -> tuple[np.ndarray, np.ndarray]:
        """Points for each row, and the proposal's log density at them, up to a constant."""
        dimension = self.structure.dimension
        scrambles = int(np.clip(_TABLE_CELLS // (attempt.points * dimension), 1, 8))
        made = _scrambles(self.structure.key, attempt.points, attempt.freedom)
        make = partial(_quasi_random, self.structure, attempt.points, attempt.freedom)
        points = np.empty((len(seeds), attempt.points, dimension))
        log_density = np.empty(points.shape[:2])
        for row, (seed, place) in enumerate(zip(seeds.tolist(), self._placings(), strict=True)):
            standard = made.once(seed % scrambles, partial(make, seed % scrambles))
            log_density[row] = place(standard.shifted(np.random.default_rng(seed)), points[row])
        return points, log_density

    def random_points(
        self, rng: np.random.Generator, count: int, freedom: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Independent points for the only row, with their log density."""
        dimension, size = self.structure.dimension, self.structure.blocks.size
        effects = rng.standard_t(_effect_freedom(self.structure, freedom), (count, size))
        standard = _Standard.of(self.structure, freedom, rng.random((count, dimension - size + 1)), effects)
        points = np.empty((count, dimension))
        return points, next(self._placings())(standard, points)
