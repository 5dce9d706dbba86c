"""How answers are summarised and judged, whatever the method."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Real

from misspec.analysis.performance.estimand import Estimand
from misspec.analysis.posterior.sets import INTERVAL_KINDS, IntervalKind
from misspec.definitions.rules import Decisions, Rule, checked_decisions, named_rules, rule_in
from misspec.errors import InputError, check_choice, check_probability

_USUAL_TAIL = 0.025  # what the samplers' usual effort is enough for
_MOST_EFFORT = 512


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def _power_of_two(factor: float) -> int:
    return min(2 ** math.ceil(math.log2(max(factor, 1)) - 1e-9), _MOST_EFFORT)


def effort_for(rules: Iterable[Rule]) -> int:
    """How many times the usual draws some rules need. A fit that is close to one gets more still."""
    return _power_of_two(math.sqrt(_USUAL_TAIL / min((rule.tail for rule in rules), default=1)))


@dataclass(frozen=True)
class Scoring:
    """`nulls` and `decisions` are keyed by estimand: a whole vector's name, or one element's label."""

    level: float = 0.95
    interval: IntervalKind = "hpd"
    nulls: Mapping[str, float] = field(default_factory=dict)
    decisions: Decisions = field(default_factory=dict)
    ranks: bool = False
    method: str = ""
    """Whose own rules apply."""

    def __post_init__(self) -> None:
        check_probability("The level", self.level)
        check_choice("kind of interval", self.interval, INTERVAL_KINDS)
        check_choice("value of ranks", self.ranks, (False, True))
        if not (isinstance(self.nulls, Mapping) and all(map(_is_number, self.nulls.values()))):
            raise InputError("Null values look like {'hazard_ratio': 1}, with one number for each estimand.")
        object.__setattr__(self, "level", float(self.level))
        object.__setattr__(self, "nulls", {name: float(value) for name, value in self.nulls.items()})
        object.__setattr__(self, "decisions", checked_decisions(self.decisions))

    def null_of(self, estimand: Estimand) -> float:
        return self.nulls.get(estimand.label, self.nulls.get(estimand.name, 0.0))

    def rule_of(self, estimand: Estimand) -> Rule | None:
        return rule_in(self.decisions, self.method, estimand.name, estimand.label)

    @property
    def effort(self) -> int:
        """How many times the usual draws every fit needs."""
        for_rules = effort_for(rule for _, _, rule in named_rules(self.decisions))
        return max(_power_of_two(_USUAL_TAIL / ((1 - self.level) / 2)), for_rules)
