"""Tables of any study's performance: in each scenario, or each method at its worst."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from misspec.analysis.performance.layout import TITLE, measure_words
from misspec.analysis.performance.scores import Scores
from misspec.analysis.report.screen import MOST_ROWS
from misspec.analysis.tables import Table
from misspec.analysis.wording import brief, capitalised, in_words

MAIN = ("coverage", "bias", "rmse", "width")
FURTHER = ("relative_bias", "empirical_se", "model_se", "bias_removed_coverage", "rejection_rate")
WORST = {"coverage": "Lowest coverage", "bias": "Largest bias", "rmse": "Largest RMSE"}
_TRUTH = "true value"
_MOST_CASES = 300  # pairs of a scenario and an estimand, in one table
_MANY = 24  # cases, among which the worst owes much to luck


def _in_order(result: Scores, measures: Sequence[str], estimands: Sequence[str]) -> pd.DataFrame:
    table = result.evidence
    table = table[table["measure"].isin(measures) & table["estimand"].isin(estimands)]
    return table.iloc[np.argsort(pd.Index(measures).get_indexer(table["measure"]), kind="stable")]


def drawable(result: Scores, estimands: Sequence[str]) -> list[str]:
    """Those of bias and coverage that have a value."""
    found = _in_order(result, ["bias", "coverage"], estimands).dropna(subset="value")
    return list(found["measure"].unique())


def by_concern(result: Scores) -> list[str]:
    """The estimands' names, from that with the lowest coverage."""
    coverage = result.evidence[result.evidence["measure"] == "coverage"]
    names = coverage["estimand"].map({label: own.name for label, own in result.elements.items()})
    lowest = coverage["value"].groupby(names).min().dropna().to_dict()
    return sorted(result.families, key=lambda name: lowest.get(name, np.inf))


def _badness(rows: pd.DataFrame) -> pd.Series:
    return rows["value"].abs().where(rows["measure"] != "coverage", -rows["value"])


def worst_cases(result: Scores, rows: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """Of some rows of `evidence`, each method's worst for each measure, and for each value of `by`."""
    rows = rows[rows["measure"].isin(list(WORST))].dropna(subset="value")
    worst = rows.loc[
        _badness(rows).groupby([rows[key] for key in ("measure", *by, "method")], sort=False).idxmax()
    ]
    return worst.assign(**{TITLE: worst["measure"].map(WORST)}).drop(columns=result.scenario_names)


def worst_table(result: Scores, measures: Sequence[str]) -> Table:
    rows = _in_order(result, measures, result.estimands)
    names = {own: name for name, estimands in result.families.items() for own in estimands}
    shown = {name: own[0] if len(own) == 1 else name for name, own in result.families.items()}
    rows = rows.assign(estimand=rows["estimand"].map(names).map(shown))
    over = ["scenarios"] * (len(result.scenarios) > 1) + ["elements"] * (len(names) > len(shown))
    subject = f" for {result.family_words(next(iter(shown)))}," if len(shown) == 1 else ""
    whose = "Each method" if len(result.methods) > 1 else f"The method {result.methods[0]}"
    worst = worst_cases(result, rows, ["estimand"])
    places = pd.Index([shown[name] for name in by_concern(result)]).get_indexer(worst["estimand"])
    worst = worst.iloc[np.lexsort((places, pd.Index(measures).get_indexer(worst["measure"])))]
    if not over:
        return result.side_by_side(worst.drop(columns=TITLE), f"{whose}{subject.rstrip(',')}.")
    table = result.side_by_side(worst, f"{whose} at its worst{subject} over the {in_words(over)}.")
    is_of_many = len(result.scenarios) * max(map(len, result.families.values())) > _MANY
    luck = ["The worst of so many is partly bad luck, by two or three SEs."] * is_of_many
    return replace(table, notes=[*table.notes, *luck])


def _with_truths(result: Scores, rows: pd.DataFrame) -> pd.DataFrame:
    """With a column of the true values, if each scenario has one."""
    keys = [*result.scenario_names, "estimand"]
    estimates = result.estimates[result.estimates["estimand"].isin(rows["estimand"].unique())]
    ends = estimates.groupby(keys, sort=False, dropna=False)["truth"].agg(["min", "max"])
    is_repeated = any(ends["min"].tolist() == ends.index.get_level_values(n).tolist() for n in result.varying)
    if is_repeated or _TRUTH in rows or not (ends["min"] == ends["max"]).all():
        return rows
    truths = ends["min"].map(brief)
    return rows.merge(truths.rename(_TRUTH).reset_index(), "left", keys)


def _worst_few(result: Scores, estimands: Sequence[str], measure: str) -> pd.DataFrame:
    """As many cases as a table can hold: each estimand's worst scenario, then its next, and so on."""
    keys = [*result.scenario_names, "estimand"]
    rows = _in_order(result, [measure], estimands)
    cases = rows.loc[_badness(rows).sort_values(ascending=False).index, keys].drop_duplicates()
    turns = cases.groupby("estimand", sort=False).cumcount()
    return cases.loc[turns.sort_values(kind="stable").index[:_MOST_CASES]]


def measures_table(
    result: Scores, measures: Sequence[str], estimands: Sequence[str], subject: str, title: str = ""
) -> Table:
    """In every scenario or, if they are too many to read, in the worst of them."""
    rows = _in_order(result, measures, estimands)
    rows = rows[rows["value"].notna().groupby(rows["measure"]).transform("any")]
    if rows.empty:
        return Table(pd.DataFrame())
    names = in_words(map(measure_words, rows["measure"].unique()), 8)
    whose = f", by {rows['method'].iloc[0]}" if rows["method"].nunique() == 1 else ""
    caption = f"{title or capitalised(names)} for {subject}{whose}."
    count = len(result.scenarios) * len(estimands)
    if count > _MOST_CASES and (found := drawable(result, estimands)):
        rows = rows.merge(_worst_few(result, estimands, found[-1]))
        caption += (
            f" Of {count:,} cases, it has those with the {WORST[found[-1]].lower()}. The file "
            "performance.csv has them all."
        )
    rows = _with_truths(result, rows) if "bias" in measures else rows
    return result.side_by_side(
        rows, caption, [_TRUTH] * (_TRUTH in rows and _TRUTH not in result.scenario_names)
    )


def small_table(result: Scores) -> Table:
    """For one screen: every scenario if there is room, and otherwise each method at its worst."""
    cases = len(result.scenarios) * len(result.estimands)
    subject = in_words(map(result.family_words, result.families))
    for count in range(len(MAIN), 1, -1) if cases <= MOST_ROWS else ():
        table = measures_table(result, [*MAIN[:count], *result.outputs], result.estimands, subject)
        if 0 < len(table.shown) <= MOST_ROWS:
            return table
    tables = (worst_table(result, list(WORST)[:count]) for count in (3, 2, 1))
    first = next(tables)
    return next((own for own in (first, *tables) if 0 < len(own.shown) <= MOST_ROWS), first)
