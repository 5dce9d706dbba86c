"""Estimands that the user states as functions of the draws."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from misspec.inference.arguments import Signature, copied, lent

type Derived = Mapping[str, Callable[..., Any]]


class DrawsByName(Mapping[str, np.ndarray]):
    """One data set's draws by variable, computed when first asked for. Each is the asker's own copy."""

    def __init__(self, names: Sequence[str], fetch: Callable[[str], np.ndarray]) -> None:
        self._names = names
        self._fetch = fetch

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self:
            raise KeyError(f"{name} (the model's variables are {', '.join(self._names)})")
        return self._fetch(name).copy()

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def takes_all_draws(signature: Signature, known: Iterable[str]) -> bool:
    """Whether an estimand's first argument, as in `lambda draws: ...`, stands for all the variables."""
    return bool(signature.names) and signature.names[0] not in {*known, *signature.defaults}


def derive(
    function: Callable[..., Any],
    signature: Signature,
    draws: DrawsByName,
    settings: Mapping[str, Any],
    data: Mapping[str, Any],
) -> np.ndarray:
    """Call an estimand's function. It sees one data set at a time, so that it cannot mix replicates."""
    given = lent(signature.pick(settings)) | copied(signature.pick(data))
    given |= {name: draws[name] for name in signature.names if name in draws}
    if takes_all_draws(signature, given):
        given[signature.names[0]] = draws
    with np.errstate(all="ignore"):
        return np.array(function(**given))
