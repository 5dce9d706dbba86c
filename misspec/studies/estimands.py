"""Matching true values to what a method estimates: by name, and within a vector by label."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from misspec.analysis.performance.estimand import Estimand
from misspec.analysis.wording import label
from misspec.errors import listing


def labels_of(value: Any) -> tuple[str, ...]:
    """The labels of a dict, or of a Series that has an index of its own."""
    is_labelled = isinstance(value, pd.Series) and not isinstance(value.index, pd.RangeIndex)
    return tuple(map(label, value.keys())) if is_labelled or isinstance(value, Mapping) else ()


def true_array(value: Any) -> np.ndarray:
    """Raises a TypeError or a ValueError unless the value is numbers."""
    return np.asarray(list(value.values()) if isinstance(value, Mapping) else value, dtype=float)


@dataclass(frozen=True)
class Target:
    """A true value as one method sees it. `keys` are the labels by which a labelled truth is read."""

    name: str
    shape: tuple[int, ...]
    elements: tuple[Estimand, ...]
    keys: tuple[str, ...] = ()
    decides: bool = True
    """Whether the method gives more than a point, so that a rule can apply."""
    arms: tuple[Estimand, ...] = ()
    """If the method chooses one of a vector's elements, those. `elements` is then the chosen one alone."""

    def of_the_chosen(self) -> Target:
        return replace(self, elements=(Estimand(self.name, ("chosen",)),), arms=self.elements)

    def place_of_arm(self, arm: Any) -> int:
        """Text is a label, and a whole number a position."""
        labels = [", ".join(element.coords) for element in self.arms]
        if isinstance(arm, str) and arm in labels:
            return labels.index(arm)
        if isinstance(arm, Integral) and 0 <= int(arm) < len(labels):
            return int(arm)
        raise ValueError(
            f"the chosen arm {arm!r} is no position in {self.name!r}, nor one of {listing(labels)}"
        )

    def read(self, truth: Any) -> np.ndarray:
        """One replicate's true values, flat. A label that it lacks gives NaN."""
        values = true_array(truth).ravel()
        if self.keys and (own := labels_of(truth)):
            by_label = dict(zip(own, values, strict=False))
            return np.array([by_label.get(key, np.nan) for key in self.keys])
        if len(values) != len(self.arms or self.elements):
            raise ValueError("it changed its shape between replicates")
        return values

    def places(self, labels: Sequence[str]) -> np.ndarray:
        """Where a method's elements belong, if they have these labels."""
        if self.arms or not (self.keys and labels):
            return np.arange(len(self.elements))
        if sorted(labels) != sorted(self.keys):
            raise ValueError(f"{self.name!r} is labelled {listing(labels)} in place of {listing(self.keys)}")
        return np.array([self.keys.index(text) for text in labels])
