"""The contract between the study loop and a sampler: a `Problem` goes in, and `Draws` come out."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from misspec.analysis.posterior.draws import WeightedDraws, resample
from misspec.analysis.posterior.marginals import Marginals
from misspec.inference.arguments import Wants, copied
from misspec.inference.compiler.graph import ModelGraph, variable_names
from misspec.inference.compiler.programs import Data, Program
from misspec.inference.compiler.template import Template
from misspec.inference.outcomes import Outcome, Posterior
from misspec.models.math.numeric import Tensor


class Sampler(Protocol):
    def sample(self, problem: "Problem") -> Iterable[Outcome]:
        """Answer each data set once, in any order and grouping, using no randomness but its own seed."""


@dataclass
class Pilot:
    """A scenario's first few data sets. Choices made on them hold for every replicate alike."""

    problems: Callable[[], Sequence["Problem"]]
    _memory: dict[Hashable, Any] = field(default_factory=dict)

    def decide[T](self, key: Hashable, rule: Callable[[Sequence["Problem"]], T]) -> T:
        if key not in self._memory:
            self._memory[key] = rule(self.problems())
        return self._memory[key]


@dataclass
class Problem:
    """One compiled model and several data sets. `rows` index those data sets throughout.

    Points are in PyMC's unconstrained space, with the shape (row, point, parameter).
    """

    template: Template
    datasets: Sequence[Data]
    seeds: np.ndarray
    positions: np.ndarray
    arguments: Sequence[Mapping[str, Any]]
    """Each data set by name, with the scenario's values and the factory's defaults."""
    pilot: Pilot
    derived: Mapping[str, Callable[..., Any]]
    factory: Callable[..., Any]
    labels: Mapping[str, Sequence[str]]

    def __len__(self) -> int:
        return len(self.datasets)

    @property
    def dimension(self) -> int:
        return self.template.graph.dimension

    @property
    def rows(self) -> np.ndarray:
        return np.arange(len(self))

    def build(self, row: int) -> Any:
        """An ordinary build of the model on one data set."""
        return self.factory(**Wants(self.factory).pick(copied(self.arguments[row])))

    def rng(self, row: int, *stream: int) -> np.random.Generator:
        return np.random.default_rng([int(self.seeds[row]), *stream])

    def take(self, rows: np.ndarray) -> "Problem":
        return replace(
            self,
            datasets=[self.datasets[row] for row in rows],
            arguments=[self.arguments[row] for row in rows],
            seeds=self.seeds[rows],
            positions=self.positions[rows],
        )

    @cached_property
    def _loaded(self) -> dict[Hashable, Any]:
        return {}

    def _program(
        self, key: Hashable, outputs: Callable[[ModelGraph], Sequence[Tensor]]
    ) -> tuple[Program, Any]:
        program = self.template.program(key, outputs)
        if key not in self._loaded:
            self._loaded[key] = program.load(self.datasets)
        return program, self._loaded[key]

    def evaluate(
        self,
        key: Hashable,
        outputs: Callable[[ModelGraph], Sequence[Tensor]],
        points: np.ndarray,
        rows: np.ndarray,
    ) -> list[np.ndarray]:
        """Any expressions of the model's graph at some points. They are compiled once, under `key`."""
        program, loaded = self._program(key, outputs)
        return program(loaded, rows, points)

    def logp(self, points: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The log posterior density, up to a constant. It may be NaN or -inf outside the support."""
        return self.evaluate("logp", lambda graph: [graph.logp], points, rows)[0]

    def logp_and_gradient(self, points: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
        """The same with its gradient, at one point for each row."""
        program, loaded = self._program("logp", lambda graph: [graph.logp])
        return program.gradient(loaded, rows, points)

    def log_likelihood(self, points: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self.evaluate("log likelihood", lambda graph: [graph.log_likelihood], points, rows)[0]

    def pointwise(self, points: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The log-likelihood of each observation."""
        return self.evaluate("pointwise", lambda graph: [graph.pointwise], points, rows)[0]

    @cached_property
    def start(self) -> np.ndarray:
        """The model's initial point for each data set."""
        if (fixed := self.template.fixed_start) is not None:
            return np.tile(fixed, (len(self), 1))
        anywhere = np.zeros((len(self), 1, self.dimension))
        return self.evaluate("start", lambda graph: [graph.start], anywhere, self.rows)[0][:, 0]

    def values(self, names: Sequence[str], points: np.ndarray, rows: np.ndarray) -> dict[str, np.ndarray]:
        """The model's variables and the method's estimands, with the shape (row, point, ...)."""
        own = tuple(name for name in names if name not in self.derived)
        found = {}
        if own:
            found = dict(zip(own, self.evaluate(own, lambda g: g.variables(own), points, rows), strict=True))
        lazy = _Variables(self, points, rows, found)
        for name in names:
            if name in self.derived:
                wants = Wants(self.derived[name])
                found[name] = np.array(
                    [
                        derive(self.derived[name], wants, lazy.of(i), self.arguments[row])
                        for i, row in enumerate(rows)
                    ]
                )
        return {name: found[name] for name in names}


class DrawsByName(Mapping[str, np.ndarray]):
    """One data set's draws by variable, computed when first asked for."""

    def __init__(self, names: Sequence[str], fetch: Callable[[str], np.ndarray]) -> None:
        self._names, self._fetch = names, fetch

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self:
            raise KeyError(f"{name} (the model's variables are {', '.join(self._names)})")
        return self._fetch(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class _Variables:
    def __init__(
        self, problem: Problem, points: np.ndarray, rows: np.ndarray, known: dict[str, np.ndarray]
    ) -> None:
        self._problem, self._points, self._rows = replace(problem, derived={}), points, rows
        self._known = dict(known)

    def _all(self, name: str) -> np.ndarray:
        if name not in self._known:
            self._known |= self._problem.values([name], self._points, self._rows)
        return self._known[name]

    def of(self, index: int) -> DrawsByName:
        names = variable_names(self._problem.template.graph.model)
        return DrawsByName(names, lambda name: self._all(name)[index])


def takes_all_draws(wants: Wants, known: Iterable[str]) -> bool:
    """Whether an estimand's first argument, as in `lambda draws: ...`, stands for all the variables."""
    return bool(wants.names) and wants.names[0] not in {*known, *wants.defaults}


def derive(
    function: Callable[..., Any], wants: Wants, draws: DrawsByName, arguments: Mapping[str, Any]
) -> Any:
    """Call an estimand's function. It sees one data set at a time, so that it cannot mix replicates."""
    given = wants.pick(arguments) | {name: draws[name] for name in wants.names if name in draws}
    if takes_all_draws(wants, given):
        given[wants.names[0]] = draws
    with np.errstate(all="ignore"):
        return np.asarray(function(**given))


type Redraw = Callable[[int, np.random.Generator], tuple[np.ndarray, dict[str, np.ndarray]]]
"""Given a place among the rows: real chains as points[chain, draw, parameter], and their sample stats."""

CHAINS, CHAIN_LENGTH = 4, 1000


class Draws(Posterior):
    """Points for some rows of a problem. `weights` sum to one in each row, and are equal if left out."""

    def __init__(
        self,
        problem: Problem,
        rows: np.ndarray,
        points: np.ndarray,
        weights: np.ndarray | None = None,
        redraw: Redraw | None = None,
        **columns: Any,
    ) -> None:
        super().__init__(problem.positions[rows], columns)
        self.problem, self.rows, self.points, self.redraw = problem, rows, points, redraw
        self.labels = {name: own for name, own in problem.labels.items() if name not in problem.derived}
        self.weights = np.full(points.shape[:2], 1 / points.shape[1]) if weights is None else weights

    def take(self, places: np.ndarray, **columns: Any) -> "Draws":
        """Some of the rows, with more columns."""
        redraw = self.redraw
        return Draws(
            self.problem,
            self.rows[places],
            self.points[places],
            self.weights[places],
            (lambda place, rng: redraw(places[place], rng)) if redraw else None,
            **self.columns_of(places) | columns,
        )

    def values(self, names: Sequence[str]) -> dict[str, np.ndarray]:
        return self.problem.values(names, self.points, self.rows)

    def marginals(self, names: Sequence[str]) -> dict[str, Marginals]:
        return {name: by_element(values, self.weights) for name, values in self.values(names).items()}

    def chains(self, place: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Unweighted draws for one row: real chains if the sampler can run them, or else one resample."""
        rng = self.problem.rng(self.rows[place], 1)
        if self.redraw:
            return self.redraw(place, rng)
        chosen = rng.permutation(resample(self.weights[place], CHAINS * CHAIN_LENGTH, rng.random()))
        return self.points[place, chosen][None], {}


def by_element(values: np.ndarray, weights: np.ndarray) -> WeightedDraws:
    """values[row, point, ...] as one distribution for each row and element."""
    rows, points = weights.shape
    elements = np.moveaxis(values.reshape(rows, points, -1), 1, 2)
    repeated = weights if elements.shape[1] == 1 else np.repeat(weights, elements.shape[1], axis=0)
    return WeightedDraws(elements.reshape(-1, points), repeated)
