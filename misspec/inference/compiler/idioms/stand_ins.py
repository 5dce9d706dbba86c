"""Tensors that stand for NumPy arrays and pandas objects, and answer a user's code as those would.

Each answers only where the result is the same for every data set of its shape. Anything else raises, and the
factory is then built from the numbers.
"""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.tensor.sharedvar import TensorSharedVariable

from misspec.inference.arguments import is_library
from misspec.inference.compiler.idioms.labels import Labels, Recording
from misspec.inference.compiler.slots import Slots, are_labels
from misspec.models.math.numeric import Tensor

_OPERATORS = ("add", "sub", "mul", "truediv", "pow", "and", "or")
_ELEMENTWISE = (
    *(f"__{side}{name}__" for name in _OPERATORS for side in ("", "r")),
    *(f"__{name}__" for name in ("neg", "abs", "invert", "lt", "le", "gt", "ge")),
    *("astype", "log", "exp", "sqrt"),
)
_REDUCTIONS = ("sum", "mean", "std", "var", "min", "max")
_NUMPY_FUNCTIONS = {
    **{getattr(np, name): getattr(pt, name) for name in (*_REDUCTIONS, "ones_like", "zeros_like")},
    np.where: lambda *choices: pt.switch(*map(_exact, choices)),
    np.column_stack: lambda parts: pt.concatenate([pt.atleast_2d(_exact(p).T).T for p in parts], axis=1),
}


def is_called_by_the_user() -> bool:
    """Of the function that asks. To PyMC and PyTensor, a stand-in must be a tensor like any other."""
    return not is_library(sys._getframe(2).f_code.co_filename)


def _exact(value: Any) -> Tensor:
    """PyTensor would give a Python number the smallest type that holds it."""
    return value if isinstance(value, Variable) else pt.as_tensor(np.asarray(value))


def _length(tensor: Tensor) -> int:
    if not tensor.ndim or tensor.type.shape[0] is None:
        raise TypeError("it takes len() of data whose length changes")
    return tensor.type.shape[0]


def _are_data(values: Any) -> bool:
    """Whether an ordinary build would have had no tensor among these."""
    if isinstance(values, list | tuple):
        return all(map(_are_data, values))
    return isinstance(values, Array) or not isinstance(values, Variable)


class Array(pt.TensorVariable):
    """Stands for a NumPy array, and so does whatever is computed from such arrays alone."""

    def __len__(self) -> int:
        if not is_called_by_the_user():
            raise TypeError("a tensor has no len()")
        return _length(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """One object, as for any tensor. Given a length, NumPy would take it apart element by element."""
        boxed = np.empty((), object)
        boxed[()] = self
        return boxed

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in _NUMPY_FUNCTIONS and is_called_by_the_user() and _are_data(args):
            return as_array(_NUMPY_FUNCTIONS[function](*args, **kwargs))
        return function._implementation(*args, **kwargs)

    def compared(self, other: Any, is_equality: bool) -> Tensor:
        """What `==` gives, or else `!=`."""
        if not _are_data(other):
            raise TypeError("it compares data with a tensor by == or !=")
        found = (pt.eq if is_equality else pt.neq)(self, _exact(other))
        return _recast(found, Series if isinstance(self, Series) else Array)


def _method(name: str) -> Callable[..., Any]:
    def method(self: Array, *args: Any, **kwargs: Any) -> Any:
        is_the_users = is_called_by_the_user()
        if is_the_users and isinstance(self, Series):
            kwargs = _as_pandas_has_it(name, args, kwargs)
        found = getattr(pt.TensorVariable, name)(self, *args, **kwargs)
        is_new = isinstance(found, Variable) and found is not self
        if not (is_the_users and is_new and _are_data(args)):
            return found
        is_series = isinstance(self, Series) or (name in _ELEMENTWISE and Series in map(type, args))
        return _recast(found, Series if is_series and name not in _REDUCTIONS else Array)

    return method


def _as_pandas_has_it(name: str, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    if name == "__getitem__" and getattr(args[0], "dtype", None) != "bool":
        raise TypeError("it looks up a Series by its index")
    return {"ddof": 1} | kwargs if name in ("std", "var") else kwargs


for _name in (*_ELEMENTWISE, *_REDUCTIONS, "__getitem__"):
    setattr(Array, _name, _method(_name))


class _SharedArray(TensorSharedVariable, Array):
    """A slot that is its own stand-in."""


class Series(Array):
    def to_numpy(self, dtype: Any = None) -> Array:
        return as_array(self.copy().astype(np.dtype(dtype or self.dtype).name))

    values = property(to_numpy)


def _recast[A: Array](tensor: Tensor, kind: type[A]) -> A:
    tensor.__class__ = kind
    return tensor


def as_array(tensor: Tensor) -> Array:
    return _recast(tensor, _SharedArray if isinstance(tensor, TensorSharedVariable) else Array)


def as_series(tensor: Tensor) -> Series:
    return _recast(tensor.copy(), Series)


class Frame:
    """Stands for a DataFrame, of which it has the columns of numbers without gaps, and perhaps of labels."""

    def __init__(
        self, columns: Mapping[Any, Tensor], is_numbered: bool, labels: Mapping[Any, Callable[[], Labels]]
    ) -> None:
        """A frame `is_numbered` if its index counts from 0. `labels` has the columns that may be those."""
        self._columns = {name: as_series(column) for name, column in columns.items()}
        self._is_numbered = is_numbered
        self._labels = labels
        for name in labels.keys() & columns.keys():
            self._columns[name].tag.as_labels = labels[name]

    def __len__(self) -> int:
        return _length(next(iter(self._columns.values())))

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, Array) and key.dtype == "bool":
            return Frame({name: column[key] for name, column in self._columns.items()}, False, {})
        if isinstance(key, list):
            return _Table([self[name] for name in key])
        if key not in self._columns and key not in self._labels:
            raise TypeError(f"it reads {key!r}, which is not a column of labels, or of numbers without gaps")
        return self._columns[key] if key in self._columns else self._labels[key]()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        # Not an AttributeError, to which `hasattr` would quietly give another answer than for the data.
        if hasattr(pd.DataFrame, name):
            raise TypeError(f"it uses a DataFrame's `{name}`")
        return self[name]

    @property
    def index(self) -> pd.RangeIndex:
        if not self._is_numbered:
            raise TypeError("it uses a DataFrame's own index")
        return pd.RangeIndex(len(self))


class _Table:
    """Stands for some of a DataFrame's columns, on their way to a design matrix."""

    def __init__(self, columns: list[Series]) -> None:
        self._columns = columns

    def to_numpy(self, dtype: Any = None) -> Array:
        return as_array(pt.stack([column.to_numpy(dtype) for column in self._columns], axis=1))

    values = property(to_numpy)


def stand_ins(
    data: Mapping[str, Any], slots: Slots, shared: list[Tensor]
) -> tuple[dict[str, Any], Recording]:
    """A factory's arguments, given a shared variable for each slot, and what it then does with labels."""

    def real_rows(slot: Tensor, name: str) -> Tensor:
        return slot[shared[slots.masks[name]]] if name in slots.masks else slot

    def like(slot: Tensor, name: str, value: Any) -> Array:
        return (as_series if isinstance(value, pd.Series) else as_array)(real_rows(slot, name))

    recording = Recording(data, like, frozenset(slots.masks), shared)
    columns: dict[str, dict[Any, Tensor]] = {}
    for (name, column), slot in zip(slots.columns, shared, strict=False):
        columns.setdefault(name, {})[column] = slot

    def stand_in(name: str) -> Any:
        kind = slots.kinds.get(name, "")
        if kind == "labels":
            return recording.column(name)
        if not kind.endswith("frame"):
            return like(columns[name][None], name, data[name])
        own = {column: real_rows(slot, name) for column, slot in columns[name].items()}
        keys = [key for key, column in data[name].items() if key in own or are_labels(column)]
        return Frame(
            own, kind == "numbered frame", {key: partial(recording.column, name, key) for key in keys}
        )

    return {name: stand_in(name) for name in data}, recording
