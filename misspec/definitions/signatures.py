"""What a function takes."""

import inspect
from annotationlib import Format
from collections.abc import Callable


def parameters_of(function: Callable[..., object]) -> list[inspect.Parameter]:
    """Its annotations are not evaluated, since they may name what only a type checker has imported."""
    return list(inspect.signature(function, annotation_format=Format.STRING).parameters.values())
