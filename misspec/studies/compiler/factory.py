"""Finds, for each data set, the template that is the same model as the factory would build."""

import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm

from misspec.errors import describe
from misspec.models.numeric import evaluate
from misspec.studies.batches import copied
from misspec.studies.compiler.clock import compiling
from misspec.studies.compiler.graph import ModelGraph, variable_names
from misspec.studies.compiler.programs import Data
from misspec.studies.compiler.rebuilt import Anatomy
from misspec.studies.compiler.symbolic import symbolic_template
from misspec.studies.compiler.template import Template

type Arguments = Mapping[str, Any]

_CHECKED_DATASETS = 3
_LARGEST_UNCOMPILED = 20_000
_MOST_TEMPLATES = 200


def _as_arrays(data: Arguments) -> dict[str, np.ndarray] | None:
    """The data as arrays, or None if a tensor cannot stand in for them."""
    arrays = {}
    for name, value in data.items():
        if isinstance(value, np.ma.MaskedArray) or (
            isinstance(value, list | tuple) and not all(map(np.isscalar, value))
        ):
            return None
        array = arrays[name] = np.asarray(value)
        # PyMC turns a missing observation into a parameter, which makes it another model.
        if array.dtype.kind not in "fiub" or (array.dtype.kind == "f" and np.isnan(array).any()):
            return None
    return arrays


def _values_at(graph: ModelGraph, points: np.ndarray) -> list[np.ndarray]:
    names = variable_names(graph.model)
    return evaluate([graph.logp, *graph.variables(names)], {graph.point: points}, each_row=True)


def _agrees(template: Template, data: Data, model: pm.Model) -> bool:
    """Whether a filled template has the log density and the variables of an ordinary build."""
    template.fill(data)
    graph, ordinary = template.graph, ModelGraph(model)
    if variable_names(model) != variable_names(graph.model) or ordinary.shapes != graph.shapes:
        return False
    jitter = np.random.default_rng(0).normal(size=(3, graph.dimension)) * [[0.01], [0.1], [1]]
    points = evaluate([ordinary.start])[0] + (np.abs(jitter) if graph.discrete else jitter)
    return all(
        ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=1e-9, atol=1e-9, equal_nan=True)
        for ours, theirs in zip(_values_at(graph, points), _values_at(ordinary, points), strict=True)
    )


class CompiledFactory:
    """A factory's templates. Symbolic data are tried first, then a rebuild for each data set."""

    def __init__(self, factory: Callable[..., pm.Model], settings: Arguments) -> None:
        self._factory, self._settings = factory, settings
        self._symbolic: dict[Hashable, Template | None] = {}
        self._rebuilt: dict[Hashable, Template | None] = {}
        self._notes: list[str] = []

    @property
    def notes(self) -> list[str]:
        """Why this factory runs slower than it might."""
        templates = [t for t in (*self._symbolic.values(), *self._rebuilt.values()) if t]
        return list(dict.fromkeys(self._notes + [note for t in templates for note in t.notes]))

    def build(self, data: Arguments) -> pm.Model:
        model = self._factory(**self._settings, **copied(data))
        if not isinstance(model, pm.Model):
            raise TypeError(f"the factory returned {type(model).__name__}, not a PyMC model")
        return model

    def match(self, data: Arguments, pilot: Sequence[Arguments], ragged: bool) -> tuple[Template, Data]:
        """The template for a data set, and the values of its slots.

        `ragged` says that lengths vary between data sets, so that compiling for each would not pay.
        """
        if (arrays := _as_arrays(data)) is not None:
            for any_length in (True, False) if ragged else (False,):
                key = self._key(arrays, any_length)
                if key not in self._symbolic:
                    with compiling():
                        self._symbolic[key] = self._try_symbolic(data, pilot, any_length)
                if template := self._symbolic[key]:
                    return template, list(arrays.values())
        else:
            self._note("it is rebuilt for each data set, as the data are not all numbers without gaps")
        return self._match_rebuilt(self.build(data), ragged)

    def match_once(self, data: Arguments) -> tuple[Template, Data]:
        """The same for a data set that has no replicates. Unless it is large, compiling takes longer than fitting."""
        if sum(np.size(value) for value in data.values()) > _LARGEST_UNCOMPILED:
            return self.match(data, [data], ragged=False)
        return Template(self.build(data), [], "python"), []

    def _note(self, note: str) -> None:
        if note not in self._notes:
            self._notes.append(note)

    @staticmethod
    def _key(arrays: Mapping[str, np.ndarray], any_length: bool) -> Hashable:
        if any_length:
            return tuple((n, a.dtype, a.shape[1:], a.ndim and len(a) > 1) for n, a in arrays.items())
        return tuple([(name, array.dtype, array.shape) for name, array in arrays.items()])

    def _try_symbolic(self, data: Arguments, pilot: Sequence[Arguments], any_length: bool) -> Template | None:
        arrays = _as_arrays(data) or {}
        key = self._key(arrays, any_length)
        try:
            with warnings.catch_warnings(action="ignore"):
                template = symbolic_template(self.build, arrays, any_length)
        except Exception as error:  # the factory is the user's code, and may need numbers in any way
            if not any_length:
                self._note(
                    f"it is rebuilt for each data set, as it needs the numbers ({describe(error)[:120]})"
                )
            return None
        others = [d for d in pilot if d is not data and self._key(_as_arrays(d) or {}, any_length) == key]
        for example in [data, *others][:_CHECKED_DATASETS]:
            if not _agrees(template, list((_as_arrays(example) or {}).values()), self.build(example)):
                self._note("it is rebuilt for each data set, as symbolic data gave another model")
                return None
        if any_length:
            self._note("its data change length, so it runs on PyTensor's own back end")
        return template

    def _match_rebuilt(self, model: pm.Model, ragged: bool) -> tuple[Template, Data]:
        anatomy = Anatomy(model)
        key = anatomy.structure, ragged
        if key not in self._rebuilt:
            if len(self._rebuilt) >= _MOST_TEMPLATES:
                del self._rebuilt[next(iter(self._rebuilt))]
            with compiling():
                template = anatomy.template("python" if ragged else "jax")
                self._rebuilt[key] = template if _agrees(template, anatomy.data, model) else None
        if found := self._rebuilt[key]:
            return found, anatomy.data
        self._note("its graph is prepared anew for each data set")
        return Template(model, [], "python"), []
