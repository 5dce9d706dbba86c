"""Resuming a stored study without mixing in rows that a fresh run would not give.

Each batch records fingerprints of what made it, and each replicate one of its data. Rows whose fingerprints
differ from today's are made again and compared: the same rows mean a harmless change, and others a refusal.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from misspec.errors import InputError, listing
from misspec.progress import progress_bar
from misspec.studies.run.finished import FinishedBatches, Part, tasks_for
from misspec.studies.run.rows import DATA_COLUMN
from misspec.studies.run.runner import Finished, Runner, Task, data_fingerprints
from misspec.studies.run.simulation import RAISED, Simulator
from misspec.studies.scenarios import Scenario, revive
from misspec.studies.storage.fingerprint import fingerprint
from misspec.studies.storage.store import Store

_FIXED = {
    "seed": "seed",
    "level": "interval level",
    "interval": "kind of interval",
    "ranks": "choice of ranks",
    "nulls": "null values",
    "decisions": "decision rules",
    "common_seeds": "common seeds",
}
_GENERATOR = "the generator"
_COMPARED = ["truth", "mean", "median", "sd", "lower", "upper"]
_NOISE = 6  # Monte Carlo SEs
_ROUNDING = 0.02  # posterior SDs


def _to_retry(table: pa.Table) -> np.ndarray:
    """The replicates that met an error, which may have been a passing one or been mended since."""
    rows = table.select(["replicate", "status", "reason"]).to_pandas()
    raised = (rows["status"] == "dropped") & rows["reason"].astype(str).str.startswith(RAISED)
    return rows["replicate"][raised | (rows["status"] == "failed")].unique()


def _by_fit(table: pa.Table) -> pd.DataFrame:
    rows = table.select(["replicate", "estimand", "status", "ess", *_COMPARED]).to_pandas()
    return rows.astype({"estimand": str, "status": str}).set_index(["replicate", "estimand"])


def _are_the_same(old: pd.DataFrame, new: pd.DataFrame, allow_noise: bool) -> bool:
    """`allow_noise` is for rows that the same code gave through other versions of the samplers."""
    new = new.reindex(old.index)
    if new["status"].isna().any() or not np.allclose(old["truth"], new["truth"], equal_nan=True):
        return False
    if not allow_noise:
        slack = 1e-6 * old[["sd"]].fillna(0).to_numpy()
        return np.isclose(
            new[_COMPARED], old[_COMPARED], rtol=1e-6, atol=np.nan_to_num(slack), equal_nan=True
        ).all()
    are_sound = (old["status"] == "ok") & (new["status"] == "ok")
    is_random = are_sound & old["ess"].notna() & (old["sd"] > 0) & np.isfinite(old["sd"])
    fixed = are_sound & old["ess"].isna()
    shifts = ((new["mean"] - old["mean"]) / old["sd"])[is_random]
    errors = np.sqrt(1 / old["ess"] + 1 / new["ess"].fillna(np.inf))[is_random]
    lean = shifts.groupby("estimand").mean().abs()
    lean_error = np.sqrt((errors**2).groupby("estimand").sum()) / errors.groupby("estimand").size()
    return bool(
        np.allclose(new[_COMPARED][fixed], old[_COMPARED][fixed], equal_nan=True)
        and (shifts.abs() <= _NOISE * errors + _ROUNDING).all()
        and (lean <= _NOISE * lean_error + _ROUNDING).all()
    )


class Resumption:
    """One run's dealings with its folder, which it must hold. Nothing is written until `begin`."""

    def __init__(self, store: Store, runner: Runner, asked: Mapping[str, Any]) -> None:
        self._store = store
        self._runner = runner
        self._libraries = fingerprint(asked["versions"])
        self._codes = self._code_prints()
        self._situations: dict[tuple[str, str], str] = {}
        self._doubted: dict[tuple[str, str], list[tuple[Part, str]]] = defaultdict(list)
        self._has_replaced = False
        self._stored: dict[str, Any] = {
            "scenarios": {},
            "methods": {},
            "estimands": {},
            "designs": {},
            "models": {},
            "common_seeds": [],
            "route": 0,
            "drift": {},
        }
        self.finished = FinishedBatches()
        if not store.is_empty:
            stored, self.finished = store.read()
            self._stored = self._stored | stored
            self._check_design(asked)

    @property
    def route(self) -> int:
        return self._stored["route"]

    def _code_prints(self) -> dict[str, str]:
        methods = {f"method {name!r}": fingerprint(method) for name, method in self._runner.methods.items()}
        return {_GENERATOR: fingerprint(self._runner.generate)} | methods

    def _refusal(self, cause: str, scenario: Any = None, is_upgraded: bool = False) -> InputError:
        seen = f" (seen in {Scenario({}, scenario)})" if scenario else ""
        upgraded = " Library versions differ too, which may be the cause." if is_upgraded else ""
        return InputError(
            f"{self._store.folder} holds a study that differs in {cause}{seen}. Nothing was changed. "
            f"Choose another folder with --out or out=, or delete this one to start again.{upgraded}"
        )

    def _check_design(self, asked: Mapping[str, Any]) -> None:
        stored = self._stored
        changes = [
            f"the {name} (stored {stored[key]}, now {asked[key]})"
            for key, name in _FIXED.items()
            if stored[key] != asked[key]
        ]
        old, new = (sorted(next(iter(record["scenarios"].values()))) for record in (stored, asked))
        if old != new:
            changes.append(f"the scenario's names (stored {listing(old)}, now {listing(new)})")
        if changes:
            raise self._refusal("; ".join(changes))
        is_unprinted = any(part.about["generator"] is None for part in self._parts())
        if is_unprinted and not stored["methods"].keys() & asked["methods"].keys():
            raise self._refusal("all its methods, and its data can be checked only by running one of them")

    def _parts(self) -> Iterator[Part]:
        return (part for parts in self.finished.parts.values() for part in parts)

    def _is_current(self, who: str, code: str | None) -> bool:
        """Code that keeps a cache or a count changes its own fingerprint as it runs, which is no edit."""
        drift = dict(self._stored["drift"])
        while code is not None and code != self._codes[who]:
            code = drift.pop(code, None)
        return code is not None

    def _changed_code(self, part: Part, method: str) -> str:
        """Whose code is known to have changed since a part was made, if anyone's."""
        who = f"method {method!r}"
        if part.about["generator"] is None:
            return ""
        if not self._is_current(_GENERATOR, part.about["generator"]):
            return _GENERATOR
        return (
            who if who in self._codes and not self._is_current(who, part.about["methods"][method][0]) else ""
        )

    def revived(self, scenarios: Sequence[Scenario]) -> list[Scenario]:
        """The folder's other scenarios, where changed code means that their rows must be checked too."""
        asked = {scenario.key for scenario in scenarios}
        found: dict[str, Scenario] = {}
        for (key, method), parts in self.finished.parts.items():
            causes = set() if key in asked else {self._changed_code(part, method) for part in parts} - {""}
            if causes and key not in found:
                if (scenario := revive(self._stored["scenarios"][key], scenarios)) is None:
                    raise self._refusal(f"{min(causes)}, and has scenarios that this run cannot check")
                found[key] = scenario
        return list(found.values())

    def look_at(self, simulator: Simulator) -> None:
        """Fingerprint each method in a scenario, for a change in anything that its code does not show."""
        scenario = simulator.scenario
        for name, method in self._runner.methods.items():
            taken = {key: scenario.values[key] for key in method.takes(scenario.values)}
            self._situations[scenario.key, name] = fingerprint(taken, method.behaviour(simulator.context))

    def _todays_data(self, index: int, numbers: np.ndarray, largest: int, bar: Any) -> pd.Series:
        prints = []
        for chunk in np.array_split(numbers, len(numbers) // largest + 1):
            prints.append(data_fingerprints(self._runner.simulator(index).simulate(chunk), chunk))
            bar.update(len(chunk))
        return pd.Series(np.concatenate(prints), numbers)

    def sort_out(self, largest: Sequence[int], progress: bool) -> list[Task]:
        """Keep the rows that today's fingerprints vouch for. Gives the work of checking the others."""
        runner, methods = self._runner, list(self._runner.methods)
        stored = []
        for scenario in runner.scenarios:
            self._forget_errors(scenario.key)
            each = [self.finished.replicates((scenario.key, name)) for name in self._stored["methods"]]
            stored.append(np.unique(np.concatenate([np.empty(0, np.int64), *each])))
        tasks: list[Task] = []
        with progress_bar(sum(map(len, stored)), progress, "stored data set") as bar:
            for index, numbers in enumerate(stored):
                key = runner.scenarios[index].key
                data = self._todays_data(index, numbers, largest[index], bar)
                lacking = np.zeros((numbers.max(initial=-1) + 1, len(methods)), bool)
                for name in self._stored["methods"]:
                    for replicates in self._set_aside(key, name, data):
                        lacking[replicates, methods.index(name)] = True
                tasks += tasks_for(index, lacking, methods)
        return tasks

    def _forget_errors(self, scenario: str) -> None:
        for name in self._runner.methods:
            for part in list(self.finished.parts[scenario, name]):
                # After a failed audit, nothing that a faster route gave can be trusted.
                again = part.replicates if part.about["route"] < self._runner.route else _to_retry(part.table)
                part.forget(again)
                self._has_replaced |= bool(len(again))

    def _set_aside(self, scenario: str, name: str, data: pd.Series) -> Iterator[np.ndarray]:
        """Take a method's doubtful rows out of the finished ones, and give their replicates."""
        key, who = (scenario, name), f"method {name!r}"
        for part in self.finished.parts[key]:
            numbers = part.table["replicate"].to_numpy()
            is_printed = DATA_COLUMN in part.table.column_names
            other_data = (
                numbers[part.table[DATA_COLUMN].to_numpy() != data[numbers].to_numpy()] if is_printed else ()
            )
            if who not in self._codes:
                if len(np.setdiff1d(other_data, _to_retry(part.table))):
                    raise self._refusal(_GENERATOR, self._stored["scenarios"][scenario])
                continue
            code, situation = part.about["methods"].get(name, (None, None))
            is_vouched = (situation, part.about["libraries"]) == (self._situations[key], self._libraries)
            doubted = np.unique(other_data if is_vouched and self._is_current(who, code) else numbers).astype(
                int
            )
            if len(doubted):
                self._doubted[key].append(
                    (Part(part.table, part.about, 0), _GENERATOR if len(other_data) else who)
                )
                part.forget(doubted)
                yield doubted

    def check(self, finished: Finished) -> None:
        """Refuse unless a batch that was made again has the rows that were stored."""
        scenario = self._runner.scenarios[finished.task.scenario]
        for name in finished.task.methods:
            new = _by_fit(finished.table.filter(pc.field("method") == name))
            for part, cause in self._doubted[scenario.key, name]:
                is_shared = np.isin(part.table["replicate"].to_numpy(), finished.task.replicates)
                is_upgraded = part.about["libraries"] != self._libraries
                if is_shared.any() and not _are_the_same(
                    _by_fit(part.table.filter(is_shared)), new, is_upgraded
                ):
                    whose = cause if part.about["generator"] else f"{cause} or {_GENERATOR}"
                    raise self._refusal(whose, scenario.labels, is_upgraded and bool(part.about["generator"]))
        self._has_replaced = True

    def begin(self, asked: Mapping[str, Any]) -> None:
        """Add the run's scenarios and methods to the folder's record."""
        stored = self._stored
        merged = {key: stored[key] | asked[key] for key in ("scenarios", "methods", "estimands", "designs")}
        models = stored["models"] | asked.get("models", {})
        if self._doubted_any or any(merged[key].keys() != stored[key].keys() for key in merged):
            self._store.drop_table("pseudo_true")
        state = {"models": models, "route": int(self._runner.route), "drift": stored["drift"]}
        self._stored = {**asked, **merged, **state}
        self._doubted.clear()
        self._store.put_record(self._stored | {"complete": False})
        self._store.discard_partial()

    @property
    def _doubted_any(self) -> bool:
        return any(self._doubted.values())

    def store(self, table: pa.Table, about: Mapping[str, Any]) -> None:
        prints = {
            n: (self._codes[f"method {n!r}"], self._situations[about["scenario"], n])
            for n in about["seconds"]
        }
        made_by = {"libraries": self._libraries, "generator": self._codes[_GENERATOR], "methods": prints}
        self._store.add(table, {**about, **made_by, "route": int(self._runner.route)})

    def end(self, complete: bool) -> None:
        after = self._code_prints()
        drift = {code: after[who] for who, code in self._codes.items() if after[who] != code}
        self._store.put_record(self._stored | {"complete": complete, "drift": self._stored["drift"] | drift})
        if self._has_replaced:
            self._store.discard_replaced()
