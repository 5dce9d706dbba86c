"""Matching true values to what each method can estimate, and refusing a study that is plainly wrong."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from misspec.analysis.performance.estimand import Estimand
from misspec.analysis.tables import label
from misspec.errors import InputError, listing
from misspec.studies.methods.protocol import Estimator, Offer
from misspec.studies.run.batches import Cell, digest
from misspec.studies.scoring import Design


@dataclass(frozen=True)
class Target:
    """A true value as one method sees it. `keys` are the labels by which a labelled truth is read."""

    name: str
    shape: tuple[int, ...]
    elements: tuple[Estimand, ...]
    keys: tuple[str, ...] = ()

    @property
    def labels(self) -> list[str]:
        return [element.label for element in self.elements]

    def read(self, truth: Any) -> np.ndarray:
        """One replicate's true values, flat. A label that it lacks gives NaN."""
        values = _true_array(truth).ravel()
        if self.keys and (own := labels_of(truth)):
            by_label = dict(zip(own, values, strict=False))
            return np.array([by_label.get(key, np.nan) for key in self.keys])
        return values

    def places(self, labels: Sequence[str]) -> np.ndarray:
        """Where a method's elements belong, if they have these labels."""
        if not (self.keys and labels):
            return np.arange(len(self.labels))
        if sorted(labels) != sorted(self.keys):
            raise ValueError(f"{self.name!r} is labelled {listing(labels)} in place of {listing(self.keys)}")
        return np.array([self.keys.index(text) for text in labels])


def _true_array(value: Any) -> np.ndarray:
    return np.asarray(list(value.values()) if isinstance(value, Mapping) else value, dtype=float)


def size_of(truth: Any) -> int:
    return len(truth) if isinstance(truth, Mapping) else int(np.size(truth))


def labels_of(value: Any) -> tuple[str, ...]:
    """The labels of a dict, or of a Series that has an index of its own."""
    is_labelled = isinstance(value, pd.Series) and not isinstance(value.index, pd.RangeIndex)
    return tuple(map(label, value.keys())) if is_labelled or isinstance(value, Mapping) else ()


def _estimand(method: str, name: str, truth: Any, offer: Offer, others: Collection[Offer]) -> Target:
    try:
        shape = _true_array(truth).shape
    except (TypeError, ValueError):
        raise InputError(f"The true value {name!r} must be a number or an array of numbers.") from None
    offered = tuple(offer.shapes.get(name, shape))
    if shape != offered and np.prod(shape) * np.prod(offered) != 1:
        raise InputError(
            f"The true value {name!r} has shape {shape}, but in method {method!r} it has {offered}."
        )
    own, axes = list(labels_of(truth)), []
    for axis, length in enumerate(shape):
        # A method without coordinates takes another's, so that their rows pair up.
        known = [
            c[axis]
            for o in (offer, *others)
            if len(c := o.coords.get(name, ())) > axis and c[axis] is not None
        ]
        axes.append([label(value) for value in (known[0] if known else own) or range(length)])
    if own and len(shape) == 1 and own != axes[0]:
        if sorted(own) != sorted(axes[0]):
            raise InputError(
                f"The true value {name!r} is labelled {listing(own)}, but the model has {listing(axes[0])}."
            )
        axes[0] = axes[0] if offer.coords.get(name) else own
    elements = tuple(Estimand(name, coords) for coords in itertools.product(*axes))
    return Target(name, shape, elements, tuple(axes[0]) if own and len(shape) == 1 else ())


class Inspection:
    """Looks at each scenario's pilot in turn, then gives each method's estimands in each scenario."""

    def __init__(self, methods: Mapping[str, Estimator], design: Design) -> None:
        self._methods, self._design = methods, design
        self._layouts: dict[tuple[str, str], list[Target]] = {}
        self._errors: dict[str, str] = {}
        self._offered: dict[str, dict[str, None]] = {name: {} for name in methods}
        self._truths: dict[str, None] = {}
        self.taken: set[str] = set()

    def look_at(self, cell: Cell) -> None:
        pilot = cell.pilot
        if not len(pilot):
            self._errors[""] = next(iter(pilot.dropped.values()))
        elif (again := cell.batch(pilot.replicates[:1]).data) and digest(again[0]) != digest(pilot.data[0]):
            raise InputError(
                "The generator gave different data from the same seed. Draw every random number from its "
                "`rng` argument, not from `np.random`."
            )
        truths: dict[str, Any] = {}
        for values in pilot.truths:
            truths = truths | {name: value for name, value in values.items() if name not in truths}
        self._truths |= dict.fromkeys(truths)
        offers = {name: method.offer(name, cell, truths) for name, method in self._methods.items()}
        for name, offer in offers.items():
            self.taken.update(offer.takes)
            self._offered[name] |= dict.fromkeys(offer.names)
            if offer.error:
                self._errors[name] = offer.error
            self._layouts[cell.scenario.key, name] = [
                _estimand(name, n, truth, offer, offers.values())
                for n, truth in truths.items()
                if n in offer.shapes
            ]

    def layouts(self) -> dict[tuple[str, str], Sequence[Target]]:
        if not self._truths:
            raise InputError(
                f"No replicate gave data with true values: {self._errors.get('', 'the dict is empty')}."
            )
        for name, offered in self._offered.items():
            if not offered:
                raise InputError(f"Method {name!r} failed on every data set tried: {self._errors.get(name)}")
        variables = "; ".join(f"{name}: {listing(offered, 40)}" for name, offered in self._offered.items())
        if orphans := [
            n for n in self._truths if not any(n in offered for offered in self._offered.values())
        ]:
            raise InputError(
                f"The true value {listing(map(repr, orphans))} matches no variable of any method. They have "
                f"{variables}."
            )
        typical = {name: layout for (_, name), layout in self._layouts.items() if layout}
        if idle := [name for name in self._methods if name not in typical]:
            raise InputError(
                f"Method {idle[0]!r} estimates none of the true values ({listing(self._truths)}). "
                f"It has {listing(self._offered[idle[0]], 40)}."
            )
        names = {
            text: None for layout in self._layouts.values() for e in layout for text in (e.name, *e.labels)
        }
        if unknown := [name for name in (*self._design.nulls, *self._design.decisions) if name not in names]:
            raise InputError(
                f"A null value or decision is set for {unknown[0]!r}. The estimands are {listing(names, 40)}."
            )
        # A scenario in which nothing could be built still gets its rows, so that its failures are counted.
        return {(key, name): layout or typical[name] for (key, name), layout in self._layouts.items()}
