"""Running one batch of a study. The same object does so in this process and on any worker."""

import threading
import uuid
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any

import cloudpickle
import numpy as np
import pyarrow as pa
from threadpoolctl import ThreadpoolController

from misspec.inference.compiler.clock import working_time
from misspec.inference.outcomes import Posterior
from misspec.studies.estimands import Target
from misspec.studies.methods.protocol import Estimator
from misspec.studies.run.batches import Cell, Memory
from misspec.studies.run.rows import tabulate
from misspec.studies.scenarios import Scenario
from misspec.studies.scoring import Design

_LIVE_CELLS = 4

# PyTensor's graphs and shared variables are not thread-safe, and a Dask worker may have several threads.
ONE_AT_A_TIME = threading.RLock()


@dataclass(frozen=True)
class Task:
    scenario: int
    replicates: np.ndarray
    methods: tuple[str, ...]


@dataclass
class Finished:
    task: Task
    table: pa.Table
    seconds: dict[str, float]
    """For each method, without compilation."""
    total_seconds: float
    notes: list[str]


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


@dataclass
class Engine:
    generate: Callable[..., Any]
    methods: Mapping[str, Estimator]
    scenarios: Sequence[Scenario]
    design: Design
    seed: int
    layouts: Mapping[tuple[str, str], Sequence[Target]] = field(default_factory=dict)
    _cells: dict[int, Cell] = field(default_factory=dict)
    _memory: Memory = field(default_factory=Memory)

    def cell(self, index: int) -> Cell:
        cell = self._cells.pop(index, None) or Cell(
            self.generate, self.scenarios[index], self.seed, self.design, self._memory
        )
        self._cells = dict(list(self._cells.items())[1 - _LIVE_CELLS :]) | {index: cell}
        return cell

    @property
    def shares_fits(self) -> bool:
        return any(method.parts for method in self.methods.values())

    def run(self, task: Task) -> Finished:
        # The matrices are small, so BLAS threads would only get in each other's way.
        with ONE_AT_A_TIME, _thread_pools().limit(limits=1), warnings.catch_warnings(action="ignore"):
            started, cell = working_time(), self.cell(task.scenario)
            batch = cell.batch(task.replicates)
            tables, seconds, notes = [], {}, []
            for name in task.methods:
                method, begun = self.methods[name], working_time()
                outcomes = (
                    ()
                    if not len(batch)
                    else method.shared_fit(batch)
                    if self.shares_fits
                    else method.fit(batch)
                )
                tables.append(tabulate(batch, name, self.layouts[cell.scenario.key, name], outcomes))
                seconds[name] = working_time() - begun
                notes += [f"Method {name!r} is slower because {note}." for note in method.notes(cell)]
            table = pa.concat_tables(tables, promote_options="default")
            return Finished(task, table, seconds, working_time() - started, notes)

    def densities(self, scenario: int, replicate: int | None, label: str) -> tuple[dict[str, Any], float]:
        """For one data set, each method's weighted draws of an estimand, and its true value."""
        cell, by_method, truth = self.cell(scenario), {}, np.nan
        batch = cell.batch(cell.pilot.replicates[:1] if replicate is None else [replicate])
        for name, method in self.methods.items() if len(batch) else ():
            layout = self.layouts[cell.scenario.key, name]
            for own in (estimand for estimand in layout if label in estimand.labels):
                element = own.labels.index(label)
                with suppress(Exception):  # the table of estimates has the reason why this fit failed
                    truth = own.read(batch.truths[0][own.name])[element]
                    (posterior,) = method.shared_fit(batch)
                    assert isinstance(posterior, Posterior)
                    by_method[name] = posterior.marginals([e.name for e in layout])[own.name].weighted(
                        element
                    )
        return by_method, truth

    def packed(self) -> bytes:
        """The engine for a worker. Cloudpickle carries functions from notebooks and scripts by value."""
        fields = self.generate, self.methods, self.scenarios, self.design, self.seed, self.layouts
        # The token keeps a long-lived worker from reusing what it compiled for an earlier run.
        return cloudpickle.dumps((uuid.uuid4(), fields))


@lru_cache(maxsize=2)
def _unpacked(packed: bytes) -> Engine:
    return Engine(*cloudpickle.loads(packed)[1])


def run_packed(packed: bytes, task: Task | None) -> Finished | None:
    """A worker's entry point. Without a task, it only gets ready."""
    with ONE_AT_A_TIME:
        engine = _unpacked(packed)
    return engine.run(task) if task else None
