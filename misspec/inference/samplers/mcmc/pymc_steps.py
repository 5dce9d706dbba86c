"""PyMC's own step methods, built once and run on each data set in turn."""

import warnings
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pymc as pm
from pymc.sampling.mcmc import assign_step_methods, instantiate_steppers
from pymc.step_methods.compound import CompoundStep

from misspec.inference.compiler.template import Template
from misspec.inference.problem import Problem
from misspec.inference.samplers.mcmc.chains import Chains, ChainSampler


@dataclass(frozen=True, kw_only=True)
class PyMCSteps(ChainSampler):
    """`pm.NUTS`, `pm.Metropolis`, or by default the steps that PyMC would assign."""

    step: Literal["assigned", "nuts", "metropolis"] = "assigned"

    @property
    def name(self) -> str:
        return "pymc" if self.step == "assigned" else f"pymc-{self.step}"

    def rows_at_once(self, problem: Problem, draws: int) -> int:
        return 1

    def _build(self, template: Template, careful: bool) -> tuple[Any, Any]:
        graph = template.graph
        # The steps take their first scales from this point, so it must not come from any one data set.
        point = {
            v.name: np.asarray(z)
            for v, z in zip(graph.value_vars, graph.split(np.zeros(graph.dimension)), strict=True)
        }
        nuts = {"target_accept": 0.95 if careful else 0.8}
        with graph.model, warnings.catch_warnings(action="ignore"):
            if self.step == "metropolis":
                step = pm.Metropolis(initial_point=point)
            elif self.step == "nuts":
                step = pm.NUTS(initial_point=point, **nuts)
            else:
                provided, selected = assign_step_methods(graph.model)
                settings = {"nuts": nuts} if pm.NUTS in selected else {}
                step = instantiate_steppers(
                    graph.model, provided, selected, step_kwargs=settings, initial_point=point
                )
        step = CompoundStep(step) if isinstance(step, list) else step
        return step, step.sampling_state

    def run(self, problem: Problem, rows: np.ndarray, draws: int, careful: bool) -> Chains:
        template, (row,) = problem.template, rows
        template.fill(problem.datasets[row])
        key = self.step, careful and self.step != "metropolis"
        step, fresh_state = template.once(key, lambda: self._build(template, careful))
        names = [value.name for value in template.graph.value_vars]
        rng = problem.rng(row, careful)
        points = np.empty((1, self.chains, draws, problem.dimension))
        accepted, diverging = np.empty(points.shape[:3]), np.empty(points.shape[:3], bool)
        for chain, start in enumerate(self.starting_points(problem, row, rng)):
            step.sampling_state = fresh_state
            step.setup_chain(rng.spawn(1)[0], self.tune, draws)
            step.tune = True
            point = dict(zip(names, map(np.asarray, template.graph.split(start)), strict=True))
            for draw in range(-self.tune, draws):
                if draw == 0:
                    step.stop_tuning()
                with np.errstate(all="ignore"):
                    point, stats = step.step(point)
                if draw >= 0:
                    points[0, chain, draw] = np.concatenate([np.ravel(point[name]) for name in names])
                    rates = [s.get("accepted", s.get("mean_tree_accept", 1)) for s in stats]
                    accepted[0, chain, draw] = sum(rates) / len(rates)
                    diverging[0, chain, draw] = any(s.get("diverging", False) for s in stats)
        return Chains(points, {"accepted": accepted, "diverging": diverging})
