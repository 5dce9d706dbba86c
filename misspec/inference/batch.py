"""Data sets to be fitted together, and what they have in common."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from misspec.inference.arguments import copied
from misspec.inference.cache import Cache
from misspec.inference.compiler.factory import Route

type Index = np.ndarray | Sequence[int] | slice
"""Some of a group's data sets: a mask, a slice or their places in it."""


@dataclass(eq=False)
class Context:
    """What all the batches of one population of data sets share."""

    settings: Mapping[str, Any] = field(default_factory=dict)
    """Values that a method may take by name, beside the data."""
    level: float = 0.95
    effort: int = 1
    """How many times the usual work the level and the rules call for."""
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """Of the estimands that will be asked for, where that is known."""
    is_lone: bool = False
    """Whether there is only one data set, so that nothing is worth compiling."""
    route: Route = Route.SYMBOLIC
    compiled: Cache = field(default_factory=Cache)
    """Compiled factories, which may serve other contexts too."""
    choices: Cache = field(default_factory=Cache)
    """Whatever has been settled on the pilot."""
    pilot: Batch = field(init=False)
    """The first few data sets. A choice made on them holds for every batch alike."""


@dataclass(eq=False)
class Batch:
    """Data sets with their `ids`, which in a study are the replicates' numbers.

    An answer must depend only on its own `data`, its own seed and the `context`, never on its neighbours.
    """

    ids: np.ndarray
    data: Sequence[Mapping[str, Any]]
    seeds: np.ndarray
    context: Context
    extra_effort: int = 1
    weights: Sequence[np.ndarray] | None = None
    """For each data set, powers of its subjects' likelihoods."""
    shared_fits: Cache | None = None
    """Kept only where several methods build on the same fits."""

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def settings(self) -> Mapping[str, Any]:
        return self.context.settings

    def take(self, index: Index) -> Batch:
        places = np.arange(len(self))[index]
        return replace(
            self,
            ids=self.ids[places],
            data=[self.data[place] for place in places],
            seeds=self.seeds[places],
            weights=self.weights and [self.weights[place] for place in places],
            shared_fits=None,
        )

    def copied(self) -> Batch:
        """The same batch with data that may be changed."""
        return replace(self, ids=self.ids.copy(), data=list(map(copied, self.data)), shared_fits=None)

    def changed(self, change: Callable[[dict[str, Any]], Mapping[str, Any]]) -> Batch:
        """The same replicates with a function applied to each data set, and to those of the pilot."""

        def applied(batch: Batch, context: Context) -> Batch:
            data = [change(copied(own)) for own in batch.data]
            return replace(batch, data=data, context=context, shared_fits=None)

        def new_context() -> Context:
            context = Context(
                **{n: v for n, v in vars(self.context).items() if n not in ("choices", "pilot")}
            )
            context.pilot = applied(self.context.pilot, context)
            return context

        return applied(self, self.context.choices.once(change, new_context))
