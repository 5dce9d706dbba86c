"""What a life table and a registry add to a trial, and whether they can be about the same people."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import pdtr, pdtrc

from misspec.analysis.wording import label, number
from misspec.definitions.population import LifeTable, People
from misspec.errors import InputError
from misspec.readers.survival import SurvivalData
from misspec.workflows.survival.projection import Projection, of_profiles

_OLD_AGE = 85
_FARTHEST_START = 8  # of a registry, in lengths of follow-up
_CLASH = 2.0  # a ratio of death rates


def people_of(data: SurvivalData, table: LifeTable, year: float, horizon: float) -> tuple[People, str]:
    """The trial's subjects as members of the population, and a sentence on them."""
    assert data.age is not None and data.male is not None
    people = People(table, data.age, data.male, year)
    reached = data.age.max() + max(horizon, data.follow_up) / year
    if table.ages[-1] < _OLD_AGE and reached > table.ages[-1] + 1:
        raise InputError(
            f"The life table ends at age {table.ages[-1]:g}, and the subjects reach {reached:.0f}. "
            f"Give one that runs to {_OLD_AGE} or more."
        )
    ages = (
        f"{data.age_column!r}, with a mean of {data.age.mean():.1f}"
        if data.age_column
        else f"{data.age[0]:g}"
    )
    source = f"by {data.sex_column!r}" if data.sex_column else "set by --male"
    sexes = f", and {data.male.mean():.0%} are male ({source})" if table.has_sexes else ""
    return people, f"Each family is the excess over the life table's hazard. Age at time 0 is {ages}{sexes}."


def background(people: People, time: np.ndarray, upper: np.ndarray | None) -> np.ndarray:
    """The population's hazard at each time, or summed across each interval that is bounded."""
    if upper is None:
        return people.hazard(time)
    is_bounded = np.isfinite(upper) & (upper > time)
    summed = people.log_survival(time) - people.log_survival(np.where(is_bounded, upper, time))
    return np.where(is_bounded, summed, people.hazard(time))


def _check_agreement(counts: pd.DataFrame, controls: SurvivalData) -> None:
    """A registry in another unit of time is far from the trial, or at odds with it where they overlap."""
    advice = (
        "Its `start` and `stop` must be in the unit of the trial's times, and count from the same origin."
    )
    start, stop = counts["start"].to_numpy(), counts["stop"].to_numpy()
    if start.min() > _FARTHEST_START * controls.follow_up:
        raise InputError(
            f"The external data start at {start.min():g}, and follow-up ends at "
            f"{controls.follow_up:g}. {advice}"
        )
    if controls.upper is not None:
        return
    entry = 0 if controls.entry is None else controls.entry
    rates = -np.log((counts["survivors"] + 0.5) / (counts["at_risk"] + 1)) / (stop - start)
    expected = seen = 0.0
    for first, last, rate in zip(start, stop, rates, strict=True):
        expected += rate * np.maximum(np.minimum(controls.time, last) - np.maximum(entry, first), 0).sum()
        seen += controls.event[(controls.time > first) & (controls.time <= last)].sum()
    chance = min(pdtr(seen, expected), pdtrc(seen - 1, expected) if seen else 1)
    if chance < 1e-3 and not expected / _CLASH < seen < expected * _CLASH:
        raise InputError(
            f"Where they overlap, the external data predict {number(expected)} events in the trial's "
            f"controls, who had {seen:g}. {advice} If they do, leave out the rows inside follow-up, or find "
            "people more alike."
        )


@dataclass(frozen=True)
class Registry:
    """Counts of survivors among people like the trial's controls, who are the `projection`'s only row."""

    counts: pd.DataFrame
    projection: Projection
    who: str

    @classmethod
    def of(
        cls,
        counts: pd.DataFrame,
        data: SurvivalData,
        people: People | None,
        control: Mapping[str, Any] | None,
    ) -> Registry:
        projection = of_profiles(data, [control or {}], people, None)
        is_control = np.ones(len(data), bool)
        for name, level in (control or {}).items():
            assert data.covariates
            is_control &= (data.covariates.frame[name] == level).to_numpy()
        _check_agreement(counts, data.take(np.flatnonzero(is_control)))
        who = ", ".join(f"{name}={label(level)}" for name, level in (control or {}).items())
        return cls(counts, projection, who or "the trial's subjects")

    @property
    def arm(self) -> int:
        return int(self.projection.rows.arm[0])

    @property
    def end(self) -> float:
        return float(self.counts["stop"].max())

    @property
    def description(self) -> str:
        return (
            f"The external data have {len(self.counts)} intervals from {self.counts['start'].min():g} to "
            f"{self.end:g}, and describe people like {self.who}."
        )

    @property
    def arguments(self) -> dict[str, np.ndarray]:
        """As a `SurvivalModel` takes them."""
        ends = self.counts[["start", "stop"]].to_numpy()
        mortality, x = self.projection.mortality, self.projection.rows.x
        summed = np.diff(mortality.cumulative_hazard(np.zeros(1, int), ends)) if mortality else 0 * ends[:, 0]
        return {"external": np.column_stack([self.counts, summed])} | (
            {} if x is None else {"external_x": x[0]}
        )
