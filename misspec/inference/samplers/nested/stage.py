"""The stage for hierarchies, and the pilot's choice of whether and how to take it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from misspec.analysis.posterior.draws import effective_size, normalised
from misspec.inference.density import Density
from misspec.inference.posterior.draws import Draws
from misspec.inference.problem import Pilot, Problem
from misspec.inference.samplers.importance import Round, weigh
from misspec.inference.samplers.modes import starts_for
from misspec.inference.samplers.nested.grid import Grid, cold_start, lay_grid
from misspec.inference.samplers.nested.normals import Normals, fit_normals
from misspec.inference.samplers.nested.proposal import GridProposal
from misspec.inference.samplers.nested.structure import Structure, structures

_ROUNDS = (
    Round(2048, 12, 1536),
    Round(4096, 12, 2000, worthwhile=600),
    Round(8192, 6, 3000, worthwhile=300),
    Round(16384, 6, 4000, worthwhile=300),
    Round(32768, 6, 4000, worthwhile=300),
    Round(131072, 6, 8000, worthwhile=1000),
)
_CHUNK_CELLS = 2**20
_MOST_CELLS = 2**25  # of one data set's points
_JUDGED = 6  # pilot data sets
_LEAST_SHARE = 0.08  # of the points that must count, in a typical data set


@dataclass
class Plan:
    """What the pilot has settled. `trouble` says why the stage is not to be taken, if it is not."""

    structure: Structure
    start: Grid | None = None
    share: float = 0.0
    """The typical ESS as a share of the points."""
    trouble: str = ""

    def rounds(self, dimension: int, effort: int) -> list[Round]:
        """Those that are likely to pass, and that fit in memory."""
        likely = [own for own in _ROUNDS if own.needed <= 1.1 * self.share * own.points] or [_ROUNDS[-1]]
        most = max(_MOST_CELLS // dimension, likely[0].points)
        return [
            own.times(min(effort, 2 ** int(np.log2(most / own.points))))
            for own in likely
            if own.points <= most
        ]


def _typical(grid: Grid) -> Grid:
    """One row's grid with every group made like the average, as a start for other data sets."""
    mean, root, *effects = grid.normals.arrays
    averaged = [
        np.broadcast_to(own.mean(axis=2, keepdims=True), own.shape) if own.size else own for own in effects
    ]
    return replace(grid, normals=Normals(mean, root, *averaged))


def _has_other_modes(
    density: Density, structure: Structure, rows: np.ndarray, grid: Grid, pilot: Pilot
) -> bool:
    """Whether searches from all over the prior, at the likeliest scales, end anywhere else that has mass."""
    starts = starts_for(density, pilot)
    offsets = np.vstack([starts.corners, starts.scattered[:4]])
    each = np.repeat(np.arange(len(rows)), len(offsets))
    scales = grid.axes.middle[each]
    known = grid.normals_at(grid.axes.middle[:, :, None])[each]
    known, known_mass, _ = fit_normals(density, structure, rows[each], scales, known, 10)
    points = (density.start[rows, None] + offsets).reshape(len(each), -1)
    begun = Normals.about(points, structure, 0.1)
    found, log_mass, settled = fit_normals(density, structure, rows[each], scales, begun, 40)
    shared_apart = np.linalg.solve(known.root, (found.shared_mean - known.shared_mean)[..., None])
    effect_apart = np.linalg.solve(known.spread, (found.effect_mean - known.effect_mean)[..., None])
    is_apart = (np.abs(shared_apart) > 2).any(axis=(1, 2)) | (np.abs(effect_apart) > 2.5).any(axis=(1, 2, 3))
    return bool((settled & is_apart & (log_mass > known_mass - 10)).any())


@np.errstate(all="ignore")
def _trial(density: Density, structure: Structure, pilot: Pilot) -> Plan:
    for row in density.rows[:3, None]:
        if first := lay_grid(density, structure, row, cold_start(density, structure, row), 1, is_cold=True)[
            1
        ]:
            break
    else:
        return Plan(structure, trouble="its scales could not be located")
    start, judged = _typical(first), density.rows[:_JUDGED]
    rows, grid = lay_grid(density, structure, judged, start[np.zeros_like(judged)], 1)
    if grid is None:
        return Plan(structure, start, trouble="its scales could not be located")
    points, log_density = GridProposal(structure, grid).points(rows, _ROUNDS[0])
    shares = np.zeros(len(judged))
    shares[rows] = effective_size(normalised(density.logp(points, rows) - log_density)) / points.shape[1]
    plan = Plan(structure, start, float(np.quantile(np.nan_to_num(shares), 0.6)))
    if plan.share < _LEAST_SHARE:
        plan.trouble = "its effects are too far from normal"
    elif _has_other_modes(density, structure, rows, grid, pilot):
        plan.trouble = "it has several modes"
    return plan


def plan_for(density: Density, pilot: Pilot) -> Plan | None:
    """None if the model is no hierarchy. A model of a size that the pilot lacks is its own pilot."""
    shapes = density.graph.shapes

    def choose(example: Density) -> Plan | None:
        plans = [_trial(example, structure, pilot) for structure in structures(example)]
        return max(plans, key=lambda plan: (not plan.trouble, plan.share), default=None)

    for example in pilot.densities:
        if example.graph.shapes == shapes:
            return pilot.decide(("hierarchy", *shapes), lambda _: choose(example))
    return None


def weigh_hierarchy(problem: Problem, plan: Plan) -> Iterator[Draws]:
    """Draws for the rows whose grid could be laid. A row whose weights stay uneven has a `reason`."""
    structure, density = plan.structure, problem.density
    assert plan.start is not None
    stencil = 2 * (len(structure.shared) + structure.blocks.shape[1]) + 1
    step = max(1, _CHUNK_CELLS // (plan.start.log_mass.size * stencil * density.dimension))
    attempts = plan.rounds(density.dimension, problem.effort)
    for first in range(0, len(problem), step):
        chunk = problem.rows[first : first + step]
        rows, grid = lay_grid(density, structure, chunk, plan.start[np.zeros_like(chunk)], problem.effort)
        if grid:
            for draws in weigh(problem, rows, GridProposal(structure, grid), attempts):
                yield draws.with_outputs(sampler="hierarchical")
