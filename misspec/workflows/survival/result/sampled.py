"""One PyMC model sampled on real data: the whole trial, or one arm."""

import hashlib
from collections.abc import Mapping
from functools import cached_property

import numpy as np
from scipy.optimize import minimize

from misspec.analysis.posterior.comparison import leave_one_out
from misspec.errors import RunError
from misspec.inference.derivatives import slopes
from misspec.inference.posterior.sample import Sample
from misspec.models.survival.priors import describe_prior
from misspec.studies.methods.fitting import fit_many, sample_of
from misspec.workflows.survival.candidates import Candidate, counts_of

_PRIOR_DRIVEN = 0.6  # the posterior's SD as a share of the prior's
_STEP = 1e-3  # in posterior SDs


def seed_for(seed: int, arguments: Mapping[str, np.ndarray]) -> int:
    """Other data get other random numbers, so that separate calls on two arms give independent draws."""
    outcomes = [arguments[name].astype(np.float32).tobytes() for name in ("time", "event")]
    return int.from_bytes(hashlib.sha256(b"".join([b"%d" % seed, *outcomes])).digest()[:8])


class Sampled:
    """`status` is ok, prior-driven, unreliable or failed, and `reason` says why."""

    def __init__(self, candidate: Candidate, part: int | None, arguments: Mapping[str, np.ndarray]) -> None:
        self._candidate = candidate
        self._counts = counts_of(arguments)
        self._sample: Sample | None = None
        seed = (seed_for(candidate.plan.seed, arguments) + (part or 0)) % 2**64
        try:
            self._sample = sample_of(fit_many(candidate.method(part), [arguments], seed))
        except RunError as error:
            self.status, self.reason = "failed", str(error)
        else:
            self.status, self.reason = self._judge(self._sample)

    @staticmethod
    def _judge(sample: Sample) -> tuple[str, str]:
        if reason := sample.columns["reason"]:
            return "unreliable", reason
        loose = [name for name, share in sample.prior_shares().items() if share > _PRIOR_DRIVEN]
        return ("prior-driven", f"the data barely identify {', '.join(loose)}") if loose else ("ok", "")

    @property
    def sample(self) -> Sample:
        if self._sample is None:
            raise RunError(f"The {self._candidate.name} model has no draws. {self.reason}")
        return self._sample

    @property
    def priors(self) -> dict[str, str]:
        return {rv.name: describe_prior(rv) for rv in self.sample.problem.density.graph.model.free_RVs}

    @cached_property
    def points(self) -> np.ndarray:
        """The draws in unconstrained space, with the chains joined."""
        return self.sample.points.reshape(-1, self.sample.problem.dimension)

    @cached_property
    def draws(self) -> dict[str, np.ndarray]:
        variables = self.sample.variables
        return {name: np.concatenate(variables[name]) for name in self._candidate.variables}

    @cached_property
    def typical(self) -> dict[str, np.ndarray]:
        """The variables at the posterior mean of the unconstrained parameters, as one draw."""
        values = self.sample.values_at(self.points.mean(axis=0)[None])
        return {name: values[name][0] for name in self._candidate.variables}

    @cached_property
    def loo(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each term: its log density when left out, the same when not, and whether it is in doubt."""
        terms = self.sample.log_likelihood()[0].reshape(-1, len(self._counts))
        return leave_one_out(terms if (self._counts == 1).all() else terms / self._counts)

    @cached_property
    @np.errstate(all="ignore")
    def highest_log_likelihood(self) -> float:
        """The likelihood at its maximum, sought from the posterior mean in steps of the posterior's shape."""
        problem, rows = self.sample.problem, self.sample.rows
        centre = self.points.mean(axis=0)
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(self.points.T)))
        moves = (axes * np.sqrt(np.maximum(variances, 0))).T

        def loss(place: np.ndarray) -> tuple[float, np.ndarray]:
            value, rises, _ = slopes(
                lambda points: problem.pointwise(points, rows).sum(axis=2),
                (centre + place @ moves)[None],
                _STEP * moves[None],
            )
            return (
                (-value[0], -rises[0] / _STEP) if np.isfinite(rises).all() else (np.inf, np.zeros_like(place))
            )

        return -float(
            minimize(loss, np.zeros(len(centre)), jac=True, options={"gtol": 5e-3, "maxiter": 100}).fun
        )
