"""Methods made of other methods: picking the best by LOO, and stacking."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from misspec.analysis.posterior.comparison import quick_loo, stacking_weights
from misspec.analysis.posterior.draws import resample
from misspec.analysis.posterior.marginals import Marginals
from misspec.errors import InputError, listing
from misspec.inference.outcomes import Failure, Outcome, Posterior
from misspec.inference.problem import Draws, by_element
from misspec.studies.methods.method import Method, as_estimator
from misspec.studies.methods.protocol import Estimator, Offer
from misspec.studies.run.batches import Batch, Cell

_LOO_DRAWS = 400

type _Candidate = tuple[Draws, int, np.ndarray]
"""A fit, its place in its group, and its leave-one-out log densities."""


def _candidates(method: Method, batch: Batch) -> dict[int, _Candidate]:
    """The method's sound fits, by position in the batch."""
    found = {}
    for draws in method.shared_fit(batch):
        for place in np.flatnonzero(draws.columns["reason"] == "") if isinstance(draws, Draws) else ():
            assert isinstance(draws, Draws)
            points = draws.points[place, resample(draws.weights[place], _LOO_DRAWS)]
            loo = quick_loo(draws.problem.pointwise(points[None], draws.rows[place : place + 1])[0])
            if np.isfinite(loo).all():
                found[int(draws.positions[place])] = draws, int(place), loo
    return found


class _Composite(Estimator):
    def __init__(self, methods: Mapping[str, Estimator | Callable[..., Any]]) -> None:
        members = (
            {name: as_estimator(method) for name, method in methods.items()}
            if isinstance(methods, Mapping)
            else {}
        )
        self.members = {name: method for name, method in members.items() if isinstance(method, Method)}
        if len(self.members) < max(len(members), 2):
            raise InputError("A composite takes a dict of two or more names and their PyMC factories.")
        self.parts = list(self.members.values())

    def offer(self, name: str, cell: Cell, wanted: Mapping[str, Any]) -> Offer:
        offers = [member.offer(f"{name}: {own}", cell, wanted) for own, member in self.members.items()]
        takes = {taken for offer in offers for taken in offer.takes}
        if error := next((offer.error for offer in offers if offer.error), ""):
            return Offer(error=error, takes=takes)
        for own, member in self.members.items():
            member.require_pointwise(f"{name}: {own}", cell)
        shared = [n for n in offers[0].names if all(n in offer.names for offer in offers)]
        return Offer(
            shared,
            {n: shape for n, shape in offers[0].shapes.items() if n in shared},
            offers[0].coords,
            takes,
        )

    def contests(self, batch: Batch) -> Iterator[Failure | dict[str, _Candidate]]:
        """For each data set, the members that fitted it soundly."""
        found = {
            name: batch.shared.once(("loo", m), partial(_candidates, m, batch))
            for name, m in self.members.items()
        }
        for position in range(len(batch)):
            rivals = {name: fits[position] for name, fits in found.items() if position in fits}
            if len({len(loo) for _, _, loo in rivals.values()}) > 1:
                raise InputError(
                    "The models of a composite must have one likelihood term for each of the same "
                    "observations."
                )
            yield rivals or Failure(np.array([position]), "none of its models had a reliable fit")


class _Pick(_Composite):
    def describe(self) -> str:
        return f"Whichever has the best leave-one-out score, of {listing(self.members)}."

    def fit(self, batch: Batch) -> Iterator[Outcome]:
        winners: dict[tuple[str, Draws], list[int]] = {}
        for rivals in self.contests(batch):
            if isinstance(rivals, Failure):
                yield rivals
            else:
                best = max(rivals.items(), key=lambda rival: rival[1][2].sum())
                winners.setdefault((best[0], best[1][0]), []).append(best[1][1])
        for (name, draws), places in winners.items():
            yield draws.take(np.array(places), chosen=name)


class _Mixture(Posterior):
    def __init__(self, parts: Sequence[tuple[Draws, float]], chosen: str) -> None:
        ess = 1 / sum(share**2 / draws.columns["ess"][0] for draws, share in parts)
        super().__init__(parts[0][0].positions, {"sampler": "stacking", "ess": ess, "chosen": chosen})
        self._parts, self.labels = parts, parts[0][0].labels

    def marginals(self, names: Sequence[str]) -> dict[str, Marginals]:
        if any(draws.labels.get(n, own) != own for draws, _ in self._parts for n, own in self.labels.items()):
            raise ValueError("the stacked models order their coordinates differently")
        values = [draws.values(names) for draws, _ in self._parts]
        weights = np.hstack([share * draws.weights for draws, share in self._parts])
        return {
            name: by_element(np.concatenate([v[name] for v in values], axis=1), weights) for name in names
        }


class _Stack(_Composite):
    def describe(self) -> str:
        return f"A mixture of the posteriors of {listing(self.members)}, with leave-one-out stacking weights."

    def fit(self, batch: Batch) -> Iterator[Outcome]:
        for rivals in self.contests(batch):
            if isinstance(rivals, Failure):
                yield rivals
                continue
            shares = stacking_weights(np.array([loo for _, _, loo in rivals.values()]))
            parts = [
                (draws.take(np.array([place])), share)
                for (draws, place, _), share in zip(rivals.values(), shares, strict=True)
                if share
            ]
            yield _Mixture(parts, list(rivals)[shares.argmax()])


def pick_by_loo(methods: Mapping[str, Estimator | Callable[..., Any]]) -> Estimator:
    """A method that reports whichever model predicts best. The column `chosen` says which."""
    return _Pick(methods)


def stack(methods: Mapping[str, Estimator | Callable[..., Any]]) -> Estimator:
    """A method that mixes the models' posteriors with stacking weights. `chosen` names the heaviest."""
    return _Stack(methods)
