"""Looking at one build of a model before the run: what it can estimate, and whether that is plainly wrong."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm

from misspec.errors import InputError, describe, listing
from misspec.inference.arguments import Wants
from misspec.inference.compiler.graph import ModelGraph, variable_names
from misspec.inference.problem import DrawsByName, derive, takes_all_draws
from misspec.models.math.numeric import evaluate
from misspec.studies.methods.protocol import Offer

type Estimands = Mapping[str, Callable[..., Any]]

_TRIAL_DRAWS = 7


def try_out(
    method: str, model: pm.Model, estimands: Estimands, names: Sequence[str], arguments: Mapping[str, Any]
) -> dict[str, np.ndarray]:
    """Some variables and estimands at a few points beside the initial one."""
    graph = ModelGraph(model)
    points = evaluate([graph.start])[0] + np.linspace(0.1, 0.2, _TRIAL_DRAWS)[:, None]
    draws = DrawsByName(
        variable_names(model),
        lambda n: evaluate(graph.variables([n]), {graph.point: points}, each_row=True)[0],
    )
    values = {name: draws[name] for name in names if name not in estimands}
    for name in estimands.keys() & names:
        who = f"Estimand {name!r} of method {method!r}"
        try:
            values[name] = derive(estimands[name], Wants(estimands[name]), draws, arguments)
        except Exception as error:
            raise InputError(f"{who} raised {describe(error)}. The model has {listing(draws)}.") from error
        if values[name].shape[:1] != (_TRIAL_DRAWS,):
            raise InputError(f"{who} must give a value for each draw, on its first axis.")
    return values


def model_offer(
    method: str, model: pm.Model, estimands: Estimands, wanted: Collection[str], arguments: Mapping[str, Any]
) -> Offer:
    if not model.free_RVs:
        raise InputError(f"The model of method {method!r} has no free parameters.")
    variables = variable_names(model)
    for name, function in estimands.items():
        wants = Wants(function)
        if len(wants.names) != 1 or not takes_all_draws(wants, [*variables, *arguments]):
            wants.check(
                f"Estimand {name!r} of method {method!r}",
                {"the model": variables, "the data and scenario": arguments},
            )
    names = list(dict.fromkeys([*variables, *estimands]))
    shapes: dict[str, Any] = {
        n: (None,) if n in estimands else model[n].type.shape for n in names if n in wanted
    }
    if unknown := [name for name, shape in shapes.items() if None in shape]:
        shapes |= {
            n: value.shape[1:] for n, value in try_out(method, model, estimands, unknown, arguments).items()
        }
    dims = {name: model.named_vars_to_dims.get(name, ()) for name in shapes if name not in estimands}
    return Offer(names, shapes, {name: [model.coords.get(dim) for dim in dims[name]] for name in dims})


def refuse_overlapping_terms(graph: ModelGraph, model: pm.Model, data: Mapping[str, Any]) -> None:
    """A term for the events beside one for everybody would count some subjects as two observations."""
    if len(graph.observation_groups) > 1:
        counts = [count for _, count in ModelGraph(model).observation_groups]
        lengths = {np.shape(value)[0] for value in data.values() if np.ndim(value)}
        if max(counts, default=0) == max(lengths, default=0) and not set(counts) <= lengths | {0}:
            raise InputError(
                f"Its likelihood terms have the lengths {listing(counts)}, so it is not clear which belong "
                "to one observation. Give each one term, as in `event * log_hazard - cumulative_hazard`."
            )
