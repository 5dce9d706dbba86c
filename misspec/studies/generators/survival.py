"""Known survival laws to simulate from: any family, or any hazard function."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.integrate import cumulative_trapezoid
from scipy.optimize import brentq

from misspec.definitions.censoring import censor
from misspec.definitions.population import LifeTable, People
from misspec.definitions.units import IN_A_YEAR
from misspec.errors import (
    InputError,
    as_list,
    check_choice,
    check_count,
    check_kind,
    check_number,
    check_positive,
    check_probability,
    listing,
)
from misspec.inference.cache import Cache
from misspec.models.survival.adjustments import Changed, Waned, WithMortality
from misspec.models.survival.calculus import REACH, area_to
from misspec.models.survival.curves import Curves, RowLaw
from misspec.models.survival.families import Family
from misspec.models.survival.law import Horizons, Law, check_times

_TABLE_CELLS = 2**21
_HAZARD_NODES = 2**17


def _log_times(centre: Any, spread: Any, nodes: int) -> np.ndarray:
    return centre + spread * np.sinh(np.arcsinh(REACH / spread) * np.linspace(-1, 1, nodes))


def _interpolated(t: np.ndarray, log_times: np.ndarray, log_cumulative: np.ndarray) -> np.ndarray:
    """log S from a table, at t[arm, time], or at t[time] for every arm."""
    with np.errstate(divide="ignore"):
        logs = np.broadcast_to(np.log(t), (len(log_times), t.shape[-1]))
    return -np.exp([np.interp(*row) for row in zip(logs, log_times, log_cumulative, strict=True)])


def _first_few(values: ArrayLike) -> str:
    return "/".join(f"{value:g}" for value in np.ravel(values)[:4])


class _Arms(RowLaw):
    """Some arms of a truth, by their places, as a law that can be adjusted."""

    def __init__(self, truth: Truth, places: np.ndarray) -> None:
        self.shape = places.shape
        self._log_times, self._log_cumulative = (rows[places] for rows in truth._table)

    def log_s(self, t: np.ndarray) -> np.ndarray:
        return _interpolated(t, self._log_times, self._log_cumulative)

    @np.errstate(all="ignore")
    def log_h(self, t: np.ndarray) -> np.ndarray:
        return np.log((self.log_s(0.999 * t) - self.log_s(1.001 * t)) / (0.002 * t))


class Truth(Law[np.ndarray]):
    """A law given as a family with its parameters, or as a hazard function of an array of times.

    `Truth("weibull", shape=1.5, scale=2)` has one arm, `Truth("weibull", shape=1.5, scale=[2, 3])` has two,
    and so has `Truth([control_hazard, treated_hazard], label="delayed effect")`.
    """

    def __init__(
        self,
        law: str | Family | RowLaw | Callable[..., Any] | Sequence[Callable[..., Any]],
        label: str | None = None,
        **parameters: ArrayLike,
    ) -> None:
        check_kind("The label", label, str | None, "text")
        self.parameters = parameters
        self._memory = Cache()
        self._curves: RowLaw | None = None
        self._hazards: list[Callable[..., Any]] = []
        if isinstance(law, RowLaw):
            self._curves = law
            self.arms = law.count
            self.label = label or "law"
        elif isinstance(law, str | Family):
            self._curves = curves = Curves(law, **parameters)
            self.arms = curves.count
            values = ", ".join(f"{name} {_first_few(value)}" for name, value in parameters.items())
            self.label = label or f"{curves.family.name}({values})"
        else:
            self._hazards = [law] if callable(law) else as_list(law)
            if not (self._hazards and all(map(callable, self._hazards))):
                raise InputError(f"A law is a family, or a hazard function for each arm, not {law!r}.")
            if parameters:
                raise InputError(
                    f"A hazard function takes no parameters, so {listing(parameters)} has no use."
                )
            self.arms = len(self._hazards)
            self.label = label or getattr(self._hazards[0], "__name__", "hazard").strip("<>")

    def __repr__(self) -> str:
        return f"Truth({self.label!r})"

    @property
    def _law(self) -> RowLaw:
        return self._curves or _Arms(self, np.arange(self.arms))

    def waning(self, start: float, stop: float) -> Truth:
        """The same, but each arm's log hazard ratio to the first shrinks to 0 between two times."""
        check_number("The start of waning", start, 0)
        check_number("The end of waning", stop, start)
        if self.arms == 1:
            raise InputError(f"{self.label} has one arm, so it has no effect that could wane.")
        law = Waned(self._law, _Arms(self, np.zeros(self.arms, int)), start, stop)
        return Truth(law, f"{self.label}, waning from {start:g} to {stop:g}")

    def changing(self, after: float, ratio: float) -> Truth:
        """The same, but with its hazard multiplied by `ratio` after a time."""
        check_positive("The time of the change", after)
        check_positive("The ratio", ratio)
        return Truth(Changed(self._law, after, ratio), f"{self.label}, hazard × {ratio:g} after {after:g}")

    def with_mortality(self, table: LifeTable, age: ArrayLike, unit: str, male: float = 0.5) -> Truth:
        """The same as an excess over the mortality of people of an `age`, or of a mix of ages, in years."""
        check_kind("The table", table, LifeTable, "the result of `misspec.life_table`")
        check_choice("unit", unit, IN_A_YEAR)
        check_times(age, zero=True)
        check_number("The share of men", male, 0, 1)
        mortality = People(table, age, male, IN_A_YEAR[unit]).mortality()
        return Truth(WithMortality(self._law, mortality), f"{self.label}, with mortality")

    @cached_property
    @np.errstate(all="ignore")
    def _table(self) -> tuple[np.ndarray, np.ndarray]:
        """Log time and log cumulative hazard, [arm, node]. Between nodes they are all but linear."""
        if self._curves:
            log_times = _log_times(*self._curves.bulk, int(np.clip(_TABLE_CELLS // self.arms, 512, 8192)))
            cumulative = -self._curves.log_s(np.exp(log_times))
        else:
            log_times = np.tile(_log_times(0.0, 1.0, _HAZARD_NODES), (self.arms, 1))
            rates = np.array(
                [np.broadcast_to(hazard(np.exp(log_times[0])), _HAZARD_NODES) for hazard in self._hazards],
                float,
            )
            # A formula may overflow where nobody is left.
            rates[np.isnan(rates) & (np.abs(log_times) > 6)] = 0
            cumulative = (
                cumulative_trapezoid(rates * np.exp(log_times), log_times, initial=0)
                if (rates >= 0).all()
                else -np.abs(rates)
            )
        if not (cumulative[:, cumulative.shape[1] // 2] >= 0).all() or (cumulative < -1e-9).any():
            raise InputError(
                f"{self.label} is not a survival law: check its parameters, and that its hazard is not "
                "negative."
            )
        return log_times, np.log(
            np.clip(np.fmax.accumulate(np.nan_to_num(cumulative), axis=1), 1e-300, 1e300)
        )

    def _log_survival(self, t: np.ndarray) -> np.ndarray:
        return _interpolated(t, *self._table)

    def _invert(self, arm: int, cumulative_hazard: np.ndarray | float) -> np.ndarray:
        log_times, log_cumulative = self._table
        return np.exp(np.interp(np.log(cumulative_hazard), log_cumulative[arm], log_times[arm], right=np.inf))

    def _by_arm(self, values: np.ndarray) -> np.ndarray:
        return values[0] if self.arms == 1 else values

    def survival(self, times: ArrayLike) -> np.ndarray:
        check_times(times, zero=True, infinite=True)
        return self._by_arm(
            np.exp(self._log_survival(np.ravel(times).astype(float))).reshape(self.arms, *np.shape(times))
        )

    def time_at(self, log_survival: float) -> np.ndarray:
        return self._by_arm(np.array([self._invert(arm, -log_survival) for arm in range(self.arms)]))

    def _area(self, horizon: float, discount: float) -> np.ndarray:
        log_times = self._table[0]
        centre = np.log(np.minimum(np.reshape(self.median, (-1, 1)), min(horizon, np.exp(log_times.max()))))
        return area_to(self._log_survival, horizon, discount, centre, 0.05, 1000, np)

    def rmst(self, horizon: ArrayLike, discount: float = 0.0) -> np.ndarray:
        check_times(horizon)
        check_number("The discount", discount)
        areas = np.transpose([self._area(end, discount) for end in np.ravel(horizon).astype(float)])
        return self._by_arm(areas.reshape(self.arms, *np.shape(horizon)))

    def values(
        self, times: float | Sequence[float] = (), horizon: Horizons | None = None, median: bool = True
    ) -> dict[str, Any]:
        """The true values that a `SurvivalModel` with the same arguments estimates."""
        times = as_list(times)

        def compute() -> dict[str, Any]:
            found = self.quantities(times, horizon, median, self.arms)
            return {name: value.item() if not value.ndim else value for name, value in found.items()}

        return dict(self._memory.once((tuple(times), repr(horizon), median), compute))

    def event_times(
        self, rng: np.random.Generator, arm: np.ndarray, entry: np.ndarray | None = None
    ) -> np.ndarray:
        """A time for each subject, given its arm and that it was alive at `entry`. It may be infinite."""
        needed = rng.exponential(size=len(arm))
        times = np.empty(len(arm))
        order = np.argsort(arm, kind="stable") if self.arms > 1 else np.arange(len(arm))
        for members in np.split(order, np.flatnonzero(np.diff(arm[order])) + 1):
            own = arm[members[0]]
            extra = 0.0
            if entry is not None:
                extra = np.exp(
                    np.interp(
                        np.log(np.maximum(entry[members], 1e-300)), *(rows[own] for rows in self._table)
                    )
                )
            times[members] = self._invert(own, needed[members] + extra)
        return times

    def dropout_rate(self, censored: float, follow_up: float = np.inf) -> float:
        """The rate of exponential dropout at which the expected share `censored` is reached."""
        check_probability("The share censored", censored)

        def solve() -> float:
            def excess(log_rate: float) -> float:
                rate = np.exp(log_rate)
                end = min(follow_up, 40 / rate)
                dropped = rate * self._area(end, rate)
                return float(
                    (dropped + np.exp(self._log_survival(np.array([end]))[:, 0] - rate * end)).mean()
                    - censored
                )

            if (least := excess(-60) + censored) > censored:
                raise InputError(
                    f"{least:.0%} are censored with no dropout at all, so {censored:.0%} cannot be reached."
                )
            return float(np.exp(brentq(excess, -60, 60, xtol=1e-10)))

        return self._memory.once((censored, follow_up), solve)

    def sample(
        self,
        rng: np.random.Generator,
        n: int,
        follow_up: float | None = None,
        dropout: float = 0.0,
        censored: float | None = None,
    ) -> dict[str, np.ndarray]:
        """`time` and `event` for n subjects.

        Several arms take turns, and add `arm` and its dummy columns `x`.

        Censoring is administrative at `follow_up`, random at the exponential rate `dropout`, or both. A
        target share `censored` sets the dropout rate.
        """
        check_kind("`rng`", rng, (np.random.Generator, np.random.RandomState), "a NumPy Generator")
        n = int(n) if isinstance(n, float) and n.is_integer() else n  # as a table of scenarios may hold it
        check_count("n", n, 1, 10**9)
        check_number("The rate of dropout", dropout, 0)
        if follow_up is not None and follow_up != np.inf:
            check_positive("The follow-up", follow_up)
        if censored and dropout:
            raise InputError("Give the rate of `dropout` or the share `censored`, which sets it. Not both.")
        end = np.inf if follow_up is None else follow_up
        arm = np.arange(n) % self.arms
        rate = self.dropout_rate(censored, end) if censored else dropout
        times = self.event_times(rng, arm)
        limits = np.minimum(rng.exponential(1 / rate, n), end) if rate else end
        data = censor(times, limits)
        if np.isinf(data["time"]).any():
            raise InputError(f"Some subjects of {self.label} never have the event, so follow-up must end.")
        return data if self.arms == 1 else data | {"arm": arm, "x": np.eye(self.arms)[arm, 1:]}
