"""The stage for hierarchies, and the pilot's choice of whether and how to take it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from misspec.analysis.posterior.weights import effective_size, normalised
from misspec.inference.compiler.graph import ModelGraph
from misspec.inference.density import Density
from misspec.inference.posterior.draws import Draws
from misspec.inference.problem import Pilot, Problem
from misspec.inference.samplers.importance import Round, count_passing, weigh
from misspec.inference.samplers.modes import starts_for
from misspec.inference.samplers.nested.beyond import has_far_mode
from misspec.inference.samplers.nested.grid import MOST_GRID_SCALES, Grid
from misspec.inference.samplers.nested.layout import Layout, as_start
from misspec.inference.samplers.nested.newton import fit_normals
from misspec.inference.samplers.nested.normals import Normals
from misspec.inference.samplers.nested.proposal import EVEN_COLUMNS, NestedProposal
from misspec.inference.samplers.nested.scatter import Scatter
from misspec.inference.samplers.nested.structure import MOST_SCALES, Structure, structures
from misspec.inference.starts import climbed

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
_MOST_ADDED = 2  # scales, beyond those that the graph shows
_MOST_POINTS = 32768  # with several scales


@dataclass
class Plan:
    """What the pilot has settled. `trouble` says why the stage is not to be taken, if it is not."""

    structure: Structure
    start: Layout | None = None
    share: float = 0.0
    """The typical ESS as a share of the points."""
    trouble: str = ""

    @property
    def is_quadratic(self) -> bool:
        """Whether all else is exactly normal given the scales, which makes each fit much cheaper."""
        return isinstance(self.start, Scatter) and self.start.is_quadratic

    def tuned(self, attempt: Round) -> Round:
        return replace(attempt, freedom=2 * attempt.freedom) if self.is_quadratic else attempt

    def rounds(self, effort: int) -> list[Round]:
        """Those that are likely to pass, cost less than NUTS would, and fit in memory."""
        scales = len(self.structure.scales)
        dimension = self.structure.dimension
        least = 0 if dimension < EVEN_COLUMNS else 2048
        most = min(_MOST_POINTS if scales > 1 else np.inf, _MOST_CELLS // dimension)
        likely = [own for own in _ROUNDS if own.needed <= 1.02 * self.share * own.points]
        chosen = [self.tuned(own) for own in likely if least <= own.points <= most]
        return [
            own.times(min(effort, 2 ** int(np.log2(_MOST_CELLS / dimension / own.points)))) for own in chosen
        ]


def _has_other_modes(
    density: Density, structure: Structure, rows: np.ndarray, layout: Layout, pilot: Pilot
) -> bool:
    """Whether searches from all over the prior, at the likeliest scales, end anywhere else that has mass."""
    starts = starts_for(density, pilot)
    offsets = np.vstack([starts.corners, starts.scattered[:4]])
    each = np.repeat(np.arange(len(rows)), len(offsets))
    scales = layout.middle[each]
    known = layout.normals_near(layout.middle)[each]
    known, known_mass, _ = fit_normals(density, structure, rows[each], scales, known, 10)
    points = (density.start[rows, None] + offsets).reshape(len(each), -1)
    begun = Normals.about(points, structure, 0.1)
    found, log_mass, settled = fit_normals(density, structure, rows[each], scales, begun, 40)
    for _ in range(3):  # on the flat side of a skewed effect, steps are short long before they arrive
        found, log_mass, settled = fit_normals(density, structure, rows[each], scales, found, 5)
    shared_apart = np.linalg.solve(known.root, (found.shared_mean - known.shared_mean)[..., None])
    effect_apart = np.linalg.solve(known.spread, (found.effect_mean - known.effect_mean)[..., None])
    is_apart = (np.abs(shared_apart) > 2).any(axis=(1, 2)) | (np.abs(effect_apart) > 2.5).any(axis=(1, 2, 3))
    return bool((settled & is_apart & (log_mass > known_mass - 10)).any())


def _cold_starts(density: Density, structure: Structure) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Rows, each with a point. A wide prior's middle may be far from the data, or too large a scale."""
    is_scale = np.isin(np.arange(density.dimension), structure.scales)
    for row, shift in zip(np.resize(density.rows, (3, 1)), (None, -4, 0), strict=True):
        own = density.take(row)
        yield (
            row,
            own.start
            if shift is None
            else climbed(own.logp_and_gradient, own.start + shift * is_scale, ~is_scale),
        )


@np.errstate(all="ignore")
def _trial(density: Density, structure: Structure, pilot: Pilot) -> Plan:
    kind: type[Layout] = Grid if len(structure.scales) <= MOST_GRID_SCALES else Scatter
    tries = (kind.found(density, structure, *begin) for begin in _cold_starts(density, structure))
    first = next(filter(None, tries), None)
    if first is None:
        return Plan(structure, trouble="its scales could not be located")
    start, judged = as_start(first, len(structure.blocks)), density.rows[:_JUDGED]
    rows, layout = start.laid(density, structure, judged, 64 * judged, 1)
    if layout is None:
        return Plan(structure, start, trouble="its scales could not be located")
    proposal = NestedProposal(structure, layout)
    points, log_density = proposal.points(rows, Plan(structure, start).tuned(_ROUNDS[1]))
    shares = effective_size(normalised(density.logp(points, rows) - log_density)) / _ROUNDS[1].points
    plan = Plan(structure, start.spanning(layout), float(np.quantile(np.nan_to_num(shares), 0.6)))
    if count_passing(density, rows, proposal, plan.rounds(1)) < len(judged) / 2:
        plan.trouble = "its importance weights are uneven"
    elif _has_other_modes(density, structure, rows, layout, pilot):
        plan.trouble = "it has several modes"
    return plan


def _best(plans: list[Plan]) -> Plan:
    def worth(plan: Plan) -> float:
        """Each scale adds nodes, and a quadratic needs half the steps at each."""
        return plan.share * 0.9 ** len(plan.structure.scales) * (1.4 if plan.is_quadratic else 1)

    return max(plans, key=lambda plan: (not plan.trouble, worth(plan)))


def _with_one_more_scale(plan: Plan, graph: ModelGraph) -> Structure | None:
    """With few observations, a residual SD sets the effects' spread as much as their own scale does."""
    structure, model = plan.structure, graph.model
    is_ample = plan.share > _AMPLE_SHARE and len(structure.scales) == 1 and not plan.trouble
    if is_ample or plan.is_quadratic or len(structure.scales) == MOST_SCALES:
        return None
    if plan.start is None:  # any bounded parameter is a guess
        bounded = graph.coordinates_of(rv for rv in model.free_RVs if model.rvs_to_transforms[rv])
        fans = bounded[structure.shared] * 1.0
    else:
        fans = np.abs(plan.start.normals_near(plan.start.middle).fan[0])
    if not fans.max(initial=0) > 0.01:
        return None
    chosen = structure.shared[fans.argmax()]
    return Structure(
        np.append(structure.scales, chosen), np.setdiff1d(structure.shared, chosen), structure.blocks
    )


def _borrowed(density: Density, pilot: Pilot) -> Plan | None:
    """For a number of groups that the pilot lacks: the plan of the nearest, if all else is the same."""
    graph = density.graph
    alike = [own for own in pilot.densities if own.graph.parameters == graph.parameters]
    nearest = min(alike, key=lambda own: abs(own.dimension - density.dimension), default=None)
    plan, found = nearest and plan_for(nearest, pilot), next(structures(density), None)
    if not (nearest and plan and plan.start and found):
        return None
    old, others = plan.structure, np.setdiff1d(np.arange(density.dimension), found.blocks)
    old_others = np.setdiff1d(np.arange(nearest.dimension), old.blocks)
    is_same = np.array_equal(graph.owners[others], nearest.graph.owners[old_others])
    if not is_same or found.blocks.shape[1] != old.blocks.shape[1]:
        return None
    scales, shared = (others[np.searchsorted(old_others, own)] for own in (old.scales, old.shared))
    start = as_start(plan.start, len(found.blocks))
    return replace(plan, structure=Structure(scales, shared, found.blocks), start=start)


def plan_for(density: Density, pilot: Pilot) -> Plan | None:
    """None if the model is no hierarchy."""

    def choose(pilot: Pilot) -> Plan | None:
        example = pilot.example(density)
        if example is None:
            return _borrowed(density, pilot)
        plans = [_trial(example, structure, pilot) for structure in structures(example)]
        latest = _best(plans) if plans else None
        for _ in range(_MOST_ADDED):
            if latest and (wider := _with_one_more_scale(latest, example.graph)):
                plans.append(latest := _trial(example, wider, pilot))
        return _best(plans) if plans else None

    return pilot.decide(("hierarchy", *density.graph.shapes), choose)


def weigh_hierarchy(problem: Problem, plan: Plan) -> Iterator[tuple[Draws, np.ndarray]]:
    """Draws for the rows whose grid could be laid, and whether each has a mode outside its grid.

    A row whose weights stay uneven has a `reason`.
    """
    structure, density = plan.structure, problem.density
    assert plan.start is not None
    stencil = 2 * (len(structure.shared) + structure.blocks.shape[1]) + 1
    step = max(1, _CHUNK_CELLS // (plan.start.normals.root.shape[1] * stencil * density.dimension))
    attempts = plan.rounds(problem.effort)
    for first in range(0, len(problem), step):
        chunk = problem.rows[first : first + step]
        rows, layout = plan.start.laid(density, structure, chunk, problem.batch.seeds[chunk], problem.effort)
        if layout:
            with_far_mode = rows[has_far_mode(density, structure, rows, layout)]
            for draws in weigh(problem, rows, NestedProposal(structure, layout), attempts):
                yield draws.with_outputs(sampler="hierarchical"), np.isin(draws.rows, with_far_mode)
