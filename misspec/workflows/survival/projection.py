"""Whose survival is wanted, and what is assumed of it beyond the fitted law."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from misspec.definitions.population import Mortality, People
from misspec.readers.survival import SurvivalData

_GROUPS = 24
"""An average over the subjects is one over this many groups of them, with like risks."""


@dataclass(frozen=True)
class Rows:
    """Covariates as x[row, column] if there are any, and each row's arm."""

    x: np.ndarray | None
    arm: np.ndarray

    @classmethod
    def of(cls, data: SurvivalData, frame: pd.DataFrame) -> Rows:
        if not data.covariates:
            return cls(None, np.zeros(len(frame), int))
        return cls(data.covariates.design(frame), data.covariates.arm_of(frame))

    @classmethod
    def joined(cls, parts: Sequence[Rows]) -> Rows:
        columns = [part.x for part in parts if part.x is not None]
        return cls(np.vstack(columns) if columns else None, np.concatenate([part.arm for part in parts]))

    def take(self, places: np.ndarray) -> Rows:
        return Rows(None if self.x is None else self.x[places], self.arm[places])

    def averaged(self, group: np.ndarray, weights: np.ndarray) -> Rows:
        """A row for each group, whose members are all in one arm."""
        totals = np.bincount(group, weights)
        x = (
            None
            if self.x is None
            else np.transpose([np.bincount(group, weights * own) / totals for own in self.x.T])
        )
        return Rows(x, self.arm[np.unique(group, return_index=True)[1]])


@dataclass(frozen=True)
class Projection:
    """Some rows, the same rows untreated, and their mortality. With `shares`, rows are profiles' members."""

    rows: Rows
    controls: Rows | None = None
    mortality: Mortality | None = None
    shares: np.ndarray | None = None
    """As [profile, member]."""
    wane: tuple[float, float] | None = None
    change: tuple[float, float] | None = None
    """A time, and the ratio by which every hazard then changes."""


def _frame(data: SurvivalData) -> pd.DataFrame:
    return data.covariates.frame if data.covariates else pd.DataFrame(index=range(len(data)))


def _weights(data: SurvivalData) -> np.ndarray:
    return np.ones(len(data)) if data.weights is None else data.weights


def _people_with(people: People, data: SurvivalData, values: Mapping[str, Any]) -> People:
    """The trial's subjects, but with the age or the sex that some covariates give them all."""
    age, male = people.age, people.male
    if data.age_column and data.age_column in values:
        age = np.full(len(age), float(values[data.age_column]))
    if data.sex_column and data.sex_column in values:
        is_alike = (_frame(data)[data.sex_column] == values[data.sex_column]).to_numpy()
        male = np.full(len(male), male[is_alike].mean()) if is_alike.any() else male
    return People(people.table, age, male, people.year)


def of_subjects(
    data: SurvivalData, subjects: np.ndarray, people: People | None, control: Mapping[str, Any] | None = None
) -> Projection:
    """A row for each of some subjects."""
    rows = Rows(data.covariates.x if data.covariates else None, data.arm).take(subjects)
    controls = Rows.of(data, _frame(data).iloc[subjects].assign(**control)) if control else None
    return Projection(rows, controls, people.take(subjects).mortality_of_each() if people else None)


def of_profiles(
    data: SurvivalData,
    profiles: Sequence[Mapping[str, Any]],
    people: People | None,
    control: Mapping[str, Any] | None,
) -> Projection:
    """A row for each profile, with typical values of the covariates that it does not name."""
    frame = data.covariates.completed(profiles) if data.covariates else pd.DataFrame(index=[0])
    projection = Projection(Rows.of(data, frame), Rows.of(data, frame.assign(**control)) if control else None)
    if not people:
        return projection
    cohorts = [
        _people_with(people, data, row).mortality(weights=data.weights)
        for row in frame.to_dict("index").values()
    ]
    return replace(projection, mortality=Mortality.joined(cohorts))


def _risk_directions(data: SurvivalData) -> np.ndarray:
    """The coefficients of an exponential regression, roughly. They serve only to sort the subjects."""
    assert data.covariates
    x, weights = data.covariates.x, _weights(data)
    design = np.column_stack([np.ones(len(x)), (x - x.mean(axis=0)) / x.std(axis=0)])
    exposure = data.time - (0 if data.entry is None else data.entry) + 1e-3 * data.follow_up
    exposure *= max(data.had_event.sum(), 1) / exposure.sum()
    found = np.zeros(design.shape[1])
    for _ in range(8):
        expected = weights * exposure * np.exp(design @ found)
        slope = design.T @ (weights * data.had_event - expected) - found
        found += np.clip(np.linalg.solve((design.T * expected) @ design + np.eye(len(found)), slope), -1, 1)
    return found[1:] / x.std(axis=0)


def _groups(rows: Rows, directions: np.ndarray) -> np.ndarray:
    """Each row's group: its covariates if few differ, or else its arm and its band of risk."""
    assert rows.x is not None
    keys = rows.x
    if len(np.unique(keys, axis=0)) > _GROUPS:
        bands = max(4, _GROUPS // len(np.unique(rows.arm)))
        ranks = pd.Series(rows.x @ directions).groupby(rows.arm).rank(pct=True, method="first")
        keys = np.column_stack([rows.arm, np.ceil(ranks * bands)])
    return np.unique(keys, axis=0, return_inverse=True)[1]


def of_averages(
    data: SurvivalData,
    profiles: Sequence[Mapping[str, Any]],
    people: People | None,
    control: Mapping[str, Any] | None,
) -> Projection:
    """For each profile, all the trial's subjects, who keep the covariates that it does not name."""
    weights, directions = _weights(data), _risk_directions(data)
    frames = [_frame(data).assign(**profile) for profile in profiles]
    subjects = [Rows.of(data, frame) for frame in frames]
    groups = [_groups(own, directions) for own in subjects]
    size = max(group.max() for group in groups) + 1
    rows, controls, cohorts, shares = [], [], [], []
    for profile, frame, own, group in zip(profiles, frames, subjects, groups, strict=True):
        places = np.minimum(np.arange(size), group.max())  # every profile needs as many, so the last is split
        shares.append((np.bincount(group, weights) / weights.sum() / np.bincount(places))[places])
        rows.append(own.averaged(group, weights).take(places))
        if control:
            controls.append(Rows.of(data, frame.assign(**control)).averaged(group, weights).take(places))
        if people:
            cohorts.append(_people_with(people, data, profile).mortality(group, weights).take(places))
    return Projection(
        Rows.joined(rows),
        Rows.joined(controls) if control else None,
        Mortality.joined(cohorts) if people else None,
        np.array(shares),
    )
