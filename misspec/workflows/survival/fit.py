"""`misspec fit`: parametric survival models for real data."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from misspec.errors import (
    InputError,
    as_list,
    check_choice,
    check_count,
    check_kind,
    check_number,
    check_probability,
    known_options,
)
from misspec.progress import progress_bar
from misspec.readers.survival import SurvivalData, read_survival
from misspec.readers.table import Source
from misspec.workflows.survival.options import Families, Profiles, family_list, positive_times, rounded_down

if TYPE_CHECKING:
    from misspec.inference.samplers import Sampler
    from misspec.models import Family
    from misspec.models.survival.priors import Prior
    from misspec.workflows.survival.survival_fit import SurvivalFit


def _priors_by_family(
    priors: "Mapping[str, Prior]", families: "Sequence[Family]"
) -> "dict[str, dict[str, Prior]]":
    """A prior named `shape` is for every family that has one, and `weibull.shape` for that family alone."""
    found: dict[str, dict[str, Prior]] = {family.name: {} for family in families}
    keys = []
    for family in families:
        for name in [*family.priors, "beta"]:
            for key in (name, f"{family.name}.{name}"):  # the narrower key comes last, and wins
                keys.append(key)
                if key in priors:
                    found[family.name][name] = priors[key]
    for key in priors:
        check_choice("parameter", key, dict.fromkeys(keys))
    return found


def _default_times(data: SurvivalData, horizon: float) -> list[float]:
    seen = data.time[data.time > 0] if data.time.any() else [data.follow_up]
    return [*map(rounded_down, np.quantile(seen, [0.25, 0.5, 0.75])), horizon]


@known_options
def fit(
    data: Source,
    time: str,
    event: str | None = None,
    *,
    family: Families | None = None,
    covariates: str | Sequence[str] | None = None,
    entry: str | None = None,
    upper: str | None = None,
    times: float | Sequence[float] | None = None,
    horizon: float | None = None,
    profiles: Profiles | None = None,
    priors: "Mapping[str, Prior] | None" = None,
    discount: float = 0.0,
    year: float = 1.0,
    level: float = 0.95,
    reference: Mapping[str, Any] | None = None,
    event_value: object = None,
    endpoint: str | None = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
    decimal: str | None = None,
    sampler: "str | Sampler" = "auto",
    seed: int = 0,
    progress: bool = True,
) -> "SurvivalFit":
    """Fit survival families to a DataFrame or a file. The default is all seven.

    `time`, `event`, `entry` and `upper` name columns, and `covariates` are columns or a formula. Survival and
    hazard are reported at `times`, and the RMST up to `horizon`, for each arm or each of `profiles`.
    `discount` is a yearly rate, and `year` the length of a year in the data's unit.

    `reference` gives factors their reference levels, `event_value` the values that mean an event, and
    `endpoint` the PARAMCD of an ADaM table. `encoding`, `sheet` and `decimal` describe the file.
    """
    families = family_list(family)
    check_number("The discount", discount)
    check_number("The year", year)
    if not (0 <= discount < 1 and year > 0):
        raise InputError("The discount is a yearly rate such as 0.035, and a year is longer than 0.")
    read = read_survival(
        data,
        time,
        event,
        covariates=covariates,
        entry=entry,
        upper=upper,
        reference=reference,
        event_value=event_value,
        endpoint=endpoint,
        encoding=encoding,
        sheet=sheet,
        decimal=decimal,
    )
    rate = float(np.log1p(discount) / year)
    if rate * read.follow_up > 5:
        raise InputError(
            f"Follow-up of {read.follow_up / year:g} years would be discounted to nothing. If times are in "
            "days, give --year 365.25 (year= in Python), or 12 for months."
        )
    return fit_families(
        read,
        time,
        families,
        times=times,
        horizon=horizon,
        profiles=profiles,
        priors=priors,
        discount_rate=rate,
        level=level,
        sampler=sampler,
        seed=seed,
        progress=progress,
    )


def fit_families(
    data: SurvivalData,
    time_name: str,
    families: "Sequence[str | Family]",
    *,
    times: float | Sequence[float] | None = None,
    horizon: float | None,
    profiles: Profiles | None,
    priors: "Mapping[str, Prior] | None",
    discount_rate: float = 0.0,
    level: float,
    sampler: "str | Sampler",
    seed: int,
    progress: bool,
) -> "SurvivalFit":
    """`fit`, for data that have been read."""
    check_probability("The level", level)
    check_count("The seed", seed, 0, 2**64 - 1)
    check_kind("The priors", priors, Mapping | None, "a dict, such as {'shape': 'LogNormal(0, 0.5)'}")
    if horizon is not None:
        horizon, *more = positive_times("The horizon", horizon)
        if more:
            raise InputError("The horizon is one time. `times` may be several.")
    horizon = horizon or rounded_down(data.follow_up)
    if isinstance(profiles, pd.DataFrame):
        profiles = profiles.to_dict("records")
    if profiles is not None:
        profiles = [profiles] if isinstance(profiles, Mapping) else as_list(profiles)
    for profile in profiles or ():
        check_kind("A profile", profile, Mapping, "a dict of covariates, such as {'age': 60}")
    times = positive_times("The times", _default_times(data, horizon) if times is None else times)
    if profiles and not data.covariates:
        raise InputError("Profiles need covariates.")
    profile_rows = data.covariates.profiles(profiles) if data.covariates else None

    # Only now is PyMC worth its seconds of importing.
    from misspec.models import SurvivalModel, get_family
    from misspec.workflows.survival.family_fit import FamilyFit
    from misspec.workflows.survival.survival_fit import SurvivalFit

    declared = [get_family(family) for family in families]
    own_priors = _priors_by_family(priors or {}, declared)
    covariates = data.covariates.names if data.covariates else None
    fits = {}
    with progress_bar(len(declared), progress, "family") as bar:
        for family in declared:
            model = SurvivalModel(family, own_priors[family.name], median=False, covariates=covariates)
            fits[family.name] = FamilyFit(model, data, seed, sampler)
            bar.update()
    time_name = time_name if data.upper is None else "time"
    return SurvivalFit(
        data, fits, time_name, profile_rows, times, horizon, discount_rate, level, seed, progress
    )
