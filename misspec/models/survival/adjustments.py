"""Laws made from other laws: an effect that wanes, the population's mortality, a later change, an average.

Each takes any `RowLaw`, so that it serves every family, a fit's draws and a truth alike.
"""

from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from misspec.definitions.population import Mortality
from misspec.models.survival.curves import RowLaw

_WANING_STEPS = 32


class Waned(RowLaw):
    """The log hazard ratio to `control` shrinks linearly from all of itself at `start` to none at `stop`."""

    def __init__(self, law: RowLaw, control: RowLaw, start: float, stop: float) -> None:
        self.shape = law.shape
        self._law = law
        self._control = control
        self._start = max(start, 1e-300)
        self._length = max(stop - start, 1e-300)

    def _waned_share(self, t: np.ndarray) -> np.ndarray:
        return np.clip((t - self._start) / self._length, 0, 1)

    @cached_property
    def _lead(self) -> np.ndarray:
        """log S less the control's, at even steps across the waning. Afterwards it no longer changes."""
        edges = self._start + self._length * np.linspace(0, 1, _WANING_STEPS + 1)[None]
        own, control = self._law.log_s(edges), self._control.log_s(edges)
        own_risk, control_risk = (np.maximum(-np.diff(log_s), 0) for log_s in (own, control))
        waned = (np.arange(_WANING_STEPS) + 0.5) / _WANING_STEPS
        spared = control_risk - own_risk ** (1 - waned) * control_risk**waned
        steps = np.hstack([own[:, :1] - control[:, :1], spared])
        return np.nan_to_num(steps, nan=0, posinf=0, neginf=-1e300).cumsum(axis=1)

    @np.errstate(all="ignore")
    def log_s(self, t: np.ndarray) -> np.ndarray:
        place = self._waned_share(t) * _WANING_STEPS
        step = np.fmin(place, _WANING_STEPS - 1).astype(int)
        before, after = (np.take_along_axis(self._lead, own, axis=1) for own in (step, step + 1))
        later = self._control.log_s(t) + before + (place - step) * (after - before)
        unwaned = self._law.log_s(np.minimum(t, self._start))
        return np.where(t > self._start, np.minimum(later, unwaned), unwaned)

    @np.errstate(all="ignore")
    def log_h(self, t: np.ndarray) -> np.ndarray:
        waned, own, control = self._waned_share(t), self._law.log_h(t), self._control.log_h(t)
        return np.select([waned == 0, waned == 1], [own, control], (1 - waned) * own + waned * control)


class WithMortality(RowLaw):
    """The law is the excess over a population's hazard. The cohorts run along its last axes."""

    def __init__(self, law: RowLaw, mortality: Mortality) -> None:
        self.shape = law.shape
        self._law = law
        self._mortality = mortality
        self._cohort = np.arange(law.count)[:, None] % len(mortality)

    def log_s(self, t: np.ndarray) -> np.ndarray:
        return self._law.log_s(t) - self._mortality.cumulative_hazard(self._cohort, t)

    @np.errstate(all="ignore")
    def log_h(self, t: np.ndarray) -> np.ndarray:
        return np.logaddexp(self._law.log_h(t), np.log(self._mortality.hazard(self._cohort, t)))

    @property
    def lifespan(self) -> float:
        return self._mortality.lifespan


class Changed(RowLaw):
    """The hazard is multiplied by `ratio` after a time."""

    def __init__(self, law: RowLaw, after: float, ratio: float) -> None:
        self.shape = law.shape
        self._law = law
        self._after = after
        self._ratio = ratio

    @np.errstate(all="ignore")
    def log_s(self, t: np.ndarray) -> np.ndarray:
        own, at_change = self._law.log_s(t), self._law.log_s(np.full((1, 1), self._after))
        return np.where((t > self._after) & (own > -np.inf), at_change + self._ratio * (own - at_change), own)

    def log_h(self, t: np.ndarray) -> np.ndarray:
        return self._law.log_h(t) + np.log(self._ratio) * (t > self._after)


class Averaged(RowLaw):
    """The survival of a mixed group. Its members run along the law's last axis, with these `shares`."""

    def __init__(self, law: RowLaw, shares: np.ndarray) -> None:
        self.shape = law.shape[:-1]
        self._law = law
        self._shares = np.broadcast_to(shares, law.shape).reshape(self.count, -1, 1)

    def _of_members(self, formula: str, t: np.ndarray) -> np.ndarray:
        times = t if len(t) == 1 else np.repeat(t, self._shares.shape[1], axis=0)
        return getattr(self._law, formula)(times).reshape(self.count, -1, t.shape[1])

    @np.errstate(all="ignore")
    def log_s(self, t: np.ndarray) -> np.ndarray:
        return np.log((self._shares * np.exp(self._of_members("log_s", t))).sum(axis=1))

    @np.errstate(all="ignore")
    def log_h(self, t: np.ndarray) -> np.ndarray:
        alive = self._of_members("log_s", t) + np.log(self._shares)
        return logsumexp(alive + self._of_members("log_h", t), axis=1) - logsumexp(alive, axis=1)

    @property
    def lifespan(self) -> float:
        return self._law.lifespan

    def mean(self, discount: float = 0.0) -> np.ndarray:
        if discount > 0 or self.lifespan < np.inf:
            return super().mean(discount)
        shares = self._shares.reshape(self._law.shape)  # one member's endless tail is the group's too
        return (shares * np.where(shares > 0, self._law.mean(), 0)).sum(axis=-1)
