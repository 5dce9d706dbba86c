"""Checks on one fit, each with a one-line reading."""

import logging
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm

from misspec.analysis.tables import Table
from misspec.errors import InputError
from misspec.inference.posterior.information import Information
from misspec.inference.posterior.sample import Sample
from misspec.models.math.numeric import PYTHON_MODE
from misspec.studies.methods.fitting import Dataset
from misspec.studies.methods.protocol import MethodLike
from misspec.workflows.posterior import checked_sample

_SENSITIVE = 0.05  # the threshold of Kallioinen et al. (2024)
REPLICATED = 200


@dataclass
class Reading:
    check: str
    flagged: bool
    text: str


@dataclass
class Predictive:
    """A summary curve of the data beside the same for replicated data: replicated[draw, grid point]."""

    grid: np.ndarray
    observed: np.ndarray
    replicated: np.ndarray

    @property
    def strays(self) -> np.ndarray:
        """How far the observed curve, and then each replicated one, strays from the typical one."""
        centre, spread = self.replicated.mean(axis=0), self.replicated.std(axis=0)
        spread = np.maximum(spread, spread.max() / 3 + 1e-300)
        return np.abs((np.vstack([self.observed, self.replicated]) - centre) / spread).max(axis=1)

    @property
    def p_value(self) -> float:
        """How often a replicated curve strays as far as the observed curve does."""
        return float((self.strays >= self.strays[0]).mean())

    def reading(self) -> Reading:
        verdict = (
            "The data's overall distribution is unlike the model's"
            if self.p_value < 0.05
            else "The data's overall distribution is like the model's"
        )
        return Reading("posterior predictive", self.p_value < 0.05, f"{verdict} (p = {self.p_value:.3f}).")


def information_reading(sample: Sample) -> Reading:
    try:
        information = Information.of(sample.draws)
    except ValueError as error:
        return Reading("information matrix", False, f"Not available: {error}")
    low, high = information.ratio_interval(0.95)
    ratio = f"ratio {information.ratio:.2f}, 95% interval {low:.2f} to {high:.2f}"
    if low <= 1 <= high:
        return Reading(
            "information matrix", False, f"No sign that the intervals have the wrong width ({ratio})."
        )
    return Reading(
        "information matrix",
        True,
        (
            f"The model misfits: its intervals should be about {information.ratio**0.5:.2f} times as wide "
            f"({ratio})."
        ),
    )


def sensitivity_reading(sample: Sample) -> Reading:
    """ArviZ's power scaling: how far each parameter moves when the prior or the likelihood gains weight."""
    try:
        log_prior, log_likelihood = sample.log_prior, sample.total_log_likelihood
    except InputError as error:
        return Reading("sensitivity", False, f"Not available: {error}")
    names = sample.parameters
    variables = sample.variables
    tree = az.from_dict(
        {
            "posterior": {n: variables[n] for n in names},
            "log_prior": {"all": log_prior},
            "log_likelihood": {"all": log_likelihood},
        }
    )

    def moves(group: str) -> dict[str, float]:
        if np.ptp(tree[f"log_{group}"]["all"].to_numpy()) < 1e-9:  # scaling a flat density changes nothing
            return dict.fromkeys(names, 0.0)
        with warnings.catch_warnings(action="ignore"):
            found = az.psense(tree, group=group)
        return {name: float(found[name].max()) for name in names}

    prior, likelihood = moves("prior"), moves("likelihood")
    name = max(prior, key=prior.__getitem__)
    figures = f"prior {prior[name]:.3f}, likelihood {likelihood[name]:.3f}"
    if not prior[name] >= _SENSITIVE:
        return Reading(
            "sensitivity",
            False,
            f"The data, not the prior, drive every parameter (at most, for {name}: {figures}).",
        )
    finding = (
        "The prior and the data both pull on"
        if likelihood[name] >= _SENSITIVE
        else "The prior, not the data, drives"
    )
    return Reading("sensitivity", True, f"{finding} {name} ({figures}).")


@contextmanager
def _quiet_pymc() -> Iterator[None]:
    log = logging.getLogger("pymc")
    level = log.level
    log.setLevel(logging.WARNING)
    try:
        yield
    finally:
        log.setLevel(level)


def _observed_predictive(sample: Sample) -> Reading:
    """Compares the ECDF of the observed variable that fits worst. `pm.Censored` censors its replicates."""
    model = sample.problem.build(sample.rows[0])
    if any(rv.owner.op.name in ("bernoulli", "categorical") for rv in model.observed_RVs):
        return Reading(
            "posterior predictive",
            False,
            "Not available: any model matches the overall shares of a few categories.",
        )
    if not model.observed_RVs:
        return Reading("posterior predictive", False, "Not available: a Potential cannot be simulated from.")
    variables = sample.variables
    step = max(1, sample.points[:, :, 0].size // REPLICATED)
    draws = az.from_dict({"posterior": {name: variables[name][:, ::step] for name in sample.parameters}})
    with warnings.catch_warnings(action="ignore"), _quiet_pymc():
        replicated = pm.sample_posterior_predictive(
            draws,
            model,
            random_seed=sample.problem.rng(sample.rows[0], 3),
            progressbar=False,
            compile_kwargs={"mode": PYTHON_MODE},
        )
    checks = []
    for rv in model.observed_RVs:
        observed = replicated.observed_data[rv.name].to_numpy().ravel()
        simulated = replicated.posterior_predictive[rv.name].to_numpy().reshape(-1, len(observed))
        grid = np.quantile(simulated, np.linspace(0.02, 0.98, 25))
        ecdfs = np.array(
            [np.searchsorted(np.sort(values), grid, side="right") for values in (observed, *simulated)]
        )
        checks.append(Predictive(grid, ecdfs[0], ecdfs[1:]))
    return min(checks, key=lambda own: own.p_value).reading()


def readings_table(readings: Mapping[str, Collection[Reading]], caption: str) -> Table:
    rows = [
        (name, r.check, "flagged" if r.flagged else "", r.text) for name, own in readings.items() for r in own
    ]
    frame = pd.DataFrame(rows, columns=["model", "check", "flag", "reading"])
    return Table(frame if len(readings) > 1 else frame.drop(columns="model"), caption)


def check(method: MethodLike, data: Dataset, seed: int = 0) -> Table:
    """Fit a factory to real data, and read its predictive, information-matrix and sensitivity checks."""
    sample = checked_sample(method, data, seed)
    readings = [_observed_predictive(sample), information_reading(sample), sensitivity_reading(sample)]
    return readings_table({"": readings}, "Checks on the fit.")
