"""One model fitted to real survival data, from the fits of its parts."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property

import numpy as np
import xarray as xr

from misspec.inference.cache import Cache
from misspec.models.survival.curves import RowLaw
from misspec.models.survival.model import COEFFICIENTS, SurvivalModel
from misspec.workflows.survival.candidates import Candidate
from misspec.workflows.survival.censoring import Observation
from misspec.workflows.survival.plan import Plan
from misspec.workflows.survival.projection import Projection, of_subjects
from misspec.workflows.survival.result.sampled import Sampled, seed_for

_STATUSES = ("ok", "prior-driven", "unreliable", "failed")


class ModelFit:
    """Its `status` is that of its worst part, and `reason` says why."""

    def __init__(self, candidate: Candidate, arguments: Mapping[str, np.ndarray]) -> None:
        plan = candidate.plan
        self.candidate = candidate
        self._seed = seed_for(plan.seed, arguments)
        self.kept = Cache()
        """Its checks and summaries, which come with it from a helper."""
        self.parts: dict[str, Sampled] = {}
        """By the arm's label, which is empty for the whole trial."""
        for part in candidate.parts:
            own = arguments if part is None else plan.of_arm(part, arguments)
            self.parts["" if part is None else plan.arm_labels[part]] = Sampled(candidate, part, own)
        arm, worst = max(self.parts.items(), key=lambda pair: _STATUSES.index(pair[1].status))
        self.status = worst.status
        self.reason = f"for {arm}, {worst.reason}" if arm and worst.reason else worst.reason

    @property
    def model(self) -> SurvivalModel:
        return self.candidate.model

    @property
    def plan(self) -> Plan:
        return self.candidate.plan

    @property
    def has_draws(self) -> bool:
        return self.status != "failed"

    @property
    def is_sound(self) -> bool:
        """Whether its draws can be trusted, so that it may be compared, pooled, or taken for a truth."""
        return self.status in ("ok", "prior-driven")

    @property
    def dimension(self) -> int:
        return sum(part.chains.shape[2] for part in self.parts.values())

    @cached_property
    def loo(self) -> tuple[np.ndarray, ...]:
        """As for a part, but with the terms in the trial's order."""
        columns = zip(*(part.loo for part in self.parts.values()), strict=True)
        return tuple(self.candidate.in_trial_order(own, self.plan.data.arm) for own in columns)

    def _law(self, projection: Projection, choose: Callable[[int], np.ndarray]) -> RowLaw:
        values = [
            {name: own[choose(len(own))] for name, own in part.draws.items()} for part in self.parts.values()
        ]
        return self.candidate.law(values, projection)

    def law(self, projection: Projection, count: int) -> RowLaw:
        """Survival at [draw, row], for draws taken evenly from all."""
        return self._law(projection, lambda total: np.arange(count) * total // count)

    def typical_law(self, projection: Projection) -> RowLaw:
        return self.candidate.law([part.typical for part in self.parts.values()], projection)

    def parameters(self, part: Sampled) -> Iterator[tuple[str, str, np.ndarray]]:
        """(name, link, draws) for each parameter and coefficient. The shape's for age is `shape(age)`."""
        family, covariates = self.model.family, np.array(self.model.covariates or [], object)
        for name in family.parameters:
            yield name, family.link(name), part.draws[name]
        for parameter, columns in ({"": slice(None)} | self.model.reached).items() if len(covariates) else ():
            draws = part.draws[f"{COEFFICIENTS}_{parameter}" if parameter else COEFFICIENTS]
            for name, own in zip(covariates[columns], draws.T, strict=True):
                yield f"{parameter}({name})" if parameter else name, "identity", own

    def ratios(self, part: Sampled) -> Iterator[tuple[str, np.ndarray]]:
        """The hazard, time or odds ratio for one unit of each covariate, where the model has one."""
        if self.model.reached or not self.model.covariates:
            return
        parameters = {name: part.draws[name] for name in self.model.family.parameters}
        for kind, log_ratio in self.model.family.log_ratios.items():
            for name, beta in zip(self.model.covariates, part.draws[COEFFICIENTS].T, strict=True):
                yield f"{kind}_ratio({name})", np.exp(log_ratio(beta, **parameters))

    def replicate(
        self, subjects: np.ndarray, choose: Callable[[int], np.ndarray], levels: int
    ) -> dict[str, np.ndarray]:
        """Outcomes as [draw, subject], censored as the data were. `choose` picks among so many draws."""
        data = self.plan.data
        rng = np.random.default_rng([self._seed, 1])
        projection = of_subjects(data, subjects, self.plan.people)
        times = self._law(projection, choose).draw(
            rng, None if data.entry is None else data.entry[subjects], levels
        )
        return Observation(data).observe(rng, times, subjects)

    def _joined(self, trees: list[xr.DataTree]) -> xr.DataTree:
        """The arms' trees as one, whose posterior has the dimension `arm`."""
        arm = xr.DataArray(list(self.parts), dims="arm", name="arm")
        posterior = xr.concat([tree.posterior.to_dataset() for tree in trees], arm, join="inner")
        terms = xr.align(
            *(tree.log_likelihood.to_dataset() for tree in trees), join="inner", exclude="observation"
        )
        sizes = [own.sizes["observation"] for own in terms]
        order = self.candidate.in_trial_order(
            np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]), self.plan.data.arm
        )
        log_likelihood = xr.concat(terms, "observation").isel(observation=order.astype(int))
        return xr.DataTree.from_dict({"posterior": posterior, "log_likelihood": log_likelihood})

    @cached_property
    def idata(self) -> xr.DataTree:
        """The ArviZ object, with the log-likelihood and predictive draws that are censored like the data."""
        trees = [part.sample.datatree() for part in self.parts.values()]
        tree = self._joined(trees) if self.candidate.is_apart else trees[0]
        coords = {name: tree.log_likelihood[name].to_numpy() for name in ("chain", "draw")}
        chains = len(coords["chain"])

        def kept(total: int) -> np.ndarray:
            return np.arange(total).reshape(chains, -1)[:, coords["draw"]].ravel()

        trials = self.replicate(np.arange(len(self.plan.data)), kept, 7)
        dims = ("chain", "draw", "observation")
        tree["posterior_predictive"] = xr.Dataset(
            {
                name: (dims, values.reshape(chains, len(coords["draw"]), -1))
                for name, values in trials.items()
            },
            coords,
        )
        tree["observed_data"] = xr.Dataset(
            {
                name: (("observation", "covariate")[: own.ndim], own)
                for name, own in self.plan.data.arguments.items()
            }
        )
        return tree
