"""Changes of a problem that keep its posteriors, and make them easier to sample."""

from misspec.inference.samplers.transformations.base import Transformation, in_turn
from misspec.inference.samplers.transformations.continuous import non_centre, one_turn, partly_centre
from misspec.inference.samplers.transformations.discrete import add_indicators

simplify = in_turn(add_indicators, non_centre, one_turn)

__all__ = ["Transformation", "partly_centre", "simplify"]
