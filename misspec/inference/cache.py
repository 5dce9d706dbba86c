"""Things that are made once."""

from collections.abc import Callable, Hashable
from typing import Any


class Cache(dict[Hashable, Any]):
    def once[T](self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self:
            self[key] = make()
        return self[key]
