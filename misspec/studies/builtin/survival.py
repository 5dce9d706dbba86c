"""The `survival` study: what a wrong likelihood does to survival estimates."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from misspec.analysis.report.document import Picture, Section, plot
from misspec.analysis.tables import Table, number, with_error
from misspec.errors import check_choice
from misspec.inference.samplers import SAMPLERS, Sampler
from misspec.models import Family, SurvivalModel
from misspec.models.survival.priors import Prior
from misspec.studies.generators.survival import Truth
from misspec.studies.methods.method import Method
from misspec.studies.result import Result
from misspec.studies.study import Study

FOLLOW_UP, DROPOUT, HORIZON = 1.25, 0.2, 2.0
TIMES = (0.1, 0.3, 0.6, 0.9, 1.25, 1.6, 2.0, 3.0)
_LOGNORMAL_SD = 0.8
_CLEAR = 3.0  # Monte Carlo SEs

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
    """Weibull times of scale 1, or log-normal ones.

    Right censoring is dropout at rate 0.2, and an end at 1.25.
    """
    truth, design, values = _truth(law, shape, censoring)
    return truth.sample(rng, n, **design), values


def compare_samplers(
    samplers: Sequence[str], replicates: int = 32, seed: int = 0, progress: bool = True
) -> Result:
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


def _claims(result: Result) -> Iterator[str]:
    table = result.performance()
    table = table[table["method"] == "exponential"].assign(
        wrong=lambda t: (t["law"] != "weibull") | (t["shape"] != 1)
    )
    bias = table[(table["measure"] == "relative_bias") & (table["estimand"] == "median")]
    wrong = bias[bias["wrong"]]
    if wrong.empty:
        return
    clear, worst = (
        int((wrong["value"].abs() > _CLEAR * wrong["mcse"]).sum()),
        wrong.loc[wrong["value"].abs().idxmax()],
    )
    yield (
        f"Claim 1, that a wrong likelihood biases the estimates, {_verdict(clear, len(wrong))}: the "
        "exponential model's median is clearly biased in "
        f"{clear} of {len(wrong)} scenarios where it is wrong, by up to {worst['value']:+.0%} "
        f"({result.describe_scenario(worst)})."
    )
    steps = []
    for _, rows in bias[bias["law"] == "weibull"].groupby(["n", "censoring"]):
        for side in (
            rows[rows["shape"] <= 1].sort_values("shape", ascending=False),
            rows[rows["shape"] >= 1].sort_values("shape"),
        ):
            steps += list(np.diff(side["value"].abs()) > 0)
    yield (
        "Claim 2, that the bias grows with the departure from the model, "
        f"{_verdict(sum(steps), len(steps))}: the median's bias grows in "
        f"{sum(steps)} of {len(steps)} steps of the shape away from 1."
    )
    coverage = table[(table["measure"] == "coverage") & table["wrong"]]
    means = coverage.groupby(coverage["estimand"].str.partition("[")[0])["value"].mean()
    worse = int((means["survival"] < means[["rate", "median", "rmst"]]).sum())
    yield (
        f"Claim 3, that curves suffer more than parameters, {_verdict(worse, 3)}: where the exponential "
        "model is wrong, its bands cover S(t) "
        f"{means['survival']:.0%} of the time, against {means['rate']:.0%} for the rate that it converges "
        f"to, {means['rmst']:.0%} for the RMST and "
        f"{means['median']:.0%} for the median."
    )


def _verdict(agreeing: int, total: int) -> str:
    return (
        "cannot be tested"
        if not total
        else "holds"
        if agreeing >= 0.9 * total
        else "holds in part"
        if agreeing >= total / 3
        else "does not hold"
    )


def _commentary(samplers: Sequence[str], result: Result) -> list[Section]:
    table, largest = result.performance(), result.scenarios["n"].max()
    main = table[
        (table["estimand"] == "median")
        & table["measure"].isin(["relative_bias", "rmse", "coverage"])
        & (table["n"] == largest)
    ]
    spans = {"MSE inside follow-up": (0, FOLLOW_UP), "MSE beyond it": (FOLLOW_UP, np.inf)}
    errors = {name: result.curve_mse("survival", *span) for name, span in spans.items()}
    curve_table = next(iter(errors.values())).drop(columns=["value", "mcse"])
    curve_table = curve_table.assign(
        **{name: list(map(with_error, e["value"], e["mcse"])) for name, e in errors.items()}
    )
    chosen = {"n": largest, "censoring": result.scenarios["censoring"].iloc[-1]}
    where = f"n = {largest}, censoring: {chosen['censoring']}"
    pictures = [
        Picture(
            "against-shape",
            "The median's bias and coverage as the Weibull shape leaves 1.",
            plot("against", result, "shape", estimand="median", law="weibull"),
        ),
        Picture(
            "curves",
            f"Mean curves and bands against the truth ({where}). Follow-up ends at {FOLLOW_UP}.",
            plot("curves", result, **chosen),
        ),
        Picture(
            "posteriors",
            f"The posterior of the median under each likelihood, for one data set of each law ({where}).",
            plot("posteriors", result, "median", **chosen),
        ),
        Picture(
            "coverage-rmst",
            f"Coverage of the RMST to {HORIZON:g} in every scenario.",
            plot("lollipop", result, "coverage", "rmst"),
        ),
        Picture("zip", "Intervals for the median in the first scenario.", plot("zip_plot", result, "median")),
    ]
    comparison, claim = _sampler_section(
        compare_samplers(
            samplers, min(32, int(result.estimates["replicate"].max()) + 1), result.record["seed"]
        )
    )
    return [
        Section(
            "The four claims",
            [*_claims(result), claim],
            tables=[
                result.tabulate(main, f"The median with n = {largest}. Monte Carlo SEs are in brackets.")
            ],
            pictures=pictures,
        ),
        Section(
            "Curves",
            tables=[
                Table(
                    curve_table,
                    f"Mean squared error of the survival curve, up to time {FOLLOW_UP} and after it.",
                )
            ],
        ),
        comparison,
    ]


def survival_study(
    shapes: Sequence[float] = (0.5, 0.75, 1, 1.5, 2, 3),
    n: Sequence[int] = (50, 200),
    censoring: Sequence[str] = ("none", "right"),
    priors: Mapping[str, Prior] | None = None,
    sampler: str | Sampler = "auto",
    compare: Sequence[str] = (),
    **options: Any,
) -> Study:
    """Exponential and Weibull models on Weibull and log-normal times.

    `priors` are for `rate`, `shape` and `scale`. The report compares the default sampler with Gibbs,
    Metropolis-Hastings and any named in `compare`, such as "pymc-nuts". `options` go to `Study`.
    """
    for name in priors or {}:
        check_choice("parameter", name, ("rate", "shape", "scale"))
    for kind in np.ravel(censoring):
        check_choice("censoring", str(kind), ("none", "right"))
    compared = list(dict.fromkeys(["auto", "gibbs", "metropolis-hastings", *map(str, np.ravel(compare))]))
    for name in compared:
        check_choice("sampler", name, SAMPLERS)
    laws = [*(("weibull", float(shape)) for shape in np.ravel(shapes)), ("lognormal", _LOGNORMAL_SD)]
    scenarios = [
        {"law": law, "shape": shape, "n": size, "censoring": kind}
        for size in np.ravel(n)
        for kind in np.ravel(censoring)
        for law, shape in laws
    ]
    methods = {
        family: Method(
            SurvivalModel(
                family,
                {k: v for k, v in (priors or {}).items() if (k == "rate") == (family == "exponential")},
                TIMES,
                HORIZON,
            ),
            sampler,
        )
        for family in ("exponential", "weibull")
    }
    aims = (
        "To measure what a wrong likelihood does to survival estimates. The exponential model's rate is "
        "scored against the value that it converges "
        f"to, and the RMST runs to time {HORIZON:g}. The log-normal's shape is the SD of log time."
    )
    return Study(
        generate,
        methods,
        scenarios,
        title="A misspecified survival likelihood",
        aims=aims,
        commentary=partial(_commentary, compared),
        **options,
    )
