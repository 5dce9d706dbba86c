"""How answers are summarised and judged, whatever the method."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real

from misspec.analysis.performance.estimand import Estimand
from misspec.analysis.posterior.sets import INTERVAL_KINDS, IntervalKind
from misspec.errors import InputError, check_choice, check_probability

_USUAL_TAIL = 0.025  # what the samplers' usual effort is enough for
_MOST_EFFORT = 512


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def _power_of_two(factor: float) -> int:
    return min(2 ** math.ceil(math.log2(max(factor, 1)) - 1e-9), _MOST_EFFORT)


@dataclass(frozen=True, kw_only=True)
class Rule:
    """Declare success when P(estimand > above), or P(estimand < below), exceeds `probability`.

    With both bounds, the estimand must lie between them, as in a test of equivalence.
    """

    above: float | None = None
    below: float | None = None
    probability: float = 0.975

    def __post_init__(self) -> None:
        check_probability("A rule's probability", self.probability)
        if self.above is None and self.below is None:
            raise InputError("A rule needs `above`, `below` or both.")
        for name in ("above", "below", "probability"):
            if (value := getattr(self, name)) is None:
                continue
            if not isinstance(value, Real) or math.isnan(value):
                raise InputError(
                    f"A rule's `{name}` is one number, not {value!r}. For a vector, give each element a rule "
                    "under its own label, such as 'p[0]'."
                )
            object.__setattr__(self, name, float(value))
        if not self.floor < self.ceiling:
            raise InputError(f"Nothing is above {self.floor:g} and below {self.ceiling:g}.")

    @property
    def floor(self) -> float:
        return -math.inf if self.above is None else self.above

    @property
    def ceiling(self) -> float:
        return math.inf if self.below is None else self.below

    def describe(self, estimand: str) -> str:
        if self.below is None:
            return f"P({estimand} > {self.above:g}) > {self.probability:g}"
        floor = "" if self.above is None else f"{self.above:g} < "
        return f"P({floor}{estimand} < {self.below:g}) > {self.probability:g}"


@dataclass(frozen=True)
class Scoring:
    """`nulls` and `decisions` are keyed by estimand: a whole vector's name, or one element's label."""

    level: float = 0.95
    interval: IntervalKind = "hpd"
    nulls: Mapping[str, float] = field(default_factory=dict)
    decisions: Mapping[str, Rule] = field(default_factory=dict)
    ranks: bool = False

    def __post_init__(self) -> None:
        check_probability("The level", self.level)
        check_choice("kind of interval", self.interval, INTERVAL_KINDS)
        check_choice("value of ranks", self.ranks, (False, True))
        if not (isinstance(self.nulls, Mapping) and all(map(_is_number, self.nulls.values()))):
            raise InputError("Null values look like {'hazard_ratio': 1}, with one number for each estimand.")
        is_dict = isinstance(self.decisions, Mapping)
        if not (is_dict and all(isinstance(rule, Rule) for rule in self.decisions.values())):
            raise InputError("Decisions look like {'effect': misspec.Rule(above=0, probability=0.975)}.")
        object.__setattr__(self, "level", float(self.level))
        object.__setattr__(self, "nulls", {name: float(value) for name, value in self.nulls.items()})
        object.__setattr__(self, "decisions", dict(self.decisions))

    def null_of(self, estimand: Estimand) -> float:
        return self.nulls.get(estimand.label, self.nulls.get(estimand.name, 0.0))

    def rule_of(self, estimand: Estimand) -> Rule | None:
        return self.decisions.get(estimand.label, self.decisions.get(estimand.name))

    @property
    def effort(self) -> int:
        """How many times the usual draws every fit needs. One that is close to a rule gets more still."""
        tails = [min(rule.probability, 1 - rule.probability) for rule in self.decisions.values()]
        for_rules = math.sqrt(_USUAL_TAIL / min(tails, default=1))
        return _power_of_two(max(_USUAL_TAIL / ((1 - self.level) / 2), for_rules))
