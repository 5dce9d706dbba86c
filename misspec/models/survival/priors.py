"""Priors that follow the data's scale, and reading and printing them."""

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.abstract import MeasurableOp
from pymc.pytensorf import rvs_in_graph

from misspec.errors import InputError, check_choice
from misspec.models.math.numeric import Tensor, evaluate

_FEWEST_EVENTS = 5  # for their spread to be worth using
_WRITTEN_PRIORS = (
    "Normal",
    "LogNormal",
    "Gamma",
    "InverseGamma",
    "Exponential",
    "HalfNormal",
    "HalfCauchy",
    "TruncatedNormal",
    "StudentT",
    "Cauchy",
    "Beta",
    "Uniform",
)


@dataclass(frozen=True)
class DataScale:
    """What a prior may know: rough summaries of the times, and the parameters declared before it.

    Each summary shifts with the unit of time, so days and years give the same answer.
    """

    log_mean: Tensor
    """Log of the total of the times over the number of events."""
    log_rate: Tensor
    """Log of the number of events over the time at risk, which delayed entry shortens."""
    log_typical: Tensor
    """The mean log time of the events."""
    log_spread: Tensor
    """The SD of the log times of the events."""
    time: Tensor
    event: Tensor
    earlier: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, time: Any, event: Any, entry: Any, upper: Any, weights: Any) -> DataScale:
        """Of tensors, or of arrays, which give constants. A row censored at time 0 counts for nothing."""
        xp: Any = np if isinstance(time, np.ndarray) else pt

        def total(values: Any) -> Any:
            return (values if weights is None else weights * values).sum()

        if upper is not None:
            bounded = (upper < np.inf) & (upper > time)
            time = xp.where(bounded, (time + upper) / 2, time)
            event = xp.where(bounded, 1.0, event)
        count = total(event)
        is_enough = count > _FEWEST_EVENTS - 0.5
        counted = xp.where(is_enough, event, time > 0)
        logs = xp.log(xp.where(time > 0, time, 1.0))
        typical = total(counted * logs) / total(counted)
        spread = xp.sqrt(total(counted * (logs - typical) ** 2) / total(counted))
        spread = xp.where(is_enough & (spread > 1e-4), spread, 1.0)
        log_count = xp.log(xp.maximum(count, 1.0))
        log_mean = xp.log(total(time)) - log_count
        log_rate = log_count - xp.log(total(time if entry is None else time - entry))
        found = log_mean, log_rate, typical, spread, time, counted
        return cls(*(pt.constant(np.asarray(own)) if xp is np else own for own in found))

    def __getitem__(self, parameter: str) -> Tensor:
        return self.earlier[parameter]

    def _event_time(self, rank: Tensor) -> Tensor:
        return pt.sort(pt.switch(self.event > 0, self.time, np.inf))[rank.astype("int64")]

    def event_quantile(self, probability: float) -> Tensor:
        return self._event_time(pt.floor(probability * (self.event.sum() - 1)))

    def log_event_quantiles(self, probabilities: np.ndarray) -> Tensor:
        """Quantiles of the events' log times, interpolated as R's `quantile` does."""
        rank = pt.constant(probabilities) * (self.event.sum() - 1)
        below, above = (pt.log(self._event_time(own)) for own in (pt.floor(rank), pt.ceil(rank)))
        return below + (rank - pt.floor(rank)) * (above - below)


type Prior = Tensor | str | Callable[[DataScale], Tensor]
"""A `pm.X.dist(...)`, text such as "Gamma(1, 2)", a fixed number, or a function from the scale to one."""


def parse_prior(text: str) -> Tensor:
    """A distribution from text such as "LogNormal(0, 0.5)" or "TruncatedNormal(1, 2, lower=0)"."""
    try:
        call: Any = ast.parse(text.strip(), mode="eval").body
        name = call.func.id
        arguments = [float(ast.literal_eval(argument)) for argument in call.args]
        keywords = {keyword.arg: float(ast.literal_eval(keyword.value)) for keyword in call.keywords}
    except SyntaxError, AttributeError, ValueError, TypeError:
        raise InputError(f"Cannot read the prior {text!r}. Write it like LogNormal(0, 0.5).") from None
    check_choice("distribution", name, _WRITTEN_PRIORS)
    try:
        return getattr(pm, name).dist(*arguments, **keywords)
    except (TypeError, ValueError) as error:
        raise InputError(f"Cannot use the prior {text!r}: {error}") from None


def check_prior(name: str, prior: object) -> None:
    """Refuse what cannot be a prior, before any model is built."""
    if isinstance(prior, str):
        parse_prior(prior)
    elif not (
        callable(prior) or isinstance(prior, pt.TensorVariable) or np.asarray(prior).dtype.kind in "iuf"
    ):
        raise InputError(
            f"The prior of {name} must be a `pm.X.dist(...)`, text such as 'LogNormal(0, 0.5)', a number or "
            f"a function, not a {type(prior).__name__}."
        )


def resolve(prior: Prior, scale: DataScale) -> Tensor:
    if isinstance(prior, str):
        return parse_prior(prior)
    return pt.as_tensor(prior(scale) if callable(prior) else prior)


def is_random(variable: Tensor) -> bool:
    return variable.owner is not None and isinstance(variable.owner.op, MeasurableOp)


def column_spread(x: Tensor, mean: Callable[[Tensor], Tensor]) -> Tensor:
    """A typical change in each covariate: its SD, but never one that is small only because it is rare.

    For two values it is their distance, and for a column of mostly zeros the size of the rest.
    """
    low, high = x.min(axis=0), x.max(axis=0)
    is_set = mean(pt.neq(x, 0))
    variance = pt.switch(is_set < 0.5, mean(x**2) / pt.maximum(is_set, 1e-300), mean((x - mean(x)) ** 2))
    spread = pt.switch(mean((x > low) & (x < high)) > 0, pt.sqrt(variance), high - low)
    return pt.switch(spread > 0, spread, 1.0)


def step_of(prior: Tensor) -> Tensor:
    """A typical change in a parameter on its link's scale: 1, or half the SD of a normal prior."""
    is_normal = is_random(prior) and prior.owner.op.name == "normal"
    return prior.owner.op.dist_params(prior.owner)[1] / 2 if is_normal else pt.constant(1.0)


def declare(name: str, prior: Tensor, size: tuple[int, ...] = (), **options: Any) -> Tensor:
    """Add a parameter to the current model. A prior that is not a distribution fixes or derives it."""
    model = pm.modelcontext(None)
    if not is_random(prior) or prior in model.free_RVs:
        return pm.Deterministic(name, prior.astype("float64"))
    # Resizing also makes a fresh copy, so one prior can serve many models.
    return model.register_rv(change_dist_size(prior, size, expand=True), name, **options)


def describe_prior(variable: Tensor) -> str:
    """A parameter's prior with its numbers, in PyMC's parameterisation."""

    def shown(parameter: Tensor) -> str:
        if rvs_in_graph([parameter]):
            return (
                f"set by {' and '.join(sorted(str(rv.name) for rv in rvs_in_graph([parameter]) if rv.name))}"
            )
        values = np.ravel(evaluate([parameter])[0])
        text = ", ".join(
            f"{value:.4g}" for value in (values if np.ptp(np.nan_to_num(values)) else values[:1])
        )
        return f"[{text}]" if ", " in text else text

    if not is_random(variable):
        return shown(variable)
    op = variable.owner.op
    parameters = list(op.dist_params(variable.owner))
    if op.name in ("gamma", "exponential"):  # PyMC takes a rate, and the graph holds a scale
        parameters[-1] = 1 / parameters[-1]
    return f"{op._print_name[0]}({', '.join(map(shown, parameters))})"
