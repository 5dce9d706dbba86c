"""What a study records of its generator and models, so that a report needs none of their code."""

import functools
import inspect
import textwrap
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from misspec.errors import counted, listing
from misspec.inference.arguments import Signature, is_library, unwrapped
from misspec.inference.batch import Context
from misspec.studies.methods.notation import notation

type Description = dict[str, Any]
"""Plain JSON, which is stored in a study's record."""

_LONGEST_SOURCE = 200  # lines
_MOST_LINES = 40  # of one role in a model


def _paragraphs(function: Any) -> list[str]:
    """What a function says about itself: its `description`, or its docstring."""
    function = unwrapped(function)
    text = getattr(function, "description", None)
    text = text if isinstance(text, str) else inspect.getdoc(function) or ""
    return [" ".join(paragraph.split()) for paragraph in text.split("\n\n")]


def summary_line(function: Any) -> str:
    """The first of those paragraphs, as a sentence. It may be empty."""
    text = _paragraphs(function)[0]
    return text if not text or text.endswith((".", "?", "!")) else f"{text}."


def _source(function: Any) -> str:
    """That of a function, or of a class of the user's own. It is empty where Python kept none."""
    with suppress(OSError, TypeError, SyntaxError):
        if not inspect.isroutine(function):
            function = type(function)
            if is_library(inspect.getfile(function)):
                return ""
        lines = textwrap.dedent(inspect.getsource(function)).splitlines()
        return "\n".join(lines[:_LONGEST_SOURCE] + ["..."] * (len(lines) > _LONGEST_SOURCE))
    return ""


def _size(value: Any) -> str:
    if isinstance(value, pd.DataFrame):
        return f"a table of {counted(len(value), 'row')}, with {listing(value.columns, 12)}"
    if isinstance(value, np.ndarray | pd.Series) and value.ndim:
        return counted(value.size, "value") if value.ndim == 1 else " × ".join(map(str, value.shape))
    if isinstance(value, list | tuple):
        return counted(len(value), "item")
    return "one value" if np.isscalar(value) or isinstance(value, np.ndarray) else type(value).__name__


def of_function(function: Any) -> Description:
    """Its name and source, and any plain values that `functools.partial` has fixed."""
    fixed = function.keywords if isinstance(function, functools.partial) else {}
    function = unwrapped(function)
    return {
        "name": str(getattr(function, "__name__", "")).replace("<lambda>", ""),
        "source": _source(function),
        "fixed": [
            f"{name} = {value:.4g}" if isinstance(value, float) else f"{name} = {value}"
            for name, value in fixed.items()
            if isinstance(value, int | float | str)
        ],
    }


def of_generator(generate: Callable[..., Any], context: Context) -> Description:
    """With the scenario values that it takes, and the sizes of what it gave in the pilot's first data set."""
    return of_function(generate) | {
        "words": " ".join(_paragraphs(generate)),
        "takes": list(Signature(generate, skip=1).pick(context.settings)),
        "data": {str(name): _size(value) for name, value in context.pilot.data[0].items()},
    }


def _has_long_numbers(line: str) -> bool:
    """Whether a prior may have been set from the data. People choose numbers with few figures."""
    words = "".join(character if character.isdigit() or character == "." else " " for character in line)
    return any(len(word.replace(".", "").strip("0")) > 2 for word in words.split())


def of_model(
    build: Callable[[Mapping[str, Any]], pm.Model], example: Mapping[str, Any], context: Context
) -> Description:
    """A model's lines on one data set, and the variables whose priors are different on another."""
    lines = notation(build(example), example, context.shapes)
    suspects = list(filter(_has_long_numbers, lines.get("Priors", ())))
    others = [data for data in context.pilot.data[:2] if data is not example]
    from_data = []
    if suspects and others:
        with suppress(Exception):  # the model need not build on every data set
            again = notation(build(others[0]), others[0], ())["Priors"]
            from_data = [line.partition(" ~ ")[0] for line in suspects if line not in again]
    shown = {
        role: own[:_MOST_LINES] + [f"and {len(own) - _MOST_LINES:,} more"] * (len(own) > _MOST_LINES)
        for role, own in lines.items()
    }
    return {"model": shown, "set_from_data": from_data}
