"""The tables, findings and figures of the `winners-curse` study."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from misspec.analysis.performance.table import mean_by, nonnull_calibration, performance, sets_of
from misspec.analysis.report.document import Picture, Section, plot
from misspec.analysis.tables import Table, with_error
from misspec.studies.generators.selection import MECHANISMS
from misspec.studies.result import Result

_HYPOTHESES = {"all": "truth == truth", "H0": "truth == 0", "H1": "truth != 0"}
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
    sound = estimates[estimates["status"] == "ok"]
    single = sound[sound["shortest_lower"].notna()].drop(columns=["gaps", "rejects"])
    single = single.assign(
        lower=single["shortest_lower"],
        upper=single["shortest_upper"],
        method=single["method"] + ", shortest interval",
    )
    scored = pd.concat(
        [
            performance(part, names, ["coverage", "rejection_rate", "width"], subgroup=_HYPOTHESES)
            for part in (sound, single)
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

    plain = sound[sound["method"] == "naive"]
    null = plain["truth"] == 0
    rejects = plain["rejects"].astype(bool)
    outcomes = {
        f"naive {verb}, under {h}": (null == (h == "H0")) & (rejects == (verb == "rejects"))
        for h in ("H0", "H1")
        for verb in ("keeps", "rejects")
    }
    keys = [*names, "replicate"]
    paired = (
        sound.loc[sound["method"] == "conditional"]
        .drop(columns="prob_nonnull")
        .merge(sound.loc[sound["method"] == "spike-slab", [*keys, "prob_nonnull"]], on=keys)
    )
    holds_zero = sets_of(paired).contain(0.0)
    expected = result.level * paired["prob_nonnull"] + (1 - paired["prob_nonnull"]) * holds_zero
    bayesian = mean_by(sound[sound["prob_nonnull"].notna()], [*names, "method"], "prob_nonnull")
    bins = nonnull_calibration(sound, names)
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


def _wide(result: Result, long: pd.DataFrame, title: str) -> Table:
    columns = long["selection"] if result.varying in ([], ["selection"]) else result.scenario_texts(long)
    cells = [
        f"{with_error(v, e)}, n = {n:,}" if n else ""
        for v, e, n in zip(long["value"], long["mcse"], long["replicates"], strict=True)
    ]
    wide = pd.DataFrame({"": long["row"].to_numpy(), "column": columns.to_numpy(), "cell": cells}).pivot(
        index="", columns="column", values="cell"
    )
    return Table(
        wide.reindex(index=long["row"].unique(), columns=columns.unique())
        .fillna("")
        .rename_axis("")
        .reset_index(),
        f"{title} (Monte Carlo SE).",
    )


def _findings(result: Result, found: dict[str, pd.DataFrame]) -> Iterator[str]:
    for scenario in result.scenarios.to_dict("records")[:12]:
        rmse, coverage, belief = (
            result.select(found[title], **scenario).set_index("row")["value"]
            for title in ("RMSE", "Coverage", "Mean P(H1)")
        )
        yield (
            f"With {result.describe_scenario(scenario) or scenario['selection']}, the naive RMSE is "
            f"{rmse['naive: mean']:.3g} and the best is "
            f"{rmse.min():.3g} ({rmse.idxmin()}). The naive interval covers {coverage['naive: all']:.0%} and "
            f"the conditional {coverage['conditional: all']:.0%}. "
            f"{belief['true share of H1']:.0%} of effects are real, where spike-slab says "
            f"{belief['spike-slab']:.0%} and spike-slab-adjusted {belief['spike-slab-adjusted']:.0%}."
        )


def commentary(result: Result) -> list[Section]:
    if (
        not (result.estimates["status"] == "ok")
        .groupby([result.estimates["method"], result.scenario_texts(result.estimates)])
        .any()
        .all()
    ):
        return []
    found = tables(result)
    shown = [_wide(result, long, title) for title, long in found.items()]
    pictures = [
        Picture(
            "absolute-errors",
            "Absolute error of each point estimate, without outliers.",
            plot("absolute_errors", result),
        ),
        Picture(
            "interval-lengths",
            "Conditional against Bayesian lengths, for up to 3,000 replicates.",
            plot("interval_lengths", result),
        ),
        Picture(
            "calibration",
            "Whether P(H1) means what it says depends on how the results were selected.",
            plot("calibration", result),
        ),
    ]
    mechanisms = {name: MECHANISMS[name] for name in result.scenarios["selection"].unique()}
    return [
        Section(
            "Errors and coverage",
            list(_findings(result, found)),
            facts=mechanisms,
            tables=shown[:2],
            pictures=pictures,
        ),
        Section("Tests, lengths and P(H1)", tables=shown[2:]),
    ]
