"""The quantities that are reported of a survival law, whether it is a truth, a model or a set of draws."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from misspec.errors import InputError

type Horizons = float | Sequence[float]


def check_times(times: Any, zero: bool = False, infinite: bool = False) -> None:
    """Refuse what is not a time or an array of times. They are finite and above 0, unless told otherwise."""
    values = np.asarray(times)
    if values.dtype.kind not in "iuf":
        raise InputError(f"Times and horizons must be numbers, not {times!r}.")
    if not ((values >= 0 if zero else values > 0) & (infinite | (values < np.inf))).all():
        raise InputError(f"Times and horizons must be {'0 or more' if zero else 'above 0'}.")


class Law[Values](ABC):
    """`Values` are arrays or tensors. With several arms, the arm is their first axis."""

    @abstractmethod
    def survival(self, times: Any) -> Values: ...

    @abstractmethod
    def time_at(self, log_survival: float) -> Values: ...

    @abstractmethod
    def rmst(self, horizon: Any) -> Values: ...

    def quantile(self, probability: float) -> Values:
        return self.time_at(np.log1p(-probability))

    @property
    def median(self) -> Values:
        return self.quantile(0.5)

    def quantities(
        self, times: Sequence[float], horizon: Horizons | None, median: bool, arms: int
    ) -> dict[str, Values]:
        """By the names under which a model estimates them and a truth states them."""
        found: dict[str, Any] = {"median": self.median} if median else {}
        if horizon is not None:
            found["rmst"] = self.rmst(horizon)
            if arms > 1:
                found["rmst_difference"] = found["rmst"][1:] - found["rmst"][:1]
        if len(times):
            found["survival"] = self.survival(times)
        return found
