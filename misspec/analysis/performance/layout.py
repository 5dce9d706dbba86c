"""Rows of `performance` as tables to read: human headers, methods side by side, and every denominator."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from misspec.analysis.performance.rows import LEFT_OUT
from misspec.analysis.performance.table import NO_OK_FIT, OK_FITS_DIFFER
from misspec.analysis.tables import Header, Noted, Table, frame_of, noted
from misspec.analysis.wording import capitalised, label, number, with_error
from misspec.errors import counted

# Optional columns, with names that no scenario has.
TITLE = "table title"
"""Words to stand for a row's measure."""
NOTE = "table note"
"""A remark on a row's cell."""
REPLICATES = "Replicates"
"""The header of the denominators, where they differ between rows."""

_WORDS = {
    "empirical_se": "empirical SE",
    "model_se": "model SE",
    "se_error": "error in the model SE",
    "mse": "MSE",
    "rmse": "RMSE",
    "bias_removed_coverage": "coverage with the bias removed",
    "width": "interval width",
    "rejection_rate": "null rejected",
    "decision_rate": "success",
    "futility_rate": "futility",
    "wrong_sign_rate": "wrong sign",
    "exaggeration": "exaggeration ratio",
    "relative_precision": "gain in precision",
    "sample_size": "mean sample size",
    "events": "mean events",
    "duration": "mean duration",
    "familywise_error": "any false success",
    "any_power": "any true success",
    "all_power": "all true successes",
}
SHARES = {
    *("relative_bias", "coverage", "bias_removed_coverage", "share"),
    *("rejection_rate", "decision_rate", "futility_rate", "wrong_sign_rate"),
    *("familywise_error", "any_power", "all_power"),
}
"""The measures that are shown as per cents. `share` is for any other proportion."""
_ALREADY_PER_CENT = ("se_error", "relative_precision")
_SUBJECTS = ("estimand", "method")
_CHOICES = {
    "point": "point estimate",
    "against": "scored against",
    "subgroup": "subgroup",
    "comparator": "difference from",
}
_STATUS_WORDS = {
    "unreliable": "unreliable (scored)",
    "failed": "failed",
    "dropped": "with no data (dropped)",
}
_MOST_COLUMNS = 6
_FEW_METHODS, _MOST_METHODS = 4, 8
_TENTHS = 0.6  # a usual SE that gives per cents one decimal, unless their own is tiny or huge


def measure_words(measure: str) -> str:
    return _WORDS.get(measure, measure.replace("_", " "))


def measure_title(measure: str, words: str = "") -> str:
    """`Coverage (%)`."""
    unit = " (%)" if measure in SHARES or measure in _ALREADY_PER_CENT else ""
    return (words or capitalised(measure_words(measure))) + unit


def caveat_note(row: Mapping[str, Any], scale: float = 1) -> str:
    caveat = row.get("caveat", "")
    if caveat == OK_FITS_DIFFER:
        return f"ok fits alone {number(scale * row['ok_value'])}"
    return NO_OK_FIT if caveat == NO_OK_FIT else ""


def long_frame(long: pd.DataFrame, scenario_names: Sequence[str]) -> pd.DataFrame:
    """For a program: a row for each scenario, estimand and method, and a column of text for each measure."""
    keys = [*scenario_names, "estimand", "method", *(name for name in _CHOICES if name in long)]
    counts = [name for name in LEFT_OUT if long[name].any()]
    rows: dict[tuple[str, ...], dict[str, Any]] = {}
    for record in long.to_dict("records"):
        labels = {key: label(record[key]) for key in keys}
        row = rows.setdefault(tuple(labels.values()), labels | {name: record[name] for name in counts})
        # A row's count is that of its first measure with a value. A cell that has another states its own.
        row["replicates"] = row.get("replicates") or record["replicates"]
        own = f"n = {record['replicates']:,}" if record["replicates"] != row["replicates"] else ""
        text = with_error(record["value"], record["mcse"])
        row[record["measure"]] = str(noted(text, caveat_note(record), own))
    wide = pd.DataFrame(rows.values(), columns=[*keys, *long["measure"].unique(), "replicates", *counts])
    blocks = wide.groupby([*scenario_names, "estimand"], sort=False).ngroup()
    return wide.fillna("").iloc[np.argsort(blocks.to_numpy(), kind="stable")]


def _cells(long: pd.DataFrame) -> list[tuple[str, str]]:
    """Each row's text and note. Those of one measure and estimand are rounded alike."""
    is_share = long["measure"].isin(SHARES)
    blocks = [long[name] for name in ("measure", "estimand") if name in long]
    usual = long["mcse"].groupby(blocks, sort=False).transform("median").mask(is_share, _TENTHS)
    cells = []
    for row, scale, own in zip(long.to_dict("records"), np.where(is_share, 100, 1), usual, strict=True):
        notes = filter(None, [caveat_note(row, scale), row.get(NOTE, "")])
        cells.append((with_error(scale * row["value"], scale * row["mcse"], own), "; ".join(notes)))
    return cells


def _arrangement(keys: list[str], methods: int, measures: int) -> tuple[list[str], list[str]]:
    """What goes down the side, and what across the top."""
    if methods == 1:
        return (keys, [TITLE]) if keys or measures <= _MOST_COLUMNS else ([TITLE], ["method"])
    if methods > _MOST_METHODS or (not keys and (measures == 1 or methods > max(measures, _FEW_METHODS))):
        return [*keys, "method"], [TITLE]
    if keys and methods * measures <= _MOST_COLUMNS:
        return keys, [TITLE, "method"]
    return ([TITLE, *keys], ["method"]) if measures > 1 else (keys, [TITLE, "method"])


def _places(texts: pd.DataFrame, names: list[str]) -> tuple[np.ndarray, list[list[str]]]:
    """Each cell's place among the distinct labels, and those labels.

    A measure's lines are together, then an estimand's, and then a scenario's, each in the order first seen.
    """
    if not names:
        return np.zeros(len(texts), int), [[]]
    codes = texts.groupby(names, sort=False).ngroup().to_numpy()
    distinct = texts[names].drop_duplicates()
    ends = [
        count
        for count in range(len(names) - 1, 0, -1)
        if names[count - 1] in (TITLE, "estimand") or names[count] in ("method", *_CHOICES)
    ]
    blocks = [distinct.groupby(names[:count], sort=False).ngroup().to_numpy() for count in ends]
    order = np.lexsort([np.arange(len(distinct)), *blocks])
    return np.argsort(order)[codes], distinct.to_numpy()[order].tolist()


def _left_out(long: pd.DataFrame, keys: Sequence[str]) -> list[str]:
    """How many of the answers behind a table were not ok."""
    if not all(name in long for name in LEFT_OUT):
        return []
    fits = [name for name in (*keys, "method") if name not in _CHOICES]
    totals = long.groupby(fits, dropna=False)[list(LEFT_OUT)].max().sum()
    parts = [f"{int(totals[name]):,} {words}" for name, words in _STATUS_WORDS.items() if totals[name]]
    scope = ", in the subgroups with most" if "subgroup" in keys and long["subgroup"].nunique() > 1 else ""
    return [f"Answers that were not ok{scope}: {', '.join(parts)}."] if parts else []


def _labels(long: pd.DataFrame, keys: Sequence[str], words: Callable[[str], str]) -> pd.DataFrame:
    """What a reader sees of each row's keys, method and measure."""
    columns = {name: list(map(label, long[name].tolist())) for name in [*keys, "method"]}
    columns[TITLE] = list(map(measure_title, long["measure"], long.get(TITLE, [""] * len(long)), strict=True))
    if "estimand" in columns:
        columns["estimand"] = list(map(words, columns["estimand"]))
    return pd.DataFrame(columns, dtype=object)


def _caption(caption: str, shared: Mapping[str, str], headers: Mapping[str, str]) -> str:
    """With whatever all the rows share. A caption that is given names its own estimand and method."""
    named = [name for name in shared if name in _CHOICES or (name in _SUBJECTS and not caption)]
    values = [f"{headers[name]} = {shared[name]}" for name in shared if name not in (*_CHOICES, *_SUBJECTS)]
    sentences = [caption, *(f"{headers[name]}: {shared[name]}." for name in named)]
    sentences += [f"Throughout, {', '.join(values)}."] if values else []
    return " ".join(filter(None, sentences))


def _body(
    long: pd.DataFrame, lines: np.ndarray, columns: np.ndarray
) -> tuple[list[list[str | Noted]], np.ndarray]:
    """The cells, and each line's count of replicates. A cell that has fewer says so in its note."""
    counts = long["replicates"].to_numpy(int)
    most = np.zeros(lines.max() + 1, int)
    np.maximum.at(most, lines, counts)
    body: list[list[str | Noted]] = [[""] * (columns.max() + 1) for _ in most]
    for line, column, (text, note), count in zip(lines, columns, _cells(long), counts, strict=True):
        body[line][column] = noted(text, note, counted(count, "replicate") if count != most[line] else "")
    return body, most


def side_by_side(
    long: pd.DataFrame, keys: Sequence[str], words: Callable[[str], str], caption: str = ""
) -> Table:
    """`keys` tell rows apart, beside the estimand and the method. What all rows share goes in the caption."""
    if long.empty:
        return Table(pd.DataFrame(), caption)
    keys = [name for name in ("estimand", *keys, *_CHOICES) if name in long]
    texts = _labels(long, keys, words)
    headers = {name: words(name) for name in keys} | {TITLE: "Measure"}
    headers |= {name: capitalised(_CHOICES.get(name, name)) for name in (*_SUBJECTS, *_CHOICES)}

    differing = [name for name in keys if texts[name].nunique() > 1]
    down, across = _arrangement(differing, texts["method"].nunique(), texts[TITLE].nunique())
    shared = {name: texts[name].iloc[0] for name in (*keys, "method") if name not in (*down, *across)}
    lines, row_labels = _places(texts, down)
    columns, column_labels = _places(texts, across)
    body, counts = _body(long, lines, columns)

    header: list[Header] = [headers[name] for name in down]
    header += [own[0] if len(own) == 1 else (own[0], own[1]) for own in column_labels]
    rows = [[*labels, *own] for labels, own in zip(row_labels, body, strict=True)]
    notes = ["Monte Carlo SEs are in brackets."]
    if len(set(counts[counts > 0])) > 1:
        header.append(REPLICATES)
        rows = [[*row, f"{count:,}"] for row, count in zip(rows, counts, strict=True)]
    else:
        has_fewer = long["replicates"].between(1, counts.max() - 1).any()
        unless = ", unless its note says otherwise" if has_fewer else ""
        notes.append(f"Each cell has {counted(counts.max(), 'replicate')}{unless}.")
    notes += _left_out(long, keys)
    return Table(frame_of(header, rows), _caption(caption, shared, headers), notes, len(down))
