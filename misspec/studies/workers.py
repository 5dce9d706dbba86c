"""Where batches run: in this process, on local worker processes, or on a Dask cluster."""

import os
import signal
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from typing import Any

import loky
import psutil

from misspec.errors import InputError, RunError, describe
from misspec.studies.engine import Engine, Finished, Task, run_packed
from misspec.studies.schedule import Schedule

_WORTH_WORKERS = 10.0  # seconds of work for each worker, which takes about half that to start
_WORKER_BYTES = 10**9
_MOST_RESTARTS = 2
_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS", "NPROC"), "1"
)


def _start_worker(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle

    def leave_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=leave_with_parent, daemon=True).start()


class Crew:
    """Runs schedules. With neither `workers` nor `executor`, it takes on helpers if the work turns out long."""

    def __init__(self, engine: Engine, workers: int | None, executor: Any) -> None:
        self._engine, self._packed = engine, b""
        self._client = executor
        self._works_here = executor is None and workers in (None, 1)
        self._may_hire = executor is None and workers is None
        self._size = 0 if self._works_here else workers or 0
        self._pool: Executor | None = None
        self._running: dict[Future, Task | None] = {}
        self._restarts = 0
        if not self._works_here:
            try:
                self._packed = engine.packed()
            except Exception as error:
                raise InputError(
                    f"The study cannot be sent to workers ({describe(error)}). Use workers=1."
                ) from error

    def __enter__(self) -> "Crew":
        return self

    def __exit__(self, *_: object) -> None:
        for future in self._running:
            future.cancel()
        if self._pool is not None and self._client is None:
            self._pool.shutdown(kill_workers=True)  # type: ignore[call-arg]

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
        # JAX does not survive fork, and loky's spawn does not re-run a script that lacks a main guard.
        return loky.ProcessPoolExecutor(
            self._size, initializer=_start_worker, initargs=(os.getpid(),), env=_ONE_THREAD
        )

    def _hire(self, seconds_left: float) -> None:
        affordable = psutil.virtual_memory().available // _WORKER_BYTES
        count = min(loky.cpu_count() - 1, int(seconds_left / _WORTH_WORKERS), affordable)
        if count < 1:
            return
        self._may_hire = False
        try:
            self._packed = self._engine.packed()
        except Exception:  # a study that cannot travel still runs here
            return
        self._size, self._pool = count, None
        self._submit_all([None] * count)

    def _submit_all(self, tasks: list[Task | None]) -> None:
        self._pool = self._pool or self._open()
        for task in tasks:
            self._running[self._pool.submit(run_packed, self._packed, task)] = task

    def run(self, schedule: Schedule, keep: Callable[[Finished], None]) -> None:
        """Work through a schedule, passing each finished batch to `keep`."""

        def finish(finished: Finished) -> None:
            schedule.record(finished)
            keep(finished)

        while schedule or any(self._running.values()):
            try:
                self._share_out(schedule)
                if self._works_here and schedule:
                    finish(self._engine.run(schedule.take(sharers=1 + 2 * self._size)))
                patience = 0 if self._works_here and schedule else 1
                for future in wait(self._running, patience, FIRST_COMPLETED).done:
                    if finished := future.result():
                        finish(finished)
                    del self._running[future]
            except Exception as error:
                if not isinstance(error, BrokenExecutor) and type(error).__name__ != "KilledWorker":
                    raise
                self._recover(schedule, error)
            if self._may_hire:
                self._hire(schedule.seconds_left)

    def _share_out(self, schedule: Schedule) -> None:
        slots = self._slots
        # Each worker has a batch in reserve. Helpers get none until they have started up.
        while schedule and len(self._running) < 2 * slots and None not in self._running.values():
            task = schedule.take(from_the_end=self._works_here, sharers=2 * (slots + self._works_here))
            try:
                self._submit_all([task])
            except BrokenExecutor:
                schedule.give_back(task)
                raise

    def _recover(self, schedule: Schedule, error: Exception) -> None:
        self.__exit__()
        for task in filter(None, self._running.values()):
            schedule.give_back(task)
        self._running, self._pool = {}, None
        self._restarts += 1
        if self._works_here:
            self._size = 0
        elif self._restarts > _MOST_RESTARTS:
            raise RunError(
                "A worker died again and again, perhaps for lack of memory. Try fewer workers. With `out`, "
                "the finished batches are kept, and running the study again resumes it."
            ) from error
        warnings.warn("A worker died. Its batches will be run again.", stacklevel=5)
