"""Sparing Bambi's build of a PyMC model, which costs twice as much as reading its formula.

A build does little but place arrays in a graph. The pilot shows which array goes where, and that is used for
any later model that is the same in all else. The others are built, as are those that an audit takes.
"""

import sys
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from misspec.inference.compiler.rebuilt import ModelParts

type Readings = Mapping[Hashable, Any]
type _Entries = Iterator[tuple[tuple[Any, ...], Any]]

_ROWS = ("rows",)


def _prior(path: tuple[Any, ...], prior: Any) -> _Entries:
    if not isinstance(prior, sys.modules["bambi"].Prior):
        yield path, prior
        return
    yield (*path, prior.name, prior.noncentered), prior.dist
    for name, value in prior.args.items():
        yield from _prior((*path, name), value)


def _term(path: tuple[Any, ...], term: Any) -> _Entries:
    yield from _prior((*path, term.alias), term.prior)
    yield from (((*path, "levels", dim), levels) for dim, levels in term.coords.items())


def _predictor(name: str, component: Any, is_centred: bool) -> _Entries:
    yield (name, component.alias), None
    if intercept := component.intercept_term:
        yield from _term((name, intercept.name), intercept)
    for term in component.common_terms.values():
        yield from _term((name, term.name), term)
    if component.common_terms:
        design = np.column_stack([term.data for term in component.common_terms.values()])
        if intercept and is_centred:
            yield (name, "means"), design.mean(0)
            design = design - design.mean(0)
        yield (name, "design"), design
    for term in component.offset_terms.values():
        yield (name, term.name), term.data.squeeze()
    for term in component.group_specific_terms.values():
        yield from _term((name, term.name, *term.hyperprior_alias.items()), term)
        yield (name, term.name, "group"), term.group_index
        yield (name, term.name, "predictor"), term.predictor


def _response(term: Any) -> _Entries:
    yield _ROWS, term.shape[0]
    yield (term.name, term.alias, "levels"), term.levels
    data = np.squeeze(term.data)
    yield from (((term.name, "column", place), column) for place, column in enumerate(np.atleast_2d(data.T)))


def _readings(spec: Any) -> Readings | None:
    """All that Bambi's build reads of a model, or None if it may be more than can be listed."""
    family, predictors = spec.family, spec.conditional_parameters
    has_users_code = spec.potentials or not type(family).__module__.startswith("bambi.")
    if spec.built or has_users_code or any(component.hsgp_terms for component in predictors.values()):
        return None
    form = spec.formula.main, *spec.formula.additionals, repr(spec.noncentered)
    found: dict[Hashable, Any] = {(*form, type(family), family.likelihood.name): family.likelihood.dist}
    found |= {(name, link.name): getattr(link, "linkinv_backend", None) for name, link in family.link.items()}
    found.update(_response(spec.response_term))
    for name, component in spec.marginal_parameters.items():
        found.update(_prior((name, component.alias), component.prior))
    for name, component in predictors.items():
        found.update(_predictor(name, component, spec.center_predictors))
    return found


def _are_equal(firsts: Sequence[Any], seconds: Sequence[Any]) -> bool:
    return all(map(np.array_equal, firsts, seconds, strict=False))


@dataclass
class Shortcut:
    """`sources` has, for each slot that varies, the readings that it has always been equal to."""

    example: ModelParts
    paths: list[Hashable]
    fixed: Readings
    sources: Mapping[int, Sequence[Hashable]]

    @classmethod
    def learn(cls, pilot: Sequence[tuple[Any, ModelParts]]) -> Shortcut | None:
        """None unless whatever varies in the models is what varies in their graphs, and nothing else."""
        read = [(own, parts) for spec, parts in pilot if (own := _readings(spec))]
        forms = [(tuple(own), parts.structure, parts.labels) for own, parts in read]
        if not forms:
            return None
        ((commonest, _),) = Counter(forms).most_common(1)
        readings, built = zip(
            *(pair for pair, form in zip(read, forms, strict=True) if form == commonest), strict=True
        )
        series = {path: [own[path] for own in readings] for path in readings[0]}
        fixed = {path: own[0] for path, own in series.items() if _are_equal(own, own[1:])}
        varying = [path for path in series if path not in fixed]
        sources = {
            slot: [path for path in varying if _are_equal(values, series[path])]
            for slot, values in enumerate(zip(*(parts.data for parts in built), strict=True))
            if not _are_equal(values, values[1:])
        }
        is_placed = {_ROWS}.union(*sources.values()).issuperset(varying) and all(sources.values())
        lengths = [(rows,) if _ROWS in varying else built[0].lengths for rows in series[_ROWS]]
        if not is_placed or lengths != [parts.lengths for parts in built]:
            return None
        return cls(built[0], list(series), fixed, sources)

    def parts(self, spec: Any) -> ModelParts | None:
        """What a build would give, or None if that is in any doubt."""
        readings = _readings(spec)
        if not readings or list(readings) != self.paths:
            return None
        if not _are_equal(list(self.fixed.values()), [readings[path] for path in self.fixed]):
            return None
        lengths = self.example.lengths if _ROWS in self.fixed else (readings[_ROWS],)
        data = list(self.example.data)
        for slot, paths in self.sources.items():
            data[slot] = np.array(readings[paths[0]], data[slot].dtype)
            if not all(np.array_equal(data[slot], readings[path]) for path in paths):
                return None
        return self.example.with_data(data, lengths)
