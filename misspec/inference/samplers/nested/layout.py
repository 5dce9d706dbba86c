"""What the hierarchical stage needs of the nodes at which normals were fitted, however those are laid out."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from misspec.inference.density import Density
from misspec.inference.samplers.importance import Round
from misspec.inference.samplers.nested.normals import Normals
from misspec.inference.samplers.nested.structure import Structure

type Drawing = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]
"""From uniform[point, scale]: scales[scale, point], their log density, and weights[point, term]."""


@dataclass
class Ends:
    """Where each scale's posterior gives out, as [row, scale, low or high]."""

    values: np.ndarray
    falls: np.ndarray
    """Of the log density there, from its peak. Infinite and negative where that is not known."""
    peak: np.ndarray | None = None
    """Its height, for a layout that proposes nothing beyond its ends."""


class Layout(Protocol):
    """For several rows: a density of the scales, and the normal for all else at any value of them."""

    normals: Normals
    """With the axes (row, term), and SDs as logs. A weighted sum over the terms is one normal."""

    @property
    def middle(self) -> np.ndarray:
        """The likeliest scales, as [row, scale]."""

    def __getitem__(self, rows: np.ndarray | slice) -> Self: ...

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self: ...

    @classmethod
    def found(cls, density: Density, structure: Structure, row: np.ndarray, start: np.ndarray) -> Self | None:
        """For one row, from nothing but a point."""

    def laid(
        self, density: Density, structure: Structure, rows: np.ndarray, seeds: np.ndarray, effort: int
    ) -> tuple[np.ndarray, Self | None]:
        """From this one row as a start: those of some rows whose posterior it could be moved to."""

    def spanning(self, others: Self) -> Self:
        """This one row, widened to be a start for data sets like some others."""

    def normals_near(self, scales: np.ndarray) -> Normals:
        """At scales[row, scale]."""

    def ends(self) -> Ends: ...

    def drawings(self) -> list[Drawing]: ...

    def refitted(self, scales: np.ndarray, weights: np.ndarray, coming: Round) -> Self: ...


def as_start[L: Layout](layout: L, groups: int) -> L:
    """With so many groups, all like its average one, as a start for other data sets."""
    twin = copy.copy(layout)
    twin.normals = layout.normals.averaged(groups)
    return twin
