"""Any method on one real data set, through the same checked samplers as a study."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import xarray as xr

from misspec.errors import InputError, RunError
from misspec.inference.outcomes import Failure
from misspec.inference.problem import Draws
from misspec.inference.sample import Sample
from misspec.studies.methods.method import as_estimator
from misspec.studies.methods.protocol import Estimator
from misspec.studies.run.batches import Batch, Cell, Memory
from misspec.studies.scenarios import Scenario
from misspec.studies.scoring import Design


def batch_of(data: Mapping[str, Any], seed: int) -> Batch:
    """One data set as a batch that is its own pilot."""
    cell = Cell(lambda rng: (data, {}), Scenario({}, {}), seed, Design(), Memory())
    cell.pilot, cell.is_real = cell.batch([0]), True
    return cell.pilot


def sample_of(method: Estimator, batch: Batch) -> Sample:
    """The draws for a batch of one data set."""
    with warnings.catch_warnings(action="ignore"):
        (outcome,) = method.fit(batch)
    if isinstance(outcome, Failure):
        raise RunError(f"The fit failed: {outcome.reason}")
    if not isinstance(draws := outcome.as_draws(), Draws):
        raise InputError("This method gives estimates but no posterior draws of one model.")
    return Sample(draws)


def datatree_of(sample: Sample, batch: Batch) -> xr.DataTree:
    return sample.datatree(sample.problem.build(sample.rows[0]), batch.data[0])


def checked_sample(
    method: Estimator | Callable[..., Any], data: Mapping[str, Any], seed: int
) -> tuple[Sample, Batch]:
    """Refuse a method that does not suit the data, fit it, and warn if the fit is unreliable."""
    method, batch = as_estimator(method), batch_of(data, seed)
    if not len(batch):
        raise InputError("The data must be a DataFrame, or a dict of the factory's arguments by name.")
    if error := method.offer("given", batch.cell, {}).error:
        raise InputError(f"The model could not be built: {error}")
    sample = sample_of(method, batch)
    if reason := sample.columns["reason"]:
        warnings.warn(f"The fit is unreliable: {reason}.", stacklevel=3)
    return sample, batch


def posterior(method: Estimator | Callable[..., Any], data: Mapping[str, Any], seed: int = 0) -> xr.DataTree:
    """Fit a factory, a `Method` or a repair to real data, given by name. Warns if the fit is unreliable."""
    tree = datatree_of(*checked_sample(method, data, seed))
    tree.attrs["method"] = as_estimator(method).describe()
    return tree
