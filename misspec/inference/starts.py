"""Rough searches for a point near the posterior, which need no curvature and no sense of scale."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

_FAR = -1e6  # a log density
_MOST_SWEEPS = 100
_MOST_SCANNED = 20  # coordinates
_MOST_STEPS = 60
_MOVES = np.concatenate([[0], -np.geomspace(1e-6, 1e18, 127), np.geomspace(1e-6, 1e18, 128)])


@np.errstate(all="ignore")
def nearer_the_data(
    logp: Callable[[np.ndarray, np.ndarray], np.ndarray], start: np.ndarray, coordinates: np.ndarray
) -> np.ndarray:
    """Where start[row] is hopeless, try moves of every size along some coordinates, one after another."""
    if not 0 < len(coordinates) <= _MOST_SCANNED:
        return start
    points = start.copy()
    heights = np.nan_to_num(logp(points[:, None], np.arange(len(points)))[:, 0], nan=-np.inf)
    rows = np.flatnonzero(heights < _FAR)
    for _ in range(_MOST_SWEEPS):
        before = heights[rows]
        for coordinate in coordinates if len(rows) else ():
            tried = np.repeat(points[rows, None], len(_MOVES), axis=1)
            tried[:, :, coordinate] += _MOVES
            found = np.nan_to_num(logp(tried, rows), nan=-np.inf, posinf=-np.inf)
            points[rows], heights[rows] = tried[np.arange(len(rows)), found.argmax(axis=1)], found.max(axis=1)
        rows = rows[heights[rows] > before + 0.1]
    return points


@np.errstate(all="ignore")
def climbed(
    logp_and_gradient: Callable[[np.ndarray, np.ndarray], list[np.ndarray]],
    start: np.ndarray,
    is_free: np.ndarray,
) -> np.ndarray:
    """For each row, the end of a short ascent that moves only some coordinates."""

    def descent(free: np.ndarray, row: np.ndarray) -> tuple[float, np.ndarray]:
        point = start[row]
        point[0, is_free] = free
        logp, gradient = logp_and_gradient(point, row)
        if not np.isfinite(logp + gradient[0, is_free].sum()):
            return 1e100, np.zeros_like(free)
        return -logp[0], -gradient[0, is_free]

    ends, options = start.copy(), {"maxiter": _MOST_STEPS, "gtol": 0.03}
    for row in np.arange(len(start))[:, None]:
        found = minimize(descent, start[row[0], is_free], (row,), "L-BFGS-B", jac=True, options=options)
        ends[row, is_free] = found.x
    return ends
