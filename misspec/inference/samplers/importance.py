"""Quasi-random importance sampling from a t distribution at each mode."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, lru_cache

import numpy as np
from scipy.special import gammaincinv, logsumexp, ndtri
from scipy.stats import qmc

from misspec.analysis.posterior.draws import effective_size, normalised
from misspec.inference.posterior.draws import CHAIN_LENGTH, CHAINS, Chained, Draws, Redraw
from misspec.inference.problem import Problem

_LARGEST_WEIGHT = 0.003
_MOST_POINTS = 2**19
_CHUNK_CELLS = 2**18
_FEW_CUTS = (0.35, 0.75, 0.95)
_MANY_CUTS = (0.15, 0.4, 0.65, 0.82, 0.92, 0.97, 0.993)
_BLOCKS = 16  # a light mode gets one of this many blocks of points
_ROTATIONS = 251  # prime, so that scrambles and rotations pair up in every way


@dataclass(frozen=True)
class Round:
    """One attempt: how many points, from a t with what degrees of freedom, and the ESS that passes."""

    points: int
    freedom: int
    needed: float
    cuts: tuple[float, ...] = ()
    """Quantiles at which the last round's points are sliced into components, to follow a bend or a skew."""
    worthwhile: float = 0
    """The ESS that the last round must have reached for this one to be tried."""
    heaviest: float = _LARGEST_WEIGHT

    def times(self, effort: int) -> "Round":
        """The same round with more points, held to the same standard for each."""
        factor = min(effort, _MOST_POINTS // self.points)
        return replace(
            self,
            points=self.points * factor,
            needed=self.needed * factor,
            worthwhile=self.worthwhile * factor,
            heaviest=self.heaviest / np.sqrt(factor),
        )


def rounds(dimension: int, modes: int) -> list[Round]:
    later = [
        Round(4096 if dimension <= 10 else 8192, 4, 2000),
        Round(8192, 4, 3000, _FEW_CUTS),
        Round(16384, 4, 4000, _MANY_CUTS),
        Round(32768, 4, 4000, _MANY_CUTS, worthwhile=500),
        Round(131072, 4, 16000, _MANY_CUTS, worthwhile=4000),
    ]
    if modes > 1:
        return [Round(4096, 4, 3000), Round(16384, 4, 4000), Round(32768, 4, 4000)]
    return [Round(1024, 4, 768) if dimension <= 3 else Round(2048, 10, 1536), *later]


def _log_t(squared_distance: np.ndarray, dimension: int, freedom: int) -> np.ndarray:
    return -(freedom + dimension) / 2 * np.log1p(squared_distance / freedom)


@lru_cache(maxsize=16)
def _standard_points(count: int, dimension: int, freedom: int) -> tuple[np.ndarray, np.ndarray]:
    """Scrambles of Sobol points from a standard t, with a last column of ones, and their log densities.

    Making them costs more than a fit, so a replicate takes one scramble and turns it by its own rotation.
    """
    scrambles = range(max(2, 2**15 // count))
    uniform = np.array([qmc.Sobol(dimension + 1, rng=seed).random(count) for seed in scrambles]) + 2.0**-31
    radius = np.sqrt(freedom / (2 * gammaincinv(freedom / 2, uniform[:, :, :1])))
    points = ndtri(uniform[:, :, 1:]) * radius
    log_density = _log_t(np.vecdot(points, points), dimension, freedom)
    return np.concatenate([points, np.ones_like(radius)], axis=2), log_density


@cache
def _rotations(dimension: int) -> np.ndarray:
    rotation, triangle = np.linalg.qr(
        np.random.default_rng(0).normal(size=(_ROTATIONS, dimension, dimension))
    )
    return rotation * np.sign(np.diagonal(triangle, axis1=1, axis2=2))[:, None]


@dataclass
class Proposal:
    """For each row, a mixture of t distributions: centre[row, mode, parameter] and its `factor`."""

    centre: np.ndarray
    factor: np.ndarray
    light: int = 0
    """How many of the last components seem to hold no mass. Each is still weighed, with fewer points."""

    def __getitem__(self, rows: np.ndarray | slice) -> "Proposal":
        return Proposal(self.centre[rows], self.factor[rows], self.light)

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
            logs[:, component] = _log_t(
                np.einsum("rdp,rdp->rp", whitened, whitened), points.shape[2], freedom
            )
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

    def sliced(self, points: np.ndarray, weights: np.ndarray, levels: tuple[float, ...]) -> "Proposal":
        """A component for each slice of the weighted points, across the direction of their skew."""
        whole = Proposal(self.centre[:, :1], self.factor[:, :1])._fitted(points, weights[:, None])
        whitened = (points - whole.centre) @ np.linalg.inv(whole.factor[:, 0]).mT
        along = np.matvec(whitened, np.vecmat(weights * np.vecdot(whitened, whitened), whitened))
        cuts = np.quantile(along, levels, axis=1, weights=weights, method="inverted_cdf").T
        cuts_below = (along[:, None] > cuts[:, :, None]).sum(axis=1, keepdims=True)
        slices = cuts_below == np.arange(len(levels) + 1)[:, None]
        centre, factor = (np.repeat(part, len(levels) + 1, axis=1) for part in (whole.centre, whole.factor))
        return Proposal(centre, factor)._fitted(points, weights[:, None] * slices)

    def refitted(self, points: np.ndarray, weights: np.ndarray, last: Round, coming: Round) -> "Proposal":
        if coming.cuts:
            return self.sliced(points, weights, coming.cuts)
        belonging = (
            normalised(self.log_components(points, last.freedom).mT).mT if self.centre.shape[1] > 1 else 1
        )
        return self._fitted(points, weights[:, None] * belonging)

    def _fitted(self, points: np.ndarray, shares: np.ndarray) -> "Proposal":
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
        return Proposal(centre, self.factor @ np.linalg.cholesky(blend), self.light)


def _independence_chains(
    problem: Problem, rows: np.ndarray, proposal: Proposal, freedom: int, ess: np.ndarray
) -> Redraw:
    """Independence Metropolis-Hastings from the same proposal, for diagnostics that need a real chain."""

    def redraw(place: int, rng: np.random.Generator) -> Chained:
        own = proposal[place : place + 1]
        thin = int(np.clip(np.ceil(1.5 / np.nan_to_num(ess[place], nan=1)), 2, 12))
        count = CHAINS * (CHAIN_LENGTH + 50) * thin
        standard = rng.normal(size=(count, problem.dimension)) / np.sqrt(
            rng.chisquare(freedom, (count, 1)) / freedom
        )
        mode = rng.choice(np.repeat(np.arange(len(own.blocks)), own.blocks), count)
        points = own.centre[0, mode] + np.matvec(own.factor[0, mode], standard)
        log_weights = problem.logp(points[None], rows[place : place + 1])[0]
        log_weights -= logsumexp(own.log_components(points[None], freedom), axis=1)[0]
        log_weights[np.isnan(log_weights)] = -np.inf
        proposed = np.arange(count).reshape(-1, CHAINS)
        states, allowance = proposed.copy(), rng.exponential(size=proposed.shape)
        for i in range(1, len(states)):
            stay = log_weights[proposed[i]] + allowance[i] <= log_weights[states[i - 1]]
            states[i, stay] = states[i - 1, stay]
        kept = slice(50 * thin, None, thin)
        return points[states[kept].T], {"accepted": (states == proposed)[kept].T}

    return redraw


def weigh(problem: Problem, rows: np.ndarray, proposal: Proposal, attempts: list[Round]) -> Iterator[Draws]:
    """Draws for each row, from the first attempt that passes. A row that none passes has a `reason`."""
    attempt, *later = attempts
    step = max(1, _CHUNK_CELLS // (attempt.points * problem.dimension))
    retries = []
    for first in range(0, len(rows), step):
        chunk, part = rows[first : first + step], proposal[first : first + step]
        with np.errstate(all="ignore"):
            points, log_density = part.points(problem.batch.seeds[chunk], attempt)
            weights = normalised(problem.logp(points, chunk) - log_density)
            ess = effective_size(weights)
            passed = (ess >= attempt.needed) & (weights.max(axis=1) <= attempt.heaviest)
            again = ~passed & (ess >= later[0].worthwhile if later else False)
            if again.any():
                retries.append(
                    (chunk[again], part[again].refitted(points[again], weights[again], attempt, later[0]))
                )
        redraw = _independence_chains(problem, chunk, part, attempt.freedom, ess / points.shape[1])
        reason = np.where(passed, "", "the importance weights stayed uneven")
        columns = {"sampler": "importance", "ess": ess, "reason": reason}
        draws = Draws(problem, chunk, points, weights, redraw, refinable=True, **columns)
        if not again.all():
            yield draws.take(~again) if again.any() else draws
    if retries:
        failed, proposals = zip(*retries, strict=True)
        joined = replace(
            proposals[0],
            centre=np.concatenate([p.centre for p in proposals]),
            factor=np.concatenate([p.factor for p in proposals]),
        )
        yield from weigh(problem, np.concatenate(failed), joined, later)
