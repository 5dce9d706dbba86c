"""Checks on options that need no PyMC, so that a slip is refused at once."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from misspec.definitions.family_names import CURE_SUFFIX, FLEXIBLE_FAMILIES, STANDARD_FAMILIES
from misspec.errors import InputError, check_choice

if TYPE_CHECKING:
    from misspec.models import Family

type Families = str | Family | Sequence[str | Family]


def family_list(family: Families | None) -> "list[str | Family]":
    """Names, or `Family` objects, from one of them, a list, or text with commas. The default is all seven."""
    if family is None:
        return list(STANDARD_FAMILIES)
    given: Sequence[str | Family]
    if isinstance(family, str):
        given = family.split(",")
    else:
        given = family if isinstance(family, Sequence) else [family]
    families = [one.strip().lower() if isinstance(one, str) else one for one in given]
    for one in families or [""]:
        if isinstance(one, str):
            check_choice("family", one.removesuffix(CURE_SUFFIX), STANDARD_FAMILIES + FLEXIBLE_FAMILIES)
    return list(dict.fromkeys(families))


def positive_times(what: str, times: Any) -> list[float]:
    values = np.ravel(np.asarray(times, dtype=float))
    if not (0 < len(values) <= 10_000 and ((values > 0) & (values < np.inf)).all()):
        raise InputError(f"{what} must be above 0, and there may be at most 10,000 of them.")
    return sorted(set(values.tolist()))


def rounded_down(value: float) -> float:
    """To two significant figures, for a default that reads well."""
    unit = 10.0 ** (np.floor(np.log10(value)) - 1)
    return float(f"{np.floor(value / unit) * unit:.2g}")
