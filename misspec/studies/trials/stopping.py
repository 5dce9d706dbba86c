"""Whether the fits at one look meet a design's rules for stopping."""

import itertools
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from misspec.analysis.performance.estimand import Estimand
from misspec.analysis.wording import label
from misspec.definitions.rules import Conditions, Design, Rule
from misspec.errors import check_choice
from misspec.inference.posterior.outcomes import Fits
from misspec.studies.methods.protocol import Estimable
from misspec.studies.scoring import effort_for
from misspec.studies.verdicts import Verdicts, verdicts_of

_FAR_OUT = 0.04


@dataclass
class Judged:
    """`leading` is the probability in the first rule for success, or 0 if another rule fails."""

    fits: Fits
    success: np.ndarray
    futility: np.ndarray
    leading: np.ndarray
    is_close: np.ndarray
    is_far_out: np.ndarray
    """Whether a probability is in a rule's own tail, where the usual draws are too few to judge it."""

    @classmethod
    def of(cls, fits: Fits, design: Design, look: int, known: Estimable, level: float) -> Judged:
        judge = _Judge(fits, known, level)
        success, leading = judge.meets(design.success[look])
        return cls(
            fits, success, judge.meets(design.futility[look])[0], leading, judge.is_close, judge.is_far_out
        )

    def take(self, kept: np.ndarray) -> Judged:
        arrays = self.success, self.futility, self.leading, self.is_close, self.is_far_out
        return self if kept.all() else Judged(self.fits.take(kept), *(own[kept] for own in arrays))


class _Judge:
    """Applies conditions to one group of fits."""

    def __init__(self, fits: Fits, known: Estimable, level: float) -> None:
        self._fits, self._known, self._level = fits, known, level
        self._marginals = cache(lambda name: fits.marginals([name])[name])
        self._summary = cache(lambda name: self._marginals(name).summary(level, "equal-tailed"))
        self.is_close, self.is_far_out = np.zeros((2, len(fits)), bool)

    def _elements(self, name: str) -> list[str]:
        shape = () if name in self._fits.arms else self._known.shapes.get(name)
        if shape is None:
            width = len(self._summary(name).mean) // len(self._fits)
            shape = (width,) if width > 1 else ()
        coords = itertools.chain(self._known.coords.get(name, ()), itertools.repeat(None))
        axes = [list(map(label, own or range(length))) for length, own in zip(shape, coords, strict=False)]
        if shape and self._fits.labels.get(name):
            axes = [list(self._fits.labels[name])]
        return [Estimand(name, own).label for own in itertools.product(*axes)]

    def _verdicts(self, key: str, rule: Rule) -> Verdicts:
        """For a vector's name, all its elements. Otherwise for the element with that label."""
        name = key if key in self._fits.names else key.partition("[")[0]
        check_choice("estimand in a rule for stopping", name, self._fits.names)
        elements = self._elements(name)
        check_choice("estimand in a rule for stopping", key, [name, *elements])
        own = [rule if key in (name, element) else None for element in elements]
        found = verdicts_of(self._fits, self._marginals(name), own, partial(self._summary, name), self._level)
        ruled = [place for place, one in enumerate(own) if one]
        if np.isnan(found.decision[:, ruled]).all() and not np.isnan(self._summary(name).mean).all():
            raise ValueError(f"a rule for stopping needs more than a point estimate of {name!r}")
        self.is_close |= found.is_close
        if self._fits.refinable and effort_for([rule]) > 1:
            tails = np.abs(round(rule.probability) - found.probability[:, ruled])
            self.is_far_out |= (tails < _FAR_OUT).any(axis=1)
        return Verdicts(found.probability[:, ruled], found.decision[:, ruled], found.is_close)

    def meets(self, conditions: Conditions) -> tuple[np.ndarray, np.ndarray]:
        """Whether each fit meets them all, and its probability in the first if only that could fail."""
        if not conditions:
            return np.zeros(len(self._fits), bool), np.zeros(len(self._fits))
        first, *others = itertools.starmap(self._verdicts, conditions)
        name, rule = conditions[0]
        if rule.reads_mean:
            others.append(self._verdicts(name, replace(rule, probability=1e-12)))
        is_open = np.all(
            [np.ones(len(self._fits)), *((own.decision == 1).all(axis=1) for own in others)], axis=0
        )
        return is_open & (first.decision == 1).all(axis=1), is_open * first.probability.min(axis=1)
