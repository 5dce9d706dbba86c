"""Searching for a sample size, by running a study at more and closer sizes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from misspec.analysis.trials.sample_size import TOO_LARGE, TOO_SMALL, sizes_for
from misspec.studies.scenarios import Scenario, label_table

_MOST_ROUNDS = 8
_NEAR = 1.3  # the ratio of two sizes between which a straight line will do


def _sizes_to_add(found: dict[str, Any], tried: np.ndarray, over: str) -> Iterator[float]:
    if found["reason"]:
        yield from {TOO_SMALL: [2 * tried.max()], TOO_LARGE: [tried.min() / 2]}[found["reason"]]
        return
    size = found[over]
    if np.isnan(found["lower"]) or not (size / _NEAR < tried[tried <= size]).any():
        yield min(size, tried.min() if np.isnan(found["lower"]) else size) / 1.15
    if np.isnan(found["upper"]) or not (tried[tried >= size] < size * _NEAR).any():
        yield max(size, tried.max() if np.isnan(found["upper"]) else size) * 1.15


def search(
    rates_in: Callable[[Sequence[Scenario]], pd.DataFrame],
    scenarios: Sequence[Scenario],
    over: str,
    power: float,
    step: int,
) -> pd.DataFrame:
    """`rates_in` runs some scenarios, and gives their rows of `performance`."""
    names = list(scenarios[0].labels)
    others = [name for name in names if name != over]
    labels = label_table([scenario.labels for scenario in scenarios])[others].astype(str)
    known = {scenario.key: scenario for scenario in scenarios}
    rates = rates_in(scenarios)
    for _ in range(_MOST_ROUNDS):
        new: dict[str, Scenario] = {}
        for found in sizes_for(rates, names, over, power).to_dict("records"):
            like = scenarios[int((labels == [str(found[name]) for name in others]).all(axis=1).argmax())]
            tried = np.array(
                [own.values[over] for own in known.values() if _but(own, over) == _but(like, over)]
            )
            for size in _sizes_to_add(found, tried, over):
                value = {over: step * max(round(size / step), 1)}
                scenario = replace(like, values={**like.values, **value}, labels={**like.labels, **value})
                new |= {} if scenario.key in known else {scenario.key: scenario}
        if not new:
            break
        known |= new
        rates = pd.concat([rates, rates_in(list(new.values()))])
    found = sizes_for(rates, names, over, power)
    return found.assign(**{over: step * np.ceil(found[over] / step)})


def _but(scenario: Scenario, name: str) -> dict[str, Any]:
    return {**scenario.labels, name: None}
