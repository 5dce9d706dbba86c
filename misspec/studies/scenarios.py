"""Scenarios: a grid or a list of rows, each with labels for tables and a key for its random numbers."""

import hashlib
import itertools
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from misspec.analysis.wording import label as as_text
from misspec.errors import InputError, listing

type Label = bool | int | float | str | None
type Scenarios = Mapping[str, Any] | Sequence[Mapping[str, Any]] | pd.DataFrame | None

MOST_SCENARIOS = 100_000


@dataclass(frozen=True)
class Scenario:
    values: Mapping[str, Any]
    labels: Mapping[str, Label]
    unseeded: tuple[str, ...] = ()
    """The names across whose values the random numbers are the same."""

    @cached_property
    def key(self) -> str:
        """The same for equal values, whatever their order, and whether 1 is written as 1 or 1.0."""
        canonical = {n: float(v) if isinstance(v, int | float) else v for n, v in self.labels.items()}
        return hashlib.sha256(json.dumps(canonical, sort_keys=True).encode()).hexdigest()[:16]

    def entropy(self, seed: int) -> np.ndarray:
        """All that the random numbers of its replicates depend on."""
        seeded = {name: label for name, label in self.labels.items() if name not in self.unseeded}
        key = Scenario({}, seeded).key if self.unseeded else self.key
        return np.array([seed & 0xFFFFFFFF, seed >> 32, int(key[:8], 16), int(key[8:], 16)], np.uint32)

    def fit_seeds(self, seed: int, replicates: np.ndarray) -> np.ndarray:
        """A seed for each replicate's fits, apart from the stream that generates its data."""
        base = np.random.SeedSequence(self.entropy(seed)).generate_state(1, np.uint64)
        values = base + replicates.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        # The SplitMix64 finaliser makes unrelated numbers of consecutive ones.
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
        return ((values ^ (values >> np.uint64(31))) >> np.uint64(1)).astype(np.int64)

    def __str__(self) -> str:
        return (
            ", ".join(f"{name} = {as_text(value)}" for name, value in self.labels.items()) or "the scenario"
        )


def label_of(name: str, value: Any) -> Label:
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, tuple | list | np.ndarray):
        return "(" + ", ".join(as_text(label_of(name, item)) for item in value) + ")"
    for attribute in ("label", "name", "__name__"):
        if isinstance(text := getattr(value, attribute, None), str) and text != "<lambda>":
            return text
    if " at 0x" in str(value):
        raise InputError(
            f"A value of scenario {name!r} has no name to show in tables. Give it a `label` attribute, "
            f"or list the values as {{label: value}}."
        )
    return str(value)


def _levels(name: str, values: Any) -> list[tuple[Label, Any]]:
    if isinstance(values, Mapping):
        return [(label_of(name, label), value) for label, value in values.items()]
    several = isinstance(values, Iterable) and not isinstance(values, str)
    plain = [v.item() if isinstance(v, np.generic) else v for v in (values if several else [values])]
    return [(label_of(name, value), value) for value in plain]


def _rows(scenarios: Scenarios) -> Iterable[dict[str, tuple[Label, Any]]]:
    if isinstance(scenarios, pd.DataFrame):
        scenarios = scenarios.to_dict("records")
    if scenarios is None or isinstance(scenarios, Mapping):
        grid = {name: _levels(name, values) for name, values in (scenarios or {}).items()}
        if (size := math.prod(map(len, grid.values()))) > MOST_SCENARIOS:
            raise InputError(f"The grid has {size:,} scenarios, and the limit is {MOST_SCENARIOS:,}.")
        return (dict(zip(grid, row, strict=True)) for row in itertools.product(*grid.values()))
    rows: list[Any] = list(scenarios) if isinstance(scenarios, Iterable) else [scenarios]
    if not all(isinstance(row, Mapping) and row.keys() == rows[0].keys() for row in rows):
        raise InputError("Scenarios are a dict of lists, or a list of dicts that all have the same names.")
    return ({name: _levels(name, [row[name]])[0] for name in rows[0]} for row in rows)


def expand(scenarios: Scenarios, reserved: Sequence[str]) -> list[Scenario]:
    """Every scenario, in order."""
    found: dict[str, Scenario] = {}
    for row in _rows(scenarios):
        scenario = Scenario(
            {n: value for n, (_, value) in row.items()}, {n: text for n, (text, _) in row.items()}
        )
        if found.setdefault(scenario.key, scenario) is not scenario:
            raise InputError(f"Two scenarios have the same labels: {scenario}.")
    if not found:
        raise InputError("There are no scenarios: a list of values is empty.")
    if clashes := [name for name in next(iter(found.values())).values if name in reserved]:
        raise InputError(
            f"A scenario cannot be named {listing(map(repr, clashes))}, which is a column of the results. "
            f"Any name will do except: {listing(reserved, 60)}."
        )
    return list(found.values())


def label_table(labels: Sequence[Mapping[str, Label]]) -> pd.DataFrame:
    """A row for each scenario. A column that mixes text with other values becomes text."""
    table = pd.DataFrame(list(labels))
    for name in table:
        if table[name].dtype == object:
            table[name] = [as_text(row[name]) for row in labels]
    return table


def revive(labels: Mapping[str, Label], current: Sequence[Scenario]) -> Scenario | None:
    """A stored scenario, if its labels are plain values or those of the current scenarios' objects."""
    known = {(name, s.labels[name]): value for s in current for name, value in s.values.items()}
    plain = {name for name, value in current[0].values.items() if value is current[0].labels[name]}
    if all(name in plain or (name, text) in known for name, text in labels.items()):
        values = {name: known.get((name, text), text) for name, text in labels.items()}
        return Scenario(values, labels, current[0].unseeded)
    return None
