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
from misspec.inference.samplers.nested.beyond import has_far_mode
from misspec.inference.samplers.nested.grid import Grid, cold_start, lay_grid
from misspec.inference.samplers.nested.normals import Normals, fit_normals
from misspec.inference.samplers.nested.proposal import EVEN_COLUMNS, GridProposal
from misspec.inference.samplers.nested.structure import MOST_SCALES, Structure, structures

_ROUNDS = (
    Round(1024, 12, 900, heaviest=0.004),
    Round(2048, 12, 1536),
    Round(4096, 12, 2000, worthwhile=600),
    Round(8192, 10, 3000, worthwhile=300),
    Round(16384, 8, 4000, worthwhile=300),
    Round(32768, 6, 4000, worthwhile=300),
    Round(131072, 6, 8000, worthwhile=2000),
)
_CHUNK_CELLS = 2**20
_MOST_CELLS = 2**25  # of one data set's points
_JUDGED = 6  # pilot data sets
_AMPLE_SHARE = 0.8
_MOST_POINTS = {1: 131072, 2: 32768, 3: 16384}  # by the number of scales


@dataclass
class Plan:
    """What the pilot has settled. `trouble` says why the stage is not to be taken, if it is not."""

    structure: Structure
    start: Grid | None = None
    share: float = 0.0
    """The typical ESS as a share of the points."""
    trouble: str = ""

    def rounds(self, effort: int) -> list[Round]:
        """Those that are likely to pass, cost less than NUTS would, and fit in memory."""
        scales = len(self.structure.scales)
        dimension = self.structure.dimension
        least = 0 if dimension < EVEN_COLUMNS else 2048
        most = min(_MOST_POINTS[scales], _MOST_CELLS // dimension)
        likely = [own for own in _ROUNDS if own.needed <= 1.02 * self.share * own.points]
        chosen = [own for own in likely if least <= own.points <= most]
        return [
            own.times(min(effort, 2 ** int(np.log2(_MOST_CELLS / dimension / own.points)))) for own in chosen
        ]


def _typical(grid: Grid) -> Grid:
    """One row's grid with every group made like the average, as a start for other data sets."""
    own = {name: getattr(grid.normals, name) for name in ("effect_mean", "pull", "spread", "skew")}
    means = {
        name: np.broadcast_to(a.mean(axis=2, keepdims=True), a.shape) for name, a in own.items() if a.size
    }
    return replace(grid, normals=replace(grid.normals, **means))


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
    proposal = GridProposal(structure, grid)

    def weights(places: np.ndarray, attempt: Round) -> np.ndarray:
        points, log_density = proposal[places].points(rows[places], attempt)
        return normalised(density.logp(points, rows[places]) - log_density)

    left = np.arange(len(rows))
    shares = np.nan_to_num(effective_size(weights(left, _ROUNDS[1])) / _ROUNDS[1].points)
    plan = Plan(structure, start.over(grid.axes.union()), float(np.quantile(shares, 0.6)))
    for attempt in plan.rounds(1):
        if len(rows) - len(left) < len(judged) / 2:
            left = np.array(
                [place for place in left if not attempt.passes(weights(place[None], attempt))], int
            )
    if len(rows) - len(left) < len(judged) / 2:
        plan.trouble = "its importance weights are uneven"
    elif _has_other_modes(density, structure, rows, grid, pilot):
        plan.trouble = "it has several modes"
    return plan


def _best(plans: list[Plan]) -> Plan:
    return max(plans, key=lambda plan: (not plan.trouble, plan.share))


def _with_one_more_scale(plan: Plan) -> Structure | None:
    """With few observations, a residual SD sets the effects' spread as much as their own scale does."""
    structure = plan.structure
    is_ample = plan.share > _AMPLE_SHARE and not plan.trouble
    if plan.start is None or is_ample or len(structure.scales) == MOST_SCALES:
        return None
    fans = np.abs(plan.start.normals.fan[0]).mean(axis=0)
    if not fans.max(initial=0) > 0.01:
        return None
    chosen = structure.shared[fans.argmax()]
    return Structure(
        np.append(structure.scales, chosen), np.setdiff1d(structure.shared, chosen), structure.blocks
    )


def plan_for(density: Density, pilot: Pilot) -> Plan | None:
    """None if the model is no hierarchy, or has a size that the pilot lacks."""
    shapes = density.graph.shapes

    def choose(pilot: Pilot) -> Plan | None:
        example = next((own for own in pilot.densities if own.graph.shapes == shapes), None)
        if example is None:
            return None
        plans = [_trial(example, structure, pilot) for structure in structures(example)]
        if plans and (wider := _with_one_more_scale(_best(plans))):
            plans.append(_trial(example, wider, pilot))
        return _best(plans) if plans else None

    return pilot.decide(("hierarchy", *shapes), choose)


def weigh_hierarchy(problem: Problem, plan: Plan) -> Iterator[tuple[Draws, np.ndarray]]:
    """Draws for the rows whose grid could be laid, and whether each has a mode outside its grid.

    A row whose weights stay uneven has a `reason`.
    """
    structure, density = plan.structure, problem.density
    assert plan.start is not None
    stencil = 2 * (len(structure.shared) + structure.blocks.shape[1]) + 1
    step = max(1, _CHUNK_CELLS // (plan.start.log_mass.size * stencil * density.dimension))
    attempts = plan.rounds(problem.effort)
    for first in range(0, len(problem), step):
        chunk = problem.rows[first : first + step]
        rows, grid = lay_grid(density, structure, chunk, plan.start[np.zeros_like(chunk)], problem.effort)
        if grid:
            with_far_mode = rows[has_far_mode(density, structure, rows, grid)]
            for draws in weigh(problem, rows, GridProposal(structure, grid), attempts):
                yield draws.with_outputs(sampler="hierarchical"), np.isin(draws.rows, with_far_mode)
