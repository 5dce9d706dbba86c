"""What every change of a graph shares: substituting its variables, and the way back."""

from collections.abc import Sequence

import numpy as np
import pytensor
import pytensor.tensor as pt

from misspec.inference.compiler.assembly import replaced
from misspec.inference.compiler.graph import ModelGraph
from misspec.models.math.numeric import Tensor


class ChangedGraph(ModelGraph):
    """The posterior of its `base`, in other coordinates. It serves samplers, which read only the density."""

    def __init__(self, base: ModelGraph) -> None:
        vars(self).update(vars(base))
        for cached in ("start", "owners", "is_flat"):
            vars(self).pop(cached, None)
        self.base = base
        self.terms = dict(base.terms)
        self.slots = list(base.slots)
        self._base_values = list(base.value_vars)

    def has_had(self, change: type) -> bool:
        return isinstance(self, change) or self.base.has_had(change)

    def new_slot(self, example: np.ndarray) -> Tensor:
        """One more array that each data set must give."""
        self.slots.append(pytensor.shared(example, name=f"slot {len(self.slots)}", shape=example.shape))
        return self.slots[-1]

    def substitute(self, value: Tensor, meaning: Tensor) -> None:
        """From now on, what was `value` is this expression of it. The caller sees to the Jacobian."""
        change = {value: value.type.filter_variable(meaning)}
        self.terms = dict(zip(self.terms, replaced(self.terms.values(), change), strict=True))
        self._base_values = replaced(self._base_values, change)
        self.model_values = replaced(self.model_values, change)

    @property
    def base_point(self) -> Tensor:
        """The same point in the coordinates of the base."""
        return self.of_point([pt.concatenate([value.ravel() for value in self._base_values])])[0]


class RecentredGraph(ChangedGraph):
    """A change after which some coordinates are about standard normal."""

    is_changed: np.ndarray

    @property
    def start(self) -> Tensor:
        return pt.switch(self.is_changed, 0.0, self.base.start)

    def prior_draws(self, data: Sequence[np.ndarray], count: int) -> np.ndarray:
        points = self.base.prior_draws(data[: len(self.base.slots)], count)
        points[:, self.is_changed] = np.random.default_rng(0).normal(size=(count, self.is_changed.sum()))
        return points
