"""The columns that `correct` adds to each significant row."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from misspec.analysis.posterior.sets import Sets
from misspec.analysis.selection import conditional
from misspec.analysis.selection.posterior import effect_posterior
from misspec.definitions.selection import Significance, log_bayes_factor_bound
from misspec.progress import progress_bar
from misspec.readers.effects.effects import Effects
from misspec.workflows.correct.beliefs import Beliefs, deflated

_CHUNK = 256
_NODES = 128
_THREADS = 2  # about half of the work holds the interpreter's lock
_ON_THE_SCALE = ("_estimate", "_mean", "_mode", "_compromise", "_lower", "_upper")
_RUNAWAY = 0.5  # standard errors above a one-sided threshold
_REPLICATION_REACH = float(ndtri(0.975) + ndtri(0.8))  # the z for 80% power in a two-sided test at 0.05


def _ends(name: str, first: np.ndarray, second: np.ndarray) -> dict[str, np.ndarray]:
    return {f"{name}_lower": np.minimum(first, second), f"{name}_upper": np.maximum(first, second)}


def _conditional_columns(
    estimate: np.ndarray, se: np.ndarray, test: Significance, level: float
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The point estimates, and the limits."""
    size, factor = np.abs(estimate / se), np.sign(estimate) * se
    mean, *ends = conditional.flat_prior_summary(test, size, level).T * factor
    mode = conditional.mode(test, size) * factor
    points = {"conditional_mean": mean, "conditional_mode": mode, "conditional_compromise": (mean + mode) / 2}
    limits = _ends("conditional", *ends[:2]) | _ends("conditional_tail", *ends[2:])
    return points, limits | _ends("inversion", *np.array(conditional.inversion(test, size, level)) * factor)


def _combined_columns(
    estimate: np.ndarray,
    se: np.ndarray,
    again: np.ndarray,
    again_se: np.ndarray,
    beliefs: Beliefs,
    test: Significance,
    level: float,
) -> dict[str, np.ndarray]:
    given = np.isfinite(again + again_se)
    replication = np.where(given, again, estimate), np.where(given, again_se, se)
    flat = effect_posterior(estimate, beliefs.true_se(se), None, test, replication)
    bayes, ends = beliefs.posterior(estimate, se, replication), flat.hpd(level)
    combined = {"mean": flat.mean, "lower": ends.lower, "upper": ends.upper}
    combined |= {"bayes_mean": bayes.mean, "prob_nonnull": 1 - bayes.atom}
    return {f"combined_{name}": np.where(given, values, np.nan) for name, values in combined.items()}


def bayes_answers(
    estimate: np.ndarray, se: np.ndarray, beliefs: Beliefs, level: float
) -> tuple[Sets, dict[str, np.ndarray]]:
    """The sets, and the columns of numbers."""
    posterior = beliefs.posterior(estimate, se, nodes=_NODES)
    sets, is_real = posterior.hpd(level), 1 - posterior.atom
    below, above = posterior.mass(np.zeros(len(se)))
    if doubt := beliefs.doubt:
        # Bias and many small effects look alike. The sets hold under both, which get even odds.
        is_null = doubt.null_share(estimate / se, beliefs.prior.for_rows(estimate, se))
        sets = sets.with_zero(is_null > 1 - level)
        kept = (1 + np.fmin((1 - is_null) / is_real, 1)) / 2
        is_real, below, above = kept * is_real, kept * below, kept * above
    columns = {"bayes_mean": posterior.mean, "bayes_lower": sets.lower, "bayes_upper": sets.upper}
    wrong = np.clip(1 - np.where(estimate > 0, above, below), 0, 1)
    return sets, columns | {"prob_nonnull": is_real, "prob_positive": above, "prob_wrong_sign": wrong}


@np.errstate(all="ignore")
def _bayes_columns(
    effects: Effects, rows: np.ndarray, beliefs: Beliefs, test: Significance, level: float
) -> dict[str, Any]:
    estimate, se = effects.estimate[rows], effects.se[rows]
    sets, numbers = bayes_answers(estimate, se, beliefs, level)
    columns: dict[str, Any] = {name: numbers.pop(name) for name in list(numbers) if name.startswith("bayes")}
    columns |= {"bayes_set": sets.texts()} | numbers
    if effects.has_ratios:
        columns["bayes_set_ratio"] = np.where(effects.is_ratio[rows], sets.as_ratios().texts(), "")
    if effects.replication:
        again, again_se = (values[rows] for values in effects.replication)
        columns |= _combined_columns(estimate, se, again, again_se, beliefs, test, level)
    return columns


@np.errstate(all="ignore")
def beside_their_rows(effects: Effects, chosen: np.ndarray, columns: dict[str, Any]) -> pd.DataFrame:
    """Some rows as they came, then their answers, then any ratios again as ratios."""
    answers = {"row": effects.rows(chosen) + 1} | columns
    if effects.has_ratios:
        scaled = [name for name in columns if name.endswith(_ON_THE_SCALE)]
        answers |= {
            f"{n}_ratio": np.where(effects.is_ratio[chosen], np.exp(columns[n]), np.nan) for n in scaled
        }
    if "note" in answers:
        answers["note"] = answers.pop("note")
    own = effects.table.rows(effects.rows(chosen))
    own = own.rename(columns={name: f"{name}_input" for name in own if name in answers})
    return pd.concat([own, pd.DataFrame(answers, own.index)], axis=1)


@np.errstate(all="ignore")
def answers_for(
    effects: Effects, hits: np.ndarray, beliefs: Beliefs, test: Significance, level: float, progress: bool
) -> dict[str, Any]:
    estimate, se = effects.estimate[hits], effects.se[hits]
    z, reach = estimate / se, ndtri((1 + level) / 2) * se
    true_se, true_test = beliefs.true_se(se), deflated(test, beliefs.intercept) or test
    order, parts = np.argsort(z, kind="stable"), []  # rows that are alike need the same few slabs
    chunks = np.array_split(hits[order], len(hits) // _CHUNK + 1)
    answer = partial(_bayes_columns, effects, beliefs=beliefs, test=true_test, level=level)
    with progress_bar(len(hits), progress, "row") as bar, ThreadPoolExecutor(_THREADS) as pool:
        for chunk, part in zip(chunks, pool.map(answer, chunks), strict=True):
            parts.append(part)
            bar.update(len(chunk))
    back = np.argsort(order)
    columns = {"naive_estimate": estimate, "naive_se": se, "naive_z": z}
    points, limits = _conditional_columns(estimate, true_se, true_test, level)
    columns |= points | _ends("naive", estimate - reach, estimate + reach) | limits
    columns |= {name: np.concatenate([part[name] for part in parts])[back] for name in parts[0]}
    log_bound = log_bayes_factor_bound(estimate / true_se, test.sides)
    columns |= {"bayes_factor_bound": np.exp(log_bound), "log10_bayes_factor_bound": log_bound / np.log(10)}
    for name, point in (("naive", "estimate"), ("conditional", "mean"), ("bayes", "mean")):
        effect = np.maximum(columns[f"{name}_{point}"] * np.sign(z), 0)
        columns[f"replication_size_{name}"] = (_REPLICATION_REACH * se / effect) ** 2
    note = (
        "z is just above a one-sided threshold, where the conditional answers run off towards minus infinity"
    )
    return columns | {"note": np.where((test.sides == 1) & (z - test.critical < _RUNAWAY), note, "")}
