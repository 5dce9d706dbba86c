"""Samplers. A new one is a class with a `sample(problem)` method: see `contract`."""

from misspec.studies.samplers.auto import Auto
from misspec.studies.samplers.contract import Draws, Problem, Sampler
from misspec.studies.samplers.exact import ExactSelection
from misspec.studies.samplers.nuts import NUTS
from misspec.studies.samplers.pymc_steps import PyMCSteps
from misspec.studies.samplers.quadrature import Quadrature
from misspec.studies.samplers.steps import GibbsStep, MetropolisHastingsStep
from misspec.studies.samplers.vectorised import Gibbs, MetropolisHastings

SAMPLERS: dict[str, Sampler] = {
    "auto": Auto(),
    "quadrature": Quadrature(),
    "exact": ExactSelection(),
    "nuts": NUTS(),
    "metropolis-hastings": MetropolisHastings(),
    "gibbs": Gibbs(),
    "pymc-nuts": PyMCSteps(step="nuts", draws=500, tune=500),
    "pymc-metropolis": PyMCSteps(step="metropolis", draws=2500),
}

__all__ = [
    "NUTS",
    "SAMPLERS",
    "Auto",
    "Draws",
    "ExactSelection",
    "Gibbs",
    "GibbsStep",
    "MetropolisHastings",
    "MetropolisHastingsStep",
    "Problem",
    "PyMCSteps",
    "Quadrature",
    "Sampler",
]
