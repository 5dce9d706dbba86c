"""Decision rules, and the designs that apply them look by look."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any

import numpy as np

from misspec.errors import InputError, check_probability


@dataclass(frozen=True, kw_only=True)
class Rule:
    """Declare success when P(estimand > above), or P(estimand < below), exceeds `probability`.

    With both bounds, the estimand must lie between them, as in a test of equivalence. The posterior mean must
    also be beyond any `mean_above` or `mean_below`.
    """

    above: float | None = None
    below: float | None = None
    probability: float = 0.975
    mean_above: float | None = None
    mean_below: float | None = None

    def __post_init__(self) -> None:
        check_probability("A rule's probability", self.probability)
        if self.above is None and self.below is None:
            raise InputError("A rule needs `above`, `below` or both.")
        for name, value in asdict(self).items():
            if value is None:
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

    @property
    def tail(self) -> float:
        return min(self.probability, 1 - self.probability)

    @property
    def reads_mean(self) -> bool:
        return self.mean_above is not None or self.mean_below is not None

    def allows_mean(self, mean: Any) -> np.ndarray:
        allowed = np.ones(np.shape(mean), bool)
        if self.mean_above is not None:
            allowed &= np.asarray(mean) > self.mean_above
        if self.mean_below is not None:
            allowed &= np.asarray(mean) < self.mean_below
        return allowed

    def is_false_of(self, truth: Any) -> np.ndarray:
        """Whether a success would be an error. A truth that is on a bound, but for rounding, is null."""
        is_inside = (np.asarray(truth) > self.floor) & (np.asarray(truth) < self.ceiling)
        is_on_a_bound = np.isclose(truth, self.floor, 1e-9, 1e-12) | np.isclose(
            truth, self.ceiling, 1e-9, 1e-12
        )
        return ~np.isnan(truth) & (~is_inside | is_on_a_bound)

    def record(self) -> dict[str, float | None]:
        return {
            name: value for name, value in asdict(self).items() if value is not None or "mean" not in name
        }

    def describe(self, estimand: str) -> str:
        floor = "" if self.above is None else f"{self.above:g} < "
        claim = (
            f"{estimand} > {self.above:g}" if self.below is None else f"{floor}{estimand} < {self.below:g}"
        )
        means = {"above": self.mean_above, "below": self.mean_below}
        more = "".join(f" and a mean {side} {value:g}" for side, value in means.items() if value is not None)
        return f"P({claim}) > {self.probability:g}{more}"


type Decisions = Mapping[str, Rule | Mapping[str, Rule]]
"""Rules by a vector's name or an element's label or, under a method's name, that method's own."""


def checked_decisions(decisions: Any) -> dict[str, Rule | Mapping[str, Rule]]:
    def are_rules(given: Any) -> bool:
        return isinstance(given, Mapping) and all(isinstance(rule, Rule) for rule in given.values())

    if not (
        isinstance(decisions, Mapping)
        and all(isinstance(v, Rule) or are_rules(v) for v in decisions.values())
    ):
        raise InputError(
            "Decisions look like {'effect': misspec.Rule(above=0, probability=0.975)}. Such a dict under a "
            "method's name is for that method alone."
        )
    return {name: own if isinstance(own, Rule) else dict(own) for name, own in decisions.items()}


def named_rules(decisions: Decisions) -> list[tuple[str, str, Rule]]:
    """Each as (method, estimand, rule). The method is "" for all."""
    return [
        ("", name, rule) if isinstance(own, Rule) else (name, estimand, rule)
        for name, own in decisions.items()
        for estimand, rule in ({name: own} if isinstance(own, Rule) else own).items()
    ]


def rule_in(decisions: Decisions, method: str, name: str, label: str) -> Rule | None:
    """A method's own goes before the study's, and an element's before its vector's."""
    own = decisions.get(method)
    found = (
        rules.get(key)
        for rules in (own if isinstance(own, Mapping) else {}, decisions)
        for key in (label, name)
    )
    return next((rule for rule in found if isinstance(rule, Rule)), None)


def decisions_record(decisions: Decisions) -> dict[str, Any]:
    return {
        name: own.record() if isinstance(own, Rule) else decisions_record(own)
        for name, own in decisions.items()
    }


def decisions_from(record: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: Rule(**own) if isinstance(own.get("probability"), float) else decisions_from(own)
        for name, own in record.items()
    }


type Conditions = tuple[tuple[str, Rule], ...]
"""Rules, each with its estimand, that must all be met. None at all are never met."""


@dataclass(frozen=True)
class Design:
    """What stops a trial at each look."""

    success: tuple[Conditions, ...]
    futility: tuple[Conditions, ...]

    @property
    def leading(self) -> tuple[str, Rule]:
        """The first rule of the last look that can succeed, which says what a false success is."""
        return next(conditions for conditions in reversed(self.success) if conditions)[0]

    @property
    def tail_shares(self) -> np.ndarray:
        """For each look, 1 - probability of its first rule for success, over that of the leading one."""
        tails = [1 - conditions[0][1].probability if conditions else np.nan for conditions in self.success]
        return np.array(tails) / (1 - self.leading[1].probability)

    def record(self) -> dict[str, Any]:
        return {
            kind: [[[name, rule.record()] for name, rule in conditions] for conditions in looks]
            for kind, looks in vars(self).items()
        }

    @classmethod
    def of(cls, record: Mapping[str, Sequence[Any]]) -> Design:
        def read(kind: str) -> tuple[Conditions, ...]:
            return tuple(tuple((name, Rule(**rule)) for name, rule in look) for look in record[kind])

        return cls(read("success"), read("futility"))

    def describe(self) -> str:
        sentences = []
        for kind, looks in vars(self).items():
            numbers: dict[Conditions, list[str]] = {}
            for number, conditions in enumerate(looks, 1):
                numbers.setdefault(conditions, []).append(str(number))
            parts = [
                " and ".join(rule.describe(name) for name, rule in conditions)
                + (f" at look {', '.join(own)}" if len(numbers) > 1 else "")
                for conditions, own in numbers.items()
                if conditions
            ]
            sentences += [f"It stops for {kind} if {'; '.join(parts)}."] if parts else []
        return " ".join(sentences)
