"""Checks on options that need no PyMC, so that a slip is refused at once."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from misspec.errors import InputError, check_choice

STANDARD_FAMILIES = ("exponential", "weibull", "gamma", "lognormal", "loglogistic", "gompertz", "gengamma")
FLEXIBLE_FAMILIES = ("piecewise", "weibull-mixture")


def family_list(family: Any) -> list[Any]:
    """Names, or `Family` objects, from one of them, a list, or text with commas. The default is all seven."""
    if family is None:
        return list(STANDARD_FAMILIES)
    given = (
        family.split(",") if isinstance(family, str) else family if isinstance(family, Sequence) else [family]
    )
    families = [one.strip().lower() if isinstance(one, str) else one for one in given]
    for one in families or [""]:
        if isinstance(one, str):
            check_choice("family", one.removesuffix("-cure"), STANDARD_FAMILIES + FLEXIBLE_FAMILIES)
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
