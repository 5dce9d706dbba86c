"""How answers are summarised and judged, whatever the method."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from misspec.analysis.posterior.sets import INTERVAL_KINDS, IntervalKind
from misspec.errors import InputError, check_choice, check_probability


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

    def describe(self, estimand: str) -> str:
        if self.below is None:
            return f"P({estimand} > {self.above:g}) > {self.probability:g}"
        floor = "" if self.above is None else f"{self.above:g} < "
        return f"P({floor}{estimand} < {self.below:g}) > {self.probability:g}"


@dataclass(frozen=True)
class Design:
    """`nulls` and `decisions` are keyed by estimand: a whole vector's name, or one element's."""

    level: float = 0.95
    interval: IntervalKind = "hpd"
    nulls: Mapping[str, float] = field(default_factory=dict)
    decisions: Mapping[str, Rule] = field(default_factory=dict)
    ranks: bool = False

    def __post_init__(self) -> None:
        check_probability("The level", self.level)
        check_choice("kind of interval", self.interval, INTERVAL_KINDS)
        if not all(isinstance(rule, Rule) for rule in self.decisions.values()):
            raise InputError("Decisions look like {'effect': misspec.Rule(above=0, probability=0.975)}.")
