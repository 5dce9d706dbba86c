"""Which terms of a model are its likelihood, and which of them describe the same subjects.

The user may state both. Otherwise they are read from how ordinary builds respond to changes in the data, so
that the answer is the same however the model is compiled.
"""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from misspec.errors import InputError, check_choice, listing
from misspec.inference.clock import compiling
from misspec.inference.compiler.graph import ModelGraph
from misspec.inference.compiler.idioms.precision import double_precision
from misspec.models.math.numeric import evaluate

type Arguments = Mapping[str, Any]
type Groups = tuple[tuple[str, ...], ...]
type _Column = tuple[str, Any]
"""An argument's name, and a column's if the argument is a DataFrame."""

_SWAPS = 5  # pairs of rows tried in each column


@dataclass(frozen=True)
class Statement:
    """What the user has said, where None leaves it to be found."""

    likelihood: tuple[str, ...] | None = None
    same_subjects: Groups | None = None


def _candidates(graph: ModelGraph) -> list[str]:
    return [variable.name for variable in graph.model.observed_RVs + graph.model.potentials]


def _columns(data: Arguments) -> dict[_Column, np.ndarray]:
    columns: dict[_Column, np.ndarray] = {}
    for name, value in data.items():
        if isinstance(value, pd.DataFrame):
            columns |= {(name, column): value[column].to_numpy() for column in value}
        elif isinstance(value, int | float | np.number | np.ndarray | pd.Series | list):
            with suppress(ValueError):  # a list of unequal arrays
                columns[name, None] = np.asarray(value)
    return columns


def _changed(data: Arguments, columns: Mapping[_Column, np.ndarray]) -> Arguments:
    """The data with some columns replaced, each in the form that it had."""
    changed = dict(data)
    for (name, column), values in columns.items():
        before = changed[name]
        if column is not None:
            changed[name] = before.copy()
            changed[name][column] = pd.array(values, before[column].dtype)
        elif isinstance(before, pd.Series):
            changed[name] = pd.Series(values, before.index, before.dtype)
        else:
            changed[name] = values if isinstance(before, np.ndarray) else values.tolist()
    return changed


def _differ(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return ~np.isclose(first, second, rtol=1e-10, atol=1e-12, equal_nan=True)


class _Probe:
    """A factory's terms at one value of the parameters, for the example data and for changes to them."""

    def __init__(self, build: Callable[[Arguments], pm.Model], data: Arguments) -> None:
        self._build = build
        self._data = data
        self._rng = np.random.default_rng(0)
        self.columns = _columns(data)
        self.row_counts = {len(values) for values in self.columns.values() if values.ndim}
        named = {name for name, _ in self.columns}
        self.is_partial = any(n not in named and not isinstance(v, str | None) for n, v in data.items())
        """Whether some data are inside a dict or an object, where they cannot be changed."""
        self.graph = ModelGraph(build(data))
        point = evaluate([self.graph.start])[0] + self._rng.uniform(0.1, 0.3, self.graph.dimension)
        self._natural = evaluate([self.graph.to_natural], {self.graph.point: point})[0]
        self.terms = self._terms_of(self.graph)

    def _terms_of(self, graph: ModelGraph) -> dict[str, np.ndarray]:
        names = _candidates(graph)
        vectors = [graph.term_vector(name) for name in names]
        terms = [
            graph.terms[n] if vector is None else vector for n, vector in zip(names, vectors, strict=True)
        ]
        # A bound that is set from the data would otherwise move the parameters too.
        point = evaluate(graph.from_natural[:1], {graph.point: self._natural})[0]
        if not np.isfinite(point).all():
            raise ValueError("the parameters are outside their bounds")
        return dict(zip(names, evaluate(graph.of_point(terms), {graph.point: point}), strict=True))

    def _terms_with(self, data: Arguments) -> dict[str, np.ndarray]:
        try:
            return self.terms | self._terms_of(ModelGraph(self._build(data)))
        except Exception:  # data that the factory will not take show nothing
            return self.terms

    def _moved_by(self, datasets: Iterator[Arguments]) -> tuple[set[str], set[str]]:
        """The terms whose values change, and those whose length does."""
        moved, resized = set(), set()
        for data in datasets:
            for name, term in self._terms_with(data).items():
                if name not in self.terms or term.shape != self.terms[name].shape:
                    resized.add(name)
                elif _differ(term, self.terms[name]).any():
                    moved.add(name)
        return moved, resized

    def _other_values(self) -> Iterator[Arguments]:
        for key, values in self.columns.items():
            if values.ndim and len(values):
                yield _changed(self._data, {key: self._rng.choice(values, len(values))})
            if values.dtype.kind == "f":
                yield _changed(self._data, {key: values * self._rng.uniform(0.99, 0.999, values.shape)})
            elif values.dtype.kind in "iu" and values.size <= 1:
                yield _changed(self._data, {key: np.asarray(values + 1)})
            # The example may happen to have no censoring, or no events.
            if values.ndim and values.dtype.kind in "biuf" and set(values.flat) in ({0}, {1}):
                flipped = values.copy()
                flipped[::2] = values[::2] == 0
                yield _changed(self._data, {key: flipped})
        yield {name: value[:-1] if np.ndim(value) else value for name, value in self._data.items()}

    def _other_orders(self) -> Iterator[Arguments]:
        for key, values in self.columns.items():
            if values.ndim:
                yield _changed(self._data, {key: np.roll(values, 1, axis=0)})

    def dependence(self) -> tuple[set[str], set[str]]:
        """The terms that read the data row by row, and those that read only summaries of them."""
        moved, resized = self._moved_by(self._other_values())
        empty = {name for name, term in self.terms.items() if not term.size}
        by_row = resized.union(empty, *self._moved_by(self._other_orders()))
        return by_row, moved - by_row

    def swaps(self, key: _Column) -> Iterator[dict[str, set[int]]]:
        """Swap two distant rows of a column, several times: the elements of each term that change."""
        values = self.columns[key]
        third = max(len(values) // 3, 1) if values.ndim else 0
        for first in self._rng.permutation(third)[:_SWAPS]:
            is_other = (values != values[first]).reshape(len(values), -1).any(axis=1)
            is_other[: len(values) - third] = False
            if is_other.any():
                rows = [first, self._rng.choice(np.flatnonzero(is_other))]
                swapped = values.copy()
                swapped[rows] = values[rows[::-1]]
                terms = self._terms_with(_changed(self._data, {key: swapped}))
                same_size = [name for name, term in self.terms.items() if terms[name].shape == term.shape]
                changes = {
                    n: set(np.flatnonzero(_differ(terms[n], self.terms[n])).tolist()) for n in same_size
                }
                # More than two change when the column sorts or selects the rows.
                yield {name: elements for name, elements in changes.items() if len(elements) <= 2}


def _relation(swaps: Sequence[Mapping[str, set[int]]], first: str, second: str) -> str:
    """How two terms use one column: its "same" rows, "overlapping" rows, "other" rows, or "" if not both."""
    pairs = [(swap[first], swap[second]) for swap in swaps if first in swap and second in swap]
    both = [(a, b) for a, b in pairs if len(a) + len(b) > 2]
    if both:
        return "same" if all(a <= b or b <= a for a, b in both) else "overlapping"
    return "other" if any(a for a, _ in pairs) and any(b for _, b in pairs) else ""


class Likelihood:
    """The roles of a factory's terms. Each is settled when it is first needed, on one example data set."""

    def __init__(self, build: Callable[[Arguments], pm.Model], example: Arguments, stated: Statement) -> None:
        self._build = build
        self._example = example
        self._stated = stated

    @cached_property
    def _probe(self) -> _Probe:
        return _Probe(self._build, self._example)

    def check_names(self, model: pm.Model) -> None:
        names = [variable.name for variable in model.observed_RVs + model.potentials]
        for name in itertools.chain(self._stated.likelihood or (), *self._stated.same_subjects or ()):
            check_choice("observed variable or Potential", name, names)

    def terms(self, graph: ModelGraph) -> tuple[str, ...]:
        """The names of the likelihood's terms. Every other term is part of the prior."""
        names = _candidates(graph)
        if self._stated.likelihood is not None:
            return tuple(name for name in names if name in self._stated.likelihood)
        if len(names) < 2 or not graph.model.potentials:
            return tuple(names)
        return tuple(name for name in names if name not in self._prior_potentials)

    @cached_property
    @compiling()
    @double_precision()
    def _prior_potentials(self) -> set[str]:
        probe = self._probe
        by_row, by_summary = probe.dependence()
        observed = {rv.name for rv in probe.graph.model.observed_RVs}
        constant = probe.terms.keys() - by_row - by_summary - observed
        unclear = {name for name in constant if probe.terms[name].size in probe.row_counts - {1}}
        if probe.is_partial or not (observed or by_row or by_summary):
            unclear = constant
        elif probe.row_counts and len(observed | by_row | by_summary) > 1:
            # A likelihood of sufficient statistics looks just like a prior that is scaled to the data.
            unclear |= by_summary - observed
        if unclear:
            raise InputError(
                f"It is not clear whether the Potential {listing(map(repr, sorted(unclear)))} is prior or "
                "likelihood. Name all the likelihood's terms: `misspec.Method(factory, "
                f"likelihood={sorted(observed | by_row | unclear)})`, less any that is prior."
            )
        return constant

    def groups(self, graph: ModelGraph) -> Groups:
        """The likelihood's terms, grouped so that those of a group describe the same subjects."""
        names = self.terms(graph)
        if not names or any(graph.term_vector(name) is None for name in names):
            raise InputError(
                "This needs a log-likelihood term for each observation, and the model has none, or has a "
                "term that is one number. Use `observed=` with a vector, or give `pm.Potential` the vector "
                "of terms."
            )
        links = self._stated.same_subjects
        if links is None:
            links = self._links if len(names) > 1 else ()
        groups = [{name} for name in names]
        for link in links:
            linked = [group for group in groups if group.intersection(link)]
            groups = [group for group in groups if group not in linked] + [set().union(*linked)]
        ordered = [tuple(name for name in names if name in group) for group in groups if group]
        return tuple(sorted(ordered, key=lambda group: names.index(group[0])))

    @cached_property
    @compiling()
    @double_precision()
    def _links(self) -> Groups:
        probe = self._probe
        names = self.terms(probe.graph)
        lengths = {name: len(probe.terms[name]) for name in names}
        # A term for the events beside one for everybody would count some subjects twice.
        has_everybody = max(lengths.values()) == max(probe.row_counts, default=0)
        if has_everybody and not set(lengths.values()) <= probe.row_counts | {0}:
            raise _overlap_error(lengths.values())
        swaps = [list(probe.swaps(key)) for key in probe.columns]
        pairs = itertools.combinations(names, 2)
        return tuple(pair for pair in pairs if self._share_subjects(pair, swaps))

    def _share_subjects(self, pair: tuple[str, str], swaps: Sequence[Sequence[Any]]) -> bool:
        model = self._probe.graph.model
        dims = [model.named_vars_to_dims.get(name, (None,))[0] for name in pair]
        if all(dims):
            return dims[0] == dims[1]
        lengths = {len(self._probe.terms[name]) for name in pair}
        relations = {_relation(column, *pair) for column in swaps}
        if "other" in relations:
            return False
        if len(lengths) > 1:
            if relations & {"overlapping", "same"}:
                raise _overlap_error(lengths)
            return False
        if "same" in relations and "overlapping" not in relations:
            return True
        has_potential = any(model[name] in model.potentials for name in pair)
        frames = [value for value in self._example.values() if isinstance(value, pd.DataFrame)]
        fill_a_frame = any({len(frame)} == lengths for frame in frames)
        if has_potential or fill_a_frame or "overlapping" in relations or self._probe.is_partial:
            raise InputError(
                f"It is not clear whether {pair[0]!r} and {pair[1]!r} describe the same subjects. If they "
                f"do, say `misspec.Method(factory, same_subjects=[{pair}])`, and if not, `same_subjects=[]`."
            )
        return False


def _overlap_error(lengths: Collection[int]) -> InputError:
    return InputError(
        f"Its likelihood terms have the lengths {listing(lengths)}, so it is not clear which belong to one "
        "observation. Give each one term, as in `event * log_hazard - cumulative_hazard`."
    )
