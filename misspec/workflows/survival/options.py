"""Checks on options that need no PyMC, so that a slip is refused at once."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from misspec.definitions.family_names import CURE_SUFFIX, FLEXIBLE_FAMILIES, STANDARD_FAMILIES
from misspec.errors import InputError, as_list, check_choice

if TYPE_CHECKING:
    from misspec.models import Family

type Families = str | Family | Sequence[str | Family]
type Profiles = Mapping[str, Any] | Sequence[Mapping[str, Any]] | pd.DataFrame


def family_list(family: Families | None) -> "list[str | Family]":
    """Names, or `Family` objects, from one of them, a list, or text with commas. The default is all seven."""
    if family is None:
        return list(STANDARD_FAMILIES)
    given = family.split(",") if isinstance(family, str) else as_list(family)
    families = [one.strip().lower() if isinstance(one, str) else one for one in given]
    for one in families or [""]:
        if not hasattr(one, "log_survival"):  # `Family` itself would bring PyMC
            name = one.removesuffix(CURE_SUFFIX) if isinstance(one, str) else one
            check_choice("family", name, STANDARD_FAMILIES + FLEXIBLE_FAMILIES)
    return list(dict.fromkeys(families))


def positive_times(what: str, times: Any, zero: bool = False) -> list[float]:
    """One time or several, in order. With `zero`, 0 may be among them."""
    try:
        values = np.ravel(np.asarray(as_list(times), dtype=float))
    except (TypeError, ValueError):
        raise InputError(f"{what} must be numbers, not {times!r}.") from None
    allowed = (values >= 0 if zero else values > 0) & (values < np.inf)
    if not (0 < len(values) <= 10_000 and allowed.all()):
        least = "0 or more" if zero else "above 0"
        raise InputError(f"{what} must be {least}, and there may be at most 10,000 of them.")
    return sorted(set(values.tolist()))


def rounded_down(value: float) -> float:
    """To two significant figures, for a default that reads well."""
    unit = 10.0 ** (np.floor(np.log10(value)) - 1)
    return float(f"{np.floor(value / unit) * unit:.2g}")
