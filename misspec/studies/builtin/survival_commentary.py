"""What the `survival` study says of its four claims. It reads results, and fits nothing."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from misspec.analysis.performance.findings import OVERTURNED, clear_sign, doubts, withheld
from misspec.analysis.performance.scores import cell_text
from misspec.analysis.report.document import Picture, Section, plot
from misspec.analysis.tables import Table, number
from misspec.inference.samplers import SAMPLERS
from misspec.studies.result import Result


def _sampler_section(comparison: Result) -> tuple[Section, str]:
    fits = comparison.estimates.assign(model=lambda e: e["method"].str.split(": ").str[0])
    reference = fits.groupby(["model", "replicate"])[["mean", "sd"]].transform("first")
    fits["gap"] = (fits["mean"] - reference["mean"]).abs() / reference["sd"]
    seconds = comparison.timings.set_index("method").eval("seconds / fits")
    groups = fits.groupby("method", sort=False)
    table = (
        groups[["ess", "acceptance", "autocorrelation"]]
        .mean()
        .assign(speed=lambda t: t["ess"] / seconds, gap=groups["gap"].max())
    )
    names = {
        "ess": "ESS",
        "speed": "ESS per second",
        "acceptance": "acceptance",
        "autocorrelation": "autocorrelation",
        "gap": "largest gap (SDs)",
    }
    shown = (
        table[list(names)]
        .map(number)
        .rename(columns=names)
        .assign(fits=groups.size(), ok=groups["status"].agg(lambda s: (s == "ok").sum()))
    )
    walk, gibbs = (table.loc[f"weibull: {name}"] for name in ("metropolis-hastings", "gibbs"))
    per_draw = [
        row["ess"] / (4 * getattr(SAMPLERS[name], "draws", 1))
        for row, name in ((walk, "metropolis-hastings"), (gibbs, "gibbs"))
    ]
    wins = int(per_draw[0] > per_draw[1]) + int(walk["speed"] > gibbs["speed"])
    claim = (
        "Claim 4, that Metropolis-Hastings mixes better than Gibbs on the Weibull, "
        f"{('does not hold', 'holds in part', 'holds')[wins]}: it gives "
        f"{per_draw[0]:.2f} effective draws per draw against {per_draw[1]:.2f}, and {walk['speed']:,.0f} per "
        f"second against {gibbs['speed']:,.0f}."
    )
    caption = (
        "Means over fits, for each fit's worst parameter. The gap is between a sampler's posterior mean of "
        "the rate and the default's."
    )
    picture = Picture("mixing", "Range, quartiles and median over fits.", plot("mixing", comparison))
    return Section("Samplers", tables=[Table(shown.reset_index(), caption)], pictures=[picture]), claim


def _bias_claim(result: Result, cells: pd.DataFrame) -> Iterator[str]:
    claim = "Claim 1, that a wrong likelihood biases the estimates"
    sign = clear_sign(cells)
    reasons = doubts(cells, sign)
    firm = cells[(reasons == "") & cells["value"].notna()]
    if firm.empty:
        yield f"{claim}, cannot be tested."
    else:
        clear = int((sign(cells["value"])[firm.index] != 0).sum())
        worst = firm.loc[firm["value"].abs().idxmax()]
        yield (
            f"{claim}, {_verdict(clear, len(firm))}: the exponential model's median is clearly biased in "
            f"{clear} of {len(firm)} scenarios where it is wrong, by up to {worst['value']:+.0%} "
            f"({result.describe_scenario(worst)})."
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
        "Claim 2, that the bias grows with the departure from the model, "
        f"{_verdict(sum(steps), len(steps))}: the median's bias grows in "
        f"{sum(steps)} of {len(steps)} steps of the shape away from 1."
    )
    yield from withheld("the growth of the bias", pd.Series(reasons, dtype=str))


def _curve_claim(result: Result, cells: pd.DataFrame) -> Iterator[str]:
    claim = "Claim 3, that curves suffer more than parameters"
    # A scenario is set aside whole, so that every quantity is averaged over the same ones.
    reasons = cells["caveat"].groupby(result.scenario_texts(cells)).max()
    firm = cells[result.scenario_texts(cells).map(reasons) == ""]
    quantity = firm["estimand"].map(lambda text: result.elements[text].name)
    others = ["rate", "median", "rmst"]
    means, least, most = (
        firm[name].groupby(quantity).mean() for name in ("value", "least_value", "most_value")
    )
    if firm.empty:
        yield f"{claim}, cannot be tested."
    elif ((most["survival"] < least[others]) != (least["survival"] < most[others])).any():
        yield f"{claim}, cannot be tested: {OVERTURNED}."
    else:
        worse = int((means["survival"] < means[others]).sum())
        yield (
            f"{claim}, {_verdict(worse, 3)}: where the exponential model is wrong, its bands cover S(t) "
            f"{means['survival']:.0%} of the time, against {means['rate']:.0%} for the rate that it "
            f"converges to, {means['rmst']:.0%} for the RMST and {means['median']:.0%} for the median."
        )
    yield from withheld("the exponential model's coverage", reasons)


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

    def _pictures(self, result: Result, largest: int) -> list[Picture]:
        chosen = {"n": largest, "censoring": result.scenarios["censoring"].iloc[-1]}
        where = f"n = {largest}, censoring: {chosen['censoring']}"
        return [
            Picture(
                "against-shape",
                "The median's bias and coverage as the Weibull shape leaves 1.",
                plot("against", result, "shape", estimand="median", law="weibull"),
            ),
            Picture(
                "curves",
                f"Mean curves and bands against the truth ({where}). Follow-up ends at {self.follow_up}.",
                plot("curves", result, **chosen),
            ),
            Picture(
                "posteriors",
                f"The posterior of the median under each likelihood, for one data set of each law ({where}).",
                plot("posteriors", result, "median", **chosen),
            ),
            Picture(
                "coverage-rmst",
                f"Coverage of the RMST to {self.horizon:g} in every scenario.",
                plot("lollipop", result, "coverage", "rmst"),
            ),
            Picture(
                "zip", "Intervals for the median in the first scenario.", plot("zip_plot", result, "median")
            ),
        ]

    def _curve_errors(self, result: Result) -> Table:
        inside = result.curve_mse("survival", 0, self.follow_up)
        beyond = result.curve_mse("survival", self.follow_up)
        frame = inside[[*result.scenario_names, "method", "replicates"]].copy()
        for title, errors in {"MSE inside follow-up": inside, "MSE beyond it": beyond}.items():
            frame[title] = [cell_text(row) for row in errors.to_dict("records")]
        return Table(
            frame, f"Mean squared error of the survival curve, up to time {self.follow_up} and after it."
        )

    def __call__(self, result: Result) -> list[Section]:
        largest = result.scenarios["n"].max()
        rows = result.select(
            result.performance(["relative_bias", "rmse", "coverage"]), estimand="median", n=largest
        )
        medians = result.tabulate(rows, f"The median with n = {largest}. Monte Carlo SEs are in brackets.")
        claims = list(_claims(result))
        details = [Section("Curves", tables=[self._curve_errors(result)])]
        if self.samplers is not None and self.samplers.complete:
            section, claim = _sampler_section(self.samplers)
            claims.append(claim)
            details.append(section)
        else:
            claims.append("Claim 4, on the samplers, was not tested: their comparison was interrupted.")
        pictures = self._pictures(result, largest)
        return [Section("The four claims", claims, tables=[medians], pictures=pictures), *details]
