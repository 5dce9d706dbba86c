"""The usable rows of a table of effects."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from misspec.readers.table import UserTable


@dataclass
class Experiments:
    """Which effects are rival variants."""

    codes: np.ndarray
    """The same number for the variants of one experiment."""
    control_se: np.ndarray
    """The part of each SE that is its control's, or 0 if that is not known."""
    shipped: np.ndarray | None = None

    @property
    def has_rivals(self) -> bool:
        """Whether some experiment has several variants."""
        return bool(np.bincount(self.codes).max() > 1)


@dataclass
class Effects:
    """An element for each row that is `used`. Ratios are on the log scale."""

    table: UserTable
    used: np.ndarray
    estimate: np.ndarray
    se: np.ndarray
    is_ratio: np.ndarray
    is_sized: np.ndarray
    """False where only the p-value is known. The estimate and SE there are typical ones that give it."""
    understood: list[str]
    replication: tuple[np.ndarray, np.ndarray] | None = None
    experiments: Experiments | None = None

    @cached_property
    def has_ratios(self) -> bool:
        return bool(self.is_ratio.any())

    def rows(self, chosen: np.ndarray) -> np.ndarray:
        """The places in the table of some of the usable rows."""
        return chosen if self.used.all() else np.flatnonzero(self.used)[chosen]
