"""A proposal that follows any marginal shape: t scores, each bent to its parameter's quantiles."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr

from misspec.analysis.posterior.weights import weighted_quantiles
from misspec.inference.samplers.importance import Round
from misspec.inference.samplers.mixture import Mixture

_REACH = 2.5  # the score of the outermost quantile
_KEPT = 0.03  # the last proposal's share in the next


def _cell_count(points: int) -> int:
    return 6 if points < 512 else 10 if points < 8192 else 20 if points < 32768 else 40


def _scores_of(knots: np.ndarray) -> np.ndarray:
    """Evenly spaced, with one more at each end to set the slope of the tails."""
    inner = knots.shape[-1] - 3
    return _REACH * (np.arange(-1, inner + 2) * 2 / inner - 1)


@dataclass
class Warped:
    """knots[row, parameter, knot] are the values at evenly spaced `scores`, joined by straight lines."""

    knots: np.ndarray
    scores: Mixture

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return type(self)(self.knots[rows], self.scores[rows])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(np.concatenate([part.knots for part in parts]), Mixture.joined([p.scores for p in parts]))

    @classmethod
    def normal(cls, mean: np.ndarray, sd: np.ndarray) -> Self:
        """Independent parameters, with mean[row, parameter]."""
        knots = mean[..., None] + sd[..., None] * _scores_of(np.empty(_cell_count(0) + 3))
        unit = np.tile(np.eye(mean.shape[1]), (len(mean), 1, 1, 1))
        return cls(knots, Mixture(np.zeros_like(mean)[:, None], unit))

    def at(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values at scores[row, point, parameter], and the log of the map's Jacobian."""
        rows, dimension, count = self.knots.shape
        first, second = _scores_of(self.knots)[:2]
        places = (scores - first) / (second - first)
        cells = np.clip(places, 0, count - 2).astype(int)
        places -= cells
        cells += count * np.arange(rows * dimension).reshape(rows, 1, dimension)
        widths = np.diff(self.knots, append=np.inf)
        log_jacobian = np.log(widths).take(cells) @ np.ones(dimension)
        return self.knots.take(cells) + places * widths.take(cells), log_jacobian

    def scores_at(self, points: np.ndarray) -> np.ndarray:
        scores, known = np.empty_like(points), _scores_of(self.knots)
        for row, parameter in np.ndindex(self.knots.shape[:2]):
            values, knots = points[row, :, parameter], self.knots[row, parameter]
            scores[row, :, parameter] = np.interp(values, knots, known)
        return scores

    def points(self, seeds: np.ndarray, attempt: Round) -> tuple[np.ndarray, np.ndarray]:
        scores, log_density = self.scores.points(seeds, attempt)
        points, log_jacobian = self.at(scores)
        return points, log_density - log_jacobian

    def random_points(
        self, rng: np.random.Generator, count: int, freedom: int
    ) -> tuple[np.ndarray, np.ndarray]:
        scores, log_density = self.scores.random_points(rng, count, freedom)
        points, log_jacobian = self.at(scores[None])
        return points[0], log_density - log_jacobian[0]

    @classmethod
    def fitted(cls, points: np.ndarray, weights: np.ndarray, coming: Round) -> Self:
        """To weighted points[row, point, parameter]."""
        rows, count, dimension = points.shape
        weights = (1 - _KEPT) * np.nan_to_num(weights) + _KEPT / count
        levels = ndtr(np.linspace(-_REACH, _REACH, _cell_count(count) + 1))
        columns = points.mT.reshape(-1, count)
        inner = weighted_quantiles(columns, np.repeat(weights, dimension, axis=0), levels)
        widths = np.diff(inner)
        # A few points can lie close together by luck, and a cell that is too narrow leaves a hole.
        widths = np.maximum(widths, np.median(widths, axis=1, keepdims=True) * 1e-3)
        outer = max(2, widths.shape[1] // 5)
        below = np.maximum(widths[:, :1], widths[:, :outer].mean(axis=1, keepdims=True))
        above = np.maximum(widths[:, -1:], widths[:, -outer:].mean(axis=1, keepdims=True))
        knots = inner[:, :1] + np.hstack([-below, np.cumsum(np.hstack([0 * below, widths, above]), axis=1)])
        fitted = cls.normal(np.zeros((rows, dimension)), np.ones(dimension))
        fitted.knots = knots.reshape(rows, dimension, -1)
        scores = fitted.scores_at(points)
        fitted.scores = fitted.scores.refitted(scores, weights, coming, coming)
        return fitted

    def refitted(self, points: np.ndarray, weights: np.ndarray, last: Round, coming: Round) -> Self:
        return self.fitted(points, weights, coming)
