"""From a table of estimates to a table of performance measures."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from misspec.analysis.performance.measures import (
    MEASURES,
    OF_THE_SIGNIFICANT,
    OF_TRIALS,
    Score,
    average,
    proportion,
)
from misspec.analysis.performance.rows import LEFT_OUT, OwnMeasures, ScoredRows, has_numbers, sets_of
from misspec.errors import InputError, as_list, check_choice, check_kind, known_options, listing

type Condition = str | Callable[[pd.DataFrame], Any]
type Measures = str | Sequence[str] | OwnMeasures | None

__all__ = ["LEFT_OUT", "RESULT_COLUMNS", "performance", "sets_of"]

POINT_ESTIMATES = ("mean", "median", "mode")
RESULT_COLUMNS = ("measure", "value", "mcse", "replicates", *LEFT_OUT, "ok_value", "caveat")
REACH_COLUMNS = ("least_value", "most_value")
NO_OK_FIT = "no fit is ok"
OK_FITS_DIFFER = "the ok fits alone differ"


def _groups(table: pd.DataFrame, keys: Sequence[str]) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
    """The rows of each group, in order of first appearance."""
    codes = table.groupby(list(keys), sort=False, dropna=False).ngroup().to_numpy()
    order = np.argsort(codes, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1) if len(order) else []
    labels = table[list(keys)].iloc[[rows[0] for rows in groups]].to_dict("records")
    return zip(labels, groups, strict=True)


def _subgroups(
    estimates: pd.DataFrame, subgroup: Condition | Mapping[str, Condition]
) -> dict[str, np.ndarray]:
    if not isinstance(subgroup, Mapping):
        check_kind("The subgroup", subgroup, (str, Callable), "a condition, or a dict of them by name")
        subgroup = {
            subgroup if isinstance(subgroup, str) else getattr(subgroup, "__name__", "subgroup"): subgroup
        }
    masks = {}
    for name, condition in subgroup.items():
        check_kind(f"Subgroup {name!r}", condition, (str, Callable), "a condition, such as 'truth == 0'")
        try:
            chosen = pd.Series(
                estimates.eval(condition) if isinstance(condition, str) else condition(estimates)
            )
        except (NameError, SyntaxError) as error:
            raise InputError(
                f"Subgroup {name!r}: {error}. The columns are {listing(estimates, 60)}."
            ) from None
        if not (pd.api.types.is_bool_dtype(chosen) and len(chosen) == len(estimates)):
            raise InputError(f"Subgroup {name!r} must be a condition, such as 'truth == 0'.")
        masks[name] = chosen.to_numpy(bool, na_value=False)
    return masks


def own_measures(measures: Measures) -> OwnMeasures:
    """Those that the user has written."""
    own = measures if isinstance(measures, Mapping) else {}
    for name, function in own.items():
        check_kind(f"Measure {name!r}", function, Callable, "a function of a table of estimates")
    return own


def _caveat(score: Score, ok_value: float, ok_count: int) -> str:
    if not ok_count:
        return NO_OK_FIT
    rounding = 1e-12 * abs(score.value)
    return OK_FITS_DIFFER if abs(ok_value - score.value) > score.mcse + rounding else ""


def _cell(scored: ScoredRows, measure: str, rows: np.ndarray, others: np.ndarray | None) -> dict[str, Any]:
    """One measure of one method, or its difference from the comparator whose rows are `others`."""
    used = scored.counting(measure, rows)
    failed = scored.replicate[rows[scored.status["failed"][rows]]]
    partners = None
    if others is not None:
        partners = scored.counting(measure, others)
        _, here, there = np.intersect1d(
            scored.replicate[used], scored.replicate[partners], return_indices=True
        )
        used, partners = used[here], partners[there]
        failed = np.union1d(failed, scored.replicate[others[scored.status["failed"][others]]])
    score = scored.score(measure, used, partners)

    sides = [used] if partners is None else [used, partners]
    sound = ~np.any([scored.status["unreliable"][side] for side in sides], axis=0)
    ok_count = int(np.all([scored.status["ok"][side] for side in sides], axis=0).sum())
    ok_value = score.value if sound.all() else scored.score(measure, *(side[sound] for side in sides)).value
    # An empty subgroup, or a cell with no truth to score against, is no fault of the fits.
    has_nothing_to_score = not len(used) and (not len(rows) or scored.status["ok"][rows].any())
    least, most = score.reach(0 if measure in OF_TRIALS else len(failed))
    return {
        "measure": measure,
        "value": score.value,
        "mcse": score.mcse,
        "replicates": len(used),
        "ok_value": ok_value if ok_count else np.nan,
        "caveat": "" if has_nothing_to_score else _caveat(score, ok_value, ok_count),
        "least_value": least,
        "most_value": most,
    }


def _check_table(estimates: pd.DataFrame, scenario_names: Sequence[str], outputs: Sequence[str]) -> None:
    check_kind("The estimates", estimates, pd.DataFrame, "a DataFrame")
    for name in ("replicate", "method", "estimand", *scenario_names, *outputs):
        if not isinstance(name, str) or name not in estimates:
            raise InputError(f"The estimates have no column {name!r}. They have {listing(estimates, 60)}.")
    if taken := [name for name in outputs if name in (*MEASURES, "relative_precision")]:
        raise InputError(f"An output cannot be named {taken[0]!r}, which is a measure. Rename it.")
    if taken := [name for name in scenario_names if name in (*RESULT_COLUMNS, *REACH_COLUMNS)]:
        raise InputError(f"A scenario cannot be named {taken[0]!r}, which is a column of the results.")


@np.errstate(all="ignore")
def performance_with_reach(
    estimates: pd.DataFrame,
    scenario_names: Sequence[str],
    measures: Measures = None,
    *,
    point: str | None = None,
    subgroup: Condition | Mapping[str, Condition] | None = None,
    comparator: str | None = None,
    include_unreliable: bool = True,
    outputs: Sequence[str] = (),
    nulls: Mapping[str, float] | None = None,
) -> pd.DataFrame:
    """`performance`, with the least and the most that each value could be if the failed fits had answered."""
    _check_table(estimates, scenario_names, outputs)
    available = [*MEASURES, *outputs] if comparator is None else [*MEASURES, *outputs, "relative_precision"]
    own = own_measures(measures)
    usual = [name for name in available if name not in OF_THE_SIGNIFICANT]
    wanted = ([] if measures is None else as_list(measures)) or usual
    for name in wanted:
        check_choice("measure", name, [*available, *own])
    if point is not None:
        check_choice("point estimate", point, [name for name in POINT_ESTIMATES if name in estimates])
    if comparator is not None:
        check_choice("comparator", comparator, estimates["method"].unique())
    check_choice("value of include_unreliable", include_unreliable, (True, False))

    scored = ScoredRows(estimates, point or "mean", outputs, nulls or {}, own)
    everything = np.ones(len(estimates), bool)
    admitted = everything if include_unreliable else ~scored.status["unreliable"]
    masks: Mapping[Any, np.ndarray] = _subgroups(estimates, subgroup) if subgroup else {None: everything}
    applying = {
        tuple(labels.values()): [name for name in dict.fromkeys(wanted) if scored.applies(name, rows)]
        for labels, rows in _groups(estimates, ["method", "estimand"])
    }
    keys = [*scenario_names, "method", "estimand"]
    groups = list(_groups(estimates, keys))
    rows_of = {repr(labels): rows for labels, rows in groups}
    records = []
    for labels, group in groups:
        names = applying[labels["method"], labels["estimand"]]
        others = None
        if comparator is not None:
            others = rows_of.get(repr(labels | {"method": comparator}))
            if others is None or others is group:
                continue
            others = others[admitted[others]]
            names = [name for name in names if name in applying[comparator, labels["estimand"]]]
        for subgroup_name, mask in masks.items():
            rows = group[mask[group]]
            shared = labels | {"point": point, "subgroup": subgroup_name, "comparator": comparator}
            shared |= {status: int(scored.status[status][rows].sum()) for status in LEFT_OUT}
            records += [shared | _cell(scored, name, rows[admitted[rows]], others) for name in names]
    choices = {"point": point, "subgroup": subgroup, "comparator": comparator}
    added = [name for name, given in choices.items() if given]
    return pd.DataFrame(records, columns=[*keys, *added, *RESULT_COLUMNS, *REACH_COLUMNS])


@known_options
def performance(
    estimates: pd.DataFrame,
    scenario_names: str | Sequence[str] = (),
    measures: Measures = None,
    *,
    point: str | None = None,
    subgroup: Condition | Mapping[str, Condition] | None = None,
    comparator: str | None = None,
    include_unreliable: bool = True,
    outputs: str | Sequence[str] = (),
    nulls: Mapping[str, float] | None = None,
) -> pd.DataFrame:
    """Score any table with the columns `replicate, method, estimand, truth, mean, sd, lower, upper`.

    Each measure uses the rows that have what it needs, and a method has no row for a measure that does not
    apply to it. `ok_value` is the value without the unreliable fits. `caveat` says where that differs by more
    than the Monte Carlo SE, or no fit is ok. `outputs` name further columns, whose means become measures.
    `measures` may be a dict of your own: functions of one method's rows for an estimand in a scenario, which
    return a value for each row, to be averaged, or one number.

    `nulls` has each estimand's value under no effect, where that is not 0.

    `point` scores the median or the mode in place of the mean. `subgroup` is a condition such as
    "truth == 0", or several by name. With a `comparator`, each value is the method's less the comparator's,
    on the data sets that both could fit. Each of the three adds a column that says so.
    """
    table = performance_with_reach(
        estimates,
        as_list(scenario_names),
        measures,
        point=point,
        subgroup=subgroup,
        comparator=comparator,
        include_unreliable=include_unreliable,
        outputs=as_list(outputs),
        nulls=nulls,
    )
    return table.drop(columns=list(REACH_COLUMNS))


def mean_by(table: pd.DataFrame, keys: Sequence[str], column: str) -> pd.DataFrame:
    """The mean of a column in each group, with its Monte Carlo SE and denominator."""
    values = table[column].to_numpy(float, na_value=np.nan)
    records = []
    is_flag = pd.api.types.is_bool_dtype(table[column])
    for labels, rows in _groups(table, keys):
        present = values[rows][~np.isnan(values[rows])]
        score = (proportion if is_flag else average)(present) if len(present) else Score(np.nan, present)
        records.append(labels | {"value": score.value, "mcse": score.mcse, "replicates": len(present)})
    return pd.DataFrame(records, columns=[*keys, "value", "mcse", "replicates"])


def nonnull_calibration(estimates: pd.DataFrame, scenario_names: Sequence[str]) -> pd.DataFrame:
    """In each fifth of the stated P(non-null): its mean (`stated`), and the share of real effects."""
    rows = estimates[has_numbers(estimates) & estimates["prob_nonnull"].notna()].sort_values(
        "prob_nonnull", kind="stable"
    )
    fifths = (
        np.minimum(rows["prob_nonnull"] * 5, 4)
        .astype(int)
        .map({i: f"{i / 5:.1f} to {(i + 1) / 5:.1f}" for i in range(5)})
    )
    rows = rows.assign(bin=fifths, real=rows["truth"] != 0)
    keys = [*scenario_names, "method", "bin"]
    return mean_by(rows, keys, "real").assign(stated=mean_by(rows, keys, "prob_nonnull")["value"])
