"""Answers that a method works out for itself: points, limits, draws or SciPy distributions."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from misspec.analysis.performance.estimand import Estimand
from misspec.analysis.posterior.draws import WeightedDraws
from misspec.analysis.posterior.marginals import Laws, Marginals, Reported, law_shape
from misspec.inference.batch import Context
from misspec.inference.isolation import attempt
from misspec.inference.posterior.outcomes import Failure, Fits, Outcome
from misspec.studies.estimands import labels_of

_FEWEST_DRAWS = 20
_HELD_CELLS = 2**21  # numbers kept before they are summarised
_FORMS = "an estimate, (lower, upper), (estimate, lower, upper), draws or a frozen SciPy distribution"


@dataclass
class Answer:
    """One data set's answer, in the form that a plain function returns.

    Names with no true value are kept as the method's own outputs. A `reason` marks it as unreliable.
    """

    id: int
    values: Mapping[str, Any]
    reason: str = ""
    warning: str = ""


@dataclass
class _Value:
    """`content` is [estimate, lower, upper, se] for "limits", draws on a first axis, a "law", or "text"."""

    kind: str
    content: Any
    shape: tuple[int, ...] = ()
    labels: tuple[str, ...] = field(default=())

    @property
    def form(self) -> tuple[Any, ...]:
        """Values of one form can be summarised together."""
        if self.kind == "law":
            law = self.content
            is_standard = type(law.dist).__name__.endswith("_gen")  # any other may hold data of its own
            family = type(law.dist) if is_standard else id(law.dist)
            return family, len(law.args), tuple(law.kwds), self.shape
        return self.kind, np.shape(self.content), self.labels


def _limits(parts: Sequence[Any]) -> _Value:
    if len(parts) == 2:
        parts = [None, *parts]
    labelled = next((part for part in parts if isinstance(part, pd.Series)), None)
    if labelled is not None:
        parts = [part.reindex(labelled.index) if isinstance(part, pd.Series) else part for part in parts]
    numbers = [np.nan if part is None else part for part in [*parts, None, None, None][:4]]
    content = np.array(np.broadcast_arrays(*numbers), dtype=float)
    return _Value("limits", content, content.shape[1:], labels_of(labelled))


def _read(name: str, value: Any, shape: tuple[int, ...] | None) -> _Value:
    """`shape` is that of the true value, if there is one. It tells three estimates from one with limits."""
    if hasattr(value, "ppf") and hasattr(value, "args"):
        return _Value("law", value, law_shape(value))
    if shape is None and not isinstance(value, int | float | np.number | np.bool_ | Iterable | None):
        return _Value("text", str(value)[:300])
    if isinstance(value, str):
        if shape is not None:
            raise TypeError(f"the answer for {name!r} is text, and must be {_FORMS}")
        return _Value("text", value)
    if isinstance(value, Mapping):
        value = pd.Series(value)
    if {"chain", "draw"} <= set(getattr(value, "dims", ())):
        value = value.stack(sample=("chain", "draw")).transpose("sample", ...).to_numpy()
    is_nested = isinstance(value, tuple | list) and any(np.ndim(part) for part in value[:4])
    own = (len(value), -1) if is_nested else np.shape(value)
    is_point = not own or own == shape or (isinstance(value, pd.Series) and bool(shape))
    if not is_point and 2 <= own[0] <= 4:
        return _limits(list(value))
    if not is_point and own[0] >= _FEWEST_DRAWS:
        draws = np.asarray(value)
        draws = draws.ravel() if shape == () else draws
        return _Value("draws", draws if draws.dtype.kind in "iub" else draws.astype(float), draws.shape[1:])
    return _limits([value])


def _read_all(answer: Answer, context: Context) -> dict[str, _Value]:
    if not isinstance(answer.values, Mapping):
        raise TypeError(
            f"a method must return a PyMC model, or a dict that gives each estimand {_FORMS}, "
            f"not {type(answer.values).__name__}"
        )
    return {str(n): _read(n, value, context.shapes.get(n)) for n, value in answer.values.items()}


class Answers(Fits):
    """Answers of one form, for several data sets."""

    def __init__(
        self, answers: Sequence[Answer], values: Sequence[Mapping[str, _Value]], level: float
    ) -> None:
        columns = {"sampler": "function", "reason": [answer.reason for answer in answers]}
        if any(answer.warning for answer in answers):
            columns["warning"] = [answer.warning for answer in answers]
        super().__init__(np.array([answer.id for answer in answers]), columns)
        self.labels = {name: value.labels for name, value in values[0].items()}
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
            marginal = self._marginal(name)
            means = marginal.estimate if isinstance(marginal, Reported) else marginal.summary(0.5, "hpd").mean
            numbered = [tuple(map(str, index)) for index in np.ndindex(first.shape)]
            coords: list[Any] = list(zip(first.labels)) or numbered
            for own, column in zip(coords, means.reshape(len(self), -1).T, strict=True):
                outputs[Estimand(name, own).label] = column
        return outputs


def gathered(found: Iterable[Answer | Outcome], context: Context) -> Iterator[Outcome]:
    """A method's outcomes, with its single answers put into groups that can be summarised at once."""
    groups: dict[Hashable, list[tuple[Answer, dict[str, _Value]]]] = {}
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
