"""Our Metropolis-Hastings and Gibbs kernels as step methods for a plain `pm.sample(step=...)`."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep, StepMethodState
from pymc.util import get_random_generator, get_value_vars_from_user_vars

from misspec.errors import InputError
from misspec.inference.compiler.graph import ModelGraph
from misspec.inference.samplers.mcmc.kernels import Kernel, LogDensity, OneAtATime, RandomWalk
from misspec.models.math.numeric import Tensor


class _KernelStep(BlockedStep):
    _state_class = StepMethodState
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {"accepted": (np.float64, [])}

    def __init__(
        self, vars: Sequence[Tensor] | None = None, *, model: Any = None, rng: Any = None, **_: Any
    ) -> None:
        model = pm.modelcontext(model)
        self.vars = get_value_vars_from_user_vars(model.value_vars if vars is None else vars, model)
        if set(self.vars) & set(model.discrete_value_vars):
            raise InputError(f"{type(self).__name__} needs continuous variables. Name those in `vars`.")
        graph = ModelGraph(model)
        self._names = [value.name for value in graph.value_vars]
        self._places = dict(zip(self._names, graph.split(np.arange(graph.dimension)), strict=True))
        self._own = np.concatenate([np.ravel(self._places[value.name]) for value in self.vars]).astype(int)
        inward, outward = self._coordinates(graph)
        self._inward = pm.compile([graph.point], inward)
        self._outward = pm.compile([graph.point], outward)
        self.rng = get_random_generator(rng)
        self.tune = True
        self._kernel: Kernel | None = None

    @abstractmethod
    def _coordinates(self, graph: ModelGraph) -> tuple[Tensor, list[Tensor]]:
        """The map into the kernel's coordinates, and the map back with the log density."""

    @abstractmethod
    def _new_kernel(self, log_density: LogDensity, start: np.ndarray) -> Kernel: ...

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self.tune = tune > 0
        self._kernel = None

    def _at(self, state: np.ndarray) -> list[np.ndarray]:
        self._whole[self._own] = state[0, 0]
        return self._outward(self._whole)

    def _log_density(self, state: np.ndarray) -> np.ndarray:
        return np.array(self._at(state)[1]).reshape(1, 1)

    @np.errstate(all="ignore")
    def step(self, point: dict[str, np.ndarray]) -> tuple[dict[str, np.ndarray], list[dict[str, float]]]:
        joined = np.concatenate([np.ravel(point[name]) for name in self._names], dtype=float)
        self._whole = np.array(self._inward(joined))
        state = self._whole[self._own][None, None]
        self._kernel = self._kernel or self._new_kernel(self._log_density, state)
        self._kernel.move_to(state)  # another step may have moved the other variables
        accepted = self._kernel.advance(self.rng.random((*state.shape, 2)), self.tune)
        moved = np.array(self._at(self._kernel.state)[0])
        values = {value.name: np.asarray(moved[self._places[value.name].astype(int)]) for value in self.vars}
        return point | values, [{"accepted": float(accepted[0, 0])}]


class MetropolisHastingsStep(_KernelStep):
    """A random walk with a normal proposal on the natural scale.

    It is tuned unless `proposal_sd` is given.
    """

    name = "metropolis_hastings"

    def __init__(
        self, vars: Sequence[Tensor] | None = None, *, proposal_sd: float | None = None, **options: Any
    ) -> None:
        super().__init__(vars, **options)
        self._proposal_sd = proposal_sd

    def _coordinates(self, graph: ModelGraph) -> tuple[Tensor, list[Tensor]]:
        return graph.to_natural, graph.from_natural

    def _new_kernel(self, log_density: LogDensity, start: np.ndarray) -> Kernel:
        return RandomWalk(log_density, start, self._proposal_sd)


class GibbsStep(_KernelStep):
    """One parameter at a time: a conjugate draw where there is one, and a Metropolis update otherwise."""

    name = "gibbs"

    def _coordinates(self, graph: ModelGraph) -> tuple[Tensor, list[Tensor]]:
        return graph.point, [graph.point, graph.logp]

    def _new_kernel(self, log_density: LogDensity, start: np.ndarray) -> Kernel:
        return OneAtATime(log_density, start)
