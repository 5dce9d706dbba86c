"""A user's function as a method: a PyMC factory with a sampler, or a plain function."""

import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import is_dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm

from misspec.errors import InputError, check_choice, describe
from misspec.models.numeric import evaluate
from misspec.studies.arguments import Wants
from misspec.studies.batches import Batch, Cell, copied, digest
from misspec.studies.compiler.factory import CompiledFactory, Examples
from misspec.studies.compiler.graph import ModelGraph, variable_names
from misspec.studies.compiler.rebuilt import Anatomy
from misspec.studies.estimator import Estimator, Offer, source_digest, summary_line
from misspec.studies.posterior import Failure, Outcome
from misspec.studies.reported import as_answers, report
from misspec.studies.samplers import SAMPLERS
from misspec.studies.samplers.contract import DrawsByName, Pilot, Problem, Sampler, derive, takes_all_draws


class Method(Estimator):
    """A factory with a chosen `sampler`, and with `estimands` that are functions of its draws.

    An estimand's function takes variables, data and scenario values by name, or one mapping of all the
    variables. Draws are on the first axis: `{"median": lambda rate: np.log(2) / rate}`.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        sampler: str | Sampler = "auto",
        estimands: Mapping[str, Callable[..., Any]] | None = None,
    ) -> None:
        if not callable(function):
            raise InputError(
                f"A method must be a function that takes the data, not a {type(function).__name__}."
            )
        if isinstance(sampler, str) or not hasattr(sampler, "sample"):
            check_choice("sampler", sampler, SAMPLERS)
        self.function, self.estimands = function, dict(estimands or {})
        self.sampler = SAMPLERS[sampler] if isinstance(sampler, str) else sampler

    def __hash__(self) -> int:
        return id(self.function)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Method) and (other.function, other.sampler, other.estimands) == (
            self.function,
            self.sampler,
            self.estimands,
        )

    @cached_property
    def _wants(self) -> Wants:
        return Wants(self.function)

    def describe(self) -> str:
        sampler = "" if self.sampler == SAMPLERS["auto"] else f" Sampler: {self._sampler_text}."
        return f"{summary_line(self.function).rstrip('.')}.{sampler}"

    @property
    def _sampler_text(self) -> str:
        return repr(self.sampler) if is_dataclass(self.sampler) else type(self.sampler).__name__

    def _call(self, cell: Cell, data: Mapping[str, Any]) -> Any:
        return self.function(**self._wants.pick({**cell.scenario.values, **copied(data)}))

    def example(self, cell: Cell) -> tuple[Any, Mapping[str, Any]]:
        """The first model or answers that the pilot gives, or else the error, with the data."""

        def first() -> tuple[Any, Mapping[str, Any]]:
            failure: Exception = ValueError("the scenario gave no data")
            for data in cell.pilot.data:
                try:
                    with warnings.catch_warnings(action="ignore"):
                        output = self._call(cell, data)
                    return output if isinstance(output, pm.Model) else as_answers(output), data
                except Exception as error:
                    failure = error
            return failure, {}

        return cell.memory.once(("example", id(self.function)), first)

    def offer(self, name: str, cell: Cell, wanted: Collection[str]) -> Offer:
        if not len(cell.pilot):
            return Offer(error="the scenario gave no data", takes=self._wants.pick(cell.scenario.values))
        sources = {
            "the data": {n for data in cell.pilot.data for n in data},
            "the scenario": cell.scenario.values,
        }
        self._wants.check(f"Method {name!r}", sources)
        output, data = self.example(cell)
        takes = {
            n for f in (self.function, *self.estimands.values()) for n in Wants(f).pick(cell.scenario.values)
        }
        if isinstance(output, Exception):
            return Offer(error=describe(output), takes=takes)
        if not isinstance(output, pm.Model):
            return Offer(
                list(output), {n: a.shape[1:] for n, a in output.items() if n in wanted}, takes=takes
            )
        if not output.free_RVs:
            raise InputError(f"The model of method {name!r} has no free parameters.")
        variables = variable_names(output)
        for estimand, function in self.estimands.items():
            wants, known = Wants(function), {"the model": variables, **sources}
            if len(wants.names) != 1 or not takes_all_draws(
                wants, [n for names in known.values() for n in names]
            ):
                wants.check(f"Estimand {estimand!r} of method {name!r}", known)
        names = list(dict.fromkeys([*variables, *self.estimands]))
        shapes = {n: output[n].type.shape if n in variables else () for n in names if n in wanted}
        if unknown := [n for n, shape in shapes.items() if None in shape or n in self.estimands]:
            trial = self._at_start(name, output, unknown, {**cell.scenario.values, **data})
            shapes |= {n: value.shape[1:] for n, value in trial.items()}
        dims = {n: output.named_vars_to_dims.get(n, ()) for n in shapes if n not in self.estimands}
        return Offer(names, shapes, {n: [output.coords.get(dim) for dim in dims[n]] for n in dims}, takes)

    def _at_start(
        self, name: str, model: pm.Model, names: list[str], arguments: Mapping[str, Any]
    ) -> dict[str, np.ndarray]:
        """Some estimands at a few points beside the initial one, as a trial of the user's functions."""
        graph, count = ModelGraph(model), 7
        points = evaluate([graph.start])[0] + np.linspace(0.1, 0.2, count)[:, None]
        draws = DrawsByName(
            variable_names(model),
            lambda n: evaluate(graph.variables([n]), {graph.point: points}, each_row=True)[0],
        )
        values = {n: draws[n] for n in names if n not in self.estimands}
        for estimand in set(names) & self.estimands.keys():
            function = self.estimands[estimand]
            try:
                values[estimand] = derive(
                    function, Wants(function), draws, {**self._wants.defaults, **arguments}
                )
            except Exception as error:
                raise InputError(
                    f"Estimand {estimand!r} of method {name!r} raised {describe(error)}. "
                    f"The model's variables are {', '.join(draws)}."
                ) from error
            if values[estimand].shape[:1] != (count,):
                raise InputError(
                    f"Estimand {estimand!r} of method {name!r} must give a value for each draw, on its first "
                    "axis."
                )
        return values

    def require_pointwise(self, name: str, cell: Cell) -> ModelGraph:
        """Refuse a method that is not a model with a log-likelihood term for each observation."""
        problems = [] if isinstance(self.example(cell)[0], dict) else list(self.problems(cell.pilot))
        graph = next((problem.template.graph for problem in problems if isinstance(problem, Problem)), None)
        try:
            if graph is None:
                raise InputError("This needs a PyMC model, not a plain function.")
            _ = graph.pointwise
        except InputError as error:
            raise InputError(f"Method {name!r}: {error}") from None
        return graph

    def behaviour(self, cell: Cell) -> str:
        output, data = self.example(cell)
        if not isinstance(output, pm.Model):
            return digest(None if isinstance(output, Exception) else output)
        anatomy = Anatomy(output)
        arguments = {**cell.scenario.values, **data}
        derived = self._at_start("", output, list(self.estimands), arguments) if self.estimands else {}
        return digest(anatomy.outline(), anatomy.data, derived, self._sampler_text)

    def source(self) -> str | None:
        return source_digest(self.function)

    def _compiled(self, cell: Cell) -> CompiledFactory:
        supplied = {name for data in cell.pilot.data for name in data}
        settings = {n: v for n, v in self._wants.pick(cell.scenario.values).items() if n not in supplied}
        # A label need not identify its value, so anything but a plain value is told apart by identity.
        plain = (bool, int, float, str)
        key: Any = tuple((n, type(v), v if isinstance(v, plain) else id(v)) for n, v in settings.items())
        return cell.run_memory.once(
            (id(self.function), key), lambda: CompiledFactory(self.function, settings)
        )

    def notes(self, cell: Cell) -> list[str]:
        return self._compiled(cell).notes

    def problems(self, batch: Batch) -> Iterator[Problem | Failure]:
        """The batch's data sets, grouped by the compiled model that serves them."""
        cell, wants = batch.cell, self._wants
        compiled = self._compiled(cell)
        examples = cell.memory.once(
            ("examples", id(self.function)), lambda: Examples([wants.pick(d) for d in cell.pilot.data])
        )
        groups: dict[Any, dict[int, Any]] = {}
        for position, data in enumerate(batch.data):
            try:
                template, values = (
                    compiled.match_once(wants.pick(data))
                    if cell.is_real
                    else compiled.match(wants.pick(data), examples)
                )
            except Exception as error:
                yield Failure(np.array([position]), describe(error))
            else:
                groups.setdefault(template, {})[position] = values
        pilot = cell.memory.once(
            ("pilot", id(self.function)),
            lambda: Pilot(lambda: [p for p in self.problems(cell.pilot) if isinstance(p, Problem)]),
        )
        seeds, settings = (
            batch.seeds,
            {**cell.scenario.values, **wants.defaults, **wants.pick(cell.scenario.values)},
        )
        for template, group in groups.items():
            positions, datasets = np.array(list(group)), list(group.values())
            for first in range(0, len(group), template.capacity):
                chunk = slice(first, first + template.capacity)
                arguments = [settings | batch.data[position] for position in positions[chunk]]
                yield Problem(
                    template,
                    datasets[chunk],
                    seeds[positions[chunk]],
                    positions[chunk],
                    arguments,
                    pilot,
                    self.estimands,
                    self.function,
                )

    def fit(self, batch: Batch) -> Iterator[Outcome]:
        if isinstance(self.example(batch.cell)[0], dict):
            yield from report(lambda data: self._call(batch.cell, data), batch)
            return
        for problem in self.problems(batch):
            yield from [problem] if isinstance(problem, Failure) else guarded(self.sampler, problem)


def guarded(sampler: Sampler, problem: Problem) -> Iterator[Outcome]:
    """Run a sampler so that a data set on which it raises costs only itself."""
    pending = np.ones(len(problem), bool)
    try:
        for outcome in sampler.sample(problem):
            pending &= ~np.isin(problem.positions, outcome.positions)
            if len(outcome.positions):
                yield outcome
    except InputError:
        raise
    except Exception as error:
        if len(problem) == 1:
            yield Failure(problem.positions, describe(error))
        else:
            for half in np.array_split(np.flatnonzero(pending), 2):
                yield from guarded(sampler, problem.take(half)) if len(half) else ()
    else:
        if pending.any():
            yield Failure(problem.positions[pending], "the sampler gave no answer")


def as_estimator(method: Estimator | Callable[..., Any]) -> Estimator:
    return method if isinstance(method, Estimator) else Method(method)
