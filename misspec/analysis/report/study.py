"""The report on a simulation study."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from misspec.analysis.performance.curves import on_curve
from misspec.analysis.performance.scores import Scores
from misspec.analysis.report.document import Picture, Report, Section, plot, provenance
from misspec.analysis.tables import Table, label, number, with_error
from misspec.errors import MisspecError, counted, listing

_CLEAR = 3.0  # Monte Carlo SEs: a study has many cells, and some would pass two by chance
_MOST_SCENARIO_ROWS = 60


def _where(result: Scores, row: Any) -> str:
    return " with ".join(filter(None, [row["estimand"], result.describe_scenario(row)]))


def _method_findings(result: Scores) -> Iterator[str]:
    table = result.performance()
    for method, rows in table.groupby("method", sort=False):
        coverage, bias, spread = (
            rows[rows["measure"] == m].reset_index(drop=True) for m in ("coverage", "bias", "empirical_se")
        )
        if coverage["value"].isna().all():
            yield f"{method} has no fit that can be scored."
            continue
        noise = np.sqrt(result.level * (1 - result.level) / coverage["replicates"])
        short = (result.level - coverage["value"] > _CLEAR * noise).sum()
        worst = coverage.loc[coverage["value"].idxmin()]
        lowest = f"{worst['value']:.1%} (MCSE {worst['mcse']:.1%}) for {_where(result, worst)}"
        cells = f"{short} of {len(coverage)} cases"
        text = (
            f"{method} covers too seldom in {cells}, down to {lowest}."
            if short
            else f"{method} is never clearly below {100 * result.level:g}% coverage; its lowest is {lowest}."
        )
        sizes = (bias["value"].abs() / spread["value"])[bias["value"].abs() > _CLEAR * bias["mcse"]].dropna()
        if len(sizes):
            row = bias.loc[sizes.idxmax()]
            text += (
                f" Its bias is largest for {_where(result, row)}: {with_error(row['value'], row['mcse'])}, "
                f"or {sizes.max():.2f} empirical SEs."
            )
        else:
            text += " It shows no bias beyond Monte Carlo error."
        yield text


def _other_findings(result: Scores) -> Iterator[str]:
    table = result.performance().dropna(subset="value")
    for estimand in result.main_estimands[:3]:
        rmse = table[(table["measure"] == "rmse") & (table["estimand"] == estimand)]
        if rmse["method"].nunique() > 1:
            winners = rmse.loc[
                rmse.groupby(result.scenario_texts(rmse))["value"].idxmin(), "method"
            ].value_counts()
            share = f" in {winners.iloc[0]} of {winners.sum()} scenarios" if winners.sum() > 1 else ""
            yield f"For {estimand}, {winners.index[0]} has the lowest RMSE{share}."
    for (method, estimand), rows in table[table["measure"] == "decision_rate"].groupby(
        ["method", "estimand"], sort=False
    ):
        ends = [rows.loc[index] for index in dict.fromkeys([rows["value"].idxmin(), rows["value"].idxmax()])]
        rates = " and up to ".join(
            f"{row['value']:.1%} of trials"
            + (f" with {result.describe_scenario(row)}" if result.varying else "")
            for row in ends
        )
        yield f"With {method}, the rule on {estimand} is met in {rates}."


def _design(result: Scores, record: Mapping[str, Any], rules: Sequence[str]) -> Section:
    levels = [
        f"{name}: {listing(map(label, result.scenarios[name].unique()), 12)}"
        for name in result.scenario_names
    ]
    nulls = listing(f"{name} = {value:g}" for name, value in record["nulls"].items())
    facts = {
        "Aims": record["aims"]
        or f"To compare how well each method estimates {listing(result.estimands, 6)}.",
        "Data": (
            f"{record['generator'].rstrip('.')}. {counted(len(result.scenarios), 'scenario')}, with up to "
            f"{result.estimates['replicate'].max() + 1:,} replicates each."
        ),
        "Scenarios": "; ".join(levels),
        "Estimands": listing(result.estimands, 40),
        "Measures": (
            f"The posterior mean and the {100 * result.level:g}% {record['interval'].replace('hpd', 'HPD')} "
            "set are scored against the truth. "
            "A set rejects when it excludes the null value "
            f"({nulls + '; otherwise 0' if record['nulls'] else '0'}). "
            "Unreliable, failed and dropped fits are counted, and left out of every measure."
        ),
        "Decisions": "; ".join(rules),
    }
    methods = pd.DataFrame(record["methods"].items(), columns=["method", "description"])
    return Section(
        "Design",
        facts={name: text for name, text in facts.items() if text},
        tables=[Table(methods, "Methods.")],
    )


def _figures(result: Scores, live: bool) -> Iterator[Picture]:
    first = result.main_estimands[0]
    many = len(result.scenarios) > _MOST_SCENARIO_ROWS
    crowded = len(result.scenarios) * len(result.methods) > 100
    drawn = result.main_estimands[: 1 if crowded else 2]
    for estimand in [] if many else drawn:
        for measure in ("bias", "coverage"):
            yield Picture(
                f"{measure}-{estimand}",
                f"The {measure} of {estimand}. Black bars are 95% Monte Carlo intervals.",
                plot("lollipop", result, measure, estimand),
            )
    numeric = [
        n
        for n in result.varying
        if pd.api.types.is_numeric_dtype(result.scenarios[n]) and result.scenarios[n].nunique() > 2
    ]
    if numeric:
        x = max(numeric, key=lambda name: result.scenarios[name].nunique())
        yield Picture(
            f"against-{x}",
            f"Bias and coverage against {x}, for up to eight settings of the other values.",
            plot("against", result, x),
        )
    coverage = result.select(result.performance("coverage"), estimand=first).fillna({"value": 2})
    worst = coverage.loc[coverage["value"].idxmin(), result.scenario_names].to_dict()
    yield Picture(
        "zip",
        f"Intervals for {first}, in the scenario where coverage is lowest.",
        plot("zip_plot", result, first, **worst),
    )
    if live and "shortest_lower" not in result.estimates:
        yield Picture(
            "posteriors",
            f"The posterior of {first} under each method, for one data set of that scenario.",
            plot("posteriors", result, first, **worst),
        )
    if on_curve(result.elements, "survival"):
        yield Picture(
            "curves",
            "Mean curves and mean bands against the truth, for up to twelve scenarios.",
            plot("curves", result),
        )


def _worst_replicate(result: Scores, replay: Callable[..., Any]) -> tuple[str, list[Picture]]:
    fits = result.fits[result.fits["status"].isin(["ok", "unreliable"]) & result.fits["ess"].notna()]
    if fits.empty:
        return "", []
    worst = fits.iloc[np.lexsort((fits["ess"], fits["status"] == "ok"))[0]]
    name = " with ".join(
        filter(
            None, [f"replicate {worst['replicate']} of {worst['method']}", result.describe_scenario(worst)]
        )
    )
    try:
        fit = replay(int(worst["replicate"]), worst["method"], **worst[result.scenario_names])
    except MisspecError as error:
        return f"The worst fit is {name}. It has no chains to show: {error}", []
    pictures = [Picture("trace", f"Trace plot of {name}.", plot("trace", fit))]
    if fit.posterior.sizes["chain"] > 1:
        pictures.append(
            Picture(
                "rank",
                "Rank plot of the same chains. Chains that agree stay close to zero.",
                plot("rank", fit),
            )
        )
    return (
        (
            f"The worst fit, by status and then ESS, is {name} (ESS {number(worst['ess'])}). It was replayed "
            "to draw its chains."
        ),
        pictures,
    )


def _diagnostics(result: Scores, replay: Callable[..., Any] | None) -> Section:
    fits = result.fits
    tables = [
        Table(
            result.status_counts(),
            "Fits by outcome. An escalated fit was passed on to NUTS, and is also counted under its status.",
        )
    ]
    problems = [fits.loc[fits["status"] != "ok", ["method", "status", "reason"]]]
    if "escalated" in fits:
        problems.append(
            fits.loc[fits["escalated"] != "", ["method"]].assign(
                status="escalated", reason=fits["escalated"][fits["escalated"] != ""]
            )
        )
    if len(reasons := pd.concat(problems).value_counts().reset_index(name="fits")):
        tables.append(Table(reasons[:40], "The commonest reasons."))
    text, pictures = (
        _worst_replicate(result, replay)
        if replay
        else ("The study's code is not loaded, so no replicate is replayed.", [])
    )
    if np.isfinite(fits["ess"]).any():
        caption = (
            "Range, quartiles and median over all fits. R-hat applies only where chains were run, and a "
            "closed form has no ESS."
        )
        pictures.insert(0, Picture("diagnostics", caption, plot("diagnostics", result)))
    return Section("Diagnostics", text=[text] if text else [], tables=tables, pictures=pictures)


def study_report(
    result: Scores,
    record: Mapping[str, Any],
    heading: Sequence[str],
    rules: Sequence[str],
    commentary: Sequence[Section],
    replay: Callable[..., Any] | None,
) -> Report:
    """A study with a commentary gets its findings and figures in place of the general ones."""
    if result.estimates.empty:
        return Report(record["title"], [], provenance(record["seed"], record["versions"]), heading)
    measured = partial(
        result.tabulate, caption="Precision, and the parts of coverage. Monte Carlo SEs are in brackets."
    )
    long = result.performance()
    others = ["relative_bias", "empirical_se", "model_se", "bias_removed_coverage", "rejection_rate"]
    has_findings, has_pictures = (
        any(getattr(section, part) for section in commentary) for part in ("findings", "pictures")
    )
    sections = [
        _design(result, record, rules),
        *commentary,
        Section("Performance", tables=[result.table(), measured(long[long["measure"].isin(others)])]),
        *([] if has_pictures else [Section("Figures", pictures=list(_figures(result, replay is not None)))]),
        _diagnostics(result, replay),
    ]
    findings = [] if has_findings else [*_method_findings(result), *_other_findings(result)]
    return Report(
        record["title"], sections, provenance(record["seed"], record["versions"]), [*heading, *findings]
    )
