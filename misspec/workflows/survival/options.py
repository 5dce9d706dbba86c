"""Checks on options that need no PyMC, so that a slip is refused at once."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from misspec.definitions.family_names import CURE_SUFFIX, NAMED_FAMILIES, STANDARD_FAMILIES
from misspec.errors import InputError, as_list, check_choice, check_kind
from misspec.readers.covariates import Covariates

if TYPE_CHECKING:
    from misspec.models import Family

type Families = str | Family | Sequence[str | Family]
type Profiles = Mapping[str, Any] | Sequence[Mapping[str, Any]] | pd.DataFrame
type Ancillary = str | Sequence[str] | Mapping[str, str | Sequence[str] | None]


def family_list(family: Families | None) -> "list[str | Family]":
    """Names, or `Family` objects, from one of them, a list, or text with commas. The default is all seven."""
    if family is None:
        return list(STANDARD_FAMILIES)
    given = family.split(",") if isinstance(family, str) else as_list(family)
    families = [one.strip().lower() if isinstance(one, str) else one for one in given]
    for one in families or [""]:
        if not hasattr(one, "log_survival"):  # `Family` itself would bring PyMC
            name = one.removesuffix(CURE_SUFFIX) if isinstance(one, str) else one
            check_choice("family", name, NAMED_FAMILIES)
    return list(dict.fromkeys(families))


def positive_times(what: str, times: Any, zero: bool = False) -> list[float]:
    """One time or several, in order. With `zero`, 0 may be among them."""
    try:
        values = np.ravel(np.asarray(as_list(times), dtype=float))
    except TypeError, ValueError:
        raise InputError(f"{what} must be numbers, not {times!r}.") from None
    allowed = (values >= 0 if zero else values > 0) & (values < np.inf)
    if not (0 < len(values) <= 10_000 and allowed.all()):
        least = "0 or more" if zero else "above 0"
        raise InputError(f"{what} must be {least}, and there may be at most 10,000 of them.")
    return sorted(set(values.tolist()))


def profile_list(profiles: Profiles | None) -> list[Mapping[str, Any]]:
    if isinstance(profiles, pd.DataFrame):
        profiles = profiles.to_dict("records")
    found = [] if profiles is None else [profiles] if isinstance(profiles, Mapping) else as_list(profiles)
    for profile in found:
        check_kind("A profile", profile, Mapping, "a dict of covariates, such as {'age': 60}")
    return found


def waning_times(wane: Any) -> tuple[float, float] | None:
    if wane is None:
        return None
    times = positive_times("The times of waning", wane, zero=True)
    if len(as_list(wane)) != 2 or float(as_list(wane)[0]) != times[0]:
        raise InputError(f"Waning takes two times, when it starts and when the effect is gone, not {wane!r}.")
    return times[0], times[-1]


def _names(what: str, given: Any) -> list[str]:
    names = given.split(",") if isinstance(given, str) else as_list(given)
    for name in names:
        check_kind(what, name, str, "a name")
    return list(filter(None, map(str.strip, names)))


def ancillary_columns(
    ancillary: Ancillary | None, covariates: Covariates | None
) -> dict[str, list[str] | None]:
    """For each parameter that is named, the coefficients that reach it, or None for all."""
    if ancillary is None:
        return {}
    if not covariates:
        raise InputError("Ancillary parameters need covariates.")
    if not isinstance(ancillary, Mapping):
        return dict.fromkeys(_names("An ancillary parameter", ancillary))

    def coefficients(columns: Any) -> list[str]:
        found = {name for column in _names("A covariate", columns) for name in covariates.names_of(column)}
        return [name for name in covariates.names if name in found]

    return {parameter: None if own is None else coefficients(own) for parameter, own in ancillary.items()}


def rounded_down(value: float) -> float:
    """To two significant figures, for a default that reads well."""
    unit = 10.0 ** (np.floor(np.log10(value)) - 1)
    return float(f"{np.floor(value / unit) * unit:.2g}")
