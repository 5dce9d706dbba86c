"""The PyMC factory for any survival family, with censoring, delayed entry and covariates."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph import graph_inputs

from misspec.definitions.censoring import censor
from misspec.errors import InputError, as_list, check_choice, check_kind
from misspec.models.math.numeric import Tensor, evaluate
from misspec.models.math.special import log_complement
from misspec.models.survival.calculus import area_to, time_at
from misspec.models.survival.curves import Curves
from misspec.models.survival.families import Family, Parameters
from misspec.models.survival.flexible import get_family
from misspec.models.survival.law import Law, check_times
from misspec.models.survival.priors import DataScale, Prior, check_prior, declare, is_random, resolve

COEFFICIENTS = "beta"


def log_likelihood(
    family: Family,
    parameters: Parameters,
    time: Tensor,
    event: Tensor,
    entry: Tensor | None,
    upper: Tensor | None,
) -> Tensor:
    """Each subject's term. A censored subject's event lies in (time, upper], and `upper` may be infinite."""
    # Formulas take logs of times, so 0 and infinity give way to a harmless time, and their terms are unused.
    harmless = (
        time.max() if upper is None else pt.maximum(time.max(), pt.switch(pt.isinf(upper), 0.0, upper).max())
    )

    def log_s(t: Tensor) -> Tensor:
        usable = (t > 0) & (t < np.inf)
        return pt.switch(usable, family.log_s(pt.switch(usable, t, harmless), parameters), 0.0)

    survived = log_s(time)
    safe_time = pt.switch(time > 0, time, harmless)
    censored = survived
    if upper is not None:
        bounded = (upper < np.inf) & (upper > time)
        censored += pt.switch(bounded, log_complement(pt.switch(bounded, log_s(upper) - survived, -1.0)), 0.0)
    exact = (
        family.log_f(safe_time, parameters)
        if family.log_density
        else family.log_h(safe_time, parameters) + survived
    )
    terms = pt.switch(event > 0, exact, censored)
    # Where survival to entry is vanishingly small, the subtraction is all rounding error. Erring low keeps
    # that from looking like a good fit.
    return terms if entry is None else terms - log_s(entry) * (1 - 1e-13)


def _as_data(value: Any) -> Tensor | None:
    if value is None or isinstance(value, pt.TensorVariable):
        return None if value is None else value.astype("float64")
    return pt.constant(np.asarray(value, dtype=float))


def _is_concrete(*data: Tensor) -> bool:
    return not any(isinstance(source, SharedVariable) for source in graph_inputs(data))


@dataclass(frozen=True)
class _TensorLaw(Law[Tensor]):
    """A family at a model's parameters. It is evaluated for every draw, so its grids are coarse."""

    family: Family
    parameters: Parameters
    scale: DataScale

    def _log_s(self, axes: int) -> Callable[[Tensor], Tensor]:
        padded = {name: pt.shape_padright(value, axes) for name, value in self.parameters.items()}
        return lambda t: self.family.log_s(t, padded)

    def survival(self, times: Sequence[float]) -> Tensor:
        return pt.exp(self._log_s(1)(pt.constant(np.array(times, float))))

    def time_at(self, log_survival: float) -> Tensor:
        return time_at(self._log_s(1), log_survival, self.scale.log_typical, self.scale.log_spread, 10, 3, pt)

    def rmst(self, horizon: float | Sequence[float]) -> Tensor:
        ends = np.array(horizon, float)[..., None]
        bulk = self.scale.log_typical, self.scale.log_spread
        return area_to(self._log_s(ends.ndim), pt.constant(ends), 0.0, *bulk, 32, pt)


@dataclass(frozen=True, eq=False)
class SurvivalModel:
    """A factory: `SurvivalModel("weibull", horizon=5)(time, event)` is a PyMC model.

    Its variables are the family's parameters, the coefficients `beta`, and `median`, `survival` at `times`
    and `rmst` at `horizon`. With covariates those are given for each row of `profiles`, along with
    `rmst_difference` from the first. The default profiles suit arms coded as dummy columns.

    `priors` replace the defaults by name. With covariates, a location's prior holds at their means.
    """

    family: Any
    """A name or a `Family`. It is a `Family` once the model is made."""
    priors: Mapping[str, Prior] = field(default_factory=dict)
    times: Sequence[float] = ()
    horizon: float | Sequence[float] | None = None
    median: bool = True
    covariates: Sequence[str] | None = None
    profiles: Mapping[Any, Any] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "family", get_family(self.family))
        check_kind("The priors", self.priors, Mapping, "a dict, such as {'shape': 'LogNormal(0, 0.5)'}")
        for name, prior in self.priors.items():
            check_choice(f"{self.family.name} parameter", name, [*self.family.priors, COEFFICIENTS])
            check_prior(name, prior)
        check_kind("The profiles", self.profiles, Mapping | None, "a dict of labels and rows of covariates")
        object.__setattr__(self, "times", tuple(as_list(self.times)))
        if self.covariates is not None:
            object.__setattr__(self, "covariates", as_list(self.covariates))
        check_times(self.times)
        if self.horizon is not None:
            check_times(self.horizon)

    @property
    def description(self) -> str:
        own = f", with its own prior for {', '.join(self.priors)}" if self.priors else ""
        return f"The {self.family.name} survival model{own}"

    def __call__(
        self, time: Any, event: Any, entry: Any = None, upper: Any = None, x: Any = None
    ) -> pm.Model:
        """`event` is 1 for an event at `time` and 0 for censoring. `x` has a column for each covariate."""
        time, event, entry, upper, x = map(_as_data, (time, event, entry, upper, x))
        scale = self._scale(time, event, entry, upper)
        with pm.Model() as model:
            parameters = self._declare(scale, "" if x is None else "_at_mean")
            fitted = shown = parameters
            if x is not None:
                fitted, shown = self._regress(parameters, scale, x[:, None] if x.ndim == 1 else x)
            pm.Potential("time", log_likelihood(self.family, fitted, time, event, entry, upper))
            self._derive(shown, scale, () if x is None else ("profile",))
        return model

    @staticmethod
    def _scale(time: Tensor, event: Tensor, entry: Tensor | None, upper: Tensor | None) -> DataScale:
        if upper is not None:
            bounded = (upper < np.inf) & (upper > time)
            time = pt.switch(bounded, (time + upper) / 2, time)
            event = pt.switch(bounded, 1.0, event)
        scale = DataScale.of(time, event, entry)
        return scale.evaluated() if _is_concrete(time, event) else scale

    def _declare(self, scale: DataScale, suffix: str) -> Parameters:
        parameters: dict[str, Tensor] = {}
        for name, default in self.family.priors.items():
            prior = resolve(self.priors.get(name, default), replace(scale, earlier=parameters))
            options = {}
            if self.family.parameters == ["rate"] and name in self.priors and is_random(prior):
                # A rate starts at events over total time, as its default prior would have it, if it can.
                guess = pt.exp(scale.log_rate)
                inside = pm.logp(prior, guess) > -np.inf
                options["initval"] = pt.switch(
                    inside, guess, pm.distributions.distribution.support_point(prior)
                )
            declared_as = name + suffix if name in self.family.located else name
            parameters[name] = declare(declared_as, prior, **options)
        return parameters

    def _regress(self, parameters: Parameters, scale: DataScale, x: Tensor) -> tuple[Parameters, Parameters]:
        """The parameters of each subject and of each profile."""
        model = pm.modelcontext(None)
        count = x.type.shape[1]
        names = list(self.covariates or range(count))
        if len(names) != count:
            raise InputError(f"There are {len(names)} covariate names for {count} columns.")
        profiles = self.profiles or dict(enumerate(np.eye(count + 1, count, -1)))
        model.add_coords({"covariate": names, "profile": list(profiles)})
        centre = x.mean(axis=0)
        spread = pt.switch(x.std(axis=0) > 0, x.std(axis=0), 1.0)
        if _is_concrete(x):
            centre, spread = map(pt.constant, evaluate([centre, spread]))
        prior = resolve(self.priors.get(COEFFICIENTS, pm.Normal.dist(0, 2.5 / spread)), scale)
        beta = declare(COEFFICIENTS, prior, () if prior.ndim else (count,), dims=("covariate",))
        baseline = self.family.shifted(parameters, -centre @ beta)
        for name in self.family.located:
            pm.Deterministic(name, baseline[name])
        rows = np.array(list(profiles.values()), dtype=float).reshape(len(profiles), count)
        of_subjects = self.family.shifted(parameters, (x - centre) @ beta)
        of_profiles = self.family.shifted(parameters, (rows - centre) @ beta)
        return of_subjects, of_profiles

    def _derive(self, parameters: Parameters, scale: DataScale, dims: tuple[str, ...]) -> None:
        model = pm.modelcontext(None)
        profiles = list(model.coords["profile"]) if dims else []
        law = _TensorLaw(self.family, parameters, scale)
        found = law.quantities(self.times, self.horizon, self.median, len(profiles))
        by_horizon = ("horizon",) if self.horizon is not None and np.ndim(self.horizon) else ()
        if "survival" in found:
            model.add_coord("at", list(self.times))
        if by_horizon:
            model.add_coord("horizon", np.array(self.horizon, float).tolist())
        if "rmst_difference" in found:
            model.add_coord("contrast", [f"{other} - {profiles[0]}" for other in profiles[1:]])
        axes = {
            "median": dims,
            "survival": (*dims, "at"),
            "rmst": (*dims, *by_horizon),
            "rmst_difference": ("contrast", *by_horizon),
        }
        for name, own in axes.items():
            if name in found:
                pm.Deterministic(name, found[name], dims=own)

    def curves(self, values: Mapping[str, Any], x: np.ndarray | None = None) -> Curves:
        """The family at some values of the variables. Rows of covariates `x` add a last axis."""
        parameters = {name: np.asarray(values[name], dtype=float) for name in self.family.parameters}
        if x is not None:
            effect = np.asarray(values[COEFFICIENTS]) @ np.reshape(x, (len(x), -1)).T
            parameters = self.family.shifted(
                {name: value[..., None] for name, value in parameters.items()}, effect, np.exp
            )
        return Curves(self.family, **parameters)

    def simulate(
        self, rng: np.random.Generator, time: np.ndarray, entry: Any = None, x: Any = None, **values: Any
    ) -> dict[str, np.ndarray]:
        """New outcomes for the same subjects, followed to the last time in `time`. Calibration uses it."""
        curves = self.curves(
            {
                name: np.broadcast_to(v, len(time)) if x is None and name in self.family.parameters else v
                for name, v in values.items()
            },
            x,
        )
        data = censor(curves.draw(rng, entry), np.max(time))
        if "upper" in values:
            data["upper"] = np.full(len(time), np.inf)
        return data
