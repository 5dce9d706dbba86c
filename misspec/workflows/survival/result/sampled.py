"""One PyMC model sampled on real data: the whole trial, or one arm."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import minimize

from misspec.analysis.posterior.comparison import leave_one_out
from misspec.errors import RunError
from misspec.inference.derivatives import slopes
from misspec.inference.posterior.draws import Chained, Draws
from misspec.inference.posterior.sample import Sample
from misspec.inference.problem import Problem, Sampler
from misspec.models.survival.priors import describe_prior
from misspec.studies.methods.fitting import fit_many, sample_of
from misspec.workflows.survival.candidates import Candidate, counts_of

_PRIOR_DRIVEN = 0.6  # the posterior's SD as a share of the prior's
_STEP = 1e-3  # in posterior SDs


def seed_for(seed: int, arguments: Mapping[str, np.ndarray]) -> int:
    """Other data get other random numbers, so that separate calls on two arms give independent draws."""
    outcomes = [arguments[name].astype(np.float32).tobytes() for name in ("time", "event")]
    return int.from_bytes(hashlib.sha256(b"".join([b"%d" % seed, *outcomes])).digest()[:8])


@dataclass
class _Drawn:
    """What a sampler found, as plain numbers. As a sampler itself, it gives them again."""

    points: np.ndarray
    weights: np.ndarray
    chained: Chained
    columns: Mapping[str, Any]

    def sample(self, problem: Problem) -> Iterator[Draws]:
        yield Draws(problem, problem.rows, self.points, self.weights, lambda *_: self.chained, **self.columns)


class Sampled:
    """`status` is ok, prior-driven, unreliable or failed, and `reason` says why."""

    def __init__(self, candidate: Candidate, part: int | None, arguments: Mapping[str, np.ndarray]) -> None:
        self._candidate = candidate
        self._part = part
        self._arguments = arguments
        self._counts = counts_of(arguments)
        try:
            self.sample = sample = self._sampled_by(candidate.plan.sampler)
        except RunError as error:
            self.status, self.reason = "failed", str(error)
        else:
            self.status, self.reason = self._judge(sample)
            self.chains, self.columns = sample.points, sample.columns
            self._drawn = _Drawn(
                sample.draws.points, sample.draws.weights, (sample.points, sample.stats), sample.columns
            )

    def _sampled_by(self, sampler: str | Sampler) -> Sample:
        seed = (seed_for(self._candidate.plan.seed, self._arguments) + (self._part or 0)) % 2**64
        method = self._candidate.method(self._part, sampler=sampler)
        return sample_of(fit_many(method, [self._arguments], seed))

    @staticmethod
    def _judge(sample: Sample) -> tuple[str, str]:
        if reason := sample.columns["reason"]:
            return "unreliable", reason
        loose = [name for name, share in sample.prior_shares().items() if share > _PRIOR_DRIVEN]
        return ("prior-driven", f"the data barely identify {', '.join(loose)}") if loose else ("ok", "")

    def __getstate__(self) -> dict[str, Any]:
        """Compiled programs cannot leave their process."""
        return {name: value for name, value in vars(self).items() if name != "sample"}

    def work_ahead(self, will_be_compared: bool) -> None:
        """Make now whatever needs those programs."""
        for name in ("draws", "typical", "priors", "highest_log_likelihood", *["loo"] * will_be_compared):
            getattr(self, name)

    @cached_property
    def sample(self) -> Sample:
        """The draws with their model, which is built anew for those that a helper made."""
        if self.status == "failed":
            raise RunError(f"The {self._candidate.name} model has no draws. {self.reason}")
        return self._sampled_by(self._drawn)

    @cached_property
    def priors(self) -> dict[str, str]:
        return {rv.name: describe_prior(rv) for rv in self.sample.problem.density.graph.model.free_RVs}

    @property
    def points(self) -> np.ndarray:
        """The draws in unconstrained space, with the chains joined."""
        return np.concatenate(self.chains)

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
