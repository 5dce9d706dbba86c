"""The section on any study's performance: all estimands together, and then each by name."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from misspec.analysis.performance.curves import on_curve
from misspec.analysis.performance.scores import Scores
from misspec.analysis.report.design import replicates_words
from misspec.analysis.report.document import Picture, Section, plot
from misspec.analysis.report.measures import (
    FURTHER,
    MAIN,
    WORST,
    by_concern,
    drawable,
    measures_table,
    small_table,
    worst_table,
)
from misspec.analysis.tables import Table
from misspec.analysis.wording import capitalised, in_words

_MOST_FAMILIES = 12  # that get a section each
_MOST_DRAWN = 6  # that get a figure each
_MOST_FACETS = 4
_MOST_SCENARIO_ROWS = 24
_BARS = "Bars are 95% Monte Carlo intervals"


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
    if not (measures := drawable(result, estimands)):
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
            f"{subject}, against each of the scenario's values. A line is the mean over the settings of the "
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


def _curves(result: Scores, names: Collection[str]) -> Iterator[Picture]:
    if "survival" in names and on_curve(result.elements, "survival"):
        caption = "Mean curves and mean bands against the truth, for up to twelve scenarios."
        yield Picture("curves", caption, plot("curves", result))


def _tables(result: Scores, estimands: Sequence[str], subject: str, left_out: Sequence[str]) -> list[Table]:
    outputs = [name for name in result.outputs if name not in left_out]
    main = measures_table(result, [*MAIN, *outputs], estimands, subject)
    further = measures_table(result, FURTHER, estimands, subject, "Precision, and the parts of coverage,")
    return [main, replace(further, is_minor=True)]


def _by_name(result: Scores, names: list[str], draws: bool, left_out: Sequence[str]) -> list[Section]:
    """A section for each name, with figures for the first few. Very many share one table."""
    parts = []
    for place, name in enumerate(names[: _MOST_DRAWN if len(names) > _MOST_FAMILIES else None]):
        words = result.family_words(name)
        is_drawn = draws and place < _MOST_DRAWN
        pictures = [*_family_picture(result, name), *_curves(result, [name])] if is_drawn else []
        tables = _tables(result, result.families[name], words, left_out)
        parts.append(Section(words, tables=tables, pictures=pictures))
    if len(parts) < len(names):
        parts.append(
            Section("Every estimand", tables=_tables(result, result.estimands, "each estimand", left_out))
        )
    return parts


def performance_section(
    result: Scores, worst: Mapping[str, Any] | None, draws: bool, left_out: Sequence[str] = ()
) -> Section:
    """`worst` is the cell with the lowest coverage, and `left_out` are outputs that are shown elsewhere."""
    names = by_concern(result)
    misses = [_misses(result, worst)] if draws and worst is not None else []
    if len(names) == 1:
        tables = _tables(result, result.estimands, result.family_words(names[0]), left_out)
        summary = [small_table(result)] if tables[0].is_folded else []
        pictures = [*_family_picture(result, names[0]), *_curves(result, names)] if draws else []
        return Section("Performance", tables=[*summary, *tables], pictures=[*pictures, *misses])
    measures = drawable(result, result.estimands)
    pictures = [_overview(result, None, measures)] if measures and draws else []
    if len(result.scenarios) == 1:  # the overview has it all
        pictures += _curves(result, names) if draws else []
        tables = _tables(result, result.estimands, "each estimand", left_out)
        return Section("Performance", tables=tables, pictures=[*pictures, *misses])
    tables, parts = [worst_table(result, list(WORST))], _by_name(result, names, draws, left_out)
    if not draws:  # with no figures between them, the tables need no headings
        return Section("Performance", tables=[*tables, *(table for part in parts for table in part.tables)])
    return Section("Performance", tables=tables, pictures=[*pictures, *misses], parts=parts)
