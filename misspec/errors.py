"""The errors that misspec raises on purpose, and the wording that they share."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any

from misspec.definitions.signatures import parameters_of


class MisspecError(Exception):
    """A problem that the user can act on. The command line prints it without a traceback."""


class InputError(MisspecError, ValueError):
    """A study, an option or a file that is refused before any work is done."""


class RunError(MisspecError, RuntimeError):
    """A run that had to stop. Whatever it had stored is intact."""


def listing(names: Iterable[object], most: int = 20) -> str:
    """Join names for a message, cutting a long list short."""
    items = [str(name) for name in names]
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return (", ".join(items[:most]) or "none") + rest


def counted(count: int, noun: str) -> str:
    """A count with its noun, as in "1 row" and "1,200 rows"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def check_choice(what: str, value: object, choices: Iterable[object]) -> None:
    """Refuse a value that is not one of the choices, naming them."""
    options = list(choices)
    if getattr(value, "ndim", 0) or value not in options:  # an array cannot be looked for in a list
        raise InputError(f"Unknown {what} {value!r}. Choose from: {listing(options, 40)}.")


def _is_number(value: object) -> bool:
    if getattr(value, "shape", None) == ():
        value = value.item()  # type: ignore[attr-defined]
    return isinstance(value, Real) and not isinstance(value, bool)


def check_probability(what: str, value: float) -> None:
    """Refuse a value that is not strictly between 0 and 1."""
    if not _is_number(value):
        raise InputError(f"{what} must be a number strictly between 0 and 1, not {value!r}.")
    if not 0 < value < 1:
        raise InputError(f"{what} must lie strictly between 0 and 1, not {value}.")


def check_count(what: str, value: Any, least: int, most: int) -> None:
    """Refuse a value that is not a whole number in a range."""
    if not isinstance(value, Integral) or isinstance(value, bool) or not least <= int(value) <= most:
        raise InputError(f"{what} must be a whole number from {least} to {most:,}, not {value!r}.")


def check_number(what: str, value: Any, least: float = -math.inf, most: float = math.inf) -> None:
    """Refuse a value that is not one number in a closed range."""
    if not (_is_number(value) and least <= value <= most):
        limits = "" if (least, most) == (-math.inf, math.inf) else f" from {least:g} to {most:g}"
        raise InputError(f"{what} must be a number{limits}, not {value!r}.")


def check_positive(what: str, value: Any) -> None:
    """Refuse a value that is not one finite number above 0."""
    if not (_is_number(value) and 0 < value < math.inf):
        raise InputError(f"{what} must be above 0, and a finite number, not {value!r}.")


def check_kind(what: str, value: object, kind: Any, wanted: str) -> None:
    """Refuse a value of the wrong type. `wanted` describes the right one."""
    if not isinstance(value, kind):
        shown = repr(value)
        got = shown if len(shown) <= 40 and "\n" not in shown else f"a {type(value).__name__}"
        raise InputError(f"{what} must be {wanted}, not {got}.")


def as_list(value: Any) -> list[Any]:
    """The items of a collection. One string, or any other single value, stands for a list of itself."""
    several = (
        isinstance(value, Iterable) and not isinstance(value, str) and getattr(value, "shape", None) != ()
    )
    return list(value) if several else [value]


def known_options[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Refuse a keyword that a function lacks by naming those that it has."""
    names = [own.name for own in parameters_of(function) if own.name != "self"]

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        for name in kwargs:
            check_choice("option", name, names)
        return function(*args, **kwargs)

    return checked


@contextmanager
def reading(what: str) -> Iterator[None]:
    """A command may read several tables, so an error says which."""
    try:
        yield
    except InputError as error:
        raise InputError(f"In {what}: {error}") from None


def describe(error: BaseException) -> str:
    """One line on an exception, short enough for a table cell."""
    first_line = next(iter(str(error).strip().splitlines()), "")
    return f"{type(error).__name__}: {first_line}"[:300]
