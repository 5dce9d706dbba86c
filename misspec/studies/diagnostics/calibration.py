"""Simulation-based calibration: with truths from the prior, their ranks must be uniform."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import find_rng_nodes, rvs_in_graph
from pytensor.graph import graph_replace

from misspec.analysis.performance.uniformity import Uniformity
from misspec.analysis.report.design import method_sections
from misspec.analysis.report.document import Picture, Report, Section, plot, provenance
from misspec.analysis.report.reportable import Reportable
from misspec.analysis.report.screen import Screen
from misspec.analysis.tables import Table
from misspec.analysis.wording import number
from misspec.errors import InputError, listing
from misspec.inference.arguments import Signature, copied
from misspec.inference.compiler.assembly import reassemble
from misspec.inference.compiler.graph import ModelGraph, has_flat_prior, snapshot
from misspec.inference.compiler.idioms.precision import double_precision
from misspec.inference.compiler.idioms.returned import as_plain_model, stated_by
from misspec.inference.compiler.likelihood import Likelihood, Statement
from misspec.inference.samplers import Sampler
from misspec.models.math.numeric import python_function
from misspec.studies.methods.describing import summary_line
from misspec.studies.methods.fitting import Dataset, as_data
from misspec.studies.methods.method import Method
from misspec.studies.result import Result
from misspec.studies.study import Study

FALSE_ALARMS = 0.01
"""The chance that a right sampler fails, over all quantities together."""
LOG_LIKELIHOOD = "log_likelihood"
_FEWEST_FITS = 20
_TRUE = "true value of "
_METHOD = (
    "Parameters are drawn from the prior, data from the likelihood, and the model is fitted to each data "
    "set. If the posteriors are right, the rank of each true value in its posterior is uniform. The ranks' "
    "empirical distribution function (ECDF) is held to a band that covers all its points at once."
)


class _FrozenPrior:
    """A factory with the priors that it sets on the example data, and a generator that draws from them."""

    def __init__(
        self,
        factory: Callable[..., pm.Model],
        example: Mapping[str, Any],
        simulate: Callable[..., Any] | None,
        stated: Statement,
    ) -> None:
        self._factory = factory
        self._example = example
        self._simulate = simulate
        self.description = summary_line(factory)
        Signature(factory).check("The factory", {"the data": example})
        if flat := [rv.name for rv in self._model.free_RVs if has_flat_prior(rv)]:
            raise InputError(f"Calibration draws from the prior, and that of {listing(flat)} is improper.")
        if simulate is None and (self._model.potentials or not self._model.observed_RVs):
            raise InputError(
                "A Potential cannot be simulated from. Pass `simulate`, a function of (rng, parameters by "
                "name) that returns the data."
            )
        likelihood = Likelihood(self._build, Signature(factory).pick(example), stated)
        terms = likelihood.terms(ModelGraph(self._model))
        if priors := [term.name for term in self._model.potentials if term.name not in terms]:
            raise InputError(
                f"Calibration cannot draw from a prior that has the Potential {listing(priors)}. "
                "Pass `generate`, a study's generator that does."
            )
        rng = np.random.default_rng(0)
        for drawn in (self._drawn(rng) for _ in range(20)):
            if outside := [
                n.removeprefix(_TRUE) for n in drawn if n.startswith(_TRUE) and np.isnan(drawn[n]).any()
            ]:
                raise InputError(
                    f"The transform of {listing(outside)} restricts its prior, as an ordering does, so PyMC "
                    "cannot draw from it. Pass `generate`, a study's generator that does."
                )
        if simulate:
            Signature(simulate, skip=1).check(
                "The simulator", {"the model": list(self._model.named_vars), "the data": example}
            )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_model", "_draw")}

    def _build(self, data: Mapping[str, Any]) -> pm.Model:
        given = Signature(self._factory).pick(data)
        return as_plain_model(stated_by(lambda: self._factory(**copied(given))))

    @cached_property
    @double_precision()
    def _model(self) -> pm.Model:
        model = self._build(self._example)
        # A factory may hand back this very model again, with other data in it.
        return reassemble(model, snapshot([*model.named_vars.values(), *model.rvs_to_values.values()]))

    @cached_property
    @double_precision()
    def _draw(self) -> tuple[list[str], Any, list[Any]]:
        model = self._model
        outputs: dict[str, Any] = {}
        for rv in model.free_RVs:
            transform = model.rvs_to_transforms[rv]
            outputs |= {
                rv.name: rv,
                _TRUE + rv.name: transform.forward(rv, *rv.owner.inputs) if transform else rv,
            }
        if self._simulate:
            outputs |= Signature(self._simulate, skip=1).pick(
                {variable.name: variable for variable in model.deterministics}
            )
        else:
            outputs |= {rv.name: rv for rv in model.observed_RVs}
        return (
            list(outputs),
            python_function([], list(outputs.values())),
            find_rng_nodes(list(outputs.values())),
        )

    @np.errstate(all="ignore")
    def _drawn(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        names, draw, streams = self._draw
        for stream, own in zip(streams, rng.spawn(len(streams)), strict=True):
            stream.set_value(own, borrow=True)
        return dict(zip(names, map(np.array, draw()), strict=True))

    def generate(self, rng: np.random.Generator) -> tuple[dict[str, Any], dict[str, Any]]:
        """Parameters from the prior, and data from the likelihood."""
        drawn = self._drawn(rng)
        if self._simulate:
            known = copied(self._example) | {
                name: value for name, value in drawn.items() if not name.startswith(_TRUE)
            }
            data = dict(self._simulate(rng, **Signature(self._simulate, skip=1).pick(known)))
        else:
            data = {rv.name: drawn[rv.name] for rv in self._model.observed_RVs}
        truths = {rv.name: drawn[rv.name] for rv in self._model.free_RVs} | {LOG_LIKELIHOOD: 0.0}
        return data | {name: value for name, value in drawn.items() if name.startswith(_TRUE)}, truths

    def __call__(self, **data: Any) -> pm.Model:
        frozen = self._model
        if self._simulate:
            fresh = self._build({**self._example, **data})
            # Whatever was computed from the data alone, such as a knot, is part of the prior too.
            fixed = [
                *frozen.free_RVs,
                *(variable for variable in frozen.deterministics if not rvs_in_graph([variable])),
            ]
            model = reassemble(
                fresh, {fresh[variable.name]: variable for variable in fixed}, deterministics=False
            )
        else:
            model = reassemble(frozen, {}, observed=data, deterministics=False)
        with model:
            total = model.logp([*model.observed_RVs, *model.potentials])
            truth = {
                model.rvs_to_values[rv]: pt.as_tensor(data[_TRUE + rv.name]).astype(rv.dtype)
                for rv in model.free_RVs
            }
            # Measured from its value at the truth, whose rank is then that of zero. Rounding lets ties be
            # ties.
            pm.Deterministic(
                LOG_LIKELIHOOD, pt.round((total - graph_replace(total, truth, strict=False)) * 1e9) / 1e9
            )
        return model


@dataclass(repr=False)
class Calibration(Reportable):
    result: Result

    @cached_property
    def ranks(self) -> pd.DataFrame:
        """Each true value's place in its posterior, from 0 to 1, with ties broken at random."""
        # Leaving out the fits that failed a check would itself make the ranks uneven.
        fitted = self.result.estimates[self.result.estimates["status"].isin(["ok", "unreliable"])]
        return fitted.pivot(index="replicate", columns="estimand", values="rank").reindex(
            columns=self.result.estimands
        )

    @cached_property
    def tests(self) -> dict[str, Uniformity]:
        if self.ranks.notna().sum().min() < _FEWEST_FITS:
            raise InputError(f"Too few fits succeeded to judge calibration: {' '.join(self.result.heading)}")
        return {
            name: Uniformity.of(own.dropna().to_numpy(), FALSE_ALARMS / self.ranks.shape[1])
            for name, own in self.ranks.items()
        }

    @cached_property
    def verdicts(self) -> pd.DataFrame:
        rows = [(name, int(self.ranks[name].count()), test.p_value) for name, test in self.tests.items()]
        table = pd.DataFrame(rows, columns=["quantity", "replicates", "p_value"])
        return table.assign(passed=table["p_value"] >= FALSE_ALARMS / len(table))

    @property
    def passed(self) -> bool:
        return bool(self.verdicts["passed"].all())

    def _finding(self) -> str:
        failed, count = self.verdicts.loc[~self.verdicts["passed"], "quantity"], len(self.ranks)
        if self.passed:
            return (
                f"Calibration passes. Over {count:,} data sets drawn from the prior, the true values fall "
                f"evenly within their posteriors, as they should, for all {len(self.verdicts)} quantities."
            )
        return (
            f"Calibration fails for {listing(failed)}. Over {count:,} data sets drawn from the prior, the "
            "true values do not fall evenly within their posteriors. The sampler is wrong, or the "
            "simulator is not the model's likelihood."
        )

    def _table(self) -> Table:
        verdicts = self.verdicts.sort_values("passed", kind="stable")
        columns = {
            "Quantity": verdicts["quantity"],
            "Data sets": verdicts["replicates"].map("{:,}".format),
            "p-value": verdicts["p_value"].map(lambda p: number(p, 2)),
            "Verdict": verdicts["passed"].map({True: "passes", False: "fails"}),
        }
        note = (
            f"A quantity fails if p < {number(FALSE_ALARMS / len(verdicts), 2)}, so a right sampler fails "
            f"the whole check {FALSE_ALARMS:.0%} of the time."
        )
        return Table(pd.DataFrame(columns), "Whether the ranks of the true values are uniform.", [note], 1)

    def _display(self) -> Screen:
        rest = "The rest is in .report('report.html'), .verdicts and .ranks."
        return Screen([self._finding()], [self._table()], remarks=self.result.heading, rest=rest)

    def _report(self) -> Report:
        result = self.result
        caption = (
            "How far the ranks of the true values are from uniform, for up to twelve quantities. With a "
            "right sampler, every line stays inside its band."
        )
        picture = Picture("ranks", caption, plot("rank_ecdf", self))
        sections = [
            Section("Verdicts", [self._finding()], tables=[self._table()], pictures=[picture]),
            Section("Method", text=[_METHOD], parts=method_sections(result.record)),
            Section("Diagnostics", text=result.heading),
        ]
        seed = provenance(result.record["seed"], result.record["versions"])
        return Report("Simulation-based calibration", sections, seed)


def calibrate(
    factory: Callable[..., pm.Model] | Method,
    data: Dataset | None = None,
    *,
    simulate: Callable[..., Any] | None = None,
    generate: Callable[..., Any] | None = None,
    sampler: str | Sampler = "auto",
    replicates: int = 1000,
    seed: int = 0,
    workers: int | None = None,
    out: str | os.PathLike[str] | None = None,
    executor: Any = None,
    time_limit: float = 600,
    progress: bool = True,
) -> Calibration:
    """Check a factory and a sampler against data simulated from the factory's own prior.

    `data` are an example, which fixes the design and any prior that is set from the data. A `Potential`
    likelihood needs `simulate(rng, **parameters)`, which returns the data that change. Alternatively,
    `generate` is a study's generator that draws from the prior itself.
    """
    if (data is None) == (generate is None):
        raise InputError("Calibration needs example `data`, or else a `generate` that draws from the prior.")
    if not (simulate is None or callable(simulate)):
        raise InputError("`simulate` is a function of (rng, parameters by name) that returns the data.")
    method = factory if isinstance(factory, Method) else Method(factory, sampler)
    if generate is None:
        if (example := as_data(data)) is None:
            raise InputError("The data must be a DataFrame, or a dict of the factory's arguments by name.")
        simulate = simulate or getattr(method.function, "simulate", None)
        frozen = _FrozenPrior(method.function, example, simulate, method.stated)
        generate, method = frozen.generate, Method(frozen, method.sampler)
    study = Study(generate, {"model": method}, title="Calibration", ranks=True)
    result = study.run(
        replicates,
        seed,
        workers=workers,
        out=out,
        executor=executor,
        time_limit=time_limit,
        progress=progress,
    )
    return Calibration(result)
