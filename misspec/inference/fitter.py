"""Fitting one factory to a batch: compile it, audit what was compiled, and sample."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
import pymc as pm

from misspec.inference.arguments import Signature
from misspec.inference.batch import Batch, Context
from misspec.inference.compiler.backends.program import Data
from misspec.inference.compiler.examples import Examples
from misspec.inference.compiler.factory import CompiledFactory, Match
from misspec.inference.compiler.idioms.precision import in_double_precision
from misspec.inference.compiler.likelihood import Likelihood, Statement
from misspec.inference.compiler.template import Template
from misspec.inference.density import Density
from misspec.inference.estimands import Derived
from misspec.inference.isolation import attempt, isolated
from misspec.inference.posterior.draws import Draws
from misspec.inference.posterior.outcomes import Failure, Outcome
from misspec.inference.posterior.support import looks_improper, may_be_improper
from misspec.inference.problem import Pilot, Problem, Sampler, Source

type _Matched = tuple[list[tuple[Batch, list[Match]]], list[Failure]]
"""The data sets that share each template, and those that have none."""


def _identity(settings: Mapping[str, Any]) -> tuple[Any, ...]:
    """Plain values count as themselves, and any other as the very object."""
    plain = (bool, int, float, str)
    return tuple((n, type(v), v if isinstance(v, plain) else id(v)) for n, v in settings.items())


class Fitter:
    """A factory in one context. `example` is a data set on which it builds."""

    def __init__(
        self,
        factory: Callable[..., pm.Model],
        context: Context,
        example: Mapping[str, Any],
        derived: Derived,
        stated: Statement,
        sampler: Sampler,
    ) -> None:
        self._context = context
        self._signature = signature = Signature(factory)
        supplied = {name for data in context.pilot.data for name in data}
        settings = {n: v for n, v in signature.pick(context.settings).items() if n not in supplied}
        self._sampler = sampler
        will_run = getattr(sampler, "reads_density", True)
        key = id(factory), _identity(settings), context.route, will_run
        self._compiled = context.compiled.once(
            key, lambda: CompiledFactory(factory, settings, context.route, will_run)
        )
        self._examples = Examples(
            [signature.pick(data) for data in context.pilot.data], self._compiled.stated
        )
        likelihood = context.choices.once(
            (key, stated), lambda: Likelihood(self._compiled.build, signature.pick(example), stated)
        )
        known = {**context.settings, **signature.defaults, **signature.pick(context.settings)}
        self.source = Source(factory, self._build, known, derived, likelihood)

    @property
    def notes(self) -> list[str]:
        return self._compiled.notes

    def _build(self, data: Mapping[str, Any]) -> pm.Model:
        return self._compiled.build(self._signature.pick(data))

    def _match_one(self, data: Mapping[str, Any]) -> Match:
        arguments = self._signature.pick(data)
        if self._context.is_lone:
            return self._context.choices.once(self._compiled, partial(self._compiled.match_once, arguments))
        return self._compiled.match(arguments, self._examples)

    def _match(self, batch: Batch) -> _Matched:
        failures = []
        by_data: dict[int, Match] = {}  # a bootstrap fits the same data many times
        groups: dict[Hashable, dict[int, Match]] = defaultdict(dict)
        for place, (id_, data) in enumerate(zip(batch.ids.tolist(), batch.data, strict=True)):
            match = by_data.get(id(data)) or attempt(partial(self._match_one, data), id_)
            if isinstance(match, Failure):
                failures.append(match)
            else:
                by_data[id(data)] = groups[match.template, match.labels, match.gaps][place] = match
        matched = [(batch.take(list(group)), list(group.values())) for group in groups.values()]
        for part, matches in matched:
            arguments = [self._signature.pick(data) for data in part.data]
            self._compiled.audit(matches[0].template, arguments, [match.values for match in matches])
        return matched, failures

    @cached_property
    def _pilot(self) -> Pilot:
        datasets: dict[Template, list[Data]] = defaultdict(list)
        for _, matches in self._match(self._context.pilot)[0]:
            datasets[matches[0].template] += [match.values for match in matches]
        return Pilot([Density(template, own[: template.capacity]) for template, own in datasets.items()])

    def problems(self, batch: Batch) -> Iterator[Problem | Failure]:
        """The batch's data sets, grouped by the compiled model that serves them."""
        return in_double_precision(self._problems(batch))

    def _problems(self, batch: Batch) -> Iterator[Problem | Failure]:
        pilot = self._pilot
        matched, failures = self._match(batch)
        yield from failures
        for group, matches in matched:
            template, labels = matches[0].template, dict(matches[0].labels)
            datasets = [match.values for match in matches]
            if group.weights is not None:
                template = template.weighted(self.source.likelihood.groups(template.graph))
                datasets = [[*data, own] for data, own in zip(datasets, group.weights, strict=True)]
            for first in range(0, len(group), template.capacity):
                chunk = slice(first, first + template.capacity)
                yield Problem(
                    Density(template, datasets[chunk]),
                    group.take(chunk),
                    self.source,
                    pilot,
                    labels,
                    dict(matches[0].gaps),
                )

    def fit(self, batch: Batch) -> Iterator[Outcome]:
        for problem in self.problems(batch):
            if isinstance(problem, Failure):
                yield problem
            else:
                yield from in_double_precision(isolated(partial(_sample, self._sampler), problem))


def _sample(sampler: Sampler, problem: Problem) -> Iterator[Outcome]:
    is_suspect = may_be_improper(problem.density.graph).any()
    for outcome in sampler.sample(problem):
        if is_suspect and isinstance(outcome, Draws) and len(outcome):
            yield outcome.doubted(np.where(looks_improper(outcome), "the posterior looks improper", ""))
        else:
            yield outcome
