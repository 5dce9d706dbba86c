"""Passing data and scenario values to a user's function by name."""

import copy
import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from misspec.errors import InputError, listing


class Wants:
    """The names that a function takes. `skip` counts the leading arguments that are passed by position."""

    def __init__(self, function: Callable[..., Any], skip: int = 0) -> None:
        parameters = list(inspect.signature(function).parameters.values())[skip:]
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
            raise InputError(
                f"{who} takes {listing(map(repr, missing))}, which nothing supplies. Valid names are "
                f"{sources}."
            )


def copied(data: Mapping[str, Any]) -> dict[str, Any]:
    """Data that user code may change, or go on changing, without the other methods seeing it."""
    mutable = (np.ndarray, list, dict, pd.Series, pd.DataFrame)
    return {name: copy.copy(value) if isinstance(value, mutable) else value for name, value in data.items()}


def unwrapped(function: Callable[..., Any]) -> Callable[..., Any]:
    return unwrapped(function.func) if isinstance(function, functools.partial) else function
