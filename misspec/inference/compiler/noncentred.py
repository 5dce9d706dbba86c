"""A hierarchical model in coordinates without a funnel: each effect in units of its own prior scale."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import rvs_in_graph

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
}


def scale_of(rv: Tensor) -> Tensor:
    return rv.owner.op.dist_params(rv.owner)[-1]


def centred_effects(model: pm.Model) -> list[Tensor]:
    """The variables whose prior scale is itself a parameter."""

    def is_centred(rv: Tensor) -> bool:
        transform = getattr(model.rvs_to_transforms[rv], "name", None)
        is_location_scale = _TRANSFORM_OF_LAW.get(getattr(rv.owner.op, "name", ""), "") == transform
        return is_location_scale and bool(rvs_in_graph([scale_of(rv)]))

    return list(filter(is_centred, model.free_RVs))


def _standard_logp(rv: Tensor, standard: Tensor) -> Tensor:
    op = rv.owner.op
    *shapes, _, scale = op.dist_params(rv.owner)
    law = pm.Normal.dist() if op.name == "lognormal" else op(*shapes, 0.0, 1.0)
    return pt.switch(scale >= 0, pm.logp(law, standard, warn_rvs=False), -np.inf)


class NonCentredGraph(ModelGraph):
    """The same posterior as another graph's. Its variables are that graph's, and only its point differs."""

    def __init__(self, centred: ModelGraph) -> None:
        vars(self).update(vars(centred))
        vars(self).pop("start", None)
        self._centred = centred
        self._pieces = dict(centred._pieces)
        self.terms = dict(centred.terms)
        model = centred.model
        effects = centred_effects(model)
        for rv in effects:  # in order, so that an effect's own location may be an earlier effect
            value = model.rvs_to_values[rv]
            standard = centred._pieces[value]
            parts = [*rv.owner.op.dist_params(rv.owner)[-2:], _standard_logp(rv, standard)]
            location, scale, term = self.of_point(model.replace_rvs_by_values(parts))
            self._pieces[value] = value.type.filter_variable(location + scale * standard)
            self.terms[rv.name] = term
        self.is_standardised = np.isin(self.owners, [model.free_RVs.index(rv) for rv in effects])

    @cached_property
    def start(self) -> Tensor:
        return pt.switch(self.is_standardised, 0.0, self._centred.start)

    def prior_draws(self, data: Sequence[np.ndarray], count: int) -> np.ndarray:
        points = self._centred.prior_draws(data, count)
        points[:, self.is_standardised] = np.random.default_rng(0).normal(
            size=(count, self.is_standardised.sum())
        )
        return points
