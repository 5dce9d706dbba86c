"""Any method on one real data set, through the same checked samplers as a study."""

import warnings

import xarray as xr

from misspec.inference.posterior.sample import Sample
from misspec.studies.methods.fitting import Dataset, fit_many, sample_of
from misspec.studies.methods.method import as_method
from misspec.studies.methods.protocol import MethodLike


def checked_sample(method: MethodLike, data: Dataset, seed: int) -> Sample:
    """The draws, with a warning if the fit is unreliable."""
    sample = sample_of(fit_many(method, [data], seed))
    if reason := sample.columns["reason"]:
        warnings.warn(f"The fit is unreliable: {reason}.", stacklevel=3)
    return sample


def posterior(method: MethodLike, data: Dataset, seed: int = 0) -> xr.DataTree:
    """Fit a factory, a `Method` or a repair to real data, given by name. Warns if the fit is unreliable."""
    tree = checked_sample(method, data, seed).datatree()
    tree.attrs["method"] = as_method(method).describe()
    return tree
