"""The words, tables and figures for a correction."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from misspec.analysis.report.document import Picture, Report, Section, plot, provenance
from misspec.analysis.tables import Table, number, with_interval

if TYPE_CHECKING:
    from misspec.workflows.correct.correction import Correction

_SHOWN = 20
_REPORTED = 300
_NAMES = ("rsid", "id", "snp", "markerid", "markername", "variant_id", "study", "name", "gene", "label")


def _findings(correction: "Correction") -> Iterator[str]:
    table = correction.table
    if table.empty:
        yield f"No row is significant at alpha = {correction.test.alpha:g}, so there is nothing to correct."
        return
    kept = [
        f"{(table[name] / table['naive_estimate']).median():.0%}"
        for name in ("conditional_mean", "bayes_mean")
    ]
    typical = "" if len(table) == 1 else "typically "
    yield (
        f"{len(table):,} significant at alpha = {correction.test.alpha:g}. The conditional mean "
        f"{typical}keeps {kept[0]} of the naive {correction.scale}, and the Bayesian mean {kept[1]}."
    )
    yield (
        "The expected number of null effects among them is "
        f"{number((1 - table['prob_nonnull']).sum(), 2)}, and of wrong signs "
        f"{number(table['prob_wrong_sign'].sum(), 2)}."
    )
    naive, bayes = (
        number(table[name].median(), 2) for name in ("replication_size_naive", "replication_size_bayes")
    )
    yield (
        f"For 80% power at 0.05, a replication {typical}needs {bayes} times the original sample, where "
        f"the naive estimate suggests {naive}."
    )
    if noted := int((table["note"] != "").sum()):
        yield f"In {noted:,} of them, {table['note'][table['note'] != ''].iloc[0]}."


def _shown(correction: "Correction", most: int) -> Table:
    table = correction.table.iloc[
        np.argsort(-correction.table["naive_z"].abs().to_numpy(), kind="stable")[:most]
    ]
    name = next((c for wanted in _NAMES for c in table if str(c).strip().casefold() == wanted), None)
    columns: dict[str, Any] = {str(name): table[name].tolist()} if name else {"row": table["row"].tolist()}
    columns["z"] = [f"{z:.2f}" for z in table["naive_z"]]
    suffix = "_ratio" if correction.is_ratio else ""
    for title, point in (("naive", "estimate"), ("conditional", "mean"), ("combined", "mean")):
        if f"{title}_{point}" in table:
            columns[title] = list(
                map(
                    with_interval,
                    *(table[f"{title}_{part}{suffix}"] for part in (point, "lower", "upper")),
                )
            )
    columns |= {
        "Bayesian": list(map(number, table["bayes_mean" + suffix])),
        "HPD set": table["bayes_set" + suffix].tolist(),
    }
    columns["P(non-null)"] = [f"{p:.3f}" for p in table["prob_nonnull"]]
    kind = "Ratios" if correction.is_ratio else "Estimates"
    part = f" The {most} strongest of {len(correction.table):,} rows." if len(correction.table) > most else ""
    return Table(
        pd.DataFrame(columns),
        f"{kind} with {100 * correction.level:g}% intervals.{part}",
    )


def display(correction: "Correction") -> Section:
    tables = [_shown(correction, _SHOWN)] if len(correction.table) else []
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
        "Computation": "Each posterior is integrated numerically, so there are no chains to diagnose.",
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
    return Report("Correction for the winner's curse", sections, provenance(None))
