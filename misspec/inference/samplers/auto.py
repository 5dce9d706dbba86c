"""The default sampler: the cheapest method that can be shown to work on each data set."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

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
            yield from _in_stages(stages[1:], rest, found.why or escalated)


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
            if changed and isinstance(outcome, Draws) and len(outcome):
                yield from self._or_as_written(changed.back(outcome), problem)
            else:
                yield outcome

    def _or_as_written(self, draws: Draws, problem: Problem) -> Iterator[Outcome]:
        """No change suits every data set, so one that fails after it gets a try in the user's own form."""
        # Chains are no cure for several modes, as they can all sit in one and pass every check.
        is_settled = (draws.columns["reason"] == "") | ("rhat" not in draws.columns)
        if not is_settled.all():
            for again in _in_stages(self.stages[-1:], problem.take(draws.rows[~is_settled])):
                if isinstance(again, Draws):
                    mended = again.take(again.columns["reason"] == "")
                    draws = draws.take(~np.isin(draws.ids, mended.ids))
                    yield mended.with_outputs(escalated="it failed when transformed")
        yield draws
