"""A PyMC model as expressions of one unconstrained parameter vector."""

import copy
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pymc.initial_point import make_initial_point_expression
from pymc.pytensorf import constant_fold, rvs_in_graph
from pytensor.compile import SharedVariable
from pytensor.graph import Apply, Constant, Variable, ancestors, graph_inputs, graph_replace
from pytensor.tensor.math import Sum, variadic_add
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i

from misspec.errors import InputError
from misspec.inference.cache import Cache
from misspec.inference.compiler.assembly import replaced
from misspec.inference.compiler.idioms.precision import double_precision
from misspec.models.math.numeric import PYTHON_MODE, Tensor, evaluate

_FLAT_PRIOR_REACH = 10.0


def random_deterministics(model: pm.Model) -> list[Tensor]:
    """Those with a draw of their own in them, such as a prediction. They are no function of the point."""
    given = set(model.basic_RVs)

    def has_draw(outputs: Sequence[Tensor]) -> bool:
        return any(isinstance(source.type, RandomType) for source in ancestors(outputs, given))

    return [own for own in model.deterministics if has_draw([own])] if has_draw(model.deterministics) else []


def variable_names(model: pm.Model) -> list[str]:
    """The names of a model's parameters, and of the deterministics that they determine."""
    drawn = set(random_deterministics(model))
    return [variable.name for variable in model.free_RVs + model.deterministics if variable not in drawn]


def has_flat_prior(rv: Tensor) -> bool:
    return isinstance(rv.owner.op, FlatRV | HalfFlatRV)


def check_parameter_count(model: pm.Model, slots: Collection[Tensor]) -> None:
    unknown = [rv.shape for rv in model.free_RVs if None in rv.type.shape]
    shapes = [s for s in constant_fold(unknown, raise_not_constant=False) if isinstance(s, Variable)]
    if set(graph_inputs(shapes)).intersection(slots):
        raise TypeError("the number of its parameters depends on the data")


def snapshot(outputs: Sequence[Tensor], slots: Collection[Tensor] = ()) -> dict[Tensor, Tensor]:
    """A private constant for each array in a graph that its owner might change later."""
    arrays = [v for v in graph_inputs(outputs) if isinstance(v.type, pt.TensorType) and v not in slots]
    values = {v: v.get_value() for v in arrays if isinstance(v, SharedVariable)}
    values |= {v: v.data.copy() for v in arrays if isinstance(v, Constant) and v.data.size > 1}
    return {variable: pt.TensorConstant(variable.type, value) for variable, value in values.items()}


def _is_fixed_shape(node: Apply) -> bool:
    return isinstance(node.op, Shape | Shape_i) and None not in node.inputs[0].type.shape


class ModelGraph:
    """The log density, variables and likelihood terms of a model, as functions of `point` and `slots`.

    `slots` are the shared variables that stand for a data set. All else is fixed when the graph is made, so
    a later `pm.set_data` changes nothing.
    """

    @double_precision()
    def __init__(self, model: pm.Model, slots: Sequence[Tensor] = ()) -> None:
        if not model.free_RVs:
            raise InputError("The model has no free parameters.")
        self.model = model
        self.slots = list(slots)
        self.value_vars = [model.rvs_to_values[rv] for rv in model.free_RVs]
        self.discrete = bool(model.discrete_value_vars)
        names = [variable.name for variable in model.basic_RVs + model.potentials]
        self.terms: dict[str, Tensor] = dict(zip(names, model.logp(sum=False), strict=True))
        """Each variable's and potential's part of the log density, by the model's value variables."""
        initvals = {rv: v for rv, v in model.rvs_to_initial_values.items() if not isinstance(v, str)}
        starts = self._initial_points(initvals)
        self._fixed = snapshot([*self.terms.values(), *starts, *model.deterministics], self.slots)
        self._starts = graph_replace(starts, self._fixed, strict=False)
        self._kept = Cache()
        self.model_values = list(self.value_vars)
        """What the model's value variables stand for. Only a change of coordinates makes that differ."""
        self._lay_out([start.shape for start in evaluate(self._starts)])

    def _lay_out(self, shapes: list[tuple[int, ...]]) -> None:
        self.shapes = shapes
        self._ends = np.cumsum([0, *(int(np.prod(shape)) for shape in shapes)])
        self.dimension = int(self._ends[-1])
        self.point = pt.vector("point", shape=(self.dimension,))
        self._pieces = dict(zip(self.value_vars, self.split(self.point), strict=True))

    @property
    def parameters(self) -> list[str]:
        return [rv.name for rv in self.model.free_RVs]

    @cached_property
    def owners(self) -> np.ndarray:
        """For each coordinate of the point, its variable's place among the parameters."""
        return np.repeat(np.arange(len(self.shapes)), np.diff(self._ends))

    @cached_property
    def is_flat(self) -> np.ndarray:
        """Whether each coordinate of the point has an improper prior."""
        return np.array([has_flat_prior(rv) for rv in self.model.free_RVs])[self.owners]

    def extended(self, name: str, term: Tensor, slot: Tensor) -> ModelGraph:
        """The same graph with one more term, which reads one more slot."""
        twin = copy.copy(self)
        twin.slots = [*self.slots, slot]
        twin.terms = self.terms | {name: term}
        return twin

    def has_had(self, change: type) -> bool:
        """Whether this graph is the result of such a change, or of others after it."""
        return False

    def coordinates_of(self, variables: Iterable[Tensor]) -> np.ndarray:
        """Whether each coordinate of the point belongs to one of some parameters."""
        return np.isin(self.owners, [self.model.free_RVs.index(rv) for rv in variables])

    @property
    def is_discrete(self) -> np.ndarray:
        """Whether each coordinate of the point takes whole numbers."""
        return np.array(["float" not in value.dtype for value in self.value_vars])[self.owners]

    def split(self, point: Any) -> list[Any]:
        """Cut a parameter vector into the values of the model's free variables."""
        spans = zip(self._ends[:-1].tolist(), self._ends[1:].tolist(), self.shapes, strict=True)
        pieces = [point[a:b].reshape(shape) if shape else point[a] for a, b, shape in spans]
        return [piece.astype(value.dtype) for piece, value in zip(pieces, self.value_vars, strict=True)]

    def piece(self, vector: Any, rv: Tensor) -> Any:
        """One variable's part of a vector that is laid out like the point."""
        return self.split(vector)[self.model.free_RVs.index(rv)]

    def _initial_points(self, strategies: Mapping[Tensor, Any]) -> list[Tensor]:
        points = make_initial_point_expression(
            free_rvs=self.model.free_RVs,
            rvs_to_transforms=self.model.rvs_to_transforms,
            initval_strategies=strategies,
            return_transformed=True,
        )
        # PyMC works on copies of the slots, which would hold the first data set for ever.
        by_storage = {id(slot.container): slot for slot in self.slots}
        storage = {own: id(getattr(own, "container", None)) for own in graph_inputs(points)}
        return replaced(points, {own: by_storage[key] for own, key in storage.items() if key in by_storage})

    def expressed(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        """Expressions of the model's variables, as expressions of the value variables."""
        pairs = zip(self.value_vars, self.model_values, strict=True)
        changes = {value: meaning for value, meaning in pairs if meaning is not value}
        return replaced(self.model.replace_rvs_by_values(outputs), changes)

    def of_point(self, outputs: Iterable[Tensor]) -> list[Tensor]:
        """Expressions of the model's value variables, as expressions of the point."""
        return graph_replace(list(outputs), self._pieces | self._fixed, strict=False)

    @cached_property
    def start(self) -> Tensor:
        """The model's initial point, which may depend on the data."""
        if rvs_in_graph(self._starts):  # a random start would break the replay of a replicate
            return pt.zeros(self.dimension)
        return pt.concatenate([start.ravel().astype("float64") for start in self._starts])

    @property
    def logp(self) -> Tensor:
        return self.total(self.terms)

    def logp_with_own_data(self, point: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The log density at another point, with new shared variables for a sampler that sets its data."""
        own = [pytensor.shared(slot.get_value(), slot.name, shape=slot.type.shape) for slot in self.slots]
        replacements = {self.point: point, **dict(zip(self.slots, own, strict=True))}
        return graph_replace(self.logp, replacements, strict=False), own

    def total(self, names: Iterable[str]) -> Tensor:
        """The sum of some terms of the log density."""
        sums = [self.terms[name].sum() for name in names]
        return self.of_point([variadic_add(*sums) if sums else pt.zeros(())])[0]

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
        return self.of_point(self.model.replace_rvs_by_values([joined]))[0]

    @property
    def from_natural(self) -> list[Tensor]:
        """For a point on the natural scale: the unconstrained point, and the log density there."""
        natural = {rv: piece for rv, piece, _ in self._natural_coordinates}
        pieces = dict(self._pieces)
        log_jacobian = pt.zeros(())
        for rv, piece, transform in self._natural_coordinates:
            free = transform.forward(piece, *rv.owner.inputs)
            log_jacobian += transform.log_jac_det(free, *rv.owner.inputs).sum()
            pieces[self.model.rvs_to_values[rv]] = free
        joined = pt.concatenate([piece.ravel() for piece in pieces.values()])
        outputs = graph_replace([joined, log_jacobian], natural, strict=False)
        joined, log_jacobian = self.of_point(self.model.replace_rvs_by_values(outputs))
        return [joined, graph_replace(self.logp, {self.point: joined}) - log_jacobian]

    def variables(self, names: Sequence[str]) -> list[Tensor]:
        return self.of_point(self.expressed([self.model[name] for name in names]))

    @cached_property
    def natural_log_prior(self) -> Tensor:
        """The parameters' own density on the scale on which it was stated, with no Jacobian."""
        return self.of_point([self.model.logp(self.model.free_RVs, jacobian=False)])[0]

    def term_vector(self, name: str) -> Tensor | None:
        """A term of the log density with an element for each row, or None if it is one number."""
        term = _before_summing(self.terms[name])
        if term.ndim == 0:
            return None
        return term.sum(axis=tuple(range(1, term.ndim))) if term.ndim > 1 else term

    def pointwise_by_value(self, groups: Iterable[Iterable[str]]) -> Tensor:
        """Each subject's log-likelihood. The terms of one group describe the same subjects."""
        return pt.concatenate([variadic_add(*map(self.term_vector, group)) for group in groups])

    def reads_data(self, expression: Tensor) -> bool:
        """Whether it may differ between data sets. A slot's shape does not."""
        shapes = [own for own in ancestors([expression]) if own.owner and _is_fixed_shape(own.owner)]
        return bool(set(self.slots) & set(ancestors([expression], shapes)))

    def prior_draws(self, data: Sequence[np.ndarray], count: int) -> np.ndarray:
        """Seeded draws of the point from the prior, given a value for each slot."""
        if self._kept.once("prior reads data", lambda: self.reads_data(self._prior_point)):
            return self._draw_prior(data, count)
        return self._kept.once(count, lambda: self._draw_prior(data, count)).copy()

    @cached_property
    @double_precision()
    def _prior_point(self) -> Tensor:
        draws = self._initial_points({rv: "prior" for rv in self.model.free_RVs if not has_flat_prior(rv)})
        return pt.concatenate([draw.ravel().astype("float64") for draw in draws])

    @double_precision()
    def _draw_prior(self, data: Sequence[np.ndarray], count: int) -> np.ndarray:
        given = {slot: pt.TensorConstant(slot.type, v) for slot, v in zip(self.slots, data, strict=True)}
        joined = graph_replace(self._prior_point, given | self._fixed, strict=False)
        with np.errstate(all="ignore"):
            points = pm.draw(joined, count, random_seed=0, mode=PYTHON_MODE)
        anywhere = np.random.default_rng(0).uniform(-1, 1, (count, self.is_flat.sum()))
        points[:, self.is_flat] = anywhere * _FLAT_PRIOR_REACH
        return points


def _before_summing(term: Tensor) -> Tensor:
    """The terms inside a potential that the user has already added up, and perhaps scaled."""
    if term.ndim or not term.owner:
        return term
    op, inputs = term.owner.op, term.owner.inputs
    kind = type(getattr(op, "scalar_op", op)).__name__
    if isinstance(op, Sum) or kind in ("Identity", "ViewOp", "TensorViewOp"):
        return _before_summing(inputs[0])
    if kind in ("Neg", "Mul"):
        factors = list(map(_before_summing, inputs))
        if sum(factor.ndim > 0 for factor in factors) == 1:
            return op(*factors)
    return term
