"""Answers from plain functions, such as a Cox fit."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from misspec.analysis.marginals import Reported
from misspec.errors import describe
from misspec.studies.batches import Batch
from misspec.studies.posterior import Failure, Known, Outcome

SHAPE_HELP = "a dict that gives each estimand (estimate, lower, upper) or (estimate, lower, upper, se)"


def as_answers(output: Any) -> dict[str, np.ndarray]:
    """Each estimand's estimate, lower end, upper end and SE, stacked on a first axis."""
    if not isinstance(output, Mapping):
        raise TypeError(f"a method must return a PyMC model or {SHAPE_HELP}, not {type(output).__name__}")
    answers = {}
    for name, answer in output.items():
        if not (isinstance(answer, tuple | list | np.ndarray) and len(answer) in (3, 4)):
            raise TypeError(f"a plain function must return {SHAPE_HELP}")
        answers[name] = np.array(np.broadcast_arrays(*[*answer, np.nan][:4]), dtype=float)
        if (answers[name][1] > answers[name][2]).any():
            raise ValueError(f"the interval for {name!r} has its lower end above its upper end")
    return answers


def report(call: Callable[[Mapping[str, Any]], Any], batch: Batch) -> Iterator[Outcome]:
    """Call a plain function on each data set. Answers with the same names and shapes are kept together."""
    groups: dict[tuple, dict[int, dict[str, np.ndarray]]] = {}
    for position, data in enumerate(batch.data):
        try:
            answers = as_answers(call(data))
        except Exception as error:
            yield Failure(np.array([position]), describe(error))
        else:
            groups.setdefault(tuple((n, a.shape) for n, a in answers.items()), {})[position] = answers
    for form, group in groups.items():
        marginals = {}
        for name, _ in form:
            estimate, lower, upper, se = np.stack([a[name] for a in group.values()], axis=1).reshape(4, -1)
            marginals[name] = Reported(estimate, lower, upper, se, batch.cell.design.level)
        yield Known(np.array(list(group)), marginals, sampler="function")
