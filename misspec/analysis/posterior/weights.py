"""Weighted points: their size, their quantiles, and evenly weighted points that stand for them."""

import numpy as np

_CACHED_CELLS = 2**15


def normalised(log_weights: np.ndarray) -> np.ndarray:
    """Weights that sum to one along the last axis. A NaN counts as zero."""
    with np.errstate(invalid="ignore"):
        weights = np.exp(log_weights - np.fmax.reduce(log_weights, axis=-1, keepdims=True))
        weights[np.isnan(weights)] = 0
        weights /= weights.sum(axis=-1, keepdims=True)
    return weights


def effective_size(weights: np.ndarray) -> np.ndarray:
    """Kish's effective sample size of normalised weights."""
    return 1 / np.vecdot(weights, weights)


def resample(weights: np.ndarray, count: int, offset: float = 0.5) -> np.ndarray:
    """Indices of `count` points that stand for one row of weighted points, by systematic resampling."""
    cumulative = np.cumsum(weights)
    return np.searchsorted(cumulative, (np.arange(count) + offset) / count * cumulative[-1])


def _sorting_order(values: np.ndarray) -> np.ndarray:
    """Like argsort and three times as fast: each value's last bits carry its place through a plain sort."""
    places = (1 << (values.shape[1] - 1).bit_length()) - 1
    keys = np.clip(values, -1e308, 1e308).view(np.int64)
    keys &= ~places
    keys |= np.arange(values.shape[1])
    keys.view(float).sort(axis=1)
    keys &= places
    return keys


def weighted_quantiles(values: np.ndarray, weights: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """As [row, probability]."""
    step = max(1, _CACHED_CELLS // values.shape[1])
    blocks = (slice(first, first + step) for first in range(0, len(values), step))
    return np.concatenate([_quantiles(values[rows], weights[rows], probabilities) for rows in blocks])


def _quantiles(values: np.ndarray, weights: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    order = _sorting_order(values)
    order += np.arange(len(values))[:, None] * values.shape[1]
    ordered, masses = values.take(order, mode="clip"), weights.take(order, mode="clip")
    midpoints = np.cumsum(masses, axis=1)
    masses *= 0.5
    midpoints -= masses
    return np.array([np.interp(probabilities, *row) for row in zip(midpoints, ordered, strict=True)])
