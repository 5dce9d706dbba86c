"""What a factory may return, and the plain PyMC model that each stands for."""

from collections.abc import Callable
from typing import Any

import pymc as pm

from misspec.inference.compiler.idioms.bambi_models import from_bambi, is_bambi, with_its_bambi_model
from misspec.inference.compiler.idioms.named_dims import has_named_dims, lowered
from misspec.inference.compiler.idioms.precision import double_precision


def is_model(returned: Any) -> bool:
    return isinstance(returned, pm.Model) or is_bambi(returned)


@double_precision()
def stated_by(call: Callable[[], Any]) -> Any:
    """The model of PyMC's or of Bambi's that one call of a factory states."""
    returned = with_its_bambi_model(call)
    if not is_model(returned):
        raise TypeError(f"the factory returned {type(returned).__name__}, not a PyMC model")
    return returned


@double_precision()
def as_plain_model(stated: Any) -> pm.Model:
    if is_bambi(stated):
        return from_bambi(stated)
    return lowered(stated) if has_named_dims(stated) else stated
