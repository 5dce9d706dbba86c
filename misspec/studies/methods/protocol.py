"""What a method is: anything that fits a batch of data sets."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import numpy as np

from misspec.definitions.rules import Design
from misspec.inference.batch import Batch, Context
from misspec.inference.isolation import isolated
from misspec.inference.posterior.outcomes import Failure, Fits, Outcome
from misspec.studies.methods.answers import Answer, gathered
from misspec.studies.methods.describing import Description, of_function, summary_line


@runtime_checkable
class Estimator(Protocol):
    """A method of your own. The first paragraph of its docstring describes it in a report."""

    def fit(self, batch: Batch) -> Iterable[Answer | Fits | Failure]:
        """Answer each of `batch.ids` once, with an `Answer`, or with what `fit_many` yields."""


type MethodLike = Estimator | Callable[..., Any]


@dataclass
class Estimable:
    """What a method can estimate in a scenario, from a look at its pilot. It is empty if `error` says why."""

    names: Sequence[str] = ()
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """The shapes of the names that have a true value."""
    coords: dict[str, list[Sequence[Any] | None]] = field(default_factory=dict)
    points_only: Collection[str] = ()
    """The names that get an estimate with no limits, and so no decision."""
    chosen: Collection[str] = ()
    """The vectors of which it estimates one element, chosen anew for each data set."""
    error: str = ""
    traceback: str = ""

    def covers(self, wanted: Mapping[str, tuple[int, ...]]) -> bool:
        """A data set that lacks a group has a shorter vector, and does not speak for the scenario."""
        return all(np.prod(shape) >= np.prod(wanted[name]) for name, shape in self.shapes.items())


class BaseMethod(ABC):
    """An `Estimator` with all that a study asks beyond `fit`."""

    parts: Sequence[BaseMethod] = ()
    """Methods whose fits this one builds on, and which it shares with the rest of the study."""
    design: Design | None = None
    """How it stops a trial, if it takes looks."""

    @property
    def shares_fits(self) -> bool:
        return bool(self.parts)

    @abstractmethod
    def fit(self, batch: Batch) -> Iterable[Answer | Outcome]: ...

    @abstractmethod
    def describe(self) -> str:
        """A line for the report. It is empty if the method's author wrote none."""

    def descriptions(self, context: Context) -> list[Description]:
        """The functions and models that it is made of, once `estimable` has seen the context."""
        return [own for part in self.parts for own in part.descriptions(context)]

    def outcomes(self, batch: Batch) -> Iterator[Outcome]:
        """`fit` behind the failure boundary, and done once for a batch whose fits are shared."""
        found = isolated(lambda part: gathered(self.fit(part), part.context), batch)
        if batch.shared_fits is None:
            return found
        return iter(batch.shared_fits.once(self, lambda: list(found)))

    def estimable(self, name: str, context: Context) -> Estimable:
        """Look at a scenario before the run, and raise an InputError if the method is plainly wrong."""
        found = Estimable(error="the scenario gave no data")
        for place in range(len(context.pilot)):
            (outcome,) = self.outcomes(context.pilot.take([place]))
            if isinstance(outcome, Fits):
                found = _estimable_from(outcome, context)
                if found.covers(context.shapes):
                    break
            elif not found.names:
                found = Estimable(error=outcome.reason, traceback=outcome.traceback)
        return found

    def takes(self, settings: Collection[str]) -> set[str]:
        """Those of a scenario's names that it may use."""
        return {name for part in self.parts for name in part.takes(settings)}

    def behaviour(self, context: Context) -> Any:
        """What it does on a scenario's pilot, for noticing a change that its code does not show."""
        return [part.behaviour(context) for part in self.parts]

    def notes(self, context: Context) -> list[str]:
        """Why it is slower than it might be."""
        return [note for part in self.parts for note in part.notes(context)]


def _estimable_from(fits: Fits, context: Context) -> Estimable:
    found = Estimable(fits.names, points_only=[], chosen=list(fits.arms))
    for name, marginals in fits.marginals([name for name in fits.names if name in context.shapes]).items():
        summary = marginals.summary(context.level, "equal-tailed")
        wanted, size = context.shapes[name], len(summary.mean)
        found.shapes[name] = wanted if np.prod(wanted) == size or name in fits.arms else (size,)
        if np.isnan(summary.sets.lower).all() and not np.isnan(summary.mean).all():
            found.points_only = [*found.points_only, name]
    return found


class UsersMethod(BaseMethod):
    """A user's own `Estimator`."""

    def __init__(self, estimator: Estimator) -> None:
        self.estimator = estimator

    def fit(self, batch: Batch) -> Iterable[Answer | Outcome]:
        return self.estimator.fit(batch.copied())

    def describe(self) -> str:
        return summary_line(self.estimator)

    def descriptions(self, context: Context) -> list[Description]:
        return [of_function(self.estimator)]

    def takes(self, settings: Collection[str]) -> set[str]:
        return set(settings)
