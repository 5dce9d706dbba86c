"""What all Markov chain samplers share: diagnosing the chains, and running longer when they fall short."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from misspec.errors import check_count, check_number
from misspec.inference.clock import compiling
from misspec.inference.isolation import take_in_hand
from misspec.inference.posterior.draws import Chained, Draws
from misspec.inference.problem import Problem
from misspec.inference.samplers.modes import find_modes

LARGEST_RHAT = 1.01
_MOST_LENGTHENING = 16
_MOST_EFFORT = 64
_HOPELESS_DIVERGENCES = 0.02  # a share that smaller steps will not bring to zero
_CHUNK_CELLS = 2**23


@dataclass
class Chains:
    """points[row, chain, draw, parameter], and stats[row, chain, draw] such as `diverging` or `accepted`."""

    points: np.ndarray
    stats: dict[str, np.ndarray] = field(default_factory=dict)

    def of_row(self, row: int, _: np.random.Generator) -> Chained:
        return self.points[row], {name: values[row] for name, values in self.stats.items()}


@np.errstate(all="ignore")
def diagnose(chains: Chains, discrete: bool = False) -> dict[str, np.ndarray]:
    """The worst ESS (bulk or tail), R-hat and lag-one autocorrelation over each row's parameters."""
    with compiling():  # it takes a second to import, and most studies run no chains
        from arviz_stats.base import array_stats

    series = np.moveaxis(chains.points, 3, 1)
    ess = array_stats.ess(series, method="bulk")
    if not discrete:  # the 5% tail of a 0/1 variable is not defined
        ess = np.minimum(ess, array_stats.ess(series, method="tail", prob=(0.05, 0.95)))
    rhat = array_stats.rhat(series)
    # A discrete variable may rightly never move. A continuous one that never moves is stuck.
    still = np.ptp(series, axis=(2, 3)) == 0
    certain = still & (series[:, :, 0, 0] % 1 == 0) & discrete
    centred = series - series.mean(axis=3, keepdims=True)
    products = np.vecdot(centred[..., 1:], centred[..., :-1]).sum(axis=2)
    lagged = products / np.vecdot(centred, centred).sum(axis=2)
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
        check_count("A sampler's chains", self.chains, 2, 1000)
        check_count("A sampler's draws", self.draws, 10, 10**8)
        check_count("A sampler's tune", self.tune, 0, 10**8)
        check_number("A sampler's min_ess", self.min_ess, 0, 10**8)

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def run(self, problem: Problem, rows: np.ndarray, draws: int, careful: bool) -> Chains:
        """Run `chains` chains for each row. `careful` marks a second attempt."""

    def rows_at_once(self, problem: Problem, draws: int) -> int:
        return max(1, _CHUNK_CELLS // (self.chains * draws * (problem.dimension + 2)))

    def sample(self, problem: Problem) -> Iterator[Draws]:
        several = _has_several_modes(problem) if self.check_modes else np.zeros(len(problem), bool)
        effort = min(problem.effort, _MOST_EFFORT)
        scaled = replace(self, min_ess=self.min_ess * effort)
        yield from scaled._attempt(problem, problem.rows, self.draws * effort, several, careful=False)

    def _reasons(self, columns: dict[str, np.ndarray], several: np.ndarray) -> np.ndarray:
        faults = {
            "the posterior has several modes": several,
            "NUTS diverged": columns.get("divergences", np.zeros(len(several))) > 0,
            f"R-hat is above {LARGEST_RHAT}": ~(columns["rhat"] <= LARGEST_RHAT),
            f"the ESS is below {self.min_ess:g}": ~(columns["ess"] >= self.min_ess),
        }
        return np.select(list(faults.values()), list(faults), "")

    def _lengthening(self, columns: dict[str, np.ndarray], draws: int) -> np.ndarray:
        """How many times as long a second attempt should be, or 0 where it looks hopeless."""
        needed = np.maximum(1.5 * self.min_ess / np.maximum(np.nan_to_num(columns["ess"]), 1), 1.5)
        is_smooth = columns.get("divergences", 0) <= _HOPELESS_DIVERGENCES * self.chains * draws
        return np.where(is_smooth & (needed <= _MOST_LENGTHENING), 2 ** np.ceil(np.log2(needed)), 0)

    def _attempt(
        self, problem: Problem, rows: np.ndarray, draws: int, several: np.ndarray, careful: bool
    ) -> Iterator[Draws]:
        step = self.rows_at_once(problem, draws)
        again: dict[int, list[int]] = {}
        for first in range(0, len(rows), step):
            chunk = rows[first : first + step]
            take_in_hand(problem.ids[chunk])
            chains = self.run(problem, chunk, draws, careful)
            columns = diagnose(chains, problem.density.discrete)
            reason = self._reasons(columns, several[chunk])
            factors = self._lengthening(columns, draws)
            retry = (reason != "") & (factors > 0) & ~several[chunk] & (not careful)
            for row, factor in zip(chunk[retry], factors[retry], strict=True):
                again.setdefault(int(factor), []).append(row)
            if not retry.all():
                points = chains.points.reshape(len(chunk), -1, problem.dimension)
                found = Draws(problem, chunk, points, redraw=chains.of_row, refinable=True)
                yield found.with_outputs(sampler=self.name, reason=reason, **columns).take(~retry)
        for factor, retried in again.items():
            yield from self._attempt(problem, np.array(retried), draws * factor, several, careful=True)


def _has_several_modes(problem: Problem) -> np.ndarray:
    peaks = find_modes(problem.density, problem.pilot)
    heaviest = np.full(len(problem), -np.inf)
    np.maximum.at(heaviest, peaks.rows, peaks.log_mass)
    return np.bincount(peaks.rows, peaks.log_mass > heaviest[peaks.rows] - 10, len(problem)) > 1


def starting_points(problem: Problem, row: int, rng: np.random.Generator, count: int) -> np.ndarray:
    """The initial point, jittered for each chain as far as the support allows."""
    jitter = rng.uniform(-1, 1, (count, problem.dimension)) * ~problem.density.graph.is_discrete
    for _ in range(12):
        points = problem.start[row] + jitter
        outside = ~(problem.logp(points[None], np.array([row]))[0] > -1e12)
        if not outside.any():
            return points
        jitter[outside] *= -0.4
    raise ValueError("the log density is not finite at the initial point")
