"""The default sampler: the cheapest method that can be shown to work on each data set."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from misspec.inference.posterior.draws import Draws
from misspec.inference.posterior.outcomes import Fits, Outcome
from misspec.inference.problem import Problem
from misspec.inference.samplers.stages import (
    Passed,
    Stage,
    discrete_steps,
    hierarchical,
    importance,
    nuts,
    quadrature,
)
from misspec.inference.samplers.transformations import Transformation, non_centre


def _in_stages(stages: Sequence[Stage], problem: Problem, escalated: str = "") -> Iterator[Outcome]:
    for found in stages[0](problem):
        if not isinstance(found, Passed):
            yield found.with_outputs(escalated=escalated) if escalated and isinstance(found, Fits) else found
        elif len(found.rows) and stages[1:]:
            rest = problem if len(found.rows) == len(problem) else problem.take(found.rows)
            yield from _in_stages(stages[-1:] if found.to_last else stages[1:], rest, found.why or escalated)


@dataclass(frozen=True)
class Auto:
    """A `transformation` may change the model first. Then each data set goes down the `stages`."""

    transformation: Transformation = field(default=non_centre, repr=False)
    stages: Sequence[Stage] = field(
        default=(discrete_steps, quadrature, hierarchical, importance, nuts), repr=False
    )

    def sample(self, problem: Problem) -> Iterator[Outcome]:
        changed = self.transformation(problem)
        for outcome in _in_stages(self.stages, changed.problem if changed else problem):
            if len(outcome.ids):
                yield changed.back(outcome) if changed and isinstance(outcome, Draws) else outcome
