"""What a transformation is, and how one is made from a change of graph."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from misspec.inference.compiler.changes.changed import ChangedGraph
from misspec.inference.compiler.graph import ModelGraph
from misspec.inference.density import Density
from misspec.inference.posterior.draws import Draws
from misspec.inference.problem import Pilot, Problem
from misspec.models.math.numeric import Tensor


@dataclass
class Transformed:
    """An easier problem on the same data sets, and the way `back` from its draws to the original's."""

    problem: Problem
    back: Callable[[Draws], Iterator[Draws]]


type Transformation = Callable[[Problem], Transformed | None]
type Change = Callable[[Density], Density | None]


def changed_pilot(pilot: Pilot, key: Hashable, change: Change) -> Pilot:
    return pilot.decide(key, lambda own: Pilot([change(example) or example for example in own.densities]))


def _base_point(graph: ModelGraph) -> list[Tensor]:
    return [cast(ChangedGraph, graph).base_point]


def reparametrised(problem: Problem, key: Hashable, change: Change) -> Transformed | None:
    """For a change under which each point stands for one of the original's. None if it does not apply."""

    def back(draws: Draws) -> Iterator[Draws]:
        def original(points: np.ndarray, places: np.ndarray) -> np.ndarray:
            return draws.problem.density.evaluate("base point", _base_point, points, draws.rows[places])[0]

        yield draws.moved(original).of(problem, problem.rows_of(draws.ids))

    if (density := change(problem.density)) is None:
        return None
    return Transformed(
        replace(problem, density=density, pilot=changed_pilot(problem.pilot, key, change)), back
    )


def in_turn(first: Transformation, *others: Transformation) -> Transformation:
    if not others:
        return first

    def both(problem: Problem) -> Transformed | None:
        outer = first(problem)
        inner = in_turn(*others)(outer.problem if outer else problem)
        if not (outer and inner):
            return outer or inner
        return Transformed(
            inner.problem, lambda found: (d for own in inner.back(found) for d in outer.back(own))
        )

    return both
