"""The words, tables and figures for a correction."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from misspec.analysis.report.document import Picture, Report, Section, plot, provenance
from misspec.analysis.tables import Table, number, point_in, with_interval
from misspec.errors import counted

if TYPE_CHECKING:
    from misspec.workflows.correct.correction import Correction

_SHOWN = 20
_REPORTED = 300
_NAMES = ("rsid", "id", "snp", "markerid", "markername", "variant_id", "study", "name", "gene", "label")
_OF_EXPERIMENTS = (
    "experiment",
    "experiment_id",
    "experiment_name",
    "test",
    "test_id",
    "test_name",
    "variant",
    "arm",
)


def _recommendation(correction: "Correction") -> str:
    table, level = correction.table, f"{100 * correction.level:g}%"
    if len(table) == 1:
        row, suffix = table.iloc[0], "_ratio" if correction.is_ratio else ""
        return (
            f"Report the Bayesian answer: {number(row['bayes_mean' + suffix])}, with the {level} set "
            f"{row['bayes_set' + suffix]}, in place of {number(row['naive_estimate' + suffix])}."
        )
    kept = (table["bayes_mean"] / table["naive_estimate"]).median()
    return (
        f"Report the Bayesian means and their {level} sets. For the "
        f"{len(table):,} rows that are significant at alpha = {correction.test.alpha:g}, they typically keep "
        f"{kept:.0%} of the naive {correction.scale}."
    )


def _total(correction: "Correction") -> str:
    if not (total := correction.total):
        return "No variant was shipped, or is a significant winner, so there is no total."
    who = (
        f"{counted(total.count, 'shipped variant')}"
        if total.are_marked
        else counted(total.count, "significant winner")
    )
    parts = (total.mean, total.lower, total.upper), (total.naive, total.naive_lower, total.naive_upper)
    if correction.is_ratio:
        corrected, naive = ("{:+.1%} ({:+.1%} to {:+.1%})".format(*np.expm1(own)) for own in parts)
    else:
        corrected, naive = (with_interval(*own) for own in parts)
    return f"The total effect of the {who} is {corrected}, where their own estimates give {naive}."


def _inflation(correction: "Correction") -> str:
    words = f"The genomic inflation factor, lambda, is {correction.inflation:.3f}."
    if not correction.doubted_rows:
        return words
    return (
        f"{words} Bias and many small effects would both raise it, and z-scores cannot tell which did. If it "
        f"is all bias, about {correction.doubted_rows:,} more of these rows are null. The probabilities give "
        "that even odds, and the sets allow for it. Give --intercept, as from LD score regression, to "
        "settle it."
    )


def _findings(correction: "Correction") -> Iterator[str]:
    table = correction.table
    if table.empty:
        yield f"No row is significant at alpha = {correction.test.alpha:g}, so there is nothing to correct."
    else:
        yield _recommendation(correction)
    if correction.has_experiments:
        yield _total(correction)
    if correction.inflation:
        yield _inflation(correction)
    if table.empty:
        return
    nulls, wrong = (number(own.sum(), 2) for own in (1 - table["prob_nonnull"], table["prob_wrong_sign"]))
    if len(table) == 1:
        yield (
            f"The chance that the effect is zero is {nulls}, and that it is zero or has the other sign, "
            f"{wrong}."
        )
    else:
        yield (
            f"Expect {nulls} of the significant effects to be zero, and {wrong} to be zero or to have the "
            "other sign."
        )
    naive, bayes = (number(table[f"replication_size_{name}"].median(), 2) for name in ("naive", "bayes"))
    yield (
        f"For 80% power at 0.05, a replication {'' if len(table) == 1 else 'typically '}needs {bayes} times "
        f"the original sample, where the naive estimate suggests {naive}."
    )
    if noted := int((table["note"] != "").sum()):
        yield f"In {noted:,} of them, {table['note'][table['note'] != ''].iloc[0]}."


def _identities(correction: "Correction", table: pd.DataFrame) -> dict[str, Any]:
    """The columns that say which row is which."""
    own = {str(name).strip().casefold().replace(" ", "_"): name for name in table}
    names = [own[name] for name in _OF_EXPERIMENTS if name in own and correction.has_experiments]
    names = names or [own[name] for name in _NAMES if name in own][:1] or ["row"]
    return {str(name): table[[name]].iloc[:, 0].tolist() for name in names}


def _intervals(table: pd.DataFrame, title: str, point: str, suffix: str) -> list[str]:
    return list(map(with_interval, *(table[f"{title}_{part}{suffix}"] for part in (point, "lower", "upper"))))


def _best(correction: "Correction", best: pd.DataFrame, most: int) -> Table:
    table, suffix = best[:most], "_ratio" if correction.is_ratio else ""
    columns = _identities(correction, table) | {"best of": table["variants"].tolist()}
    for title, column in (("naive", "naive_estimate"), ("Bayesian", "bayes_mean")):
        columns[title] = [number(value, 4 if suffix else 3) for value in table[column + suffix]]
    columns["P(positive)"] = [f"{p:.3f}" for p in table["prob_positive"]]
    columns |= {title: _intervals(table, title, "estimate", suffix) for title in ("hybrid", "conditional")}
    part = f" The first {most} of {len(best):,}." if len(best) > most else ""
    return Table(pd.DataFrame(columns), f"Each experiment's best variant, significant or not.{part}")


def _shown(correction: "Correction", most: int) -> Table:
    table = correction.table.iloc[
        np.argsort(-correction.table["naive_z"].abs().to_numpy(), kind="stable")[:most]
    ]
    columns = _identities(correction, table) | {"z": [f"{z:.2f}" for z in table["naive_z"]]}
    suffix = "_ratio" if correction.is_ratio else ""
    columns["naive"] = _intervals(table, "naive", "estimate", suffix)
    columns["Bayesian"] = list(
        map(point_in, *(table[f"bayes_{part}{suffix}"] for part in ("mean", "lower", "upper")))
    )
    columns["HPD set"] = table["bayes_set" + suffix].tolist()
    columns["P(non-null)"] = [f"{p:.3f}" for p in table["prob_nonnull"]]
    for title in ("conditional", "combined"):
        if f"{title}_mean" in table:
            columns[title] = _intervals(table, title, "mean", suffix)
    kind = "Ratios" if correction.is_ratio else "Estimates"
    part = f" The {most} strongest of {len(correction.table):,} rows." if len(correction.table) > most else ""
    return Table(
        pd.DataFrame(columns),
        f"{kind} with {100 * correction.level:g}% intervals.{part}",
    )


def display(correction: "Correction") -> Section:
    tables = [_shown(correction, _SHOWN)] if len(correction.table) else []
    if correction.best is not None and (not tables or len(correction.best) == 1):
        tables.append(_best(correction, correction.best, _SHOWN))
    return Section("", list(_findings(correction)), correction.understood, tables=tables)


def report(correction: "Correction") -> Report:
    methods = {
        "Naive": "The estimate as reported, with its usual interval.",
        "Conditional": (
            "A flat prior and the likelihood given significance: the posterior mean and HPD interval. "
            "It needs no belief about effects, and is wide near the threshold."
        ),
        "Bayesian": (
            "The posterior mean and HPD set under the prior above. A set that includes zero's point "
            "mass may come in pieces."
        ),
    }
    sections = [Section("Data and methods", list(_findings(correction)), correction.understood, methods)]
    if len(correction.table):
        pictures = [
            Picture("corrected", "Corrected against naive effects.", plot("corrected", correction)),
            Picture(
                "posteriors",
                "Bayesian posteriors, from the weakest result to the strongest.",
                plot("spike_slab", correction),
            ),
        ]
        sections.append(
            Section("Corrected results", tables=[_shown(correction, _REPORTED)], pictures=pictures)
        )
    if correction.best is not None:
        words = (
            "The conditional and hybrid answers allow for a variant's having come first, and need no prior. "
            "The conditional interval is exact whichever variant won, and is very wide after a close race. "
            "The hybrid holds on average over the winners, and stays short."
        )
        tables = [_best(correction, correction.best, _REPORTED)]
        sections.append(Section("Best variants", text=[words], tables=tables))
    return Report("Correction for the winner's curse", sections, provenance(None))
