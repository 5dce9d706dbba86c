"""Passing data and settings to a user's function by name, so that it cannot change them for anyone else."""

import copy
import functools
import os
import sysconfig
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph import Variable

from misspec.definitions.signatures import parameters_of
from misspec.errors import InputError, listing

_UNCHANGEABLE = (int, float, str, bytes, np.generic, type(None), Variable)
_CONTAINERS = (np.ndarray, list, tuple, dict, set, pd.Series, pd.DataFrame)
_FRAME_NAMES = ("data", "df", "frame")
_LARGEST_COPIED_SETTING = 2**20  # bytes
_LIBRARY_FOLDERS = (
    *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parents[1]) + os.sep,
    str(Path(np.__file__).parents[1]) + os.sep,
    "<frozen",
)


class Signature:
    """The names that a function takes. `skip` counts the leading arguments that are passed by position."""

    def __init__(self, function: Callable[..., Any], skip: int = 0) -> None:
        parameters = parameters_of(function)[skip:]
        named = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        # A value that the user has fixed with functools.partial wins over the scenario's.
        self._fixed = set(function.keywords) if isinstance(function, functools.partial) else set()
        self.names = [p.name for p in named if p.name not in self._fixed]
        self.defaults = {p.name: p.default for p in named if p.default is not p.empty}
        self.takes_anything = any(p.kind is p.VAR_KEYWORD for p in parameters)

    def pick(self, values: Mapping[str, Any]) -> dict[str, Any]:
        if self.takes_anything:
            return {name: value for name, value in values.items() if name not in self._fixed}
        return {name: values[name] for name in self.names if name in values}

    def check(self, who: str, offered: Mapping[str, Collection[str]]) -> None:
        """Refuse a function that needs something which none of the named sources offers."""
        known = {name for names in offered.values() for name in names}
        missing = [name for name in self.names if name not in known and name not in self.defaults]
        if missing:
            sources = "; ".join(f"{source}: {listing(names, 40)}" for source, names in offered.items())
            frames = [name for name in missing if name in _FRAME_NAMES]
            hint = f" To pass a DataFrame whole, name it: {{{frames[0]!r}: frame}}." if frames else ""
            raise InputError(
                f"{who} takes {listing(map(repr, missing))}, which nothing supplies. "
                f"Valid names are {sources}.{hint}"
            )


def _copy(value: Any, other: Callable[[Any], Any]) -> Any:
    """A copy of containers to any depth. `other` deals with whatever else they hold."""
    if isinstance(value, _UNCHANGEABLE):
        return value
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value.copy(order="K")
    if type(value) in (list, tuple):
        return type(value)([_copy(item, other) for item in value])
    if type(value) is dict:
        return {key: _copy(item, other) for key, item in value.items()}
    # pandas copies no deeper than its cells.
    if isinstance(value, pd.Series) and value.dtype == object:
        return pd.Series(copy.deepcopy(value.to_numpy()), value.index, object, value.name)
    if isinstance(value, pd.DataFrame):
        frame = value.copy()
        for place in np.flatnonzero(value.dtypes.to_numpy() == np.dtype(object)):
            frame.isetitem(int(place), _copy(value.iloc[:, place], other))
        return frame
    return copy.deepcopy(value) if isinstance(value, _CONTAINERS) else other(value)


def _deep_copy(value: Any) -> Any:
    try:
        return copy.deepcopy(value)
    except TypeError, copy.Error:  # such as an open file, which has no copy
        return value


def copied(data: Mapping[str, Any]) -> dict[str, Any]:
    """Data that a user's function may change as it likes."""
    return {name: _copy(value, _deep_copy) for name, value in data.items()}


def lent(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The same for a scenario's values. Objects keep their identity, and large arrays are read-only."""

    def lend(value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.nbytes > _LARGEST_COPIED_SETTING:
            view = value.view()
            view.flags.writeable = False
            return view
        return _copy(value, lambda item: item)

    return {name: lend(value) for name, value in settings.items()}


def unwrapped(function: Callable[..., Any]) -> Callable[..., Any]:
    return unwrapped(function.func) if isinstance(function, functools.partial) else function


def is_library(path: str) -> bool:
    """Whether a file of code is Python's, an installed package's or ours, and not the user's own."""
    return path.startswith(_LIBRARY_FOLDERS)
