"""Running one batch of a study: fit, then summarise, then write. The same object does so on any worker."""

import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from misspec.errors import listing
from misspec.inference.batch import Batch, Context
from misspec.inference.cache import Cache
from misspec.inference.clock import working_time
from misspec.inference.compiler.factory import Route
from misspec.inference.isolation import in_hand, isolated, time_limit
from misspec.inference.posterior.outcomes import Failure
from misspec.studies.estimands import Target
from misspec.studies.methods.fitting import fit_many
from misspec.studies.methods.protocol import BaseMethod
from misspec.studies.run.processes import one_thread
from misspec.studies.run.rows import DATA_COLUMN, Rows, joined
from misspec.studies.run.simulation import Replicates, Simulator
from misspec.studies.run.summaries import Summariser
from misspec.studies.scenarios import Scenario
from misspec.studies.scoring import Scoring
from misspec.studies.storage.fingerprint import fingerprint_of_data
from misspec.studies.verdicts import EXTRA_EFFORTS

_LIVE_SIMULATORS = 4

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


@dataclass
class Runner:
    generate: Callable[..., Any]
    methods: Mapping[str, BaseMethod]
    scenarios: Sequence[Scenario]
    scoring: Scoring
    seed: int
    time_limit: float
    is_stored: bool = False
    route: Route = Route.SYMBOLIC
    targets: Mapping[tuple[str, str], Sequence[Target]] = field(default_factory=dict)
    """By the scenario's key and the method's name."""
    _simulators: dict[int, Simulator] = field(default_factory=dict, init=False)
    _compiled: Cache = field(default_factory=Cache, init=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_simulators": {}, "_compiled": Cache()}

    def take_route(self, route: Route) -> None:
        self.route = route
        self._simulators.clear()

    def simulator(self, index: int) -> Simulator:
        simulator = self._simulators.pop(index, None)
        if simulator is None:
            level, effort = self.scoring.level, self.scoring.effort
            context = Context(level=level, effort=effort, route=self.route, compiled=self._compiled)
            simulator = Simulator(self.generate, self.scenarios[index], self.seed, context)
        recent = list(self._simulators.items())[1 - _LIVE_SIMULATORS :]
        self._simulators = dict(recent) | {index: simulator}
        return simulator

    @property
    def shares_fits(self) -> bool:
        return any(method.shares_fits for method in self.methods.values())

    @contextmanager
    def working(self) -> Iterator[None]:
        """The conditions under which all of a study's own code runs."""
        with (
            ONE_AT_A_TIME,
            one_thread(),
            warnings.catch_warnings(action="ignore"),
            time_limit(self.time_limit),
        ):
            yield

    def run(self, task: Task) -> Finished:
        with self.working():
            return self.run_here(task)

    def run_here(self, task: Task) -> Finished:
        """The same for a caller that is already `working`."""
        started = working_time()
        scenario = self.scenarios[task.scenario]
        with named_if_interrupted("the generator", scenario):
            simulator = self.simulator(task.scenario)
            replicates = simulator.simulate(task.replicates)
        batch = replace(simulator.batch(replicates), shared_fits=Cache() if self.shares_fits else None)
        tables, seconds, notes = [], {}, []
        for name in task.methods:
            begun = working_time()
            with named_if_interrupted(f"method {name!r}", scenario):
                tables.append(self._rows(name, scenario, replicates, batch).table(name))
            seconds[name] = working_time() - begun
            notes += [
                f"Method {name!r} is slower because {why}." for why in self.methods[name].notes(batch.context)
            ]
        table = joined(tables)
        if self.is_stored:
            prints = data_fingerprints(replicates, task.replicates)
            rows = np.searchsorted(task.replicates, table["replicate"].to_numpy())
            table = table.append_column(DATA_COLUMN, pa.array(prints[rows]))
        return Finished(task, table, seconds, working_time() - started, notes)

    def _rows(self, name: str, scenario: Scenario, replicates: Replicates, batch: Batch) -> Rows:
        targets = self.targets[scenario.key, name]
        scoring, design = replace(self.scoring, method=name), self.methods[name].design
        rows = Rows(scenario, replicates, targets, scoring, always_decides=bool(design))

        def ties(ids: np.ndarray) -> np.ndarray:
            return scenario.fit_seeds(self.seed, ids) / 2.0**63

        summarise = Summariser(scoring, targets, rows.truths, ties, design)
        for effort in EXTRA_EFFORTS:
            again: list[int] = []
            for outcome in (
                fit_many(self.methods[name], replace(batch, extra_effort=effort)) if len(batch) else ()
            ):
                for found in [outcome] if isinstance(outcome, Failure) else isolated(summarise, outcome):
                    rows.add(found)
                    if not isinstance(found, Failure):
                        again += [*found.too_close, *(found.unsteady if effort == 1 else ())]
            batch = batch.take(np.isin(batch.ids, again))
        return rows


def data_fingerprints(replicates: Replicates, numbers: np.ndarray) -> np.ndarray:
    """One for each replicate's data and true values. All dropped replicates have the same."""
    pairs = ((replicates.data.get(number), replicates.truths.get(number)) for number in numbers.tolist())
    return np.array([fingerprint_of_data(*pair) for pair in pairs], np.int64)


@contextmanager
def named_if_interrupted(who: str, scenario: Scenario) -> Iterator[None]:
    """Say on Ctrl-C what was in hand, which is how a hang is found."""
    try:
        yield
    except KeyboardInterrupt as interruption:
        interruption.add_note(describe_work(who, in_hand(), scenario))
        raise


def describe_work(who: str, replicates: Sequence[int], scenario: Scenario) -> str:
    noun = "replicate" if len(replicates) == 1 else "replicates"
    where = f" with {scenario}" if scenario.labels else ""
    return f"In hand: {noun} {listing(replicates, 5)} of {who}{where}."
