"""Angles, which PyMC leaves free to wind round for ever, held to one turn."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from misspec.inference.compiler.changes.changed import RecentredGraph
from misspec.inference.compiler.graph import ModelGraph
from misspec.models.math.numeric import Tensor

_TAPER = 0.1  # radians


def angles(model: pm.Model) -> list[Tensor]:
    return [rv for rv in model.free_RVs if getattr(model.rvs_to_transforms[rv], "name", "") == "circular"]


class OneTurnGraph(RecentredGraph):
    """Each angle is measured from its part of one more slot, a point near the posterior."""

    def __init__(self, base: ModelGraph) -> None:
        super().__init__(base)
        centre = self.new_slot(np.zeros(self.dimension))
        for rv in angles(self.model):
            value = self.model.rvs_to_values[rv]
            self.substitute(value, value + self.piece(centre, rv))
            # Copies of this window, a turn apart, add up to a constant. So no direction gains or loses mass.
            window = -pt.softplus((value - np.pi) / _TAPER) - pt.softplus((-value - np.pi) / _TAPER)
            self.terms[rv.name] += window
        self.is_changed = self.coordinates_of(angles(self.model))
