"""Finds, for each data set, the template that is the same model as the factory would build."""

import warnings
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm

from misspec.analysis.tables import label
from misspec.errors import describe
from misspec.inference.arguments import copied
from misspec.inference.compiler.clock import compiling
from misspec.inference.compiler.graph import ModelGraph, variable_names
from misspec.inference.compiler.programs import Data
from misspec.inference.compiler.rebuilt import Anatomy
from misspec.inference.compiler.slots import Slots, as_slots
from misspec.inference.compiler.symbolic import symbolic_template
from misspec.inference.compiler.template import Template
from misspec.models.math.numeric import evaluate

type Arguments = Mapping[str, Any]
type Match = tuple[Template, tuple[tuple[str, tuple[str, ...]], ...]]
"""A template, and the labels of its vectors if they may differ from one data set to the next."""

_CHECKED_DATASETS = 3
_LARGEST_UNCOMPILED = 20_000
_MOST_TEMPLATES = 200
_MOST_SHAPES = 3  # with more lengths than this in a pilot, compiling for each would not pay


def _agrees(template: Template, data: Data, model: pm.Model) -> bool:
    """Whether a filled template has the log density and the variables of an ordinary build."""
    template.fill(data)
    graph, ordinary = template.graph, ModelGraph(model)
    if variable_names(model) != variable_names(graph.model) or ordinary.shapes != graph.shapes:
        return False
    jitter = np.random.default_rng(0).normal(size=(3, graph.dimension)) * [[0.01], [0.1], [1]]
    with np.errstate(all="ignore"):
        return all(
            np.shape(ours) == np.shape(theirs)
            and np.allclose(ours, theirs, rtol=1e-9, atol=1e-9, equal_nan=True)
            for point in evaluate([ordinary.start])[0] + (np.abs(jitter) if graph.discrete else jitter)
            for ours, theirs in zip(graph.everything(point), ordinary.everything(point), strict=True)
        )


def _vector_labels(model: pm.Model) -> tuple[tuple[str, tuple[str, ...]], ...]:
    """Coordinates that come from the data, as with `pd.factorize`, may be in any order."""
    dims = {name: model.named_vars_to_dims.get(name, ()) for name in variable_names(model)}
    coords = {name: model.coords.get(own[0]) for name, own in dims.items() if len(own) == 1}
    return tuple((name, tuple(map(label, values))) for name, values in coords.items() if values is not None)


class Examples:
    """A scenario's pilot, as a factory sees it."""

    def __init__(self, datasets: Sequence[Arguments]) -> None:
        self.datasets = datasets
        self.changeable: bool | None = None  # whether the rebuilt graph takes many forms, once that is known
        lengths = [
            {
                name: len(value)
                for name, value in data.items()
                if hasattr(value, "__len__") and getattr(value, "ndim", None) != 0
            }
            for data in datasets
        ]
        ragged = len({tuple(own.items()) for own in lengths}) > _MOST_SHAPES
        self.varying: Collection[str] = (
            {n for own in lengths for n in own if own[n] != lengths[0].get(n)} if ragged else ()
        )


class CompiledFactory:
    """A factory's templates. Symbolic data are tried first, then a rebuild for each data set."""

    def __init__(self, factory: Callable[..., pm.Model], settings: Arguments) -> None:
        self._factory, self._settings = factory, settings
        self._symbolic: dict[Hashable, Template | None] = {}
        self._rebuilt: dict[Hashable, Template | None] = {}
        self._notes: dict[str, None] = {}

    @property
    def notes(self) -> list[str]:
        """Why this factory runs slower than it might."""
        templates = [t for t in (*self._symbolic.values(), *self._rebuilt.values()) if t]
        return list(self._notes | {note: None for template in templates for note in template.notes})

    def build(self, data: Arguments) -> pm.Model:
        model = self._factory(**self._settings, **copied(data))
        if not isinstance(model, pm.Model):
            raise TypeError(f"the factory returned {type(model).__name__}, not a PyMC model")
        return model

    def match(self, data: Arguments, examples: Examples) -> tuple[Match, Data]:
        """The template for a data set, and the values of its slots."""
        for padded in (examples.varying, ()) if examples.varying else ((),):
            if (slots := as_slots(data, padded)) is None:
                self._notes[
                    "it is rebuilt for each data set, as the data are not all numbers without gaps"
                ] = None
                break
            key = slots.key, bool(examples.varying)
            if key not in self._symbolic:
                with compiling():
                    self._symbolic[key] = self._try_symbolic(data, slots, examples, padded)
            if template := self._symbolic[key]:
                return (template, ()), slots.arrays
        model = self.build(data)
        template, values = self._match_rebuilt(model, examples)
        return (template, _vector_labels(model)), values

    def match_once(self, data: Arguments) -> tuple[Match, Data]:
        """The same for a data set that has no replicates.

        Unless it is large, compiling takes longer than fitting.
        """
        if sum(np.size(value) for value in data.values()) > _LARGEST_UNCOMPILED:
            return self.match(data, Examples([data]))
        return (Template(self.build(data), [], "python"), ()), []

    def _try_symbolic(
        self, data: Arguments, slots: Slots, examples: Examples, padded: Collection[str]
    ) -> Template | None:
        unpadded = examples.varying and not padded
        try:
            with warnings.catch_warnings(action="ignore"):
                template = symbolic_template(self.build, slots, "python" if unpadded else "jax")
        except Exception as error:  # the factory is the user's code, and may need numbers in any way
            if not padded:
                self._notes[
                    f"it is rebuilt for each data set, as it needs the numbers ({describe(error)[:120]})"
                ] = None
            return None
        pairs = [(other, as_slots(other, padded)) for other in examples.datasets]
        alike = [(other, own.arrays) for other, own in pairs if own and own.key == slots.key]
        # The pilot decides wherever it can, so that the choice does not hang on which replicate came first.
        for example, arrays in alike[:_CHECKED_DATASETS] or [(data, slots.arrays)]:
            if not _agrees(template, arrays, self.build(example)):
                self._notes["it is rebuilt for each data set, as symbolic data gave another model"] = None
                return None
        if unpadded:
            self._notes["it is prepared anew for each length of the data"] = None
        return template

    def _match_rebuilt(self, model: pm.Model, examples: Examples) -> tuple[Template, Data]:
        anatomy = Anatomy(model)
        if examples.changeable is None:
            examples.changeable = (
                len({structure for structure in map(self._structure, examples.datasets) if structure})
                > _MOST_SHAPES
            )
        key = anatomy.structure, examples.changeable
        if key not in self._rebuilt:
            if len(self._rebuilt) >= _MOST_TEMPLATES:
                del self._rebuilt[next(iter(self._rebuilt))]
            with compiling():
                try:
                    template = anatomy.template("python" if examples.changeable else "jax")
                    self._rebuilt[key] = template if _agrees(template, anatomy.data, model) else None
                except Exception:  # a model that cannot be taken apart is still fitted as it is
                    self._rebuilt[key] = None
        found = self._rebuilt[key]
        if examples.changeable or not found:
            self._notes[
                "its graph changes with the data, and is prepared anew for each form that it takes"
            ] = None
        return (found, anatomy.data) if found else (Template(model, [], "python"), [])

    def _structure(self, data: Arguments) -> Hashable:
        try:
            return Anatomy(self.build(data)).structure
        except Exception:  # that replicate's own fit will report it
            return None
