"""The `replication` study, after chapters 2 and 4 of Huijia Yu, Bayesian Reproducibility (2018)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from misspec.analysis.performance.findings import withheld
from misspec.analysis.performance.scores import cell_text
from misspec.analysis.report.document import Picture, Section, plot
from misspec.analysis.tables import Table, number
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


def _side_by_side(result: Result, long: pd.DataFrame, caption: str) -> Table:
    cells = long.assign(
        cell=list(map(cell_text, long.to_dict("records"))), scenario=result.scenario_texts(long)
    )
    wide = cells.pivot(index="scenario", columns="method", values="cell")
    return Table(wide.loc[cells["scenario"].unique(), result.methods].reset_index(), caption)


def commentary(result: Result) -> list[Section]:
    rmse, coverage = result.performance("rmse", point="median"), result.performance("coverage")
    findings = []
    for is_null, rows in rmse[rmse["caveat"] == ""].dropna(subset="value").groupby(rmse["mu"] == 0):
        means = rows.groupby("method", sort=False)["value"].mean().sort_values()
        where = "With no effect" if is_null else "With a real effect, on average over its scenarios"
        findings.append(
            f"{where}, the RMSE runs from {number(means.iloc[0], 2)} ({means.index[0]}) to "
            f"{number(means.iloc[-1], 2)} ({means.index[-1]})."
        )
    findings += withheld("the RMSE", rmse["caveat"])
    tables = [
        _side_by_side(result, rmse, "RMSE of the posterior median of mu (Monte Carlo SE)."),
        _side_by_side(result, coverage, f"Coverage of the {100 * result.level:g}% set (Monte Carlo SE)."),
    ]
    pictures = [
        Picture(
            f"{measure}-mu",
            f"The {measure} of mu. Black bars are 95% Monte Carlo intervals.",
            plot("lollipop", result, measure, "mu"),
        )
        for measure in ("bias", "coverage")
    ]
    return [Section("Errors and coverage", findings[::-1], tables=tables, pictures=pictures)]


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
