"""The two estimates of a fit's information, which agree only if the likelihood is right."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from misspec.inference.problem import Draws
from misspec.inference.samplers.modes import differentiate

_STEP = 0.05


@dataclass
class Information:
    """Derivatives at the posterior mean, in coordinates in which the log posterior's curvature is the
    identity.
    """

    centre: np.ndarray
    factor: np.ndarray
    scores: np.ndarray
    """scores[observation, parameter], centred."""
    bends: np.ndarray
    """For each observation, the trace of minus its Hessian."""
    prior_curvature: np.ndarray

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, draws: Draws, place: int) -> "Information":
        """Raises a ValueError where the posterior is too far from normal for these to mean anything."""
        problem, row = draws.problem, draws.rows[place : place + 1]
        points, weights = draws.points[place], draws.weights[place]
        centre = weights @ points
        factor = np.linalg.cholesky((points - centre).T * weights @ (points - centre))
        curvature = differentiate(lambda p: problem.logp(p, row), centre[None], factor[None])[2][0]
        if not (np.isfinite(curvature).all() and np.linalg.eigvalsh(curvature)[0] > 0):
            raise ValueError("the log posterior is not smooth and concave at its mean")
        factor = factor @ np.linalg.inv(np.linalg.cholesky(curvature)).T
        terms = problem.pointwise(
            np.vstack([centre, centre + _STEP * factor.T, centre - _STEP * factor.T])[None], row
        )[0]
        forward, backward = np.split(terms[1:] - terms[0], 2)
        scores = (forward - backward).T / (2 * _STEP)
        if len(scores) <= len(centre) + 1:
            raise ValueError("there are too few observations for the number of parameters")
        prior = differentiate(
            lambda p: problem.logp(p, row) - problem.pointwise(p, row).sum(axis=2), centre[None], factor[None]
        )[2][0]
        return cls(
            centre, factor, scores - scores.mean(axis=0), -(forward + backward).sum(axis=0) / _STEP**2, prior
        )

    @property
    def variability(self) -> np.ndarray:
        """The covariance of the total score, as the observations themselves show it."""
        count, dimension = self.scores.shape
        return self.scores.T @ self.scores * count / (count - dimension)

    @property
    def ratio(self) -> float:
        """The variability of the scores over their curvature: 1 for a right model, and above for a confident
        one.
        """
        return float(np.trace(self.variability) / self.bends.sum())

    def ratio_interval(self, level: float) -> tuple[float, float]:
        count, dimension = self.scores.shape
        influence = (np.vecdot(self.scores, self.scores) - self.ratio * self.bends) / self.bends.sum()
        # Fitting the parameters soaks up the part of the noise that goes with the scores.
        residual = influence - self.scores @ np.linalg.lstsq(self.scores, influence)[0]
        # A sample that happens to lack its rare large scores understates both the ratio and its error. So the
        # error is never put below what exponential data would give.
        floor = np.sqrt(4 / (count * dimension))
        reach = ndtri((1 + level) / 2) * max(np.linalg.norm(residual) / self.ratio, floor)
        return self.ratio * float(np.exp(-reach)), self.ratio * float(np.exp(reach))
