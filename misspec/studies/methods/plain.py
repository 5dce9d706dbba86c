"""Answers from plain functions, such as a Cox fit."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from misspec.analysis.posterior.marginals import Reported
from misspec.errors import describe
from misspec.inference.outcomes import Failure, Known, Outcome
from misspec.studies.estimands import labels_of
from misspec.studies.run.batches import Batch

_FORM = "a dict that gives each estimand (estimate, lower, upper) or (estimate, lower, upper, se)"


def as_answers(output: Any) -> dict[str, np.ndarray]:
    """Each estimand's estimate, lower end, upper end and SE, stacked on a first axis."""
    if not isinstance(output, Mapping):
        raise TypeError(f"a method must return a PyMC model or {_FORM}, not {type(output).__name__}")
    answers = {}
    for name, answer in output.items():
        if not (isinstance(answer, tuple | list | np.ndarray) and len(answer) in (3, 4)):
            raise TypeError(f"a plain function must return {_FORM}")
        parts = [*answer, np.nan][:4]
        if isinstance(parts[0], pd.Series):
            parts = [part.reindex(parts[0].index) if isinstance(part, pd.Series) else part for part in parts]
        answers[name] = np.array(np.broadcast_arrays(*parts), dtype=float)
        if (answers[name][1] > answers[name][2]).any():
            raise ValueError(f"the interval for {name!r} has its lower end above its upper end")
    return answers


def report(call: Callable[[int], Any], batch: Batch) -> Iterator[Outcome]:
    """Call a plain function at each position.

    Answers with the same names, shapes and labels are kept together.
    """
    groups: dict[tuple, dict[int, dict[str, np.ndarray]]] = {}
    for position in range(len(batch)):
        try:
            output = call(position)
            answers = as_answers(output)
        except Exception as error:
            yield Failure(np.array([position]), describe(error))
        else:
            form = tuple((name, answer.shape, labels_of(output[name][0])) for name, answer in answers.items())
            groups.setdefault(form, {})[position] = answers
    for form, group in groups.items():
        marginals = {}
        for name, _, _ in form:
            estimate, lower, upper, se = np.stack([a[name] for a in group.values()], axis=1).reshape(4, -1)
            marginals[name] = Reported(estimate, lower, upper, se, batch.cell.design.level)
        known = Known(np.array(list(group)), marginals, sampler="function")
        known.labels = {name: labels for name, _, labels in form}
        yield known
