"""A data set as the arrays that a symbolic template holds."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass
class Slots:
    """`arrays` has the data in the order of `names`, then masks for the real rows of padded data."""

    names: list[str]
    arrays: list[np.ndarray]
    masks: dict[str, int]

    @property
    def key(self) -> Hashable:
        return (*self.names, *[(array.dtype, array.shape) for array in self.arrays], *self.masks.items())


def _room_for(length: int) -> int:
    """The next of 8, 12, 16, 24, 32 and so on, so that a few compiled shapes serve all lengths."""
    power = 2 ** max((length - 1).bit_length(), 3)
    return power * 3 // 4 if 8 < length <= power * 3 // 4 else power


def as_slots(data: Mapping[str, Any], padded: Collection[str] = ()) -> Slots | None:
    """None if a tensor cannot stand in for the data. Those named in `padded` vary in length."""
    arrays = []
    masks = {}
    lengths: dict[int, int] = {}
    for name, value in data.items():
        is_nested = isinstance(value, list | tuple) and not all(map(np.isscalar, value))
        if is_nested or isinstance(value, np.ma.MaskedArray):
            return None
        array = np.asarray(value)
        # PyMC turns a missing observation into a parameter, which makes it another model.
        if array.dtype.kind not in "fiub" or (array.dtype.kind == "f" and np.isnan(array).any()):
            return None
        if name in padded and array.ndim and len(array) > 1:
            masks[name] = len(data) + lengths.setdefault(len(array), len(lengths))
            array = array[np.arange(_room_for(len(array))) % len(array)]
        arrays.append(array)
    return Slots(list(data), arrays + [np.arange(_room_for(length)) < length for length in lengths], masks)
