"""What lies past the ends of a grid: a prior at odds with the data can put a second mode there."""

import numpy as np

from misspec.inference.density import Density
from misspec.inference.samplers.nested.grid import Grid
from misspec.inference.samplers.nested.normals import fit_normals
from misspec.inference.samplers.nested.structure import Structure

_STRIDE = 1.5  # in the log of a scale
_REACH = 7.0  # from the peak
_HOPELESS = 100.0  # this and the next two are falls of the log density from its peak
_HEAVY = 7.0
_NEGLIGIBLE = 12.0
_RISE = 0.5
_STEPS = 5


@np.errstate(all="ignore")
def has_far_mode(density: Density, structure: Structure, rows: np.ndarray, grid: Grid) -> np.ndarray:
    """For each row, whether the density climbs again on a walk outwards from each end of each scale."""
    axes = grid.axes
    row, scale, end = np.indices((*axes.middle.shape, 2)).reshape(3, -1)
    walks = np.arange(len(row))
    at = axes.middle[row]
    at[walks, scale] = np.where(end, axes.high[row, scale], axes.low[row, scale])
    normals = grid[row].normals_at(at[:, :, None])
    deepest = grid.profiles()[row, scale, -end]
    peak = grid.log_mass.max(axis=1)[row]
    # The more groups, the narrower a mode, and the further below its top a stride may land.
    worth_seeing = _NEGLIGIBLE + structure.blocks.size / 2

    found = np.zeros(len(rows), bool)
    while True:
        at[walks, scale[walks]] += np.where(end[walks], _STRIDE, -_STRIDE)
        walks = walks[np.abs(at - axes.middle[row]).max(axis=1)[walks] < _REACH]
        if not len(walks):
            return found
        fitted, log_mass, settled = fit_normals(
            density, structure, rows[row[walks]], at[walks], normals[walks], _STEPS
        )
        normals[walks] = fitted
        fall = peak[walks] - log_mass
        has_risen = (fall < deepest[walks] - _RISE) & (fall < worth_seeing)
        found[row[walks][has_risen | (fall < _HEAVY)]] = True
        deepest[walks] = np.where(settled, np.maximum(deepest[walks], fall), deepest[walks])
        walks = walks[fall < _HOPELESS + worth_seeing]
