"""Other coordinates for two kinds of variable, where PyMC's own would bend a hierarchy's posterior."""

from collections.abc import Callable

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.tensor.basic import get_underlying_scalar_constant_value

from misspec.inference.compiler.changes.changed import RecentredGraph
from misspec.models.math.numeric import Tensor

_HALF_WIDTH = 2.0  # of a uniform prior, in its new coordinate
_SHARPNESS = 25.0

type _Cure = Callable[[RecentredGraph, Tensor], None]


def _free_correlations(graph: RecentredGraph, rv: Tensor) -> None:
    """A Cholesky factor's off-diagonals shrink with its SDs. Hold log SDs and Fisher's z instead."""
    value, places = graph.model.rvs_to_values[rv], graph.coordinates_of([rv])
    rows, columns = np.tril_indices(int(np.sqrt(2 * places.sum())))
    is_off = rows != columns
    ratios = pt.switch(is_off, pt.sinh(value), 1.0)
    squared_lengths = (ratios**2 * (rows[:, None] == rows)).sum(axis=1)
    log_diagonal = value[np.flatnonzero(~is_off)[rows]] - pt.log(squared_lengths) / 2
    graph.substitute(value, pt.switch(is_off, ratios * pt.exp(log_diagonal), log_diagonal))
    log_jacobian = pt.switch(is_off, pt.log(pt.cosh(value)) + log_diagonal, 0)
    # PyMC's density rounds to infinity once one SD is 1e-8 of another, where there is no mass.
    term = graph.terms[rv.name]
    graph.terms[rv.name] = pt.switch(term < np.inf, term, -np.inf) + log_jacobian.sum()
    graph.is_changed[places] = is_off


def _unbend_uniform(graph: RecentredGraph, rv: Tensor) -> None:
    """A logit bends the ridge between an intercept and its groups. This is straight but for its very ends."""
    value = graph.model.rvs_to_values[rv]
    above, below = _SHARPNESS * (_HALF_WIDTH + value), _SHARPNESS * (_HALF_WIDTH - value)
    log_above = pt.log(pt.softplus(above) - pt.softplus(-below))
    log_below = pt.log(pt.softplus(below) - pt.softplus(-above))
    graph.substitute(value, log_above - log_below)
    graph.terms[rv.name] -= pt.softplus(-above) + pt.softplus(-below) + log_above + log_below
    graph.is_changed |= graph.coordinates_of([rv])


def _spans_zero(rv: Tensor) -> bool:
    bounds = rv.owner.op.dist_params(rv.owner)
    low, high = (get_underlying_scalar_constant_value(own, raise_not_constant=False) for own in bounds)
    return not isinstance(low, Variable) and not isinstance(high, Variable) and bool(low < 0 < high)


def bent_variables(model: pm.Model) -> dict[Tensor, _Cure]:
    """Each with its cure."""
    found: dict[Tensor, _Cure] = {}
    for rv in model.free_RVs:
        transform = getattr(model.rvs_to_transforms[rv], "name", "")
        if transform == "cholesky-cov-packed":
            found[rv] = _free_correlations
        elif transform == "interval" and getattr(rv.owner.op, "name", "") == "uniform" and _spans_zero(rv):
            found[rv] = _unbend_uniform
    return found


def straighten(graph: RecentredGraph) -> None:
    for rv, cure in bent_variables(graph.model).items():
        cure(graph, rv)
