"""What comes of fitting some data sets: their answers, or the reason why there are none."""

import copy
import traceback
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from misspec.analysis.posterior.marginals import Marginals
from misspec.errors import check_choice, check_probability, describe
from misspec.inference.batch import Index

_DEEPEST_FRAMES = 12


@dataclass
class Failure:
    """Data sets that could not be fitted."""

    ids: np.ndarray
    reason: str
    traceback: str = ""

    @classmethod
    def of(cls, error: BaseException, ids: Any) -> Failure:
        frames = traceback.extract_tb(error.__traceback__)[-_DEEPEST_FRAMES:]
        lines = [f"{frame.filename}, line {frame.lineno}, in {frame.name}" for frame in frames]
        message = f"{type(error).__name__}: {error}"[:2000]
        return cls(np.atleast_1d(ids), describe(error), "\n".join([*lines, message]))


def _column(value: Any, length: int) -> np.ndarray:
    is_text = np.asarray(value).dtype.kind in "UO"
    return np.broadcast_to(np.asarray(value, dtype=object if is_text else float), length)


class Fits(ABC):
    """Answers for the data sets `ids`.

    `columns` go into the table of estimates: `sampler`, `ess`, any output of the method's own, and a
    `reason`, which marks a fit as unreliable unless it is empty.
    """

    refinable = False
    """Whether more effort would make the answers more precise."""

    def __init__(self, ids: np.ndarray, columns: Mapping[str, Any]) -> None:
        self.ids = ids
        self.labels: Mapping[str, Sequence[str]] = {}  # of vectors whose order may be their own
        self.arms: Mapping[str, np.ndarray] = {}  # for a vector, the one element that each answer is about
        self.columns = {name: _column(value, len(ids)) for name, value in {"reason": "", **columns}.items()}

    def __len__(self) -> int:
        return len(self.ids)

    @property
    @abstractmethod
    def names(self) -> Sequence[str]:
        """What has been estimated."""

    @abstractmethod
    def marginals(self, names: Sequence[str]) -> dict[str, Marginals]:
        """For each estimand, one distribution for each data set and element, data set by data set."""

    @abstractmethod
    def _keep(self, places: np.ndarray) -> None:
        """Cut a copy's own arrays down to some of its data sets."""

    def outputs(self, estimands: Collection[str]) -> dict[str, np.ndarray]:
        """Whatever the method gave of its own accord, beside these estimands."""
        return {}

    def as_draws(self) -> Fits:
        """The same answers as draws of one model, if they can be had."""
        return self

    def take(self, index: Index) -> Self:
        """Some of the data sets, by a mask or by their places."""
        places = np.arange(len(self))[index]
        part = copy.copy(self)
        part.ids = self.ids[places]
        part.columns = {name: values[places] for name, values in self.columns.items()}
        part.arms = {name: arms[places] for name, arms in self.arms.items()}
        part._keep(places)
        return part

    def each(self) -> Iterator[Self]:
        return (self.take([place]) for place in range(len(self)))

    def with_outputs(self, **outputs: Any) -> Self:
        """The same fits with more columns, each one value or one for each data set."""
        twin = copy.copy(self)
        twin.columns = self.columns | {name: _column(value, len(self)) for name, value in outputs.items()}
        return twin

    def doubted(self, reason: Any) -> Self:
        """The same fits, unreliable wherever `reason` is not empty. An earlier reason stands."""
        earlier = self.columns["reason"]
        return self.with_outputs(reason=np.where(earlier == "", reason, earlier))

    def summary(self, name: str, level: float = 0.95) -> pd.DataFrame:
        """An estimand's mean, median, SD and HPD limits by id. A vector has a row for each element."""
        check_choice("estimand", name, self.names)
        check_probability("The level", level)
        found = self.marginals([name])[name].summary(level, "hpd")
        width = len(found.mean) // len(self)
        numbers = {"mean": found.mean, "median": found.median, "sd": found.sd}
        limits = {"lower": found.sets.lower, "upper": found.sets.upper}
        columns = {column: np.repeat(values, width) for column, values in self.columns.items()}
        return pd.DataFrame(numbers | limits | columns, pd.Index(np.repeat(self.ids, width), name="id"))


type Outcome = Fits | Failure
