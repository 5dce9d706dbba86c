"""Random-walk Metropolis-Hastings and Gibbs transitions, for any number of chains at once.

States have the shape (row, chain, parameter). A study runs thousands of chains through one kernel, and
`pm.sample` runs one.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from scipy.special import gammaincinv, ndtri

type LogDensity = Callable[[np.ndarray], np.ndarray]


class Kernel(ABC):
    def __init__(self, log_density: LogDensity, start: np.ndarray) -> None:
        self.log_density = log_density
        self.tuned = 0
        self.move_to(start)

    def move_to(self, state: np.ndarray) -> None:
        self.state = state.copy()
        self.logp = self.log_density(state)

    def _accept(self, proposal: np.ndarray, logp: np.ndarray, accepted: np.ndarray) -> None:
        np.copyto(self.state, proposal, where=accepted[..., None])
        np.copyto(self.logp, logp, where=accepted)

    @abstractmethod
    def advance(self, uniforms: np.ndarray, tuning: bool) -> np.ndarray:
        """Take one step with `uniforms[row, chain, parameter, 2]`. Returns the share of moves accepted."""


def _acceptance_probability(log_ratio: np.ndarray) -> np.ndarray:
    # Outside the support the density is NaN or zero, and either way the proposal is rejected.
    return np.exp(np.minimum(np.fmax(log_ratio, -np.inf), 0))


class RandomWalk(Kernel):
    """A normal proposal for all parameters at once. Without a `proposal_sd`, tuning learns its covariance."""

    def __init__(self, log_density: LogDensity, start: np.ndarray, proposal_sd: float | None = None) -> None:
        super().__init__(log_density, start)
        self._adapts = proposal_sd is None
        sd = (
            np.where(start == 0, 0.1, 0.1 * np.abs(start))
            if self._adapts
            else np.full(start.shape, proposal_sd)
        )
        self._factor = sd[..., None] * np.eye(start.shape[-1])
        self._target = 0.234 + 0.206 / start.shape[-1]

    def advance(self, uniforms: np.ndarray, tuning: bool) -> np.ndarray:
        noise = ndtri(uniforms[..., 0])
        step = np.matvec(self._factor, noise)
        proposal = self.state + step
        logp = self.log_density(proposal)
        probability = _acceptance_probability(logp - self.logp)
        accepted = uniforms[..., 0, 1] < probability
        self._accept(proposal, logp, accepted)
        if tuning and self._adapts:
            # Stretch the proposal along the direction just tried, after Vihola (2012).
            self.tuned += 1
            rate = min(1.0, noise.shape[-1] / np.sqrt(self.tuned))
            stretch = np.expm1(rate * (probability - self._target)) / np.vecdot(noise, noise)
            self._factor += (stretch[..., None] * step)[..., None] * noise[..., None, :]
        return accepted


_PROBE = 0.5
_NORMAL, _GAMMA, _INVERSE_GAMMA, _METROPOLIS = 0.0, 1.0, -1.0, np.nan


def _basis(shift: np.ndarray | float, form: np.ndarray) -> np.ndarray:
    """In a conjugate update, the log density is a * shift - b * _basis(shift), plus a constant."""
    return np.where(form == _NORMAL, np.square(shift), np.expm1(form * shift))


class OneAtATime(Kernel):
    """Gibbs sampling, with an exact draw where the conditional is normal, gamma or inverse gamma.

    The conditional's two coefficients are read off the log density, and every draw confirms its form. Any
    other parameter gets a Metropolis update.
    """

    def __init__(self, log_density: LogDensity, start: np.ndarray) -> None:
        super().__init__(log_density, start)
        self._sd = np.full(start.shape, 0.3)
        self._form = np.full(start.shape, _METROPOLIS)
        for index in range(start.shape[-1]):
            for form in (_NORMAL, _GAMMA, _INVERSE_GAMMA):
                forms = np.full(start.shape[:-1], form)
                a, b = self._coefficients(index, forms)
                fits = (b > 0) & self._confirms(a, b, forms, 1.3, self._shifted(index, 1.3)[1])
                self._form[fits, index] = form

    @property
    def conjugate(self) -> np.ndarray:
        return ~np.isnan(self._form)

    def _shifted(self, index: int, shift: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        proposal = self.state.copy()
        proposal[..., index] += shift
        return proposal, self.log_density(proposal)

    def _coefficients(self, index: int, form: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        up, down = (self._shifted(index, shift)[1] - self.logp for shift in (_PROBE, -_PROBE))
        b = -(up + down) / (_basis(_PROBE, form) + _basis(-_PROBE, form))
        return (up + b * _basis(_PROBE, form)) / _PROBE, b

    def _confirms(
        self, a: np.ndarray, b: np.ndarray, form: np.ndarray, shift: np.ndarray | float, logp: np.ndarray
    ) -> np.ndarray:
        change = logp - self.logp
        return np.abs(a * shift - b * _basis(shift, form) - change) < 1e-7 * (1 + np.abs(change))

    def advance(self, uniforms: np.ndarray, tuning: bool) -> np.ndarray:
        self.tuned += tuning
        total = np.zeros(self.logp.shape)
        for index in range(self.state.shape[-1]):
            form, level = self._form[..., index], uniforms[..., index, 0]
            exact, noise = ~np.isnan(form), ndtri(level)
            shift = self._sd[..., index] * noise
            if exact.any():
                a, b = self._coefficients(index, form)
                gamma = form * np.log(gammaincinv(form * a, level) / b)
                shift = np.where(
                    exact, np.where(form == _NORMAL, (a / 2 + noise * np.sqrt(b / 2)) / b, gamma), shift
                )
            proposal, logp = self._shifted(index, shift)
            probability = _acceptance_probability(logp - self.logp)
            accepted = uniforms[..., index, 1] < probability
            if exact.any():
                confirmed = self._confirms(a, b, form, shift, logp)
                accepted = np.where(exact, confirmed, accepted)
                form[exact & ~confirmed] = _METROPOLIS
            if tuning:
                self._sd[..., index] *= np.where(
                    exact, 1, np.exp(2 * (probability - 0.44) / np.sqrt(self.tuned))
                )
            self._accept(proposal, logp, accepted)
            total += accepted
        return total / self.state.shape[-1]
