"""Declaring a study, and running it."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from numbers import Integral
from typing import Any

import numpy as np
import psutil

from misspec.analysis.performance.measures import MEASURES
from misspec.analysis.performance.table import LEFT_OUT, performance
from misspec.analysis.posterior.sets import IntervalKind
from misspec.analysis.report.document import Section, versions
from misspec.errors import InputError, check_choice, listing
from misspec.inference.arguments import Wants
from misspec.progress import progress_bar
from misspec.studies.estimands import Inspection
from misspec.studies.methods.method import as_estimator
from misspec.studies.methods.protocol import Estimator, source_digest, summary_line
from misspec.studies.result import Result
from misspec.studies.run.batches import Cell, Memory, digest
from misspec.studies.run.ledger import Ledger
from misspec.studies.run.rows import FIXED_COLUMNS, KEY_COLUMNS, OPTIONAL_COLUMNS
from misspec.studies.run.runner import Engine, Finished
from misspec.studies.run.schedule import Schedule, fits_in
from misspec.studies.run.store import Store
from misspec.studies.run.workers import Crew
from misspec.studies.scenarios import Scenarios, expand, revive
from misspec.studies.scoring import Design, Rule

RESERVED_NAMES = (
    *KEY_COLUMNS,
    *FIXED_COLUMNS,
    *OPTIONAL_COLUMNS,
    *(
        "measure",
        "value",
        "mcse",
        "replicates",
        "point",
        "against",
        "subgroup",
        "comparator",
        "seconds",
        "fits",
    ),
    *LEFT_OUT,
)
MOST_DATA_BYTES = 10**9
_ROW_BYTES = 400  # of the table of estimates, at the peak of putting it together
_BATCH_BYTES = 2**26
_FIRST_STAGE = 100


def _check_count(what: str, value: Any, least: int, most: int) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or not least <= int(value) <= most:
        raise InputError(f"{what} must be a whole number from {least} to {most:,}, not {value!r}.")


def _check_memory(rows: int) -> None:
    needed, available = rows * _ROW_BYTES, psutil.virtual_memory().total
    if needed > available:
        raise InputError(
            f"The results would have {rows:,} rows and need about {needed / 1e9:,.0f} GB, and this machine "
            f"has {available / 1e9:,.0f} GB. Ask for fewer replicates, scenarios or estimands."
        )


class Study:
    """A generator, some methods, and the scenarios in which to compare them.

    `generate(rng, **scenario)` returns two dicts: the data, and the true values. Each method takes the data
    and scenario values that it names. `nulls` and `decisions` are keyed by estimand. `ranks` adds each
    truth's place in its posterior. `commentary` turns a result into sections of its own for the report, the
    first of which is also printed.
    """

    def __init__(
        self,
        generate: Callable[..., Any],
        methods: Mapping[str, Estimator | Callable[..., Any]],
        scenarios: Scenarios = None,
        *,
        level: float = 0.95,
        interval: IntervalKind = "hpd",
        nulls: Mapping[str, float] | None = None,
        decisions: Mapping[str, Rule] | None = None,
        ranks: bool = False,
        title: str = "Simulation study",
        aims: str = "",
        commentary: Callable[[Result], Sequence[Section]] | None = None,
    ) -> None:
        if not callable(generate):
            raise InputError("The first argument of a study is its generator, a function of (rng, ...).")
        if not (isinstance(methods, Mapping) and methods and all(isinstance(name, str) for name in methods)):
            raise InputError(
                "Methods are a dict of at least one name and its factory, such as {'normal': factory}."
            )
        self.generate, self.title, self.aims, self.commentary = generate, title, aims, commentary
        self.methods = {name: as_estimator(method) for name, method in methods.items()}
        self.scenarios = expand(scenarios, RESERVED_NAMES)
        self.design = Design(
            level, interval, {k: float(v) for k, v in (nulls or {}).items()}, dict(decisions or {}), ranks
        )
        Wants(generate, skip=1).check("The generator", {"the scenario": self.scenarios[0].values})

    def __repr__(self) -> str:
        return f"<{self.title}: {len(self.scenarios)} scenarios; methods {listing(self.methods)}>"

    def _check_names_are_used(self, taken: set[str]) -> None:
        """A misspelt name would leave the generator's default in force, without a sign."""
        wants = Wants(self.generate, skip=1)
        names = list(self.scenarios[0].values)
        used = [name for name in names if name in taken or name in wants.pick(self.scenarios[0].values)]
        distinct = len({repr([s.labels[name] for name in used]) for s in self.scenarios}) == len(
            self.scenarios
        )
        for name in names:
            is_caption = distinct and all(isinstance(s.values[name], str) for s in self.scenarios)
            if name not in used and not is_caption:
                raise InputError(
                    f"Nothing takes the scenario's {name!r}. The generator takes {listing(wants.names)}."
                )

    def _prepare(self, seed: int, store: Store | None) -> tuple[Engine, dict[str, Any], list[int]]:
        """The engine, the record of the run, and each scenario's largest batch."""
        engine = Engine(self.generate, self.methods, self.scenarios, self.design, seed)
        inspection, largest = Inspection(self.methods, self.design), []
        prints = {"the generator": {"source": source_digest(self.generate)}}
        prints |= {f"method {name!r}": {"source": method.source()} for name, method in self.methods.items()}

        def fingerprint(cell: Cell) -> None:
            prints["the generator"][cell.scenario.key] = digest(cell.pilot.data, cell.pilot.truths)
            for name, method in self.methods.items():
                prints[f"method {name!r}"][cell.scenario.key] = method.behaviour(cell)

        if store:  # with no scenario in common, a change can only show in one of the folder's own
            for part in prints:
                if earlier := revive(store.scenarios_of(part), self.scenarios):
                    fingerprint(Cell(self.generate, earlier, seed, self.design, Memory()))
        for index in range(len(self.scenarios)):
            cell = engine.cell(index)
            if (size := cell.pilot.bytes_each) > MOST_DATA_BYTES:
                raise InputError(
                    f"A data set has {size / 1e9:.1f} GB, and the limit is {MOST_DATA_BYTES / 1e9:g} GB."
                )
            inspection.look_at(cell)
            largest.append(int(np.clip(_BATCH_BYTES // max(size, 1), 1, 64 if engine.shares_fits else 4096)))
            if store:
                fingerprint(cell)
        engine.layouts = inspection.layouts()
        self._check_names_are_used(inspection.taken)
        record = {
            "title": self.title,
            "aims": self.aims,
            "generator": summary_line(self.generate),
            "seed": seed,
            "level": self.design.level,
            "interval": self.design.interval,
            "ranks": self.design.ranks,
            "nulls": dict(self.design.nulls),
            "decisions": {name: asdict(rule) for name, rule in self.design.decisions.items()},
            "methods": {name: method.describe() for name, method in self.methods.items()},
            "scenarios": {scenario.key: dict(scenario.labels) for scenario in self.scenarios},
            "estimands": {
                element.label: [element.name, *element.coords]
                for layout in engine.layouts.values()
                for target in layout
                for element in target.elements
            },
            "versions": versions(),
            "fingerprints": prints,
        }
        return engine, record, largest

    def run(
        self,
        replicates: int = 1000,
        seed: int = 0,
        *,
        workers: int | None = None,
        out: str | os.PathLike[str] | None = None,
        executor: Any = None,
        mcse: Mapping[str, float] | None = None,
        progress: bool = True,
    ) -> Result:
        """Fit every method to `replicates` data sets of every scenario. Ctrl-C returns what is done.

        `out` is a folder that keeps finished batches, and from which a later run resumes. `workers` is a
        number of processes, and `executor` a Dask client. With `mcse`, such as {"coverage": 0.005}, each
        scenario stops once all its estimands reach that Monte Carlo SE, and `replicates` is the most it runs.
        """
        _check_count("replicates", replicates, 1, 2**62)
        _check_count("The seed", seed, 0, 2**64 - 1)
        if workers is not None:
            _check_count("workers", workers, 1, 1024)
        for measure, target in (mcse or {}).items():
            check_choice("measure", measure, MEASURES)
            if not (isinstance(target, float | int) and target > 0):
                raise InputError(f"The Monte Carlo SE to reach for {measure} must be above 0.")
        _check_memory(replicates * len(self.scenarios) * len(self.methods))
        store = None if out is None else Store(out)
        engine, record, largest = self._prepare(int(seed), store)
        _check_memory(replicates * sum(len(e.labels) for layout in engine.layouts.values() for e in layout))
        ledger = Ledger(record["scenarios"], list(self.methods))
        wanted, complete = [min(replicates, _FIRST_STAGE) if mcse else replicates] * len(self.scenarios), True
        with ExitStack() as stack:
            crew = stack.enter_context(Crew(engine, workers, executor))
            if store:
                stack.enter_context(store.locked())
                store.begin(record)
                for table, about in store.batches():
                    ledger.add(table, about)
            bar = stack.enter_context(progress_bar(0, progress))

            def keep(finished: Finished) -> None:
                about = {
                    "scenario": self.scenarios[finished.task.scenario].key,
                    "seconds": finished.seconds,
                    "notes": finished.notes,
                }
                if store:
                    store.add(finished.table, about)
                for note in finished.notes:
                    if progress and note not in ledger.notes:
                        bar.write(note, file=sys.stderr)
                ledger.add(finished.table, about)
                bar.update(fits_in(finished.task))

            try:
                while True:
                    schedule = Schedule(ledger.missing(wanted), largest)
                    bar.total = bar.n + schedule.fits_left
                    crew.run(schedule, keep)
                    enough = self._replicates_for(mcse, ledger, wanted, replicates) if mcse else wanted
                    if enough == wanted:
                        break
                    wanted = enough
            except KeyboardInterrupt:
                complete = False
        estimates = ledger.estimates(wanted, release=True)
        return Result.of(estimates, record, ledger, complete, engine, self.commentary, store)

    def _replicates_for(
        self, mcse: Mapping[str, float], ledger: Ledger, done: list[int], most: int
    ) -> list[int]:
        """How many replicates each scenario seems to need, going by the Monte Carlo SEs so far."""
        estimates = ledger.estimates(done)
        # Rows are in order of scenario, and each scenario starts again from replicate 0.
        scenario = np.cumsum(np.diff(estimates["replicate"], prepend=0) < 0)
        table = performance(estimates.assign(scenario=scenario), ["scenario"], list(mcse))
        shortfall = ((table["mcse"] / table["measure"].map(mcse)) ** 2).groupby(table["scenario"]).max()
        factors = shortfall.reindex(range(len(done))).fillna(0).clip(upper=10)
        return [min(most, int(n * f * 1.05) + 10) if f > 1 else n for n, f in zip(done, factors, strict=True)]
