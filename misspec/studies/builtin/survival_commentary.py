"""What the `survival` study says of its four claims. It reads results, and fits nothing."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from misspec.analysis.performance.findings import OVERTURNED, clear_sign, doubts, per_cent, withheld
from misspec.analysis.performance.layout import TITLE
from misspec.analysis.report.design import replicates_words
from misspec.analysis.report.document import Picture, Section, plot
from misspec.analysis.tables import Table
from misspec.studies.builtin.survival_samplers import sampler_section
from misspec.studies.result import Result


def _bias_claim(result: Result, cells: pd.DataFrame) -> Iterator[str]:
    claim = "The claim that a wrong likelihood biases the estimates"
    sign = clear_sign(cells)
    reasons = doubts(cells, sign)
    firm = cells[(reasons == "") & cells["value"].notna()]
    if firm.empty:
        yield f"{claim} cannot be tested."
    else:
        clear = int((sign(cells["value"])[firm.index] != 0).sum())
        yield (
            f"{claim} {_verdict(clear, len(firm))}: the exponential model's median is clearly biased in "
            f"{clear} of {len(firm)} scenarios where that model is wrong."
        )
    yield from withheld("the exponential model's bias", reasons)


def _growth_claim(cells: pd.DataFrame) -> Iterator[str]:
    weibull = cells[cells["law"] == "weibull"]
    cells = weibull.assign(
        smallest=weibull["least_value"].clip(lower=0) - weibull["most_value"].clip(upper=0),
        largest=weibull[["least_value", "most_value"]].abs().max(axis=1),
    )
    steps, reasons = [], []
    for _, rows in cells.groupby(["n", "censoring"]):
        rows = rows.sort_values("shape")
        for side in (rows[rows["shape"] <= 1][::-1], rows[rows["shape"] >= 1]):
            for near, far in itertools.pairwise(side.itertuples()):
                grows = far.smallest > near.largest
                is_settled = grows or far.largest <= near.smallest
                reasons.append(near.caveat or far.caveat or ("" if is_settled else OVERTURNED))
                if not reasons[-1]:
                    steps.append(grows)
    yield (
        "The claim that the bias grows with the departure from the model "
        f"{_verdict(sum(steps), len(steps))}: it grows in "
        f"{sum(steps)} of {len(steps)} steps of the Weibull shape away from 1."
    )
    yield from withheld("the growth of the bias", pd.Series(reasons, dtype=str))


def _curve_claim(result: Result, cells: pd.DataFrame) -> Iterator[str]:
    claim = "The claim that curves suffer more than parameters"
    # A scenario is set aside whole, so that every quantity is averaged over the same ones.
    reasons = cells["caveat"].groupby(result.scenario_texts(cells)).max()
    firm = cells[result.scenario_texts(cells).map(reasons) == ""]
    quantity = firm["estimand"].map(lambda text: result.elements[text].name)
    others = ["rate", "median", "rmst"]
    means, least, most = (
        firm[name].groupby(quantity).mean() for name in ("value", "least_value", "most_value")
    )
    if firm.empty:
        yield f"{claim} cannot be tested."
    elif ((most["survival"] < least[others]) != (least["survival"] < most[others])).any():
        yield f"{claim} cannot be tested: {OVERTURNED}."
    else:
        worse = int((means["survival"] < means[others]).sum())
        yield (
            f"{claim} {_verdict(worse, 3)}: where the exponential model is wrong, its bands cover survival "
            f"{means['survival']:.0%} of the time, against {means['rate']:.0%} for the rate that it "
            f"converges to, {means['rmst']:.0%} for the RMST and {means['median']:.0%} for the median."
        )
    yield from withheld("the exponential model's coverage", reasons)


def _lead(result: Result) -> Iterator[str]:
    """Where the exponential model's median is furthest out, beside the Weibull's on the same data."""
    table = result.select(result.evidence, estimand="median", n=result.scenarios["n"].max())
    table = table[table["measure"].isin(["relative_bias", "coverage"])]
    where = result.scenario_texts(table)
    is_firm = (
        ((table["caveat"] == "") & table["mcse"].notna() & (table["failed"] == 0))
        .groupby(where)
        .transform("all")
    )
    biases = table[is_firm & (table["measure"] == "relative_bias") & (table["method"] == "exponential")]
    if biases.empty:
        return
    worst = biases.loc[biases["value"].abs().idxmax()]
    cells = table[where == where[worst.name]].set_index(["method", "measure"])
    times = "Weibull" if worst["law"] == "weibull" else "log-normal"
    censored = "censored" if worst["censoring"] == "right" else "uncensored"
    bias = per_cent(dict(worst) | {"value": abs(worst["value"])})
    yield (
        f"An exponential model {'over' if worst['value'] > 0 else 'under'}estimates median survival by up "
        f"to {bias}, on {worst['n']:,} {censored} {times} times of shape {worst['shape']:g}. Its "
        f"{100 * result.level:g}% interval then covers the truth in "
        f"{cells['value']['exponential', 'coverage']:.1%} of {worst['replicates']:,} data sets, and a "
        f"Weibull model's in {per_cent(cells.loc['weibull', 'coverage'])}."
    )


def _claims(result: Result) -> Iterator[str]:
    table = result.select(result.evidence, method="exponential")
    is_wrong = (table["law"] != "weibull") | (table["shape"] != 1)
    is_bias = (table["measure"] == "relative_bias") & (table["estimand"] == "median")
    yield from _bias_claim(result, table[is_bias & is_wrong])
    yield from _growth_claim(table[is_bias])
    yield from _curve_claim(result, table[(table["measure"] == "coverage") & is_wrong])


def _verdict(agreeing: int, total: int) -> str:
    if not total:
        return "cannot be tested"
    if agreeing >= 0.9 * total:
        return "holds"
    return "holds in part" if agreeing >= total / 3 else "does not hold"


@dataclass
class Commentary:
    follow_up: float
    horizon: float
    samplers: Result | None = None
    """The comparison of samplers, which the study's run puts here."""

    def _pictures(self, result: Result, chosen: dict[str, Any]) -> list[Picture]:
        where = result.describe_scenario(chosen, list(chosen))
        each = f"Each point is from {replicates_words(result)}"
        return [
            Picture(
                "against-shape",
                "Median survival under each model, as the true Weibull shape leaves 1, where the "
                f"exponential is right (n = {chosen['n']}). {each}. Bars are 95% Monte Carlo intervals, and "
                "dashed lines the ideal.",
                plot(
                    "against",
                    result,
                    "shape",
                    ["relative_bias", "coverage"],
                    "median",
                    law="weibull",
                    n=chosen["n"],
                ),
            ),
            Picture(
                "overview",
                f"Every estimand, with a dot for each scenario. {each}.",
                plot("overview", result),
            ),
            Picture(
                "curves",
                f"Mean curves and bands against the truth ({where}). Follow-up ends at {self.follow_up}.",
                plot("curves", result, **chosen),
            ),
            Picture(
                "posteriors",
                "The posterior of the median under each likelihood, for one data set of the first scenario.",
                plot("posteriors", result, "median", **result.one_scenario()),
            ),
            Picture(
                "zip",
                "Single intervals for the median in the first scenario, with the largest errors on top.",
                plot("zip_plot", result, "median"),
            ),
        ]

    def _curve_errors(self, result: Result) -> Table:
        spans = {"Inside follow-up": (0, self.follow_up), "Beyond it": (self.follow_up, np.inf)}
        parts = [
            result.curve_mse("survival", *ends).assign(**{TITLE: title}) for title, ends in spans.items()
        ]
        caption = f"Mean squared error of the survival curve, up to time {self.follow_up} and after it."
        return result.side_by_side(pd.concat(parts).assign(measure="mse"), caption)

    def __call__(self, result: Result) -> list[Section]:
        chosen = {"n": result.scenarios["n"].max(), "censoring": result.scenarios["censoring"].iloc[-1]}
        first = chosen | {"censoring": result.scenarios["censoring"].iloc[0]}
        rows = result.select(result.performance(["relative_bias", "coverage"]), estimand="median", **first)
        findings = [*_lead(result), *_claims(result)]
        tables = [result.side_by_side(rows, "Median survival under each model."), self._curve_errors(result)]
        main = Section(
            "What a wrong likelihood does", findings, tables=tables, pictures=self._pictures(result, chosen)
        )
        if self.samplers is None or not self.samplers.complete:
            untested = "The claim on the samplers was not tested: their comparison was interrupted."
            return [replace(main, findings=[*findings, untested])]
        return [main, sampler_section(self.samplers)]
