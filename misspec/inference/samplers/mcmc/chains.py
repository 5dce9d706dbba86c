"""What all Markov chain samplers share: diagnosing the chains, and running longer when they fall short."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from arviz_stats.base import array_stats

from misspec.errors import InputError
from misspec.inference.problem import Draws, Problem
from misspec.inference.samplers.modes import MOST_PARAMETERS, find_modes

LARGEST_RHAT = 1.01
_MOST_LENGTHENING = 16
_HOPELESS_DIVERGENCES = 0.02  # a share that smaller steps will not bring to zero
_CHUNK_CELLS = 2**23


@dataclass
class Chains:
    """points[row, chain, draw, parameter], and stats[row, chain, draw] such as `diverging` or `accepted`."""

    points: np.ndarray
    stats: dict[str, np.ndarray] = field(default_factory=dict)

    def of_row(self, row: int, _: np.random.Generator) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        return self.points[row], {name: values[row] for name, values in self.stats.items()}


@np.errstate(all="ignore")
def diagnose(chains: Chains, discrete: bool = False) -> dict[str, np.ndarray]:
    """The worst ESS (bulk or tail), R-hat and lag-one autocorrelation over each row's parameters."""
    series = np.moveaxis(chains.points, 3, 1)
    ess = array_stats.ess(series, method="bulk")
    if not discrete:  # the 5% tail of a 0/1 variable is not defined
        ess = np.minimum(ess, array_stats.ess(series, method="tail", prob=(0.05, 0.95)))
    rhat = array_stats.rhat(series)
    # A discrete variable may rightly never move. A continuous one that never moves is stuck.
    still = np.ptp(series, axis=(2, 3)) == 0
    certain = still & (series[:, :, 0, 0] % 1 == 0) & discrete
    centred = series - series.mean(axis=3, keepdims=True)
    lagged = np.vecdot(centred[..., 1:], centred[..., :-1]).sum(axis=2) / np.vecdot(centred, centred).sum(
        axis=2
    )
    columns = {
        "ess": np.where(certain, np.inf, np.where(still, 0, ess)).min(axis=1),
        "rhat": np.fmax.reduce(np.where(certain, 1, rhat), axis=1),
        "autocorrelation": np.fmax.reduce(lagged, axis=1),
    }
    if "accepted" in chains.stats:
        columns["acceptance"] = chains.stats["accepted"].mean(axis=(1, 2))
    if "diverging" in chains.stats:
        columns["divergences"] = chains.stats["diverging"].sum(axis=(1, 2))
    return columns


@dataclass(frozen=True, kw_only=True)
class ChainSampler(ABC):
    """A fit passes with `min_ess`, R-hat at most 1.01, no divergences and one mode.

    Chains that fall short are run once more, longer and with more care, unless that looks hopeless.
    """

    draws: int = 1000
    tune: int = 1000
    chains: int = 4
    min_ess: float = 400
    check_modes: bool = True

    def __post_init__(self) -> None:
        if self.chains < 2 or self.draws < 10 or self.tune < 0:
            raise InputError("A sampler needs at least 2 chains of 10 draws to be checked, and tune >= 0.")

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def run(self, problem: Problem, rows: np.ndarray, draws: int, careful: bool) -> Chains:
        """Run `chains` chains for each row. `careful` marks a second attempt."""

    def rows_at_once(self, problem: Problem, draws: int) -> int:
        return max(1, _CHUNK_CELLS // (self.chains * draws * (problem.dimension + 2)))

    def starting_points(self, problem: Problem, row: int, rng: np.random.Generator) -> np.ndarray:
        """The initial point, jittered for each chain as far as the support allows."""
        graph = problem.template.graph
        continuous = np.concatenate(
            [np.full(p.size, p.dtype.kind == "f") for p in graph.split(problem.start[row])]
        )
        jitter = rng.uniform(-1, 1, (self.chains, problem.dimension)) * continuous
        for _ in range(12):
            outside = ~(problem.logp((problem.start[row] + jitter)[None], np.array([row]))[0] > -1e12)
            if not outside.any():
                return problem.start[row] + jitter
            jitter[outside] *= -0.4
        raise ValueError("the log density is not finite at the initial point")

    def sample(self, problem: Problem) -> Iterator[Draws]:
        several = np.zeros(len(problem), bool)
        if self.check_modes and not problem.template.graph.discrete and problem.dimension <= MOST_PARAMETERS:
            peaks = find_modes(problem)
            heaviest = np.full(len(problem), -np.inf)
            np.maximum.at(heaviest, peaks.rows, peaks.log_mass)
            several = np.bincount(peaks.rows, peaks.log_mass > heaviest[peaks.rows] - 10, len(problem)) > 1
        yield from self._attempt(problem, problem.rows, self.draws, several, careful=False)

    def _attempt(
        self, problem: Problem, rows: np.ndarray, draws: int, several: np.ndarray, careful: bool
    ) -> Iterator[Draws]:
        step = self.rows_at_once(problem, draws)
        again: dict[int, list[int]] = {}
        for first in range(0, len(rows), step):
            chunk = rows[first : first + step]
            chains = self.run(problem, chunk, draws, careful)
            columns = diagnose(chains, problem.template.graph.discrete)
            divergences = columns.get("divergences", np.zeros(len(chunk)))
            reason = np.select(
                [
                    several[chunk],
                    divergences > 0,
                    ~(columns["rhat"] <= LARGEST_RHAT),
                    ~(columns["ess"] >= self.min_ess),
                ],
                [
                    "the posterior has several modes",
                    "NUTS diverged",
                    "R-hat is above 1.01",
                    f"the ESS is below {self.min_ess:g}",
                ],
                "",
            )
            needed = np.maximum(1.5 * self.min_ess / np.maximum(np.nan_to_num(columns["ess"]), 1), 1.5)
            hopeful = (needed <= _MOST_LENGTHENING) & (
                divergences <= _HOPELESS_DIVERGENCES * self.chains * draws
            )
            retry = (reason != "") & hopeful & ~several[chunk] & (not careful)
            for row, factor in zip(chunk[retry], needed[retry], strict=True):
                again.setdefault(2 ** int(np.ceil(np.log2(factor))), []).append(row)
            if not retry.all():
                found = Draws(
                    problem,
                    chunk,
                    chains.points.reshape(len(chunk), -1, problem.dimension),
                    redraw=chains.of_row,
                    sampler=self.name,
                    reason=reason,
                    **columns,
                )
                yield found.take(np.flatnonzero(~retry))
        for factor, retried in again.items():
            yield from self._attempt(problem, np.array(retried), draws * factor, several, careful=True)
