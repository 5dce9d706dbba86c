"""Generating a scenario's data sets, each from (seed, scenario, replicate) alone."""

import hashlib
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from misspec.errors import describe
from misspec.inference.arguments import Wants, copied
from misspec.studies.scenarios import Scenario
from misspec.studies.scoring import Design

_PILOT_SIZE = 16
_PILOT_BYTES = 2**26
_PILOT_PATIENCE = (64, 1000)  # replicates to try once one has given data, and while none has


class Memory(dict[Hashable, Any]):
    def once[T](self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self:
            self[key] = make()
        return self[key]


def digest(*parts: Any) -> str:
    """A short fingerprint of nested data.

    Single precision hides the last bits, which differ between machines.
    """
    hashed = hashlib.sha256()

    def add(part: Any) -> None:
        if isinstance(part, pd.DataFrame):
            part = dict(part.items())
        if isinstance(part, Mapping):
            part = sorted(part.items(), key=lambda item: str(item[0]))
        if isinstance(part, tuple | list):
            for item in part:
                add(item)
        elif isinstance(part, bytes):
            hashed.update(part)
        elif (array := np.asarray(part)).dtype.kind in "fiub":
            with np.errstate(over="ignore"):
                hashed.update(array.astype(np.float32).tobytes())
        elif " at 0x" not in (text := str(array.tolist())):
            hashed.update(text.encode())

    add(parts)
    return hashed.hexdigest()[:16]


def _mixed(values: np.ndarray) -> np.ndarray:
    """The SplitMix64 finaliser: unrelated 63-bit seeds from consecutive numbers."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    return ((values ^ (values >> np.uint64(31))) >> np.uint64(1)).astype(np.int64)


@dataclass
class Batch:
    """The replicates that gave data, and in `dropped` the reason for each one that did not."""

    cell: "Cell"
    replicates: list[int] = field(default_factory=list)
    data: list[dict[str, Any]] = field(default_factory=list)
    truths: list[Mapping[str, Any]] = field(default_factory=list)
    dropped: dict[int, str] = field(default_factory=dict)
    shared: Memory = field(default_factory=Memory)
    """Fits that more than one method uses."""

    def __len__(self) -> int:
        return len(self.data)

    @cached_property
    def seeds(self) -> np.ndarray:
        """A seed for each data set's fits, apart from the stream that generated it."""
        base = np.random.SeedSequence(self.cell.entropy).generate_state(1, np.uint64)
        return _mixed(base + np.array(self.replicates, np.uint64) * np.uint64(0x9E3779B97F4A7C15))

    @property
    def bytes_each(self) -> int:
        return max(
            (sum(getattr(value, "nbytes", 8) for value in data.values()) for data in self.data), default=0
        )


class Cell:
    """One scenario of a run. `memory` lasts as long as the cell, and `run_memory` as long as the run."""

    is_real = False
    """Whether it holds one real data set, in place of replicates."""

    def __init__(
        self, generate: Callable[..., Any], scenario: Scenario, seed: int, design: Design, run_memory: Memory
    ) -> None:
        self.scenario, self.design, self.run_memory, self.memory = scenario, design, run_memory, Memory()
        words = (seed & 0xFFFFFFFF, seed >> 32, int(scenario.key[:8], 16), int(scenario.key[8:], 16))
        self.entropy = np.array(words, np.uint32)
        self._generate, self._settings = generate, Wants(generate, skip=1).pick(scenario.values)

    def batch(self, replicates: Iterable[int]) -> Batch:
        batch = Batch(self)
        for replicate in replicates:
            self._add(batch, int(replicate))
        return batch

    def _add(self, batch: Batch, replicate: int) -> None:
        rng = np.random.default_rng(np.random.SeedSequence(self.entropy, spawn_key=(replicate,)))
        try:
            output = self._generate(rng, **self._settings)
        except Exception as error:
            batch.dropped[replicate] = f"the generator raised {describe(error)}"
            return
        data, truths = output if isinstance(output, tuple | list) and len(output) == 2 else (output, None)
        if isinstance(data, pd.DataFrame):
            data = {name: column.to_numpy() for name, column in data.items()}
        if data is None:
            batch.dropped[replicate] = "the generator gave no data"
        elif not (isinstance(data, Mapping) and isinstance(truths, Mapping)):
            batch.dropped[replicate] = "the generator must return two dicts: the data and the true values"
        else:
            batch.replicates.append(replicate)
            batch.data.append(copied(data))
            batch.truths.append({n: v.copy() if isinstance(v, np.ndarray) else v for n, v in truths.items()})

    @cached_property
    def pilot(self) -> Batch:
        """The first replicates that give data, however many the run asks for."""
        batch = Batch(self)
        for replicate in range(_PILOT_PATIENCE[1]):
            self._add(batch, replicate)
            enough = len(batch) >= _PILOT_SIZE or (
                len(batch) > 1 and batch.bytes_each * len(batch) > _PILOT_BYTES
            )
            if enough or (len(batch) and replicate >= _PILOT_PATIENCE[0]):
                break
        return batch
