"""The tables, findings and figures of the `winners-curse` study."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from misspec.analysis.performance.findings import per_cent
from misspec.analysis.performance.layout import TITLE
from misspec.analysis.performance.rows import has_numbers
from misspec.analysis.performance.table import mean_by, nonnull_calibration, performance, sets_of
from misspec.analysis.report.design import replicates_words
from misspec.analysis.report.document import Picture, Section, plot
from misspec.analysis.tables import Table
from misspec.analysis.wording import with_error
from misspec.errors import listing
from misspec.studies.generators.selection import MECHANISMS
from misspec.studies.result import Result

_HYPOTHESES = {"all": "truth == truth", "H0": "truth == 0", "H1": "truth != 0"}
_SUBGROUPS = {"all": "all", "H0": "null effects", "H1": "real effects"}
_MOST_FINDINGS = 12
_POINTS = {
    "naive": ["mean"],
    "conditional": ["mean", "mode"],
    "spike-slab": ["mean", "median", "mode"],
    "spike-slab-adjusted": ["mean", "median", "mode"],
}


def tables(result: Result) -> dict[str, pd.DataFrame]:
    """The tables by title, each with the scenario's names, `row`, `value`, `mcse` and `replicates`."""
    names = result.scenario_names
    estimates = result.estimates
    answered = estimates[has_numbers(estimates)]
    with_a_point_mass = answered.loc[answered["shortest_lower"].notna(), "method"].unique()
    single = estimates[estimates["method"].isin(with_a_point_mass)].drop(columns=["gaps", "rejects"])
    single = single.assign(
        lower=single["shortest_lower"],
        upper=single["shortest_upper"],
        method=single["method"] + ", shortest interval",
    )
    scored = pd.concat(
        [
            performance(part, names, ["coverage", "rejection_rate", "width"], subgroup=_HYPOTHESES)
            for part in (estimates, single)
        ]
    )
    rmse = pd.concat([result.performance("rmse", point=point) for point in ("mean", "median", "mode")])
    rmse = pd.concat(
        [
            rmse[(rmse["method"] == method) & (rmse["point"] == point)]
            for method, points in _POINTS.items()
            for point in points
        ]
    )
    overall = scored[scored["subgroup"] == "all"].assign(row=lambda t: t["method"])

    def means(rows: pd.DataFrame, columns: dict[str, Any]) -> pd.DataFrame:
        return pd.concat(
            [
                mean_by(rows[names].assign(row=row, flag=values), [*names, "row"], "flag")
                for row, values in columns.items()
            ]
        )

    plain = answered[answered["method"] == "naive"]
    null = plain["truth"] == 0
    rejects = plain["rejects"].astype(bool)
    outcomes = {
        f"naive {verb}, under {h}": (null == (h == "H0")) & (rejects == (verb == "rejects"))
        for h in ("H0", "H1")
        for verb in ("keeps", "rejects")
    }
    keys = [*names, "replicate"]
    paired = (
        answered.loc[answered["method"] == "conditional"]
        .drop(columns="prob_nonnull")
        .merge(answered.loc[answered["method"] == "spike-slab", [*keys, "prob_nonnull"]], on=keys)
    )
    holds_zero = sets_of(paired).contain(0.0)
    expected = result.level * paired["prob_nonnull"] + (1 - paired["prob_nonnull"]) * holds_zero
    bayesian = mean_by(answered[answered["prob_nonnull"].notna()], [*names, "method"], "prob_nonnull")
    bins = nonnull_calibration(answered, names)
    return {
        "RMSE": rmse.assign(row=rmse["method"] + ": " + rmse["point"]),
        "Coverage": scored[scored["measure"] == "coverage"].assign(
            row=lambda t: t["method"] + ": " + t["subgroup"]
        ),
        "Expected coverage of the conditional interval": means(
            paired,
            {
                "all": expected,
                "intervals that hold 0": expected.where(holds_zero),
                "the others": expected.where(~holds_zero),
            },
        ),
        "Rejections, as shares of all results": pd.concat(
            [means(plain, outcomes), overall[overall["measure"] == "rejection_rate"]]
        ),
        "Length of the set": overall[overall["measure"] == "width"],
        "Mean P(H1)": pd.concat(
            [
                means(
                    estimates[estimates["method"] == "naive"],
                    {
                        "share of replicates kept": estimates["status"][estimates["method"] == "naive"]
                        != "dropped"
                    },
                ),
                means(plain, {"true share of H1": ~null}),
                bayesian.assign(row=bayesian["method"]),
            ]
        ),
        "Share of H1, by stated P(H1)": bins.assign(row=bins["method"] + ": " + bins["bin"]).sort_values(
            "row", kind="stable"
        ),
    }


def _shown(result: Result, found: dict[str, pd.DataFrame]) -> Iterator[Table]:
    """The same tables to read, with the methods, or else the rows, side by side."""

    def by_row(title: str, words: str) -> pd.DataFrame:
        rows = found[title][[*result.scenario_names, "row", "value", "mcse", "replicates"]]
        return rows.assign(method=rows["row"], measure="share", **{TITLE: words})

    yield result.side_by_side(found["RMSE"], "RMSE of each point estimate.")
    coverage = found["Coverage"].assign(subgroup=found["Coverage"]["subgroup"].map(_SUBGROUPS))
    yield result.side_by_side(coverage, "Coverage, over all the selected results and by their true effect.")
    yield result.side_by_side(
        by_row("Expected coverage of the conditional interval", "Expected coverage"),
        "The chance that the conditional interval covers, by the spike-slab model's P(H1).",
    )
    yield result.side_by_side(
        by_row("Rejections, as shares of all results", "Share of all results"),
        "Rejections of H0, that there is no effect. H1 is that there is one.",
    )
    yield result.side_by_side(found["Length of the set"].drop(columns="subgroup"), "Length of the set.")
    yield result.side_by_side(
        by_row("Mean P(H1)", "Mean"), "The share of effects that are real, and each model's mean P(H1)."
    )
    bins = result.scenarios.merge(found["Share of H1, by stated P(H1)"].sort_values("bin", kind="stable"))
    yield result.side_by_side(
        bins.assign(measure="share", subgroup="P(H1) " + bins["bin"], **{TITLE: "Real effects"}),
        "The share of effects that are real, by the P(H1) that a model states.",
    )


def _rmse_on_shared_replicates(rows: pd.DataFrame) -> pd.Series:
    """In one scenario, by method and point estimate."""
    everyone_answered = has_numbers(rows).groupby(rows["replicate"]).transform("all")
    rmse = {}
    for method, own in rows[everyone_answered].groupby("method", sort=False):
        for point in _POINTS[method]:
            rmse[f"{method}: {point}"] = np.sqrt(((own[point] - own["truth"]) ** 2).mean())
    return pd.Series(rmse, dtype=float)


def _finding(result: Result, found: dict[str, pd.DataFrame], scenario: dict[str, Any]) -> str:
    where = f"With {result.describe_scenario(scenario) or scenario['selection']}"
    cells = result.select(result.evidence, **scenario)
    cells = cells[cells["measure"].isin(["rmse", "coverage"])]
    rows = result.select(result.estimates, **scenario)
    rmse = _rmse_on_shared_replicates(rows)
    doubted = cells[cells["caveat"] != ""]
    if len(doubted) or rmse.empty:
        whose = listing(doubted["method"].unique() if len(doubted) else result.methods)
        why = " or ".join(doubted["caveat"].unique()) or "no replicate is shared"
        return f"{where}, no finding is made: for {whose}, {why}."
    coverage = cells[cells["measure"] == "coverage"].set_index("method")

    def covers(method: str) -> str:
        """A range, if the failed fits could change the figure."""
        ends = coverage.loc[method, ["least_value", "most_value"]]
        return " to ".join(dict.fromkeys(f"{end:.0%}" for end in ends))

    shared = " on the replicates that all methods share" if cells["failed"].any() else ""
    belief = result.select(found["Mean P(H1)"], **scenario).set_index("row")["value"]
    return (
        f"{where}, the naive RMSE is {rmse['naive: mean']:.3g} and the best is {rmse.min():.3g} "
        f"({rmse.idxmin()}){shared}. The naive interval covers {covers('naive')} and the conditional "
        f"{covers('conditional')}. {belief['true share of H1']:.0%} of effects are real, where spike-slab "
        f"says {belief['spike-slab']:.0%} and spike-slab-adjusted {belief['spike-slab-adjusted']:.0%}."
    )


def _lead(result: Result) -> Iterator[str]:
    """Where the naive interval does worst, and which correction then has the least error."""
    cells = result.evidence[result.evidence["measure"].isin(["coverage", "rmse"])]
    where = result.scenario_texts(cells)
    cells = cells[((cells["caveat"] == "") & (cells["failed"] == 0)).groupby(where).transform("all")]
    naive = cells[(cells["method"] == "naive") & (cells["measure"] == "coverage")]
    if naive.empty:
        return
    worst = naive.loc[naive["value"].idxmin()]
    own = cells[where[cells.index] == where[worst.name]].set_index(["measure", "method"])
    best = own.loc["rmse"].drop("naive")["value"].idxmin()
    errors = (with_error(*own.loc[("rmse", method), ["value", "mcse"]]) for method in ("naive", best))
    scenario = result.describe_scenario(worst) or worst["selection"]
    yield (
        f"Among results that were selected for significance, the usual {100 * result.level:g}% interval "
        f"covers the true effect as seldom as {per_cent(worst, ' of the time')}, with {scenario}. "
        f"({MECHANISMS[worst['selection']]}) There, the correction called {best} covers "
        f"{own['value']['coverage', best]:.1%}, and takes the root mean squared error (RMSE) from "
        f"{' to '.join(errors)}."
    )


def commentary(result: Result) -> list[Section]:
    estimates = result.estimates
    answers = has_numbers(estimates).groupby([estimates["method"], result.scenario_texts(estimates)]).any()
    if not answers.all():
        return []  # the general report says which method has nothing to score
    found = tables(result)
    rmse, coverage, *others = _shown(result, found)
    summary = result.side_by_side(
        result.performance(["rmse", "coverage"]), "RMSE of each method's mean, and coverage of its interval."
    )
    pictures = [
        Picture(
            "errors",
            "The error of each method's mean, and the coverage of its interval. A scenario has "
            f"{replicates_words(result)}. Bars are 95% Monte Carlo intervals.",
            plot("overview", result, ["rmse", "coverage"]),
        ),
        Picture(
            "absolute-errors",
            "Absolute error of each point estimate, without outliers.",
            plot("absolute_errors", result),
        ),
    ]
    details = [
        Picture(
            "interval-lengths",
            "Conditional against Bayesian lengths, for up to 3,000 replicates.",
            plot("interval_lengths", result),
        ),
        Picture(
            "calibration",
            "Whether a model's chance of an effect, P(H1), means what it says depends on how results were "
            "selected.",
            plot("calibration", result),
        ),
    ]
    scenarios = result.scenarios.to_dict("records")[:_MOST_FINDINGS]
    findings = [*_lead(result), *(_finding(result, found, scenario) for scenario in scenarios)]
    mechanisms = {name: MECHANISMS[name] for name in result.scenarios["selection"].unique()}
    return [
        Section(
            "Errors and coverage",
            findings,
            (),
            mechanisms,
            [summary, coverage, replace(rmse, is_minor=True)],
            pictures,
        ),
        Section(
            "Tests, lengths and P(H1)",
            tables=[replace(own, is_minor=True) for own in others],
            pictures=details,
        ),
    ]
