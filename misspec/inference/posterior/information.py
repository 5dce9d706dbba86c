"""The two estimates of a fit's information, which agree only if the likelihood is right."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import ndtri

from misspec.inference.derivatives import curvature, slopes
from misspec.inference.posterior.draws import Draws

_STEP = 0.05


@dataclass
class Information:
    """Derivatives at the posterior mean, in coordinates where the log posterior has unit curvature."""

    centre: np.ndarray
    factor: np.ndarray
    scores: np.ndarray
    """scores[observation, parameter], centred."""
    bends: np.ndarray
    """For each observation, the trace of minus its Hessian."""
    prior_curvature: np.ndarray
    spent: int
    """Degrees of freedom, one for each parameter."""
    subjects: int

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, draws: Draws, clusters: np.ndarray | None = None) -> Information:
        """For one data set, whose subjects may have the codes of their `clusters`, which then stand for them.

        Raises a ValueError where its posterior is too far from normal.
        """
        logp = partial(draws.problem.logp, rows=draws.rows)
        pointwise = partial(draws.problem.pointwise, rows=draws.rows)
        points, weights = draws.points[0], draws.weights[0]
        centre = weights @ points
        factor = np.linalg.cholesky((points - centre).T * weights @ (points - centre))
        hessian = curvature(logp, centre[None], factor[None])[2][0]
        if not (np.isfinite(hessian).all() and np.linalg.eigvalsh(hessian)[0] > 0):
            raise ValueError("the log posterior is not smooth and concave at its mean")
        factor = factor @ np.linalg.inv(np.linalg.cholesky(hessian)).T
        _, rises, bends = slopes(pointwise, centre[None], _STEP * factor.T[None])
        scores, bends = rises[0].T / _STEP, -bends[0].sum(axis=0) / _STEP**2
        subjects = len(scores)
        if clusters is not None:
            scores, bends = (
                np.column_stack([np.bincount(clusters, own) for own in scores.T]),
                np.bincount(clusters, bends),
            )
        fitted = int(np.sum(~draws.problem.is_spare))
        # A few clusters estimate their own spread so roughly that the variance is that of a t.
        spent = fitted + (0 if clusters is None else 2)
        if len(scores) <= spent + 1:
            units = "observations" if clusters is None else "clusters"
            raise ValueError(f"there are too few {units} for the number of parameters")
        prior = curvature(lambda p: logp(p) - pointwise(p).sum(axis=2), centre[None], factor[None])[2][0]
        return cls(centre, factor, scores - scores.mean(axis=0), bends, prior, spent, subjects)

    @property
    def unbiased_scores(self) -> np.ndarray:
        """Their summed outer product is the covariance of the total score, as the observations show it."""
        count, dimension = len(self.scores), self.spent
        return self.scores * np.sqrt(count / (count - dimension))

    @property
    def ratio(self) -> float:
        """The variability of the scores over their curvature: 1 if right, and above if too confident."""
        return float(np.sum(self.unbiased_scores**2) / self.bends.sum())

    def ratio_interval(self, level: float) -> tuple[float, float]:
        count, dimension = len(self.scores), self.spent
        influence = (np.vecdot(self.scores, self.scores) - self.ratio * self.bends) / self.bends.sum()
        # Fitting the parameters soaks up the part of the noise that goes with the scores.
        residual = influence - self.scores @ np.linalg.lstsq(self.scores, influence)[0]
        # A sample that happens to lack its rare large scores understates both the ratio and its error. So the
        # error is never put below what exponential data would give.
        floor = np.sqrt(4 / (count * dimension))
        reach = ndtri((1 + level) / 2) * max(np.linalg.norm(residual) / self.ratio, floor)
        return self.ratio * float(np.exp(-reach)), self.ratio * float(np.exp(reach))
