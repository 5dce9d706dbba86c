"""What is assumed: likelihoods and priors, as declarative PyMC model factories."""

from misspec.models import sites
from misspec.models.selection import adjusted_spike_slab, conditional, spike_slab
from misspec.models.survival.curves import Curves
from misspec.models.survival.families import FAMILIES, Family
from misspec.models.survival.flexible import cure, get_family, piecewise, weibull_mixture
from misspec.models.survival.model import SurvivalModel
from misspec.models.survival.priors import DataScale
from misspec.models.survival.splines import spline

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
    "sites",
    "spike_slab",
    "spline",
    "weibull_mixture",
]
