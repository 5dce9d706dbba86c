"""A plain function as a method, such as a Cox fit."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from misspec.errors import describe
from misspec.inference.arguments import Signature, copied, lent
from misspec.inference.batch import Batch, Context
from misspec.inference.isolation import attempt, with_warnings
from misspec.inference.posterior.outcomes import Failure, Fits
from misspec.studies.methods.answers import Answer
from misspec.studies.methods.describing import Description, of_function, summary_line
from misspec.studies.methods.protocol import BaseMethod

# These are about the code, and say nothing against an answer.
_HARMLESS = (DeprecationWarning, PendingDeprecationWarning, FutureWarning, ImportWarning, ResourceWarning)


def call(function: Callable[..., Any], signature: Signature, batch: Batch, place: int) -> Any:
    """A user's function on its own copy of one data set."""
    given = lent(signature.pick(batch.settings)) | copied(signature.pick(batch.data[place]))
    if "rng" in signature.names:
        given.setdefault("rng", np.random.default_rng(batch.seeds[place]))
    return function(**given)


class PlainMethod(BaseMethod):
    def __init__(self, function: Callable[..., Mapping[str, Any]]) -> None:
        self.function = function
        self._signature = Signature(function)

    def describe(self) -> str:
        return summary_line(self.function)

    def descriptions(self, context: Context) -> list[Description]:
        return [of_function(self.function)]

    def _answer(self, batch: Batch, place: int) -> Answer:
        values, caught = with_warnings(partial(call, self.function, self._signature, batch, place))
        doubts = [f"it warned {describe(one)}" for one in caught if not isinstance(one, _HARMLESS)]
        warning = "\n".join(dict.fromkeys(map(describe, caught)))
        return Answer(int(batch.ids[place]), values, doubts[0] if doubts else "", warning)

    def fit(self, batch: Batch) -> Iterator[Answer | Failure]:
        for place, id_ in enumerate(batch.ids.tolist()):
            yield attempt(partial(self._answer, batch, place), id_)

    def behaviour(self, context: Context) -> Any:
        fitted = [found for found in self.outcomes(context.pilot.take(slice(1))) if isinstance(found, Fits)]
        # Outputs are left out, since one such as a running time differs on every call.
        marginals = [own for fits in fitted for own in fits.marginals(list(context.shapes)).values()]
        summaries = [own.summary(context.level, "equal-tailed") for own in marginals]
        return [(own.mean, own.sd, own.sets.lower, own.sets.upper) for own in summaries]
