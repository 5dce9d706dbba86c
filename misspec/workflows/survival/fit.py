"""`misspec fit`: parametric survival models for real data."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from misspec.errors import InputError, check_choice, check_probability
from misspec.progress import progress_bar
from misspec.readers.survival import read_survival
from misspec.readers.table import Source
from misspec.workflows.survival.options import family_list, positive_times, rounded_down

if TYPE_CHECKING:
    from misspec.workflows.survival.survival_fit import SurvivalFit


def _priors_by_family(priors: Mapping[str, Any], families: Sequence[Any]) -> dict[str, dict[str, Any]]:
    """A prior named `shape` is for every family that has one, and `weibull.shape` for that family alone."""
    offered = {f.name: [*f.priors, "beta"] for f in families}
    for key in priors:
        check_choice(
            "parameter",
            key,
            dict.fromkeys(text for f, names in offered.items() for n in names for text in (n, f"{f}.{n}")),
        )
    return {
        f: {n: priors.get(f"{f}.{n}", priors.get(n)) for n in names if n in priors or f"{f}.{n}" in priors}
        for f, names in offered.items()
    }


def fit(
    data: Source,
    time: str,
    event: str | None = None,
    *,
    family: Any = None,
    times: Sequence[float] | None = None,
    horizon: float | None = None,
    profiles: Sequence[Mapping[str, Any]] | None = None,
    priors: Mapping[str, Any] | None = None,
    discount: float = 0.0,
    year: float = 1.0,
    level: float = 0.95,
    sampler: Any = "auto",
    seed: int = 0,
    progress: bool = True,
    **reading: Any,
) -> "SurvivalFit":
    """Fit survival families to a DataFrame or a file. The default is all seven.

    Survival and hazard are reported at `times`, and the RMST up to `horizon`, for each arm or each of
    `profiles`. `discount` is a yearly rate, and `year` the length of a year in the data's unit. `reading`
    takes `covariates`, `entry`, `upper`, `reference`, `event_value`, `endpoint`, `encoding`, `sheet` and
    `decimal`.
    """
    names = family_list(family)
    check_probability("The level", level)
    if not (0 <= discount < 1 and year > 0 and seed >= 0):
        raise InputError(
            "The discount is a yearly rate such as 0.035, a year is longer than 0, and the seed is not "
            "negative."
        )
    read = read_survival(data, time, event, **reading)
    horizon = rounded_down(read.follow_up) if horizon is None else positive_times("The horizon", horizon)[0]
    if times is None:
        times = [
            rounded_down(t)
            for t in np.quantile(
                read.time[read.time > 0] if read.time.any() else [read.follow_up], [0.25, 0.5, 0.75]
            )
        ] + [horizon]
    rate = np.log1p(discount) / year
    if rate * read.follow_up > 5:
        raise InputError(
            f"Follow-up of {read.follow_up / year:g} years would be discounted to nothing. If times are in "
            "days, give --year 365.25 (year= in Python), or 12 for months."
        )
    if profiles and not read.covariates:
        raise InputError("Profiles need covariates.")
    rows = read.covariates.profiles(profiles) if read.covariates else None
    times = positive_times("The times", times)

    # Only now is PyMC worth its seconds of importing.
    from misspec.models import SurvivalModel, get_family
    from misspec.workflows.survival.family_fit import FamilyFit
    from misspec.workflows.survival.survival_fit import SurvivalFit

    families = [get_family(name) for name in names]
    own_priors, fits = _priors_by_family(priors or {}, families), {}
    with progress_bar(len(families), progress, "family") as bar:
        for one in families:
            model = SurvivalModel(
                one,
                own_priors[one.name],
                median=False,
                covariates=read.covariates.names if read.covariates else None,
            )
            fits[one.name] = FamilyFit(model, read, seed, sampler)
            bar.update()
    return SurvivalFit(
        read,
        fits,
        time if read.upper is None else "time",
        rows,
        times,
        horizon,
        float(rate),
        level,
        seed,
        progress,
    )
