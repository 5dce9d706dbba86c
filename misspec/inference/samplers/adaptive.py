"""Finding a posterior without derivatives: a wide proposal closes in on it, a little at each step."""

from collections.abc import Callable

import numpy as np

from misspec.analysis.posterior.weights import effective_size, normalised
from misspec.inference.density import Density
from misspec.inference.problem import Pilot
from misspec.inference.samplers.importance import Round
from misspec.inference.samplers.mixture import FEW_CUTS, MANY_CUTS
from misspec.inference.samplers.modes import starts_for
from misspec.inference.samplers.warped import Warped

MOST_ADAPTED = 30  # parameters
ADAPTIVE_ROUNDS = (
    Round(4096, 6, 2400),
    Round(8192, 5, 3000),
    Round(16384, 4, 4000, FEW_CUTS, worthwhile=100),
    Round(32768, 4, 4000, MANY_CUTS, worthwhile=300),
    Round(131072, 4, 8000, MANY_CUTS, worthwhile=1500),
)
_SEARCH = Round(1024, 5, 0)
_SHARE = 0.25  # of the points, that a step keeps as its ESS
_MOST_STEPS = 60
_NEAR = 0.3  # a power
_MOST_NEAR_STEPS = 4

type LogDensity = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def _flattened(log_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's weights to the highest power, up to 1, that leaves them even enough. And that power."""
    log_weights = np.where(np.isfinite(log_weights), log_weights, -np.inf)
    needed = np.minimum(_SHARE * log_weights.shape[1], np.isfinite(log_weights).sum(axis=1) / 2)
    weights = normalised(log_weights)
    rows = np.flatnonzero(effective_size(weights) < needed)
    halvings = np.zeros(len(weights))
    halvings[rows] = 64
    for step in 32 / 2 ** np.arange(9):
        tried = normalised(log_weights[rows] * 2 ** (step - halvings[rows, None]))
        halvings[rows] -= step * (effective_size(tried) >= needed[rows])
    weights[rows] = normalised(log_weights[rows] * 2 ** -halvings[rows, None])
    return weights, 2**-halvings


@np.errstate(all="ignore")
def close_in(log_density: LogDensity, start: Warped, seeds: np.ndarray, search: Round = _SEARCH) -> Warped:
    """Refit each row's proposal to its own points, with flattened weights, until those need no flattening.

    `log_density` takes points[place, point, parameter], those places among the rows, and the proposal's own.
    """
    live, proposal = np.arange(len(seeds)), start
    near_steps = np.zeros(len(seeds), int)
    places, finished = [], []
    for step in range(1, _MOST_STEPS + 1):
        points, log_proposal = proposal.points(seeds[live] // 64 + step, search)
        weights, power = _flattened(log_density(points, live, log_proposal) - log_proposal)
        proposal = Warped.fitted(points, weights, search)
        near_steps[live] += power > _NEAR
        is_done = (power == 1) | (near_steps[live] == _MOST_NEAR_STEPS) | (step == _MOST_STEPS)
        places.append(live[is_done])
        finished.append(proposal[is_done])
        live, proposal = live[~is_done], proposal[~is_done]
        if not len(live):
            break
    return Warped.joined(finished)[np.argsort(np.concatenate(places))]


def from_the_prior(density: Density, rows: np.ndarray, seeds: np.ndarray, pilot: Pilot) -> Warped:
    """A proposal for each of some rows, from a start that spans the prior."""
    low, high = starts_for(density, pilot).corners[:2]
    start = Warped.normal(density.start[rows] + (low + high) / 2, np.maximum(high - low, 1e-9) / 4)
    return close_in(lambda points, places, _: density.logp(points, rows[places]), start, seeds)
