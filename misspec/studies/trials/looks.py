"""What an interim look sees of a trial."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from misspec.errors import InputError, listing
from misspec.inference.arguments import Signature, lent

type Data = dict[str, Any]
type Cut = Callable[..., Mapping[str, Any]]

_OF_SURVIVAL = ("enrolled", "time", "event")


def _lengths(data: Mapping[str, Any]) -> dict[str, int]:
    kinds = (np.ndarray, pd.Series, pd.DataFrame, pd.Categorical, list)
    return {
        name: len(own)
        for name, own in data.items()
        if isinstance(own, kinds) and getattr(own, "shape", None) != ()
    }


def row_count(data: Mapping[str, Any]) -> int:
    return max(_lengths(data).values(), default=0)


def _rows(data: Data, kept: slice | np.ndarray) -> Data:
    """The same rows of all that has one for each subject."""
    count = row_count(data)

    def of(value: Any) -> Any:
        return (
            [value[i] for i in np.arange(count)[kept]]
            if isinstance(value, list)
            else getattr(value, "iloc", value)[kept]
        )

    return data | {name: of(data[name]) for name, length in _lengths(data).items() if length == count}


def _first_rows(data: Data, look: float) -> Data:
    return _rows(data, slice(int(look)))


def _survival_holder(data: Data) -> Any:
    """The data themselves, or the DataFrame among them, that has the columns of a survival trial."""
    frames = [own for own in data.values() if isinstance(own, pd.DataFrame)]
    for holder in (data, *frames):
        if all(name in holder for name in _OF_SURVIVAL):
            return holder
    raise InputError(
        "A look by calendar time or by events needs the data `enrolled`, each subject's date of entry, with "
        f"`time` and `event` from then on. The data have {listing(data)}."
    )


def _at_date(data: Data, date: float) -> Data:
    """Those enrolled by then, censored then."""
    holder = _survival_holder(data)
    enrolled, time, event = (np.asarray(holder[name]) for name in _OF_SURVIVAL)
    is_over = enrolled + time <= date
    holder["time"], holder["event"] = np.where(is_over, time, date - enrolled), event * is_over
    ended = min(date, (enrolled + time).max())
    return _rows(data, enrolled < date) | {"duration": float(ended), "events": float(holder["event"].sum())}


def _at_events(data: Data, look: float) -> Data:
    """At the date of that event or, if there are fewer, at the end of the trial."""
    holder = _survival_holder(data)
    enrolled, time, event = (np.asarray(holder[name]) for name in _OF_SURVIVAL)
    dates = np.sort((enrolled + time)[event > 0])
    return _at_date(data, dates[int(look) - 1] if len(dates) >= look else np.inf)


CUTS: dict[str, Callable[[Data, float], Data]] = {
    "rows": _first_rows,
    "calendar": _at_date,
    "events": _at_events,
}
UNITS = {"rows": "subjects", "calendar": "units of calendar time", "events": "events"}


def check_rows(data: Mapping[str, Any], looks: list[float]) -> None:
    """Refuse data of which it is not clear what the first rows are."""
    lengths, count = _lengths(data), row_count(data)
    remedy = "Have the generator give a row for each subject in order of enrolment, or give `cut`."
    if count < looks[-1]:
        raise InputError(f"The last look is at {looks[-1]:g} rows, and the trial has {count}. {remedy}")
    if others := [name for name, length in lengths.items() if looks[0] <= length < count]:
        raise InputError(f"The trial has {count} rows, but {others[0]!r} has {lengths[others[0]]}. {remedy}")


@dataclass(eq=False)
class Look:
    """Turns a trial's data into what is seen at one look."""

    at: float
    cut: str | Cut
    settings: Mapping[str, Any]

    def __call__(self, data: Data) -> Data:
        if isinstance(self.cut, str):
            return CUTS[self.cut](data, self.at)
        seen = self.cut(**Signature(self.cut).pick({**lent(self.settings), **data, "look": self.at}))
        if not isinstance(seen, Mapping):
            raise TypeError(
                f"`cut` must return a dict of the data that a look sees, not {type(seen).__name__}"
            )
        return data | dict(seen) | {"sample_size": seen.get("sample_size", row_count(seen) or self.at)}

    def outputs(self, whole: Mapping[str, Any], seen: Mapping[str, Any]) -> dict[str, float]:
        """The sample size, and any other number that the cut has added."""
        added = {name: own for name, own in seen.items() if name not in whole and np.ndim(own) == 0}
        size = row_count(seen) if isinstance(self.cut, str) else seen["sample_size"]
        return added | {"sample_size": size}
