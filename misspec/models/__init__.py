"""What is assumed: likelihoods and priors, as declarative PyMC model factories."""

from misspec.models.curves import Curves
from misspec.models.families import FAMILIES, Family
from misspec.models.flexible import cure, get_family, piecewise, weibull_mixture
from misspec.models.priors import DataScale
from misspec.models.selection import adjusted_spike_slab, conditional, spike_slab
from misspec.models.survival import SurvivalModel

__all__ = [
    "FAMILIES",
    "Curves",
    "DataScale",
    "Family",
    "SurvivalModel",
    "adjusted_spike_slab",
    "conditional",
    "cure",
    "get_family",
    "piecewise",
    "spike_slab",
    "weibull_mixture",
]
