"""Draws of each quantity under each model or pool of models, and their summaries."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd

from misspec.analysis.posterior.draws import WeightedDraws
from misspec.analysis.posterior.marginals import Summary
from misspec.analysis.posterior.sets import Sets
from misspec.inference.cache import Cache
from misspec.models.survival.curves import RowLaw
from misspec.workflows.survival.comparison import OVERALL, enveloped, in_turn
from misspec.workflows.survival.plan import Plan
from misspec.workflows.survival.result.model_fit import ModelFit

QUANTITIES = ("survival", "hazard", "median", "mean", "rmst", "discounted_mean", "discounted_rmst")
CURVES = QUANTITIES[:2]
_CONTRASTS = {"hazard": ["hazard_ratio"], "median": ["median_difference", "time_ratio"]}
_DRAWS = 4000
_FEWER_DRAWS = 1000  # where each draw is an average of many curves

type At = float | Sequence[float] | np.ndarray | None


def _summary(draws: np.ndarray, level: float, is_ratio: bool = False) -> Summary:
    """Of draws[draw, ...], flat. A ratio's interval is the shortest for its log, so it turns over exactly."""
    rows = draws.reshape(len(draws), -1).T
    weights = np.full(rows.shape, 1 / len(draws))
    found = WeightedDraws(rows, weights).summary(level, "shortest")
    lower, upper = found.sets.lower, found.sets.upper
    if is_ratio:
        with np.errstate(all="ignore"):
            logs = WeightedDraws(np.log(rows), weights).summary(level, "shortest").sets
            lower, upper = np.exp(logs.lower), np.exp(logs.upper)
    is_defined = ~np.isnan(rows).any(axis=1)
    mean, median, sd, lower, upper = np.where(
        is_defined, [found.mean, found.median, found.sd, lower, upper], np.nan
    )
    return Summary(mean, median, sd, Sets.intervals(lower, upper))


def _columns(found: Summary) -> dict[str, np.ndarray]:
    limits = {"lower": found.sets.lower, "upper": found.sets.upper}
    return {"mean": found.mean, "median": found.median, "sd": found.sd} | limits


class Estimates:
    """`pools` have their models' shares, by name."""

    def __init__(
        self, plan: Plan, models: Mapping[str, ModelFit], pools: Mapping[str, Mapping[str, float]]
    ) -> None:
        self._plan = plan
        self._models = models
        self._pools = pools
        self._usual_count = _DRAWS if plan.projection.shares is None else _FEWER_DRAWS
        self._kept = Cache()

    def _law(self, name: str, count: int) -> RowLaw:
        return self._kept.once((name, count), partial(self._models[name].law, self._plan.projection, count))

    def sources(self, family: str, count: int) -> np.ndarray:
        """The model that each draw comes from."""
        shares = self._pools.get(family, {family: 1.0})
        return np.array(list(shares), object)[in_turn(list(shares.values()), count)]

    def draws(self, family: str, name: str, at: At = None, count: int | None = None) -> np.ndarray:
        """As [draw, profile], with a last axis for the times of a curve."""
        count = count or self._usual_count
        if family in self._pools:
            sources = self.sources(family, count)
            places = [np.flatnonzero(sources == own) for own in dict.fromkeys(sources)]
            joined = np.concatenate([self.draws(sources[own[0]], name, at, len(own)) for own in places])
            return joined[np.argsort(np.concatenate(places))]
        law = self._law(family, count)
        discount = self._plan.discount if name.startswith("discounted") else 0.0
        if name in CURVES:
            return getattr(law, name)(self._plan.times if at is None else at)
        if name == "median":
            return law.median
        if name.endswith("mean"):
            return law.mean(discount)
        return law.rmst(self._plan.horizon if at is None else float(np.ravel(at)[0]), discount)

    def _summaries(
        self, family: str, key: tuple[object, ...], summarise: Callable[[str], list[Summary]]
    ) -> list[Summary]:
        """A family's summaries, made once. Those of `overall` get the envelope of its models' intervals."""

        def make() -> list[Summary]:
            if family != OVERALL:
                return summarise(family)
            members = [self._summaries(own, key, summarise) for own in self._pools[family]]
            ends = [
                np.stack([(one.sets.lower, one.sets.upper) for one in own], 1)
                for own in zip(*members, strict=True)
            ]
            return [enveloped(pooled, [own]) for pooled, own in zip(summarise(family), ends, strict=True)]

        kept = self._models[family].kept if family in self._models else self._kept
        return kept.once((family, *key), make)

    def table(self, family: str, name: str, at: At = None) -> pd.DataFrame:
        """A quantity for each profile, and its contrasts with the first."""
        plan = self._plan
        contrasts = _CONTRASTS.get(name, [f"{name}_difference"]) if len(plan.profiles) > 1 else []

        @np.errstate(all="ignore")
        def summarise(own: str) -> list[Summary]:
            draws = self.draws(own, name, at)
            others, first = draws[:, 1:], draws[:, :1]
            are_ratios = [text.endswith("ratio") for text in contrasts]
            contrasted = [
                _summary(others / first if r else others - first, plan.level, r) for r in are_ratios
            ]
            return [_summary(draws, plan.level), *contrasted]

        times = plan.times if name in CURVES else [at or plan.horizon] if name.endswith("rmst") else [np.nan]
        first, *others = plan.profiles
        labels = [[first, *others], *[[f"{other} vs {first}" for other in others]] * len(contrasts)]
        tables = []
        for text, profiles, found in zip(
            [name, *contrasts], labels, self._summaries(family, (name, at), summarise), strict=True
        ):
            index = pd.MultiIndex.from_product(
                [[family], profiles, [text], times], names=["family", "profile", "quantity", "at"]
            )
            tables.append(pd.DataFrame(_columns(found), index).reset_index())
        return pd.concat(tables, ignore_index=True)

    def _parameter_tables(self, family: str) -> Iterator[pd.DataFrame]:
        fitted = self._models[family]
        for arm, part in fitted.parts.items():
            parameters = {name: draws for name, _, draws in fitted.parameters(part)}
            for draws, is_ratio in ((parameters, False), (dict(fitted.ratios(part)), True)):
                if draws:
                    found = _summary(np.column_stack(list(draws.values())), self._plan.level, is_ratio)
                    labels = {"family": family, "profile": arm, "quantity": list(draws), "at": np.nan}
                    yield pd.DataFrame(labels | _columns(found))

    def summary(self, family: str) -> pd.DataFrame:
        """Every estimate of one model or pool."""
        parameters = self._parameter_tables(family) if family in self._models else []
        names = QUANTITIES if self._plan.discount else QUANTITIES[:5]
        return pd.concat([*parameters, *(self.table(family, name) for name in names)], ignore_index=True)

    def band(self, family: str, name: str, times: np.ndarray, origin: float) -> np.ndarray:
        """A curve's median and pointwise interval, each as [profile, time], given survival to `origin`."""
        count = self._usual_count // 4

        @np.errstate(all="ignore")
        def summarise(own: str) -> list[Summary]:
            draws = self.draws(own, name, times, count)
            if name == "survival" and origin:
                draws = draws / self.draws(own, name, [origin], count)
            return [_summary(draws, self._plan.level)]

        (found,) = self._summaries(family, (name, times.tobytes()), summarise)
        return np.reshape([found.median, found.sets.lower, found.sets.upper], (3, -1, len(times)))
