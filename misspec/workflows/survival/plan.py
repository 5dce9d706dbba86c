"""An analysis as `fit` and `stress` are asked for it: read and checked, with nothing yet fitted."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from misspec.analysis.wording import label, number
from misspec.definitions.population import LifeTable, People
from misspec.definitions.units import IN_A_YEAR
from misspec.errors import (
    InputError,
    check_count,
    check_kind,
    check_number,
    check_positive,
    check_probability,
)
from misspec.readers.covariates import MOST_ARMS, Covariates
from misspec.readers.external.life_table import life_table
from misspec.readers.external.registry import read_registry
from misspec.readers.survival import SurvivalData, read_survival
from misspec.workflows.survival.evidence import Registry, background, people_of
from misspec.workflows.survival.options import (
    ancillary_columns,
    family_list,
    positive_times,
    profile_list,
    rounded_down,
    waning_times,
)
from misspec.workflows.survival.projection import Projection, of_averages, of_profiles

if TYPE_CHECKING:
    from misspec.models import Family

_READING = (
    *("entry", "upper", "start", "unit", "covariates", "weights", "reference", "event_value", "endpoint"),
    *("where", "missing", "encoding", "sheet", "decimal"),
)
_LONGEST_YEARS = 150
_SHARED = ("external", "external_x")


@dataclass(frozen=True, eq=False)
class Plan:
    data: SurvivalData
    time_name: str
    families: "Sequence[str | Family]"
    priors: Mapping[str, Any]
    ancillary: Mapping[str, Sequence[str] | None]
    sampler: Any
    fits_jointly: bool
    fits_apart: bool
    profiles: Mapping[str, Mapping[str, Any]]
    """The covariates that each one sets, by its label."""
    projection: Projection
    control: Mapping[str, Any] | None
    people: People | None
    registry: Registry | None
    times: Sequence[float]
    horizon: float
    year: float | None
    discount: float
    """As a continuous rate for each unit of time."""
    level: float
    seed: int

    @property
    def known_until(self) -> float:
        """The last time of which any data speak."""
        return max(self.data.follow_up, self.registry.end if self.registry else 0)

    def with_unit(self, time: float) -> str:
        return f"{time:g} {self.data.unit}" if self.data.unit else f"{time:g}"

    def moment(self, time: float) -> str:
        """The same for a sentence, where a bare number would not read as a time."""
        return self.with_unit(time) if self.data.unit else f"time {time:g}"

    @cached_property
    def arm_labels(self) -> list[str]:
        covariates = self.data.covariates
        return list(covariates.profiles(brief=True)) if covariates and covariates.arm_factors else [""]

    @cached_property
    def within_arms(self) -> list[int]:
        """The columns of x that still say something once each arm is fitted apart."""
        if not self.data.covariates:
            return []
        x = self.data.covariates.x / self.data.covariates.x.std(axis=0)
        covariances = [np.atleast_2d(np.cov(x[rows].T, ddof=0)) for rows in self.data.arm_rows]
        kept: list[int] = []
        for column in range(x.shape[1]):
            explained = (
                c[column, kept] @ np.linalg.pinv(c[np.ix_(kept, kept)], 1e-10) @ c[kept, column]
                for c in covariances
            )
            if any(c[column, column] - own > 1e-8 for c, own in zip(covariances, explained, strict=True)):
                kept.append(column)
        return kept

    def arguments(self, outcomes: Mapping[str, np.ndarray] | None = None) -> dict[str, np.ndarray]:
        """The data as a joint model takes them, with each subject's `arm`. `outcomes` replace theirs."""
        found = (
            self.data.arguments | {"arm": self.data.arm} | (self.registry.arguments if self.registry else {})
        )
        found |= outcomes or {}
        if self.people:
            found["background"] = background(self.people, found["time"], found.get("upper"))
        return found

    def of_arm(self, arm: int, arguments: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """One arm's part of those, for a model of that arm alone."""
        found = {name: own[arguments["arm"] == arm] for name, own in arguments.items() if name not in _SHARED}
        if self.registry and self.registry.arm == arm:
            found |= {name: arguments[name] for name in _SHARED}
        for name in {"x", "external_x"} & found.keys():
            found[name] = found[name][..., self.within_arms]
        return {name: own for name, own in found.items() if own.size}


def _life_table(options: Mapping[str, Any]) -> LifeTable | None:
    source = options["life_table"]
    if (source is None) != (options["age"] is None) or (source is None and options["male"] is not None):
        raise InputError(
            "--life-table needs --age, a number or a column. --age and --male serve only a life table."
        )
    if source is None or isinstance(source, LifeTable):
        return source
    return life_table(source, options["encoding"], options["decimal"])


def _year(data: SurvivalData, options: Mapping[str, Any]) -> float | None:
    """The length of a year in the data's unit, which must be known if anything depends on it."""
    year = options["year"]
    if year is not None and data.unit and not np.isclose(year, IN_A_YEAR[data.unit], rtol=0.02):
        raise InputError(f"Times are in {data.unit}, so a year is not {year:g} long. Leave out --year.")
    year = year or IN_A_YEAR.get(data.unit or "")
    if not (options["discount"] or options["life_table"] is not None):
        return year
    if year is None:
        raise InputError(
            "Discounting and life tables go by years, and the times' unit is not known. Give --unit days, "
            "weeks, months or years (unit= in Python)."
        )
    if data.follow_up > _LONGEST_YEARS * year:
        raise InputError(
            f"Follow-up would be {data.follow_up / year:g} years. Check --unit (unit= in Python)."
        )
    return year


def _horizon(given: Any, usual: float) -> float:
    horizon, *more = positive_times("The horizon", usual if given is None else given)
    if more:
        raise InputError("The horizon is one time. `times` may be several.")
    return horizon


def _default_times(data: SurvivalData, horizon: float) -> list[float]:
    seen = data.time[data.time > 0] if data.time.any() else [data.follow_up]
    return [*map(rounded_down, np.quantile(seen, [0.25, 0.5, 0.75])), horizon]


def _control(data: SurvivalData, is_needed: bool) -> Mapping[str, Any] | None:
    """The covariates of an untreated subject. If no estimate rests on them, the first arm's will do."""
    if len(data.arm_rows) == 1 or not data.covariates:
        return None
    with suppress(*[] if is_needed else [InputError]):
        control = data.covariates.control()
        if is_needed or _has_controls(data.covariates, control):
            return control
    return data.covariates.arms.to_dict("records")[0]


def _has_controls(covariates: Covariates, control: Mapping[str, Any]) -> bool:
    """Whether each arm has an untreated twin in the trial."""
    return bool((covariates.arm_of(covariates.arms.assign(**control)) >= 0).all())


def _check(options: Mapping[str, Any]) -> None:
    check_probability("The level", options["level"])
    check_count("The seed", options["seed"], 0, 2**64 - 1)
    check_kind(
        "The priors", options["priors"], Mapping | None, "a dict, such as {'shape': 'LogNormal(0, 0.5)'}"
    )
    check_kind("`average`", options["average"], bool, "True or False")
    check_number("The discount", options["discount"])
    if not 0 <= options["discount"] < 1:
        raise InputError("The discount is a yearly rate such as 0.035.")
    if options["year"] is not None:
        check_positive("The year", options["year"])


def _assumptions(plan: Plan, yearly_discount: float) -> list[str]:
    said = [plan.registry.description] if plan.registry else []
    if plan.projection.wane and plan.control:
        start, stop = plan.projection.wane
        ((name, level),) = plan.control.items()
        said.append(
            f"The effect against {name}={label(level)} wanes from {start:g} to {plan.with_unit(stop)}."
        )
    if plan.projection.shares is not None:
        said.append("Curves are averaged over the trial's subjects.")
    if plan.discount and plan.year:
        length = f"times in {plan.data.unit}" if plan.data.unit else f"a year of {number(plan.year, 5)}"
        said.append(f"The discount is {100 * yearly_discount:g}% a year, with {length}.")
    return said


def make_plan(options: Mapping[str, Any], follow_ups: int = 1) -> Plan:
    """From the arguments of `fit`. The default horizon is so many lengths of follow-up."""
    families = family_list(options["family"])
    _check(options)
    wane = waning_times(options["wane"])
    wanted = profile_list(options["profiles"])
    table = _life_table(options)
    by = options["by"]
    data = read_survival(
        options["data"],
        options["time"],
        options["event"],
        by=None if by is False else by,
        age=options["age"],
        male=0.5 if table and not table.has_sexes else options["male"],
        **{name: options[name] for name in _READING},
    )
    year = _year(data, options)
    horizon = _horizon(options["horizon"], follow_ups * rounded_down(data.follow_up))
    times = _default_times(data, horizon) if options["times"] is None else options["times"]
    if wanted and not data.covariates:
        raise InputError("Profiles need covariates.")
    control = _control(data, bool(wane) or options["external"] is not None)
    if wane and not control:
        raise InputError("Waning needs arms. Name their column with --covariates or --by.")
    people = None
    if table and year:
        people, on_people = people_of(data, table, year, horizon)
        data.understood.append(on_people)
    registry = None
    if options["external"] is not None:
        counts = read_registry(options["external"], options["encoding"], options["decimal"])
        registry = Registry.of(counts, data, people, control)
    average = options["average"] and bool(data.covariates)
    profiles = data.covariates.profiles(wanted, brief=average) if data.covariates else {"": {}}
    projection = (of_averages if average else of_profiles)(data, list(profiles.values()), people, control)
    is_in_arms = bool((projection.rows.arm >= 0).all()) and (not registry or registry.arm >= 0)
    if wane and control and data.covariates:
        is_in_arms &= _has_controls(data.covariates, control)
    if by and not is_in_arms:
        raise InputError(f"With --by, each profile's {by} must be one that is in the data.")
    plan = Plan(
        data,
        options["time"] if data.upper is None and not options["start"] else "time",
        families,
        options["priors"] or {},
        ancillary_columns(options["ancillary"], data.covariates),
        options["sampler"],
        fits_jointly=not by,
        fits_apart=by is not False and 1 < len(data.arm_rows) <= MOST_ARMS and is_in_arms,
        profiles=profiles,
        projection=replace(projection, wane=wane),
        control=control,
        people=people,
        registry=registry,
        times=positive_times("The times", times),
        horizon=horizon,
        year=year,
        discount=float(np.log1p(options["discount"]) / (year or 1)),
        level=options["level"],
        seed=options["seed"],
    )
    data.understood += _assumptions(plan, options["discount"])
    return plan
