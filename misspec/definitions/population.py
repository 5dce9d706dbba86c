"""The general population's mortality: a life table, and what it means for some people as time passes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from misspec.errors import InputError

_STEPS_A_YEAR = 12
_YEARS = 130
_NOBODY_LEFT = 20.0  # a cumulative hazard


@dataclass(frozen=True, eq=False)
class LifeTable:
    """Deaths a person-year from each of `ages` to the next. The last rates go on for ever.

    A table that does not give the sexes apart has the same rates for both.
    """

    ages: np.ndarray
    female: np.ndarray
    male: np.ndarray

    @property
    def has_sexes(self) -> bool:
        return not np.array_equal(self.female, self.male)

    def rate(self, rates: np.ndarray, age: np.ndarray) -> np.ndarray:
        return rates[np.searchsorted(self.ages, age, side="right") - 1]

    def summed(self, rates: np.ndarray, age: np.ndarray) -> np.ndarray:
        """The rates summed from the table's first age."""
        at_ages = np.cumsum([0, *(rates[:-1] * np.diff(self.ages))])
        return np.interp(age, self.ages, at_ages) + rates[-1] * np.maximum(age - self.ages[-1], 0)


@dataclass(frozen=True, eq=False)
class Mortality:
    """Cumulative hazards as [row, step], at even steps of time. The last step's hazard goes on."""

    summed: np.ndarray
    step: float
    rows: np.ndarray
    """Each cohort's row."""

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, cohorts: np.ndarray) -> Mortality:
        return Mortality(self.summed, self.step, self.rows[cohorts])

    @classmethod
    def joined(cls, parts: Sequence[Mortality]) -> Mortality:
        summed = np.vstack([part.summed[part.rows] for part in parts])
        return cls(summed, parts[0].step, np.arange(len(summed)))

    def _step_at(self, t: np.ndarray) -> np.ndarray:
        return np.fmin(t / self.step, self.summed.shape[1] - 2).astype(int)

    @cached_property
    def _hazards(self) -> np.ndarray:
        return np.diff(self.summed) / self.step

    def hazard(self, cohort: np.ndarray, t: np.ndarray) -> np.ndarray:
        return self._hazards[self.rows[cohort], self._step_at(t)]

    def cumulative_hazard(self, cohort: np.ndarray, t: np.ndarray) -> np.ndarray:
        row, step = self.rows[cohort], self._step_at(t)
        return self.summed[row, step] + (t - step * self.step) * self._hazards[row, step]

    @property
    def lifespan(self) -> float:
        """A time by which all have died, which may be never."""
        is_over = self.summed.min(axis=0) > _NOBODY_LEFT
        return float(is_over.argmax() * self.step) if is_over.any() else np.inf


class People:
    """Each has an `age` in years at time 0, and a chance of being `male`. Times are `year` to a year."""

    def __init__(self, table: LifeTable, age: ArrayLike, male: ArrayLike, year: float) -> None:
        self.table = table
        self.age, self.male = (np.ravel(own).astype(float) for own in np.broadcast_arrays(age, male))
        self.year = year
        if not ((self.age >= table.ages[0]) & (self.age <= _YEARS)).all():
            raise InputError(
                f"Ages are in years, from the life table's first, {table.ages[0]:g}, to {_YEARS}. These run "
                f"from {self.age.min():g} to {self.age.max():g}."
            )

    def take(self, index: np.ndarray | slice) -> People:
        return People(self.table, self.age[index], self.male[index], self.year)

    def _log_alive(self, t: np.ndarray) -> list[np.ndarray]:
        """For women and for men: the log chance of being one, and alive at t[..., person]."""
        table = self.table
        with np.errstate(divide="ignore"):
            return [
                np.log(share) + table.summed(rates, self.age) - table.summed(rates, self.age + t / self.year)
                for share, rates in ((1 - self.male, table.female), (self.male, table.male))
            ]

    def log_survival(self, t: np.ndarray) -> np.ndarray:
        return np.logaddexp(*self._log_alive(t))

    def hazard(self, t: np.ndarray) -> np.ndarray:
        women, men = self._log_alive(t)
        male = np.exp(men - np.logaddexp(women, men))
        table, age = self.table, self.age + t / self.year
        return ((1 - male) * table.rate(table.female, age) + male * table.rate(table.male, age)) / self.year

    @cached_property
    def _kinds(self) -> np.ndarray:
        """A number for each person, the same for those of one sex and month of birth."""
        return np.unique(np.round(self.age * _STEPS_A_YEAR) + 1j * self.male, return_inverse=True)[1]

    def mortality(self, cohort: np.ndarray | None = None, weights: np.ndarray | None = None) -> Mortality:
        """That of each `cohort`, counted from 0, which its frailest leave first. By default all are one."""
        cohort = np.zeros(len(self.age), int) if cohort is None else cohort
        alike = np.column_stack([cohort, self._kinds])
        kinds, first, kind = np.unique(alike, axis=0, return_index=True, return_inverse=True)
        step = self.year / _STEPS_A_YEAR
        log_alive = self.take(first).log_survival(step * np.arange(_YEARS * _STEPS_A_YEAR + 1)[:, None])
        starts = np.flatnonzero(np.diff(kinds[:, 0], prepend=-1))
        log_total = np.logaddexp.reduceat(log_alive + np.log(np.bincount(kind, weights)), starts, axis=1)
        return Mortality((log_total[0] - log_total).T, step, np.arange(len(starts)))

    def mortality_of_each(self) -> Mortality:
        return self.mortality(self._kinds).take(self._kinds)
