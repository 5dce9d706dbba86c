"""The words, tables and figure for a discovery and its replications."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from misspec.analysis.report.document import Picture, Report, Section, plot, provenance
from misspec.analysis.report.screen import Screen
from misspec.analysis.tables import Table
from misspec.analysis.wording import chance, number, point_in, set_in_words, set_notes, with_interval
from misspec.errors import counted

if TYPE_CHECKING:
    from misspec.workflows.combine.combination import Combination

_MODELS = {
    "full": "Even odds that there is no effect at any site. Otherwise the hierarchy, on all the sites.",
    "conditional": "The hierarchy, with the discovery's likelihood given that it was significant.",
    "bayes-factor": "The full model on the other sites, with its odds moved by the discovery's p-value.",
    "naive": "The hierarchy alone, as if no site had been singled out.",
}
_HIERARCHY = (
    "In the hierarchy, each site's estimate is normal about its own effect, and those effects are normal "
    "about the pooled effect. That has a Cauchy prior or, in the conditional model, a normal one. The SD "
    "between sites has a half-Cauchy prior."
)


def _scale(combination: "Combination") -> tuple[str, str]:
    """The word for an effect, and the ending of its columns."""
    return ("ratio", "_ratio") if combination.is_ratio else ("effect", "")


def _findings(combination: "Combination") -> Iterator[str]:
    (kind, suffix), table = _scale(combination), combination.table.set_index("model")
    medians = table["median" + suffix]
    region = set_in_words(combination.pooled_set("full", combination.is_ratio)[0], combination.level)
    yield (
        f"Over {counted(len(combination.names), 'site')}, the pooled {kind} is {number(medians['full'])} "
        f"({region}). The chance that there is any effect is {chance(table['prob_nonnull']['full'])}, from "
        "even odds. Report this answer, which is the full model's."
    )
    if combination.discovery is not None:
        own = combination.sites.iloc[combination.discovery]
        yield (
            f"Taking {own['site']} for the discovery, its own estimate of {number(own['estimate' + suffix])} "
            f"becomes {number(own['shrunken_median' + suffix])}."
        )
    yield (
        f"Across the models, the pooled {kind} runs from {number(medians.min())} to {number(medians.max())}."
    )


def _warnings(combination: "Combination") -> list[str]:
    doubted = combination.table.query("reason != ''")
    return [f"The {row.model} fit is unreliable: {row.reason}." for row in doubted.itertuples()]


def _pooled_table(combination: "Combination") -> Table:
    (kind, suffix), table = _scale(combination), combination.table
    sets = [str(combination.pooled_set(model, combination.is_ratio)[0]) for model in table["model"]]
    shown = {
        "Model": table["model"],
        "Median": list(
            map(point_in, *(table[name + suffix] for name in ("median", "lower", "upper")), strict=True)
        ),
        f"{100 * combination.level:g}% credible set": sets,
        "Chance of any effect": ["" if np.isnan(p) else chance(p) for p in table["prob_nonnull"]],
        "SD between sites" + " (log scale)" * combination.is_ratio: [
            number(sd, 2) for sd in table["sigma_median"]
        ],
    }
    return Table(pd.DataFrame(shown), f"The pooled {kind} under each model.", set_notes(sets), 1)


def _sites_table(combination: "Combination") -> Table:
    (kind, suffix), sites = _scale(combination), combination.sites
    parts = {
        "As reported": ("estimate", "lower", "upper"),
        "In the full model": ("shrunken_median", "shrunken_lower", "shrunken_upper"),
    }
    shown = {
        title: list(map(with_interval, *(sites[name + suffix] for name in names), strict=True))
        for title, names in parts.items()
    }
    caption = f"Each site's {kind}, with its {100 * combination.level:g}% interval."
    return Table(pd.DataFrame({"Site": combination.names} | shown), caption, keys=1)


def screen(combination: "Combination") -> Screen:
    rest = "The rest is in .report('report.html'), .table and .sites."
    findings, tables = list(_findings(combination)), [_pooled_table(combination)]
    return Screen(findings, tables, _warnings(combination), combination.understood, rest)


def report(combination: "Combination") -> Report:
    caption = (
        "Each site as it was reported and after pooling, and below them the pooled effect under each model, "
        f"with {100 * combination.level:g}% credible sets."
    )
    results = Section(
        "Results",
        list(_findings(combination)),
        tables=[_pooled_table(combination), _sites_table(combination)],
        pictures=[Picture("forest", caption, plot("sites", combination))],
    )
    models = {model: _MODELS[model] for model in combination.table["model"]}
    methods = Section("Data and methods", (), [" ".join(combination.understood), _HIERARCHY], models)
    seed = provenance(combination.seed)
    return Report(
        "A discovery and its replications", [results, methods], seed, warnings=_warnings(combination)
    )
