"""The words, tables and figures for a correction."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from misspec.analysis.report.document import Picture, Report, Section, plot, provenance
from misspec.analysis.report.screen import Screen
from misspec.analysis.tables import Header, Table, frame_of
from misspec.analysis.wording import (
    chance,
    in_words,
    label,
    number,
    point_in,
    set_in_words,
    set_notes,
    with_interval,
)
from misspec.errors import counted

if TYPE_CHECKING:
    from misspec.workflows.correct.correction import Correction

_STRONGEST, _REPORTED = 10, 300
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
_METHODS = {
    "As reported": "The naive estimate, with its usual interval.",
    "Corrected": (
        "The Bayesian answer: the posterior mean and highest-density set under the prior above. A set that "
        "includes the point mass at no effect may come in pieces."
    ),
    "Conditional": (
        "The posterior mean and highest-density interval from a flat prior and the likelihood given "
        "significance. It needs no belief about effects, and is wide near the threshold."
    ),
}
_ON_THE_BEST = (
    "The conditional and hybrid answers allow for a variant's having come first, and need no prior. The "
    "conditional interval is exact whichever variant won, and is very wide after a close race. The hybrid "
    "holds on average over the winners, and stays short."
)


def _recommendation(correction: "Correction") -> str:
    table = correction.table
    if len(table) == 1:
        row, suffix = table.iloc[0], "_ratio" if correction.is_ratio else ""
        return (
            f"Allowing for its having been selected as significant, the {'ratio' if suffix else 'effect'} is "
            f"{number(row['bayes_mean' + suffix])} "
            f"({set_in_words(row['bayes_set' + suffix], correction.level)}). Report that in place of "
            f"{number(row['naive_estimate' + suffix])}."
        )
    kept = (table["bayes_mean"] / table["naive_estimate"]).median()
    up = int((table["naive_estimate"] > 0).sum())
    ways = f" ({up:,} up and {len(table) - up:,} down)" * (correction.has_experiments and 0 < up < len(table))
    return (
        f"The {len(table):,} results that are significant at alpha = {correction.test.alpha:g}{ways} "
        f"typically keep {kept:.0%} of their {correction.scale}, once their selection is allowed for. "
        f"Report the corrected means and their {100 * correction.level:g}% credible sets."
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
    is_lift = correction.is_ratio and total.reads_as_a_lift
    what = "log ratio" if correction.is_ratio and not is_lift else "effect"
    if is_lift:
        corrected, naive = ("{:+.1%} ({:+.1%} to {:+.1%})".format(*np.expm1(own)) for own in parts)
    else:
        corrected, naive = (with_interval(*own) for own in parts)
    return (
        f"Corrected for their selection, the total {what} of the {who} is {corrected}, where their own "
        f"estimates give {naive}. {'The lifts are compounded, not added. ' * is_lift}"
        f"Brackets have {100 * correction.level:g}% intervals."
    )


def _leads_with_total(correction: "Correction") -> bool:
    """Unless it is that of one result or none."""
    return bool(
        correction.has_experiments
        and len(correction.table)
        and correction.total
        and correction.total.count > 1
    )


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
    answers = [_recommendation(correction)] if len(table) else []
    if correction.has_experiments:
        answers.insert(0 if _leads_with_total(correction) else 1, _total(correction))
    yield from answers
    if correction.inflation:
        yield _inflation(correction)
    if table.empty:
        return
    nulls, wrong = (1 - table["prob_nonnull"]).sum(), table["prob_wrong_sign"].sum()
    if len(table) == 1:
        yield (
            f"The chance that there is no effect is {chance(nulls)}, and that there is none or it has the "
            f"other sign, {chance(wrong)}."
        )
    elif wrong < 0.05:
        yield "The chance that any of these effects is zero, or has the other sign, is under 5%."
    else:
        yield (
            f"Of these {len(table):,} effects, the number expected to be zero is {nulls:,.1f}, and to be "
            f"zero or of the other sign, {wrong:,.1f}."
        )
    naive, bayes = (number(table[f"replication_size_{name}"].median(), 2) for name in ("naive", "bayes"))
    yield (
        f"For 80% power at 0.05, a replication {'' if len(table) == 1 else 'typically '}needs {bayes} times "
        f"the original sample, where the reported estimate suggests {naive}."
    )
    if noted := int((table["note"] != "").sum()):
        where = f"In {noted:,} of them" if len(table) > 1 else "Here"
        yield f"{where}, {table['note'][table['note'] != ''].iloc[0]}."


def _identities(correction: "Correction", table: pd.DataFrame) -> dict[str, Any]:
    """The columns that say which row is which."""
    own = {str(name).strip().casefold().replace(" ", "_"): name for name in table}
    names = [own[name] for name in _OF_EXPERIMENTS if name in own and correction.has_experiments]
    names = names or [own[name] for name in _NAMES if name in own][:1] or ["row"]
    return {str(name): table[[name]].iloc[:, 0].tolist() for name in names}


def names_of(correction: "Correction") -> list[str]:
    columns = _identities(correction, correction.table)
    prefix = "row " if list(columns) == ["row"] else ""
    return [prefix + ", ".join(map(label, own)) for own in zip(*columns.values(), strict=True)]


def _intervals(table: pd.DataFrame, title: str, point: str, suffix: str) -> list[str]:
    return list(
        map(
            with_interval,
            *(table[f"{title}_{part}{suffix}"] for part in (point, "lower", "upper")),
            strict=True,
        )
    )


def _table(
    names: dict[str, Any], columns: dict[Header, Any], caption: str, notes: Sequence[str] = ()
) -> Table:
    rows = zip(*names.values(), *columns.values(), strict=True)
    return Table(frame_of([*names, *columns], rows), caption, notes, len(names))


def _best(correction: "Correction", best: pd.DataFrame, most: int) -> Table:
    table, suffix = best[:most], "_ratio" if correction.is_ratio else ""
    columns: dict[Header, Any] = {"Best of": table["variants"].tolist()}
    for title, column in (("As reported", "naive_estimate"), ("Corrected", "bayes_mean")):
        columns[title] = [number(value, 4 if suffix else 3) for value in table[column + suffix]]
    columns["Chance it is positive"] = list(map(chance, table["prob_positive"]))
    for name in ("hybrid", "conditional"):
        columns[name.capitalize()] = _intervals(table, name, "estimate", suffix)
    part = f" These are the first {most} of {len(best):,}." if len(best) > most else ""
    return _table(
        _identities(correction, table), columns, f"Each experiment's best variant, significant or not.{part}"
    )


def _results(correction: "Correction", most: int, in_full: bool) -> Table:
    """The strongest rows. `in_full` adds z, and the answers that need no prior."""
    strongest = np.argsort(-correction.table["naive_z"].abs().to_numpy(), kind="stable")[:most]
    table, suffix = correction.table.iloc[strongest], "_ratio" if correction.is_ratio else ""
    level, sets = f"{100 * correction.level:g}%", table["bayes_set" + suffix].tolist()
    columns: dict[Header, Any] = {"z": [f"{z:.2f}" for z in table["naive_z"]]} if in_full else {}
    columns["As reported"] = _intervals(table, "naive", "estimate", suffix)
    means = map(
        point_in, *(table[f"bayes_{part}{suffix}"] for part in ("mean", "lower", "upper")), strict=True
    )
    columns["Corrected", "Mean"] = list(means)
    columns["Corrected", f"{level} credible set"] = sets
    columns["Corrected", "Chance of an effect"] = list(map(chance, table["prob_nonnull"]))
    others = {"conditional": "Conditional (no prior)"} if in_full or len(table) == 1 else {}
    for name, title in (others | {"combined": "With the replication"}).items():
        if f"{name}_mean" in table:
            columns[title] = _intervals(table, name, "mean", suffix)
    count = len(correction.table)
    which = "The result" if count == 1 else f"The {count} results"
    if count > most:
        which = f"The {most} strongest of {count:,} results"
    caption = f"{which}, as {'ratios' if suffix else 'estimates'} with {level} intervals."
    names = _identities(correction, table)
    return _table({} if count == 1 and list(names) == ["row"] else names, columns, caption, set_notes(sets))


def screen(correction: "Correction") -> Screen:
    tables = [_results(correction, _STRONGEST, in_full=False)] if len(correction.table) else []
    if correction.best is not None and (not tables or len(correction.best) == 1):
        tables.append(_best(correction, correction.best, _STRONGEST))
    rest = "The rest is in .report('report.html') and .table."
    return Screen(list(_findings(correction)), tables, remarks=correction.understood, rest=rest)


def _pictures(correction: "Correction") -> list[Picture]:
    level, is_one = f"{100 * correction.level:g}%", len(correction.table) == 1
    caption = (
        "Corrected against reported effects, and the share of each that is kept. Weaker results lose more."
    )
    if correction.has_few_rows:
        caption = (
            f"{'The result' if is_one else 'Each result'} as reported and as corrected, with {level} "
            "intervals."
        )
        names = list(_identities(correction, correction.table[:0]))
        caption += f" Rows are named by {in_words(names)}." if len(names) > 1 else ""
    which = (
        "The corrected posterior"
        if is_one
        else "Corrected posteriors, from the weakest result to the strongest"
    )
    total = Picture("total", f"The winners' total effect, with {level} intervals.", plot("total", correction))
    return [
        *([total] if _leads_with_total(correction) else []),
        Picture("corrected", caption, plot("corrected", correction)),
        Picture(
            "posteriors",
            f"{which}. A pin at zero is the chance of no effect.",
            plot("spike_slab", correction),
        ),
    ]


def report(correction: "Correction") -> Report:
    sections = []
    if len(correction.table):
        tables = [_results(correction, _REPORTED, in_full=True)]
        if tables[0].is_folded:
            tables.insert(0, _results(correction, _STRONGEST, in_full=True))
        sections.append(Section("Corrected results", tables=tables, pictures=_pictures(correction)))
    if correction.best is not None:
        tables = [_best(correction, correction.best, _REPORTED)]
        sections.append(Section("Best variants", text=[_ON_THE_BEST], tables=tables))
    text = [" ".join(correction.understood)]
    sections.append(Section("Data and methods", list(_findings(correction)), text, _METHODS))
    return Report("Correction for the winner's curse", sections, provenance(None))
