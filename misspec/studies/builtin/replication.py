"""The `replication` study, after chapters 2 and 4 of Huijia Yu, Bayesian Reproducibility (2018)."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from misspec.analysis.performance.findings import withheld
from misspec.analysis.report.document import Picture, Section, plot
from misspec.analysis.report.verdicts import Verdicts
from misspec.analysis.wording import with_error
from misspec.definitions.selection import Significance
from misspec.errors import as_list, check_count, check_number, known_options
from misspec.models import sites as models
from misspec.studies.methods.protocol import MethodLike
from misspec.studies.result import Result
from misspec.studies.study import Study

type Numbers = float | Sequence[float]

_SIGMA = 0.0583
_TRIES, _ROUNDS = 64, 200


def generate(
    rng: np.random.Generator, mu: float, sigma: float, sites: int, n: int, alpha: float
) -> tuple[dict[str, Any], dict[str, float]] | None:
    """Sites with binary outcomes at x = -1 and 1, redrawn until one site's log odds ratio is significant.

    The sites' effects are normal, with mean mu and SD sigma. Each has n outcomes, and reports its estimate
    and standard error. The test is two-sided, at level alpha.
    """
    test, each = Significance(alpha), n // 2
    chances = expit(np.outer([-1, 1], rng.normal(mu, sigma, sites)))
    for tries in (1, *[_TRIES] * _ROUNDS):
        events = rng.binomial(each, chances, (tries, 2, sites)) + 0.5
        others = each + 1 - events
        estimate = np.diff(np.log(events / others), axis=1)[:, 0] / 2
        se = np.sqrt((1 / events + 1 / others).sum(axis=1)) / 2
        for found in np.flatnonzero(test.passes(estimate / se).any(axis=1)):
            return {"estimate": estimate[found], "se": se[found]}, {"mu": mu}
    return None


def _errors(rows: pd.DataFrame) -> str:
    """The least and the greatest RMSE in one scenario, with whose they are."""
    ends = (rows.loc[place] for place in dict.fromkeys([rows["value"].idxmin(), rows["value"].idxmax()]))
    return " to ".join(f"{with_error(row['value'], row['mcse'])} with {row['method']}" for row in ends)


def _findings(result: Result, rmse: pd.DataFrame) -> Iterator[str]:
    """With no effect, and with the largest at its least and its most varied between sites."""
    firm = rmse[rmse["caveat"] == ""].dropna(subset="value")
    null = firm[firm["mu"] == 0].set_index("method")
    if {"naive", "full"} <= set(null.index):
        naive, full = (with_error(*null.loc[name, ["value", "mcse"]]) for name in ("naive", "full"))
        yield (
            "When there is no effect, but one site was singled out for its significance, naive pooling has a "
            f"root mean squared error (RMSE) of {naive}. The full model, which allows for no effect, has "
            f"{full}. Monte Carlo SEs are in brackets."
        )
    real = firm[(firm["mu"] != 0) & (firm["mu"] == firm["mu"].max())]
    ends = real[real["sigma"].isin([real["sigma"].min(), real["sigma"].max()])]
    for (mu, sigma), rows in ends.groupby(["mu", "sigma"]):
        yield (
            f"With an effect of {mu:g} whose SD between sites is {sigma:g}, the RMSE runs from "
            f"{_errors(rows)}."
        )
    yield from withheld("the RMSE", rmse["caveat"])
    yield from Verdicts(result).findings[:1]


def commentary(result: Result) -> list[Section]:
    rmse = result.performance("rmse", point="median").drop(columns="point")
    level = f"{100 * result.level:g}%"
    table = result.side_by_side(
        pd.concat([rmse, result.performance("coverage")]),
        f"RMSE of the posterior median of the effect, and coverage of its {level} set.",
    )
    caption = (
        f"The RMSE of each model's posterior median, and the coverage of its {level} set. Bars are 95% Monte "
        "Carlo intervals."
    )
    picture = Picture("errors", caption, plot("overview", result, ["rmse", "coverage"], point="median"))
    return [Section("Errors and coverage", list(_findings(result, rmse)), tables=[table], pictures=[picture])]


@known_options
def replication_study(
    mu: Numbers = (0, 0.203),
    sigma: Numbers = (_SIGMA / 2, _SIGMA, 2 * _SIGMA, 4 * _SIGMA),
    sites: int = 7,
    n: int = 1000,
    alpha: float = 0.00325,
    level: float = 0.95,
) -> Study:
    """Four ways to pool a discovery with its replications.

    Site effects are N(mu, sigma), and all 0 where mu is. Each of the `sites` has `n` outcomes.
    """
    Significance(alpha)
    check_count("The number of sites", sites, 2, 1000)
    check_count("n", n, 20, 10**9)
    for value in as_list(mu):
        check_number("mu", value, -5, 5)
    for value in as_list(sigma):
        check_number("sigma", value, 0, 5)
    scenarios = [
        {"mu": mean, "sigma": spread, "sites": sites, "n": n, "alpha": alpha}
        for mean in as_list(mu)
        for spread in (as_list(sigma) if mean else [0.0])
    ]
    methods: dict[str, MethodLike] = {
        "full": models.full,
        "conditional": models.conditional,
        "bayes-factor": models.bayes_factor,
        "naive": models.naive,
    }
    return Study(
        generate,
        methods,
        scenarios,
        level=level,
        title="Discovery and replication",
        aims="To see how well an effect is pooled when one site was singled out for its significance.",
        labels={"mu": "effect", "sigma": "SD between sites"},
        commentary=commentary,
    )
