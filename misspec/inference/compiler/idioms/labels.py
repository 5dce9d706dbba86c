"""Stand-ins for columns of labels. What a factory does with one is recorded, and redone on each data set.

A result with a number for each row becomes a slot. Any other, such as the list of sites, is given to the
factory as it is, and must then be the same in every data set that the template serves.
"""

import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pytensor
from pytensor.graph import Variable

from misspec.inference.compiler.idioms.patching import patched
from misspec.inference.compiler.slots import with_spare_rows
from misspec.models.math.numeric import Tensor

type Path = tuple[int, ...]
"""The place of a step's result, and then of a part of it if that is a tuple."""

_COLUMNS = pd.Series | pd.Categorical | pd.api.extensions.ExtensionArray | np.ndarray | pd.DataFrame
_PANDAS_FUNCTIONS = ("factorize", "unique", "Categorical", "get_dummies")


def _plain(value: Any) -> Any:
    return np.asarray(value).tolist() if isinstance(value, _COLUMNS | pd.Index) else value


@dataclass
class _Step:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]


@dataclass
class Recording:
    """`wrap` makes a stand-in of a slot, given its column's argument and the value that it stands for."""

    data: Mapping[str, Any]
    wrap: Callable[[Tensor, str, Any], Any]
    padded: frozenset[str]
    slots: list[Tensor]
    """The template's, to which more are added."""
    _steps: list[_Step] = field(default_factory=list)
    _filled: list[tuple[Path, bool]] = field(default_factory=list)
    _pinned: list[tuple[Path, Any]] = field(default_factory=list)

    def column(self, name: str, key: Any = None) -> Labels:
        """An argument, or one column of a DataFrame, taken for labels."""

        def read(data: Mapping[str, Any]) -> Any:
            return data[name] if key is None else data[name][key]

        rows = len(self.data[name])
        self._steps.append(_Step(read, (Labels(self, (), self.data, name, rows),), {}))
        return Labels(self, (len(self._steps) - 1,), read(self.data), name, rows)

    def apply(self, source: Labels, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        if any(isinstance(own, Variable) for own in (*arguments, *keywords.values())):
            raise TypeError("it combines labels with numbers")
        self._steps.append(_Step(function, arguments, keywords))
        result = function(*(own._value if isinstance(own, Labels) else own for own in arguments), **keywords)
        return self._given(source, (len(self._steps) - 1,), result)

    def _given(self, source: Labels, path: Path, result: Any) -> Any:
        """What the factory gets in place of a result."""
        if isinstance(result, tuple):
            return tuple(self._given(source, (*path, place), part) for place, part in enumerate(result))
        is_by_row = isinstance(result, _COLUMNS) and np.ndim(result) and len(result) == source._rows
        if is_by_row and not isinstance(result, pd.DataFrame) and (array := _numbers(result)) is not None:
            is_padded = source._name in self.padded
            self._filled.append((path, is_padded))
            example = with_spare_rows(array) if is_padded else array
            self.slots.append(pytensor.shared(example, f"slot {len(self.slots)}", shape=example.shape))
            return self.wrap(self.slots[-1], source._name, result)
        if is_by_row or callable(result) or type(result).__name__.endswith(("Accessor", "Methods")):
            return Labels(self, path, result, source._name, source._rows)
        self._pinned.append((path, _plain(result)))
        return result

    def values(self, data: Mapping[str, Any]) -> list[np.ndarray] | None:
        """What the slots hold for another data set. None if the factory would have gone another way."""
        results: list[Any] = []

        def at(path: Path) -> Any:
            found: Any = results if path else data
            for place in path:
                found = found[place]
            return found

        try:
            for step in self._steps:
                arguments = (at(own._path) if isinstance(own, Labels) else own for own in step.arguments)
                results.append(step.function(*arguments, **step.keywords))
            if any(_plain(at(path)) != value for path, value in self._pinned):
                return None
        except Exception:  # an ordinary build will meet it too, and report it
            return None
        filled = []
        for (path, is_padded), slot in zip(self._filled[::-1], self.slots[::-1], strict=False):
            if (array := _numbers(at(path))) is None:
                return None
            filled.append(with_spare_rows(array) if is_padded else array)
            if (array.dtype, filled[-1].shape) != (slot.dtype, slot.type.shape):
                return None
        return filled[::-1]


def _numbers(column: Any) -> np.ndarray | None:
    """Those of a plain array or Series. A categorical of numbers is still labels."""
    is_numbers = isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiub"
    return np.asarray(column) if is_numbers and not np.isnan(column).any() else None


class Labels:
    """Stands for a column of labels, or for one of its methods or accessors."""

    def __init__(self, recording: Recording, path: Path, value: Any, name: str, rows: int) -> None:
        self._recording, self._path, self._value, self._name, self._rows = recording, path, value, name, rows

    def _then(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        return self._recording.apply(self, function, *arguments, **keywords)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._then(getattr, self, name)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._then(operator.call, self, *arguments, **keywords)

    def __eq__(self, other: object) -> Any:
        return self._then(operator.eq, self, other)

    def __ne__(self, other: object) -> Any:
        return self._then(operator.ne, self, other)

    def __len__(self) -> int:
        return self._then(len, self)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._then(list, self))

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        return np.array(list(self))

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        return self._then(function, *arguments, **keywords)


class _Accepting:
    """A function or a class of pandas', which now takes a stand-in too. pandas itself goes on using it."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, self._original)

    def __call__(self, values: Any, *arguments: Any, **keywords: Any) -> Any:
        if isinstance(values, Variable) and hasattr(values.tag, "as_labels"):
            values = values.tag.as_labels()  # whole numbers can be labels
        if isinstance(values, Labels):
            return values._then(self._original, values, *arguments, **keywords)
        return self._original(values, *arguments, **keywords)


@contextmanager
def labels_accepted() -> Iterator[None]:
    with ExitStack() as stack:
        for name in _PANDAS_FUNCTIONS:
            stack.enter_context(patched(pd, name, _Accepting(getattr(pd, name))))
        yield
