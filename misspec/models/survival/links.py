"""The scales on which covariates are added to a parameter."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logit


@dataclass(frozen=True)
class Link:
    moved: Callable[[Any, Any, Callable[[Any], Any]], Any]
    """Of (value, effect, exp): the value once the effect is added on this scale, for tensors or arrays."""
    scaled: Callable[[np.ndarray], np.ndarray]
    """Values on this scale."""


def _with_odds_times(share: Any, ratio: Any) -> Any:
    return share * ratio / (1 - share + share * ratio)


LINKS = {
    "identity": Link(lambda value, effect, exp: value + effect, np.asarray),
    "log": Link(lambda value, effect, exp: value * exp(effect), np.log),
    "logit": Link(lambda value, effect, exp: _with_odds_times(value, exp(effect)), logit),
}
