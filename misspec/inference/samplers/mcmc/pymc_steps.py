"""PyMC's own step methods, built once and run on each data set in turn."""

import warnings
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.sampling.mcmc import assign_step_methods, instantiate_steppers
from pymc.step_methods.compound import CompoundStep

from misspec.errors import check_choice
from misspec.inference.compiler.graph import ModelGraph
from misspec.inference.problem import Problem
from misspec.inference.samplers.mcmc.chains import Chains, ChainSampler, starting_points


def _by_name(graph: ModelGraph, point: np.ndarray) -> dict[str, np.ndarray]:
    pieces = zip(graph.value_vars, graph.split(point), strict=True)
    return {value.name: np.asarray(piece) for value, piece in pieces}


@dataclass(frozen=True, kw_only=True)
class PyMCSteps(ChainSampler):
    """`pm.NUTS`, `pm.Metropolis`, or by default the steps that PyMC would assign."""

    step: Literal["assigned", "nuts", "metropolis"] = "assigned"

    @property
    def name(self) -> str:
        return "pymc" if self.step == "assigned" else f"pymc-{self.step}"

    def rows_at_once(self, problem: Problem, draws: int) -> int:
        return 1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("step", self.step, ("assigned", "nuts", "metropolis"))

    def _build(self, graph: ModelGraph, careful: bool) -> tuple[Any, Any, list[Any]]:
        """The steps, their state before any tuning, and the shared variables that hold their data."""
        joined = pt.concatenate([value.ravel().astype("float64") for value in graph.value_vars])
        logp, slots = graph.logp_with_own_data(pt.specify_shape(joined, graph.dimension))
        # PyMC picks steps by the model's variables, and they must sample the graph's density.
        model = object.__new__(type(graph.model))
        vars(model).update(vars(graph.model), logp=lambda *_, **__: logp)
        # The steps take their first scales from this point, so it must not come from any one data set.
        point = _by_name(graph, np.zeros(graph.dimension))
        nuts = {"target_accept": 0.95 if careful else 0.8}
        with model, warnings.catch_warnings(action="ignore"):
            if self.step == "metropolis":
                step = pm.Metropolis(initial_point=point)
            elif self.step == "nuts":
                step = pm.NUTS(initial_point=point, **nuts)
            else:
                provided, selected = assign_step_methods(model)
                settings = {"nuts": nuts} if pm.NUTS in selected else {}
                step = instantiate_steppers(
                    model, provided, selected, step_kwargs=settings, initial_point=point
                )
        step = CompoundStep(step) if isinstance(step, list) else step
        return step, step.sampling_state, slots

    def run(self, problem: Problem, rows: np.ndarray, draws: int, careful: bool) -> Chains:
        (row,) = rows
        graph = problem.density.graph
        key = self.step, careful and self.step != "metropolis"
        step, fresh_state, slots = problem.density.template.once(key, lambda: self._build(graph, careful))
        for slot, value in zip(slots, problem.density.datasets[row], strict=True):
            slot.set_value(value, borrow=True)
        names = [value.name for value in graph.value_vars]
        rng = problem.rng(row, careful)
        points = np.empty((1, self.chains, draws, problem.dimension))
        accepted = np.empty(points.shape[:3])
        diverging = np.empty(points.shape[:3], bool)
        for chain, start in enumerate(starting_points(problem, row, rng, self.chains)):
            step.sampling_state = fresh_state
            step.setup_chain(rng.spawn(1)[0], self.tune, draws)
            step.tune = True
            point = _by_name(graph, start)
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
