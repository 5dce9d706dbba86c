"""One family fitted to real survival data."""

import warnings
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import arviz as az
import numpy as np
import xarray as xr

from misspec.analysis.kaplan_meier import kaplan_meier_at
from misspec.errors import RunError
from misspec.inference.posterior.sample import Sample
from misspec.models import Curves, SurvivalModel
from misspec.models.survival.model import COEFFICIENTS
from misspec.models.survival.priors import describe_prior
from misspec.readers.survival import SurvivalData
from misspec.studies.methods.composites import Rival
from misspec.studies.methods.fitting import fit_many, sample_of
from misspec.studies.methods.method import Method
from misspec.workflows.check import REPLICATED, Predictive, Reading, information_reading, sensitivity_reading
from misspec.workflows.survival.censoring import Observation, middles

_MOST_CHECKED_SUBJECTS = 2000
_PRIOR_DRIVEN = 0.6  # the posterior's SD as a share of the prior's


class FamilyFit:
    """`status` is ok, prior-driven, unreliable or failed, and `reason` says why."""

    def __init__(self, model: SurvivalModel, data: SurvivalData, seed: int, sampler: Any = "auto") -> None:
        self.model = model
        self._data = data
        self._seed = seed
        self.pymc_model = model(**data.arguments)
        self.sample: Sample | None = None
        try:
            self.sample = sample_of(fit_many(Method(model, sampler), [data.arguments], seed))
        except RunError as error:
            self.status, self.reason = "failed", str(error)
        else:
            self.status, self.reason = self._judge(self.sample)

    @staticmethod
    def _judge(sample: Sample) -> tuple[str, str]:
        if reason := sample.columns["reason"]:
            return "unreliable", reason
        loose = [name for name, share in sample.prior_shares().items() if share > _PRIOR_DRIVEN]
        return ("prior-driven", f"the data barely identify {', '.join(loose)}") if loose else ("ok", "")

    @property
    def is_sound(self) -> bool:
        """Whether its draws can be trusted, so that it may be compared, stacked, or taken for a truth."""
        return self.status in ("ok", "prior-driven")

    @property
    def _fitted(self) -> Sample:
        if self.sample is None:
            raise RunError(f"The {self.model.family.name} family has no draws. {self.reason}")
        return self.sample

    @property
    def priors(self) -> dict[str, str]:
        return {rv.name: describe_prior(rv) for rv in self.pymc_model.free_RVs}

    @cached_property
    def draws(self) -> dict[str, np.ndarray]:
        """The family's parameters and the coefficients, with the chains joined."""
        kept = [*self.model.family.parameters, COEFFICIENTS]
        variables = self._fitted.variables
        return {
            name: variables[name].reshape(-1, *variables[name].shape[2:])
            for name in kept
            if name in variables
        }

    def curves(self, x: np.ndarray | None, rows: int = 1, chosen: Any = slice(None)) -> Curves:
        """The family at [draw, row]: at rows of covariates `x` or, without any, `rows` times over."""
        draws = {name: values[chosen] for name, values in self.draws.items()}
        if x is None:
            draws = {name: np.repeat(values[:, None], rows, axis=1) for name, values in draws.items()}
        return self.model.curves(draws, x)

    @cached_property
    def typical(self) -> Mapping[str, np.ndarray]:
        """The variables at the posterior mean of the unconstrained parameters."""
        sample = self._fitted
        values = sample.problem.values(
            list(sample.variables), sample.points.mean(axis=(0, 1))[None, None], sample.rows
        )
        return {name: value[0, 0] for name, value in values.items()}

    @cached_property
    def loo(self) -> Any:
        """ArviZ's PSIS-LOO."""
        pointwise = self._fitted.log_likelihood()[0]
        tree = az.from_dict(
            {"posterior": {"total": pointwise.sum(axis=2)}, "log_likelihood": {"time": pointwise}}
        )
        with warnings.catch_warnings(action="ignore"):  # the comparison reports any high Pareto k
            return az.loo(tree, pointwise=True)

    @property
    def rival(self) -> Rival | None:
        """The fit as a stack weighs it."""
        return Rival.of(self._fitted.draws)

    def _replicate(self, chosen: Any, subjects: Any, count: int, levels: int) -> dict[str, np.ndarray]:
        data = self._data
        rng = np.random.default_rng([self._seed, 1])
        curves = self.curves(data.covariates.x[subjects] if data.covariates else None, count, chosen)
        times = curves.draw(rng, None if data.entry is None else data.entry[subjects], levels)
        return Observation(data).observe(rng, times, subjects)

    @cached_property
    def predictive(self) -> Predictive:
        """Kaplan-Meier curves of the data and of simulated trials, which are censored as the data were."""
        data = self._data
        subjects = np.sort(np.random.default_rng(self._seed).permutation(len(data))[:_MOST_CHECKED_SUBJECTS])
        time = middles(data.time, data.upper)[subjects]
        had_event = data.had_event[subjects]
        entry = None if data.entry is None else data.entry[subjects]
        grid = np.quantile(time, np.linspace(0.01, 0.97, 60))
        total = len(next(iter(self.draws.values())))
        trials = self._replicate(slice(None, None, max(1, total // REPLICATED)), subjects, len(subjects), 6)
        times = middles(trials["time"], trials.get("upper"))
        events = (trials["event"] > 0) | np.isfinite(trials.get("upper", np.inf))
        replicated = np.array(
            [kaplan_meier_at(grid, *trial, entry) for trial in zip(times, events, strict=True)]
        )
        return Predictive(grid, kaplan_meier_at(grid, time, had_event, entry), replicated)

    @cached_property
    def readings(self) -> list[Reading]:
        return [
            self.predictive.reading(),
            information_reading(self._fitted),
            sensitivity_reading(self._fitted),
        ]

    @cached_property
    def idata(self) -> xr.DataTree:
        """The ArviZ object, with the log-likelihood and predictive draws that are censored like the data."""
        tree = self._fitted.datatree()
        kept = tree.log_likelihood["draw"].to_numpy()
        places = np.arange(self._fitted.points[:, :, 0].size).reshape(self._fitted.points.shape[:2])[:, kept]
        trials = self._replicate(places.ravel(), slice(None), len(self._data), 7)
        dims = ("chain", "draw", "observation")
        coords = {name: tree.log_likelihood[name].to_numpy() for name in dims[:2]}
        tree["posterior_predictive"] = xr.Dataset(
            {name: (dims, values.reshape(*places.shape, -1)) for name, values in trials.items()}, coords
        )
        tree["observed_data"] = xr.Dataset(
            {
                name: (("observation", "covariate")[: values.ndim], values)
                for name, values in self._data.arguments.items()
            }
        )
        return tree
