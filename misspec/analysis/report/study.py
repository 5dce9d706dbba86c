"""The report on a simulation study."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from misspec.analysis.performance.curves import on_curve
from misspec.analysis.performance.findings import CLEAR, clear_sign, doubts, shared_rmse, withheld
from misspec.analysis.performance.rows import has_numbers
from misspec.analysis.performance.scores import Scores
from misspec.analysis.report.document import Picture, Report, Section, plot, provenance
from misspec.analysis.report.protocol import protocol_section
from misspec.analysis.tables import Table, label, number, with_error
from misspec.analysis.trials.characteristics import Characteristics
from misspec.definitions.rules import named_rules
from misspec.errors import MisspecError, counted, listing

_MOST_SCENARIO_ROWS = 60


def _where(result: Scores, row: Any) -> str:
    return " with ".join(filter(None, [row["estimand"], result.describe_scenario(row)]))


def _coverage_findings(result: Scores, method: str, cells: pd.DataFrame) -> Iterator[str]:
    noise = np.sqrt(result.level * (1 - result.level) / cells["replicates"])

    def is_short(value: pd.Series) -> pd.Series:
        return result.level - value > CLEAR * noise

    reasons = doubts(cells, is_short)
    firm = cells[(reasons == "") & cells["value"].notna()]
    if len(firm):
        worst = firm.loc[firm["value"].idxmin()]
        lowest = f"{worst['value']:.1%} (MCSE {worst['mcse']:.1%}) for {_where(result, worst)}"
        if short := is_short(cells["value"])[firm.index].sum():
            yield f"{method} covers too seldom in {short} of {len(firm)} cases, down to {lowest}."
        else:
            scope = " where it can be judged" if (reasons != "").any() else ""
            level = f"{100 * result.level:g}%"
            yield f"{method} is never clearly below {level} coverage{scope}; its lowest is {lowest}."
    yield from withheld(f"the coverage of {method}", reasons)


def _bias_findings(result: Scores, method: str, cells: pd.DataFrame, spread: pd.Series) -> Iterator[str]:
    sign = clear_sign(cells)
    reasons = doubts(cells, sign)
    firm = (reasons == "") & cells["mcse"].notna()
    sizes = (cells["value"].abs() / spread)[firm & (sign(cells["value"]) != 0)].dropna()
    if len(sizes):
        row = cells.loc[sizes.idxmax()]
        yield (
            f"The bias of {method} is largest for {_where(result, row)}: "
            f"{with_error(row['value'], row['mcse'])}, or {sizes.max():.2f} empirical SEs."
        )
    elif firm.any():
        scope = " where it can be judged" if (reasons != "").any() else ""
        yield f"{method} shows no bias beyond Monte Carlo error{scope}."
    yield from withheld(f"the bias of {method}", reasons)


def _method_findings(result: Scores) -> Iterator[str]:
    answering = set(result.estimates.loc[has_numbers(result.estimates), "method"].unique())
    for method, rows in result.evidence.groupby("method", sort=False):
        if method not in answering:
            yield f"{method} has no fit that can be scored."
            continue
        coverage, bias, spread = (
            rows[rows["measure"] == name].reset_index(drop=True)
            for name in ("coverage", "bias", "empirical_se")
        )
        sentences = [
            *_coverage_findings(result, method, coverage),
            *_bias_findings(result, method, bias, spread["value"]),
        ]
        if sentences:
            yield " ".join(sentences)


def _ranking(result: Scores, estimand: str) -> Iterator[str]:
    table = result.evidence
    cells = table[(table["measure"] == "rmse") & (table["estimand"] == estimand) & table["value"].notna()]
    if cells["method"].nunique() < 2:
        return
    firm = cells[cells["caveat"] == ""]
    shared = shared_rmse(result, firm).dropna(subset="value")
    doubted = pd.concat([rows[rows["caveat"] != ""] for rows in (cells, shared)])
    shared = shared[shared["caveat"] == ""]
    contests = [rows for _, rows in shared.groupby(result.scenario_texts(shared)) if len(rows) > 1]
    if contests:
        winners = pd.Series([rows.loc[rows["value"].idxmin(), "method"] for rows in contests]).value_counts()
        text = f"For {estimand}, {winners.index[0]} has the lowest RMSE"
        if len(contests) > 1:
            text += f" in {winners.iloc[0]} of {len(contests)} scenarios"
        if shared["replicates"].sum() < firm["replicates"].sum():
            text += ", on the replicates that the methods share"
        yield f"{text}."
    if len(doubted):
        yield (
            f"The RMSE of {listing(doubted['method'].unique())} for {estimand} is not ranked where "
            f"{' or '.join(doubted['caveat'].unique())}."
        )


def _findings(result: Scores) -> Iterator[str]:
    yield from _method_findings(result)
    for estimand in result.main_estimands[:3]:
        yield from _ranking(result, estimand)


def _design(result: Characteristics, record: Mapping[str, Any]) -> Section:
    rules = [
        rule.describe(name) + (f" for {method}" if method else "")
        for method, name, rule in named_rules(result.decisions)
    ]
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
            "Every fit that has numbers is scored, and where the ok fits alone differ by more than the Monte "
            "Carlo SE, both are shown. A failed fit rejects nothing and decides nothing, and is left out of "
            "the other measures."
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
    scored = result.evidence.dropna(subset="value")

    def measures_of(estimand: str) -> list[str]:
        found = scored.loc[scored["estimand"] == estimand, "measure"].unique()
        return [name for name in ("bias", "coverage") if name in found]

    many = len(result.scenarios) > _MOST_SCENARIO_ROWS
    crowded = len(result.scenarios) * len(result.methods) > 100
    drawn = result.main_estimands[: 1 if crowded else 2]
    for estimand in [] if many else drawn:
        for measure in measures_of(estimand):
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
    if numeric and measures_of(first):
        x = max(numeric, key=lambda name: result.scenarios[name].nunique())
        subject = " and ".join(measures_of(first)).capitalize()
        yield Picture(
            f"against-{x}",
            f"{subject} against {x}, for up to eight settings of the other values.",
            plot("against", result, x, measures_of(first)),
        )
    coverage = scored[(scored["measure"] == "coverage") & (scored["estimand"] == first)]
    worst = {}
    if len(coverage):
        worst = coverage.loc[coverage["value"].idxmin(), result.scenario_names].to_dict()
        caption = f"Intervals for {first}, in the scenario where coverage is lowest."
        yield Picture("zip", caption, plot("zip_plot", result, first, **worst))
    has_posteriors = len(coverage) and "bias" in measures_of(first)
    if live and has_posteriors and "shortest_lower" not in result.estimates:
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
    fits = result.fits[has_numbers(result.fits) & result.fits["ess"].notna()]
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
    result: Characteristics,
    record: Mapping[str, Any],
    heading: Sequence[str],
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
    tables = [result.table(), measured(long[long["measure"].isin(others)])]
    pictures = [] if has_pictures else list(_figures(result, replay is not None))
    protocol = [protocol_section(result)] if len(result.ruled) else []
    sections = [_design(result, record), *protocol, *commentary]
    sections.append(Section("Performance", tables=[table for table in tables if len(table.frame)]))
    if pictures:
        sections.append(Section("Figures", pictures=pictures))
    sections.append(_diagnostics(result, replay))
    # A protocol's reader wants the type I error and the power before anything else.
    opening, later = ([], heading) if protocol else (heading, [])
    sections[-1].findings = [*later, *([] if has_findings else _findings(result))]
    return Report(record["title"], sections, provenance(record["seed"], record["versions"]), opening)
