"""`misspec fit`: parametric survival models for real data."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from misspec.definitions.population import LifeTable
from misspec.errors import known_options
from misspec.readers.sources import Source
from misspec.studies.run.options import check_workers
from misspec.workflows.survival.options import Ancillary, Families, Profiles
from misspec.workflows.survival.plan import make_plan

if TYPE_CHECKING:
    from misspec.inference.samplers import Sampler
    from misspec.models.survival.priors import Prior
    from misspec.workflows.survival.result.survival_fit import SurvivalFit


@known_options
def fit(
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
    seed: int = 0,
    workers: int | None = None,
    progress: bool = True,
) -> "SurvivalFit":
    """Fit survival families to a DataFrame or a file. The default is all seven.

    `time`, `event`, `entry`, `upper` and `weights` name columns, and so does `start` if the times are dates.
    `covariates` are columns or a formula. Where they define arms, each family is fitted both jointly and by
    arm. `by` names a column whose arms are only fitted apart, and `by=False` only fits jointly. `ancillary`
    names further parameters that the covariates reach.

    Survival and hazard are reported at `times`, and the RMST up to `horizon`, for each arm or each of
    `profiles`. Other covariates take typical values or, with `average`, each subject's own.

    `unit` is "days", "weeks", "months" or "years"; for any other, `year` is the length of a year. `discount`
    is a yearly rate. With a `life_table`, the families are the excess hazard of people whose `age` is a
    number or a column, and of whom `male` is the share of men or "COL=VALUE". `wane` has the times between
    which the treatment's effect fades, and `external` is a registry's counts for people like the controls.

    `reference` gives factors their reference levels, `event_value` the values that mean an event, `endpoint`
    the PARAMCD of an ADaM table, and `where` the values that a row must have. `missing`, `encoding`, `sheet`
    and `decimal` describe the file.

    A long analysis shares its models among the cores, or among at most `workers` processes.
    """
    check_workers(workers)
    plan = make_plan(locals())
    # Only now is PyMC worth its seconds of importing.
    from misspec.workflows.survival.result.survival_fit import SurvivalFit

    return SurvivalFit.of(plan, workers, progress)
