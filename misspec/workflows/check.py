"""Checks on one fit, each with a one-line reading."""

import logging
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm

from misspec.analysis.report.document import Picture, Report, Section, plot, provenance
from misspec.analysis.report.reportable import Reportable
from misspec.analysis.report.screen import Screen
from misspec.analysis.tables import Table, write_csv
from misspec.analysis.wording import capitalised
from misspec.errors import InputError, counted
from misspec.inference.posterior.information import Information
from misspec.inference.posterior.sample import Sample
from misspec.models.math.numeric import PYTHON_MODE
from misspec.studies.methods.fitting import Dataset
from misspec.studies.methods.protocol import MethodLike
from misspec.workflows.posterior import checked_sample

_SENSITIVE = 0.05  # the threshold of Kallioinen et al. (2024)
REPLICATED = 200
NOT_AVAILABLE = "Not available:"
_METHODS = {
    "Posterior predictive": (
        f"The distribution of the data is set among those of {REPLICATED} data sets drawn from the fitted "
        "model."
    ),
    "Information matrix": (
        "The variance of the subjects' scores is set against the curvature of the likelihood. Their ratio "
        "is 1 if the model is right, and otherwise says how far the intervals' width is out."
    ),
    "Sensitivity": (
        "The prior, and then the likelihood, is given a little more weight. A parameter is sensitive if its "
        f"posterior then moves by over {_SENSITIVE} (Kallioinen et al. 2024)."
    ),
}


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
        return Reading("information matrix", False, f"{NOT_AVAILABLE} {error}")
    low, high = information.ratio_interval(0.95)
    ratio = f"ratio of variances {information.ratio:.2f}, 95% interval {low:.2f} to {high:.2f}"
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
        return Reading("sensitivity", False, f"{NOT_AVAILABLE} {error}")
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


def _observed_predictives(sample: Sample) -> dict[str, Predictive] | str:
    """The ECDF of each observed variable, or why there is none. `pm.Censored` censors its replicates."""
    model = sample.problem.build(sample.rows[0])
    if any(rv.owner.op.name in ("bernoulli", "categorical") for rv in model.observed_RVs):
        return "any model matches the overall shares of a few categories"
    if not model.observed_RVs:
        return "a Potential cannot be simulated from"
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
    checks = {}
    for rv in model.observed_RVs:
        observed = replicated.observed_data[rv.name].to_numpy().ravel()
        simulated = replicated.posterior_predictive[rv.name].to_numpy().reshape(-1, len(observed))
        grid = np.quantile(simulated, np.linspace(0.02, 0.98, 25))
        ecdfs = np.array(
            [np.searchsorted(np.sort(values), grid, side="right") for values in (observed, *simulated)]
        )
        checks[rv.name] = Predictive(grid, ecdfs[0] / len(observed), ecdfs[1:] / len(observed))
    return checks


def readings_table(readings: Mapping[str, Collection[Reading]], caption: str) -> Table:
    rows = [
        (name, r.check, "flagged" if r.flagged else "", r.text) for name, own in readings.items() for r in own
    ]
    frame = pd.DataFrame(rows, columns=["model", "check", "flag", "reading"])
    frame = frame if len(readings) > 1 else frame.drop(columns="model")
    return Table(frame, caption, keys=1 + (len(readings) > 1), layout=frame.rename(columns=capitalised))


class Checks(Reportable, Table):
    """A table of readings, which also shows itself with its finding first, and writes a report."""

    def __init__(self, readings: Sequence[Reading], predictives: Mapping[str, Predictive], seed: int) -> None:
        table = readings_table({"": readings}, "Checks on the fit.")
        Table.__init__(self, table.frame, table.caption, keys=table.keys, layout=table.layout)
        self.readings, self.predictives, self.seed = readings, predictives, seed

    def _finding(self) -> str:
        made = [own for own in self.readings if not own.text.startswith(NOT_AVAILABLE)]
        flagged = [own.text for own in made if own.flagged]
        if not flagged:
            return f"No problem is flagged by the {counted(len(made), 'check')} that could be made."
        return " ".join(
            [f"A problem is flagged by {len(flagged)} of {counted(len(made), 'check')}.", *flagged]
        )

    def _display(self) -> Screen:
        return Screen([self._finding()], [self], rest="The rest is in .report('report.html').")

    def _report(self) -> Report:
        caption = "The distribution of the data, among those of data sets drawn from the fitted model."
        pictures = [Picture("replicated", caption, plot("replicated", self))] if self.predictives else []
        sections = [
            Section("Checks", [self._finding()], tables=[self], pictures=pictures),
            Section("Method", facts=_METHODS),
        ]
        return Report("Checks on a fit", sections, provenance(self.seed))

    def _write_tables(self, folder: Path) -> None:
        write_csv(self.frame, folder / "checks.csv")


def check(method: MethodLike, data: Dataset, seed: int = 0) -> Checks:
    """Fit a factory to real data, and read its predictive, information-matrix and sensitivity checks."""
    sample = checked_sample(method, data, seed)
    predictives = _observed_predictives(sample)
    if isinstance(predictives, str):
        first, predictives = Reading("posterior predictive", False, f"{NOT_AVAILABLE} {predictives}."), {}
    else:
        first = min(predictives.values(), key=lambda own: own.p_value).reading()
    return Checks([first, information_reading(sample), sensitivity_reading(sample)], predictives, seed)
