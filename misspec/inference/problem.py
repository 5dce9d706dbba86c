"""What a sampler is given: a density, and apart from it, the context in which it is being fitted."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np
import pymc as pm

from misspec.inference.arguments import Signature
from misspec.inference.batch import Batch, Index
from misspec.inference.cache import Cache
from misspec.inference.compiler.graph import variable_names
from misspec.inference.compiler.likelihood import Groups, Likelihood
from misspec.inference.density import Density
from misspec.inference.estimands import Derived, DrawsByName, derive
from misspec.inference.isolation import take_in_hand
from misspec.inference.posterior.outcomes import Outcome

_FEWEST_TRIED, _MOST_TRIED = 3, 6


class Sampler(Protocol):
    def sample(self, problem: Problem) -> Iterable[Outcome]:
        """Answer each data set once, in any order and grouping, using no randomness but its own seed."""


@dataclass
class Pilot:
    """The first few data sets, as densities. Choices made on them hold for every replicate alike."""

    densities: Sequence[Density]
    _choices: Cache = field(default_factory=Cache)

    def decide[T](self, key: Hashable, rule: Callable[[Pilot], T]) -> T:
        return self._choices.once(key, lambda: rule(self))

    def example(self, density: Density) -> Density | None:
        """Its data sets that have the same parameters as some others."""
        return next((own for own in self.densities if own.graph.shapes == density.graph.shapes), None)

    def trial[T](self, density: Density, rule: Callable[[Density, Pilot], T]) -> T | None:
        """A rule's verdict on a few such data sets. None if there are too few to speak for the others."""
        example = self.example(density)
        if example is None or len(example) < _FEWEST_TRIED:
            return None
        key = rule, *density.graph.shapes
        return self.decide(key, lambda pilot: rule(example.take(example.rows[:_MOST_TRIED]), pilot))

    def __len__(self) -> int:
        return sum(map(len, self.densities))


@dataclass
class Source:
    """Where a density came from: the user's factory, and what has been said or settled about it."""

    factory: Callable[..., Any]
    build: Callable[[Mapping[str, Any]], pm.Model]
    """An ordinary build on a data set."""
    settings: Mapping[str, Any]
    """The scenario's values, and the factory's defaults."""
    derived: Derived
    likelihood: Likelihood


@dataclass
class Problem:
    """Several data sets with one compiled model. `rows` count those data sets from 0.

    Points are in PyMC's unconstrained space, with the shape (row, point, parameter).
    """

    density: Density
    batch: Batch
    source: Source
    pilot: Pilot
    labels: Mapping[str, Sequence[str]]
    gaps: Mapping[str, int] = field(default_factory=dict)
    """How many elements are real, in each imputed variable that has spare ones."""

    def __len__(self) -> int:
        return len(self.batch)

    @property
    def ids(self) -> np.ndarray:
        return self.batch.ids

    @property
    def rows(self) -> np.ndarray:
        return self.density.rows

    @property
    def dimension(self) -> int:
        return self.density.dimension

    @property
    def start(self) -> np.ndarray:
        """The model's initial point for each data set."""
        return self.density.start

    @property
    def effort(self) -> int:
        """How many times its usual number of draws a sampler should take: a power of two."""
        return self.batch.context.effort * self.batch.extra_effort

    @cached_property
    def arguments(self) -> list[dict[str, Any]]:
        """Each data set by name, with the scenario's values and the factory's defaults."""
        return [{**self.source.settings, **data} for data in self.batch.data]

    def logp(self, points: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The log posterior density, up to a constant. It may be NaN or -inf outside the support."""
        return self.density.logp(points, rows)

    def logp_and_gradient(self, points: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
        """The same with its gradient, at one point for each row."""
        return self.density.logp_and_gradient(points, rows)

    def rng(self, row: int, *stream: int) -> np.random.Generator:
        return np.random.default_rng([int(self.batch.seeds[row]), *stream])

    def take(self, index: Index) -> Problem:
        rows = self.rows[index]
        return replace(self, density=self.density.take(rows), batch=self.batch.take(rows))

    def rows_of(self, ids: np.ndarray) -> np.ndarray:
        order = np.argsort(self.ids)
        return order[np.searchsorted(self.ids, ids, sorter=order)]

    def build(self, row: int) -> pm.Model:
        """An ordinary build of the model on one data set."""
        return self.source.build(self.batch.data[row])

    @cached_property
    def likelihood_terms(self) -> tuple[str, ...]:
        return self.source.likelihood.terms(self.density.graph)

    @cached_property
    def subject_groups(self) -> Groups:
        return self.source.likelihood.groups(self.density.graph)

    def log_likelihood(self, points: np.ndarray, rows: np.ndarray) -> np.ndarray:
        terms = self.likelihood_terms
        return self.density.evaluate(("total", terms), lambda graph: [graph.total(terms)], points, rows)[0]

    def pointwise(self, points: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The log-likelihood of each subject."""
        groups = self.subject_groups
        return self.density.evaluate(
            ("pointwise", groups), lambda g: g.of_point([g.pointwise_by_value(groups)]), points, rows
        )[0]

    @property
    def names(self) -> list[str]:
        """The model's variables and the method's estimands."""
        return list(dict.fromkeys([*variable_names(self.density.graph.model), *self.source.derived]))

    @property
    def is_spare(self) -> np.ndarray:
        """Whether each coordinate of the point is no part of the user's model."""
        graph, is_spare = self.density.graph, np.zeros(self.dimension, bool)
        for name, count in self.gaps.items():
            is_spare[np.flatnonzero(graph.coordinates_of([graph.model[name]]))[count:]] = True
        return is_spare

    def _variables(self, names: Sequence[str], points: np.ndarray, rows: np.ndarray) -> dict[str, np.ndarray]:
        found = self.density.variables(names, points, rows)
        return found | {name: found[name][..., :count] for name, count in self.gaps.items() if name in found}

    def values(self, names: Sequence[str], points: np.ndarray, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Some of those at some points, with the shape (row, point, ...)."""
        derived = self.source.derived
        variables = self._variables([name for name in names if name not in derived], points, rows)
        available = variable_names(self.density.graph.model)

        def fetch(place: int, name: str) -> np.ndarray:
            if name not in variables:
                variables.update(self._variables([name], points, rows))
            return variables[name][place]

        def derived_values(function: Callable[..., Any]) -> np.ndarray:
            signature, values = Signature(function), []
            for place, row in enumerate(rows):
                take_in_hand(self.ids[row : row + 1])
                draws = DrawsByName(available, partial(fetch, place))
                values.append(derive(function, signature, draws, self.source.settings, self.batch.data[row]))
            return np.array(values)

        return {name: derived_values(derived[name]) if name in derived else variables[name] for name in names}
