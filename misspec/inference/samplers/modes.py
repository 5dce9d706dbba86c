"""Finding every mode that a reasonable search can find, for many data sets at once."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from misspec.inference.density import Density
from misspec.inference.problem import Pilot
from misspec.inference.samplers.ascent import Peaks, climb, polish

_MOST_PARAMETERS = 100  # beyond this, a Hessian costs more than it saves and importance weights collapse
_WEIGHTLESS = 14.0  # this and the next are falls of a log
_SHALLOW = 4.0


@dataclass
class Starts:
    """Where to search from, as offsets from the model's initial point, and each parameter's rough scale."""

    corners: np.ndarray
    scattered: np.ndarray
    scale: np.ndarray


def _starts_from(offsets: np.ndarray) -> Starts:
    offsets = np.nan_to_num(offsets, nan=0, posinf=30, neginf=-30)
    low, high = np.quantile(offsets, [0.025, 0.975], axis=0)
    even = np.arange(len(low)) % 2 == 0
    corners = np.array([low, high, np.where(even, low, high), np.where(even, high, low)])
    scale = np.maximum((high - low) / 4, 1e-12)
    nearby = np.random.default_rng(0).uniform(-2, 2, (8, len(low))) * np.minimum(scale, 1)
    return Starts(corners, np.vstack([offsets[:8], nearby]), scale)


def starts_for(density: Density, pilot: Pilot) -> Starts:
    """Corners of the prior's central 95% box, prior draws, and points near the initial point."""

    def from_prior(pilot: Pilot) -> Starts:
        if example := pilot.example(density):
            with suppress(NotImplementedError, ArithmeticError):  # a prior that cannot be drawn from
                # The draws of a flat prior are offsets already.
                return _starts_from(example.prior_draws(0, 200) - example.start[0] * ~example.graph.is_flat)
        return _starts_from(np.random.default_rng(0).uniform(-10, 10, (200, density.dimension)))

    return pilot.decide(("starts", *density.graph.shapes), from_prior)


def _joined(*groups: Peaks) -> Peaks:
    fields = zip(*((g.rows, g.centre, g.factor, g.logp) for g in groups), strict=True)
    return Peaks(*(np.concatenate(arrays) for arrays in fields))


def _distinct(peaks: Peaks) -> Peaks:
    """The peaks in order of data set and then of height, with those that were found twice left out."""
    peaks = peaks[np.lexsort((-peaks.logp, peaks.rows))]
    keep = np.zeros(len(peaks.rows), bool)
    undecided = np.arange(len(peaks.rows))
    while len(undecided):
        _, first, owner = np.unique(peaks.rows[undecided], return_index=True, return_inverse=True)
        leaders = undecided[first]
        keep[leaders] = True
        apart = peaks.centre[undecided] - peaks.centre[leaders][owner]
        apart = np.matvec(np.linalg.inv(peaks.factor[leaders])[owner], apart)
        undecided = undecided[np.vecdot(apart, apart) > 0.25]
    return peaks[keep]


@np.errstate(all="ignore")
def _search(density: Density, pilot: Pilot, thorough: bool) -> Peaks:
    starts = starts_for(density, pilot)
    count = len(density)
    unit = np.minimum(starts.scale, np.maximum(1, starts.scale / 10))
    # The nudge moves the start off the saddle that a symmetric model has at its initial point.
    nudge = 0.01 * unit * np.sin(1 + np.arange(density.dimension))
    begin = Peaks(
        density.rows, density.start + nudge, np.tile(np.diag(unit / 10), (count, 1, 1)), np.zeros(count)
    )
    first_ends = climb(density, begin, unit, np.ones(count), softness=1000)[0]
    first = polish(density, first_ends)

    known = Peaks(begin.rows, begin.centre.copy(), begin.factor.copy(), begin.logp.copy())
    known.centre[first.rows] = first.centre
    known.factor[first.rows] = first.factor
    known.logp[first.rows] = first.logp
    offsets = np.vstack([starts.corners, starts.scattered]) if thorough else starts.corners
    known = known[np.repeat(density.rows, len(offsets))]
    has_mode = np.isin(known.rows, first.rows)
    whiten = np.linalg.inv(known.factor[:: len(offsets)])

    def arrived(live: np.ndarray, x: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Inside the known mode, or close to it with the slope that its normal approximation predicts."""
        apart = np.matvec(whiten[known.rows[live]], x - known.centre[live])
        miss = apart + np.vecmat(gradient, known.factor[live])
        distance = np.vecdot(apart, apart)
        return has_mode[live] & (
            (distance < 1) | ((distance < 100) & (np.vecdot(miss, miss) < 0.1 * distance))
        )

    points = _pulled_inside(density, (density.start[:, None] + offsets).reshape(known.centre.shape), known)
    radius = 0.3 * np.linalg.norm((points - known.centre) / unit, axis=1) + 0.1
    ends, home = climb(
        density, Peaks(known.rows, points, known.factor, known.logp), unit, radius, 50, arrived
    )
    peaks = _distinct(_joined(first, polish(density, ends[~home])))

    # A search that rose above every mode without settling has found a funnel or a ridge.
    highest = np.full(count, -np.inf)
    np.maximum.at(highest, peaks.rows, peaks.logp)
    ends = _joined(first_ends, ends)
    return peaks[~np.isin(peaks.rows, ends.rows[ends.logp > highest[ends.rows] + 1])]


def _pulled_inside(density: Density, points: np.ndarray, known: Peaks) -> np.ndarray:
    """Move starts at which the density overflows, or is zero, towards the known mode until it is finite."""
    outside = np.arange(len(points))
    for _ in range(6):
        logp = density.logp_and_gradient(points[outside], known.rows[outside])[0]
        outside = outside[~(logp > -1e100)]
        if not len(outside):
            break
        points[outside] = (points[outside] + known.centre[outside]) / 2
    return points


def why_unsearchable(density: Density) -> str:
    """What rules out a search for modes, if anything does."""
    if density.discrete:
        return "discrete parameters"
    return f"more than {_MOST_PARAMETERS} parameters" if density.dimension > _MOST_PARAMETERS else ""


def is_irregular(pilot: Pilot) -> bool:
    """Whether a thorough search finds several modes, or none, in any of its data sets."""

    def by_search(pilot: Pilot) -> bool:
        return any(
            not np.array_equal(_search(example, pilot, thorough=True).rows, example.rows)
            for example in pilot.densities
            if not why_unsearchable(example)
        )

    # With a single data set there is no scenario to learn from, and nothing to save.
    return len(pilot) <= 1 or pilot.decide("irregular", by_search)


@np.errstate(all="ignore")
def are_apart(density: Density, peaks: Peaks) -> np.ndarray:
    """For each data set, whether a deep valley lies between its highest mode and another that has mass."""
    tops = peaks[np.searchsorted(peaks.rows, peaks.rows)]
    is_other = (peaks.centre != tops.centre).any(axis=1) & (peaks.log_mass > tops.log_mass - _WEIGHTLESS)
    tops, others = tops[is_other], peaks[is_other]
    if not len(others.rows):
        return np.zeros(len(density), bool)
    between = tops.centre[:, None] + np.linspace(0, 1, 32)[:, None] * (others.centre - tops.centre)[:, None]
    is_joined = density.logp(between, others.rows).min(axis=1) > others.logp - _SHALLOW
    return np.isin(density.rows, others.rows[~is_joined])


def find_modes(density: Density, pilot: Pilot) -> Peaks:
    """The modes of each data set's posterior, highest first. One with no clean mode has none.

    Four corners of the prior are searched always, and sixteen more starts if the pilot shows a need.
    """
    if why_unsearchable(density):
        size = density.dimension
        return Peaks(np.empty(0, int), np.empty((0, size)), np.empty((0, size, size)), np.empty(0))
    return _search(density, pilot, is_irregular(pilot))
