"""What a run returns: its scores, its record, and the means to replay any replicate."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from misspec.analysis.performance.estimand import Estimand
from misspec.analysis.performance.scores import Scores
from misspec.analysis.performance.table import LEFT_OUT
from misspec.analysis.report.document import Report, Reportable, Section
from misspec.analysis.report.study import study_report
from misspec.analysis.tables import Table, write_csv
from misspec.errors import InputError, check_choice
from misspec.studies.diagnostics.pseudo_true import pseudo_true_table
from misspec.studies.methods.single import datatree_of, sample_of
from misspec.studies.run.ledger import Ledger
from misspec.studies.run.runner import Engine, Task
from misspec.studies.run.store import Store
from misspec.studies.scenarios import label_of, label_table
from misspec.studies.scoring import Rule

_SHOWN_ROWS = 60


def _estimand(label: str, record: dict[str, Any]) -> Estimand:
    name, _, inside = label.partition("[")
    name, *coords = record.get("estimands", {}).get(label) or [name, *filter(None, inside[:-1].split(", "))]
    return Estimand(name, tuple(coords))


@dataclass(repr=False, eq=False)
class Result(Scores, Reportable):
    record: dict[str, Any]
    """The design, the seed and the library versions."""
    timings: pd.DataFrame
    """Seconds spent on each method in each scenario, without compilation."""
    notes: list[str]
    complete: bool = True
    _engine: Engine | None = None
    _commentary: Callable[["Result"], Sequence[Section]] | None = None
    _store: Store | None = None
    _pseudo_true: pd.DataFrame | None = field(default=None, init=False)

    @classmethod
    def of(
        cls, estimates: pd.DataFrame, record: dict[str, Any], ledger: Ledger, complete: bool, *live: Any
    ) -> "Result":
        notes = list(ledger.notes) + (
            [] if complete else ["The run was interrupted, and these are the replicates that it finished."]
        )
        names = list(next(iter(record["scenarios"].values())))
        elements = {label: _estimand(label, record) for label in estimates["estimand"].unique()}
        timings = ledger.timings()
        return cls(estimates, names, record["level"], elements, [], record, timings, notes, complete, *live)

    def __getstate__(self) -> dict[str, Any]:
        # Compiled code does not pickle, so a copy is like a result loaded from its folder.
        return {k: v for k, v in vars(self).items() if k != "sections"} | {
            "_engine": None,
            "_commentary": None,
        }

    def _live(self, wish: str) -> Engine:
        if self._engine is None:
            raise InputError(
                f"To {wish}, the study's code is needed. Run the study again with the same `out`: it refits "
                "nothing."
            )
        return self._engine

    def _scenario_index(self, values: dict[str, Any]) -> int:
        labels = label_table(list(self.record["scenarios"].values()))
        chosen = self.select(labels, **{name: label_of(name, value) for name, value in values.items()})
        if len(chosen) > 1:
            raise InputError(
                f"{len(chosen)} scenarios match. Name a value for each of: {', '.join(self.varying)}."
            )
        return int(chosen.index[0]) if len(chosen) else 0

    def replay(self, replicate: int, method: str | None = None, **scenario: Any) -> xr.DataTree:
        """One fit as an ArviZ object, with its data.

        Its group `estimates` repeats the fit's rows, recomputed.
        """
        engine, index = self._live("replay a replicate"), self._scenario_index(scenario)
        method = method or (self.methods[0] if len(self.methods) == 1 else None)
        check_choice("method", method, engine.methods)
        batch = engine.cell(index).batch([replicate])
        if not len(batch):
            raise InputError(f"Replicate {replicate} was dropped: {batch.dropped[replicate]}.")
        tree = datatree_of(sample_of(engine.methods[str(method)], batch), batch)
        finished = engine.run(Task(index, np.array([replicate]), (str(method),)))
        rows = finished.table.drop_columns(["scenario", "replicate", "method"]).to_pydict()
        tree["estimates"] = xr.Dataset({name: ("estimand", values) for name, values in rows.items()})
        return tree

    def densities(
        self, estimand: str | None, replicate: int | None = None, **scenario: Any
    ) -> tuple[str, dict[str, Any]]:
        """For `plots.posteriors`: each method's posterior for one data set of each chosen scenario."""
        engine, estimand = self._live("draw posteriors"), estimand or self.main_estimands[0]
        check_choice("estimand", estimand, self.estimands)
        chosen, found = self.select(self.scenarios, **scenario)[:12], {}
        titles = self.scenario_texts(
            chosen, [name for name in self.varying if len(chosen) == 1 or chosen[name].nunique() > 1]
        )
        for title, values in zip(titles, chosen.to_dict("index").values(), strict=True):
            found[title] = engine.densities(self._scenario_index(values), replicate, estimand)
        return estimand, found

    def data(self, replicate: int, **scenario: Any) -> dict[str, Any] | None:
        """The data of one replicate, or None if it was dropped."""
        batch = self._live("regenerate data").cell(self._scenario_index(scenario)).batch([replicate])
        return batch.data[0] if len(batch) else None

    def pseudo_true(self, datasets: int = 4000) -> pd.DataFrame:
        """The values that each model converges to in each scenario, with their numerical `error`.

        They maximise the log-likelihood pooled over `datasets` simulated data sets. The latest table is
        the one that `performance(against="pseudo-truth")` uses.
        """
        self._pseudo_true = pseudo_true_table(self._live("compute pseudo-true values"), datasets)
        if self._store:
            self._store.put_table(
                "pseudo_true", pa.Table.from_pandas(self._pseudo_true, preserve_index=False)
            )
        return self._pseudo_true.copy()

    def _against(self, target: str) -> pd.DataFrame:
        check_choice("target", target, ["truth", "pseudo-truth"])
        if target == "truth":
            return self.estimates
        values = self.pseudo_true() if self._pseudo_true is None else self._pseudo_true
        keys = [*self.scenario_names, "method", "estimand"]
        return self.estimates.drop(columns="truth").merge(values[keys].assign(truth=values["value"]), on=keys)

    @cached_property
    def sections(self) -> list[Section]:
        """What the study has to say about itself, if anything."""
        return list(self._commentary(self)) if self._commentary and self.complete else []

    @property
    def heading(self) -> list[str]:
        totals = self.status_counts().drop(columns="method").sum()
        counts = ", ".join(f"{int(totals[status]):,} {status}" for status in ("ok", *LEFT_OUT))
        lines = [f"{self.record['title']}: {int(totals['fits']):,} fits ({counts})."]
        commonest = self.fits.loc[self.fits["status"] != "ok", ["status", "reason"]].value_counts()[:3]
        lines += [f"{count:,} {status}: {reason}." for (status, reason), count in commonest.items()]
        return [*lines, *self.notes]

    def _main_table(self) -> Table:
        table = self.table()
        if len(table.frame) > _SHOWN_ROWS:
            table = Table(
                table.frame[:_SHOWN_ROWS],
                f"{table.caption} First {_SHOWN_ROWS} of {len(table.frame):,} rows.",
            )
        return table

    def _display(self) -> Section:
        main = self.sections[0] if self.sections else Section("", tables=[self._main_table()])
        return Section("", main.findings, self.heading, tables=main.tables)

    def _report(self) -> Report:
        rules = [Rule(**rule).describe(name) for name, rule in self.record["decisions"].items()]
        replay = self.replay if self._engine else None
        return study_report(self, self.record, self.heading, rules, self.sections, replay)

    def _write_tables(self, folder: Path) -> None:
        self.estimates.to_parquet(folder / "estimates.parquet", index=False)
        write_csv(self.performance(), folder / "performance.csv")


def load(folder: str | os.PathLike[str]) -> Result:
    """Everything stored in a folder by `run(out=folder)`. It needs none of the study's code."""
    store = Store(folder)
    record = store.record()
    ledger = Ledger(record["scenarios"], list(record["methods"]))
    for table, about in store.batches():
        ledger.add(table, about)
    result = Result.of(ledger.estimates(release=True), record, ledger, True)
    if (stored := store.get_table("pseudo_true")) is not None:
        result._pseudo_true = stored.to_pandas()
    return result
