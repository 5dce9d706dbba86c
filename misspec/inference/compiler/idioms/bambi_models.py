"""A Bambi model as a PyMC model whose variables are those that Bambi reports.

Bambi is never imported here: a factory that returns one of its models has imported it already.
"""

import copy
import sys
from collections.abc import Callable, Iterator
from typing import Any

import pymc as pm
import pytensor.tensor as pt

from misspec.errors import InputError
from misspec.inference.compiler.assembly import assemble, copy_labels, replaced_parts
from misspec.inference.compiler.idioms.patching import patched
from misspec.models.math.numeric import Tensor

_ROWS = "__obs__"  # the dimension that Bambi gives every model


def is_bambi(returned: Any) -> bool:
    return "bambi" in sys.modules and isinstance(returned, sys.modules["bambi"].Model)


def _is_backend_model(returned: Any) -> bool:
    return isinstance(returned, pm.Model) and "bambi" in sys.modules and _ROWS in returned.coords


def with_its_bambi_model(call: Callable[[], Any]) -> Any:
    """What a factory returns, or in place of a `backend.model`, the Bambi model that knows its centring."""
    if "bambi" not in sys.modules:
        returned = call()
        return with_its_bambi_model(call) if _is_backend_model(returned) else returned
    backend = sys.modules["bambi"].backend.PyMCModel
    build, built = backend.build, {}

    def recorded_build(own: Any, spec: Any) -> None:
        build(own, spec)
        built[own.model] = spec

    with patched(backend, "build", recorded_build):
        returned = call()
    if not _is_backend_model(returned):
        return returned
    if returned not in built or built[returned].backend.model is not returned:
        raise InputError(
            "The intercept in Bambi's `backend.model` is that of centred predictors. Return the "
            "`bambi.Model` itself."
        )
    return built[returned]


def _name(part: Any) -> str:
    return part.alias or part.name


def _centred_intercepts(backend: Any) -> Iterator[tuple[Tensor, Tensor]]:
    """Each intercept that is sampled at the mean of the predictors, and how far that has moved it."""
    for built in backend.distributional_components.values():
        if (design := built.design_matrix_without_intercept) is not None:
            intercept = backend.model[_name(built.component.intercept_term)]
            slopes = [backend.model[_name(term)] for term in built.component.common_terms.values()]
            stacked = pt.concatenate([pt.atleast_Nd(slope, n=intercept.ndim + 1) for slope in slopes])
            yield intercept, pt.dot(design.mean(0), stacked)


def from_bambi(spec: Any) -> pm.Model:
    """The user's own object is left as it was, so that they can still fit it."""
    if not spec.built:
        spec = copy.copy(spec)
        spec.build()
    model = spec.backend.model
    shifts = dict(_centred_intercepts(spec.backend))
    centred = {rv: rv.owner.clone().outputs[rv.index] for rv in shifts}
    renamed = {rv.name: f"{rv.name}_centered" for rv in shifts}
    # Like Bambi, leave out the likelihood's parameters, which have a value for each row.
    by_row = {_name(component) for component in spec.conditional_parameters.values()}
    reported = [variable for variable in model.deterministics if variable.name not in by_row]
    new = replaced_parts(model, centred)
    twin = assemble(model, new, reported, names=renamed)
    for rv, shift in shifts.items():
        pm.Deterministic(rv.name, new[rv] - shift, model=twin)
    copy_labels(model, twin, renamed)
    return twin
