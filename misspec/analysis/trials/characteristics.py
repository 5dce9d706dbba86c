"""Scores that know their rules, and so can tell a false success from a true one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from misspec.analysis.performance.rows import OwnMeasures
from misspec.analysis.performance.scores import Scores
from misspec.analysis.performance.table import Measures, mean_by, own_measures, performance
from misspec.analysis.trials.sample_size import sizes_for
from misspec.definitions.rules import Decisions, Design, Rule, rule_in
from misspec.errors import InputError, as_list, check_choice, known_options

ACROSS = ("familywise_error", "any_power", "all_power")


@dataclass(repr=False, eq=False)
class Characteristics(Scores):
    @property
    def decisions(self) -> Decisions:
        return {}

    @property
    def designs(self) -> Mapping[str, Design]:
        """Of the methods that take looks."""
        return {}

    def stops_on(self, method: str, estimand: str) -> bool:
        """Whether a method takes looks, and its rules for success name an estimand."""
        looks = self.designs[method].success if method in self.designs else ()
        return any(name in (estimand, self.elements[estimand].name) for look in looks for name, _ in look)

    def rule_of(self, method: str, estimand: str) -> Rule | None:
        """The rule that says what a success claims."""
        name = self.elements[estimand].name
        if not self.stops_on(method, estimand):
            return rule_in(self.decisions, method, name, estimand)
        leading, rule = self.designs[method].leading
        return rule if leading in (name, estimand) else None

    @cached_property
    def ruled(self) -> pd.DataFrame:
        """The rows that have a rule. `is null` says if a success would be false, and `is real` if true."""
        rows = self.estimates[self.estimates["status"] != "dropped"]
        is_ruled, is_null = np.zeros((2, len(rows)), bool)
        truth = rows["truth"].to_numpy()
        groups = rows.groupby(["method", "estimand"], sort=False).indices if "decision" in rows else {}
        for (method, estimand), places in groups.items():
            if (rule := self.rule_of(method, estimand)) and rows["decision"].iloc[places].notna().any():
                is_ruled[places], is_null[places] = True, rule.is_false_of(truth[places])
        return rows.assign(**{"is null": is_null, "is real": ~is_null & ~np.isnan(truth)})[is_ruled]

    def _of_family(self, rows: pd.DataFrame, estimands: str | Sequence[str] | None) -> pd.DataFrame:
        """The rows of some elements, or of whole vectors."""
        if estimands is None:
            return rows
        names = {label: (label, self.elements[label].name) for label in rows["estimand"].unique()}
        for name in (wanted := as_list(estimands)):
            check_choice("estimand", name, dict.fromkeys(own for pair in names.values() for own in pair))
        return rows[rows["estimand"].isin([label for label, own in names.items() if set(own) & set(wanted)])]

    def with_rules(self, estimands: str | Sequence[str] | None) -> pd.DataFrame:
        if self.ruled.empty:
            raise InputError("This needs a study with `decisions`, or a method made by `sequential`.")
        return self._of_family(self.ruled, estimands)

    def _error_rates(self, estimands: str | Sequence[str] | None) -> pd.DataFrame:
        """For each fit. A rate is missing where no estimand is of its kind."""
        rows, keys = self.with_rules(estimands), [*self.scenario_names, "method", "replicate"]
        success = rows["decision"].fillna(False).astype(bool)
        flags = {"null": rows["is null"], "real": rows["is real"], "false": success & rows["is null"]}
        flags |= {"true": success & rows["is real"], "missed": ~success & rows["is real"]}
        some = pd.DataFrame(flags).groupby([rows[key] for key in keys], sort=False, dropna=False).any()
        has_nulls = some["null"].groupby(keys[:-1], dropna=False).transform("any")
        rates = some["false"], some["true"], ~some["missed"]
        kinds = has_nulls, some["real"], some["real"]
        columns = {
            name: own.astype("boolean").where(kind)
            for name, own, kind in zip(ACROSS, rates, kinds, strict=True)
        }
        return pd.DataFrame(columns).reset_index()

    def _own_values(self, measures: OwnMeasures, estimands: str | Sequence[str] | None) -> pd.DataFrame:
        rows, parts = self._of_family(self.estimates[self.estimates["status"] != "dropped"], estimands), []
        keys = [*self.scenario_names, "method"]
        for _, cell in rows.groupby(keys, sort=False, dropna=False):
            columns = cell.columns.drop([*keys, "replicate", "estimand"])
            order = cell["estimand"].unique()
            wide = {
                name: cell.pivot(index="replicate", columns="estimand", values=name)[order]
                for name in columns
            }
            trials = cell.drop_duplicates("replicate").sort_values("replicate")[[*keys, "replicate"]]
            for name, function in measures.items():
                if np.shape(values := function(wide)) != (len(trials),):
                    raise InputError(f"Measure {name!r} must return a value for each replicate.")
                trials[name] = pd.array(np.asarray(values).tolist())
            parts.append(trials)
        return pd.concat(parts)

    @known_options
    def across(self, measures: Measures = None, estimands: str | Sequence[str] | None = None) -> pd.DataFrame:
        """A whole trial's `familywise_error`, `any_power` and `all_power`, over some estimands.

        A success is an error where the truth is not what its rule claims. `measures` may be a dict of your
        own. Each gets a dict of the columns of `estimates`, as tables of replicate by estimand, and returns a
        value for each replicate.
        """
        names = list(ACROSS) if measures is None else as_list(measures)
        if not (own := own_measures(measures)):
            for name in names:
                check_choice("measure across estimands", name, ACROSS)
        trials = self._own_values(own, estimands) if own else self._error_rates(estimands)
        keys = [*self.scenario_names, "method", "replicate"]
        trials = self.fits[[*keys, "status"]].merge(trials, "left", keys)
        trials["estimand"] = "all" if estimands is None else ", ".join(as_list(estimands))
        table = performance(trials, self.scenario_names, names, outputs=names)
        return table[table["replicates"] > 0].reset_index(drop=True)

    def performance(self, measures: Measures = None, **options: Any) -> pd.DataFrame:
        names = [] if measures is None or isinstance(measures, Mapping) else as_list(measures)
        if not (whole := [name for name in names if name in ACROSS]):
            return super().performance(measures, **options)
        if options:
            raise InputError(f"{whole[0]} takes no `{next(iter(options))}`.")
        others = [name for name in names if name not in ACROSS]
        return pd.concat(
            [*([super().performance(others)] if others else []), self.across(whole)], ignore_index=True
        )

    performance.__doc__, performance.__wrapped__ = Scores.performance.__doc__, Scores.performance  # type: ignore[attr-defined]

    def stopping(self) -> pd.DataFrame:
        """The share of all trials that stop at each look, for each cause, with its Monte Carlo SE."""
        if not self.designs:
            raise InputError("No method takes looks. Make one with `misspec.sequential`.")
        keys = [*self.scenario_names, "method"]
        trials = self.estimates[self.estimates["status"] != "dropped"].drop_duplicates([*keys, "replicate"])
        parts = []
        for method, rows in trials[trials["method"].isin(list(self.designs))].groupby("method", sort=False):
            last = len(self.designs[str(method)].success)
            ends = [
                *((look, cause) for look in range(1, last + 1) for cause in ("success", "futility")),
                (last, ""),
            ]
            for look, cause in ends:
                flags = (rows.get("stopped_at") == look) & (rows.get("stopped_for") == cause)
                shares = mean_by(rows[keys].assign(flag=flags), keys, "flag")
                parts.append(shares.assign(stopped_at=look, stopped_for=cause or "neither"))
        table = pd.concat(parts).sort_index(kind="stable", ignore_index=True)
        return table[[*keys, "stopped_at", "stopped_for", "value", "mcse", "replicates"]]

    def power_table(self, measure: str = "decision_rate") -> pd.DataFrame:
        """A rate of success, in the cells where some success would be true."""
        table = self.performance(measure)
        if measure != "decision_rate":
            return table
        keys = [*self.scenario_names, "method", "estimand"]
        rows = self.with_rules(None)
        return table.merge(rows.loc[~rows["is null"], keys].drop_duplicates(), on=keys)

    @known_options
    def sample_size(
        self, power: float = 0.8, over: str = "n", measure: str = "decision_rate"
    ) -> pd.DataFrame:
        """The value of the scenario's `over` at which a rate reaches `power`, between those that were run.

        That is the assurance if the generator draws the true values. `lower` and `upper` are 95% Monte Carlo
        limits.
        """
        check_choice("name of a scenario's value", over, self.scenario_names)
        return sizes_for(self.power_table(measure), self.scenario_names, over, power)
