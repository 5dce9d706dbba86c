"""Keeps compilation out of the timings that size batches, limit fits and compare samplers."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

_seconds_stopped = 0.0
_stopped_at: float | None = None


@contextmanager
def compiling() -> Iterator[None]:
    """Stop `working_time` for the duration of the block. Blocks may nest."""
    global _seconds_stopped, _stopped_at
    if _stopped_at is not None:
        yield
        return
    _stopped_at = time.perf_counter()
    try:
        yield
    finally:
        _seconds_stopped += time.perf_counter() - _stopped_at
        _stopped_at = None


def working_time() -> float:
    """Seconds on a clock that stands still during compilation."""
    return (_stopped_at or time.perf_counter()) - _seconds_stopped
