"""Nodes that are drawn where the scales' posterior is, for more scales than a grid can cover.

The normals at the nodes are smoothed by a polynomial in the scales.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Self

import numpy as np

from misspec.analysis.posterior.weights import normalised
from misspec.inference.density import Density
from misspec.inference.samplers.adaptive import close_in
from misspec.inference.samplers.importance import Round
from misspec.inference.samplers.nested.layout import Drawing, Ends
from misspec.inference.samplers.nested.newton import fit_normals, fit_quadratic
from misspec.inference.samplers.nested.normals import Normals
from misspec.inference.samplers.nested.proposal import NestedProposal
from misspec.inference.samplers.nested.structure import Structure
from misspec.inference.samplers.warped import Warped

_MOST_TERMS = 70  # of a quartic; with more, a cubic serves
_NODES_A_TERM = 3
_RIDGE = 1e-4
_SURVEY = Round(1024, 12, 0)
_LOGISTIC_SCALE = 0.6  # at which a logistic is just wider than a standard normal
_END_SCORE = 3.0


@cache
def _monomials(scales: int) -> list[tuple[int, int]]:
    """Each after the constant, as the place of an earlier one and the scale that multiplies it."""
    highest = 4 if math.comb(scales + 4, 4) <= _MOST_TERMS else 3
    factors = [
        own
        for degree in range(highest + 1)
        for own in itertools.combinations_with_replacement(range(scales), degree)
    ]
    return [(factors.index(own[:-1]), own[-1]) for own in factors[1:]]


def _terms(scales: np.ndarray, middle: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """terms[..., point, term] at scales[..., point, scale]. They level off, as a normal does near a bound."""
    reach = np.maximum(2 * spread, 1.5)[..., None]
    bent = np.tanh((scales.mT - middle[..., None]) / reach) * (reach / spread[..., None])
    monomials = _monomials(scales.shape[-1])
    terms = np.ones((1 + len(monomials), *scales.shape[:-1]))
    for place, (earlier, scale) in enumerate(monomials, 1):
        np.multiply(terms[earlier], bent[..., scale, :], out=terms[place])
    return np.moveaxis(terms, 0, -1)


def _mapped(matrices: np.ndarray, normals: Normals) -> Normals:
    """Arrays with the axes (row, old), carried to (row, new) by matrices[row, new, old]."""
    shape = matrices.shape[:2]
    return Normals(
        *((matrices @ a.reshape(*a.shape[:2], -1)).reshape(*shape, *a.shape[2:]) for a in normals.arrays)
    )


@dataclass
class Scatter:
    """`normals` has the coefficients of a polynomial, whose variables are set by `middle` and `spread`."""

    scales: Warped
    middle: np.ndarray
    spread: np.ndarray
    normals: Normals
    is_quadratic: bool = False
    """Whether one Newton step finds each normal, as in a linear model."""

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        parts = self.scales[rows], self.middle[rows], self.spread[rows], self.normals[rows]
        return type(self)(*parts, self.is_quadratic)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        middle, spread = (np.concatenate([getattr(p, name) for p in parts]) for name in ("middle", "spread"))
        normals = Normals.joined([part.normals for part in parts])
        return cls(
            Warped.joined([part.scales for part in parts]), middle, spread, normals, parts[0].is_quadratic
        )

    def _normals_at(self, scales: np.ndarray) -> Normals:
        """At scales[row, node, scale], with the rows and nodes on one axis."""
        return _mapped(_terms(scales, self.middle, self.spread), self.normals).flat().on_scale(np.exp)

    def normals_near(self, scales: np.ndarray) -> Normals:
        return self._normals_at(scales[:, None])

    def _smooth(self, places: np.ndarray, nodes: np.ndarray, normals: Normals, weights: np.ndarray) -> None:
        """Refit some rows' polynomials to the normals at nodes[row, node, scale]."""
        self.middle[places] = middle = np.vecmat(weights, nodes)
        self.spread[places] = spread = np.sqrt(np.vecmat(weights, (nodes - middle[:, None]) ** 2))
        terms = _terms(nodes, middle, spread)
        weighted = terms.mT * weights[:, None]
        ridge = _RIDGE * np.diag(np.arange(terms.shape[2]) > 0)
        solver = np.linalg.solve(
            np.nan_to_num(weighted @ terms) + ridge + 1e-12 * np.eye(len(ridge)), weighted
        )
        self.normals[places] = _mapped(solver, normals.on_scale(np.log).by_row(len(places)))

    @np.errstate(all="ignore")
    def _moved(
        self, density: Density, structure: Structure, rows: np.ndarray, seeds: np.ndarray, steps: int
    ) -> Self:
        moved = self[np.zeros_like(rows)]

        def log_mass(nodes: np.ndarray, places: np.ndarray, log_proposal: np.ndarray) -> np.ndarray:
            each = np.repeat(rows[places], nodes.shape[1]), nodes.reshape(-1, nodes.shape[2])
            fit = fit_quadratic if self.is_quadratic else fit_normals
            normals, found, settled = fit(density, structure, *each, moved[places]._normals_at(nodes), steps)
            found, settled = found.reshape(nodes.shape[:2]), settled.reshape(nodes.shape[:2])
            # Light nodes keep a say, as the polynomial must hold in the tails too.
            say = np.clip(normalised(found - log_proposal) * nodes.shape[1], 0.01, 1)
            say *= np.where(settled, 1, 1e-4)
            moved._smooth(places, nodes, normals, say / say.sum(axis=1, keepdims=True))
            return found

        count = 2 ** int(np.ceil(np.log2(_NODES_A_TERM * self.normals.root.shape[1])))
        moved.scales = close_in(log_mass, moved.scales, seeds, Round(count, 8, 0))
        points, log_proposal = NestedProposal(structure, moved).points(seeds // 8, _SURVEY)
        weights = normalised(density.logp(points, rows) - log_proposal)
        return moved.refitted(points[..., structure.scales], weights, _SURVEY)

    @classmethod
    def found(cls, density: Density, structure: Structure, row: np.ndarray, start: np.ndarray) -> Self | None:
        middle = start[:, structure.scales]
        constant = np.eye(1 + len(_monomials(middle.shape[1])))[None, :, :1]
        normals = _mapped(constant, Normals.about(start, structure, 0.1).on_scale(np.log).by_row(1))
        spread = np.ones_like(middle)
        found = cls(Warped.normal(middle, spread), middle, spread, normals)._moved(
            density, structure, row, row, 40
        )
        if not found._is_finite():
            return None
        elsewhere = found.middle + np.minimum(found.spread, 0.3)
        once = fit_quadratic(density, structure, row, elsewhere, found.normals_near(found.middle), 1)
        twice = fit_quadratic(density, structure, row, elsewhere, once[0], 1)
        return replace(found, is_quadratic=bool(np.abs(once[1] - twice[1]) < 1e-4))

    def _is_finite(self) -> np.ndarray:
        return np.isfinite(self.scales.knots.sum(axis=(1, 2)) + self.normals.effect_mean.sum(axis=(1, 2, 3)))

    def laid(
        self, density: Density, structure: Structure, rows: np.ndarray, seeds: np.ndarray, effort: int
    ) -> tuple[np.ndarray, Self | None]:
        moved = self._moved(density, structure, rows, seeds, 12)
        is_finite = moved._is_finite()
        return rows[is_finite], moved[is_finite] if is_finite.any() else None

    def spanning(self, others: Self) -> Self:
        points = others.scales.points(np.arange(len(others.middle)), _SURVEY)[0].reshape(
            1, -1, self.middle.shape[1]
        )
        return replace(
            self, scales=Warped.fitted(points, np.full(points.shape[:2], 1 / points.shape[1]), _SURVEY)
        )

    def ends(self) -> Ends:
        scores = np.broadcast_to([[-_END_SCORE], [_END_SCORE]], (len(self.middle), 2, self.middle.shape[1]))
        values = self.scales.at(scores)[0].mT
        return Ends(values, np.full(values.shape, -np.inf))

    def _draw(self, row: int, uniform: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Logistic scores have tails as heavy as a log scale's, and cheap quantiles."""
        own = self.scales[row : row + 1]
        logs = np.log(np.clip([uniform, 1 - uniform], 1e-12, None))
        scores = own.scores.centre + (logs[0] - logs[1]) @ (_LOGISTIC_SCALE * own.scores.factor[0].mT)
        (scales,), (log_jacobian,) = own.at(scores)
        log_density = (logs[0] + logs[1]) @ np.ones(uniform.shape[1]) - log_jacobian
        return scales.T, log_density, _terms(scales, self.middle[row], self.spread[row])

    def drawings(self) -> list[Drawing]:
        return [partial(self._draw, row) for row in range(len(self.middle))]

    def refitted(self, scales: np.ndarray, weights: np.ndarray, coming: Round) -> Self:
        return replace(self, scales=Warped.fitted(scales, weights, coming))
