"""Numbers, sets and lists as a reader sees them: rounded to their error, and in words."""

import math
from collections.abc import Iterable

import pandas as pd


def number(value: float, digits: int = 3) -> str:
    """A number to some significant figures, without an exponent unless it is very large or small."""
    if pd.isna(value):
        return ""
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    if value == 0 or not 1e-4 <= abs(value) < 1e7:
        return f"{value:.{digits}g}"
    return f"{value:.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"


def brief(value: float) -> str:
    """The same with no trailing zeros, for a value that is exact: `0.5`, and not `0.500`."""
    return f"{float(number(value)):g}" if math.isfinite(value) else number(value)


def _rounded_alike(values: tuple[float, ...], spread: float, digits: int) -> list[str]:
    """Numbers rounded to the place that shows `digits` significant figures of `spread`."""
    largest = max((abs(value) for value in values if math.isfinite(value)), default=0)
    if not (1e-6 <= spread < math.inf and largest < 1e7):
        return [number(value) for value in values]
    decimals = max(0, digits - 1 - math.floor(math.log10(spread)))
    return [f"{value:z.{decimals}f}" if math.isfinite(value) else number(value) for value in values]


def with_error(value: float, mcse: float, usual: float = math.nan) -> str:
    """`0.943 (0.007)`: a value to the first figure of its Monte Carlo SE, or the second if that is 1 or 2.

    Values that are read together get the decimals of their `usual` SE, unless their own is far from it.
    """
    if not (math.isfinite(value) and math.isfinite(mcse)):
        return number(value)
    if mcse < 1e-12 * abs(value):  # a constant, but for rounding
        mcse = 0.0
    unit = 10.0 ** math.floor(math.log10(usual / 1.5)) if 0 < usual < math.inf else math.nan
    spread = 2 * unit if 0.6 * unit <= mcse < 300 * unit else mcse / 3
    return "{} ({})".format(*_rounded_alike((value, mcse), spread, 1))


def point_in(value: float, lower: float, upper: float) -> str:
    """A value to three figures of its interval's width, as a set's ends are."""
    return _rounded_alike((value,), upper - lower, 3)[0]


def with_interval(value: float, lower: float, upper: float) -> str:
    """`1.31 (1.16 to 1.48)`, to two figures of the distance to the nearer end."""
    if math.isnan(value):
        return ""
    if math.isnan(lower) or math.isnan(upper):
        return number(value)
    reach = min((d for d in (value - lower, upper - value) if d > 0), default=math.nan)
    return "{} ({} to {})".format(*_rounded_alike((value, lower, upper), reach, 2))


def chance(probability: float) -> str:
    """As a per cent that never rounds to certainty."""
    if probability < 0.001 or probability > 0.999:
        return "<0.1%" if probability < 0.001 else ">99.9%"
    return f"{probability:.0%}" if 0.1 <= probability <= 0.9 else f"{probability:.1%}"


def set_in_words(region: object, level: float) -> str:
    """The set `{1} ∪ [1.01, 1.45]` as `95% credible set: exactly 1, or 1.01 to 1.45`."""
    pieces = str(region).split(" ∪ ")
    words = [f"exactly {own[1:-1]}" if own[0] == "{" else own[1:-1].replace(", ", " to ") for own in pieces]
    is_interval = len(pieces) == 1 and pieces[0][0] != "{"
    return f"{100 * level:g}% credible {'interval' if is_interval else 'set:'} {', or '.join(words)}"


def set_notes(sets: Iterable[str]) -> list[str]:
    """What to say under a table with these sets in it."""
    has_points = any("{" in text for text in sets)
    return ["A set may come in pieces, joined by ∪. The value in braces is that of no effect."] * has_points


def label(value: object) -> str:
    """A scenario's value as text."""
    if isinstance(value, float):
        return "none" if math.isnan(value) else f"{value:.10g}"
    return "none" if value is None else str(value)


def capitalised(text: str) -> str:
    """With a capital first letter, and the rest as it was."""
    return text[:1].upper() + text[1:]


def in_words(names: Iterable[object], most: int = 6) -> str:
    """`a, b and c`, with a long list cut short."""
    items = [str(name) for name in names]
    if len(items) > most + 1:
        items = [*items[:most], f"{len(items) - most:,} others"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
