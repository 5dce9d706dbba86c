"""Reading the formats of earlier releases as if they were today's. Their files are not changed."""

import re
from collections.abc import Iterable
from typing import Any

from misspec.studies.run.finished import FinishedBatches

_NO_WORDS = re.compile(r"^(The function \w+|A function)(\. ?|$)")


def _name_and_coords(label: str) -> list[str]:
    name, bracket, rest = label.partition("[")
    return [name, *rest[:-1].split(", ")] if bracket and rest.endswith("]") else [label]


def _has_no_gaps(finished: FinishedBatches, scenario: str, methods: Iterable[str]) -> bool:
    each = [finished.replicates((scenario, method)) for method in methods]
    most = max(own.max(initial=0) for own in each) + 1
    return all(len(own) == most for own in each)


def batch_from_format_1(about: dict[str, Any]) -> dict[str, Any]:
    """Format 1 did not say what made a batch, so nothing vouches for its rows."""
    return about | {"order": 0, "route": 0, "libraries": None, "generator": None, "methods": {}}


def record_from_format_1(record: dict[str, Any], finished: FinishedBatches) -> dict[str, Any]:
    """Format 1 had only the labels of the estimands, and did not say whether its run had finished."""
    parts = [part for own in finished.parts.values() for part in own]
    labels = dict.fromkeys(label for part in parts for label in part.table["estimand"].unique().to_pylist())
    added = {
        "estimands": {label: _name_and_coords(label) for label in labels},
        "complete": all(_has_no_gaps(finished, key, record["methods"]) for key in record["scenarios"]),
        "route": 0,
        "drift": {},
    }
    return {name: value for name, value in record.items() if name != "fingerprints"} | added


def without_placeholders(record: dict[str, Any]) -> dict[str, Any]:
    """Earlier releases described a function that had no docstring as "The function f"."""
    methods = {name: _NO_WORDS.sub("", words) for name, words in record["methods"].items()}
    return record | {"generator": _NO_WORDS.sub("", record["generator"]), "methods": methods}
