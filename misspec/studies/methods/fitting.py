"""The one way in which any method is fitted to data sets: in a study, a repair, or to real data."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from misspec.errors import InputError, RunError, check_count
from misspec.inference.arguments import copied
from misspec.inference.batch import Batch, Context
from misspec.inference.compiler.audit import WrongProgramError
from misspec.inference.compiler.factory import Route
from misspec.inference.posterior.draws import Draws
from misspec.inference.posterior.outcomes import Failure, Fits
from misspec.inference.posterior.sample import Sample
from misspec.studies.methods.method import as_method
from misspec.studies.methods.protocol import BaseMethod, MethodLike
from misspec.studies.scenarios import Scenario
from misspec.studies.scoring import Scoring

type Dataset = Mapping[str, Any] | pd.DataFrame

PILOT_SIZE = 16


def as_data(data: Any) -> dict[str, Any] | None:
    """A private copy of one data set by name, or None if it is not one."""
    if isinstance(data, pd.DataFrame):
        data = {name: column.to_numpy() for name, column in data.items()}
    return copied(data) if isinstance(data, Mapping) else None


def _batch_of(datasets: Iterable[Dataset], seed: int, level: float) -> Batch:
    check_count("The seed", seed, 0, 2**64 - 1)
    is_list = isinstance(datasets, Iterable) and not isinstance(datasets, Mapping | pd.DataFrame | str)
    found = list(map(as_data, datasets)) if is_list else [None]
    data = [one for one in found if one is not None]
    if not data or len(data) < len(found):
        raise InputError("The data must be a DataFrame, or a dict of the method's arguments by name.")
    ids = np.arange(len(data))
    context = Context(level=level, effort=Scoring(level).effort, is_lone=len(data) == 1)
    batch = Batch(ids, data, Scenario({}, {}).fit_seeds(int(seed), ids), context)
    context.pilot = batch.take(slice(PILOT_SIZE))
    return batch


def _audited(method: BaseMethod, batch: Batch) -> Iterator[Fits | Failure]:
    """The outcomes, by the next surer route whenever an audit fails. Audits come before a batch's fits."""
    answered: list[int] = []
    for route in Route:
        batch.context.route = route
        try:
            for outcome in method.outcomes(batch.take(~np.isin(batch.ids, answered))):
                answered += outcome.ids.tolist()
                yield outcome
            return
        except WrongProgramError:
            batch.context.choices.clear()


def fit_many(
    method: MethodLike, datasets: Iterable[Dataset] | Batch, seed: int = 0, level: float = 0.95
) -> Iterator[Fits | Failure]:
    """Fit a method to many data sets, compiling once. It yields groups of them, as they are ready.

    Each group has the `ids` of its data sets, which count from 0. It is either `Fits`, or a `Failure` with
    its `reason`. A method of your own passes on its `Batch`, which brings its ids, seeds and level.
    """
    method = as_method(method)
    if isinstance(datasets, Batch):
        return method.outcomes(datasets)
    batch = _batch_of(datasets, seed, level)
    if error := method.estimable("given", batch.context).error:
        raise InputError(f"The method failed on every data set tried: {error}")
    return _audited(method, batch)


def sample_of(outcomes: Iterable[Fits | Failure]) -> Sample:
    """The draws of the only data set that is being fitted."""
    with warnings.catch_warnings(action="ignore"):
        (outcome,) = outcomes
        if isinstance(outcome, Failure):
            raise RunError(f"The fit failed: {outcome.reason}")
        if not isinstance(draws := outcome.as_draws(), Draws):
            raise InputError("This method gives estimates but no posterior draws of one model.")
        return Sample(draws)
