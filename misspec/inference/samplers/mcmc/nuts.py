"""NUTS through nutpie, compiled once for all data sets."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pymc as pm

from misspec.errors import check_probability
from misspec.inference.compiler.graph import ModelGraph
from misspec.inference.problem import Problem
from misspec.inference.samplers.mcmc.chains import Chains, ChainSampler, starting_points


def _compile(graph: ModelGraph) -> tuple[Any, list[Any]]:
    """nutpie's program for the graph's density, and the shared variables that hold its data."""
    import nutpie

    with pm.Model(model=None) as model:
        logp, slots = graph.logp_with_own_data(pm.Flat("point", shape=graph.dimension))
        pm.Potential("logp", logp)
    with warnings.catch_warnings(action="ignore"):
        return nutpie.compile_pymc_model(model, var_names=[], freeze_model=False), slots


@dataclass(frozen=True, kw_only=True)
class NUTS(ChainSampler):
    """nutpie's NUTS. A second attempt takes smaller steps."""

    tune: int = 400
    target_accept: float = 0.8
    name = "nuts"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_probability("target_accept", self.target_accept)

    def rows_at_once(self, problem: Problem, draws: int) -> int:
        return 1

    def run(self, problem: Problem, rows: np.ndarray, draws: int, careful: bool) -> Chains:
        import nutpie

        (row,) = rows
        density = problem.density
        compiled, slots = density.template.once("nutpie", lambda: _compile(density.graph))
        given = zip(slots, density.datasets[row], strict=True)
        data = {slot.name: value for slot, value in given if slot in compiled.shared_var_keys}

        def start(seed: int) -> np.ndarray:
            return starting_points(problem, row, np.random.default_rng(seed), 1)[0]

        start(0)  # here it can raise, and compile, in this thread
        compiled = replace(compiled.with_data(**data), initial_point_func=start)
        rng = problem.rng(row, careful)
        # The raw trace skips building an ArviZ object, which takes longer than a small model's sampling.
        trace = nutpie.sample(
            compiled,
            draws=draws,
            tune=self.tune * (1 + careful),
            chains=self.chains,
            cores=1,
            seed=int(rng.integers(2**62)),
            target_accept=max(self.target_accept, 0.95) if careful else self.target_accept,
            save_warmup=False,
            progress_bar=False,
            store_unconstrained=True,
            return_raw_trace=True,
        )
        stats = [pa.record_batch(chain)[-draws:] for chain in trace.get_arrow_trace()[1]]
        if any(len(chain) < draws or chain["tuning"].true_count for chain in stats):
            raise KeyboardInterrupt  # nutpie swallows Ctrl-C and returns what it has
        points = [chain["unconstrained_draw"].flatten().to_numpy().reshape(draws, -1) for chain in stats]
        kept = {"diverging": "diverging", "accepted": "mean_tree_accept", "energy": "energy"}
        found = {name: np.array([[np.asarray(chain[own]) for chain in stats]]) for name, own in kept.items()}
        return Chains(np.array([points]), found)
