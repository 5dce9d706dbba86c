"""Changing another library's behaviour for as long as a factory runs."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_one_thread = threading.RLock()  # two that undid their changes out of order would leave one behind


@contextmanager
def patched(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Give a class or a module another attribute within the block."""
    with _one_thread:
        before = vars(owner).get(name)
        setattr(owner, name, value)
        try:
            yield
        finally:
            if before is None:
                delattr(owner, name)
            else:
                setattr(owner, name, before)
