"""The proposal for a posterior with clean modes: a t distribution at each, refitted round by round."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
from scipy.special import gammaincinv, logsumexp, ndtri
from scipy.stats import qmc

from misspec.analysis.posterior.weights import effective_size, normalised
from misspec.inference.samplers.importance import Round, log_t

FEW_CUTS = (0.35, 0.75, 0.95)
MANY_CUTS = (0.15, 0.4, 0.65, 0.82, 0.92, 0.97, 0.993)
_MANY_PARAMETERS = 50
_BLOCKS = 16  # a light mode gets one of this many blocks of points
_ROTATIONS = 251  # prime, so that scrambles and rotations pair up in every way


def rounds(dimension: int, modes: int) -> list[Round]:
    later = [
        Round(4096 if dimension <= 10 else 8192, 4, 2000),
        Round(8192, 4, 3000, FEW_CUTS),
        Round(16384, 4, 4000, MANY_CUTS),
        Round(32768, 4, 4000, MANY_CUTS, worthwhile=500),
        Round(131072, 4, 16000, MANY_CUTS, worthwhile=4000),
    ]
    if dimension > _MANY_PARAMETERS:  # heavy tails in so many would leave few points where the mass is
        freedom = 2 * dimension
        return [Round(8192, freedom, 3000), *(Round(2**k, freedom, 4000, worthwhile=300) for k in (14, 15))]
    if modes > 1:
        return [Round(4096, 4, 3000), Round(16384, 4, 4000), Round(32768, 4, 4000)]
    return [Round(1024, 4, 768) if dimension <= 3 else Round(2048, 10, 1536), *later]


@lru_cache(maxsize=16)
def _standard_points(count: int, dimension: int, freedom: int) -> tuple[np.ndarray, np.ndarray]:
    """Scrambles of Sobol points from a standard t, with a last column of ones, and their log densities.

    Making them costs more than a fit, so a replicate takes one scramble and turns it by its own rotation.
    """
    scrambles = range(max(2, 2**15 // count))
    uniform = np.array([qmc.Sobol(dimension + 1, rng=seed).random(count) for seed in scrambles]) + 2.0**-31
    radius = np.sqrt(freedom / (2 * gammaincinv(freedom / 2, uniform[:, :, :1])))
    points = ndtri(uniform[:, :, 1:]) * radius
    log_density = log_t(np.vecdot(points, points), dimension, freedom)
    return np.concatenate([points, np.ones_like(radius)], axis=2), log_density


@cache
def _rotations(dimension: int) -> np.ndarray:
    rotation, triangle = np.linalg.qr(
        np.random.default_rng(0).normal(size=(_ROTATIONS, dimension, dimension))
    )
    return rotation * np.sign(np.diagonal(triangle, axis1=1, axis2=2))[:, None]


@dataclass
class Mixture:
    """For each row, a mixture of t distributions: centre[row, mode, parameter] and its `factor`."""

    centre: np.ndarray
    factor: np.ndarray
    light: int = 0
    """How many of the last components seem to hold no mass. Each is still weighed, with fewer points."""

    def __getitem__(self, rows: np.ndarray | slice) -> Mixture:
        return Mixture(self.centre[rows], self.factor[rows], self.light)

    @property
    def blocks(self) -> np.ndarray:
        """Each component's number of equal blocks of points."""
        heavy = self.centre.shape[1] - self.light
        return np.repeat([(_BLOCKS - self.light) // heavy if self.light else 1, 1], [heavy, self.light])

    def log_components(self, points: np.ndarray, freedom: int) -> np.ndarray:
        logs = np.empty((*self.centre.shape[:2], points.shape[1]))
        columns = np.ascontiguousarray(points.mT)  # NumPy is slow along a short last axis
        for component, inverse in enumerate(np.linalg.inv(self.factor).swapaxes(0, 1)):
            whitened = inverse @ (columns - self.centre[:, component, :, None])
            logs[:, component] = log_t(np.einsum("rdp,rdp->rp", whitened, whitened), points.shape[2], freedom)
        return logs + (np.log(self.blocks) - np.linalg.slogdet(self.factor)[1])[:, :, None]

    def points(self, seeds: np.ndarray, attempt: Round) -> tuple[np.ndarray, np.ndarray]:
        """Points for each row, and the proposal's log density at them, up to a constant."""
        rows, modes, dimension = self.centre.shape
        counts = self.blocks * 2 ** int(np.log2(attempt.points / self.blocks.sum()))
        standard, log_density = _standard_points(
            2 ** int(np.ceil(np.log2(counts[0]))), dimension, attempt.freedom
        )
        scramble = seeds % len(standard)
        turned = self.factor @ _rotations(dimension)[seeds % _ROTATIONS][:, None]
        affine = np.concatenate([turned.mT, self.centre[:, :, None]], axis=2)
        points = np.empty((rows, counts.sum(), dimension))
        for mode, part in enumerate(np.split(points, np.cumsum(counts)[:-1], axis=1)):
            for row in range(rows):
                np.matmul(standard[scramble[row], : part.shape[1]], affine[row, mode], out=part[row])
        if modes == 1:
            return points, log_density[scramble]
        return points, np.logaddexp.reduce(self.log_components(points, attempt.freedom), axis=1)

    def random_points(
        self, rng: np.random.Generator, count: int, freedom: int
    ) -> tuple[np.ndarray, np.ndarray]:
        normal = rng.normal(size=(count, self.centre.shape[2]))
        standard = normal / np.sqrt(rng.chisquare(freedom, (count, 1)) / freedom)
        mode = rng.choice(np.repeat(np.arange(len(self.blocks)), self.blocks), count)
        points = self.centre[0, mode] + np.matvec(self.factor[0, mode], standard)
        return points, logsumexp(self.log_components(points[None], freedom), axis=1)[0]

    @classmethod
    def joined(cls, parts: Sequence[Mixture]) -> Mixture:
        centres, factors = [part.centre for part in parts], [part.factor for part in parts]
        return cls(np.concatenate(centres), np.concatenate(factors), parts[0].light)

    def sliced(self, points: np.ndarray, weights: np.ndarray, levels: tuple[float, ...]) -> Mixture:
        """A component for each slice of the weighted points, across the direction of their skew."""
        whole = Mixture(self.centre[:, :1], self.factor[:, :1])._fitted(points, weights[:, None])
        whitened = (points - whole.centre) @ np.linalg.inv(whole.factor[:, 0]).mT
        along = np.matvec(whitened, np.vecmat(weights * np.vecdot(whitened, whitened), whitened))
        cuts = np.quantile(along, levels, axis=1, weights=weights, method="inverted_cdf").T
        cuts_below = (along[:, None] > cuts[:, :, None]).sum(axis=1, keepdims=True)
        slices = cuts_below == np.arange(len(levels) + 1)[:, None]
        centre, factor = (np.repeat(part, len(levels) + 1, axis=1) for part in (whole.centre, whole.factor))
        return Mixture(centre, factor)._fitted(points, weights[:, None] * slices)

    def refitted(self, points: np.ndarray, weights: np.ndarray, last: Round, coming: Round) -> Mixture:
        if coming.cuts:
            return self.sliced(points, weights, coming.cuts)
        belonging = (
            normalised(self.log_components(points, last.freedom).mT).mT if self.centre.shape[1] > 1 else 1
        )
        return self._fitted(points, weights[:, None] * belonging)

    def _fitted(self, points: np.ndarray, shares: np.ndarray) -> Mixture:
        """Each component moved to the mean and covariance under its shares[row, component, point]."""
        total = shares.sum(axis=2, keepdims=True)
        shares = shares / np.maximum(total, 1e-300)
        # A few heavy points say little about a covariance, so the old proposal keeps a say.
        size = np.where(total[:, :, 0] > 1e-300, effective_size(shares), 0)
        trust = (size / (size + points.shape[2] + 2))[:, :, None]
        centre = trust * (shares @ points) + (1 - trust) * self.centre
        apart = points[:, None] - centre[:, :, None]
        # Working in the old proposal's coordinates keeps this well conditioned on any scale.
        apart = apart @ np.linalg.inv(self.factor).mT
        spread = (apart * shares[..., None]).mT @ apart
        blend = trust[..., None] * spread + (1 - trust[..., None]) * np.eye(points.shape[2])
        return Mixture(centre, self.factor @ np.linalg.cholesky(blend), self.light)
