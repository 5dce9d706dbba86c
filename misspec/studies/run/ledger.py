"""The batches finished so far, what is still to do, and the table that they add up to."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from misspec.studies.run.rows import FIXED_COLUMNS, KEY_COLUMNS, OPTIONAL_COLUMNS
from misspec.studies.run.runner import Task
from misspec.studies.scenarios import Label, label_table


def _places(column: pa.ChunkedArray, names: Sequence[str]) -> np.ndarray:
    """Each row's place among `names`, or -1."""
    return pc.index_in(column, value_set=pa.array(names, pa.string())).fill_null(-1).to_numpy()


def _series(column: pa.ChunkedArray, order: np.ndarray) -> pd.Series:
    if pa.types.is_dictionary(column.type):
        column = column.cast(pa.large_string()).fill_null("")
    return column.take(order).to_pandas(types_mapper={pa.bool_(): pd.BooleanDtype()}.get)


class Ledger:
    def __init__(self, scenarios: Mapping[str, Mapping[str, Label]], methods: Sequence[str]) -> None:
        self._scenarios, self._methods = scenarios, list(methods)
        self._tables: list[pa.Table] = []
        self._done: dict[tuple[str, str], list[np.ndarray]] = defaultdict(list)
        self._timings: dict[tuple[str, str], np.ndarray] = defaultdict(lambda: np.zeros(2))
        self.notes: dict[str, None] = {}

    def add(self, table: pa.Table, about: Mapping[str, Any]) -> None:
        """Count a batch. `about` has its `scenario`, each method's `seconds`, and any `notes`."""
        if about["scenario"] in self._scenarios:
            self._tables.append(table)
            replicates = table["replicate"].unique().to_numpy()
            for method, seconds in about["seconds"].items():
                self._done[about["scenario"], method].append(replicates)
                self._timings[about["scenario"], method] += (seconds, len(replicates))
            self.notes |= dict.fromkeys(about["notes"])

    def missing(self, replicates: Sequence[int]) -> Iterator[Task]:
        """For each scenario, the replicates that are wanted, grouped by the methods that they still lack."""
        for index, (key, count) in enumerate(zip(self._scenarios, replicates, strict=True)):
            lacking = np.ones((count, len(self._methods)), bool)
            for place, method in enumerate(self._methods):
                for done in self._done[key, method]:
                    lacking[done[done < count], place] = False
            starts = np.flatnonzero(np.r_[True, (lacking[1:] != lacking[:-1]).any(axis=1)])
            for run in np.split(np.arange(count), starts[1:]):
                if methods := tuple(
                    m for m, lacks in zip(self._methods, lacking[run[0]], strict=True) if lacks
                ):
                    yield Task(index, run, methods)

    def timings(self) -> pd.DataFrame:
        labels = dict(
            zip(
                self._scenarios,
                label_table(list(self._scenarios.values())).to_dict("index").values(),
                strict=False,
            )
        )
        return pd.DataFrame(
            labels.get(key, {}) | {"method": method, "seconds": seconds, "fits": int(fits)}
            for key in self._scenarios
            for method in self._methods
            if (key, method) in self._timings
            for seconds, fits in [self._timings[key, method]]
        )

    def estimates(self, replicates: Sequence[int] | None = None, release: bool = False) -> pd.DataFrame:
        """The rows in order of scenario, replicate and method. `release` frees the batches on the way."""
        labels = label_table(list(self._scenarios.values()))
        if not self._tables:
            return pd.DataFrame(columns=[*labels, *KEY_COLUMNS, *FIXED_COLUMNS])
        table = pa.concat_tables(self._tables, promote_options="default")
        if release:
            self._tables = []
        scenario, method = (
            _places(table["scenario"], list(self._scenarios)),
            _places(table["method"], self._methods),
        )
        replicate = table["replicate"].to_numpy()
        order = np.lexsort((method, replicate, scenario))
        wanted = (method >= 0) & (True if replicates is None else replicate < np.array(replicates)[scenario])
        order = order[wanted[order]]
        columns = {name: labels[name].take(scenario[order]).reset_index(drop=True) for name in labels}
        known = [*KEY_COLUMNS, *FIXED_COLUMNS, *OPTIONAL_COLUMNS]
        for name in [*known, *sorted(set(table.column_names) - {"scenario", *known})]:
            if name in table.column_names:
                series = _series(table[name], order)
                table = table.drop_columns(name)
                # An optional column may be there only for rows that this run did not ask for.
                if name in known[: -len(OPTIONAL_COLUMNS)] or not (series.isna() | (series == "")).all():
                    columns[name] = series
        return pd.DataFrame(columns, copy=False)
