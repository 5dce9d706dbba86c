"""A PyMC model as expressions of one unconstrained parameter vector."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pymc.initial_point import make_initial_point_expression
from pymc.pytensorf import rvs_in_graph
from pytensor.graph import ancestors, graph_replace
from pytensor.tensor.math import Sum

from misspec.errors import InputError
from misspec.inference.compiler.masks import masks_of
from misspec.models.math.numeric import PYTHON_MODE, Tensor, evaluate, python_function

LIFTED_CONSTANT = "constant"
"""Starts the name of a slot that was a constant in an ordinary build, and so may be a prior's and not data.
"""
WEIGHTS = "weights"
FLAT_PRIOR_REACH = 10.0


def variable_names(model: pm.Model) -> list[str]:
    """The names of a model's parameters and deterministics."""
    return [variable.name for variable in model.free_RVs + model.deterministics]


def has_flat_prior(rv: Tensor) -> bool:
    return isinstance(rv.owner.op, FlatRV | HalfFlatRV)


def reassemble(
    model: pm.Model,
    replacements: Mapping[Tensor, Tensor],
    observed: Mapping[str, Any] | None = None,
    deterministics: bool = True,
) -> pm.Model:
    """A copy of a model with some parts of its graph replaced, or with other `observed` values by name."""
    values = [model.rvs_to_values[rv] for rv in model.observed_RVs]
    parts = [*model.basic_RVs, *model.potentials, *model.deterministics, *values]
    replaced = graph_replace(parts, replacements, strict=False) if replacements else parts
    new = dict(zip(parts, replaced, strict=True))
    with pm.Model(model=None, check_bounds=model.check_bounds) as copy:
        for rv in model.free_RVs:
            copy.register_rv(
                new[rv],
                rv.name,
                default_transform=model.rvs_to_transforms[rv],
                initval=model.rvs_to_initial_values[rv],
            )
        for rv, value in zip(model.observed_RVs, values, strict=True):
            copy.register_rv(new[rv], rv.name, observed=(observed or {}).get(rv.name, new[value]))
        for potential in model.potentials:
            pm.Potential(potential.name, new[potential])
        for deterministic in model.deterministics if deterministics else ():
            pm.Deterministic(deterministic.name, new[deterministic])
    return copy


class ModelGraph:
    """The log density, variables and likelihood terms of a model, as functions of `point` and `slots`.

    `slots` are the shared variables that hold a data set.
    """

    def __init__(self, model: pm.Model, slots: Sequence[Tensor] = ()) -> None:
        if not model.free_RVs:
            raise InputError("The model has no free parameters.")
        self.model, self.slots = model, list(slots)
        self.value_vars = [model.rvs_to_values[rv] for rv in model.free_RVs]
        self.discrete = bool(model.discrete_value_vars)
        initvals = {rv: v for rv, v in model.rvs_to_initial_values.items() if not isinstance(v, str)}
        self._starts = self._initial_points(initvals)
        self.shapes = [start.shape for start in evaluate(self._starts)]
        self._ends = np.cumsum([0, *(int(np.prod(shape)) for shape in self.shapes)])
        self.dimension = int(self._ends[-1])
        self.point = pt.vector("point", shape=(self.dimension,))
        self._pieces = dict(zip(self.value_vars, self.split(self.point), strict=True))

    def split(self, point: Any) -> list[Any]:
        """Cut a parameter vector into the values of the model's free variables."""
        spans = zip(self._ends[:-1].tolist(), self._ends[1:].tolist(), self.shapes, strict=True)
        pieces = [point[a:b].reshape(shape) if shape else point[a] for a, b, shape in spans]
        return [piece.astype(value.dtype) for piece, value in zip(pieces, self.value_vars, strict=True)]

    def _initial_points(self, strategies: Mapping[Tensor, Any]) -> list[Tensor]:
        return make_initial_point_expression(
            free_rvs=self.model.free_RVs,
            rvs_to_transforms=self.model.rvs_to_transforms,
            initval_strategies=strategies,
            return_transformed=True,
        )

    def _of_point(self, outputs: Iterable[Tensor]) -> list[Tensor]:
        return graph_replace(list(outputs), self._pieces, strict=False)

    @cached_property
    def start(self) -> Tensor:
        """The model's initial point, which may depend on the data."""
        if rvs_in_graph(self._starts):  # a random start would break the replay of a replicate
            return pt.zeros(self.dimension)
        return pt.concatenate([start.ravel().astype("float64") for start in self._starts])

    @cached_property
    def logp(self) -> Tensor:
        return self._of_point([self.model.logp()])[0]

    @cached_property
    def _natural_coordinates(self) -> list[tuple[Tensor, Tensor, Any]]:
        """(variable, its piece of the point, its transform) wherever the transform is elementwise."""
        triples = [
            (rv, self._pieces[value], self.model.rvs_to_transforms[rv])
            for rv, value in zip(self.model.free_RVs, self.value_vars, strict=True)
        ]
        return [(rv, piece, t) for rv, piece, t in triples if t and getattr(t, "ndim_supp", 0) == 0]

    @cached_property
    def to_natural(self) -> Tensor:
        """The point on the natural scale. Vector constraints, such as a simplex, stay transformed."""
        values = dict(zip(self.model.free_RVs, self.value_vars, strict=True))
        values.update({rv: rv for rv, _, _ in self._natural_coordinates})
        joined = pt.concatenate([value.ravel() for value in values.values()])
        return self._of_point(self.model.replace_rvs_by_values([joined]))[0]

    @cached_property
    def from_natural(self) -> list[Tensor]:
        """For a point on the natural scale: the unconstrained point, and the log density there."""
        natural = {rv: piece for rv, piece, _ in self._natural_coordinates}
        pieces, log_jacobian = dict(self._pieces), pt.zeros(())
        for rv, piece, transform in self._natural_coordinates:
            free = transform.forward(piece, *rv.owner.inputs)
            log_jacobian += transform.log_jac_det(free, *rv.owner.inputs).sum()
            pieces[self.model.rvs_to_values[rv]] = free
        joined = pt.concatenate([piece.ravel() for piece in pieces.values()])
        outputs = graph_replace([joined, log_jacobian], natural, strict=False)
        joined, log_jacobian = self._of_point(self.model.replace_rvs_by_values(outputs))
        return [joined, graph_replace(self.logp, {self.point: joined}) - log_jacobian]

    def variables(self, names: Sequence[str]) -> list[Tensor]:
        return self._of_point(self.model.replace_rvs_by_values([self.model[name] for name in names]))

    @cached_property
    def everything(self) -> Callable[[np.ndarray], list[np.ndarray]]:
        """The log density and all the variables at one point, for checking one graph against another."""
        return python_function([self.point], [self.logp, *self.variables(variable_names(self.model))])

    @cached_property
    def log_prior(self) -> Tensor:
        """The prior's density in unconstrained space, where a vague prior on a scale is nearly flat."""
        return self._of_point([self.model.logp(self.model.free_RVs)])[0]

    @cached_property
    def log_likelihood(self) -> Tensor:
        return self._of_point([pt.add(0.0, *(term.sum() for term in self._likelihood_terms))])[0]

    @cached_property
    def _likelihood_terms(self) -> list[Tensor]:
        """The terms of the observed variables, and of the potentials that use data."""
        model = self.model
        known = {slot for slot in self.slots if not slot.name.startswith((LIFTED_CONSTANT, WEIGHTS))}

        def is_data(variable: Tensor) -> bool:
            """Where the data are not marked as such, any array is taken for data."""
            is_array = variable.owner is None and any(
                length != 1 for length in getattr(variable.type, "shape", ())
            )
            return variable in known if known else is_array

        # Data that reach a potential only through a parameter's prior do not make it a likelihood.
        potentials = [
            p for p in model.potentials if any(map(is_data, ancestors([p], blockers=model.free_RVs)))
        ]
        return model.logp([*model.observed_RVs, *potentials], sum=False)

    @cached_property
    def observation_groups(self) -> list[tuple[Tensor, int]]:
        """The log-likelihoods of each group of observations, by the model's value variables, and their
        number.

        Terms of equal length are taken to describe the same observations, and are added.
        """
        terms = [_before_summing(term) for term in self._likelihood_terms]
        if not terms or any(term.ndim == 0 for term in terms):
            raise InputError(
                "This needs a log-likelihood term for each observation, and the model has none, or has a "
                "term that is one number. Use `observed=` with a vector, or give `pm.Potential` the vector "
                "of terms."
            )
        terms = [term.sum(axis=tuple(range(1, term.ndim))) if term.ndim > 1 else term for term in terms]
        at_start = graph_replace(terms, dict(zip(self.value_vars, self._starts, strict=True)), strict=False)
        groups: dict[Any, tuple[Tensor, int]] = {}
        for term, value in zip(terms, evaluate(at_start), strict=True):
            # Lengths that a mask sets may be equal by chance on this data set alone.
            key = masks_of(term) or len(value)
            groups[key] = (groups[key][0] + term if key in groups else term), len(value)
        return list(groups.values())

    @cached_property
    def pointwise_by_value(self) -> Tensor:
        return pt.concatenate([terms for terms, _ in self.observation_groups])

    @cached_property
    def pointwise(self) -> Tensor:
        return self._of_point([self.pointwise_by_value])[0]

    def prior_draws(self, count: int) -> np.ndarray:
        """Seeded draws of the point from the prior, given the data now in the slots."""
        rvs = self.model.free_RVs
        draws = self._initial_points({rv: "prior" for rv in rvs if not has_flat_prior(rv)})
        joined = pt.concatenate([draw.ravel().astype("float64") for draw in draws])
        with np.errstate(all="ignore"):
            points = pm.draw(joined, count, random_seed=0, mode=PYTHON_MODE)
        flat = np.repeat([has_flat_prior(rv) for rv in rvs], np.diff(self._ends))
        points[:, flat] = np.random.default_rng(0).uniform(-1, 1, (count, flat.sum())) * FLAT_PRIOR_REACH
        return points


def _before_summing(term: Tensor) -> Tensor:
    """The terms inside a potential that the user has already added up."""
    inner = term
    while inner.ndim == 0 and inner.owner:
        name = type(getattr(inner.owner.op, "scalar_op", inner.owner.op)).__name__
        if not isinstance(inner.owner.op, Sum) and name not in ("Identity", "ViewOp", "TensorViewOp"):
            return term
        inner = inner.owner.inputs[0]
    return inner
