"""The default sampler: the cheapest method that can be shown to work on each data set."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from misspec.inference.posterior.outcomes import Outcome
from misspec.inference.problem import Problem
from misspec.inference.samplers.routes import CONTINUOUS, after, summed_out
from misspec.inference.samplers.stages import Passed, Stage, discrete_steps
from misspec.inference.samplers.transformations import Transformation, simplify


@dataclass(frozen=True)
class Auto:
    """A `transformation` may change the model first. Then each data set goes down the `stages`."""

    transformation: Transformation = field(default=simplify, repr=False)
    stages: Sequence[Stage] = field(default=(summed_out, discrete_steps, *CONTINUOUS), repr=False)

    def sample(self, problem: Problem) -> Iterator[Outcome]:
        found = after(self.transformation, self.stages, problem)
        return (outcome for outcome in found if not isinstance(outcome, Passed))
