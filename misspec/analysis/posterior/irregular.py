"""HPD sets of draws that have point masses or several modes."""

import itertools

import numpy as np
from scipy.ndimage import uniform_filter1d

from misspec.analysis.posterior.sets import HPDSet, Sets, mass_beside_atom
from misspec.analysis.posterior.weights import effective_size, weighted_quantiles

EDGE = 1e-4  # the most extreme quantile that may end an interval
_CELLS = 400
_SMALLEST_ATOM = 0.02  # lighter ties are taken for a chain's rejections


def valley_depth(spacings: np.ndarray) -> np.ndarray:
    """How many times thinner the density is at each place than at the lower of the peaks on either side."""
    left = np.minimum.accumulate(spacings, axis=-1)
    right = np.minimum.accumulate(spacings[..., ::-1], axis=-1)[..., ::-1]
    return spacings / np.maximum(left, right)


def likeliest_integers(values: np.ndarray, weights: np.ndarray, level: float) -> HPDSet:
    distinct, index = np.unique(values, return_inverse=True)
    masses = np.bincount(index, weights)
    order = np.argsort(-masses, kind="stable")
    chosen = np.sort(distinct[order[: np.searchsorted(np.cumsum(masses[order]), level) + 1]])
    runs = np.split(chosen, np.flatnonzero(np.diff(chosen) > 1) + 1)
    return HPDSet(tuple((float(run[0]), float(run[-1])) for run in runs))


def irregular_set(values: np.ndarray, weights: np.ndarray, level: float) -> HPDSet | None:
    """The HPD set of draws that have point masses or several modes, or None if they have neither."""
    distinct, index, repeats = np.unique(values, return_inverse=True, return_counts=True)
    masses = np.bincount(index, weights)
    is_atom = (masses >= _SMALLEST_ATOM) & ((repeats > 4) | (masses > 0.5))
    included, share = mass_beside_atom(np.asarray(masses[is_atom].sum()), level)
    atoms = np.flatnonzero(is_atom)[np.argsort(-masses[is_atom])]
    atoms = atoms[: np.searchsorted(np.cumsum(masses[atoms]), level) + 1]
    pieces = [(point, point) for point in distinct[atoms]] if included else []
    if share > 0:
        rest = masses[~is_atom] / masses[~is_atom].sum()
        edges = weighted_quantiles(
            distinct[None, ~is_atom], rest[None], np.linspace(EDGE, 1 - EDGE, _CELLS + 1)
        )[0]
        valleys = _valleys(np.diff(edges), float(effective_size(rest)))
        if not valleys and not is_atom.any():
            return None
        pieces += _shortest_cover(edges, valleys, max(1, round(float(share) * _CELLS)))
    return Sets.union(np.array([pieces]))[0]


def _valleys(spacings: np.ndarray, size: float) -> list[int]:
    """The cells that separate modes: those where the density dips by more than noise could explain."""
    window = int(np.clip(_CELLS * 40 / size, 8, 80))
    needed = np.exp(5.5 * np.sqrt(_CELLS / (window * size)))
    smooth = np.maximum(uniform_filter1d(spacings, window, mode="nearest"), 1e-300)

    def search(first: int, last: int) -> list[int]:
        if last - first < 3:
            return []
        depth = valley_depth(smooth[first:last])
        if not depth.max() > needed:
            return []
        centre = first + int(depth.argmax())
        near = max(first, centre - window // 2)
        cell = near + int(spacings[near : min(last, centre + window // 2 + 1)].argmax())
        return [*search(first, cell), cell, *search(cell + 1, last)]

    return search(0, len(spacings))


def _shortest_cover(edges: np.ndarray, valleys: list[int], cells: int) -> list[tuple[float, float]]:
    """At most one interval for each mode, holding `cells` of the equally likely cells in the least length."""
    bounds = [0, *(cell + 1 for cell in valleys), len(edges) - 1]
    spacings = np.diff(edges)
    # Narrow cells are dense ones. Each mode gets as many cells as it has among the narrowest.
    taken = np.zeros(len(spacings), bool)
    taken[np.argsort(spacings, kind="stable")[:cells]] = True
    pieces = []
    for first, last in itertools.pairwise(bounds):
        if count := int(taken[first:last].sum()):
            start = first + int(np.argmin(edges[first + count : last + 1] - edges[first : last + 1 - count]))
            pieces.append((edges[start], edges[start + count]))
    return pieces
