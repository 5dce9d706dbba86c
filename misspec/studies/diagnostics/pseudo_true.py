"""Pseudo-true values: the parameters that a model converges to, whether or not it is right."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from misspec.errors import InputError, check_count
from misspec.inference.compiler.audit import WrongProgramError
from misspec.inference.compiler.factory import Route
from misspec.inference.derivatives import curvature, sandwich_root, slopes
from misspec.inference.problem import Problem
from misspec.inference.samplers.modes import find_modes
from misspec.studies.estimands import Target
from misspec.studies.methods.bayesian import BayesianMethod
from misspec.studies.methods.method import Method
from misspec.studies.run.runner import ONE_AT_A_TIME, Runner
from misspec.studies.scenarios import label_table

_STEP = 1e-4  # in posterior SDs
_MOST_BYTES = 2**29
_FIRST_REPLICATE = 2**31  # far from the study's own, so that the target is independent of the estimates


def _each_dataset(problems: Sequence[Problem], points: np.ndarray) -> np.ndarray:
    """The log-likelihood of every data set at the same points."""
    return np.concatenate([p.log_likelihood(np.tile(points, (len(p), 1, 1)), p.rows) for p in problems])


def _has_fixed_bounds(problem: Problem, point: np.ndarray) -> bool:
    """Where a bound is set from the data, one point is another parameter value in each data set."""
    points = np.tile(point, (len(problem), 1, 1))
    (natural,) = problem.density.evaluate("to natural", lambda g: [g.to_natural], points, problem.rows)
    return np.allclose(natural, natural[0], rtol=1e-9, atol=0)


@np.errstate(all="ignore")
def _maximum(problems: Sequence[Problem]) -> tuple[np.ndarray, np.ndarray] | None:
    """The pooled maximum-likelihood point and a root of its sandwich covariance, or None if it has none."""
    first = problems[0]
    peaks = find_modes(first.take(slice(16)).density, first.pilot)
    if not len(peaks.rows):
        return None
    typical = np.argsort(peaks.centre[:, 0])[len(peaks.rows) // 2]
    origin, factor = peaks.centre[typical], peaks.factor[typical]
    if not _has_fixed_bounds(first, origin):
        return None

    def each(points: np.ndarray) -> np.ndarray:
        return _each_dataset(problems, points[0]).T[None]

    def scores(whitened: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, rises, _ = slopes(each, (origin + factor @ whitened)[None], _STEP * factor.T[None])
        return values[0], rises[0].T / _STEP

    def loss(whitened: np.ndarray) -> tuple[float, np.ndarray]:
        values, gradients = scores(whitened)
        return float(np.nan_to_num(-values.mean(), nan=np.inf)), -gradients.mean(axis=0)

    best = minimize(loss, np.zeros(len(origin)), jac=True, method="BFGS", options={"gtol": 1e-5}).x
    centre, gradients = origin + factor @ best, scores(best)[1]
    hessian = curvature(lambda points: each(points).mean(axis=2), centre[None], factor[None])[2][0]
    # A direction in which the likelihood is flat is set by the prior alone, at any sample size.
    is_curved = np.isfinite(hessian).all() and np.linalg.eigvalsh(hessian)[0] > 1e-3
    if not (is_curved and np.abs(gradients.mean(axis=0)).max() < 1e-3):
        return None
    return centre, factor @ sandwich_root(hessian * len(gradients), gradients)


def _value(problems: Sequence[Problem], name: str, centre: np.ndarray, root: np.ndarray) -> tuple[Any, Any]:
    """An estimand at the maximum, and its error. One that also depends on the data is averaged over them."""

    def each(points: np.ndarray) -> np.ndarray:
        found = [p.values([name], np.tile(points, (len(p), 1, 1)), p.rows)[name] for p in problems]
        return (
            np.concatenate(found).reshape(sum(map(len, problems)), points.shape[1], -1).swapaxes(0, 1)[None]
        )

    values, rises, _ = slopes(each, centre[None], root.T[None])
    variance = (rises[0].mean(axis=1) ** 2).sum(axis=0) + values[0].var(axis=0) / len(values[0])
    return values[0].mean(axis=0), np.sqrt(variance)


def _rows(problems: Sequence[Problem], targets: Sequence[Target]) -> Iterator[dict[str, Any]]:
    problems = [p for p in problems if p.density.graph.shapes == problems[0].density.graph.shapes]
    are_alike = problems and all(problem.labels == problems[0].labels for problem in problems)
    found = _maximum(problems) if are_alike else None
    for target in targets:
        values, errors = (
            _value(problems, target.name, *found) if found else np.full((2, len(target.elements)), np.nan)
        )
        places = target.places(problems[0].labels.get(target.name, ()) if found else ())
        for place, value, error in zip(places, values, errors, strict=True):
            yield {"estimand": target.elements[place].label, "value": value, "error": error}


def _scenario_rows(runner: Runner, index: int, datasets: int) -> Iterator[dict[str, Any]]:
    simulator = runner.simulator(index)
    count = int(np.clip(_MOST_BYTES // max(simulator.pilot.bytes_each, 1), 50, datasets))
    batch = simulator.batch(simulator.simulate(range(_FIRST_REPLICATE, _FIRST_REPLICATE + count)))
    for name, method in runner.methods.items():
        base = method.parts[0] if len(method.parts) == 1 else method
        kind = base.kind(simulator.context) if isinstance(base, Method) else None
        if isinstance(kind, BayesianMethod):
            rows = _rows(kind.problems(batch), runner.targets[simulator.scenario.key, name])
            yield from ({"method": name} | row for row in rows)


def pseudo_true_table(runner: Runner, datasets: int) -> pd.DataFrame:
    """A row for each scenario, method with one likelihood, and estimand. NaN marks one not identified."""
    check_count("The number of data sets", datasets, 50, 10**8)
    labels = label_table([scenario.labels for scenario in runner.scenarios])
    records = []
    for index in range(len(runner.scenarios)):
        own = {name: labels[name][index] for name in labels}
        while True:
            try:
                with ONE_AT_A_TIME, warnings.catch_warnings(action="ignore"):
                    records += [own | row for row in _scenario_rows(runner, index, datasets)]
                break
            except WrongProgramError:
                runner = replace(runner, route=Route(runner.route + 1))
    if not records:
        raise InputError("Pseudo-true values need a method that is a PyMC model.")
    return pd.DataFrame(records)
