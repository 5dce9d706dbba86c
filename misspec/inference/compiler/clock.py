"""Keeps compilation out of the timings that size batches and compare samplers."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

_compiling_seconds = 0.0


@contextmanager
def compiling() -> Iterator[None]:
    """Stop `working_time` for the duration of the block. Blocks may nest."""
    global _compiling_seconds
    before, started = _compiling_seconds, time.perf_counter()
    try:
        yield
    finally:
        _compiling_seconds = before + time.perf_counter() - started


def working_time() -> float:
    """Seconds on a clock that stands still during compilation."""
    return time.perf_counter() - _compiling_seconds
