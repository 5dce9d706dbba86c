"""What the pilot's data sets show about a factory. Choices made on them hold for all the others."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pymc as pm

from misspec.inference.compiler.idioms.bambi_models import is_bambi
from misspec.inference.compiler.idioms.bambi_shortcut import Shortcut
from misspec.inference.compiler.idioms.gaps import gap_counts, with_spare_gaps
from misspec.inference.compiler.idioms.returned import as_plain_model
from misspec.inference.compiler.rebuilt import ModelParts, parameter_lengths, row_counts
from misspec.inference.compiler.slots import room_for

type Arguments = Mapping[str, Any]

_MOST_SHAPES = 3  # with more lengths than this in a pilot, compiling for each would not pay


def _lengths(data: Arguments) -> dict[str, int]:
    sized = {name: value for name, value in data.items() if hasattr(value, "__len__")}
    return {name: len(value) for name, value in sized.items() if getattr(value, "ndim", None) != 0}


@dataclass
class Survey:
    """How the ordinary builds differ from one another."""

    parts: Sequence[tuple[Arguments, ModelParts]]
    """Of each data set that has a model."""
    is_padded: bool
    """Whether they share more templates if the number of their rows is left open."""
    rooms: Mapping[str, int]
    """The least length of each imputed variable whose number of gaps varies."""
    parameters_vary: bool
    most_parameters: int
    """Roughly, and counting only those in vectors."""
    is_changeable: bool
    """Whether, beyond the number of their parameters, they take too many forms to compile each."""
    shortcut: Shortcut | None


class Examples:
    """The pilot's data sets, as a factory sees them, and what it `states` for one."""

    def __init__(self, datasets: Sequence[Arguments], states: Callable[[Arguments], Any]) -> None:
        self.datasets = datasets
        self._states = states
        lengths = [_lengths(data) for data in datasets]
        self.varying: Collection[str] = ()
        if len({tuple(own.items()) for own in lengths}) > _MOST_SHAPES:
            self.varying = {name for own in lengths for name in own if own[name] != lengths[0].get(name)}

    def padded_parts(self, model: pm.Model, data: Arguments) -> ModelParts:
        given = [length for name, length in _lengths(data).items() if name in self.varying]
        return ModelParts(model, row_counts(model, given))

    @cached_property
    def survey(self) -> Survey:
        first, gaps = self._survey({})
        counts = {name: {own.get(name, 0) for own in gaps} for name in set().union(*gaps)}
        rooms = {name: room_for(max(own) + 1) for name, own in counts.items() if len(own) > 1}
        return self._survey(rooms)[0] if rooms else first

    def _survey(self, rooms: Mapping[str, int]) -> tuple[Survey, Sequence[dict[str, int]]]:
        """With the number of gaps that each model imputes."""
        built = []
        for data in self.datasets:
            with suppress(Exception):  # that replicate's own fit will report it
                model = with_spare_gaps(as_plain_model(stated := self._states(data)), rooms)
                forms = ModelParts(model, ()), self.padded_parts(model, data)
                built.append((data, stated, parameter_lengths(model), gap_counts(model), *forms))
        datasets, specs, parameters, gaps, exact, padded = list(zip(*built, strict=True)) or [()] * 6
        is_padded = bool(rooms) or _forms(exact) > max(_forms(padded), _MOST_SHAPES)
        parts = padded if is_padded else exact
        survey = Survey(
            list(zip(datasets, parts, strict=True)),
            is_padded,
            rooms,
            parameters_vary=len(set(parameters)) > 1,
            most_parameters=max(map(sum, parameters), default=0),
            is_changeable=_forms(parts) - len(set(parameters)) >= _MOST_SHAPES,
            shortcut=Shortcut.learn([pair for pair in zip(specs, parts, strict=True) if is_bambi(pair[0])]),
        )
        return survey, gaps


def _forms(parts: Sequence[ModelParts]) -> int:
    return len({own.structure for own in parts})
