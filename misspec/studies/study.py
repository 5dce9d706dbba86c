"""Declaring a study, and running it."""

import copy
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from misspec.analysis.posterior.sets import IntervalKind
from misspec.analysis.report.document import Section, versions
from misspec.definitions.rules import Decisions, decisions_record
from misspec.errors import (
    InputError,
    as_list,
    check_choice,
    check_count,
    check_positive,
    check_probability,
    listing,
)
from misspec.inference.arguments import Signature
from misspec.studies.methods.describing import summary_line
from misspec.studies.methods.method import as_method
from misspec.studies.methods.protocol import MethodLike
from misspec.studies.result import Live, Result
from misspec.studies.run.execution import Execution
from misspec.studies.run.options import Options
from misspec.studies.run.rows import RESERVED_NAMES
from misspec.studies.run.runner import Runner
from misspec.studies.scenarios import Scenario, Scenarios, expand
from misspec.studies.scoring import Scoring
from misspec.studies.storage.store import Store
from misspec.studies.trials.sizing import search


def _sharing_seeds(scenarios: list[Scenario], across: bool | str | Sequence[str]) -> list[Scenario]:
    offered = list(scenarios[0].labels)
    names = offered if across is True else as_list(across or [])
    for name in names:
        check_choice("name of a scenario's value", name, offered)
    unseeded = tuple(sorted({*scenarios[0].unseeded, *names}))
    return [replace(scenario, unseeded=unseeded) for scenario in scenarios] if names else scenarios


class Study:
    """A generator, some methods, and the scenarios in which to compare them.

    `generate(rng, **scenario)` returns two dicts: the data, and the true values. Each method takes the data
    and scenario values that it names. `nulls` and `decisions` are keyed by estimand, and a dict of decisions
    under a method's name is its own. With `common_seeds`, scenarios share their random numbers: all of them,
    or those that differ only in the names given. `ranks` adds each truth's place in its posterior.
    `labels` gives an estimand or a scenario's name the words and unit that a reader should see, as in
    `{"rmst": "RMST (months)", "survival": "survival at {0} months"}`, where {0} is an element's coordinate.
    `commentary` turns a result into sections of its own for the report, the first of which is also printed.
    """

    def __init__(
        self,
        generate: Callable[..., Any],
        methods: Mapping[str, MethodLike],
        scenarios: Scenarios = None,
        *,
        level: float = 0.95,
        interval: IntervalKind = "hpd",
        nulls: Mapping[str, float] | None = None,
        decisions: Decisions | None = None,
        ranks: bool = False,
        common_seeds: bool | str | Sequence[str] = False,
        title: str = "Simulation study",
        aims: str = "",
        labels: Mapping[str, str] | None = None,
        commentary: Callable[[Result], Sequence[Section]] | None = None,
    ) -> None:
        if not callable(generate):
            raise InputError("The first argument of a study is its generator, a function of (rng, ...).")
        if not (isinstance(methods, Mapping) and methods and all(isinstance(name, str) for name in methods)):
            raise InputError(
                "Methods are a dict of at least one name and its factory, such as {'normal': factory}."
            )
        if not (isinstance(title, str) and isinstance(aims, str)):
            raise InputError("A study's title and aims are text.")
        labels = {} if labels is None else labels
        if not (
            isinstance(labels, Mapping) and all(isinstance(own, str) for own in (*labels, *labels.values()))
        ):
            raise InputError("Labels look like {'rmst': 'RMST (months)'}, with text for each name.")
        if not (commentary is None or callable(commentary)):
            raise InputError("A commentary is a function that turns the result into a list of sections.")
        self.generate = generate
        self.methods = {name: as_method(method) for name, method in methods.items()}
        self.scenarios = _sharing_seeds(expand(scenarios, RESERVED_NAMES), common_seeds)
        nulls = {} if nulls is None else nulls
        self.scoring = Scoring(level, interval, nulls, {} if decisions is None else decisions, ranks)
        self.title = title
        self.aims = aims
        self.labels = dict(labels)
        self.commentary = commentary
        Signature(generate, skip=1).check("The generator", {"the scenario": self.scenarios[0].values})

    def __repr__(self) -> str:
        return f"<{self.title}: {len(self.scenarios)} scenarios; methods {listing(self.methods)}>"

    def _record(self, seed: int) -> dict[str, Any]:
        return {
            "title": self.title,
            "aims": self.aims,
            "labels": self.labels,
            "generator": summary_line(self.generate),
            "seed": seed,
            "level": self.scoring.level,
            "interval": self.scoring.interval,
            "ranks": bool(self.scoring.ranks),
            "nulls": dict(self.scoring.nulls),
            "decisions": decisions_record(self.scoring.decisions),
            "designs": {
                name: method.design and method.design.record() for name, method in self.methods.items()
            },
            "common_seeds": list(self.scenarios[0].unseeded),
            "methods": {name: method.describe() for name, method in self.methods.items()},
            "scenarios": {scenario.key: dict(scenario.labels) for scenario in self.scenarios},
            "versions": versions(),
        }

    def run(
        self,
        replicates: int = 1000,
        seed: int = 0,
        *,
        workers: int | None = None,
        out: str | os.PathLike[str] | None = None,
        executor: Any = None,
        mcse: Mapping[str, float] | None = None,
        time_limit: float = 600,
        progress: bool = True,
    ) -> Result:
        """Fit every method to `replicates` data sets of every scenario. Ctrl-C returns what is done.

        `out` is a folder that keeps finished batches, and from which a later run resumes. `workers` is a
        number of processes, and `executor` a Dask client. With `mcse`, such as {"coverage": 0.005}, each
        scenario stops once all its estimands reach that Monte Carlo SE, and `replicates` is the most it runs.
        A fit that takes over `time_limit` seconds fails.
        """
        options = Options.checked(replicates, workers, executor, mcse, progress)
        check_count("The seed", seed, 0, 2**64 - 1)
        if time_limit != math.inf:
            check_positive("The time limit", time_limit)
        store = None if out is None else Store(out)
        runner = Runner(
            self.generate, self.methods, self.scenarios, self.scoring, int(seed), time_limit, bool(store)
        )
        record = self._record(int(seed))
        run = Execution(runner, record, options, store)
        run.run()
        runner.scenarios = self.scenarios
        live = Live(runner, self.commentary, store)
        return Result.of(record, run.finished, run.complete, run.wanted, run.notes, live)

    def sample_size(
        self,
        power: float = 0.8,
        over: str = "n",
        replicates: int = 2000,
        seed: int = 0,
        *,
        measure: str = "decision_rate",
        step: int = 1,
        workers: int | None = None,
        progress: bool = True,
    ) -> pd.DataFrame:
        """Search for the value of the scenario's `over` that gives a `power`, or an assurance.

        It starts from the study's own values, and tries multiples of `step`, all with the same random
        numbers. There is a row for each method, estimand and setting of the other values that is not a null.
        """
        check_probability("The power", power)
        check_count("The step", step, 1, 10**9)

        def rates_in(scenarios: Sequence[Scenario]) -> pd.DataFrame:
            study = copy.copy(self)
            study.scenarios = list(scenarios)
            result = study.run(replicates, seed, workers=workers, progress=progress)
            if not result.complete:
                raise KeyboardInterrupt
            return result.power_table(measure)

        return search(rates_in, _sharing_seeds(self.scenarios, over), over, power, step)
