"""What a report is made of, as plain data."""

import platform
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from importlib.metadata import version
from typing import Any

from misspec.analysis.tables import Table


@dataclass
class Picture:
    """A figure that is drawn only if a report is written."""

    name: str
    caption: str
    draw: Callable[[], Any]


def plot(name: str, /, *arguments: Any, **options: Any) -> Callable[[], Any]:
    """A call to a function of `plots`, put off so that matplotlib loads only when a figure is wanted."""
    return lambda: getattr(import_module("misspec.analysis.plots"), name)(*arguments, **options)


@dataclass
class Code:
    """Source code or notation, which is folded away unless it `is_open`."""

    title: str
    text: str
    is_open: bool = False


@dataclass
class Section:
    """`findings` open the report, and the report's first picture goes beside them.

    `text` and `facts` stay in the section, whose `parts` are sections inside it.
    """

    title: str
    findings: Sequence[str] = ()
    text: Sequence[str] = ()
    facts: Mapping[str, str] = field(default_factory=dict)
    tables: Sequence[Table] = ()
    pictures: Sequence[Picture] = ()
    code: Sequence[Code] = ()
    parts: Sequence[Section] = ()


@dataclass
class Report:
    title: str
    sections: Sequence[Section]
    provenance: Mapping[str, str]
    subtitle: str = ""
    warnings: Sequence[str] = ()
    """What must be known before the findings are believed."""

    @property
    def findings(self) -> list[str]:
        """The first is the one that the report leads with."""
        return [line for section in self.sections for line in section.findings]


def versions() -> dict[str, str]:
    libraries = ("misspec", "pymc", "pytensor", "arviz", "jax", "nutpie", "numpy", "scipy", "pandas")
    return {"python": platform.python_version()} | {name: version(name) for name in libraries}


def provenance(seed: int | None, used: Mapping[str, str] | None = None) -> dict[str, str]:
    listed = ", ".join(f"{name} {number}" for name, number in (used or versions()).items())
    return {
        "Seed": "none: the same input always gives the same result" if seed is None else str(seed),
        "Versions": listed,
    }
