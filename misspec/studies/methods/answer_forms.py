"""Telling what a plain function's answer is: a point, limits, draws or a SciPy distribution."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from misspec.analysis.posterior.marginals import law_shape
from misspec.definitions.chosen import Chosen
from misspec.errors import listing
from misspec.studies.estimands import labels_of

FORMS = "an estimate, (lower, upper), (estimate, lower, upper), draws or a frozen SciPy distribution"
_FEWEST_DRAWS = 20
_MOST_LISTED = 100  # an output with more numbers is taken for draws
_PART_COUNTS = (2, 3, 4)
_PART_LABELS = {
    "estimate": r"est(imate)?|mean|coef|point|value",
    "lower": r".*low.*|lo|lcl|lwr",
    "upper": r".*upper.*|.*high|hi|ucl|upr",
    "se": r"se|sd|std|std.?err(or)?",
}

type Shape = tuple[int, ...]


@dataclass
class Value:
    """`content` is [estimate, lower, upper, se] for "limits", draws on a first axis, a "law", or "text"."""

    kind: str
    content: Any
    shape: Shape = ()
    labels: tuple[str, ...] = ()
    listed: dict[tuple[str, ...], float] = field(default_factory=dict)
    """Each number by its coordinates, if it is a short array with no true value."""
    arm: int | str | None = None
    """The element that it is about, if it is an answer for a chosen one."""

    @property
    def form(self) -> tuple[Any, ...]:
        """Values of one form can be summarised together."""
        if self.kind == "law":
            law = self.content
            is_standard = type(law.dist).__name__.endswith("_gen")  # any other may hold data of its own
            family = type(law.dist) if is_standard else id(law.dist)
            return family, len(law.args), tuple(law.kwds), self.shape, self.arm is None
        return self.kind, np.shape(self.content), self.labels, tuple(self.listed), self.arm is None


def _limits(parts: Sequence[Any]) -> Value:
    if len(parts) == 2:
        parts = [None, *parts]
    labelled = next((part for part in parts if isinstance(part, pd.Series)), None)
    if labelled is not None:
        parts = [part.reindex(labelled.index) if isinstance(part, pd.Series) else part for part in parts]
    numbers = [np.nan if part is None else part for part in [*parts, None, None, None][:4]]
    content = np.array(np.broadcast_arrays(*numbers), dtype=float)
    return Value("limits", content, content.shape[1:], labels_of(labelled))


def _draws(name: str, value: Any, shape: Shape | None) -> Value:
    draws = np.ravel(value) if shape == () else np.asarray(value)
    if draws.dtype.kind not in "iub":
        draws = draws.astype(float)
    if shape is not None and np.isnan(draws).any():
        raise ValueError(f"some draws of {name!r} are NaN")
    return Value("draws", draws, draws.shape[1:])


def _named_parts(value: Any) -> list[Any] | None:
    """[estimate, lower, upper, se] from a dict, a Series or a table's columns, if they are so labelled."""
    found = {}
    for label in value.keys():  # noqa: SIM118 (a Series iterates over its values)
        matches = [part for part, form in _PART_LABELS.items() if re.fullmatch(form, str(label).lower())]
        if not matches or matches[0] in found:
            return None
        found[matches[0]] = value[label]
    return [found.get(part) for part in _PART_LABELS]


def _labelled(name: str, value: Any, shape: Shape | None) -> Value | None:
    """A dict, a Series or a table, if its labels say what it is."""
    is_table = isinstance(value, pd.DataFrame)
    # A vector's own elements may be called "low" and "high".
    is_vector = bool(shape) and not is_table and not any(np.ndim(part) for _, part in value.items())
    if not is_vector and (parts := _named_parts(value)):
        return _limits(parts)
    if is_table and value.shape[:1] == shape and list(value) in [list(range(n)) for n in _PART_COUNTS]:
        return _limits([column for _, column in value.items()])
    names = [label for label in value.keys() if isinstance(label, str)]  # noqa: SIM118
    if not names or (is_table and len(value) >= _FEWEST_DRAWS and value.shape[1:] == shape):
        return None
    if shape is None or is_vector or (len(names) == 1 and not is_table):
        return None if is_table else _limits([pd.Series(value)])
    raise TypeError(
        f"the answer for {name!r} is labelled {listing(map(repr, names))}, which must be among "
        f"{listing(map(repr, _PART_LABELS))}"
    )


def _by_element(name: str, value: Any, shape: Shape | None) -> bool:
    """Whether it has a row of limits for each element, as `conf_int()` gives."""
    is_grid = isinstance(value, np.ndarray) or (
        isinstance(value, list) and isinstance(value[0], tuple | list)
    )
    if not shape or not is_grid or np.shape(value) not in [(*shape, count) for count in _PART_COUNTS]:
        return False
    if np.shape(value)[1:] == shape:
        raise TypeError(
            f"the answer for {name!r} is square, so its limits could be rows or columns. Give a tuple, "
            "as in (limits[:, 0], limits[:, 1])"
        )
    return True


def _numbers(name: str, value: Any, shape: Shape | None) -> Value:
    if {"chain", "draw"} <= set(getattr(value, "dims", ())):
        value = value.stack(sample=("chain", "draw")).transpose("sample", ...).to_numpy()
    if isinstance(value, Mapping | pd.Series | pd.DataFrame) and (found := _labelled(name, value, shape)):
        return found
    if isinstance(value, Mapping):
        value = pd.Series(value)
    is_nested = isinstance(value, tuple | list) and any(np.ndim(part) for part in value[:4])
    own = (len(value), -1) if is_nested else np.shape(value)
    if not own or own == shape or (isinstance(value, pd.Series) and shape):
        return _limits([value])
    if own[0] and _by_element(name, value, shape):
        return _limits(list(np.moveaxis(value, -1, 0)))
    if shape == () and np.prod(own) >= _FEWEST_DRAWS:
        return _draws(name, value, shape)
    if own[0] in _PART_COUNTS:
        return _limits(list(np.asarray(value) if isinstance(value, pd.DataFrame) else value))
    return _draws(name, value, shape) if own[0] >= _FEWEST_DRAWS else _limits([value])


def coordinates(labels: Sequence[str], shape: Shape) -> list[tuple[str, ...]]:
    """Each element's own label, or else its index."""
    return [(label,) for label in labels] or [tuple(map(str, index)) for index in np.ndindex(shape)]


def _listed(value: Any) -> dict[tuple[str, ...], float]:
    if isinstance(value, Mapping):
        value = pd.Series(value)
    with suppress(TypeError, ValueError):  # parts of unequal shapes
        numbers = np.asarray(value, float)
        if numbers.ndim and numbers.size <= _MOST_LISTED:
            return dict(zip(coordinates(labels_of(value), numbers.shape), numbers.flat, strict=True))
    return {}


def read(name: str, value: Any, shape: Shape | None) -> Value:
    """`shape` is that of the true value, if there is one. It tells three estimates from one with limits."""
    if isinstance(value, Chosen):
        return replace(read(name, value.answer, ()), arm=value.arm)
    if hasattr(value, "ppf") and hasattr(value, "args"):
        return Value("law", value, law_shape(value))
    if hasattr(value, "icdf") and shape is not None:
        raise TypeError(
            f"the answer for {name!r} must be a frozen SciPy distribution, as in stats.norm(mean, sd)"
        )
    if isinstance(value, int | float | np.number | np.bool_ | None):
        return _limits([value])
    if shape is None and (isinstance(value, str) or not isinstance(value, Iterable)):
        return Value("text", value if isinstance(value, str) else str(value)[:300])
    if isinstance(value, str):
        raise TypeError(f"the answer for {name!r} is text, and must be {FORMS}")
    found = _numbers(name, value, shape)
    if shape is None:
        found.listed = _listed(value)
    return found
