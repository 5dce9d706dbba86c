"""A PyMC factory with its sampler, as a method."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pymc as pm

from misspec.errors import InputError, describe, listing
from misspec.inference.arguments import Signature
from misspec.inference.batch import Batch, Context
from misspec.inference.compiler.graph import ModelGraph, random_deterministics, variable_names
from misspec.inference.compiler.idioms.precision import double_precision
from misspec.inference.compiler.likelihood import Statement
from misspec.inference.compiler.rebuilt import ModelParts
from misspec.inference.estimands import Derived, DrawsByName, derive, takes_all_draws
from misspec.inference.fitter import Fitter
from misspec.inference.isolation import attempt
from misspec.inference.posterior.outcomes import Failure, Outcome
from misspec.inference.problem import Problem, Sampler
from misspec.models.math.numeric import evaluate
from misspec.studies.methods.describing import Description, of_function, of_model, summary_line
from misspec.studies.methods.protocol import BaseMethod, Estimable

_TRIAL_DRAWS = 7


class BayesianMethod(BaseMethod):
    """A factory in one context. `example` is a data set on which it builds."""

    def __init__(
        self,
        factory: Callable[..., pm.Model],
        sampler: Sampler,
        derived: Derived,
        stated: Statement,
        context: Context,
        example: Mapping[str, Any],
    ) -> None:
        self._example = example
        self._fitter = Fitter(factory, context, example, derived, stated, sampler)
        self._source = self._fitter.source

    def describe(self) -> str:
        return summary_line(self._source.factory)

    @double_precision()
    def descriptions(self, context: Context) -> list[Description]:
        found = of_function(self._source.factory)
        with suppress(Exception):  # a graph that has no notation still has its source
            found |= of_model(self._source.build, self._example, context)
        return [found]

    def fit(self, batch: Batch) -> Iterator[Outcome]:
        return self._fitter.fit(batch)

    def problems(self, batch: Batch) -> list[Problem]:
        """The batch's data sets that have a model, grouped by the compiled form that serves them."""
        return [problem for problem in self._fitter.problems(batch) if isinstance(problem, Problem)]

    def notes(self, context: Context) -> list[str]:
        return self._fitter.notes

    @double_precision()
    def behaviour(self, context: Context) -> Any:
        model = self._source.build(self._example)
        parts = ModelParts(model)
        return parts.outline(), parts.data

    def require_pointwise(self, name: str) -> ModelGraph:
        """Refuse a model that lacks a clear log-likelihood term for each subject."""
        graph = ModelGraph(self._source.build(self._example))
        try:
            self._source.likelihood.groups(graph)
        except InputError as error:
            raise InputError(f"Method {name!r}: {error}") from None
        return graph

    @double_precision()
    def estimable(self, name: str, context: Context) -> Estimable:
        found = None
        for id_, data in zip(context.pilot.ids.tolist(), context.pilot.data, strict=True):
            model = attempt(partial(self._source.build, data), id_)
            if isinstance(model, Failure):
                found = found or Estimable(error=model.reason, traceback=model.traceback)
                continue
            self._refuse_draws(name, model, context.shapes)
            self._check(name, model, data)
            try:
                found = self._estimable_in(name, model, data, context.shapes)
            except InputError as error:  # which may be this data set's alone
                found = found or Estimable(error=str(error))
            if not found.error and found.covers(context.shapes):
                break
        return found or Estimable(error="the scenario gave no data")

    def _refuse_draws(self, method: str, model: pm.Model, wanted: Collection[str]) -> None:
        """One draw at each of a sampler's points, which may be few and weighted, is no posterior."""
        derived = self._source.derived
        taken = {name for function in derived.values() for name in Signature(function).names}
        for name in (variable.name for variable in random_deterministics(model)):
            if name in taken or (name in wanted and name not in derived):
                raise InputError(
                    f"Method {method!r} cannot score {name!r}, a Deterministic with a random draw in it. "
                    f"Make the draw a variable of the model, as in `pm.Normal({name!r}, mu, sigma)`."
                )

    def _check(self, method: str, model: pm.Model, data: Mapping[str, Any]) -> None:
        if not model.free_RVs:
            raise InputError(f"The model of method {method!r} has no free parameters.")
        self._source.likelihood.check_names(model)
        variables, others = variable_names(model), [*self._source.settings, *data]
        for name, function in self._source.derived.items():
            signature = Signature(function)
            if takes_all_draws(signature, [*variables, *others]):
                signature = Signature(function, skip=1)
            sources = {"the model": variables, "the data and scenario": others}
            signature.check(f"Estimand {name!r} of method {method!r}", sources)

    def _estimable_in(
        self, method: str, model: pm.Model, data: Mapping[str, Any], wanted: Mapping[str, Any]
    ) -> Estimable:
        derived = self._source.derived
        names = list(dict.fromkeys([*variable_names(model), *derived]))
        shapes: dict[str, Any] = {
            n: (None,) if n in derived else model[n].type.shape for n in names if n in wanted
        }
        if unknown := [name for name, shape in shapes.items() if None in shape]:
            shapes |= self._shapes_by_trial(method, model, data, unknown)
        dims = {name: model.named_vars_to_dims.get(name, ()) for name in shapes if name not in derived}
        return Estimable(names, shapes, {name: list(map(model.coords.get, dims[name])) for name in dims})

    def _shapes_by_trial(
        self, method: str, model: pm.Model, data: Mapping[str, Any], names: Sequence[str]
    ) -> dict[str, tuple[int, ...]]:
        """The shapes of some variables and estimands, from a few points beside the initial one."""
        graph, derived = ModelGraph(model), self._source.derived
        points = evaluate([graph.start])[0] + np.linspace(0.1, 0.2, _TRIAL_DRAWS)[:, None]

        def fetch(name: str) -> np.ndarray:
            return evaluate(graph.variables([name]), {graph.point: points}, each_row=True)[0]

        draws = DrawsByName(variable_names(model), fetch)
        values = {name: draws[name] for name in names if name not in derived}
        for name in derived.keys() & names:
            who = f"Estimand {name!r} of method {method!r}"
            try:
                values[name] = derive(
                    derived[name], Signature(derived[name]), draws, self._source.settings, data
                )
            except Exception as error:
                raise InputError(
                    f"{who} raised {describe(error)}. The model has {listing(draws)}."
                ) from error
            if values[name].shape[:1] != (_TRIAL_DRAWS,):
                raise InputError(f"{who} must give a value for each draw, on its first axis.")
        return {name: value.shape[1:] for name, value in values.items()}
