"""Where batches run: in this process, on local worker processes, or on a Dask cluster."""

import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, ThreadPoolExecutor, wait
from typing import Any

import loky

from misspec.errors import InputError, RunError, describe
from misspec.studies.run.processes import helpers_for, open_pool, pack, unpack
from misspec.studies.run.runner import ONE_AT_A_TIME, Finished, Runner, Task, describe_work
from misspec.studies.run.schedule import Schedule

_MOST_DEATHS = 3
_GLANCE = 0.05  # seconds between looks at the workers


def run_packed(packed: bytes, task: Task | None) -> Finished | None:
    """A worker's entry point. Without a task, it only gets ready."""
    with ONE_AT_A_TIME:
        runner: Runner = unpack(packed)
    return runner.run(task) if task else None


class Workers:
    """Runs schedules. By default it works in this process, and takes on helpers if that is slow."""

    def __init__(self, runner: Runner, workers: int | None, executor: Any) -> None:
        self._runner = runner
        self._client = executor
        self._packed = b""
        self._works_here = executor is None and workers in (None, 1)
        self._size = 0 if self._works_here else workers or 0
        self._pool: Executor | None = None
        self._running: dict[Future, Task | None] = {}
        self._deaths = 0
        self._lock = threading.Lock()
        self._stop = threading.Event()
        if executor is not None or (workers or loky.cpu_count()) > 1:
            try:
                self._packed = pack(runner)
            except Exception as error:
                if not self._works_here:  # otherwise the study just gets no helpers
                    raise InputError(
                        f"The study cannot be sent to workers ({describe(error)}). Use workers=1."
                    ) from error

    def __enter__(self) -> Workers:
        return self

    def __exit__(self, *_: object) -> None:
        for future in self._running if self._client is not None else ():
            future.cancel()
        if self._pool is not None and self._client is None:
            self._pool.shutdown(kill_workers=True)  # type: ignore[call-arg]

    def run(self, schedule: Schedule, keep: Callable[[Finished], None]) -> None:
        """Work through a schedule, passing each finished batch to `keep`."""

        def finish(finished: Finished) -> None:
            with self._lock:
                schedule.record(finished)
                keep(finished)

        self._stop.clear()
        if not self._works_here:
            try:
                self._delegate(schedule, finish)
            except KeyboardInterrupt as interruption:
                for running in list(filter(None, self._running.values()))[: self._slots]:
                    scenario = self._runner.scenarios[running.scenario]
                    interruption.add_note(describe_work("a worker", running.replicates.tolist(), scenario))
                raise
            return
        # A thread looks after the helpers, so that they need not wait while this one compiles or fits.
        with ThreadPoolExecutor(1) as thread:
            helpers = thread.submit(self._lead_helpers, schedule, finish)
            try:
                while True:
                    if helpers.done():
                        helpers.result()
                    if task := schedule.take(sharers=1 + 2 * self._size):
                        finish(self._runner.run(task))
                    elif helpers.done() and not schedule:
                        return
                    else:
                        wait([helpers], _GLANCE)
            finally:
                self._stop.set()

    def _lead_helpers(self, schedule: Schedule, finish: Callable[[Finished], None]) -> None:
        started = time.perf_counter()
        while self._packed and not self._size and schedule and not self._stop.wait(_GLANCE):
            self._size = helpers_for(schedule.seconds_left(time.perf_counter() - started))
            for _ in range(self._size):
                self._submit(None)
        if self._size:
            self._delegate(schedule, finish)

    def _delegate(self, schedule: Schedule, finish: Callable[[Finished], None]) -> None:
        while (schedule or any(self._running.values())) and not self._stop.is_set():
            try:
                # Workers have a batch in reserve. Helpers do not, because this process could do it sooner.
                sharers = 2 * (self._slots + self._works_here)
                room = self._slots if self._works_here else 2 * self._slots
                while len(self._running) < room and (task := schedule.take(self._works_here, sharers)):
                    try:
                        self._submit(task)
                    except BrokenExecutor:
                        schedule.give_back(task)
                        raise
                for future in wait(self._running, _GLANCE, FIRST_COMPLETED).done:
                    if finished := future.result():
                        finish(finished)
                    del self._running[future]
            except Exception as error:
                if not isinstance(error, BrokenExecutor) and type(error).__name__ != "KilledWorker":
                    raise
                self._recover(schedule, error)

    @property
    def _slots(self) -> int:
        if self._client is None:
            return self._size
        is_dask = hasattr(self._client, "nthreads")
        return max(1, len(self._client.nthreads())) if is_dask else getattr(self._client, "_max_workers", 2)

    def _open(self) -> Executor:
        if self._client is not None:
            return (
                self._client.get_executor(pure=False)
                if hasattr(self._client, "get_executor")
                else self._client
            )
        return open_pool(self._size)

    def _submit(self, task: Task | None) -> None:
        self._pool = self._pool or self._open()
        self._running[self._pool.submit(run_packed, self._packed, task)] = task

    def _recover(self, schedule: Schedule, error: Exception) -> None:
        self.__exit__()
        for task in filter(None, self._running.values()):
            schedule.give_back(task)
        self._running = {}
        self._pool = None
        self._deaths += 1
        if self._works_here:
            self._size = 0
            self._packed = b""
            self._stop.set()
        elif self._deaths >= _MOST_DEATHS:
            raise RunError(
                "A worker died again and again, perhaps for lack of memory. Try fewer workers. With `out`, "
                "the finished batches are kept, and running the study again resumes it."
            ) from error
        warnings.warn("A worker died. Its batches will be run again.", stacklevel=2)
