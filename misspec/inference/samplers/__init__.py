"""Samplers. A new one is a class with a `sample(problem)` method, which yields `Draws`."""

from misspec.inference.posterior.draws import Draws
from misspec.inference.problem import Problem, Sampler
from misspec.inference.samplers.auto import Auto
from misspec.inference.samplers.exact import ExactSelection
from misspec.inference.samplers.mcmc.nuts import NUTS
from misspec.inference.samplers.mcmc.pymc_steps import PyMCSteps
from misspec.inference.samplers.mcmc.steps import GibbsStep, MetropolisHastingsStep
from misspec.inference.samplers.mcmc.vectorised import Gibbs, MetropolisHastings
from misspec.inference.samplers.quadrature import Quadrature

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
