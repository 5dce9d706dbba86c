"""Finds, for each data set, the template that is the same model as the factory would build."""

import warnings
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.utils import MissingInputError

from misspec.analysis.tables import label
from misspec.errors import describe
from misspec.inference.arguments import copied, lent
from misspec.inference.clock import compiling
from misspec.inference.compiler.audit import AuditPlan, WrongProgramError, agrees
from misspec.inference.compiler.backends.program import Data
from misspec.inference.compiler.graph import ModelGraph, variable_names
from misspec.inference.compiler.rebuilt import ModelParts
from misspec.inference.compiler.slots import Slots, as_slots
from misspec.inference.compiler.symbolic import symbolic_template
from misspec.inference.compiler.template import Backend, Template

type Arguments = Mapping[str, Any]
type Labels = tuple[tuple[str, tuple[str, ...]], ...]
"""The labels of a model's vectors, where they may differ from one data set to the next."""

_LARGEST_UNCOMPILED = 20_000
_MOST_TEMPLATES = 200
_MOST_SHAPES = 3  # with more lengths than this in a pilot, compiling for each would not pay


class Route(IntEnum):
    """The ways to a template, from the fastest to the surest."""

    SYMBOLIC = 0
    REBUILT = 1
    AS_BUILT = 2


@dataclass
class Match:
    template: Template
    values: Data
    labels: Labels = ()


def _vector_labels(model: pm.Model) -> Labels:
    """Coordinates that come from the data, as with `pd.factorize`, may be in any order."""
    dims = {name: model.named_vars_to_dims.get(name, ()) for name in variable_names(model)}
    coords = {name: model.coords.get(own[0]) for name, own in dims.items() if len(own) == 1}
    return tuple((name, tuple(map(label, values))) for name, values in coords.items() if values is not None)


def _lengths(data: Arguments) -> dict[str, int]:
    sized = {name: value for name, value in data.items() if hasattr(value, "__len__")}
    return {name: len(value) for name, value in sized.items() if getattr(value, "ndim", None) != 0}


class Examples:
    """The pilot's data sets, as a factory sees them. Choices made on them hold for all the others."""

    def __init__(self, datasets: Sequence[Arguments]) -> None:
        self.datasets = datasets
        self.changeable: bool | None = None  # whether the rebuilt graph takes many forms, once that is known
        lengths = [_lengths(data) for data in datasets]
        self.varying: Collection[str] = ()
        if len({tuple(own.items()) for own in lengths}) > _MOST_SHAPES:
            self.varying = {name for own in lengths for name in own if own[name] != lengths[0].get(name)}


class CompiledFactory:
    """A factory's templates, each by the fastest route, from `first_route` on, that gives PyMC's density."""

    def __init__(
        self, factory: Callable[..., pm.Model], settings: Arguments, first_route: Route, will_run: bool = True
    ) -> None:
        """Unless its programs `will_run`, they are neither compiled nor audited."""
        self._factory = factory
        self._settings = settings
        self._first_route = first_route
        self._will_run = will_run
        self._symbolic: dict[Hashable, Template | None] = {}
        self._rebuilt: dict[Hashable, Template | None] = {}
        self._notes: dict[str, None] = {}
        if first_route > Route.SYMBOLIC:
            self._note("a faster route disagreed with PyMC on some data set of this study")

    @property
    def notes(self) -> list[str]:
        """Why this factory runs slower than it might."""
        templates = [t for t in (*self._symbolic.values(), *self._rebuilt.values()) if t]
        return list(self._notes | {note: None for template in templates for note in template.notes})

    def _note(self, reason: str) -> None:
        self._notes[reason] = None

    def build(self, data: Arguments) -> pm.Model:
        """An ordinary build. It may last only until the next, as a factory may reuse one model."""
        return self._call(copied(data))

    def _call(self, data: Arguments) -> pm.Model:
        model = self._factory(**lent(self._settings), **data)
        if not isinstance(model, pm.Model):
            raise TypeError(f"the factory returned {type(model).__name__}, not a PyMC model")
        return model

    def match(self, data: Arguments, examples: Examples) -> Match:
        if self._first_route == Route.SYMBOLIC and (found := self._match_symbolic(data, examples)):
            return found
        if self._first_route <= Route.REBUILT and (found := self._match_rebuilt(data, examples)):
            return found
        return self._as_built(data)

    def match_once(self, data: Arguments) -> Match:
        """The same for a lone data set. Unless it is large, compiling takes longer than fitting."""
        if sum(np.size(value) for value in data.values()) > _LARGEST_UNCOMPILED:
            return self.match(data, Examples([data]))
        return self._as_built(data)

    def audit(self, template: Template, datasets: Sequence[Arguments], values: Sequence[Data]) -> None:
        """Hold a template that is in service to PyMC, on some of the data sets that it is about to fit."""
        if template.graph.slots and not self._passes(template, datasets, values):
            raise WrongProgramError

    def _passes(self, template: Template, datasets: Sequence[Arguments], values: Sequence[Data]) -> bool:
        if not self._will_run:
            return True
        for index in template.once("audit plan", AuditPlan).choose(values):
            with compiling():
                try:
                    model = self.build(datasets[index])
                except Exception:  # the symbolic call skipped whatever the factory does with numbers
                    return False
                try:
                    if not agrees(template, values[index], model, seed=index):
                        return False
                except (IndexError, AssertionError):  # for which our programs give NaN, and fail that fit
                    continue
        return True

    def _match_symbolic(self, data: Arguments, examples: Examples) -> Match | None:
        for padded in (examples.varying, ()) if examples.varying else ((),):
            if (slots := as_slots(data, padded)) is None:
                self._note("it is rebuilt for each data set, as the data are not all numbers without gaps")
                return None
            key = slots.key, bool(examples.varying)
            if key not in self._symbolic:
                with compiling():
                    self._symbolic[key] = self._try_symbolic(data, slots, examples, padded)
            if template := self._symbolic[key]:
                return Match(template, slots.arrays)
        return None

    def _try_symbolic(
        self, data: Arguments, slots: Slots, examples: Examples, padded: Collection[str]
    ) -> Template | None:
        each_length = bool(examples.varying) and not padded
        try:
            with warnings.catch_warnings(action="ignore"):
                template = symbolic_template(self._call, slots, "python" if each_length else "jax")
        except Exception as error:  # the factory is the user's code, and may need numbers in any way
            if not padded:
                cause = describe(error)[:120]
                self._note(f"it is rebuilt for each data set, as it needs the numbers ({cause})")
            return None
        # The pilot decides wherever it can, so that the choice does not hang on which replicate came first.
        pairs = [(other, as_slots(other, padded)) for other in examples.datasets]
        alike = [(other, own.arrays) for other, own in pairs if own and own.key == slots.key]
        if not self._passes(template, *zip(*alike or [(data, slots.arrays)], strict=True)):
            self._note("it is rebuilt for each data set, as symbolic data gave another model")
            return None
        if each_length:
            self._note("it is prepared anew for each length of the data")
        return template

    def _match_rebuilt(self, data: Arguments, examples: Examples) -> Match | None:
        if examples.changeable is None:
            structures = set(map(self._structure, examples.datasets)) - {None}
            examples.changeable = len(structures) > _MOST_SHAPES
        model = self.build(data)
        parts = ModelParts(model)
        key = parts.structure, examples.changeable
        labels = _vector_labels(model)
        if key not in self._rebuilt:
            if len(self._rebuilt) >= _MOST_TEMPLATES:
                del self._rebuilt[next(iter(self._rebuilt))]
            with compiling():
                self._rebuilt[key] = self._try_rebuilt(
                    data, parts, "python" if examples.changeable else "jax"
                )
        template = self._rebuilt[key]
        if examples.changeable or not template:
            self._note("its graph changes with the data, and is prepared anew for each form that it takes")
        return Match(template, parts.data, labels) if template else None

    def _try_rebuilt(self, data: Arguments, parts: ModelParts, backend: Backend) -> Template | None:
        try:
            template = parts.template(backend)
            return template if self._passes(template, [data], [parts.data]) else None
        except (TypeError, ValueError, NotImplementedError, MissingInputError):
            return None  # PyMC needed one of the constants as such, or the model reads its own density

    def _as_built(self, data: Arguments) -> Match:
        model = self.build(data)
        with compiling():
            graph = ModelGraph(model)
            template = Template(graph, "python")
            if not agrees(template, [], model):
                template = Template(graph, "unrewritten")
        return Match(template, [], _vector_labels(model))

    def _structure(self, data: Arguments) -> Hashable:
        try:
            return ModelParts(self.build(data)).structure
        except Exception:  # that replicate's own fit will report it
            return None
