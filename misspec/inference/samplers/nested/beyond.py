"""What lies past the ends of a layout: a prior at odds with the data can put a second mode there."""

import numpy as np

from misspec.inference.density import Density
from misspec.inference.samplers.nested.layout import Layout
from misspec.inference.samplers.nested.newton import fit_normals
from misspec.inference.samplers.nested.structure import Structure

_STRIDE = 1.5  # in the log of a scale
_REACH = 7.0  # from the peak
_HOPELESS = 100.0  # this and the next two are falls of the log density from its peak
_HEAVY = 7.0
_NEGLIGIBLE = 12.0
_RISE = 0.5
_STEPS = 5


@np.errstate(all="ignore")
def has_far_mode(density: Density, structure: Structure, rows: np.ndarray, layout: Layout) -> np.ndarray:
    """For each row, whether the density climbs again on a walk outwards from each end of each scale."""
    middle, ends = layout.middle, layout.ends()
    row, scale, end = np.indices(ends.values.shape).reshape(3, -1)
    walks = np.arange(len(row))
    at = middle[row]
    at[walks, scale] = ends.values.ravel()
    normals, deepest = layout[row].normals_near(at), ends.falls.ravel()
    peak, heavy = ends.peak, _HEAVY
    if peak is None:  # its own tails reach on, so only a second rise can be missed
        peak = fit_normals(density, structure, rows, middle, layout.normals_near(middle), _STEPS)[1]
        heavy = -np.inf
    peak = peak[row]
    # The more groups, the narrower a mode, and the further below its top a stride may land.
    worth_seeing = _NEGLIGIBLE + structure.blocks.size / 2

    found = np.zeros(len(rows), bool)
    while True:
        at[walks, scale[walks]] += np.where(end[walks], _STRIDE, -_STRIDE)
        walks = walks[np.abs(at - middle[row]).max(axis=1)[walks] < _REACH]
        if not len(walks):
            return found
        fitted, log_mass, settled = fit_normals(
            density, structure, rows[row[walks]], at[walks], normals[walks], _STEPS
        )
        normals[walks] = fitted
        fall = peak[walks] - log_mass
        has_risen = (fall < deepest[walks] - _RISE) & (fall < worth_seeing)
        found[row[walks][has_risen | (fall < heavy)]] = True
        deepest[walks] = np.where(settled, np.maximum(deepest[walks], fall), deepest[walks])
        walks = walks[fall < _HOPELESS + worth_seeing]
