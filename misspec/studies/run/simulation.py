"""Generating a scenario's data sets, each from (seed, scenario, replicate) alone."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from misspec.inference.arguments import Signature, copied, lent
from misspec.inference.batch import Batch, Context
from misspec.inference.isolation import attempt
from misspec.inference.posterior.outcomes import Failure
from misspec.studies.estimands import true_array
from misspec.studies.methods.fitting import PILOT_SIZE, as_data
from misspec.studies.scenarios import Scenario

RAISED = "the generator raised"
_PILOT_BYTES = 2**26
_PATIENCE_WITH_DATA = 64  # replicates to try for the pilot once one has given data
_PATIENCE = 1000


@dataclass
class Replicates:
    """By number: the data and true values of the replicates that gave any, and why the others did not."""

    data: dict[int, dict[str, Any]] = field(default_factory=dict)
    truths: dict[int, Mapping[str, Any]] = field(default_factory=dict)
    dropped: dict[int, Failure] = field(default_factory=dict)

    @property
    def bytes_each(self) -> int:
        return max(map(_bytes_in, self.data.values()), default=0)


def _bytes_in(value: Any) -> int:
    if isinstance(value, dict | list | tuple):
        return sum(map(_bytes_in, value.values() if isinstance(value, dict) else value))
    return getattr(value, "nbytes", 8 * getattr(value, "size", 1))


class Simulator:
    """One scenario of a run. It completes `context` with its settings, its pilot and the truths' shapes."""

    def __init__(self, generate: Callable[..., Any], scenario: Scenario, seed: int, context: Context) -> None:
        self.scenario = scenario
        self.context = context
        self._generate = generate
        self._settings = Signature(generate, skip=1).pick(scenario.values)
        self._seed = seed
        self._entropy = scenario.entropy(seed)
        self.pilot = self._pilot()
        self.truths = self._typical_truths()
        context.settings = scenario.values
        context.pilot = self.batch(self.pilot)
        context.shapes = {name: _shape(value) for name, value in self.truths.items()}

    def simulate(self, numbers: Iterable[int]) -> Replicates:
        replicates = Replicates()
        for number in numbers:
            self._add(replicates, int(number))
        return replicates

    def batch(self, replicates: Replicates) -> Batch:
        ids = np.array(list(replicates.data), np.int64)
        seeds = self.scenario.fit_seeds(self._seed, ids)
        return Batch(ids, list(replicates.data.values()), seeds, self.context)

    def _rng(self, number: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self._entropy, spawn_key=(number,)))

    def _call(self, rng: np.random.Generator, number: int) -> Any:
        return attempt(partial(self._generate, rng, **lent(self._settings)), number)

    def uses_rng(self, number: int) -> bool:
        rng = self._rng(number)
        self._call(rng, number)
        return rng.random() != self._rng(number).random()

    def _add(self, replicates: Replicates, number: int) -> None:
        output = self._call(self._rng(number), number)
        if isinstance(output, Failure):
            replicates.dropped[number] = Failure(output.ids, f"{RAISED} {output.reason}", output.traceback)
            return
        given, truths = output if isinstance(output, tuple | list) and len(output) == 2 else (output, None)
        data = as_data(given)
        if data is not None and isinstance(truths, Mapping):
            replicates.data[number] = data
            replicates.truths[number] = copied(truths)
        elif given is None:
            replicates.dropped[number] = Failure(np.array([number]), "the generator gave no data")
        else:
            reason = "the generator must return two dicts: the data and the true values"
            replicates.dropped[number] = Failure(np.array([number]), reason)

    def _pilot(self) -> Replicates:
        """The first replicates that give data, however many the run asks for."""
        pilot = Replicates()
        largest = 0
        for number in range(_PATIENCE):
            self._add(pilot, number)
            largest = max(largest, _bytes_in(pilot.data.get(number, ())))
            count = len(pilot.data)
            is_full = count >= PILOT_SIZE or (count > 1 and largest * count > _PILOT_BYTES)
            if is_full or (count and number >= _PATIENCE_WITH_DATA):
                break
        return pilot

    def _typical_truths(self) -> dict[str, Any]:
        """For each name, the pilot's first true value of the commonest shape."""
        found: dict[str, list[Any]] = {}
        for truths in self.pilot.truths.values():
            for name, value in truths.items():
                found.setdefault(name, []).append(value)
        return {name: _typical(values) for name, values in found.items()}


def _typical(values: list[Any]) -> Any:
    numbers = list(filter(_is_numbers, values))
    shapes = list(map(_shape, numbers))
    return numbers[shapes.index(max(shapes, key=shapes.count))] if numbers else values[0]


def _is_numbers(value: Any) -> bool:
    with suppress(TypeError, ValueError):
        return value is not None and true_array(value) is not None
    return False


def _shape(value: Any) -> tuple[int, ...]:
    return true_array(value).shape if _is_numbers(value) else ()
