"""Normal approximations to a hierarchy, kept sparse by its groups' independence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from misspec.inference.samplers.nested.structure import Structure


@dataclass
class Normals:
    """With standard normal a and z: shared = mean + root a, and effects = mean + pull a + spread z.

    Every array starts with an axis that counts the normals. The roots and spreads are lower triangular.
    """

    shared_mean: np.ndarray
    root: np.ndarray
    effect_mean: np.ndarray
    pull: np.ndarray
    spread: np.ndarray
    skew: np.ndarray
    """The a for which z + a (z² - 1) has each effect's skewness."""
    shared_skew: np.ndarray
    fan: np.ndarray
    """How the log of a typical effect's spread moves with each shared coordinate, as with a residual SD."""

    @classmethod
    def about(cls, points: np.ndarray, structure: Structure, sd: float) -> Normals:
        count, shared, (groups, width) = len(points), len(structure.shared), structure.blocks.shape
        return cls(
            points[:, structure.shared],
            np.tile(sd * np.eye(shared), (count, 1, 1)),
            points[:, structure.blocks],
            np.zeros((count, groups, width, shared)),
            np.tile(sd * np.eye(width), (count, groups, 1, 1)),
            np.zeros((count, groups, width)),
            np.zeros((count, shared)),
            np.zeros((count, shared)),
        )

    @property
    def arrays(self) -> list[np.ndarray]:
        return list(vars(self).values())

    def __getitem__(self, chosen: np.ndarray | slice | int) -> Normals:
        return Normals(*(array[chosen] for array in self.arrays))

    def __setitem__(self, chosen: np.ndarray, other: Normals) -> None:
        for mine, theirs in zip(self.arrays, other.arrays, strict=True):
            mine[chosen] = theirs

    def by_row(self, rows: int) -> Normals:
        """With the first axis cut into one for rows and one for each row's normals."""
        return Normals(*(array.reshape(rows, len(array) // rows, *array.shape[1:]) for array in self.arrays))

    def flat(self) -> Normals:
        """With those two axes joined again."""
        return Normals(*(a.reshape(a.shape[0] * a.shape[1], *a.shape[2:]) for a in self.arrays))

    @classmethod
    def joined(cls, parts: Sequence[Normals]) -> Normals:
        return cls(*map(np.concatenate, zip(*(part.arrays for part in parts), strict=True)))

    def on_scale(self, function: np.ufunc) -> Normals:
        """SDs are interpolated as logs, which keeps them positive."""
        root, spread = _with_diagonal(self.root, function), _with_diagonal(self.spread, function)
        return replace(self, root=root, spread=spread)

    def averaged(self, groups: int) -> Normals:
        """With the axes (row, node): so many groups, all like the average one."""

        def typical(array: np.ndarray) -> np.ndarray:
            return np.repeat(array.sum(axis=2, keepdims=True) / max(array.shape[2], 1), groups, axis=2)

        return replace(
            self, **{n: typical(getattr(self, n)) for n in ("effect_mean", "pull", "spread", "skew")}
        )

    @property
    def log_volume(self) -> np.ndarray:
        return _log_diagonal(self.root) + _log_diagonal(self.spread)


def total(values: np.ndarray) -> np.ndarray:
    return values.sum(axis=tuple(range(1, values.ndim)))


def diagonal(matrices: np.ndarray) -> np.ndarray:
    return np.diagonal(matrices, axis1=-2, axis2=-1)


def _with_diagonal(matrices: np.ndarray, function: np.ufunc) -> np.ndarray:
    changed, index = matrices.copy(), np.arange(matrices.shape[-1])
    changed[..., index, index] = function(matrices[..., index, index])
    return changed


def _log_diagonal(matrices: np.ndarray) -> np.ndarray:
    return total(np.log(diagonal(matrices)))
