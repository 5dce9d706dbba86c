"""One run of a study, from its preflight to its last batch."""

import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

import numpy as np
import psutil

from misspec.analysis.performance.table import performance
from misspec.errors import InputError
from misspec.inference.compiler.audit import WrongProgramError
from misspec.inference.compiler.factory import Route
from misspec.progress import progress_bar
from misspec.studies.run.descriptions import descriptions
from misspec.studies.run.finished import FinishedBatches
from misspec.studies.run.options import Options
from misspec.studies.run.preflight import Preflight
from misspec.studies.run.runner import Finished, Runner, Task
from misspec.studies.run.schedule import Schedule, fits_in
from misspec.studies.run.workers import Workers
from misspec.studies.storage.resume import Resumption
from misspec.studies.storage.store import Store

_ROW_BYTES = 400  # of the table of estimates, at the peak of putting it together
_FIRST_STAGE = 100


def _too_large(rows: int) -> str:
    """Why a table of so many rows will not fit in memory, if it will not."""
    needed, available = rows * _ROW_BYTES, psutil.virtual_memory().total
    if needed <= available:
        return ""
    return (
        f"The results would have {rows:,} rows and need about {needed / 1e9:,.0f} GB, and this machine has "
        f"{available / 1e9:,.0f} GB."
    )


class Execution:
    """After `run`, it has the `finished` batches, and the replicates `wanted` of each scenario."""

    def __init__(self, runner: Runner, record: dict[str, Any], options: Options, store: Store | None) -> None:
        self._runner = runner
        self._record = record
        self._options = options
        self._store = store
        self._methods = list(runner.methods)
        self._first = min(options.replicates, _FIRST_STAGE) if options.mcse else options.replicates
        self._printed: set[str] = set()
        self.finished = FinishedBatches()
        self.wanted: dict[str, int] = {}
        self.complete = False
        self.notes: list[str] = []

    def run(self) -> None:
        runner = self._runner
        self._check_memory(len(runner.scenarios) * len(self._methods))
        asked = list(runner.scenarios)
        with ExitStack() as stack:
            if self._store:
                stack.enter_context(self._store.locked())
            while True:
                runner.scenarios = asked
                try:
                    self._run_by_one_route()
                    return
                except WrongProgramError:
                    runner.take_route(Route(runner.route + 1))

    def _check_memory(self, rows_each: int) -> None:
        if problem := _too_large(self._first * rows_each):
            raise InputError(f"{problem} Ask for fewer replicates, scenarios or estimands.")

    def _run_by_one_route(self) -> None:
        runner, options = self._runner, self._options
        self.wanted = dict.fromkeys(self._record["scenarios"], self._first)
        folder = Resumption(self._store, runner, self._record) if self._store else None
        self.finished = folder.finished if folder else FinishedBatches()
        if folder:
            runner.take_route(Route(max(runner.route, folder.route)))
            runner.scenarios = [*runner.scenarios, *folder.revived(runner.scenarios)]
        with runner.working():
            self._preflight(folder)
            doubted = folder.sort_out(self._largest, options.progress) if folder else []

        def keep(finished: Finished) -> None:
            key = runner.scenarios[finished.task.scenario].key
            about = {"scenario": key, "seconds": finished.seconds, "notes": finished.notes}
            if folder:
                folder.store(finished.table, about)
            self.finished.add(finished.table, about)

        has_begun = False
        with (
            Workers(runner, options.workers, options.executor) as workers,
            progress_bar(0, options.progress) as bar,
        ):
            try:
                if folder:
                    checked = self._work(workers, bar, doubted, folder.check, hold=True)
                    folder.begin(self._record)
                    has_begun = True
                    while checked:
                        keep(checked.pop())
                while True:
                    self._work(workers, bar, self.finished.missing(self.wanted, self._methods), keep)
                    if not (options.mcse and self._want_more()):
                        break
                self.complete = True
            except KeyboardInterrupt as interruption:
                self.notes += getattr(interruption, "__notes__", [])
        if folder and has_begun:
            folder.end(self.complete)

    def _preflight(self, folder: Resumption | None) -> None:
        runner = self._runner
        preflight = Preflight(runner)
        with progress_bar(len(runner.scenarios), self._options.progress, "scenario") as bar:
            for index in range(len(runner.scenarios)):
                simulator = preflight.look_at(index)
                if folder:
                    folder.look_at(simulator)
                if "models" not in self._record:
                    self._record |= descriptions(runner, simulator)
                bar.update()
        preflight.finish()
        self._largest = preflight.largest_batches
        elements = {key: [e for t in targets for e in t.elements] for key, targets in runner.targets.items()}
        self._rows_each = {
            key: sum(len(elements[key, name]) for name in self._methods) for key in self.wanted
        }
        self._check_memory(sum(self._rows_each.values()))
        self._record["estimands"] = {e.label: [e.name, *e.coords] for own in elements.values() for e in own}

    def _work(
        self,
        workers: Workers,
        bar: Any,
        tasks: Iterable[Task],
        use: Callable[[Finished], None],
        hold: bool = False,
    ) -> list[Finished]:
        """Run some tasks, and pass each batch to `use`. With `hold`, the batches are also returned."""
        held = []

        def finish(finished: Finished) -> None:
            use(finished)
            if hold:
                held.append(finished)
            for note in finished.notes:
                if self._options.progress and note not in self._printed:
                    bar.write(note, file=sys.stderr)
            self._printed.update(finished.notes)
            bar.update(fits_in(finished.task))

        if schedule := Schedule(tasks, self._largest):
            bar.total = bar.n + schedule.fits_left
            workers.run(schedule, finish)
        return held

    def _want_more(self) -> bool:
        """Raise each scenario's replicates to what it seems to need, going by the Monte Carlo SEs so far."""
        targets = self._options.mcse
        keys = {key: {"scenario": key} for key in self.wanted}
        table = performance(
            self.finished.estimates(keys, self._methods, self.wanted), ["scenario"], list(targets)
        )
        shortfall = ((table["mcse"] / table["measure"].map(targets)) ** 2).groupby(table["scenario"]).max()
        factors = shortfall.reindex(list(self.wanted)).fillna(0).clip(upper=10)
        more = {
            key: min(self._options.replicates, int(count * factors[key] * 1.05) + 10)
            if factors[key] > 1
            else count
            for key, count in self.wanted.items()
        }
        if problem := _too_large(int(np.dot(list(more.values()), list(self._rows_each.values())))):
            self.notes.append(f"The run stopped short of the Monte Carlo SE. {problem}")
            return False
        has_grown = more != self.wanted
        self.wanted = more
        return has_grown
