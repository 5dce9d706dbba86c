"""Finds, for each data set, the template that is the same model as the factory would build."""

import traceback
import warnings
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.utils import MissingInputError

from misspec.errors import describe
from misspec.inference.arguments import copied, is_library, lent
from misspec.inference.clock import compiling
from misspec.inference.compiler.audit import AuditPlan, WrongProgramError, agrees
from misspec.inference.compiler.backends.program import Data
from misspec.inference.compiler.examples import Arguments, Examples
from misspec.inference.compiler.graph import ModelGraph
from misspec.inference.compiler.idioms.bambi_models import is_bambi
from misspec.inference.compiler.idioms.gaps import gap_counts, with_spare_gaps
from misspec.inference.compiler.idioms.returned import as_plain_model, stated_by
from misspec.inference.compiler.rebuilt import Labels, ModelParts, parameter_lengths, vector_labels
from misspec.inference.compiler.slots import Slots, as_slots
from misspec.inference.compiler.symbolic import symbolic_template
from misspec.inference.compiler.template import Backend, Template

_LARGEST_UNCOMPILED = 12_000
_LARGEST_GRADIENT = 50_000
_MOST_TEMPLATES = 200
_MANY_PARAMETERS = 8  # in vectors; such a model may need chains, which take seconds uncompiled
_REBUILT = "it is rebuilt for each data set, as"
_NOT_NUMBERS = f"{_REBUILT} the data have gaps, or are neither numbers nor labels"
_LABELS_VARY = (
    f"{_REBUILT} its labels, or their order, change. For full speed, sort them, as `pd.factorize` does with "
    "`sort=True`, or have the generator give whole-number codes"
)
_USE_TENSORS = "For full speed, do that step with `pm.math`, or in the generator"
_BAMBI = "Bambi reads its formula for each data set. The same model written in PyMC would spare that"
_EACH_LENGTH = "it is prepared anew for each length of the data"
_EACH_SIZE = "it is compiled anew for each number of parameters, as when the number of groups changes"
_CHANGEABLE = (
    "its graph changes with the data, and is prepared anew for each form that it takes. Pass data to a "
    "`CustomDist` as parameters, and choose with `pm.math.switch` in place of `if`"
)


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
    gaps: tuple[tuple[str, int], ...] = ()
    """How many elements are real, in each imputed variable that has spare ones."""


def _where(error: BaseException) -> str:
    """An error, with the last line of the user's own code on the way to it."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not is_library(frame.filename)]
    return f"in `{frames[-1].line[:120]}`" if frames and frames[-1].line else describe(error)[:120]


def _symbolic_values(template: Template, data: Arguments, slots: Slots) -> Data | None:
    from_labels = template.labels.values(data) if template.labels else []
    return None if from_labels is None else [*slots.arrays, *from_labels]


def _backend_for_each_length(examples: Examples) -> Backend:
    """Only a model with many parameters repays compiling for each length."""
    survey = examples.survey
    return "jax" if survey.parameters_vary or survey.most_parameters >= _MANY_PARAMETERS else "python"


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
        self._why_rebuilt = ""
        if first_route > Route.SYMBOLIC:
            self._note("a faster route disagreed with PyMC on some data set of this study")

    @property
    def notes(self) -> list[str]:
        """Why this factory runs slower than it might."""
        templates = [t for t in (*self._symbolic.values(), *self._rebuilt.values()) if t]
        own = [self._why_rebuilt, *self._notes, *(note for template in templates for note in template.notes)]
        return list(dict.fromkeys(filter(None, own)))

    def _note(self, reason: str) -> None:
        self._notes[reason] = None

    def build(self, data: Arguments) -> pm.Model:
        """An ordinary build. It may last only until the next, as a factory may reuse one model."""
        return as_plain_model(self.stated(data))

    def stated(self, data: Arguments) -> Any:
        """The model as the factory gives it, which may be Bambi's."""
        return stated_by(lambda: self._factory(**lent(self._settings), **copied(data)))

    def _symbolic_build(self, data: Arguments) -> pm.Model:
        return as_plain_model(stated_by(lambda: self._factory(**lent(self._settings), **data)))

    def match(self, data: Arguments, examples: Examples) -> Match:
        if self._first_route == Route.SYMBOLIC and (found := self._match_symbolic(data, examples)):
            return found
        if self._first_route <= Route.REBUILT and (found := self._match_rebuilt(data, examples)):
            return found
        return self._as_built(self.build(data))

    def match_once(self, data: Arguments) -> Match:
        """The same for a lone data set. Unless it is large, compiling takes longer than fitting."""
        model, size = self.build(data), sum(np.size(value) for value in data.values())
        # Uncompiled, a gradient takes two passes over the data for each parameter.
        is_large = size > _LARGEST_UNCOMPILED or size * sum(parameter_lengths(model)) > _LARGEST_GRADIENT
        # Symbolic data would leave all that the factory does with them to be compiled too.
        if is_large and self._first_route <= Route.REBUILT:
            if found := self._match_rebuilt(data, Examples([data], self.stated)):
                found.template.is_for_one = True
            return found or self._as_built(self.build(data))
        return self._as_built(model)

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
                    model = with_spare_gaps(self.build(datasets[index]), template.rooms)
                except Exception:  # the symbolic call skipped whatever the factory does with numbers
                    return False
                try:
                    if not agrees(template, values[index], model, seed=index):
                        return False
                except IndexError, AssertionError:  # for which our programs give NaN, and fail that fit
                    continue
        return True

    def _match_symbolic(self, data: Arguments, examples: Examples) -> Match | None:
        for padded in (examples.varying, ()) if examples.varying else ((),):
            if examples.varying and not padded and examples.survey.is_padded:
                return None  # a build for each data set costs less than a template for each length
            if (slots := as_slots(data, padded)) is None:
                self._why_rebuilt = _NOT_NUMBERS
                return None
            backend = _backend_for_each_length(examples) if examples.varying and not padded else "jax"
            key = slots.key, backend
            if key not in self._symbolic:
                with compiling():
                    self._symbolic[key] = self._try_symbolic(data, slots, examples, padded, backend)
            if template := self._symbolic[key]:
                values = _symbolic_values(template, data, slots)
                return None if values is None else Match(template, values)
        return None

    def _try_symbolic(
        self, data: Arguments, slots: Slots, examples: Examples, padded: Collection[str], backend: Backend
    ) -> Template | None:
        try:
            with warnings.catch_warnings(action="ignore"):
                template = symbolic_template(self._symbolic_build, copied(data), slots, backend)
        except Exception as error:  # the factory is the user's code, and may need numbers in any way
            self._why_rebuilt = f"{_REBUILT} it needs the numbers ({_where(error)}). {_USE_TENSORS}"
            return None
        pairs = [(other, as_slots(other, padded)) for other in examples.datasets]
        same = [(other, own) for other, own in pairs if own and own.key == slots.key] or [(data, slots)]
        found = [(other, _symbolic_values(template, other, own)) for other, own in same]
        alike = [(other, values) for other, values in found if values is not None]
        if len(alike) < len(same):
            self._why_rebuilt = _LABELS_VARY
            return None
        if not self._passes_on(template, alike):
            self._why_rebuilt = (
                f"{_REBUILT} symbolic data gave another model, which a NumPy function of the data can do. "
                f"{_USE_TENSORS}"
            )
            return None
        if examples.varying and not padded:
            self._why_rebuilt = ""
            self._note(_EACH_SIZE if examples.survey.parameters_vary else _EACH_LENGTH)
        return template

    def _passes_on(self, template: Template, alike: Sequence[tuple[Arguments, Data]]) -> bool:
        """The pilot decides wherever it can, so that a choice does not hang on which replicate is first."""
        return self._passes(template, *zip(*alike, strict=True))

    def _match_rebuilt(self, data: Arguments, examples: Examples) -> Match | None:
        survey, stated = examples.survey, self.stated(data)
        if is_bambi(stated):
            self._why_rebuilt = _BAMBI
        if survey.parameters_vary and not survey.is_changeable:
            self._note(_EACH_SIZE)
        backend: Backend = "python" if survey.is_changeable else "jax"
        parts = survey.shortcut.parts(stated) if survey.shortcut and is_bambi(stated) else None
        gaps = {}
        if parts is None:
            model = as_plain_model(stated)
            gaps = {name: count for name, count in gap_counts(model).items() if name in survey.rooms}
            model = with_spare_gaps(model, survey.rooms)
            parts = examples.padded_parts(model, data) if survey.is_padded else ModelParts(model, ())
        template = self._rebuilt_template(data, parts, examples, backend)
        if not template and parts.lengths:
            self._note(_EACH_LENGTH)
            parts = ModelParts(with_spare_gaps(self.build(data), survey.rooms), ())
            template = self._rebuilt_template(data, parts, examples, _backend_for_each_length(examples))
        if survey.is_changeable or not template:
            self._note(_CHANGEABLE)
        return Match(template, parts.values, parts.labels, tuple(gaps.items())) if template else None

    def _rebuilt_template(
        self, data: Arguments, parts: ModelParts, examples: Examples, backend: Backend
    ) -> Template | None:
        key = parts.key, backend
        if key not in self._rebuilt:
            if len(self._rebuilt) >= _MOST_TEMPLATES:
                del self._rebuilt[next(iter(self._rebuilt))]
            with compiling():
                self._rebuilt[key] = self._try_rebuilt(data, parts, examples, backend)
        return self._rebuilt[key]

    def _try_rebuilt(
        self, data: Arguments, parts: ModelParts, examples: Examples, backend: Backend
    ) -> Template | None:
        try:
            template = parts.template(backend)
            template.rooms = examples.survey.rooms
            if parts.lengths and not template.has_fixed_shapes:
                return None
            alike = [(other, own.values) for other, own in examples.survey.parts if own.key == parts.key]
            return template if self._passes_on(template, alike or [(data, parts.values)]) else None
        except TypeError, ValueError, NotImplementedError, MissingInputError:
            return None  # PyMC needed one of the constants as such, or the model reads its own density

    def _as_built(self, model: pm.Model) -> Match:
        with compiling():
            graph = ModelGraph(model)
            template = Template(graph, "python")
            if not agrees(template, [], model):
                template = Template(graph, "unrewritten")
        return Match(template, [], vector_labels(model))
