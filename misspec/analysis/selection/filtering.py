"""What a table's z-scores show about how its rows were chosen.

Whatever the effects are, z is their blur by a standard normal. So its density has no sharp edge, and is
nowhere narrower than that normal. A table that has either was filtered.
"""

import numpy as np
from scipy.special import bdtrc, chdtr, ndtr, ndtri

from misspec.definitions.selection import Significance
from misspec.errors import InputError

_STEP = 0.05
_WINDOWS = (5, 12)  # in steps
_REACH = 40.0
_SUREST = 1e-4  # a p-value, for the best of many edges
_LEAST_JUMP = 4.0
_SLACK = 0.3  # how far rounding can move an edge
_LOOSEST = 1.5  # a z below any usual threshold
_NARROWEST = 0.92  # correlated tests, and cautious SEs, give a little less spread than 1
_MOST_SAMPLED = 10**6


def _edge(strength: np.ndarray, test: Significance) -> float | None:
    """Where the density of the rows' strengths jumps up, if it does."""
    strength = np.unique(strength.round(6))  # ties come of rounding, or of a cap on the p-value
    lowest = 0 if test.sides == 2 else -_REACH
    cells = np.floor((np.clip(strength, lowest, _REACH) - lowest) / _STEP).astype(int)
    total = np.append(0, np.cumsum(np.bincount(cells, minlength=round((_REACH - lowest) / _STEP))))
    passing = np.searchsorted(strength, test.critical)  # the place of the first
    best, found = np.log(_SUREST), None
    for width in _WINDOWS:
        places = np.arange(width, len(total) - width - 1)
        above, below = total[places + width] - total[places], total[places] - total[places - width]
        # The slope of a normal mixture's log density is bounded by its height (Jiang and Zhang 2009).
        height = (above + below + 0.5) / (2 * width * _STEP * len(strength))
        slope = 0.5 + np.sqrt(np.maximum(-2 * np.log(height * np.sqrt(2 * np.pi)), 0))
        chance = bdtrc(above - 1, above + below, 1 / (1 + np.exp(-slope * width * _STEP)))
        is_jump = (above > _LEAST_JUMP * below) & (above > _LEAST_JUMP * (total[places] - passing))
        # Far in the tail the chance underflows, and then the fuller window is the surer.
        logs = np.where(is_jump, np.log(chance + 1e-300) - 1e-6 * (above - 9 * below), 0)
        if logs.min() < best:
            best, found = logs.min(), float(lowest + places[logs.argmin()] * _STEP)
    return found


def _is_too_narrow(values: np.ndarray, least_sd: float) -> bool:
    """Overall, or on the side nearer to zero, which real effects widen least."""
    count, ratio = len(values), float(values.std() / least_sd)
    if ratio < _NARROWEST and chdtr(count - 1, count * ratio**2) < _SUREST:
        return True
    lower = np.diff(np.quantile(values, [0.05, 0.5]))[0] / (ndtri(0.95) * least_sd)
    return bool(least_sd == 1 and lower < min(_NARROWEST, 1 + ndtri(_SUREST) * 1.35 / np.sqrt(count)))


def _look_like_winners(z: np.ndarray) -> bool:
    """Whether each is the best of several, by its value or by its size."""
    if abs(z.mean()) > 0.3 and _is_too_narrow(z * np.sign(z.mean()), 1):
        return True
    sizes = np.abs(z)
    effects = np.linspace(0, 6, 61)
    means = effects * (2 * ndtr(effects) - 1) + np.sqrt(2 / np.pi) * np.exp(-(effects**2) / 2)
    least_sd = np.interp(sizes.mean(), means, np.sqrt(1 + effects**2 - means**2))  # that of one shared effect
    return bool(sizes.mean() > 1.1) and _is_too_narrow(sizes, min(least_sd, 0.999))


def filter_of(z: np.ndarray, test: Significance, stated: str | None) -> Significance | None:
    """The test that a table's rows passed to get into it, if any. Raises if they contradict `test`.

    Given the weakest row, the others are a sample from beyond it. So a table with no edge needs no verdict.
    """
    sample = z[:: len(z) // _MOST_SAMPLED + 1]
    strength = test.strength(sample)
    edge, weakest = _edge(strength, test), float(test.strength(z).min())
    if edge is not None and edge > test.critical + _SLACK:
        first = float(strength[strength >= edge].min())
        alpha = test.sides * ndtr(-first)
        raise InputError(
            f"The rows pile up just beyond z = {first:.2f}, so they were not selected at alpha = "
            f"{test.alpha:g}, which needs only {test.critical:.2f}. Give the threshold that they passed as "
            f"--alpha. It is about {alpha:.1g}."
        )
    is_uncut = edge is None or (edge < _LOOSEST and (strength < edge - _STEP).mean() > 0.01)
    if is_uncut and weakest < min(test.critical, 1) and len(z) > 2 and _look_like_winners(sample):
        raise InputError(
            "The z-scores vary less than noise alone would make them, as when each row is the best of "
            "several variants. Give a row for every variant, with a column `experiment` that groups them."
        )
    if stated == "all":
        if edge is not None and edge > 1:
            raise InputError(
                f"The rows start abruptly at z = {edge:.2f}, so they cannot be all the tests. Leave out "
                "--table."
            )
        return None
    if edge is not None and edge > weakest:
        is_the_tests = edge > test.critical - _SLACK / 2
        weakest = test.critical if is_the_tests else float(strength[strength >= edge].min())
    if stated == "hits" and edge is None:
        weakest = test.critical
    return Significance.beyond(min(weakest * (1 - 1e-9 * np.sign(weakest)), test.critical), test.sides)
