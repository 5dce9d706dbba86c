"""The batches finished so far, what is still to do, and the table that they add up to."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from misspec.studies.run.rows import DATA_COLUMN, FIXED_COLUMNS, KEY_COLUMNS, OPTIONAL_COLUMNS, joined
from misspec.studies.run.runner import Task
from misspec.studies.scenarios import Label, label_table

type Scenarios = Mapping[str, Mapping[str, Label]]
"""Each scenario's labels, by its key."""


@dataclass
class Part:
    """One method's rows in one batch. `about` is the batch's record."""

    table: pa.Table
    about: Mapping[str, Any]
    seconds_each: float

    @property
    def replicates(self) -> np.ndarray:
        return self.table["replicate"].unique().to_numpy()

    def forget(self, replicates: np.ndarray) -> None:
        is_gone = np.isin(self.table["replicate"].to_numpy(), replicates)
        if is_gone.any():
            self.table = self.table.filter(~is_gone)


def _places(column: pa.ChunkedArray, names: Sequence[str]) -> np.ndarray:
    """Each row's place among `names`."""
    return pc.index_in(column, value_set=pa.array(names, pa.string())).to_numpy()


def _series(column: pa.ChunkedArray, order: np.ndarray) -> pd.Series:
    if pa.types.is_dictionary(column.type):
        column = column.cast(pa.large_string()).fill_null("")
    return column.take(order).to_pandas(types_mapper={pa.bool_(): pd.BooleanDtype()}.get)


def tasks_for(index: int, lacking: np.ndarray, methods: Sequence[str]) -> Iterator[Task]:
    """A scenario's work, from lacking[replicate, method]: a task for each set of methods."""
    starts = np.flatnonzero(np.r_[True, (lacking[1:] != lacking[:-1]).any(axis=1)])
    runs = defaultdict(list)
    for run in np.split(np.arange(len(lacking)), starts[1:]) if len(lacking) else ():
        runs[tuple(name for name, lacks in zip(methods, lacking[run[0]], strict=True) if lacks)].append(run)
    return (Task(index, np.concatenate(own), names) for names, own in runs.items() if names)


class FinishedBatches:
    def __init__(self) -> None:
        self.parts: dict[tuple[str, str], list[Part]] = defaultdict(list)
        """By the scenario's key and the method's name."""
        self._last: dict[tuple[str, str], int] = defaultdict(lambda: -1)

    def add(self, table: pa.Table, about: Mapping[str, Any]) -> None:
        """Count a batch, in place of any earlier rows for the same fits.

        `about` has its `scenario`, each method's `seconds`, and any `notes`.
        """
        for method, seconds in about["seconds"].items():
            key = about["scenario"], method
            own = table if len(about["seconds"]) == 1 else table.filter(pc.equal(table["method"], method))
            replicates = own["replicate"].unique().to_numpy()
            if replicates.min() <= self._last[key]:
                self.forget(key, replicates)
            self._last[key] = max(self._last[key], replicates.max())
            self.parts[key].append(Part(own, about, seconds / len(replicates)))

    def forget(self, key: tuple[str, str], replicates: np.ndarray) -> None:
        for part in self.parts[key]:
            part.forget(replicates)
        self.parts[key] = [part for part in self.parts[key] if len(part.table)]

    def replicates(self, key: tuple[str, str]) -> np.ndarray:
        return np.concatenate([np.empty(0, np.int64), *(part.replicates for part in self.parts[key])])

    def missing(self, wanted: Mapping[str, int], methods: Sequence[str]) -> Iterator[Task]:
        """The work that is left, given the number of replicates wanted of each scenario in turn."""
        for index, (scenario, count) in enumerate(wanted.items()):
            lacking = np.ones((count, len(methods)), bool)
            for place, method in enumerate(methods):
                done = self.replicates((scenario, method))
                lacking[done[done < count], place] = False
            yield from tasks_for(index, lacking, methods)

    def notes(self, scenarios: Scenarios, methods: Sequence[str]) -> list[str]:
        parts = (part for key in scenarios for method in methods for part in self.parts[key, method])
        return list(dict.fromkeys(note for part in parts for note in part.about["notes"]))

    def timings(self, scenarios: Scenarios, methods: Sequence[str]) -> pd.DataFrame:
        labels = label_table(list(scenarios.values())).to_dict("index")
        records = []
        for index, key in enumerate(scenarios):
            for method in methods:
                if parts := self.parts[key, method]:
                    counts = [len(part.replicates) for part in parts]
                    seconds = np.dot(counts, [part.seconds_each for part in parts])
                    records.append(
                        labels.get(index, {}) | {"method": method, "seconds": seconds, "fits": sum(counts)}
                    )
        return pd.DataFrame(records)

    def estimates(
        self,
        scenarios: Scenarios,
        methods: Sequence[str],
        wanted: Mapping[str, int] | None,
        release: bool = False,
    ) -> pd.DataFrame:
        """The rows in order of scenario, replicate and method. `release` frees the batches on the way."""
        labels = label_table(list(scenarios.values()))
        tables = [part.table for key in scenarios for method in methods for part in self.parts[key, method]]
        if not tables:
            return pd.DataFrame(columns=[*labels, *KEY_COLUMNS, *FIXED_COLUMNS])
        table = joined(tables)
        del tables
        if release:
            self.parts.clear()
        scenario = _places(table["scenario"], list(scenarios))
        replicate = table["replicate"].to_numpy()
        order = np.lexsort((_places(table["method"], methods), replicate, scenario))
        if wanted is not None:
            order = order[(replicate < np.array([wanted[key] for key in scenarios])[scenario])[order]]
        columns = {name: labels[name].take(scenario[order]).reset_index(drop=True) for name in labels}
        always = (*KEY_COLUMNS, *FIXED_COLUMNS)
        outputs = sorted(set(table.column_names) - {"scenario", DATA_COLUMN, *always, *OPTIONAL_COLUMNS})
        for name in [name for name in (*always, *OPTIONAL_COLUMNS, *outputs) if name in table.column_names]:
            series = _series(table[name], order)
            table = table.drop_columns(name)
            # Any other column may be there only for rows that this run did not ask for.
            if name in always or not (series.isna() | (series == "")).all():
                columns[name] = series
        return pd.DataFrame(columns, copy=False)
