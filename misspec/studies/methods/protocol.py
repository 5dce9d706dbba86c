"""What the study loop asks of any method."""

import ast
import inspect
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from misspec.inference.arguments import unwrapped
from misspec.inference.outcomes import Outcome
from misspec.studies.run.batches import Batch, Cell, digest


@dataclass
class Offer:
    """What a method can estimate in a scenario, from a look at its pilot. It is empty if `error` says why."""

    names: Sequence[str] = ()
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """The shapes of the names that have a true value."""
    coords: dict[str, list[Sequence[Any] | None]] = field(default_factory=dict)
    takes: Collection[str] = ()
    """The scenario's names that it uses."""
    error: str = ""


class Estimator(ABC):
    parts: Sequence["Estimator"] = ()
    """Methods whose fits this one builds on, and which it shares with the rest of the study."""

    @abstractmethod
    def offer(self, name: str, cell: Cell, wanted: Mapping[str, Any]) -> Offer:
        """Look at a scenario before the run, and raise an InputError if the method is plainly wrong."""

    @abstractmethod
    def fit(self, batch: Batch) -> Iterable[Outcome]:
        """Answer each data set of the batch once."""

    @abstractmethod
    def describe(self) -> str:
        """A line for the report."""

    def behaviour(self, cell: Cell) -> str:
        """A fingerprint of what the method does in a scenario, which a changed prior changes."""
        return digest(self.describe(), [part.behaviour(cell) for part in self.parts])

    def source(self) -> str | None:
        """A fingerprint of the method's code, if that can be had."""
        return digest([str(part.source()) for part in self.parts])

    def notes(self, cell: Cell) -> list[str]:
        """Why the method is slower than it might be."""
        return [note for part in self.parts for note in part.notes(cell)]

    def shared_fit(self, batch: Batch) -> list[Outcome]:
        return batch.shared.once(self, lambda: list(self.fit(batch)))


def source_digest(function: Callable[..., Any]) -> str | None:
    """A fingerprint of a user's function that ignores its comments and layout.

    It sees a change in a branch that the pilot never takes. The library's own code is left out, so that an
    upgrade does not look like a change.
    """
    function = unwrapped(function)
    if not inspect.isfunction(function) or (function.__module__ or "").startswith("misspec."):
        return None
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    except (OSError, SyntaxError):
        return None
    if not isinstance(tree, ast.FunctionDef):
        return None
    return digest([ast.unparse(statement) for statement in tree.body[ast.get_docstring(tree) is not None :]])


def summary_line(function: Callable[..., Any]) -> str:
    """What a function says about itself: its own description, its docstring's first line, or its name."""
    function = unwrapped(function)
    if isinstance(text := getattr(function, "description", None), str):
        return text
    name = getattr(function, "__name__", type(function).__name__)
    return (
        inspect.getdoc(function) or ("A function" if name == "<lambda>" else f"The function {name}")
    ).splitlines()[0]
