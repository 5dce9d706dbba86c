"""What a run returns: its scores, its record, and the means to replay any replicate."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from misspec.analysis.performance.estimand import Estimand
from misspec.analysis.report.document import Report, Section
from misspec.analysis.report.fits import fit_summary
from misspec.analysis.report.reportable import Reportable
from misspec.analysis.report.screen import Screen
from misspec.analysis.report.study import study_report, study_screen
from misspec.analysis.tables import write_csv
from misspec.analysis.trials.characteristics import Characteristics
from misspec.analysis.trials.threshold import Threshold
from misspec.definitions.rules import Decisions, Design, decisions_from, decisions_record
from misspec.errors import InputError, check_choice, check_count
from misspec.inference.cache import Cache
from misspec.inference.posterior.outcomes import Fits
from misspec.studies.diagnostics.pseudo_true import pseudo_true_table
from misspec.studies.methods.fitting import fit_many, sample_of
from misspec.studies.run.finished import FinishedBatches
from misspec.studies.run.rows import DATA_COLUMN, RESERVED_NAMES
from misspec.studies.run.runner import Runner, Task
from misspec.studies.scenarios import label_of, label_table
from misspec.studies.scoring import Scoring
from misspec.studies.storage.store import Store
from misspec.studies.trials.rescoring import rescored, threshold_for

_INTERRUPTED = "The run was interrupted, and these are the replicates that it finished."


@dataclass
class Live:
    """The study's code, which a result has only in the process that ran it."""

    runner: Runner
    commentary: Callable[[Result], Sequence[Section]] | None
    store: Store | None


@dataclass(repr=False, eq=False)
class Result(Characteristics, Reportable):
    record: dict[str, Any]
    """The design, the seed and the library versions."""
    timings: pd.DataFrame
    """Seconds spent on each method in each scenario, without compilation."""
    notes: list[str]
    complete: bool = True
    _live: Live | None = None
    _pseudo_true: pd.DataFrame | None = field(default=None, init=False)

    @classmethod
    def of(
        cls,
        record: dict[str, Any],
        finished: FinishedBatches,
        complete: bool,
        wanted: Mapping[str, int] | None = None,
        notes: Sequence[str] = (),
        live: Live | None = None,
    ) -> Result:
        scenarios, methods = record["scenarios"], list(record["methods"])
        notes = [*finished.notes(scenarios, methods), *([] if complete else [_INTERRUPTED]), *notes]
        timings = finished.timings(scenarios, methods)
        estimates = finished.estimates(scenarios, methods, wanted, release=True)
        names = list(next(iter(scenarios.values())))
        elements = {label: Estimand(own[0], tuple(own[1:])) for label, own in record["estimands"].items()}
        numeric = [name for name in estimates if estimates[name].dtype == float]
        outputs = [name for name in numeric if name not in (*names, *RESERVED_NAMES)]
        return cls(
            estimates, names, record["level"], elements, outputs, record, timings, notes, complete, live
        )

    def __getstate__(self) -> dict[str, Any]:
        # Compiled code does not pickle, so a copy is like a result loaded from its folder.
        return {name: value for name, value in vars(self).items() if name != "sections"} | {"_live": None}

    def _runner(self, wish: str) -> Runner:
        if self._live is None:
            raise InputError(
                f"To {wish}, the study's code is needed. Run the study again with the same `out`, "
                "which resumes it."
            )
        return self._live.runner

    def _scenario_index(self, values: dict[str, Any]) -> int:
        labels = label_table(list(self.record["scenarios"].values()))
        chosen = self.select(labels, **{name: label_of(name, value) for name, value in values.items()})
        if len(chosen) > 1:
            raise InputError(
                f"{len(chosen)} scenarios match. Name a value for each of: {', '.join(self.varying)}."
            )
        return int(chosen.index[0]) if len(chosen) else 0

    def refit(self, replicate: int, method: str, /, **scenario: Any) -> xr.DataTree:
        """For figures: `replay` without its group `estimates`, which takes a second fit."""
        runner, index = self._runner("replay a replicate"), self._scenario_index(scenario)
        check_count("The replicate", replicate, 0, 2**62)
        check_choice("method", method, runner.methods)
        simulator = runner.simulator(index)
        replicates = simulator.simulate([replicate])
        if replicates.dropped:
            raise InputError(f"Replicate {replicate} was dropped: {replicates.dropped[replicate].reason}.")
        with runner.working():
            return sample_of(fit_many(runner.methods[method], simulator.batch(replicates))).datatree()

    def replay(self, replicate: int, method: str | None = None, **scenario: Any) -> xr.DataTree:
        """One fit as an ArviZ object, with its data.

        Its group `estimates` repeats the fit's rows, recomputed.
        """
        if method is None:
            method = self.methods[0] if len(self.methods) == 1 else ""
        tree = self.refit(replicate, method, **scenario)
        runner, index = self._runner("replay a replicate"), self._scenario_index(scenario)
        rows = runner.run(Task(index, np.array([replicate]), (method,))).table.to_pydict()
        shown = [name for name in rows if name not in ("scenario", "replicate", "method", DATA_COLUMN)]
        tree["estimates"] = xr.Dataset({name: ("estimand", rows[name]) for name in shown})
        return tree

    def densities(
        self, estimand: str | None, replicate: int | None = None, **scenario: Any
    ) -> tuple[str, dict[str, Any]]:
        """For `plots.posteriors`: each method's posterior for one data set of each chosen scenario."""
        runner = self._runner("draw posteriors")
        estimand = estimand or self.main_estimands[0]
        check_choice("estimand", estimand, self.estimands)
        if replicate is not None:
            check_count("The replicate", replicate, 0, 2**62)
        chosen = self.select(self.scenarios, **scenario)[:12]
        differing = [name for name in self.varying if len(chosen) == 1 or chosen[name].nunique() > 1]
        titles = self.scenario_texts(chosen, differing)
        with runner.working():
            return self.words(estimand), {
                title: _densities(runner, self._scenario_index(values), replicate, self.elements[estimand])
                for title, values in zip(titles, chosen.to_dict("index").values(), strict=True)
            }

    def data(self, replicate: int, **scenario: Any) -> dict[str, Any] | None:
        """The data of one replicate, or None if it was dropped."""
        check_count("The replicate", replicate, 0, 2**62)
        simulator = self._runner("regenerate data").simulator(self._scenario_index(scenario))
        return simulator.simulate([replicate]).data.get(replicate)

    def pseudo_true(self, datasets: int = 4000) -> pd.DataFrame:
        """The values that each model converges to in each scenario, with their numerical `error`.

        They maximise the log-likelihood pooled over `datasets` simulated data sets. The latest table is
        the one that `performance(against="pseudo-truth")` uses.
        """
        self._pseudo_true = pseudo_true_table(self._runner("compute pseudo-true values"), datasets)
        if self._live and self._live.store:
            table = pa.Table.from_pandas(self._pseudo_true, preserve_index=False)
            self._live.store.put_table("pseudo_true", table)
        return self._pseudo_true.copy()

    @property
    def nulls(self) -> dict[str, float]:
        scoring = Scoring(nulls=self.record["nulls"])
        return {label: scoring.null_of(element) for label, element in self.elements.items()}

    @cached_property
    def decisions(self) -> Decisions:
        return decisions_from(self.record["decisions"])

    @cached_property
    def designs(self) -> dict[str, Design]:
        return {name: Design.of(own) for name, own in self.record.get("designs", {}).items() if own}

    def rescore(self, decisions: Any) -> Result:
        """The same fits under other thresholds, from their stored probabilities.

        Give one probability for every rule, or a dict of probabilities or rules by estimand or by method, as
        `decisions` has them. A rule's bounds cannot change.
        """
        estimates, rules = rescored(self, decisions)
        return replace(self, estimates=estimates, record=self.record | {"decisions": decisions_record(rules)})

    def threshold(
        self,
        alpha: float = 0.025,
        estimands: str | Sequence[str] | None = None,
        method: str | None = None,
        **scenario: Any,
    ) -> Threshold:
        """The probability that a rule needs for a type I error of `alpha`, in each chosen null scenario.

        It is family-wise over all the estimands that have a rule, or over those given. For a method that
        takes looks, futility is binding, and trials that stopped for a success that is now too weak are
        continued.
        """
        labels = {name: label_of(name, value) for name, value in scenario.items()}
        rows = self.select(
            self.with_rules(estimands), **labels, **({} if method is None else {"method": method})
        )

        def live(values: dict[str, Any]) -> tuple[Runner, int]:
            return self._runner("continue the trials that stopped early"), self._scenario_index(values)

        return threshold_for(self, rows, alpha, live)

    def _against(self, target: str) -> pd.DataFrame:
        check_choice("target", target, ["truth", "pseudo-truth"])
        if target == "truth":
            return self.estimates
        values = self.pseudo_true() if self._pseudo_true is None else self._pseudo_true
        keys = [*self.scenario_names, "method", "estimand"]
        return self.estimates.drop(columns="truth").merge(values[keys].assign(truth=values["value"]), on=keys)

    @cached_property
    def sections(self) -> list[Section]:
        """What the study has to say about itself, if anything."""
        commentary = self._live and self._live.commentary
        return list(commentary(self)) if commentary and self.complete else []

    @property
    def labels(self) -> Mapping[str, str]:
        return self.record.get("labels", {})

    @property
    def heading(self) -> list[str]:
        """How the fits went, and the run's notes."""
        return [*fit_summary(self), *self.notes]

    def _to_be_said(self) -> tuple[list[str], list[str]]:
        """What qualifies the findings, and the other notes."""
        return [_INTERRUPTED] * (not self.complete), [note for note in self.notes if note != _INTERRUPTED]

    def _display(self) -> Screen:
        return study_screen(self, self.sections, *self._to_be_said())

    def _report(self) -> Report:
        replay = self.refit if self._live else None
        return study_report(self, self.record, self.sections, *self._to_be_said(), replay)

    def _write_tables(self, folder: Path) -> None:
        self.estimates.to_parquet(folder / "estimates.parquet", index=False)
        write_csv(self.performance(), folder / "performance.csv")


def _densities(
    runner: Runner, index: int, replicate: int | None, estimand: Estimand
) -> tuple[dict[str, Any], float]:
    """For one data set, each method's weighted draws of an estimand, and its true value."""
    simulator = runner.simulator(index)
    replicates = simulator.simulate(list(simulator.pilot.data)[:1] if replicate is None else [replicate])
    batch = replace(simulator.batch(replicates), shared_fits=Cache())
    by_method, truth = {}, np.nan
    for name, method in runner.methods.items() if replicates.data else ():
        targets = runner.targets[simulator.scenario.key, name]
        for target in (target for target in targets if estimand in target.elements):
            element = target.elements.index(estimand)
            with suppress(Exception):  # the table of estimates has the reason why this fit failed
                truths = target.read(replicates.truths[batch.ids[0]][target.name])
                truth = np.nan if target.arms else truths[element]  # each method may choose another arm
                (fits,) = (found for found in fit_many(method, batch) if isinstance(found, Fits))
                place = target.places(fits.labels.get(target.name, ())).tolist().index(element)
                by_method[name] = fits.marginals([own.name for own in targets])[target.name].weighted(place)
    return by_method, truth


def load(folder: str | os.PathLike[str]) -> Result:
    """Everything stored in a folder by `run(out=folder)`. It needs none of the study's code."""
    store = Store(folder)
    record, finished = store.read()
    for key, parts in finished.parts.items():  # a failed audit voids what faster routes gave before it
        finished.parts[key] = [part for part in parts if part.about["route"] >= record["route"]]
    result = Result.of(record, finished, record["complete"])
    if (stored := store.get_table("pseudo_true")) is not None:
        result._pseudo_true = stored.to_pandas()
    return result
