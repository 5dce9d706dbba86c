"""A few weighted rows with the same likelihood as a whole trial, which makes each fit several times quicker.

A smooth family's log-likelihood is a sum of smooth functions of log time. Gauss's rule for the subjects' own
times gives such a sum from a few nodes, exactly so for a polynomial of twice their number in degree.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.linalg import eigh_tridiagonal

from misspec.workflows.survival.projection import Projection, Rows
from misspec.workflows.survival.result.model_fit import ModelFit

type Arguments = Mapping[str, np.ndarray]

_NODES = 10
_NO_WEIGHT = 1e-12  # of a row that only keeps the shapes alike, so that one compilation serves all
_CHECKED_DRAWS = 50
_TOLERANCE = 1e-3  # in the log-likelihood


def gauss_rule(values: np.ndarray, weights: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights with the first 2 `count` moments of some weighted values (Golub and Welsch 1969)."""
    distinct, places = np.unique(values, return_inverse=True)
    masses = np.bincount(places, weights)
    if len(distinct) <= count:
        return distinct, masses
    basis = np.zeros((count, len(distinct)))
    basis[0] = np.sqrt(masses / masses.sum())
    for degree in range(1, count):
        raised = distinct * basis[degree - 1]
        for _ in range(2):  # once leaves too much rounding error
            raised -= basis @ raised @ basis
        basis[degree] = raised / np.linalg.norm(raised)
    recurrence = basis * distinct @ basis.T
    nodes, vectors = eigh_tridiagonal(np.diag(recurrence), np.diag(recurrence, 1))
    return nodes, masses.sum() * vectors[0] ** 2


def condensed(arguments: Arguments) -> dict[str, np.ndarray]:
    """The same data with a fixed number of rows for the events of each arm, and for its censored."""
    time, arm = arguments["time"], arguments["arm"]
    weights = arguments.get("case_weights", np.ones(len(time)))
    firsts = np.unique(arm, return_index=True)[1]
    times = np.full((len(firsts), 2, _NODES), time.max())
    masses = np.full(times.shape, _NO_WEIGHT)
    for place, event in np.ndindex(times.shape[:2]):
        own = (arm == place) & (arguments["event"] == event)
        nodes, found = gauss_rule(np.log(time[own]), weights[own], _NODES)
        times[place, event, : len(nodes)] = np.exp(nodes)
        masses[place, event, : len(nodes)] = np.maximum(found, _NO_WEIGHT)
    events = np.broadcast_to([[0.0], [1.0]], times.shape)
    rows = {name: arguments[name][np.repeat(firsts, 2 * _NODES)] for name in {"x", "arm"} & arguments.keys()}
    return {
        **arguments,
        **rows,
        "time": times.ravel(),
        "event": events.ravel(),
        "case_weights": masses.ravel(),
    }


def _log_likelihood(fitted: ModelFit, arguments: Arguments) -> np.ndarray:
    law = fitted.law(Projection(Rows(arguments.get("x"), arguments["arm"])), _CHECKED_DRAWS)
    time = np.tile(arguments["time"], _CHECKED_DRAWS)[:, None]
    log_s, log_h = (own(time).reshape(law.shape) for own in (law.log_s, law.log_h))
    return (log_s + np.where(arguments["event"] > 0, log_h, 0)) @ arguments.get(
        "case_weights", np.ones(law.shape[1])
    )


def can_condense(arguments: Arguments, fits: Sequence[ModelFit]) -> bool:
    """Whether subjects differ only by arm, and every model's likelihood is kept on the real trial."""
    arm = arguments["arm"]
    arms = arm.max() + 1
    if {"entry", "upper", "background"} & arguments.keys() or len(arm) < 4 * _NODES * arms:
        return False
    if "x" in arguments and len(np.unique(arguments["x"], axis=0)) > arms:
        return False
    short = condensed(arguments)

    def is_exact(fitted: ModelFit) -> bool:
        # A parameter that does not vary, such as a knot, may be set by the very times that would be replaced.
        if not fitted.has_draws or any(
            np.ptp(own) == 0 for part in fitted.parts.values() for own in part.draws.values()
        ):
            return False
        return bool(np.std(_log_likelihood(fitted, arguments) - _log_likelihood(fitted, short)) < _TOLERANCE)

    return all(map(is_exact, fits))
