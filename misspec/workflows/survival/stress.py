"""`misspec stress`: how a survival analysis fares if any of several rival laws is the truth."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from misspec.analysis.performance.measures import MEASURES
from misspec.definitions.family_names import STANDARD_FAMILIES
from misspec.errors import InputError, check_choice, check_count, check_kind, check_positive, known_options
from misspec.readers.survival import read_survival
from misspec.readers.table import Source
from misspec.workflows.survival.fit import fit_families
from misspec.workflows.survival.options import Families, Profiles, family_list, positive_times, rounded_down

if TYPE_CHECKING:
    from distributed import Client

    from misspec.inference.samplers import Sampler
    from misspec.models import Family
    from misspec.models.survival.priors import Prior
    from misspec.studies.result import Result
    from misspec.studies.study import Study
    from misspec.workflows.survival.survival_fit import SurvivalFit

_AIMS = (
    "To find which conclusions hold whichever plausible law is the truth. The data reject a truth that "
    "predicts them worse than the best by over 4 and by over 2 SEs."
)


def _study(
    real: "SurvivalFit",
    candidates: "Sequence[str | Family]",
    times: Sequence[float],
    sampler: "str | Sampler",
) -> "Study":
    # These import PyMC, which a refusal should not wait for.
    from misspec.models import get_family
    from misspec.studies.methods.composites import pick_by_loo, stack
    from misspec.studies.methods.method import Method
    from misspec.studies.study import Study
    from misspec.workflows.survival.rivals import Rival, Trials
    from misspec.workflows.survival.stress_report import commentary

    horizons = sorted({min(rounded_down(real.follow_up), real.horizon), real.horizon})
    rivals = [Rival(real, name, horizons, times) for name, own in real.families.items() if own.is_sound]
    models: dict[str, Any] = {}
    for name in (get_family(candidate).name for candidate in candidates):
        model = replace(real.families[name].model, times=times, horizon=horizons, profiles=real.profile_rows)
        models[name] = Method(model, sampler)
    composites = {"best by LOO": pick_by_loo(models), "stacked": stack(models)} if len(models) > 1 else {}
    return Study(
        Trials(real),
        models | composites,
        {"rival": rivals},
        level=real.level,
        title="Stress test of a survival analysis",
        aims=_AIMS,
        commentary=partial(commentary, real, rivals, horizons),
    )


def _check_run_options(
    replicates: int, workers: int | None, out: object, mcse: Mapping[str, float] | None
) -> None:
    """The study would refuse these too, but only after the rival truths had been fitted."""
    check_count("replicates", replicates, 2, 2**62)
    if workers is not None:
        check_count("workers", workers, 1, 1024)
    check_kind("`out`", out, str | os.PathLike | None, "the path of a folder")
    check_kind("`mcse`", mcse, Mapping | None, "a dict, such as {'coverage': 0.01}")
    for measure, target in (mcse or {}).items():
        check_choice("measure", measure, MEASURES)
        check_positive(f"The Monte Carlo SE to reach for {measure}", target)


@known_options
def stress(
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
    replicates: int = 200,
    seed: int = 0,
    workers: int | None = None,
    out: str | os.PathLike[str] | None = None,
    executor: "Client | None" = None,
    mcse: Mapping[str, float] | None = None,
    progress: bool = True,
) -> "Result":
    """Fit rival truths to real data, simulate trials like it from each, and score every candidate on them.

    The candidates are `family` (all seven by default), picking among them by LOO, and stacking them. The RMST
    is scored to the end of follow-up and to `horizon`, which is twice that by default, and survival at any
    `times`. The other options are those of `fit` and of `Study.run`. Nothing is discounted, so `discount`
    must be 0 and `year` has no effect.
    """
    candidates = family_list(family)
    _check_run_options(replicates, workers, out, mcse)
    if discount:
        raise InputError("A stress test does not discount.")
    scored_times = () if times is None else positive_times("The times", times)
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
    real = fit_families(
        read,
        time,
        family_list([*STANDARD_FAMILIES, "piecewise", *candidates]),
        horizon=2 * rounded_down(read.follow_up) if horizon is None else horizon,
        profiles=profiles,
        priors=priors,
        level=level,
        sampler=sampler,
        seed=seed,
        progress=progress,
    )
    study = _study(real, candidates, scored_times, sampler)
    return study.run(
        replicates, seed, workers=workers, out=out, executor=executor, mcse=mcse, progress=progress
    )
