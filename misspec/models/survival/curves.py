"""A family at given parameter values: its curves, quantiles and means, on NumPy arrays."""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property, lru_cache, partial

import numpy as np
from numpy.typing import ArrayLike

from misspec.errors import InputError, listing
from misspec.models.math.numeric import Numeric
from misspec.models.survival.calculus import REACH, area_to, time_at
from misspec.models.survival.families import Family
from misspec.models.survival.flexible import get_family
from misspec.models.survival.law import Law

_ALIKE = 6  # spreads between the centres of some laws


@lru_cache(maxsize=256)
def _numeric(family: Family, formula: str, shared_times: bool) -> Numeric:
    return Numeric(getattr(family, formula), family.parameters, shared_times)


class RowLaw(Law[np.ndarray]):
    """An array of laws. Results have its `shape`, then that of the times.

    `log_s` and `log_h` take t[row, time], with a row for each law in flat order, or one row for all.
    """

    shape: tuple[int, ...]

    @abstractmethod
    def log_s(self, t: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def log_h(self, t: np.ndarray) -> np.ndarray: ...

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def lifespan(self) -> float:
        """A time that nobody outlives."""
        return np.inf

    def _at(self, times: ArrayLike, formula: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        times = np.asarray(times, dtype=float)
        return formula(np.maximum(times.reshape(1, -1), 1e-300)).reshape(self.shape + times.shape)

    def log_survival(self, times: ArrayLike) -> np.ndarray:
        return self._at(times, self.log_s)

    def survival(self, times: ArrayLike) -> np.ndarray:
        return np.exp(self.log_survival(times))

    def hazard(self, times: ArrayLike) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.exp(self._at(times, self.log_h))

    @np.errstate(all="ignore")
    def time_at(self, log_survival: ArrayLike, levels: int = 9) -> np.ndarray:
        """When log S reaches a value, which may differ for each set of parameters. It may be never."""
        target = np.broadcast_to(log_survival, self.shape).reshape(-1, 1)
        return time_at(self.log_s, target, np.zeros((1, 1)), 1.0, 4, levels, np).reshape(self.shape)

    def draw(self, rng: np.random.Generator, entry: ArrayLike | None = None, levels: int = 9) -> np.ndarray:
        """One event time for each set of parameters, given survival to `entry`. It may be infinite."""
        target = -rng.exponential(size=self.shape)
        if entry is not None:
            target += self.log_s(
                np.maximum(np.broadcast_to(entry, self.shape), 1e-300).reshape(-1, 1)
            ).reshape(self.shape)
        return self.time_at(target, levels)

    @cached_property
    def bulk(self) -> tuple[np.ndarray, np.ndarray]:
        """As columns: the centre and spread, in log time, of the events that ever happen."""
        ever = -np.expm1(self.log_survival(np.exp(REACH - 1)))
        with np.errstate(all="ignore"):
            low, high = (
                np.log(self.time_at(np.log1p(-share * ever), 6)).reshape(-1, 1) for share in (0.2, 0.8)
            )
            centre = np.nan_to_num((low + high) / 2, posinf=0, neginf=0)
            spread = np.nan_to_num((high - low) / 2, nan=1)
        return centre, np.clip(spread, 1e-4, 2)

    @property
    def _span(self) -> tuple[np.ndarray, np.ndarray]:
        """The bulk, or one for all the laws if they are alike. A shared grid of times is far quicker."""
        centre, spread = self.bulk
        if self.count and np.ptp(centre) < _ALIKE * spread.min():
            return np.full((1, 1), (centre.min() + centre.max()) / 2), np.full((1, 1), spread.min())
        return centre, spread

    @np.errstate(all="ignore")
    def rmst(self, horizon: float, discount: float = 0.0) -> np.ndarray:
        """The restricted mean survival time, discounted continuously at the rate `discount`."""
        return area_to(self.log_s, horizon, discount, *self._span, 96, np).reshape(self.shape)

    @np.errstate(all="ignore")
    def mean(self, discount: float = 0.0) -> np.ndarray:
        """The mean survival time. It is infinite where S falls no faster than 1 / t."""
        if (last := min(self.lifespan, 30 / discount if discount > 0 else np.inf)) < np.inf:
            return self.rmst(last, discount)
        centre, spread = self._span
        end = np.exp(centre + REACH)
        log_left = self.log_s(end)[:, 0]
        power = (np.exp(self.log_h(end)) * end)[:, 0]  # S falls like t to the minus this
        beyond = np.where(power > 1 + 1e-9, np.exp(log_left) * end[:, 0] / (power - 1), np.inf)
        total = area_to(self.log_s, end, 0.0, centre, spread, 160, np) + np.where(
            log_left > -3 * REACH, beyond, 0
        )
        return total.reshape(self.shape)


class Curves(RowLaw):
    """A family at some parameters, which may be arrays such as posterior draws.

    >>> float(Curves("weibull", shape=2, scale=3).median.round(4))
    2.4977
    """

    def __init__(self, family: str | Family, **parameters: ArrayLike) -> None:
        self.family = get_family(family)
        if parameters.keys() != set(self.family.parameters):
            raise InputError(
                f"The {self.family.name} family takes {listing(self.family.parameters)}, not "
                f"{listing(parameters)}."
            )
        try:
            arrays = np.broadcast_arrays(*(np.asarray(value, dtype=float) for value in parameters.values()))
        except TypeError, ValueError:
            raise InputError(
                f"{listing(parameters)} must be numbers, or arrays of matching shapes."
            ) from None
        self.parameters = dict(zip(parameters, arrays, strict=True))
        self.shape = arrays[0].shape
        self._flat = {name: array.ravel() for name, array in zip(parameters, arrays, strict=True)}

    def _formula(self, name: str, t: np.ndarray) -> np.ndarray:
        return _numeric(self.family, name, len(t) == 1)(t, self._flat)

    def log_s(self, t: np.ndarray) -> np.ndarray:
        return self._formula("log_s", t)

    def log_h(self, t: np.ndarray) -> np.ndarray:
        return self._formula("log_h", t)

    def log_density(self, times: ArrayLike) -> np.ndarray:
        return self._at(times, partial(self._formula, "log_f"))
