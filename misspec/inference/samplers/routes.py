"""Stages that are made of others: a transformation, some stages on its result, and the way back."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from misspec.inference.posterior.draws import Draws
from misspec.inference.posterior.outcomes import Fits, Outcome
from misspec.inference.problem import Problem
from misspec.inference.samplers.stages import (
    Passed,
    Stage,
    adaptive,
    discrete_steps,
    enumeration,
    hierarchical,
    importance,
    nuts,
    quadrature,
)
from misspec.inference.samplers.transformations import Transformation, partly_centre
from misspec.inference.samplers.transformations.discrete import ENTANGLED, is_finite, sum_out, summations


def _on_rows(stage: Stage, problem: Problem, rows: np.ndarray, why: str) -> Iterator[Outcome | Passed]:
    """A stage on some rows, which reached it for this reason."""
    for found in stage(problem if len(rows) == len(problem) else problem.take(rows)):
        if isinstance(found, Passed):
            yield Passed(rows[found.rows], found.why or why)
        elif why and isinstance(found, Fits) and "escalated" not in found.columns:
            yield found.with_outputs(escalated=why)
        else:
            yield found


def _in_stages(stages: Sequence[Stage], problem: Problem) -> Iterator[Outcome | Passed]:
    for found in stages[0](problem):
        if not (isinstance(found, Passed) and stages[1:]):
            yield found
        elif len(found.rows):
            yield from _on_rows(partial(_in_stages, stages[1:]), problem, found.rows, found.why)


def _or_as_written(draws: Draws, problem: Problem) -> Iterator[Outcome]:
    """No change suits every data set, so one whose chains fail after it gets a try without it."""
    # Chains are no cure for several modes, as they can all sit in one and pass every check.
    is_settled = (draws.columns["reason"] == "") | ("rhat" not in draws.columns)
    if not is_settled.all():
        for again in _in_stages((discrete_steps, nuts), problem.take(draws.rows[~is_settled])):
            if isinstance(again, Draws):
                mended = again.take(again.columns["reason"] == "")
                draws = draws.take(~np.isin(draws.ids, mended.ids))
                yield mended.with_outputs(escalated="it failed when transformed")
    yield draws


def after(
    transformation: Transformation, stages: Sequence[Stage], problem: Problem
) -> Iterator[Outcome | Passed]:
    """Some stages on the transformed problem, with their draws as answers to this one."""
    changed = transformation(problem)
    for found in _in_stages(stages, changed.problem if changed else problem):
        if not (changed and isinstance(found, Draws)):
            yield found
        elif len(found):
            for draws in changed.back(found):
                yield from _or_as_written(draws, problem)


fallback: Stage = partial(after, partly_centre, (adaptive, nuts))
"""For what no faster stage has answered, in coordinates that have no funnel."""

CONTINUOUS = (quadrature, hierarchical, importance, fallback)


def _summed(problem: Problem) -> Iterator[Outcome | Passed]:
    found = summations(problem.density)
    for summation in dict.fromkeys(found):
        rows = np.flatnonzero([own == summation for own in found])
        if summation is None:
            yield Passed(rows, "its discrete variables have too many joint states")
        else:
            stage = partial(after, partial(sum_out, summation), (enumeration, *CONTINUOUS))
            for outcome in _on_rows(stage, problem, rows, ""):
                if isinstance(outcome, Draws) and ENTANGLED in outcome.columns["reason"]:
                    yield Passed(problem.rows_of(outcome.ids), ENTANGLED)
                else:
                    yield outcome


def summed_out(problem: Problem) -> Iterator[Outcome | Passed]:
    """The stages for continuous parameters, with finite discrete ones summed out and then drawn back."""
    if not problem.density.discrete:
        yield Passed(problem.rows)
    elif is_finite(problem.density):
        yield from after(partly_centre, (_summed,), problem)
    else:
        yield Passed(problem.rows, "a discrete variable has no fixed, finite range")
