"""Copies of a PyMC model with parts of its graph changed.

PyMC's own `fgraph_from_model` refuses any model that has initial values.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import pymc as pm
from pytensor.graph.traversal import toposort

from misspec.models.math.numeric import Tensor


def parts_of(model: pm.Model) -> list[Tensor]:
    """A model's variables and potentials, and then its observed values."""
    values = [model.rvs_to_values[rv] for rv in model.observed_RVs]
    return [*model.basic_RVs, *model.potentials, *model.deterministics, *values]


def replaced(outputs: Iterable[Tensor], replacements: Mapping[Tensor, Tensor]) -> list[Tensor]:
    """Only what depends on a replacement is copied. `graph_replace` may copy a variable for one use of it."""
    outputs = list(outputs)
    new = dict(replacements)
    for node in toposort(outputs, blockers=replacements):
        if any(given in new for given in node.inputs):
            twin = node.clone_with_new_inputs([new.get(given, given) for given in node.inputs])
            for output, copied in zip(node.outputs, twin.outputs, strict=True):
                new.setdefault(output, copied)
    return [new.get(output, output) for output in outputs]


def replaced_parts(model: pm.Model, replacements: Mapping[Tensor, Tensor]) -> dict[Tensor, Tensor]:
    parts = parts_of(model)
    return dict(zip(parts, replaced(parts, replacements), strict=True))


def assemble(
    model: pm.Model,
    new: Mapping[Tensor, Any],
    deterministics: Iterable[Tensor],
    names: Mapping[str, str] | None = None,
    transforms: Mapping[Tensor, Any] | None = None,
    observed: Mapping[str, Any] | None = None,
) -> pm.Model:
    """A model of the `new` form of each of another's parts, perhaps with other names, transforms or data."""

    def name(variable: Tensor) -> str:
        return (names or {}).get(variable.name, variable.name)

    with pm.Model(model=None, check_bounds=model.check_bounds) as twin:
        for rv in model.free_RVs:
            twin.register_rv(
                new[rv],
                name(rv),
                default_transform=(transforms or model.rvs_to_transforms)[rv],
                initval=model.rvs_to_initial_values[rv],
            )
        for rv in model.observed_RVs:
            value = (observed or {}).get(rv.name, new[model.rvs_to_values[rv]])
            twin.register_rv(new[rv], name(rv), observed=value)
        for potential in model.potentials:
            pm.Potential(name(potential), new[potential])
        for deterministic in deterministics:
            pm.Deterministic(name(deterministic), new[deterministic])
    return twin


def reassemble(
    model: pm.Model,
    replacements: Mapping[Tensor, Tensor],
    observed: Mapping[str, Any] | None = None,
    deterministics: bool = True,
) -> pm.Model:
    """A copy of a model with some parts of its graph replaced, or with other `observed` values by name."""
    new = replaced_parts(model, replacements)
    return assemble(model, new, model.deterministics if deterministics else (), observed=observed)


def copy_labels(model: pm.Model, twin: pm.Model, names: Mapping[str, str] | None = None) -> None:
    """Give a copy the coordinates of its model, and each variable its dimensions under either name."""
    for dim, values in model.coords.items():
        twin.add_coord(dim, values, length=model.dim_lengths[dim])
    for name, dims in model.named_vars_to_dims.items():
        for own in twin.named_vars.keys() & {name, (names or {}).get(name)}:
            twin.named_vars_to_dims[own] = dims
