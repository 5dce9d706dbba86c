"""Selection of the best of K arms, and intervals that allow for it (Andrews, Kitagawa and McCloskey 2024)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize.elementwise import find_root
from scipy.special import log_ndtr, ndtr, ndtri

from misspec.definitions.chosen import Chosen
from misspec.errors import InputError, check_choice, check_probability

_TIED = 1e-4  # standard errors
_HYBRID_SHARE = 0.1  # of 1 - level, which goes to the simultaneous interval
_NODES, _WEIGHTS = np.linspace(-7, 7, 1401), np.diff(ndtr(np.linspace(-7.005, 7.005, 1402)))


def _effects_at(tails: np.ndarray, lead: np.ndarray, reach: np.ndarray | None) -> np.ndarray:
    """In SEs from the estimate: each effect under which a winner would exceed it with a chance of `tails`.

    A winner is at least `lead` below the estimate and, if `reach` is given, no further than that from its
    effect.
    """

    def excess(shift: np.ndarray, tail: np.ndarray, lead: np.ndarray, reach: np.ndarray) -> np.ndarray:
        top = log_ndtr(-reach)
        beyond, whole = log_ndtr(shift), log_ndtr(np.minimum(shift + lead, reach))
        return np.exp(beyond - whole) * np.expm1(top - beyond) / np.expm1(top - whole) - tail

    lead = np.maximum(lead, _TIED)
    ends = (-10 - 40 / lead, 10.0) if reach is None else (-reach, reach - 1e-9)
    with np.errstate(all="ignore"):
        found = find_root(excess, ends, args=(tails, lead, np.inf if reach is None else reach))
    # Counts can tie exactly, and a tie says nothing. That leaves only the interval that needs no winner.
    after_a_tie = np.array([[np.nan], [-np.inf], [np.inf]]) if reach is None else np.sign(tails - 0.5) * reach
    return np.where(lead == _TIED, after_a_tie, found.x)


def conditional_limits(lead: np.ndarray, level: float) -> np.ndarray:
    """Rows of (estimate, lower, upper), in SEs from each winner's own, which has this `lead` in SEs."""
    return _effects_at(np.array([[0.5], [(1 - level) / 2], [(1 + level) / 2]]), lead, None)


def hybrid_limits(lead: np.ndarray, arms: np.ndarray, level: float) -> np.ndarray:
    """The same, held inside an interval that is valid for all the `arms` at once."""
    beta = _HYBRID_SHARE * (1 - level)
    reach = -ndtri(-np.expm1(np.log1p(-beta) / arms) / 2)
    tail = (1 - level - beta) / (2 * (1 - beta))
    return _effects_at(np.array([[0.5], [tail], [1 - tail]]), lead, reach)


def lead_of(best: np.ndarray, second: np.ndarray, se: np.ndarray, control_se: np.ndarray) -> np.ndarray:
    """In its SEs, how far a winner could fall and still win. A shared control takes its rivals down too."""
    return (best - second) / se / (1 - (control_se / se) ** 2)


def _arrays(values: ArrayLike, se: ArrayLike, control_se: float) -> tuple[np.ndarray, np.ndarray]:
    try:
        numbers, ses = np.broadcast_arrays(np.asarray(values, float), np.asarray(se, float))
    except TypeError, ValueError:
        raise InputError("Give a number for each arm, with one SE for each or one for all.") from None
    if not (numbers.ndim == 1 and len(numbers) and np.isfinite(numbers + ses).all()):
        raise InputError("Give a finite number and SE for each arm.")
    if not 0 <= control_se < ses.min():
        raise InputError("Each SE must be above 0, and above any `control_se`, which it includes.")
    return numbers, ses


@dataclass(frozen=True)
class BestOfK:
    """Of several arms with normal estimates, the one whose estimate is highest, or lowest, is reported.

    Arms are independent, unless each is a difference from one control, whose part of each `se` is
    `control_se`.

    >>> winner = BestOfK().hybrid([0, 1, 2, 3, 4], se=1)
    >>> winner.arm, [round(number, 2) for number in winner.answer]
    (4, [3.69, 0.87, 5.98])
    """

    best: str = "highest"

    def __post_init__(self) -> None:
        check_choice("kind of best", self.best, ("highest", "lowest"))

    @property
    def sign(self) -> int:
        return 1 if self.best == "highest" else -1

    def passes(self, estimates: ArrayLike) -> np.ndarray:
        """Whether each arm is the winner, along the last axis. The first of a tie wins."""
        merits = self.sign * np.asarray(estimates)
        return np.arange(merits.shape[-1]) == merits.argmax(axis=-1, keepdims=True)

    def probability(self, effects: ArrayLike, se: ArrayLike, control_se: float = 0.0) -> np.ndarray:
        """That each arm wins."""
        means, ses = _arrays(effects, se, control_se)
        means, own = self.sign * means, np.sqrt(ses**2 - control_se**2)

        def chance(arm: int) -> float:
            logs = log_ndtr((means[arm] + own[arm] * _NODES[:, None] - means) / own)
            return _WEIGHTS @ np.exp(logs.sum(axis=1) - logs[:, arm])

        return np.array(list(map(chance, range(len(means)))))

    def simulate(
        self, rng: np.random.Generator, effects: ArrayLike, se: ArrayLike, control_se: float = 0.0
    ) -> np.ndarray:
        """Every arm's estimate."""
        means, ses = _arrays(effects, se, control_se)
        return rng.normal(means, np.sqrt(ses**2 - control_se**2)) - rng.normal(0, control_se)

    def conditional(
        self, estimates: ArrayLike, se: ArrayLike, control_se: float = 0.0, level: float = 0.95
    ) -> Chosen:
        """The winner, with a median-unbiased estimate and limits that are exact given that it won."""
        return self._answer(estimates, se, control_se, level, is_hybrid=False)

    def hybrid(
        self, estimates: ArrayLike, se: ArrayLike, control_se: float = 0.0, level: float = 0.95
    ) -> Chosen:
        """The winner, with limits that hold on average over who wins, and stay short in a close race."""
        return self._answer(estimates, se, control_se, level, is_hybrid=True)

    def _answer(
        self, estimates: ArrayLike, se: ArrayLike, control_se: float, level: float, is_hybrid: bool
    ) -> Chosen:
        check_probability("The level", level)
        values, ses = _arrays(estimates, se, control_se)
        arm = int(self.passes(values).argmax())
        merits = self.sign * values
        lead = lead_of(
            merits[arm], np.delete(merits, arm).max(initial=-np.inf), ses[arm], np.array(control_se)
        )
        shifts = (
            hybrid_limits(lead, np.array(len(values)), level)
            if is_hybrid
            else conditional_limits(lead, level)
        )
        estimate, *limits = (values[arm] + self.sign * ses[arm] * shifts[:, 0]).tolist()
        return Chosen(arm, (estimate, min(limits), max(limits)))
