"""What lies beyond the draws: a bound that the posterior runs up to, or a tail that never ends."""

from typing import TYPE_CHECKING

import numpy as np
import pytensor.tensor as pt

from misspec.inference.compiler.changes.noncentred import centred_effects

if TYPE_CHECKING:
    from misspec.inference.compiler.graph import ModelGraph
    from misspec.inference.posterior.draws import Draws

_DEPTHS = np.array([10.0, 20, 40, 800])  # in unconstrained space; at the last, exp is exactly 0
_FAR = np.array([20.0, 40, 80])  # in posterior SDs
_SLOWEST_DECAY = 0.72  # for each doubling of the distance; a density like 1 / x loses log 2
_NO_DECAY = 1e-4  # less than that of a proper prior, however vague
_LARGEST_PROBED = 10  # elements of a variable


def _standardised(points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's points about their mean, and their SDs."""
    apart = points - np.vecmat(weights, points)[:, None]
    return apart, np.sqrt(np.vecmat(weights, apart**2))


def _own_priors(graph: "ModelGraph") -> list:
    return graph.of_point([pt.stack([graph.terms[name].sum() for name in graph.parameters])])


@np.errstate(all="ignore")
def bounds(
    draws: "Draws", name: str, places: np.ndarray, elements: np.ndarray, is_outer: np.ndarray
) -> np.ndarray:
    """For some elements of an estimand, the value that it tends to beyond its outer draws, or NaN.

    It follows the parameter that drives those draws to its limit. A prior that vanishes there rules it out.
    """
    problem, rows = draws.problem, draws.rows[places]
    points, weights = draws.points[places], draws.weights[places]
    apart, sds = _standardised(points, weights)
    pull = np.nan_to_num(np.vecmat(weights * is_outer, apart) / sds)
    each = np.arange(len(places))
    driver = np.abs(pull).argmax(axis=1)
    path = np.repeat(points[each, (weights * is_outer).argmax(axis=1)][:, None], len(_DEPTHS), axis=1)
    path[each, :, driver] += np.sign(pull[each, driver])[:, None] * _DEPTHS

    values = problem.values([name], path, rows)[name].reshape(*path.shape[:2], -1)[each, :, elements]
    limit = np.where(np.isfinite(values[:, 3]), values[:, 3], values[:, 2])
    approach = np.diff(np.log(np.abs(values[:, :2] - limit[:, None])))[:, 0]
    priors = problem.density.evaluate("own priors", _own_priors, path[:, :2], rows)[0]
    fall = np.diff(priors[each, :, problem.density.graph.owners[driver]])[:, 0]
    return np.where(fall >= approach - 1, limit, np.nan)


def may_be_improper(graph: "ModelGraph") -> np.ndarray:
    """For each coordinate: whether its prior is flat, or has a bound at which a Potential could blow up."""
    model = graph.model
    is_bounded = np.array([model.rvs_to_transforms[rv] is not None for rv in model.free_RVs])
    is_small = np.bincount(graph.owners, minlength=len(is_bounded)) <= _LARGEST_PROBED
    return graph.is_flat | ((is_bounded & is_small)[graph.owners] & bool(model.potentials))


@np.errstate(all="ignore")
def looks_improper(draws: "Draws") -> np.ndarray:
    """Whether the density levels off along such a coordinate, however clean its peak is."""
    density = draws.problem.density
    flat = np.flatnonzero(may_be_improper(density.graph))
    least_decay = np.tile(np.where(density.graph.is_flat[flat], _SLOWEST_DECAY, _NO_DECAY), 2)
    sds = _standardised(draws.points[:, :, flat], draws.weights)[1]
    centre = np.vecmat(draws.weights, draws.points)
    if standardised := density.non_centred:
        # As a hierarchy's scale shrinks, its effects must shrink with it.
        density = standardised
        centre = np.where(density.graph.coordinates_of(centred_effects(density.graph.model)), 1.0, centre)
    axes = np.fmax(sds, 1)[:, :, None] * np.eye(density.dimension)[flat]
    moves = np.concatenate([axes, -axes], axis=1)[:, :, None] * _FAR[:, None]
    logp = density.logp(centre[:, None] + moves.reshape(len(draws), -1, density.dimension), draws.rows)
    return (np.diff(logp.reshape(len(draws), -1, len(_FAR))) > -least_decay[:, None]).all(axis=2).any(axis=1)
