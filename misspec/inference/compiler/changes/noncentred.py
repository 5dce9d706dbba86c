"""A hierarchical model in coordinates without a funnel: each effect in units of its own prior scale."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import rvs_in_graph
from pytensor.tensor.elemwise import DimShuffle

from misspec.inference.compiler.changes.changed import RecentredGraph
from misspec.inference.compiler.changes.straightened import bent_variables, straighten
from misspec.inference.compiler.graph import ModelGraph
from misspec.models.math.numeric import Tensor

# Each of these laws ends its parameters with a location and a scale, in the space where it is sampled.
_TRANSFORM_OF_LAW = {
    "normal": None,
    "t": None,
    "laplace": None,
    "logistic": None,
    "cauchy": None,
    "lognormal": "log",
    "multivariate_normal": None,
}


def scale_of(rv: Tensor) -> Tensor:
    return rv.owner.op.dist_params(rv.owner)[-1]


def centred_effects(model: pm.Model) -> list[Tensor]:
    """The variables whose prior scale is itself a parameter."""

    def has_free_scale(rv: Tensor) -> bool:
        transform = getattr(model.rvs_to_transforms[rv], "name", None)
        is_location_scale = _TRANSFORM_OF_LAW.get(getattr(rv.owner.op, "name", ""), "") == transform
        return is_location_scale and bool(rvs_in_graph([scale_of(rv)]))

    return list(filter(has_free_scale, model.free_RVs))


def is_centred(graph: ModelGraph) -> bool:
    """Whether non-centring has yet to be done, and would change anything."""
    model = graph.model
    return not graph.has_had(NonCentredGraph) and bool(centred_effects(model) or bent_variables(model))


def _root(covariance: Tensor) -> Tensor:
    """The user's own Cholesky factor if there is one, which spares a factorisation at every point."""
    while covariance.owner and isinstance(covariance.owner.op, DimShuffle) and covariance.ndim > 2:
        if covariance.owner.inputs[0].ndim >= covariance.ndim:
            break
        covariance = covariance.owner.inputs[0]
    given = covariance.owner.inputs[0] if covariance.owner else covariance
    is_factor = getattr(given.tag, "lower_triangular", False) and given.ndim == covariance.ndim
    return given if is_factor else pt.linalg.cholesky(covariance)


def _standardised(rv: Tensor, standard: Tensor) -> list[Tensor]:
    """An effect in terms of its standard form, and the log density of that."""
    op = rv.owner.op
    *shapes, location, scale = op.dist_params(rv.owner)
    if op.name == "multivariate_normal":
        root = _root(scale)
        moved = standard @ root.T if root.ndim == 2 else pt.matvec(root, standard)
        return [location + moved, pm.logp(pm.Normal.dist(), standard).sum(axis=-1)]
    rng = op.rng_param(rv.owner)
    law = pm.Normal.dist() if op.name == "lognormal" else op.make_node(rng, None, *shapes, 0.0, 1.0).out
    logp = pt.switch(scale >= 0, pm.logp(law, standard, warn_rvs=False), -np.inf)
    return [location + scale * standard, logp]


class NonCentredGraph(RecentredGraph):
    def __init__(self, centred: ModelGraph) -> None:
        super().__init__(centred)
        effects = centred_effects(self.model)
        for rv in effects:  # in order, so that an effect's own location may be an earlier effect
            value = self.model.rvs_to_values[rv]
            effect, term = self.expressed(_standardised(rv, value))
            self.substitute(value, effect)
            self.terms[rv.name] = term
        self.is_changed = self.coordinates_of(effects)
        straighten(self)
