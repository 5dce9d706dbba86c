"""Working out which values of a column mean that the event happened."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from misspec.errors import InputError, listing
from misspec.readers.files import plain

_EVENT_WORDS = {
    "dead",
    "died",
    "death",
    "deceased",
    "event",
    "failed",
    "failure",
    "progressed",
    "progression",
    "recurred",
    "recurrence",
    "relapse",
    "relapsed",
    "recurred/progressed",
}
_CENSORED_WORDS = {"alive", "living", "censored", "censor", "no event", "diseasefree", "disease free"}
_YES_NO = {"true": "1", "t": "1", "yes": "1", "y": "1", "false": "0", "f": "0", "no": "0", "n": "0"}
# In a column with such a name, 1 is as often the censored as the event.
_TWO_WAY_NAME = r"censor|cnsr|cens($|[^a-z])|(^|[^a-z])(alive|survived|living)($|[^a-z])"


def code_of(value: object) -> str:
    """A value without its case, stray spaces or a needless ".0"."""
    text = plain(value)
    return re.sub(r"[.,]0*$", "", text) if re.fullmatch(r"-?\d+[.,]0*", text) else text


def _meaning(column: str, codes: set[str]) -> tuple[set[str], str] | None:
    """The codes that are events, with any remark, or None if the column can be read in two ways."""
    words = {code: re.sub(r"^\d+\s*:\s*", "", code) for code in codes}
    if set(words.values()) <= _EVENT_WORDS | _CENSORED_WORDS:
        return {code for code, word in words.items() if word in _EVENT_WORDS}, ""
    if plain(column) == "cnsr" and all(code.isdigit() for code in codes):
        return {"0"}, " (the ADaM standard)"
    if re.search(_TWO_WAY_NAME, plain(re.sub(r"([a-z])([A-Z])", r"\1_\2", column))):
        return None
    if {_YES_NO.get(code, code) for code in codes} <= {"0", "1"}:
        return {code for code in codes if _YES_NO.get(code, code) == "1"}, ""
    return ({"2"}, " (R's convention)") if codes == {"1", "2"} else None


def read_events(column: str, values: pd.Series, event_value: Any) -> tuple[np.ndarray, str]:
    """1 for an event and 0 for censoring, and a sentence on the coding. `values` has no gaps."""
    places, written = pd.factorize(values)
    codes = [code_of(value) for value in written]
    shown = dict(sorted(zip(codes, written, strict=True)))
    if event_value is not None:
        stated = event_value.split(",") if isinstance(event_value, str) else event_value
        found = (
            {code_of(value) for value in (stated if isinstance(stated, Sequence) else [stated])},
            " (as stated)",
        )
        # A code that is absent is a slip, unless the column has one value, as in a trial with no events.
        if (absent := found[0] - set(codes)) and len(shown) > 1:
            raise InputError(
                f"Column {column!r} has no value {listing(sorted(absent))}. Its values are "
                f"{listing(shown.values())}."
            )
    elif (guessed := _meaning(column, set(codes))) is None:
        raise InputError(
            f"Column {column!r} has the values {listing(shown.values(), 8)}, and it is not clear which means "
            "the event. Say so with --event-value (event_value= in Python)."
        )
    else:
        found = guessed
    events, remark = found
    sides = [
        listing(text for code, text in shown.items() if (code in events) == side) for side in (True, False)
    ]
    parts = [
        f"{text} {meaning}"
        for text, meaning in zip(sides, ("is the event", "is censored"), strict=True)
        if text != "none"
    ]
    return np.isin(codes, list(events))[places].astype(
        float
    ), f"In {column!r}, {' and '.join(parts)}{remark}."
