"""Methods made of other methods: picking the best by LOO, and stacking."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from misspec.analysis.posterior.comparison import quick_loo, stacking_weights
from misspec.analysis.posterior.draws import WeightedDraws
from misspec.analysis.posterior.marginals import Marginals
from misspec.analysis.posterior.weights import resample
from misspec.errors import InputError, listing
from misspec.inference.batch import Batch, Context
from misspec.inference.cache import Cache
from misspec.inference.posterior.draws import Draws
from misspec.inference.posterior.outcomes import Failure, Fits, Outcome
from misspec.inference.posterior.sample import thinning
from misspec.inference.posterior.support import bounds
from misspec.studies.methods.fitting import fit_many
from misspec.studies.methods.method import Method, as_method
from misspec.studies.methods.protocol import BaseMethod, Estimable, Estimator, MethodLike

_LOO_DRAWS = 400
SHARED_BATCH = 64
"""The most data sets whose fits are held at once."""


@dataclass
class Rival:
    """One model's fit to one data set, with each subject's leave-one-out log density."""

    draws: Draws
    loo: np.ndarray

    @classmethod
    def of(cls, draws: Draws) -> Rival | None:
        """None if the fit cannot be trusted, and so has no say."""
        if draws.columns["reason"][0]:
            return None
        data = draws.problem.batch.data[draws.rows[0]]
        subjects = max([1, *(value.shape[0] for value in data.values() if getattr(value, "ndim", 0))])
        chosen = resample(draws.weights[0], _LOO_DRAWS)[thinning(_LOO_DRAWS, subjects)]
        points = draws.points[:, chosen]
        loo = quick_loo(draws.problem.pointwise(points, draws.rows)[0])
        return cls(draws, loo) if np.isfinite(loo).all() else None


def _rivals_by_id(method: Method, batch: Batch) -> dict[int, Rival]:
    fitted = [one for fits in fit_many(method, batch) if isinstance(fits, Draws) for one in fits.each()]
    return {int(draws.ids[0]): rival for draws in fitted if (rival := Rival.of(draws))}


class _Composite(BaseMethod):
    def __init__(self, methods: Mapping[str, MethodLike]) -> None:
        given = (
            {n: as_method(method) for n, method in methods.items()} if isinstance(methods, Mapping) else {}
        )
        self.members = {name: method for name, method in given.items() if isinstance(method, Method)}
        if len(self.members) < max(len(given), 2):
            raise InputError("A composite takes a dict of two or more names and their PyMC factories.")
        self.parts = list(self.members.values())

    def estimable(self, name: str, context: Context) -> Estimable:
        each = [member.estimable(f"{name}: {own}", context) for own, member in self.members.items()]
        if failed := [one for one in each if one.error]:
            return failed[0]
        for own, member in self.members.items():
            member.bayesian(f"{name}: {own}", context).require_pointwise(f"{name}: {own}")
        shared = [n for n in each[0].names if all(n in one.names for one in each)]
        return replace(each[0], names=shared, shapes={n: s for n, s in each[0].shapes.items() if n in shared})

    @abstractmethod
    def combine(self, rivals: Mapping[str, Rival]) -> Fits:
        """One data set's answer, from the members that fitted it soundly."""

    def fit(self, batch: Batch) -> Iterator[Outcome]:
        if len(batch) > SHARED_BATCH:
            for first in range(0, len(batch), SHARED_BATCH):
                yield from self.fit(batch.take(slice(first, first + SHARED_BATCH)))
            return
        cache = Cache() if batch.shared_fits is None else batch.shared_fits
        found = {n: cache.once(("loo", m), partial(_rivals_by_id, m, batch)) for n, m in self.members.items()}
        for id_ in batch.ids.tolist():
            rivals = {name: own[id_] for name, own in found.items() if id_ in own}
            if not rivals:
                yield Failure(np.array([id_]), "none of its models had a reliable fit")
            elif len({len(rival.loo) for rival in rivals.values()}) > 1:
                yield Failure(
                    np.array([id_]), "its models must have one term for each of the same observations"
                )
            else:
                yield self.combine(rivals)


class _Pick(_Composite):
    def describe(self) -> str:
        return f"Whichever has the best leave-one-out score, of {listing(self.members)}."

    def combine(self, rivals: Mapping[str, Rival]) -> Fits:
        best = max(rivals, key=lambda name: rivals[name].loo.sum())
        return rivals[best].draws.with_outputs(chosen=best)


class _Mixture(Fits):
    """One data set's posteriors under several models, each with its share."""

    def __init__(self, parts: Sequence[tuple[Draws, float]], chosen: str) -> None:
        first = parts[0][0]
        ess = 1 / sum(share**2 / draws.columns.get("ess", [np.nan])[0] for draws, share in parts)
        super().__init__(first.ids, {"sampler": "stacking", "ess": ess, "chosen": chosen})
        self._parts = parts
        self.labels = first.labels
        self.refinable = all(draws.refinable for draws, _ in parts)

    def _keep(self, places: np.ndarray) -> None:
        return

    @property
    def names(self) -> list[str]:
        return [name for name in self._parts[0][0].names if all(name in d.names for d, _ in self._parts)]

    def marginals(self, names: Sequence[str]) -> dict[str, Marginals]:
        if any(draws.labels.get(n, own) != own for draws, _ in self._parts for n, own in self.labels.items()):
            raise ValueError("the stacked models order their coordinates differently")
        values = [draws.values(names) for draws, _ in self._parts]
        weights = np.hstack([share * draws.weights for draws, share in self._parts])
        joined = {name: np.concatenate([own[name] for own in values], axis=1) for name in names}
        return {n: WeightedDraws.by_element(joined[n], weights, partial(self._bounds, n)) for n in names}

    def _bounds(
        self, name: str, places: np.ndarray, elements: np.ndarray, is_outer: np.ndarray
    ) -> np.ndarray:
        """Those of whichever model has the most weight among the outer draws."""
        ends = np.cumsum([draws.weights.shape[1] for draws, _ in self._parts])
        masks = np.split(is_outer, ends[:-1], axis=1)
        pairs = list(zip(self._parts, masks, strict=True))
        found = np.array([bounds(draws, name, places, elements, mask) for (draws, _), mask in pairs])
        weights = np.array([share * mask @ draws.weights[0] for (draws, share), mask in pairs])
        return found[weights.argmax(axis=0), np.arange(len(places))]


class _Stack(_Composite):
    def describe(self) -> str:
        return f"A mixture of the posteriors of {listing(self.members)}, with leave-one-out stacking weights."

    def combine(self, rivals: Mapping[str, Rival]) -> Fits:
        weights = stacking_weights(np.array([rival.loo for rival in rivals.values()]))
        shares = dict(zip(rivals, weights.tolist(), strict=True))
        parts = [(rivals[name].draws, share) for name, share in shares.items() if share]
        return _Mixture(parts, max(shares, key=shares.__getitem__))


def pick_by_loo(methods: Mapping[str, MethodLike]) -> Estimator:
    """A method that reports whichever model predicts best. The column `chosen` says which."""
    return _Pick(methods)


def stack(methods: Mapping[str, MethodLike]) -> Estimator:
    """A method that mixes the models' posteriors with stacking weights. `chosen` names the heaviest."""
    return _Stack(methods)
