"""Pseudo-true values: the parameters that a model converges to, whether or not it is right."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from misspec.errors import InputError
from misspec.inference.problem import Problem
from misspec.inference.samplers.modes import MOST_PARAMETERS, differentiate, find_modes
from misspec.studies.estimands import Target
from misspec.studies.methods.method import Method
from misspec.studies.run.runner import Engine
from misspec.studies.scenarios import label_table

_MOST_BYTES = 2**29
_FIRST_REPLICATE = 2**31  # far from the study's own, so that the target is independent of the estimates


def _each_dataset(problems: Sequence[Problem], points: np.ndarray) -> np.ndarray:
    """The log-likelihood of every data set at the same points."""
    return np.concatenate([p.log_likelihood(np.tile(points, (len(p), 1, 1)), p.rows) for p in problems])


@np.errstate(all="ignore")
def _maximum(problems: Sequence[Problem]) -> tuple[np.ndarray, np.ndarray] | None:
    """The pooled maximum-likelihood point and a root of its sandwich covariance, or None if it has none."""
    peaks = find_modes(problems[0].take(problems[0].rows[:16]))
    if not len(peaks.rows):
        return None
    typical = np.argsort(peaks.centre[:, 0])[len(peaks.rows) // 2]
    origin, factor = peaks.centre[typical], peaks.factor[typical]
    # Where a bound is set from the data, one unconstrained point is another parameter value in each data set.
    first = problems[0]
    natural = first.evaluate(
        "to natural", lambda graph: [graph.to_natural], np.tile(origin, (len(first), 1, 1)), first.rows
    )[0]
    if not np.allclose(natural, natural[0], rtol=1e-9, atol=0):
        return None
    axes = 1e-4 * np.vstack([np.zeros(len(origin)), np.eye(len(origin)), -np.eye(len(origin))])

    def scores(whitened: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = _each_dataset(problems, origin + (whitened + axes) @ factor.T)
        return values[:, 0], np.subtract(*np.split(values[:, 1:], 2, axis=1)) / 2e-4

    def loss(whitened: np.ndarray) -> tuple[float, np.ndarray]:
        values, gradients = scores(whitened)
        return float(np.nan_to_num(-values.mean(), nan=np.inf)), -gradients.mean(axis=0)

    best = minimize(loss, np.zeros(len(origin)), jac=True, method="BFGS", options={"gtol": 1e-5}).x
    centre, gradients = origin + factor @ best, scores(best)[1]
    hessian = differentiate(
        lambda p: _each_dataset(problems, p[0]).mean(axis=0)[None], centre[None], factor[None]
    )[2][0]
    # A direction in which the likelihood is flat is set by the prior alone, at any sample size.
    if not (
        np.isfinite(hessian).all()
        and np.linalg.eigvalsh(hessian)[0] > 1e-3
        and np.abs(gradients.mean(axis=0)).max() < 1e-3
    ):
        return None
    spread = np.linalg.qr(gradients, mode="r").T / len(gradients)
    return centre, factor @ np.linalg.solve(hessian, spread)


def _values(problems: Sequence[Problem], layout: Sequence[Target]) -> Iterator[dict[str, Any]]:
    usable = problems and not problems[0].template.graph.discrete and problems[0].dimension <= MOST_PARAMETERS
    usable = usable and all(problem.labels == problems[0].labels for problem in problems)
    found = _maximum(problems) if usable else None
    for estimand in layout:
        value = error = np.full(len(estimand.labels), np.nan)
        if found:
            centre, root = found
            points = np.vstack([centre, centre + root.T, centre - root.T])
            each = [
                p.values([estimand.name], np.tile(points, (len(p), 1, 1)), p.rows)[estimand.name]
                for p in problems
            ]
            values = np.concatenate(each).reshape(-1, len(points), len(estimand.labels))
            slopes = np.subtract(*np.split(values[:, 1:].mean(axis=0), 2)) / 2
            # An estimand that also depends on the data is averaged over them.
            value, error = (
                values[:, 0].mean(axis=0),
                np.sqrt((slopes**2).sum(axis=0) + values[:, 0].var(axis=0) / len(values)),
            )
        for text, one_value, one_error in zip(estimand.labels, value, error, strict=True):
            yield {"estimand": text, "value": one_value, "error": one_error}


def pseudo_true_table(engine: Engine, datasets: int) -> pd.DataFrame:
    """A row for each scenario, method with one likelihood, and estimand.

    NaN marks one that is not identified.
    """
    if datasets < 50:
        raise InputError("Pseudo-true values need at least 50 data sets.")
    labels, records = label_table([scenario.labels for scenario in engine.scenarios]), []
    for index, scenario in enumerate(engine.scenarios):
        cell = engine.cell(index)
        count = int(np.clip(_MOST_BYTES // max(cell.pilot.bytes_each, 1), 50, datasets))
        batch = cell.batch(range(_FIRST_REPLICATE, _FIRST_REPLICATE + count))
        for name, method in engine.methods.items():
            base = method.parts[0] if len(method.parts) == 1 else method
            if isinstance(base, Method) and not isinstance(base.example(cell)[0], dict):
                with warnings.catch_warnings(action="ignore"):
                    problems = [p for p in base.problems(batch) if isinstance(p, Problem)]
                    problems = [
                        p for p in problems if p.template.graph.shapes == problems[0].template.graph.shapes
                    ]
                    rows = list(_values(problems, engine.layouts[scenario.key, name]))
                records += [{n: labels[n][index] for n in labels} | {"method": name} | row for row in rows]
    if not records:
        raise InputError("Pseudo-true values need a method that is a PyMC model.")
    return pd.DataFrame(records)
