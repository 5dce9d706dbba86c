"""The `survival` study: what a wrong likelihood does to survival estimates."""

import os
from collections.abc import Mapping, Sequence
from copy import copy
from functools import cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from misspec.analysis.posterior.sets import IntervalKind
from misspec.definitions.rules import Rule
from misspec.errors import as_list, check_choice, check_count, check_kind, check_positive, known_options
from misspec.inference.samplers import SAMPLERS, Sampler
from misspec.models import Family, SurvivalModel
from misspec.models.survival.priors import Prior
from misspec.studies.builtin.survival_commentary import Commentary
from misspec.studies.generators.survival import Truth
from misspec.studies.methods.method import Method
from misspec.studies.result import Result
from misspec.studies.study import Study

FOLLOW_UP = 1.25
DROPOUT = 0.2
HORIZON = 2.0
TIMES = (0.1, 0.3, 0.6, 0.9, 1.25, 1.6, 2.0, 3.0)
_LOGNORMAL_SD = 0.8
_COMPARED_REPLICATES = 32

# Given the shape, this rate has a gamma conditional, which is what Gibbs sampling needs.
WEIBULL_BY_RATE = Family(
    "weibull-by-rate",
    log_survival=lambda t, shape, rate: -rate * t**shape,
    log_hazard=lambda t, shape, rate: pt.log(rate) + pt.log(shape) + (shape - 1) * pt.log(t),
    priors={"shape": lambda s: pm.LogNormal.dist(0, 1), "rate": lambda s: pm.Gamma.dist(1, 1)},
    location="rate",
)


@cache
def _truth(law: str, shape: float, censoring: str) -> tuple[Truth, dict[str, Any], dict[str, Any]]:
    truth = (
        Truth("weibull", shape=shape, scale=1.0)
        if law == "weibull"
        else Truth("lognormal", meanlog=-0.3, sdlog=shape)
    )
    end, dropout = (FOLLOW_UP, DROPOUT) if censoring == "right" else (1e6, 0.0)
    exposure = truth.rmst(end, dropout)
    events = 1 - dropout * exposure - truth.survival(end) * np.exp(-dropout * end)
    values = (
        {"rate": float(events / exposure)}
        | (dict(truth.parameters) if law == "weibull" else {})
        | truth.values(TIMES, HORIZON)
    )
    return truth, {"follow_up": end, "dropout": dropout}, values


def generate(
    rng: np.random.Generator, law: str, shape: float, n: int, censoring: str
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Each data set has n survival times: Weibull with scale 1, or log-normal with meanlog -0.3.

    The log-normal's shape is the SD of log time. Right censoring is by dropout at rate 0.2, and by the end of
    follow-up at time 1.25.
    """
    truth, design, values = _truth(law, shape, censoring)
    return truth.sample(rng, n, **design), values


def compare_samplers(samplers: Sequence[str], replicates: int, seed: int, progress: bool) -> Result:
    """Both models under each sampler, on the same 200 censored Weibull times of shape 1.5."""

    def one_trial(rng: np.random.Generator) -> tuple[dict[str, Any], dict[str, Any]]:
        data, _ = generate(rng, "weibull", 1.5, 200, "right")
        return data, {"rate": np.nan}

    models = {
        "exponential": SurvivalModel("exponential", {"rate": "Gamma(1, 1)"}, median=False),
        "weibull": SurvivalModel(WEIBULL_BY_RATE, median=False),
    }
    methods = {
        f"{name}: {sampler}": Method(model, sampler) for name, model in models.items() for sampler in samplers
    }
    return Study(one_trial, methods).run(replicates, seed, workers=1, progress=progress)


class SurvivalStudy(Study):
    """A study whose run also compares some samplers, so that its commentary has only to read."""

    compared_samplers: Sequence[str] = ()

    def run(
        self,
        replicates: int = 1000,
        seed: int = 0,
        *,
        workers: int | None = None,
        out: str | os.PathLike[str] | None = None,
        executor: Any = None,
        mcse: Mapping[str, float] | None = None,
        progress: bool = True,
        **options: Any,
    ) -> Result:
        # Each run has a commentary of its own, so that a later run leaves this one's report as it is.
        commentary = Commentary(FOLLOW_UP, HORIZON)
        study = copy(self)
        study.commentary = self.commentary or commentary
        result = Study.run(
            study,
            replicates,
            seed,
            workers=workers,
            out=out,
            executor=executor,
            mcse=mcse,
            progress=progress,
            **options,
        )
        if result.complete:
            count = min(_COMPARED_REPLICATES, int(result.estimates["replicate"].max()) + 1)
            try:
                commentary.samplers = compare_samplers(self.compared_samplers, count, seed, progress)
            except KeyboardInterrupt:
                commentary.samplers = None  # the study itself is whole
        return result


@known_options
def survival_study(
    shapes: float | Sequence[float] = (0.5, 0.75, 1, 1.5, 2, 3),
    n: int | Sequence[int] = (50, 200),
    censoring: str | Sequence[str] = ("none", "right"),
    priors: Mapping[str, Prior] | None = None,
    sampler: str | Sampler = "auto",
    compare: str | Sequence[str] = (),
    *,
    level: float = 0.95,
    interval: IntervalKind = "hpd",
    nulls: Mapping[str, float] | None = None,
    decisions: Mapping[str, Rule] | None = None,
    ranks: bool = False,
) -> Study:
    """Exponential and Weibull models on Weibull and log-normal times.

    `priors` are for `rate`, `shape` and `scale`. A run also compares the default sampler with Gibbs,
    Metropolis-Hastings and any named in `compare`, such as "pymc-nuts". The rest go to `Study`.
    """
    for shape in as_list(shapes):
        check_positive("A shape", shape)
    for size in as_list(n):
        check_count("n", size, 1, 10**9)
    check_kind("The priors", priors, Mapping | None, "a dict, such as {'rate': 'Gamma(1, 1)'}")
    for name in priors or {}:
        check_choice("parameter", name, ("rate", "shape", "scale"))
    for kind in as_list(censoring):
        check_choice("censoring", str(kind), ("none", "right"))
    compared = list(dict.fromkeys(["auto", "gibbs", "metropolis-hastings", *map(str, as_list(compare))]))
    for name in compared:
        check_choice("sampler", name, SAMPLERS)
    laws = [*(("weibull", float(shape)) for shape in as_list(shapes)), ("lognormal", _LOGNORMAL_SD)]
    scenarios = [
        {"law": law, "shape": shape, "n": size, "censoring": kind}
        for size in as_list(n)
        for kind in as_list(censoring)
        for law, shape in laws
    ]
    methods = {}
    for family, parameters in {"exponential": ["rate"], "weibull": ["shape", "scale"]}.items():
        own = {name: prior for name, prior in (priors or {}).items() if name in parameters}
        methods[family] = Method(SurvivalModel(family, own, TIMES, HORIZON), sampler)
    aims = (
        "To measure what a wrong likelihood does to survival estimates. The exponential model has survival "
        "exp(-rate t), and the Weibull exp(-(t / scale)^shape). The exponential rate is scored against the "
        "value that it converges to. The RMST is the restricted mean survival time."
    )
    labels = {
        "median": "median survival",
        "rmst": f"RMST to time {HORIZON:g}",
        "survival": "survival at time {0}",
        "law": "truth",
    }
    study = SurvivalStudy(
        generate,
        methods,
        scenarios,
        title="A misspecified survival likelihood",
        aims=aims,
        labels=labels,
        level=level,
        interval=interval,
        nulls=nulls,
        decisions=decisions,
        ranks=ranks,
    )
    study.compared_samplers = compared
    return study
