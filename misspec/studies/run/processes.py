"""Further processes: how many are worth starting, and how work gets to them and back."""

import io
import os
import pickle
import signal
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import cache, lru_cache
from queue import Empty, SimpleQueue
from typing import Any

import cloudpickle
import loky
import psutil
from threadpoolctl import ThreadpoolController

from misspec.analysis.report.document import versions
from misspec.errors import InputError

_WORTH_A_HELPER = 10.0  # seconds of work for each helper, which takes about half that to start
_HELPER_BYTES = 10**9
_ONE_CORE = dict.fromkeys(
    (
        *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS", "NPROC"),
        "LOKY_MAX_CPU_COUNT",  # so that a helper takes on no helpers
    ),
    "1",
)


def helpers_for(seconds: float) -> int:
    """How many are worth starting for so much work."""
    if not seconds > _WORTH_A_HELPER:
        return 0
    room = psutil.virtual_memory().available // _HELPER_BYTES
    return min(loky.cpu_count() - 1, int(seconds / _WORTH_A_HELPER), room)


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def one_thread() -> AbstractContextManager[Any]:
    """As in a helper, so that the last bits agree. Our matrices are too small for BLAS threads anyway."""
    return _thread_pools().limit(limits=1)


def _start(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle

    def leave_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=leave_with_parent, daemon=True).start()


def open_pool(size: int) -> loky.ProcessPoolExecutor:
    # JAX does not survive fork, and loky's spawn does not re-run a script that lacks a main guard.
    return loky.ProcessPoolExecutor(size, initializer=_start, initargs=(os.getpid(),), env=_ONE_CORE)


def _versions() -> dict[str, str]:
    found = versions()
    return found | {"python": found["python"].rpartition(".")[0]}


def pack(work: Any) -> bytes:
    """Cloudpickle carries functions from notebooks and scripts by value."""
    # The token keeps a long-lived worker from reusing what it compiled for an earlier run.
    return cloudpickle.dumps((uuid.uuid4(), _versions(), cloudpickle.dumps(work)))


@lru_cache(maxsize=2)
def unpack(packed: bytes) -> Any:
    _, wanted, work = cloudpickle.loads(packed)
    found = _versions()
    if others := [
        f"{name} {found.get(name)}, not {own}" for name, own in wanted.items() if found.get(name) != own
    ]:
        raise InputError(f"A worker has {'; '.join(others)}. Install the same versions on every worker.")
    return cloudpickle.loads(work)


def _answer(packed: bytes, place: int | None) -> bytes | None:
    """A helper's entry point. Without a place, it only gets ready. The item is left out of its answer."""
    work, items = unpack(packed)
    if place is None:
        return None

    class WithoutItem(cloudpickle.Pickler):
        def persistent_id(self, value: object) -> int | None:
            return place if value is items[place] else None

    WithoutItem(stream := io.BytesIO()).dump(work(items[place]))
    return stream.getvalue()


def _received(answer: bytes, items: Sequence[Any]) -> Any:
    class WithItem(pickle.Unpickler):
        def persistent_load(self, place: int) -> Any:
            return items[place]

    return WithItem(io.BytesIO(answer)).load()


def shared_out[T, R](work: Callable[[T], R], items: Sequence[T], helpers: int) -> Iterator[R]:
    """The work on each item, in any order. This process starts at once, and each helper when it is ready.

    Whatever a helper cannot do is done here, so errors are raised as they would be without helpers.
    """
    left = deque(range(len(items)))
    answers: SimpleQueue[tuple[int, bytes | None]] = SimpleQueue()

    def lead(pool: Executor, packed: bytes) -> None:
        pool.submit(_answer, packed, None).result()
        while True:  # until nothing is left, or the helper fails
            place, answer = left.popleft(), None
            try:
                answer = pool.submit(_answer, packed, place).result()
            finally:
                answers.put((place, answer))

    def coming() -> tuple[int, bytes | None]:
        with suppress(Empty):
            return answers.get_nowait()
        with suppress(IndexError):
            return left.popleft(), None
        return answers.get()

    with ExitStack() as stack:
        if helpers:
            with suppress(Exception):  # work that cannot be sent just gets no helpers
                packed = pack((work, items))
                threads, pool = stack.enter_context(ThreadPoolExecutor(helpers)), open_pool(helpers)
                stack.callback(pool.shutdown, kill_workers=True)
                for _ in range(helpers):
                    threads.submit(lead, pool, packed)
        for _ in items:
            place, answer = coming()
            with one_thread():
                found = work(items[place]) if answer is None else _received(answer, items)
            yield found
