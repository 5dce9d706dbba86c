"""Models are built and compiled in double precision, whatever the user has set for PyTensor."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import pytensor


@contextmanager
def double_precision() -> Iterator[None]:
    is_double = pytensor.config.floatX == "float64"
    with nullcontext() if is_double else pytensor.config.change_flags(floatX="float64"):
        yield


def in_double_precision[T](steps: Iterator[T]) -> Iterator[T]:
    """The same for each step of a generator, but not for what the caller does in between."""
    while True:
        with double_precision():
            try:
                step = next(steps)
            except StopIteration:
                return
        yield step
