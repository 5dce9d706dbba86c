"""Our Metropolis-Hastings and Gibbs kernels in a study, with all replicates' chains moving in step."""

from dataclasses import dataclass

import numpy as np

from misspec.errors import InputError, check_positive
from misspec.inference.problem import Problem
from misspec.inference.samplers.mcmc.chains import Chains, ChainSampler, starting_points
from misspec.inference.samplers.mcmc.kernels import Kernel, OneAtATime, RandomWalk

_NOISE_BLOCK = 250


def _begin(
    sampler: ChainSampler, problem: Problem, rows: np.ndarray, careful: bool
) -> tuple[list, np.ndarray]:
    if problem.density.discrete:
        raise InputError(
            f"The {sampler.name} sampler needs continuous parameters. The default takes discrete ones."
        )
    rngs = [problem.rng(row, careful) for row in rows]
    starts = [starting_points(problem, row, rng, sampler.chains) for row, rng in zip(rows, rngs, strict=True)]
    return rngs, np.array(starts)


def _walk(kernel: Kernel, rngs: list[np.random.Generator], tune: int, draws: int) -> Chains:
    rows, chains, dimension = kernel.state.shape
    points = np.empty((rows, chains, draws, dimension))
    accepted = np.empty((rows, chains, draws))
    for count, draw in enumerate(range(-tune, draws)):
        if count % _NOISE_BLOCK == 0:
            uniforms = np.stack([rng.random((_NOISE_BLOCK, chains, dimension, 2)) for rng in rngs], axis=1)
        moved = kernel.advance(uniforms[count % _NOISE_BLOCK], tuning=draw < 0)
        if draw >= 0:
            points[:, :, draw], accepted[:, :, draw] = kernel.state, moved
    return Chains(points, {"accepted": accepted})


@dataclass(frozen=True, kw_only=True)
class MetropolisHastings(ChainSampler):
    """A random walk with a normal proposal on the natural scale.

    It is tuned unless `proposal_sd` is given.
    """

    draws: int = 2500
    proposal_sd: float | None = None
    name = "metropolis-hastings"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.proposal_sd is not None:
            check_positive("proposal_sd", self.proposal_sd)

    @np.errstate(all="ignore")
    def run(self, problem: Problem, rows: np.ndarray, draws: int, careful: bool) -> Chains:
        def natural(points: np.ndarray) -> list[np.ndarray]:
            return problem.density.evaluate("from natural", lambda graph: graph.from_natural, points, rows)

        rngs, starts = _begin(self, problem, rows, careful)
        starts = problem.density.evaluate("to natural", lambda graph: [graph.to_natural], starts, rows)[0]
        kernel = RandomWalk(lambda points: natural(points)[1], starts, self.proposal_sd)
        chains = _walk(kernel, rngs, self.tune * (1 + careful), draws)
        flat = chains.points.reshape(len(rows), -1, problem.dimension)
        chains.points = natural(flat)[0].reshape(chains.points.shape)
        return chains


@dataclass(frozen=True, kw_only=True)
class Gibbs(ChainSampler):
    """One parameter at a time: a conjugate draw where there is one, and a Metropolis update otherwise."""

    draws: int = 1500
    tune: int = 300
    name = "gibbs"

    @np.errstate(all="ignore")
    def run(self, problem: Problem, rows: np.ndarray, draws: int, careful: bool) -> Chains:
        rngs, starts = _begin(self, problem, rows, careful)
        kernel = OneAtATime(lambda points: problem.logp(points, rows), starts)
        return _walk(kernel, rngs, self.tune * (1 + careful), draws)
