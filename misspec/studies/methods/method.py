"""A user's function as a method, before it is known whether it returns a model or answers."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import is_dataclass
from functools import partial
from typing import Any

from misspec.errors import InputError, check_choice
from misspec.inference.arguments import Signature
from misspec.inference.batch import Batch, Context
from misspec.inference.compiler.idioms.returned import is_model
from misspec.inference.compiler.likelihood import Statement
from misspec.inference.isolation import attempt, with_warnings
from misspec.inference.posterior.outcomes import Failure, Outcome
from misspec.inference.problem import Sampler
from misspec.inference.samplers import SAMPLERS
from misspec.studies.methods.answers import Answer
from misspec.studies.methods.bayesian import BayesianMethod
from misspec.studies.methods.describing import Description, summary_line
from misspec.studies.methods.plain import PlainMethod, call
from misspec.studies.methods.protocol import BaseMethod, Estimable, Estimator, MethodLike, UsersMethod


def _names(what: str, given: Any) -> tuple[str, ...]:
    names = [given] if isinstance(given, str) else given
    if not (isinstance(names, Collection) and all(isinstance(name, str) for name in names)):
        raise InputError(f"{what} takes names of observed variables and Potentials, not {given!r}.")
    return tuple(names)


def _statement(likelihood: Any, same_subjects: Any) -> Statement:
    terms = None if likelihood is None else _names("`likelihood`", likelihood)
    if same_subjects is None:
        return Statement(terms)
    if not isinstance(same_subjects, list | tuple):
        raise InputError("`same_subjects` looks like [('times', 'entry')], with names in groups.")
    is_one_group = all(isinstance(name, str) for name in same_subjects)
    groups = [same_subjects] if is_one_group else same_subjects
    return Statement(terms, tuple(_names("`same_subjects`", group) for group in groups))


class Method(BaseMethod):
    """A factory with a chosen `sampler`, and with `estimands` that are functions of its draws.

    An estimand's function takes variables, data and scenario values by name, or one mapping of all the
    variables. Draws are on the first axis: `{"median": lambda rate: np.log(2) / rate}`.

    `likelihood` names the observed variables and Potentials that are not prior, and `same_subjects` groups
    those whose rows are the same subjects. Both are worked out if they are not given.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        sampler: str | Sampler = "auto",
        estimands: Mapping[str, Callable[..., Any]] | None = None,
        *,
        likelihood: str | Sequence[str] | None = None,
        same_subjects: Sequence[Sequence[str]] | None = None,
    ) -> None:
        if is_model(function) or isinstance(function, BaseMethod) or not callable(function):
            kind = type(function).__name__
            raise InputError(f"A method must be a function that takes the data, not a {kind}.")
        if isinstance(sampler, type):
            raise InputError(f"Give a sampler as an object, as in {sampler.__name__}(), or by its name.")
        if isinstance(sampler, str) or not hasattr(sampler, "sample"):
            check_choice("sampler", sampler, SAMPLERS)
        estimands = {} if estimands is None else estimands
        if not (isinstance(estimands, Mapping) and all(map(callable, estimands.values()))):
            raise InputError("Estimands look like {'median': lambda rate: np.log(2) / rate}.")
        self.function = function
        self.sampler = SAMPLERS[sampler] if isinstance(sampler, str) else sampler
        self.estimands = dict(estimands)
        self.stated = _statement(likelihood, same_subjects)

    def __hash__(self) -> int:
        return id(self.function)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Method) and vars(other) == vars(self)

    def describe(self) -> str:
        line = summary_line(self.function)
        if self.sampler == SAMPLERS["auto"]:
            return line
        sampler = repr(self.sampler) if is_dataclass(self.sampler) else type(self.sampler).__name__
        return f"{line} Sampler: {sampler}.".lstrip()

    def descriptions(self, context: Context) -> list[Description]:
        kind = context.choices.get(self)  # finding it here would change what the run has settled
        return kind.descriptions(context) if kind else []

    def _kind_on(self, batch: Batch) -> BayesianMethod | PlainMethod | None:
        """The first data set on which the function returns says what kind it is."""
        signature = Signature(self.function)
        for place, id_ in enumerate(batch.ids.tolist()):
            found = attempt(
                partial(with_warnings, partial(call, self.function, signature, batch, place)), id_
            )
            if isinstance(found, Failure):
                continue
            if not is_model(found[0]):
                return PlainMethod(self.function)
            example = batch.data[place]
            return BayesianMethod(
                self.function, self.sampler, self.estimands, self.stated, batch.context, example
            )
        return None

    def kind(self, context: Context, batch: Batch | None = None) -> BayesianMethod | PlainMethod:
        """The method that the function turns out to be. One that always raises fails as a plain one."""
        found = context.choices.once(self, partial(self._kind_on, context.pilot))
        if found is None and batch is not None:
            found = context.choices[self] = self._kind_on(batch)
        return found or PlainMethod(self.function)

    def bayesian(self, name: str, context: Context) -> BayesianMethod:
        if not isinstance(kind := self.kind(context), BayesianMethod):
            raise InputError(f"Method {name!r}: This needs a PyMC model, not a plain function.")
        return kind

    def fit(self, batch: Batch) -> Iterable[Answer | Outcome]:
        return self.kind(batch.context, batch).fit(batch)

    def estimable(self, name: str, context: Context) -> Estimable:
        if len(context.pilot):
            sources = {
                "the data": {key for data in context.pilot.data for key in data},
                "the scenario": context.settings,
                "for a plain function": ["rng"],
            }
            Signature(self.function).check(f"Method {name!r}", sources)
        kind = self.kind(context)
        found = kind.estimable(name, context)
        has_options = self != Method(self.function)
        if has_options and isinstance(kind, PlainMethod) and not found.error:
            raise InputError(f"Method {name!r} is a plain function, so it takes no sampler or other option.")
        return found

    def takes(self, settings: Collection[str]) -> set[str]:
        functions = self.function, *self.estimands.values()
        return {name for own in functions for name in Signature(own).pick(dict.fromkeys(settings))}

    def behaviour(self, context: Context) -> Any:
        return self.kind(context).behaviour(context)

    def notes(self, context: Context) -> list[str]:
        return self.kind(context).notes(context)


def as_method(method: MethodLike) -> BaseMethod:
    if isinstance(method, BaseMethod):
        return method
    if isinstance(method, Estimator) and not callable(method):
        return UsersMethod(method)
    return Method(method)
