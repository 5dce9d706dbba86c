"""A user's function as a method: a PyMC factory with a sampler, or a plain function."""

import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import is_dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm

from misspec.errors import InputError, check_choice, describe
from misspec.inference.arguments import Wants
from misspec.inference.compiler.factory import CompiledFactory, Examples, Match
from misspec.inference.compiler.graph import ModelGraph
from misspec.inference.compiler.rebuilt import Anatomy
from misspec.inference.outcomes import Failure, Outcome
from misspec.inference.problem import Pilot, Problem, Sampler
from misspec.inference.samplers import SAMPLERS
from misspec.studies.estimands import size_of
from misspec.studies.methods.offers import model_offer, refuse_overlapping_terms, try_out
from misspec.studies.methods.plain import as_answers, report
from misspec.studies.methods.protocol import Estimator, Offer, source_digest, summary_line
from misspec.studies.run.batches import Batch, Cell, copied, digest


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

    def _call(self, batch: Batch, position: int) -> Any:
        given = {**batch.cell.scenario.values, **copied(batch.data[position])}
        if "rng" in self._wants.names:
            given.setdefault("rng", np.random.default_rng(batch.seeds[position]))
        return self.function(**self._wants.pick(given))

    def _outputs(self, batch: Batch) -> Iterator[tuple[Any, Mapping[str, Any]]]:
        """The model or the answers, with the data, for each data set that gives any.

        If none does, the error.
        """
        failure: Exception | None = ValueError("the scenario gave no data")
        for position, data in enumerate(batch.data):
            try:
                with warnings.catch_warnings(action="ignore"):
                    output = self._call(batch, position)
                output = output if isinstance(output, pm.Model) else as_answers(output)
            except Exception as error:
                failure = failure and error
            else:
                failure = None
                yield output, data
        if failure:
            yield failure, {}

    def example(self, cell: Cell) -> tuple[Any, Mapping[str, Any]]:
        """The first of the pilot's outputs."""
        return cell.memory.once(("example", id(self.function)), lambda: next(self._outputs(cell.pilot)))

    def _arguments(self, cell: Cell) -> dict[str, Any]:
        """All that an estimand's function may take, but for the data and the draws."""
        return {**cell.scenario.values, **self._wants.defaults, **self._wants.pick(cell.scenario.values)}

    def offer(self, name: str, cell: Cell, wanted: Mapping[str, Any]) -> Offer:
        takes = {
            n for f in (self.function, *self.estimands.values()) for n in Wants(f).pick(cell.scenario.values)
        }
        if len(cell.pilot):
            supplied = {n for data in cell.pilot.data for n in data}
            sources = {
                "the data": supplied,
                "the scenario": cell.scenario.values,
                "for a plain function": ["rng"],
            }
            self._wants.check(f"Method {name!r}", sources)
        for output, data in itertools.chain([self.example(cell)], self._outputs(cell.pilot)):
            if isinstance(output, Exception):
                return Offer(error=describe(output), takes=takes)
            if isinstance(output, pm.Model):
                offer = model_offer(name, output, self.estimands, wanted, self._arguments(cell) | dict(data))
            else:
                offer = Offer(list(output), {n: a.shape[1:] for n, a in output.items() if n in wanted})
            # A data set that lacks a group has a shorter vector, and does not speak for the scenario.
            if all(np.prod(shape) >= size_of(wanted[n]) for n, shape in offer.shapes.items()):
                break
        return replace(offer, takes=takes)

    def require_pointwise(self, name: str, cell: Cell) -> ModelGraph:
        """Refuse a method that is not a model with a log-likelihood term for each observation."""
        problems = [] if isinstance(self.example(cell)[0], dict) else list(self.problems(cell.pilot))
        graph = next((problem.template.graph for problem in problems if isinstance(problem, Problem)), None)
        try:
            if graph is None:
                raise InputError("This needs a PyMC model, not a plain function.")
            refuse_overlapping_terms(graph, *self.example(cell))
        except InputError as error:
            raise InputError(f"Method {name!r}: {error}") from None
        return graph

    def behaviour(self, cell: Cell) -> str:
        output, data = self.example(cell)
        if not isinstance(output, pm.Model):
            return digest([answers for answers, _ in self._outputs(cell.pilot) if isinstance(answers, dict)])
        anatomy, arguments = Anatomy(output), self._arguments(cell) | dict(data)
        derived = (
            try_out("", output, self.estimands, list(self.estimands), arguments) if self.estimands else {}
        )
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
        groups: dict[Match, dict[int, Any]] = {}
        for position, data in enumerate(map(wants.pick, batch.data)):
            try:
                match, values = compiled.match_once(data) if cell.is_real else compiled.match(data, examples)
            except Exception as error:
                yield Failure(np.array([position]), describe(error))
            else:
                groups.setdefault(match, {})[position] = values
        pilot = cell.memory.once(
            ("pilot", id(self.function)),
            lambda: Pilot(lambda: [p for p in self.problems(cell.pilot) if isinstance(p, Problem)]),
        )
        seeds, settings = batch.seeds, self._arguments(cell)
        for (template, labels), group in groups.items():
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
                    dict(labels),
                )

    def fit(self, batch: Batch) -> Iterator[Outcome]:
        example = self.example(batch.cell)[0]
        if isinstance(example, Exception):  # the pilot does not say what kind of function this is
            example = next(self._outputs(batch))[0]
        if not isinstance(example, pm.Model):
            yield from report(lambda position: self._call(batch, position), batch)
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
