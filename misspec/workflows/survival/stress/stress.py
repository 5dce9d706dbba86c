"""`misspec stress`: how a survival analysis fares if any of several rival laws is the truth."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from misspec.definitions.family_names import STANDARD_FAMILIES
from misspec.definitions.population import LifeTable
from misspec.errors import check_count, check_kind, known_options
from misspec.readers.sources import Source
from misspec.studies.run.options import Options
from misspec.workflows.survival.options import Ancillary, Families, Profiles, rounded_down
from misspec.workflows.survival.plan import Plan, make_plan

if TYPE_CHECKING:
    from distributed import Client

    from misspec.inference.samplers import Sampler
    from misspec.models.survival.priors import Prior
    from misspec.studies.result import Result
    from misspec.studies.study import Study

_RIVAL_FAMILIES = (*STANDARD_FAMILIES, "piecewise")
_PILOT_TRIALS = 8
_AIMS = (
    "To find which conclusions hold whichever plausible law is the truth. The data reject a truth that "
    "predicts them worse than the best by over 4 and by over 2 SEs."
)


def _study(
    plan: Plan, times: Sequence[float], only_jointly: bool, workers: int | None, progress: bool
) -> "Study":
    # These import PyMC, which a refusal should not wait for.
    from misspec.models import get_family
    from misspec.studies.study import Study
    from misspec.workflows.survival.result.survival_fit import SurvivalFit
    from misspec.workflows.survival.stress.analyst import Analyst, Estimands
    from misspec.workflows.survival.stress.methods import methods_of
    from misspec.workflows.survival.stress.report import commentary, labels_of
    from misspec.workflows.survival.stress.rivals import Trials, rivals_of

    real = SurvivalFit.of(plan, workers, progress, _RIVAL_FAMILIES)
    horizons = sorted({min(rounded_down(real.follow_up), real.horizon), real.horizon})
    estimands = Estimands(plan, horizons, times)
    rivals, trials = rivals_of(real, estimands), Trials(plan)
    rng = np.random.default_rng(0)
    pilot = [trials(rng, rivals[i * len(rivals) // _PILOT_TRIALS])[0] for i in range(_PILOT_TRIALS)]
    asked = list(map(get_family, plan.families))
    fits = [
        own
        for own in real.families.values()
        if own.model.family in asked and not (only_jointly and own.candidate.is_apart)
    ]
    return Study(
        trials,
        methods_of(Analyst.of(estimands, fits, pilot)),
        {"rival": rivals},
        level=plan.level,
        title="Stress test of a survival analysis",
        aims=_AIMS,
        labels=labels_of(plan),
        commentary=partial(commentary, real, rivals, horizons),
    )


@known_options
def stress(
    data: Source,
    time: str,
    event: str | None = None,
    *,
    family: Families | None = None,
    covariates: str | Sequence[str] | None = None,
    by: str | Literal[False] | None = None,
    ancillary: Ancillary | None = None,
    entry: str | None = None,
    upper: str | None = None,
    start: str | None = None,
    weights: str | None = None,
    times: float | Sequence[float] | None = None,
    horizon: float | None = None,
    profiles: Profiles | None = None,
    average: bool = False,
    priors: "Mapping[str, Prior] | None" = None,
    unit: str | None = None,
    discount: float = 0.0,
    year: float | None = None,
    life_table: Source | LifeTable | None = None,
    age: float | str | None = None,
    male: float | str | None = None,
    wane: Sequence[float] | None = None,
    external: Source | None = None,
    level: float = 0.95,
    reference: Mapping[str, Any] | None = None,
    event_value: object = None,
    endpoint: str | None = None,
    where: Mapping[str, Any] | None = None,
    missing: object = None,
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

    The candidates are the answers of `fit`: each model of `family` (all seven by default), the best by LOO,
    `stacked` and `overall`. The RMST is scored to the end of follow-up and to `horizon`, which is twice that
    by default, and survival at any `times`. The other options are those of `fit` and of `Study.run`.
    """
    options = dict(locals())
    # The study would refuse these too, but only after the rival truths had been fitted.
    check_count("replicates", replicates, 2, 2**62)
    check_kind("`out`", out, str | os.PathLike | None, "the path of a folder")
    Options.checked(replicates, workers, executor, mcse, progress)
    only_jointly = by is False  # that limits the analyst, and not the truths
    plan = make_plan(options | {"by": None if only_jointly else by}, follow_ups=2)
    study = _study(plan, () if times is None else plan.times, only_jointly, workers, progress)
    return study.run(
        replicates, seed, workers=workers, out=out, executor=executor, mcse=mcse, progress=progress
    )
