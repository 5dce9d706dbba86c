"""Answers across rows: every row's shrunken effect, each experiment's best variant, and the shipped total."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtri

from misspec.analysis.selection.best_of_k import BestOfK, conditional_limits, hybrid_limits, lead_of
from misspec.analysis.selection.totals import total_draws
from misspec.progress import progress_bar
from misspec.readers.effects.effects import Effects, Experiments
from misspec.workflows.correct.beliefs import Beliefs

_CHUNK = 2048


def shrunken(effects: Effects, rows: np.ndarray, beliefs: Beliefs, progress: bool) -> dict[str, np.ndarray]:
    """In closed form, and so for any number of rows."""
    parts = []
    with progress_bar(len(rows), progress, "row") as bar:
        for chunk in np.array_split(rows, len(rows) // _CHUNK + 1):
            estimate, se = effects.estimate[chunk], beliefs.true_se(effects.se[chunk])
            posterior = beliefs.prior.for_rows(estimate, se).given(estimate / se)
            parts.append([posterior.mean * se, posterior.sd * se, posterior.above_zero])
            bar.update(len(chunk))
    names = ("bayes_mean", "bayes_sd", "prob_positive")
    naive = {"naive_estimate": effects.estimate[rows], "naive_se": effects.se[rows]}
    return naive | dict(zip(names, np.concatenate(parts, axis=1), strict=True))


def _ranked(effects: Effects, codes: np.ndarray, among: np.ndarray, race: BestOfK) -> pd.DataFrame:
    """Some effects' `merit` and `code` by their place, with each experiment's best first."""
    rows = pd.DataFrame({"merit": race.sign * effects.estimate, "code": codes})
    return rows[among & effects.is_sized].sort_values("merit", ascending=False, kind="stable")


def best_variants(
    effects: Effects, experiments: Experiments, race: BestOfK, level: float
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The place of each experiment's best variant, and its answers that need no prior."""
    ranked = _ranked(effects, experiments.codes, effects.is_sized, race)
    by_experiment = ranked.groupby("code")["merit"]
    ranked = ranked.assign(
        second=by_experiment.shift(-1).fillna(-np.inf), arms=by_experiment.transform("size")
    )
    best = ranked.drop_duplicates("code").sort_index()
    rows, arms = best.index.to_numpy(), best["arms"].to_numpy()
    se = effects.se[rows]
    lead = lead_of(best["merit"].to_numpy(), best["second"].to_numpy(), se, experiments.control_se[rows])
    columns = {"variants": arms}
    for name, shifts in {
        "conditional": conditional_limits(lead, level),
        "hybrid": hybrid_limits(lead, arms, level),
    }.items():
        estimate, *limits = effects.estimate[rows] + race.sign * se * shifts
        lower, upper = np.sort(limits, axis=0)
        columns |= {f"{name}_estimate": estimate, f"{name}_lower": lower, f"{name}_upper": upper}
    return rows, columns


@dataclass(frozen=True)
class Total:
    """The summed effect of `count` winners. For ratios it is on the log scale, and so compounds them."""

    count: int
    naive: float
    naive_lower: float
    naive_upper: float
    mean: float
    lower: float
    upper: float
    are_marked: bool
    """Whether the table says which were shipped. Otherwise they are the significant best."""

    @property
    def reads_as_a_lift(self) -> bool:
        """For ratios, whether it is within a hundredfold. Thousands of winners compound far beyond that."""
        return bool(np.abs([self.lower, self.upper, self.naive_lower, self.naive_upper]).max() < np.log(100))


def shipped_total(
    effects: Effects, is_significant: np.ndarray, race: BestOfK, beliefs: Beliefs, level: float
) -> Total | None:
    """None if nothing was shipped. An experiment ships one variant at most."""
    experiments = effects.experiments
    codes = experiments.codes if experiments else np.arange(len(effects.se))
    marked = experiments.shipped if experiments else None
    among = is_significant & (race.sign * effects.estimate > 0) if marked is None else marked
    rows = np.sort(_ranked(effects, codes, among, race).drop_duplicates("code").index)
    if not len(rows):
        return None
    estimate, se = effects.estimate[rows], beliefs.true_se(effects.se[rows])
    naive, reach = float(estimate.sum()), float(np.linalg.norm(effects.se[rows]) * ndtri((1 + level) / 2))
    mean = float(shrunken(effects, rows, beliefs, False)["bayes_mean"].sum())
    draws = total_draws(estimate, se, beliefs.prior)
    lower, upper = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2]).tolist()
    return Total(len(rows), naive, naive - reach, naive + reach, mean, lower, upper, marked is not None)
