"""What a method gives back for a group of data sets."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from misspec.analysis.posterior.marginals import Marginals


@dataclass
class Failure:
    """Data sets that could not be fitted. `positions` are their places in the batch."""

    positions: np.ndarray
    reason: str


class Posterior(ABC):
    """Answers for some data sets of a batch.

    `columns` go into the table of estimates, as one value or one for each data set: `sampler`, `ess`, any
    other diagnostic, and a `reason`, which marks a fit as unreliable unless it is empty.
    """

    def __init__(self, positions: np.ndarray, columns: Mapping[str, Any]) -> None:
        self.positions = positions
        self.labels: Mapping[str, Sequence[str]] = {}  # of vectors whose order may be their own
        self.columns = {
            name: np.broadcast_to(
                np.asarray(value, dtype=object if _is_text(value) else float), len(positions)
            )
            for name, value in {"reason": "", **columns}.items()
        }

    @abstractmethod
    def marginals(self, names: Sequence[str]) -> dict[str, Marginals]:
        """For each estimand, one distribution for each data set and element, data set by data set."""

    def as_draws(self) -> "Posterior":
        """The same answers as draws of one model, if they can be had."""
        return self

    def columns_of(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return {name: values[rows] for name, values in self.columns.items()}


def _is_text(value: Any) -> bool:
    return np.asarray(value).dtype.kind in "UO"


class Known(Posterior):
    """Answers that need no further work: closed forms, and the output of plain functions."""

    def __init__(self, positions: np.ndarray, marginals: Mapping[str, Marginals], **columns: Any) -> None:
        super().__init__(positions, columns)
        self._marginals = marginals

    def marginals(self, names: Sequence[str]) -> dict[str, Marginals]:
        return {name: self._marginals[name] for name in names}


type Outcome = Posterior | Failure
