"""Answers that a method works out for itself: points, limits, draws or SciPy distributions."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from misspec.analysis.performance.estimand import Estimand
from misspec.analysis.posterior.draws import WeightedDraws
from misspec.analysis.posterior.marginals import Laws, Marginals, Reported
from misspec.inference.batch import Context
from misspec.inference.isolation import attempt
from misspec.inference.posterior.outcomes import Failure, Fits, Outcome
from misspec.studies.methods.answer_forms import FORMS, Value, coordinates, read

_HELD_CELLS = 2**21  # numbers kept before they are summarised


@dataclass
class Answer:
    """One data set's answer, in the form that a plain function returns.

    Names with no true value are kept as the method's own outputs. A `reason` marks it as unreliable.
    """

    id: int
    values: Mapping[str, Any]
    reason: str = ""
    warning: str = ""


def _read_all(answer: Answer, context: Context) -> dict[str, Value]:
    if not isinstance(answer.values, Mapping):
        raise TypeError(
            f"a method must return a PyMC model, or a dict that gives each estimand {FORMS}, "
            f"not {type(answer.values).__name__}"
        )
    return {str(n): read(n, value, context.shapes.get(n)) for n, value in answer.values.items()}


class Answers(Fits):
    """Answers of one form, for several data sets."""

    def __init__(
        self, answers: Sequence[Answer], values: Sequence[Mapping[str, Value]], level: float
    ) -> None:
        columns = {"sampler": "function", "reason": [answer.reason for answer in answers]}
        if any(answer.warning for answer in answers):
            columns["warning"] = [answer.warning for answer in answers]
        super().__init__(np.array([answer.id for answer in answers]), columns)
        self.labels = {name: value.labels for name, value in values[0].items()}
        chosen = [name for name, value in values[0].items() if value.arm is not None]
        self.arms = {name: np.array([own[name].arm for own in values], object) for name in chosen}
        self._values = values
        self._level = level

    def _keep(self, places: np.ndarray) -> None:
        self._values = [self._values[place] for place in places]

    @property
    def names(self) -> list[str]:
        return list(self.labels)

    def _marginal(self, name: str) -> Marginals:
        kind, contents = self._values[0][name].kind, [values[name].content for values in self._values]
        if kind == "law":
            return Laws(contents)
        if kind == "draws":
            draws = np.array(contents)
            return WeightedDraws.by_element(draws, np.full(draws.shape[:2], 1 / draws.shape[1]))
        estimate, lower, upper, se = np.stack(contents, axis=1).reshape(4, -1)
        return Reported(estimate, lower, upper, se, self._level)

    def marginals(self, names: Sequence[str]) -> dict[str, Marginals]:
        return {name: self._marginal(name) for name in names if name in self.labels}

    def outputs(self, estimands: Collection[str]) -> dict[str, np.ndarray]:
        outputs = {}
        for name, first in self._values[0].items():
            if name in estimands:
                continue
            if first.kind == "text":
                outputs[name] = np.array([values[name].content for values in self._values], object)
                continue
            if first.listed:
                for place in first.listed:
                    numbers = [values[name].listed[place] for values in self._values]
                    outputs[Estimand(name, place).label] = np.array(numbers)
                continue
            marginal = self._marginal(name)
            means = marginal.estimate if isinstance(marginal, Reported) else marginal.summary(0.5, "hpd").mean
            coords = coordinates(first.labels, first.shape)
            for own, column in zip(coords, means.reshape(len(self), -1).T, strict=True):
                outputs[Estimand(name, own).label] = column
        return outputs


def gathered(found: Iterable[Answer | Outcome], context: Context) -> Iterator[Outcome]:
    """A method's outcomes, with its single answers put into groups that can be summarised at once."""
    groups: dict[Hashable, list[tuple[Answer, dict[str, Value]]]] = {}
    held = 0

    def released() -> Iterator[Answers]:
        while groups:
            answers, values = zip(*groups.pop(next(iter(groups))), strict=True)
            yield Answers(answers, values, context.level)

    for one in found:
        if isinstance(one, Fits | Failure):
            yield one
        elif not isinstance(one, Answer):
            raise TypeError(
                f"`fit` must yield a misspec.Answer or what fit_many yields, not {type(one).__name__}"
            )
        elif isinstance(values := attempt(partial(_read_all, one, context), one.id), Failure):
            yield values
        else:
            form = tuple((name, value.form) for name, value in values.items())
            groups.setdefault(form, []).append((Answer(one.id, {}, one.reason, one.warning), values))
            held += sum(getattr(value.content, "size", 1000) for value in values.values())
        if held > _HELD_CELLS:
            held = 0
            yield from released()
    yield from released()
