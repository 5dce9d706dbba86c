"""The tables and figures of any study's performance: all estimands together, and then each by name."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from misspec.analysis.performance.curves import on_curve
from misspec.analysis.performance.layout import TITLE, measure_words
from misspec.analysis.performance.scores import Scores
from misspec.analysis.report.design import replicates_words
from misspec.analysis.report.document import Picture, Section, plot
from misspec.analysis.report.screen import MOST_ROWS
from misspec.analysis.tables import Table, capitalised, in_words, number

_MAIN = ("coverage", "bias", "rmse", "width")
_FURTHER = ("relative_bias", "empirical_se", "model_se", "bias_removed_coverage", "rejection_rate")
_WORST = {"coverage": "Lowest coverage", "bias": "Largest bias", "rmse": "Largest RMSE"}
_TRUTH = "true value"
_MOST_CASES = 300  # pairs of a scenario and an estimand, in one table
_MOST_FAMILIES = 12  # that get a section each
_MOST_DRAWN = 6  # that get a figure each
_MOST_FACETS = 4
_MANY = 24
_MOST_SCENARIO_ROWS = 24
_BARS = "Bars are 95% Monte Carlo intervals"


def _in_order(result: Scores, measures: Sequence[str], estimands: Sequence[str]) -> pd.DataFrame:
    table = result.evidence
    table = table[table["measure"].isin(measures) & table["estimand"].isin(estimands)]
    return table.iloc[np.argsort(pd.Index(measures).get_indexer(table["measure"]), kind="stable")]


def _present(result: Scores, estimands: Sequence[str]) -> list[str]:
    """Those of bias and coverage that have a value."""
    found = _in_order(result, ["bias", "coverage"], estimands).dropna(subset="value")
    return list(found["measure"].unique())


def worst_cases(result: Scores, rows: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """Of some rows of `evidence`, each method's worst for each measure, and for each value of `by`."""
    rows = rows[rows["measure"].isin(list(_WORST))].dropna(subset="value")
    badness = rows["value"].abs().where(rows["measure"] != "coverage", -rows["value"])
    worst = rows.loc[badness.groupby([rows[key] for key in ("measure", *by, "method")], sort=False).idxmax()]
    return worst.assign(**{TITLE: worst["measure"].map(_WORST)}).drop(columns=result.scenario_names)


def _worst_table(result: Scores, measures: Sequence[str]) -> Table:
    rows = _in_order(result, measures, result.estimands)
    names = {own: name for name, estimands in result.families.items() for own in estimands}
    shown = {name: own[0] if len(own) == 1 else name for name, own in result.families.items()}
    rows = rows.assign(estimand=rows["estimand"].map(names).map(shown))
    over = ["scenarios"] * (len(result.scenarios) > 1) + ["elements"] * (len(names) > len(shown))
    subject = f" for {result.family_words(next(iter(shown)))}," if len(shown) == 1 else ""
    whose = "Each method" if len(result.methods) > 1 else f"The method {result.methods[0]}"
    worst = worst_cases(result, rows, ["estimand"])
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
    truths = ends["min"].map(
        lambda value: f"{float(number(value)):g}" if np.isfinite(value) else number(value)
    )
    return rows.merge(truths.rename(_TRUTH).reset_index(), "left", keys)


def measures_table(result: Scores, measures: Sequence[str], estimands: Sequence[str], subject: str) -> Table:
    """In every scenario or, if they are too many to read, in those where the first measure is at its worst."""
    rows = _in_order(result, measures, estimands)
    if rows.empty:
        return Table(pd.DataFrame())
    names = in_words(map(measure_words, rows["measure"].unique()), 8)
    whose = f", by {rows['method'].iloc[0]}" if rows["method"].nunique() == 1 else ""
    caption = f"{capitalised(names)} for {subject}{whose}."
    cases = rows.groupby([*result.scenario_names, "estimand"], sort=False, dropna=False).ngroup()
    if (count := cases.max() + 1) > _MOST_CASES:
        first = rows["measure"].iloc[0]
        values = rows["value"][rows["measure"] == first]
        badness = (-values if first == "coverage" else values.abs()).groupby(cases).max()
        rows = rows[cases.isin(badness.nlargest(_MOST_CASES).index)]
        caption += (
            f" These are the {_MOST_CASES} of {count:,} cases with the "
            f"{'lowest' if first == 'coverage' else 'largest'} {measure_words(first)}. The file performance.csv has all."
        )
    rows = _with_truths(result, rows) if "bias" in measures else rows
    return result.side_by_side(
        rows, caption, [_TRUTH] * (_TRUTH in rows and _TRUTH not in result.scenario_names)
    )


def small_table(result: Scores) -> Table:
    """For one screen: every scenario if there is room, and otherwise each method at its worst."""
    cases = len(result.scenarios) * len(result.estimands)
    subject = in_words(map(result.family_words, result.families))
    for count in range(len(_MAIN), 1, -1) if cases <= MOST_ROWS else ():
        table = measures_table(result, [*_MAIN[:count], *result.outputs], result.estimands, subject)
        if 0 < len(table.shown) <= MOST_ROWS:
            return table
    tables = (_worst_table(result, list(_WORST)[:count]) for count in (3, 2, 1))
    first = next(tables)
    return next((own for own in (first, *tables) if 0 < len(own.shown) <= MOST_ROWS), first)


def _overview(result: Scores, name: str | None, measures: list[str]) -> Picture:
    subject = "every estimand" if name is None else result.family_words(name)
    scenarios = " in each scenario" * (len(result.scenarios) > 1)
    caption = (
        f"{capitalised(in_words(measures))} for {subject}{scenarios}, from {replicates_words(result)}"
        f"{' each' * bool(scenarios)}. Dashed lines are the ideal."
    )
    stem = "overview" if name is None else f"{'-'.join(measures)}-{name}"
    return Picture(stem, caption, plot("overview", result, measures, name))


def _family_picture(result: Scores, name: str) -> Iterator[Picture]:
    """Against a scenario's value where one runs over a range, and otherwise scenario by scenario."""
    estimands = result.families[name]
    if not (measures := _present(result, estimands)):
        return
    levels = result.scenarios[result.varying].nunique(dropna=False)
    ranges = [n for n in levels.index if levels[n] > 2 and pd.api.types.is_numeric_dtype(result.scenarios[n])]
    x = max(ranges, key=levels.__getitem__, default=None)
    facets = len(result.scenarios[result.varying].drop(columns=x).drop_duplicates()) if x else np.inf
    subject = f"{capitalised(in_words(measures))} for {result.family_words(name)}"
    stem = f"{'-'.join(measures)}-{name}"
    if len(estimands) == 1 and x and (facets <= _MOST_FACETS or len(levels) == 1):
        caption = (
            f"{subject}, against {result.words(x)}. Each point is from {replicates_words(result)}. {_BARS}, "
            "and dashed lines the ideal."
        )
        yield Picture(stem, caption, plot("against", result, x, measures, estimands[0]))
    elif len(estimands) == 1 and len(result.scenarios) > _MOST_SCENARIO_ROWS:
        caption = (
            f"{subject}, against each of the scenario's values. A line is the median over the settings of the "
            f"other values, and its band holds 80% of them. A scenario has {replicates_words(result)}, so a "
            "band includes Monte Carlo noise."
        )
        yield Picture(stem, caption, plot("margins", result, measures, estimands[0]))
    else:
        yield _overview(result, name, measures)


def _misses(result: Scores, worst: Mapping[str, Any]) -> Picture:
    scenario = {name: worst[name] for name in result.scenario_names}
    where = ", in the scenario where coverage is lowest" if len(result.scenarios) > 1 else ""
    caption = (
        f"Single intervals for {result.words(worst['estimand'])}{where}, with the largest errors on top. If "
        "coverage is right, the misses lie above the dashed line."
    )
    return Picture("zip", caption, plot("zip_plot", result, worst["estimand"], **scenario))


def _tables(result: Scores, estimands: Sequence[str], subject: str, left_out: Sequence[str]) -> list[Table]:
    outputs = [name for name in result.outputs if name not in left_out]
    main = measures_table(result, [*_MAIN, *outputs], estimands, subject)
    return [main, replace(measures_table(result, _FURTHER, estimands, subject), is_minor=True)]


def performance_section(
    result: Scores, worst: Mapping[str, Any] | None, draws: bool, left_out: Sequence[str] = ()
) -> Section:
    """`worst` is the cell with the lowest coverage, and `left_out` are outputs that are shown elsewhere."""
    families = result.families
    if worst is not None:
        first = result.elements[worst["estimand"]].name
        families = {first: families[first]} | families
    parts = []
    for place, (name, estimands) in enumerate(families.items()):
        pictures = list(_family_picture(result, name)) if draws and place < _MOST_DRAWN else []
        if draws and name == "survival" and on_curve(result.elements, name):
            caption = "Mean curves and mean bands against the truth, for up to twelve scenarios."
            pictures.append(Picture("curves", caption, plot("curves", result)))
        if draws and place == 0 and worst is not None:
            pictures.append(_misses(result, worst))
        words = result.family_words(name)
        parts.append(Section(words, tables=_tables(result, estimands, words, left_out), pictures=pictures))
        if len(families) > _MOST_FAMILIES:
            break
    if len(families) == 1:
        summary = [small_table(result)] * (len(result.scenarios) * len(result.estimands) > MOST_ROWS)
        return Section("Performance", tables=[*summary, *parts[0].tables], pictures=parts[0].pictures)
    if len(families) > _MOST_FAMILIES:
        parts.append(
            Section("Every estimand", tables=_tables(result, result.estimands, "each estimand", left_out))
        )
    measures = _present(result, result.estimands)
    pictures = [_overview(result, None, measures)] if measures and draws else []
    return Section("Performance", tables=[_worst_table(result, list(_WORST))], pictures=pictures, parts=parts)
