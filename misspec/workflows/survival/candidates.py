"""The models of an analysis: each family with its arms together, and with each arm apart."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from misspec.errors import check_choice
from misspec.inference.problem import Sampler
from misspec.models import Curves, Family, SurvivalModel, get_family
from misspec.models.survival.adjustments import Averaged, Changed, Waned, WithMortality
from misspec.models.survival.curves import RowLaw
from misspec.models.survival.likelihood import registry_counts
from misspec.models.survival.model import REGISTRY_TERM, TRIAL_TERM, coefficient_names
from misspec.studies.methods.method import Method
from misspec.workflows.survival.plan import Plan
from misspec.workflows.survival.projection import Projection, Rows

type Values = Mapping[str, np.ndarray]
"""A model's parameters and coefficients, with draws on their first axis."""

BY_ARM = " by arm"


def counts_of(arguments: Mapping[str, np.ndarray]) -> np.ndarray:
    """How many people each term of the likelihood stands for: the trial's terms, then the registry's."""
    trial = arguments.get("case_weights", np.ones(len(arguments["time"])))
    return (
        np.concatenate([trial, registry_counts(arguments["external"])]) if "external" in arguments else trial
    )


@dataclass(frozen=True, eq=False)
class Candidate:
    """One model. Its parts are fitted alone: the whole trial or, if it `is_apart`, each arm."""

    name: str
    family_name: str
    model: SurvivalModel
    is_apart: bool
    plan: Plan

    @property
    def parts(self) -> Sequence[int | None]:
        return range(len(self.plan.data.arm_rows)) if self.is_apart else [None]

    @cached_property
    def variables(self) -> list[str]:
        """Those that its curves depend on."""
        coefficients = (
            ["beta", *(f"beta_{name}" for name in self.model.reached)] if self.model.covariates else []
        )
        return [*self.model.family.parameters, *coefficients]

    def method(
        self,
        part: int | None,
        estimands: Mapping[str, Callable[..., Any]] | None = None,
        sampler: str | Sampler | None = None,
    ) -> Method:
        registry = self.plan.registry
        has_registry = registry and part in (None, registry.arm)
        terms = [TRIAL_TERM, REGISTRY_TERM] if has_registry else [TRIAL_TERM]
        return Method(
            self.model,
            self.plan.sampler if sampler is None else sampler,
            estimands,
            likelihood=terms,
            same_subjects=[],
        )

    def in_trial_order(self, by_part: Sequence[np.ndarray], arm: np.ndarray) -> np.ndarray:
        """The parts' terms in the order of a joint model's, given each subject's arm."""
        if not self.is_apart:
            return by_part[0]
        sizes = np.bincount(arm)
        trial = np.empty(len(arm))
        trial[np.argsort(arm, kind="stable")] = np.concatenate(
            [own[:n] for own, n in zip(by_part, sizes, strict=True)]
        )
        return np.concatenate([trial, *(own[n:] for own, n in zip(by_part, sizes, strict=True))])

    def _curves(self, values: Sequence[Values], rows: Rows, shape: tuple[int, ...]) -> Curves:
        family = self.model.family
        count = len(values[0][family.parameters[0]])
        parameters = {name: np.full((count, len(rows.arm)), np.nan) for name in family.parameters}
        for part, own in zip(self.parts, values, strict=True):
            chosen: Any = slice(None) if part is None else rows.arm == part
            x = rows.x[chosen] if rows.x is not None and self.model.covariates else None
            at_rows = self.model.curves(own, x if x is None or part is None else x[:, self.plan.within_arms])
            for name, found in at_rows.parameters.items():
                parameters[name][:, chosen] = found[:, None] if x is None else found
        return Curves(family, **{name: own.reshape(count, *shape) for name, own in parameters.items()})

    def law(self, values: Sequence[Values], projection: Projection) -> RowLaw:
        """Survival at [draw, row], from each part's draws. The effect that wanes is on the excess hazard."""
        shape = projection.rows.arm.shape if projection.shares is None else projection.shares.shape
        law: RowLaw = self._curves(values, projection.rows, shape)
        if projection.wane and projection.controls:
            law = Waned(law, self._curves(values, projection.controls, shape), *projection.wane)
        if projection.change:
            law = Changed(law, *projection.change)
        if projection.mortality:
            law = WithMortality(law, projection.mortality)
        return law if projection.shares is None else Averaged(law, projection.shares)


def _named(families: Sequence[str | Family]) -> dict[str, Family]:
    """Different families with one name, such as `piecewise(2)` and `piecewise(4)`, are numbered."""
    distinct = list(dict.fromkeys(map(get_family, families)))
    totals, seen = Counter(family.name for family in distinct), Counter[str]()
    found = {}
    for family in distinct:
        seen[family.name] += 1
        found[f"{family.name} #{seen[family.name]}" if totals[family.name] > 1 else family.name] = family
    return found


def _own(given: Mapping[str, Any], family: Family, offered: Sequence[str], known: set[str]) -> dict[str, Any]:
    """A setting named `shape` is for every family that has one, and `weibull.shape` for that family alone."""
    keys = {key: name for name in offered for key in (name, f"{family.name}.{name}")}  # the narrower one wins
    known.update(keys)
    return {name: given[key] for key, name in keys.items() if key in given}


def candidates_of(plan: Plan, others: Sequence[str] = ()) -> list[Candidate]:
    """The joint models, then those by arm. `others` are further families, if their names are free."""
    families = _named(plan.families)
    taken = {family.name for family in families.values()}
    families |= _named([name for name in others if name not in taken])
    names = plan.data.covariates.names if plan.data.covariates else []
    ways = [(False, names)] * plan.fits_jointly + [
        (True, [names[i] for i in plan.within_arms])
    ] * plan.fits_apart
    found, with_priors, with_links = [], set[str](), set[str]()
    for is_apart, covariates in ways:
        for name, family in families.items():
            priors = _own(plan.priors, family, [*family.priors, *coefficient_names(family)], with_priors)
            reached = _own(plan.ancillary, family, list(family.links), with_links)
            ancillary = {n: own and [c for c in own if c in covariates] for n, own in reached.items()}
            model = SurvivalModel(
                family, priors, median=False, covariates=covariates or None, ancillary=ancillary
            )
            suffix = BY_ARM if is_apart and plan.fits_jointly else ""
            found.append(Candidate(name + suffix, name, model, is_apart, plan))
    for name in plan.priors:
        check_choice("parameter", name, sorted(with_priors))
    for name in plan.ancillary:
        check_choice("ancillary parameter", name, sorted(with_links))
    return found
