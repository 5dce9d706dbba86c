"""Discrete variables summed out of a graph, with their probabilities given the rest kept for drawing them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pymc.pytensorf import rvs_in_graph
from pytensor.graph import FunctionGraph, ancestors, vectorize_graph
from pytensor.graph.rewriting.basic import in2out
from pytensor.tensor.math import variadic_add

from misspec.inference.compiler.backends.masks import masks_of, unmask
from misspec.inference.compiler.backends.rewrites import make_safe
from misspec.inference.compiler.changes.changed import ChangedGraph
from misspec.inference.compiler.graph import ModelGraph
from misspec.models.math.numeric import Tensor

_BOUNDS_OF_LAW: dict[str, Callable[..., tuple[Tensor, Tensor]]] = {
    "bernoulli": lambda p: (0, 1),
    "categorical": lambda p: (0, p.type.shape[-1] - 1 if p.type.shape[-1] else p.shape[-1] - 1),
    "discrete_uniform": lambda lower, upper: (lower, upper),
    "binomial": lambda n, p: (0, n),
    "beta_binomial": lambda n, alpha, beta: (0, n),
}


def _discrete(graph: ModelGraph) -> list[tuple[Tensor, Tensor, tuple[int, ...]]]:
    triples = zip(graph.model.free_RVs, graph.value_vars, graph.shapes, strict=True)
    return [(rv, value, shape) for rv, value, shape in triples if "float" not in value.dtype]


def bounds(graph: ModelGraph) -> list[Tensor] | None:
    """The least and the greatest value of each discrete variable. None unless the data alone settle those."""
    found = []
    for rv, _, _ in _discrete(graph):
        op = rv.owner.op
        if getattr(op, "name", "") not in _BOUNDS_OF_LAW:
            return None
        low, high = map(pt.as_tensor, _BOUNDS_OF_LAW[op.name](*op.dist_params(rv.owner)))
        if op.name != "categorical" and rvs_in_graph([low, high]):
            return None
        found.append(pt.stack([low.min(), high.max()]).astype("int64"))
    return graph.of_point(graph.expressed([pt.stack(found)]))


def _of_fixed_length(term: Tensor) -> Tensor:
    """A term for each of some masked rows, followed by zeros for the others."""
    if not (masks := masks_of(term)):
        return term
    rows = pt.arange(max(mask.type.shape[0] or 0 for mask in masks))
    is_real = pt.shape_padright(rows < term.shape[0], term.ndim - 1)
    return pt.switch(is_real, term[pt.minimum(rows, term.shape[0] - 1)], 0)


def discrete_terms(graph: ModelGraph) -> dict[str, Tensor]:
    """The terms of the log density that read a discrete variable, as vectors."""
    values = {value for _, value, _ in _discrete(graph)}
    terms = {name: term for name, term in graph.terms.items() if values.intersection(ancestors([term]))}
    # These two rewrites would not know their patterns again, once there is an axis of states.
    fgraph = FunctionGraph(
        outputs=[_of_fixed_length(own).ravel() for own in terms.values()], copy_inputs=False
    )
    make_safe(fgraph)
    in2out(unmask).rewrite(fgraph)
    return dict(zip(terms, fgraph.outputs, strict=True))


@dataclass(frozen=True)
class Summation:
    """How to sum. A *unit* is one discrete coordinate, or all of them together if they meet in a term."""

    ranges: tuple[tuple[int, int], ...]
    """The least and the greatest value of each discrete coordinate."""
    terms: tuple[tuple[int, int | None], ...] = ()
    """Empty for one unit. Otherwise each term's length, and the unit of its first element if the others
    follow in order. A term without that has one more slot, for the unit of each element."""

    @property
    def counts(self) -> np.ndarray:
        return np.diff(self.ranges)[:, 0] + 1

    @property
    def cells(self) -> int:
        """The number of states times that of units."""
        return self.states.size if self.terms else len(self.states)

    @cached_property
    def states(self) -> np.ndarray:
        """values[state, discrete coordinate]. A unit with few states repeats its last."""
        lows, highs = np.transpose(self.ranges)
        if self.terms:
            return np.minimum(lows + np.arange(self.counts.max())[:, None], highs)
        return lows + np.indices(self.counts.tolist()).reshape(len(lows), -1).T


class SummedGraph(ChangedGraph):
    """Its point is its base's without the discrete coordinates."""

    def __init__(self, base: ModelGraph, summation: Summation) -> None:
        super().__init__(base)
        self.discrete = False
        self._table = self._log_densities(summation)
        self.terms = {name: term for name, term in base.terms.items() if name not in discrete_terms(base)}
        self.terms["sum over states"] = pt.logsumexp(self._table, axis=0)
        pairs = zip(base.value_vars, base.shapes, strict=True)
        self._lay_out([shape if "float" in value.dtype else (0,) for value, shape in pairs])
        self._pieces = {value: piece for value, piece in self._pieces.items() if "float" in value.dtype}

    def _log_densities(self, summation: Summation) -> Tensor:
        """All the terms of each unit, as [state, unit]."""
        states, variables = summation.states, _discrete(self.base)
        ends = np.cumsum([np.prod(shape, dtype=int) for _, _, shape in variables])
        every = {
            value: pt.constant(own.reshape(-1, *shape).astype(value.dtype))
            for (_, value, shape), own in zip(variables, np.split(states, ends[:-1], axis=1), strict=True)
        }
        terms = vectorize_graph(list(discrete_terms(self.base).values()), every)
        if not summation.terms:
            return variadic_add(*(term.sum(axis=-1) for term in terms))[:, None]
        table = pt.constant(np.where(np.arange(len(states))[:, None] < summation.counts, 0, -np.inf))
        for term, (length, first) in zip(terms, summation.terms, strict=True):
            if first is None:
                table = table[:, self.new_slot(np.zeros(length, int))].inc(term)
            elif length == states.shape[1]:
                table += term
            else:
                table = table[:, first : first + length].inc(term)
        return table

    @property
    def log_probabilities(self) -> Tensor:
        """Of each [state, unit], given the point."""
        return self.of_point([self._table - pt.logsumexp(self._table, axis=0)])[0]

    @property
    def start(self) -> Tensor:
        return self.base.start[np.flatnonzero(~self.base.is_discrete)]

    def prior_draws(self, data: Sequence[np.ndarray], count: int) -> np.ndarray:
        return self.base.prior_draws(data[: len(self.base.slots)], count)[:, ~self.base.is_discrete]
