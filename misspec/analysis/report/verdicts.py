"""What any study found, in plain words: whose intervals hold, who is biased, and whose errors are least."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import bdtr, pdtrc, stdtr

from misspec.analysis.performance.findings import CLEAR, clear_sign, doubts, per_cent, shared_rmse, withheld
from misspec.analysis.performance.rows import has_numbers
from misspec.analysis.performance.scores import Scores
from misspec.analysis.wording import in_words, number, with_error
from misspec.errors import counted

_MOST_METHODS = 10
_MOST_RANKINGS = 3
_BY_CHANCE = 0.01


def _is_beyond_chance(cells: pd.DataFrame) -> bool:
    """Whether more cells `are clear` than chance would make so among this many, or one is far beyond it.

    `chance` is each cell's probability of seeming clear if all is well, and `p` its own p-value.
    """
    count = int(cells["is clear"].sum())
    if not count:
        return False
    return min(pdtrc(count - 1, cells["chance"].sum()), cells["p"].min() * len(cells)) < _BY_CHANCE


class Verdicts:
    def __init__(self, result: Scores) -> None:
        self._result = result
        self._level = f"{100 * result.level:g}%"
        self._noun = "scenario" if len(result.estimands) == 1 else "case"

    def _measure(self, name: str) -> pd.DataFrame:
        """Without the scenario's values, which may have any name. The index leads back to them."""
        table = self._result.evidence
        return table[table["measure"] == name].drop(columns=self._result.scenario_names)

    @cached_property
    def _coverage(self) -> pd.DataFrame:
        cells, level = self._measure("coverage"), self._result.level
        counts = cells["replicates"].clip(lower=1).astype(int)
        floor = level - CLEAR * np.sqrt(level * (1 - level) / counts)
        columns = {
            "doubt": doubts(cells, lambda value: value < floor),
            "is clear": cells["value"] < floor,
            "chance": np.nan_to_num(bdtr(np.ceil(floor * counts) - 1, counts, level)),
            "p": bdtr((cells["value"] * counts).round(), counts, level),
        }
        return cells.assign(**columns)

    @cached_property
    def _bias(self) -> pd.DataFrame:
        cells = self._measure("bias")
        sign, freedom = clear_sign(cells), cells["replicates"].astype(float) - 1
        errors = cells["value"].abs() / cells["mcse"]
        columns = {
            "doubt": doubts(cells, sign),
            "is clear": sign(cells["value"]) != 0,
            "chance": 2 * stdtr(freedom, -CLEAR),
            "p": 2 * stdtr(freedom, -errors),
            "in SDs": errors / np.sqrt(freedom + 1),
        }
        return cells.assign(**columns)

    @staticmethod
    def _firm(cells: pd.DataFrame) -> pd.DataFrame:
        return cells[(cells["doubt"] == "") & cells["value"].notna() & cells["mcse"].notna()]

    def _case(self, place: Any) -> Mapping[str, Any]:
        return self._result.evidence.loc[place]

    def _with(self, row: Mapping[str, Any]) -> str:
        scenario = self._result.describe_scenario(row)
        return f" with {scenario}" if scenario else ""

    def _where(self, row: Mapping[str, Any]) -> str:
        is_one = len(self._result.estimands) == 1
        return ("" if is_one else f" for {self._result.words(row['estimand'])}") + self._with(row)

    @cached_property
    def _short(self) -> dict[str, bool]:
        """For each method whose coverage can be judged anywhere, whether it falls short."""
        by_method = self._firm(self._coverage).groupby("method", sort=False)
        return {str(method): _is_beyond_chance(cells) for method, cells in by_method}

    @cached_property
    def worst_covered(self) -> Mapping[str, Any] | None:
        """The row of `evidence` with the lowest coverage that can bear a finding."""
        firm = self._firm(self._coverage)
        failing = firm[firm["is clear"] & firm["method"].map(self._short).astype(bool)]
        return self._case((failing if len(failing) else self._held)["value"].idxmin()) if len(firm) else None

    def _how_often(self, cells: pd.DataFrame, noun: str = "") -> str:
        count = int(cells["is clear"].sum())
        return f" in {count:,} of {counted(len(cells), noun or self._noun)}" if len(cells) > 1 else ""

    @cached_property
    def _held(self) -> pd.DataFrame:
        """The firm cells of the methods that cover. One with a doubt counts only if no other covers."""
        cells = self._coverage
        cells = cells[
            cells["method"].isin([method for method, is_short in self._short.items() if not is_short])
        ]
        is_doubted = (cells["doubt"] != "").groupby(cells["method"]).transform("any")
        return self._firm(cells if is_doubted.all() else cells[~is_doubted])

    def _holding(self) -> str:
        if (cells := self._held).empty:
            return ""
        methods = cells["method"].unique()
        scope = f" in every {self._noun}" * (len(cells) > len(methods))
        if len(cells) < self._coverage["method"].isin(methods).sum():
            scope = f" in the {self._noun}s that can be judged"
        return (
            f"of {in_words(methods)} cover the truth as often as they should{scope}, as far as "
            f"{counted(int(cells['replicates'].min()), 'data set')} can tell."
        )

    def _lead(self) -> Iterator[str]:
        if (row := self.worst_covered) is None:
            return
        failing = [method for method, is_short in self._short.items() if is_short]
        firm, holding = self._firm(self._coverage), self._holding()
        if not failing:
            whose = f" by {row['method']}" * (self._held["method"].nunique() > 1)
            lowest = "Their lowest coverage is" if len(self._held) > 1 else "Their coverage is"
            yield f"The {self._level} intervals {holding} {lowest} {per_cent(row)}{whose}{self._where(row)}."
            return
        firm = firm[firm["method"].isin(failing)]
        how_often = self._how_often(firm) if len(failing) == 1 else ""
        whose = "they" if len(failing) == 1 else f"those of {row['method']}"
        where = self._with(row)
        subject = f"At worst,{where}{where and ','} {whose}" if len(firm) > 1 else "They"
        share = per_cent(row, f" of {counted(int(row['replicates']), 'data set')}")
        yield (
            f"The {self._level} intervals of {in_words(failing)} cover the truth too seldom{how_often}. "
            f"{subject} cover the true {self._result.words(row['estimand'])} in {share}."
        ) + (holding and f" Those {holding}")

    def _on_coverage(self, method: str, cells: pd.DataFrame) -> Iterator[str]:
        firm = self._firm(cells)
        if self._short.get(method) and sum(self._short.values()) > 1:
            row = self._case(firm["value"][firm["is clear"]].idxmin())
            yield (
                f"The intervals of {method} cover too seldom{self._how_often(firm)}, down to "
                f"{per_cent(row)}{self._where(row)}."
            )
        yield from withheld(f"the coverage of {method}", cells["doubt"])

    def _on_bias(self, method: str, cells: pd.DataFrame) -> Iterator[str]:
        firm = self._firm(cells)
        if _is_beyond_chance(firm):
            # Estimands are compared in SDs, since their units differ. Scenarios are compared as they are.
            clear = firm[firm["is clear"]]
            clear = clear[clear["estimand"] == clear["estimand"][clear["in SDs"].idxmax()]]
            place = (clear["value"].abs() - CLEAR * clear["mcse"]).idxmax()  # the largest may be mere noise
            row = self._case(place)
            size = with_error(abs(row["value"]), row["mcse"]).replace("(", "(Monte Carlo SE ")
            in_sds = clear["in SDs"][place]
            yield (
                f"The estimates of {method} are biased{self._how_often(firm)}"
                f"{'. At worst,' if firm['is clear'].sum() > 1 else ':'} "
                f"{self._result.words(row['estimand'])} is too {'high' if row['value'] > 0 else 'low'} by "
                f"{size}{self._with(row)}"
                + (f", or {number(in_sds, 2)} times their SD." if np.isfinite(in_sds) else ".")
            )
        elif len(firm) and (cells["doubt"] != "").any():
            yield f"The estimates of {method} show no clear bias where they can be judged."
        yield from withheld(f"the bias of {method}", cells["doubt"])

    def _by_method(self) -> Iterator[str]:
        result = self._result
        answering = set(result.estimates.loc[has_numbers(result.estimates), "method"].unique())
        for method in result.methods[:_MOST_METHODS]:
            coverage, bias = (own[own["method"] == method] for own in (self._coverage, self._bias))
            if method not in answering:
                yield f"No fit of {method} can be scored."
            elif sentences := [*self._on_coverage(method, coverage), *self._on_bias(method, bias)]:
                yield " ".join(sentences)
        if len(low := self._held[self._held["is clear"]]):
            yield (
                f"The coverage of {in_words(low['method'].unique())} looks "
                f"low{self._how_often(self._held, 'case')}, as it might by chance alone."
            )
        by_method = self._bias.groupby("method", sort=False)
        unbiased = [
            method
            for method, cells in by_method
            if (cells["doubt"] == "").all() and len(firm := self._firm(cells)) and not _is_beyond_chance(firm)
        ]
        if unbiased:
            yield f"The estimates of {in_words(unbiased)} show no bias beyond Monte Carlo error."
        if others := result.methods[_MOST_METHODS:]:
            yield f"The tables have the other {counted(len(others), 'method')}."

    def _ranking(self, subject: str, cells: pd.DataFrame, measure: str) -> Iterator[str]:
        result = self._result
        contest = [*result.scenario_names, "estimand"]
        firm = cells[cells["caveat"] == ""]
        counts = firm.groupby(contest, dropna=False)["replicates"]
        is_shared = not firm["failed"].any() and (counts.transform("max") == firm["replicates"]).all()
        shared = firm if is_shared else shared_rmse(result, firm).dropna(subset="value")
        doubted = pd.concat([rows[rows["caveat"] != ""] for rows in (cells, shared)])
        ranked = shared[shared["caveat"] == ""]
        ranked = ranked[ranked.groupby(contest, dropna=False)["value"].transform("size") > 1]
        if len(ranked):
            contests = ranked.groupby(contest, dropna=False)["value"]
            excess = ranked["value"] - contests.transform("min")
            wins = (excess <= 1e-9 * ranked["value"]).groupby(ranked["method"], sort=False).sum()
            close = (excess <= ranked["mcse"]).groupby(ranked["method"], sort=False).sum()
            best = wins.index[wins == wins.max()]
            text = f"For {subject}, the {measure} is lowest with {in_words(best)}"
            if contests.ngroups > 1:
                noun = "scenario" if ranked["estimand"].nunique() == 1 else "case"
                text += f" in {wins.max():,} of {counted(contests.ngroups, noun)}{' each' * (len(best) > 1)}"
            if ranked["replicates"].sum() < firm["replicates"].sum() and not is_shared:
                text += ", on the replicates that the methods share"
            if len(near := close.index[close == contests.ngroups].difference(best)):
                text += f". With {in_words(near)} it is never more than a Monte Carlo SE higher"
            yield f"{text}."
        if len(doubted):
            yield (
                f"The RMSE of {in_words(doubted['method'].unique())} for {subject} is not ranked where "
                f"{' or '.join(doubted['caveat'].unique())}."
            )

    def _rankings(self) -> Iterator[str]:
        result = self._result
        cells = result.evidence[
            (result.evidence["measure"] == "rmse") & np.isfinite(result.evidence["value"])
        ]
        subjects = {result.family_words(name): own for name, own in result.families.items()}
        if len(subjects) > _MOST_RANKINGS:
            subjects = {f"the {len(result.estimands):,} estimands": result.estimands}
        measure = "root mean squared error (RMSE)"
        for subject, estimands in subjects.items():
            own = cells[cells["estimand"].isin(estimands)]
            if own["method"].nunique() > 1:
                yield " ".join(self._ranking(subject, own, measure))
                measure = "RMSE"

    @cached_property
    def findings(self) -> list[str]:
        """The first is on coverage if any can be judged, and otherwise on the errors."""
        lead, rankings, by_method = list(self._lead()), list(self._rankings()), list(self._by_method())
        found = list(filter(None, [*lead, *by_method, *rankings] if lead else [*rankings, *by_method]))
        return found or [
            "Neither coverage nor bias can be judged: that takes true values, and several data sets."
        ]
