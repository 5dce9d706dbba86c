"""A study's estimates with what is needed to read them, apart from the code that made them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from misspec.analysis.performance.curves import curve_mse
from misspec.analysis.performance.estimand import Estimand
from misspec.analysis.performance.layout import long_frame, side_by_side
from misspec.analysis.performance.rows import STATUSES
from misspec.analysis.performance.table import (
    REACH_COLUMNS,
    Condition,
    Measures,
    performance,
    performance_with_reach,
)
from misspec.analysis.tables import Table
from misspec.analysis.wording import label
from misspec.errors import InputError, as_list, check_choice, known_options, listing

_HEADLINE = ("bias", "rmse", "coverage", "width", "decision_rate", "futility_rate")


@dataclass(repr=False, eq=False)
class Scores:
    estimates: pd.DataFrame
    """A row for each scenario, replicate, method and estimand."""
    scenario_names: list[str]
    level: float
    elements: Mapping[str, Estimand]
    """The name and coordinates behind each label in the column `estimand`."""
    outputs: Sequence[str]
    """The columns that hold the methods' own outputs."""

    @cached_property
    def methods(self) -> list[str]:
        return list(self.estimates["method"].unique())

    @cached_property
    def estimands(self) -> list[str]:
        return list(self.estimates["estimand"].unique())

    @cached_property
    def scenarios(self) -> pd.DataFrame:
        if not self.scenario_names:
            return pd.DataFrame(index=[0])
        return self.estimates[self.scenario_names].drop_duplicates(ignore_index=True)

    @cached_property
    def varying(self) -> list[str]:
        """The scenario's names that take more than one value."""
        return [name for name in self.scenario_names if self.scenarios[name].nunique(dropna=False) > 1]

    @property
    def labels(self) -> Mapping[str, str]:
        """The words that the study gave for any of its estimands and scenario names."""
        return {}

    @cached_property
    def _estimand_words(self) -> dict[str, str]:
        """Estimands that were given the same words keep their labels too, or their rows would merge."""
        found = {name: element.words(self.labels) for name, element in self.elements.items()}
        uses = Counter(found.values())
        return {name: words if uses[words] == 1 else f"{words} ({name})" for name, words in found.items()}

    def words(self, name: str) -> str:
        """What a reader sees for an estimand, or for the name of a scenario's value."""
        return self._estimand_words.get(name) or Estimand(name).words(self.labels)

    def describe_scenario(self, row: Mapping[str, Any], names: Sequence[str] | None = None) -> str:
        names = self.varying if names is None else names
        return ", ".join(f"{self.words(name)} = {label(row[name])}" for name in names)

    def scenario_texts(self, table: pd.DataFrame, names: Sequence[str] | None = None) -> pd.Series:
        """The description of each row's scenario."""
        names = list(self.varying if names is None else names)
        if not names:
            return pd.Series("", index=table.index)
        codes = table.groupby(names, sort=False, dropna=False).ngroup().to_numpy()
        texts = [
            self.describe_scenario(row, names) for row in table[names].drop_duplicates().to_dict("records")
        ]
        return pd.Series(np.array(texts, object)[codes], index=table.index)

    def one_scenario(self, **values: Any) -> dict[str, Any]:
        """The first scenario that has the given values."""
        return next(iter(self.select(self.scenarios, **values).to_dict("records")), {})

    @cached_property
    def main_estimands(self) -> list[str]:
        """The estimands in order of interest: those that most methods share, and scalars before elements."""
        sharers = self.estimates.groupby("estimand", sort=False)["method"].nunique()
        return sorted(self.estimands, key=lambda name: (-sharers[name], bool(self.elements[name].coords)))

    @cached_property
    def families(self) -> dict[str, list[str]]:
        """The same estimands by name, so that the elements of a vector are together."""
        found: dict[str, list[str]] = {}
        for estimand in self.main_estimands:
            found.setdefault(self.elements[estimand].name, []).append(estimand)
        return found

    def family_words(self, name: str) -> str:
        """What a reader sees for all the elements of a name."""
        first, *others = self.families[name]
        return Estimand(name).words(self.labels) if others else self.words(first)

    def select(self, table: pd.DataFrame, **values: Any) -> pd.DataFrame:
        """The rows of a table that have the given values, which must exist."""
        for name, value in values.items():
            check_choice(
                "column", name, [c for c in (*self.scenario_names, "method", "estimand") if c in table]
            )
            if np.ndim(value):
                raise InputError(f"Choose one value of {name}, among {listing(table[name].unique())}.")
            chosen = table[name].isna() if pd.isna(value) else table[name] == value
            if not chosen.any():
                raise InputError(
                    f"No rows have {name} = {value!r}. Its values are {listing(table[name].unique())}."
                )
            table = table[chosen]
        return table

    @property
    def nulls(self) -> dict[str, float]:
        """The value that each estimand has if there is no effect, where that is not 0."""
        return {}

    def _against(self, target: str) -> pd.DataFrame:
        check_choice("target", target, ["truth"])
        return self.estimates

    @cached_property
    def evidence(self) -> pd.DataFrame:
        """The default `performance`, with how far the failed fits could move each value."""
        return performance_with_reach(self.estimates, self.scenario_names, outputs=self.outputs)

    @known_options
    def performance(
        self,
        measures: Measures = None,
        *,
        point: str | None = None,
        against: str | None = None,
        subgroup: Condition | Mapping[str, Condition] | None = None,
        comparator: str | None = None,
        include_unreliable: bool = True,
    ) -> pd.DataFrame:
        """Each measure with its Monte Carlo SE, its denominator, and the counts of fits that were not ok.

        Every fit that has numbers is scored, unless `include_unreliable` is false. `caveat` says where the
        ok fits alone give another value, which is `ok_value`.

        By default the posterior mean is scored against the truth. `point` may be "median" or "mode", and
        `against` may be "pseudo-truth". `subgroup` is a condition such as "truth == 0", or several by name.
        With a `comparator`, values are paired differences from that method.

        `measures` may be a dict of your own: functions of one method's rows for an estimand in a scenario,
        which return a value for each row, to be averaged, or one number, whose error is bootstrapped.
        """
        is_plain = not (point or against or subgroup or comparator or isinstance(measures, Mapping))
        if is_plain and include_unreliable is True:
            table = self.evidence.drop(columns=list(REACH_COLUMNS))
            present = list(table["measure"].unique())
            wanted = ([] if measures is None else as_list(measures)) or present
            if all(name in present for name in wanted):
                return table[table["measure"].isin(wanted)].reset_index(drop=True)
        table = performance(
            self._against(against or "truth"),
            self.scenario_names,
            measures,
            point=point,
            subgroup=subgroup,
            comparator=comparator,
            include_unreliable=include_unreliable,
            outputs=self.outputs,
            nulls=self.nulls,
        )
        if against:
            table.insert(table.columns.get_loc("measure"), "against", against)
        return table

    @known_options
    def curve_mse(
        self, estimand: str = "survival", after: float = -np.inf, until: float = np.inf
    ) -> pd.DataFrame:
        """The mean squared error of a curve, or of each arm's, over its times in (after, until]."""
        return curve_mse(self.estimates, self.scenario_names, self.elements, estimand, after, until)

    @cached_property
    def fits(self) -> pd.DataFrame:
        """One row for each fit, with the worst status among its estimands."""
        keys = [*self.scenario_names, "replicate", "method"]
        kept = [
            c
            for c in (
                "status",
                "reason",
                "sampler",
                "escalated",
                "ess",
                "rhat",
                "acceptance",
                "autocorrelation",
            )
            if c in self.estimates
        ]
        table = self.estimates[keys + kept]
        worst_first = np.argsort(-pd.Index(STATUSES).get_indexer(table["status"]), kind="stable")
        return table.iloc[worst_first].drop_duplicates(keys).sort_index()

    def status_counts(self) -> pd.DataFrame:
        """For each method, how many fits were ok, escalated to NUTS, unreliable, failed and dropped."""
        fits = self.fits
        flags = {status: fits["status"] == status for status in STATUSES}
        flags["escalated"] = fits["escalated"].fillna("") != "" if "escalated" in fits else False
        counts = pd.DataFrame({"fits": True, **flags}).groupby(fits["method"], sort=False).sum()
        return counts.reset_index()

    def table(
        self,
        measures: str | Sequence[str] | None = None,
        estimands: str | Sequence[str] | None = None,
        **options: Any,
    ) -> Table:
        """Measures side by side, each rounded to its Monte Carlo SE. `options` are those of `performance`."""
        long = self.performance(measures, **options)
        if measures is None:
            long = long[long["measure"].isin([*_HEADLINE, *self.outputs])]
        chosen = [] if estimands is None else as_list(estimands)
        for name in chosen:
            check_choice("estimand", name, self.estimands)
        long = long[long["estimand"].isin(chosen)] if chosen else long
        shown = self.side_by_side(long)
        return replace(shown, frame=long_frame(long, self.varying), layout=shown.frame)

    def side_by_side(self, long: pd.DataFrame, caption: str = "", more_keys: Sequence[str] = ()) -> Table:
        """Rows of `performance` as a table to read. `more_keys` are further columns that tell rows apart."""
        keys = [name for name in self.varying if name in long]
        return side_by_side(long, [*keys, *more_keys], self.words, caption)
