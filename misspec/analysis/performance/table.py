"""From a table of estimates to a table of performance measures."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from misspec.analysis.performance.measures import (
    MEASURES,
    Replicates,
    Score,
    average,
    proportion,
    relative_precision,
)
from misspec.analysis.posterior.sets import Sets
from misspec.errors import InputError, check_choice, listing

type Condition = str | Callable[[pd.DataFrame], Any]

LEFT_OUT = ("unreliable", "failed", "dropped")
POINT_ESTIMATES = ("mean", "median", "mode")


def sets_of(estimates: pd.DataFrame) -> Sets:
    """The credible set in each row of a table of estimates."""
    lower, upper = estimates["lower"].to_numpy(float), estimates["upper"].to_numpy(float)
    return (
        Sets.from_text(lower, upper, estimates["gaps"])
        if "gaps" in estimates
        else Sets.intervals(lower, upper)
    )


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
        subgroup = {subgroup if isinstance(subgroup, str) else subgroup.__name__: subgroup}
    masks = {}
    for name, condition in subgroup.items():
        try:
            chosen = pd.Series(
                estimates.eval(condition) if isinstance(condition, str) else condition(estimates)
            )
        except (NameError, SyntaxError) as error:
            raise InputError(
                f"Subgroup {name!r}: {error}. The columns are {listing(estimates, 60)}."
            ) from None
        if not pd.api.types.is_bool_dtype(chosen):
            raise InputError(f"Subgroup {name!r} must be a condition, such as 'truth == 0'.")
        masks[name] = chosen.to_numpy(bool, na_value=False)
    return masks


class _Scorer:
    """The columns of a table of estimates, as arrays from which any group's replicates can be cut."""

    def __init__(self, estimates: pd.DataFrame, point: str, include_unreliable: bool) -> None:
        def column(name: str) -> np.ndarray:
            if name not in estimates:
                return np.full(len(estimates), np.nan)
            return estimates[name].to_numpy(float, na_value=np.nan)

        self._sets = sets_of(estimates)
        rejects = column("rejects") if "rejects" in estimates else 1.0 - self._sets.contain(0.0)
        self._columns = column(point), column("truth"), column("sd"), rejects, column("decision")
        status = estimates.get("status", pd.Series("ok", index=estimates.index))
        self._left_out = {name: (status == name).to_numpy() for name in LEFT_OUT}
        usable = (status == "ok").to_numpy() | (include_unreliable & self._left_out["unreliable"])
        self.usable = usable & ~np.isnan(self._columns[0])

    def replicates(self, rows: np.ndarray) -> Replicates:
        estimate, truth, sd, rejects, decision = (column[rows] for column in self._columns)
        return Replicates(estimate, truth, sd, self._sets.take(rows), rejects, decision)

    def counts(self, rows: np.ndarray) -> dict[str, int]:
        return {name: int(flags[rows].sum()) for name, flags in self._left_out.items()}

    def has_decision(self, rows: np.ndarray) -> bool:
        return not np.isnan(self._columns[-1][rows]).all()


def _difference(ours: Score, theirs: Score) -> Score:
    return Score(ours.value - theirs.value, ours.influence - theirs.influence)


def _scores(names: Sequence[str], runs: Replicates, comparator: Replicates | None) -> dict[str, Score]:
    if not len(runs.estimate):
        return dict.fromkeys(names, Score(np.nan, np.empty(0)))
    if comparator is None:
        return {name: MEASURES[name](runs) for name in names}
    return {
        name: _difference(MEASURES[name](runs), MEASURES[name](comparator))
        if name in MEASURES
        else relative_precision(runs, comparator)
        for name in names
    }


@np.errstate(all="ignore")
def performance(
    estimates: pd.DataFrame,
    scenario_names: Sequence[str] = (),
    measures: str | Sequence[str] | None = None,
    *,
    point: str | None = None,
    subgroup: Condition | Mapping[str, Condition] | None = None,
    comparator: str | None = None,
    include_unreliable: bool = False,
) -> pd.DataFrame:
    """Score any table with the columns `replicate, method, estimand, truth, mean, sd, lower, upper`.

    `point` scores the median or the mode in place of the mean. `subgroup` is a condition such as
    "truth == 0", or several by name. With a `comparator`, each value is the method's less the comparator's,
    on the data sets that both could fit. Each of the three adds a column that says so.
    """
    available = [*MEASURES, "relative_precision"] if comparator else list(MEASURES)
    wanted = [measures] if isinstance(measures, str) else list(measures or available)
    for name in wanted:
        check_choice("measure", name, available)
    check_choice("point estimate", point or "mean", [name for name in POINT_ESTIMATES if name in estimates])
    if comparator is not None:
        check_choice("comparator", comparator, estimates["method"].unique())
    scorer = _Scorer(estimates, point or "mean", include_unreliable)
    masks: Mapping[Any, np.ndarray] = (
        _subgroups(estimates, subgroup) if subgroup else {None: scorer.usable | True}
    )
    keys = [*scenario_names, "method", "estimand"]
    groups = list(_groups(estimates, keys))
    partners = {repr(labels): rows for labels, rows in groups}
    replicate = estimates["replicate"].to_numpy()
    records = []
    for labels, group in groups:
        names = [n for n in wanted if measures or n != "decision_rate" or scorer.has_decision(group)]
        partner = partners.get(repr(labels | {"method": comparator}))
        if comparator is not None and (partner is None or partner is group):
            continue
        for subgroup_name, mask in masks.items():
            rows = group[mask[group] & scorer.usable[group]]
            theirs = None
            if partner is not None:
                others = partner[scorer.usable[partner]]
                _, here, there = np.intersect1d(replicate[rows], replicate[others], return_indices=True)
                rows = rows[here]
                theirs = scorer.replicates(others[there])
            choices = {"point": point, "subgroup": subgroup_name, "comparator": comparator}
            shared = labels | choices | {"replicates": len(rows)} | scorer.counts(group[mask[group]])
            for name, score in _scores(names, scorer.replicates(rows), theirs).items():
                records.append(shared | {"measure": name, "value": score.value, "mcse": score.mcse})
    added = {"point": point, "subgroup": subgroup, "comparator": comparator}
    columns = [
        *keys,
        *(name for name, given in added.items() if given),
        "measure",
        "value",
        "mcse",
        "replicates",
    ]
    return pd.DataFrame(records, columns=[*columns, *LEFT_OUT])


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
    rows = estimates[estimates["prob_nonnull"].notna()].sort_values("prob_nonnull", kind="stable")
    fifths = (
        np.minimum(rows["prob_nonnull"] * 5, 4)
        .astype(int)
        .map({i: f"{i / 5:.1f} to {(i + 1) / 5:.1f}" for i in range(5)})
    )
    rows = rows.assign(bin=fifths, real=rows["truth"] != 0)
    keys = [*scenario_names, "method", "bin"]
    return mean_by(rows, keys, "real").assign(stated=mean_by(rows, keys, "prob_nonnull")["value"])
