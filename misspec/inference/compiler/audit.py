"""Holding the programs that run, after every rewrite, to PyMC's own values for an ordinary build."""

import warnings
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
import pymc as pm
from pytensor.compile.mode import Mode

from misspec.inference.compiler.backends.program import Data
from misspec.inference.compiler.graph import ModelGraph, variable_names
from misspec.inference.compiler.idioms.named_dims import stated_logp
from misspec.inference.compiler.template import Template
from misspec.models.math.numeric import PYTHON_MODE, evaluate, python_function

_REACHES = np.array([0.01, 0.1, 0.5, 1, -1, 3, -3])  # of the trial points, from the initial point
_POINTS = 32  # enough to go through the kernel that the samplers use
_UNDERFLOW = 30  # this far below the best point, PyMC may have rounded a density to zero
_FEWEST_TURNS = 3  # changes of sign that show an error to be rounding
_EARLY_AUDITS = (1, 64, 1024)  # data sets served
_AUDIT_EVERY = 4096
_STABILISED = Mode(PYTHON_MODE.linker, "fast_compile")


class WrongProgramError(Exception):
    """A template that has already served data sets disagrees with PyMC. Its answers must be made again."""


def _trial_points(graph: ModelGraph, start: np.ndarray, seed: int) -> np.ndarray:
    directions = np.random.default_rng(seed).normal(size=(len(_REACHES), graph.dimension))
    directions[_REACHES < 0] = directions[np.flatnonzero(_REACHES < 0) - 1]  # so both signs are tried
    moves = directions * _REACHES[:, None]
    return start + (np.abs(moves) if graph.discrete else moves)


def _same_density(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    ours, theirs = (np.where(values > -1e100, values, -np.inf) for values in (ours, theirs))
    best = theirs.max()
    # Far from the data, terms cancel, and the order of the arithmetic starts to show.
    close = np.abs(ours - theirs) <= 1e-5 + 1e-6 * np.abs(theirs) + 1e-4 * (best - theirs)
    underflowed = np.isinf(theirs) & (ours < (best if np.isfinite(best) else 0) - _UNDERFLOW)
    return (ours == theirs) | (close & np.isfinite(theirs)) | underflowed


def _same_variables(ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]) -> bool:
    return all(
        np.shape(mine) == np.shape(other) and np.allclose(mine, other, rtol=1e-5, atol=1e-9, equal_nan=True)
        for mine, other in zip(ours, theirs, strict=True)
    )


@np.errstate(all="ignore")
def agrees(template: Template, data: Data, model: pm.Model, seed: int = 0) -> bool:
    """Whether a template, on one data set, is the model that the factory builds from it.

    Raises whatever PyMC raises on that model.
    """
    is_own = model is template.graph.model and not template.graph.slots
    ordinary, names = template.graph if is_own else ModelGraph(model), variable_names(model)
    if names != variable_names(template.graph.model) or ordinary.shapes != template.graph.shapes:
        return False
    start = template.fixed_start if is_own else None
    points = _trial_points(ordinary, evaluate([ordinary.start])[0] if start is None else start, seed)
    stated = stated_logp(model)
    logp = ordinary.logp if stated is None else ordinary.of_point([stated])[0]
    reference = python_function([ordinary.point], [logp, *ordinary.variables(names)])
    expected = [reference(point) for point in points]
    theirs = np.array([values[0] for values in expected], float)

    row = np.zeros(1, int)
    density = template.program("logp", lambda graph: [graph.logp])
    loaded = density.load([data])

    def our_density(at: np.ndarray) -> np.ndarray:
        padded = np.resize(at, (_POINTS if template.backend == "jax" else len(at), ordinary.dimension))
        return density(loaded, row, padded[None])[0][0, : len(at)]

    def is_rounding(point: np.ndarray) -> bool:
        """PyMC's log(1 - p) has few digits left at a logit of 34. Such errors change sign; ours would not."""
        nearby = points[0] + np.linspace(0.95, 1, _POINTS)[:, None] * (point - points[0])
        errors = our_density(nearby) - [reference(near)[0] for near in nearby]
        return bool(np.count_nonzero(np.diff(np.sign(errors[np.isfinite(errors)]))) >= _FEWEST_TURNS)

    ours = our_density(points)
    if not _same_density(ours, theirs).all():
        # PyMC makes its graphs stable before it runs them, which is slow, and seldom matters here.
        with warnings.catch_warnings(action="ignore"):
            stable = pm.compile([ordinary.point], logp, mode=_STABILISED)
        theirs = np.array([stable(point) for point in points], float)
        differs = ~_same_density(ours, theirs)
        is_far = np.maximum(ours, theirs) < theirs.max() - _UNDERFLOW
        if (differs & ~is_far).any() or not all(map(is_rounding, points[differs])):
            return False

    variables = template.program(("variables", *names), lambda graph: graph.variables(names), quick=True)
    found = variables(variables.load([data]), row, points[None])
    plausible = np.flatnonzero(np.isfinite(theirs) & (np.abs(_REACHES) <= 1))
    return all(_same_variables([v[0, i] for v in found], expected[i][1:]) for i in plausible)


def _traits(datasets: Sequence[Data]) -> Iterator[np.ndarray]:
    """Rough features of each data set, on which a factory or a rewrite might branch."""

    def size(values: np.ndarray) -> np.ndarray:
        return np.ceil(np.log2(1 + np.abs(values)) / 2)

    for arrays in zip(*datasets, strict=True):
        if arrays[0].size:
            values = np.array(arrays, float).reshape(len(datasets), -1)
            least, most = values.min(axis=1), values.max(axis=1)
            yield 3 * np.sign(least) + np.sign(most)
            yield size(np.maximum(-least, most))
            is_count = (least >= 0) & (least % 1 == 0) & (most % 1 == 0)
            yield np.where(is_count, size(values.sum(axis=1)), -1)


class AuditPlan:
    """Which of a template's data sets to audit: any with a trait not seen before, and a few at intervals."""

    def __init__(self) -> None:
        self._seen: set[Hashable] = set()
        self._served = 0

    @np.errstate(all="ignore")
    def choose(self, datasets: Sequence[Data]) -> list[int]:
        counts = self._served + np.arange(len(datasets))
        self._served += len(datasets)
        chosen = np.flatnonzero(np.isin(counts, _EARLY_AUDITS) | (counts % _AUDIT_EVERY == 0)).tolist()
        for number, trait in enumerate(_traits(datasets)):
            for value, first in zip(*np.unique(np.nan_to_num(trait), return_index=True), strict=True):
                if (number, value) not in self._seen and value not in trait[chosen]:
                    chosen.append(int(first))
                self._seen.add((number, value))
        return sorted(set(chosen))
