"""A data set as the arrays that a template holds, padded where their length varies."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
import pytensor

from misspec.models.math.numeric import Tensor

type Column = tuple[str, Hashable]
"""An argument's name, and a column's if the argument is a DataFrame."""
type Kind = Literal["series", "frame", "numbered frame", "labels"]


@dataclass
class Slots:
    """`arrays` has the data in the order of `columns`, then masks for the real rows of padded data."""

    columns: list[Column]
    arrays: list[np.ndarray]
    masks: dict[str, int]
    kinds: dict[str, Kind]
    """Of the arguments that are not plain numbers."""

    @property
    def key(self) -> Hashable:
        types = [(array.dtype, array.shape) for array in self.arrays]
        return (*self.columns, *types, *self.masks.items(), *self.kinds.items())


def shared_slots(arrays: Sequence[np.ndarray]) -> list[Tensor]:
    return [pytensor.shared(array, name=f"slot {i}", shape=array.shape) for i, array in enumerate(arrays)]


def room_for(length: int) -> int:
    """The next of 8, 12, 16, 24, 32 and so on, so that a few compiled shapes serve all lengths."""
    power = 2 ** max((length - 1).bit_length(), 3)
    return power * 3 // 4 if 8 < length <= power * 3 // 4 else power


def with_spare_rows(array: np.ndarray) -> np.ndarray:
    """The spare rows repeat real ones, so that whatever is valid for the data is valid for them."""
    return array[np.arange(room_for(len(array))) % len(array)]


def real_rows(length: int) -> np.ndarray:
    return np.arange(room_for(length)) < length


def _numbers(value: Any) -> np.ndarray | None:
    is_nested = isinstance(value, list | tuple) and not all(map(np.isscalar, value))
    if is_nested or isinstance(value, np.ma.MaskedArray):
        return None
    array = value.to_numpy() if isinstance(value, pd.Series) else np.asarray(value)
    # PyMC turns a missing observation into a parameter, which makes it another model.
    if array.dtype.kind not in "fiub" or (array.dtype.kind == "f" and np.isnan(array).any()):
        return None
    return array


def are_labels(value: Any) -> bool:
    is_column = (
        isinstance(value, np.ndarray | pd.Series | pd.api.extensions.ExtensionArray) and value.ndim == 1
    )
    return is_column and (isinstance(value.dtype, pd.CategoricalDtype) or pd.api.types.is_string_dtype(value))


def _frame_columns(frame: pd.DataFrame) -> dict[Hashable, np.ndarray]:
    """Any other column matters only if the factory reads it."""
    if not frame.columns.is_unique:
        return {}
    found = {name: _numbers(own) for name, own in frame.items() if isinstance(own.dtype, np.dtype)}
    return {name: array for name, array in found.items() if array is not None}


def _is_numbered(frame: pd.DataFrame) -> bool:
    return isinstance(frame.index, pd.RangeIndex) and (frame.index.start, frame.index.step) == (0, 1)


def as_slots(data: Mapping[str, Any], padded: Collection[str] = ()) -> Slots | None:
    """None if tensors cannot stand in for the data. Those named in `padded` vary in length."""
    arrays: dict[Column, np.ndarray] = {}
    kinds: dict[str, Kind] = {}
    for name, value in data.items():
        if isinstance(value, pd.DataFrame) and (columns := _frame_columns(value)):
            arrays |= {(name, column): array for column, array in columns.items()}
            kinds[name] = "numbered frame" if _is_numbered(value) else "frame"
        elif not isinstance(value, pd.DataFrame) and (array := _numbers(value)) is not None:
            arrays[name, None] = array
            kinds |= {name: "series"} if isinstance(value, pd.Series) else {}
        elif are_labels(value):
            kinds[name] = "labels"
        else:
            return None
    masks = {}
    lengths: dict[int, int] = {}
    for (name, column), array in arrays.items():
        if name in padded and array.ndim and len(array) > 1:
            masks[name] = len(arrays) + lengths.setdefault(len(array), len(lengths))
            arrays[name, column] = with_spare_rows(array)
    for name in (name for name, kind in kinds.items() if kind == "labels" and name in padded):
        masks[name] = len(arrays) + lengths.setdefault(len(data[name]), len(lengths))
    return Slots(list(arrays), [*arrays.values(), *map(real_rows, lengths)], masks, kinds)
