"""Cutting the work that is left into batches of a few seconds each."""

import threading
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from misspec.studies.run.runner import Finished, Task

_TARGET_SECONDS = 2.0  # long enough to hide overheads, and short enough to show progress and lose little
_FIRST_SIZE = 32


def fits_in(task: Task) -> int:
    return len(task.replicates) * len(task.methods)


class Schedule:
    """A replicate's result does not depend on its batch, so sizes are free to follow the clock."""

    def __init__(self, work: Iterable[Task], largest: Sequence[int]) -> None:
        self._queue = deque(work)
        self._largest = largest
        self._sizes: dict[int, int] = {}
        self._latest_size = _FIRST_SIZE
        self._seconds = self._fits = 0.0
        self._lock = threading.Lock()
        self._total = self.fits_left = sum(map(fits_in, self._queue))

    def __bool__(self) -> bool:
        return bool(self._queue)

    def take(self, from_the_end: bool = False, sharers: int = 1) -> Task | None:
        """The next batch. Two takers who start from opposite ends compile fewer of the same models."""
        with self._lock:
            return self._cut(from_the_end, sharers) if self._queue else None

    def _cut(self, from_the_end: bool, sharers: int) -> Task:
        whole = self._queue.pop() if from_the_end else self._queue.popleft()
        size = self._sizes.get(whole.scenario, min(self._latest_size, 512))
        fair_share = max(self.fits_left // len(whole.methods) // sharers, _FIRST_SIZE // 4)
        size = min(size, self._largest[whole.scenario], fair_share)
        if len(whole.replicates) > size:
            rest = replace(whole, replicates=whole.replicates[size:])
            (self._queue.append if from_the_end else self._queue.appendleft)(rest)
        task = replace(whole, replicates=whole.replicates[:size])
        self.fits_left -= fits_in(task)
        return task

    def give_back(self, task: Task) -> None:
        with self._lock:
            self._queue.appendleft(task)
            self.fits_left += fits_in(task)

    def record(self, finished: Finished) -> None:
        count = len(finished.task.replicates)
        fitting = count * _TARGET_SECONDS / max(finished.total_seconds, 1e-6)
        size = int(np.clip(fitting, _FIRST_SIZE, 16 * max(count, _FIRST_SIZE)))
        self._sizes[finished.task.scenario] = self._latest_size = size
        self._seconds += finished.total_seconds
        self._fits += fits_in(finished.task)

    def seconds_left(self, elapsed: float) -> float:
        """On one core. Until a second of fitting has set the pace, only a slow start suggests long work."""
        if self._seconds > 1:
            return self.fits_left * self._seconds / self._fits
        return elapsed * min(self.fits_left / max(self._total - self.fits_left, 1), 8) if elapsed > 3 else 0.0
