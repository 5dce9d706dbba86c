"""NUTS through nutpie, compiled once for all data sets."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from misspec.inference.compiler.template import Template
from misspec.inference.problem import Problem
from misspec.inference.samplers.mcmc.chains import Chains, ChainSampler


def _compile(template: Template) -> Any:
    import nutpie

    with warnings.catch_warnings(action="ignore"):
        return nutpie.compile_pymc_model(template.graph.model, var_names=[], freeze_model=False)


@dataclass(frozen=True, kw_only=True)
class NUTS(ChainSampler):
    """nutpie's NUTS. A second attempt takes smaller steps."""

    tune: int = 400
    target_accept: float = 0.8
    name = "nuts"

    def rows_at_once(self, problem: Problem, draws: int) -> int:
        return 1

    def run(self, problem: Problem, rows: np.ndarray, draws: int, careful: bool) -> Chains:
        import nutpie

        template, (row,) = problem.template, rows
        template.fill(problem.datasets[row])
        compiled = template.once("nutpie", lambda: _compile(template))
        slots = zip(template.graph.slots, problem.datasets[row], strict=True)
        rng = problem.rng(row, careful)
        starts = self.starting_points(problem, row, rng)
        compiled = replace(
            compiled.with_data(
                **{slot.name: value for slot, value in slots if slot in compiled.shared_var_keys}
            ),
            initial_point_func=lambda seed: starts[seed % len(starts)].copy(),
        )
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
        return Chains(
            np.array([points]),
            {
                name: np.array([[np.asarray(chain[theirs]) for chain in stats]])
                for name, theirs in kept.items()
            },
        )
