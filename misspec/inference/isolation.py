"""The failure boundary: an error or a hang costs only the data set that caused it."""

import ctypes
import signal
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from misspec.inference.clock import working_time
from misspec.inference.compiler.audit import WrongProgramError
from misspec.inference.posterior.outcomes import Failure

_GLANCE = 0.2  # seconds between looks at the clock


class TimeLimitError(BaseException):
    """Not an `Exception`, so that a user's retry loop cannot swallow it."""

    def __str__(self) -> str:
        return "it ran past the time limit (`time_limit` of `run`)"


class Group(Protocol):
    @property
    def ids(self) -> np.ndarray: ...

    def take(self, index: Any) -> Self: ...


@dataclass
class _InHand:
    ids: Sequence[int] | np.ndarray = ()
    since: float = 0.0


_in_hand = _InHand()


def take_in_hand(ids: Sequence[int] | np.ndarray) -> None:
    """Say which data sets are being worked on. Their time starts now."""
    _in_hand.ids = ids
    _in_hand.since = working_time()


def in_hand() -> list[int]:
    return [int(one) for one in _in_hand.ids]


def attempt[T](work: Callable[[], T], id_: int) -> T | Failure:
    """Some work on one data set, or its failure."""
    take_in_hand((id_,))
    try:
        return work()
    except WrongProgramError:
        raise
    except (Exception, SystemExit, TimeLimitError) as error:
        return Failure.of(error, id_)


def isolated[G: Group](work: Callable[[G], Iterable[Any]], group: G) -> Iterator[Any]:
    """Work that answers each of a group's `ids` once. After an error, what is left is tried in halves."""
    answered: list[np.ndarray] = [group.ids[:0]]
    try:
        take_in_hand(group.ids)
        for outcome in work(group):
            if len(outcome.ids):
                answered.append(outcome.ids)
                yield outcome
            take_in_hand(group.ids)
    except WrongProgramError:
        raise
    except (Exception, SystemExit, TimeLimitError) as error:
        left = group.ids[~np.isin(group.ids, np.concatenate(answered))]
        # Looking for a hang by halves would cost the time limit again at each step.
        suspects = _in_hand.ids if isinstance(error, TimeLimitError) else group.ids
        if len(suspects) == 1 and suspects[0] in left:
            left = left[left != suspects[0]]
            yield Failure.of(error, suspects[0])
        parts = np.array_split(left, 2)
    else:
        parts = []
        if len(left := np.setdiff1d(group.ids, np.concatenate(answered))):
            yield Failure(left, "it was given no answer")
    for part in filter(len, parts):
        yield from isolated(work, group.take(np.isin(group.ids, part)))


def with_warnings[T](work: Callable[[], T]) -> tuple[T, list[Warning]]:
    with warnings.catch_warnings(record=True, action="always") as caught:
        return work(), [found.message for found in caught if isinstance(found.message, Warning)]


@contextmanager
def _interrupter() -> Iterator[Callable[[], Any]]:
    """A way for another thread to raise a TimeLimitError in this one."""
    thread = threading.get_ident()
    if threading.current_thread() is not threading.main_thread() or not hasattr(signal, "SIGVTALRM"):
        raise_in = ctypes.pythonapi.PyThreadState_SetAsyncExc
        yield lambda: raise_in(ctypes.c_ulong(thread), ctypes.py_object(TimeLimitError))
        return

    def stop(*_: object) -> None:
        raise TimeLimitError

    # Only a signal also ends a sleep, or a wait for a lock or a process.
    before = signal.signal(signal.SIGVTALRM, stop)
    try:
        yield lambda: signal.pthread_kill(thread, signal.SIGVTALRM)
    finally:
        signal.signal(signal.SIGVTALRM, before)


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Within the block, interrupt any work that stays in hand for longer, compilation apart."""
    over = threading.Event()

    def watch(interrupt: Callable[[], Any]) -> None:
        while not over.wait(_GLANCE):
            if len(_in_hand.ids) and working_time() - _in_hand.since > seconds:
                take_in_hand(_in_hand.ids)
                interrupt()

    take_in_hand(())
    with _interrupter() as interrupt:
        watcher = threading.Thread(target=watch, args=(interrupt,), daemon=True)
        watcher.start()
        try:
            yield
        finally:
            over.set()
            watcher.join()
