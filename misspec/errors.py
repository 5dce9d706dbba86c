"""The errors that misspec raises on purpose, and the wording that they share."""

from collections.abc import Iterable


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
    if value not in options:
        raise InputError(f"Unknown {what} {value!r}. Choose from: {listing(options, 40)}.")


def check_probability(what: str, value: float) -> None:
    """Refuse a value that is not strictly between 0 and 1."""
    if not 0 < value < 1:
        raise InputError(f"{what} must lie strictly between 0 and 1, not {value}.")


def describe(error: BaseException) -> str:
    """One line on an exception, short enough for a table cell."""
    first_line = next(iter(str(error).strip().splitlines()), "")
    return f"{type(error).__name__}: {first_line}"[:300]
