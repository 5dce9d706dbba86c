"""The columns that `correct` adds to each significant row."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import log_ndtr, ndtri

from misspec.analysis.posterior.sets import Sets
from misspec.analysis.selection.effect_prior import EffectPrior
from misspec.analysis.selection.significance import Significance, effect_posterior
from misspec.progress import progress_bar
from misspec.readers.effects import Effects

_CHUNK = 256
_NODES = 128
_RUNAWAY = 0.5  # standard errors above a one-sided threshold
_REPLICATION_REACH = float(ndtri(0.975) + ndtri(0.8))  # the z for 80% power in a two-sided test at 0.05


def _flat_prior_columns(
    z: np.ndarray, se: np.ndarray, test: Significance, level: float
) -> dict[str, np.ndarray]:
    size = np.abs(z)
    factor = np.sign(z) * se
    mean, *ends = test.flat_prior_summary(size, level).T * factor
    reach = ndtri((1 + level) / 2)
    pairs = {
        "naive": [(z - reach) * se, (z + reach) * se],
        "conditional": ends[:2],
        "conditional_tail": ends[2:],
        "inversion": np.array(test.inversion(size, level)) * factor,
    }
    columns = {
        "naive_estimate": z * se,
        "naive_se": se,
        "naive_z": z,
        "conditional_mean": mean,
        "conditional_mode": test.mode(size) * factor,
    }
    columns["conditional_compromise"] = (mean + columns["conditional_mode"]) / 2
    return columns | {
        f"{name}_{side}": pick(*pair)
        for name, pair in pairs.items()
        for side, pick in (("lower", np.minimum), ("upper", np.maximum))
    }


def _bayes_columns(
    effects: Effects,
    rows: np.ndarray,
    prior: EffectPrior,
    adjust: Significance | None,
    test: Significance,
    level: float,
) -> dict[str, Any]:
    estimate = effects.estimate[rows]
    se = effects.se[rows]
    posterior = effect_posterior(estimate, se, prior, adjust, nodes=_NODES)
    sets = posterior.hpd(level)
    (below, above) = posterior.mass(np.zeros(len(rows)))
    columns = {
        "bayes_mean": posterior.mean,
        "bayes_lower": sets.lower,
        "bayes_upper": sets.upper,
        "bayes_set": sets.texts(),
    }
    columns |= {"prob_nonnull": 1 - posterior.atom, "prob_wrong_sign": np.where(estimate > 0, below, above)}
    if effects.is_ratio:
        columns["bayes_set_ratio"] = Sets(np.exp(sets.lower), np.exp(sets.upper), np.exp(sets.gaps)).texts()
    if effects.replication:
        again, again_se = (values[rows] for values in effects.replication)
        given = np.isfinite(again + again_se)
        replication = np.where(given, again, estimate), np.where(given, again_se, se)
        flat = effect_posterior(estimate, se, None, test, replication)
        bayes = effect_posterior(estimate, se, prior, adjust, replication)
        ends = flat.hpd(level)
        combined = {
            "combined_mean": flat.mean,
            "combined_lower": ends.lower,
            "combined_upper": ends.upper,
            "combined_bayes_mean": bayes.mean,
            "combined_prob_nonnull": 1 - bayes.atom,
        }
        columns |= {name: np.where(given, values, np.nan) for name, values in combined.items()}
    return columns


@np.errstate(all="ignore")
def answers_for(
    effects: Effects,
    hits: np.ndarray,
    prior: EffectPrior,
    selection: str,
    test: Significance,
    level: float,
    progress: bool,
) -> pd.DataFrame:
    se = effects.se[hits]
    adjust = test if selection == "redraw-data" else None
    z = effects.estimate[hits] / se
    parts = []
    with progress_bar(len(hits), progress, "row") as bar:
        for chunk in np.array_split(hits, len(hits) // _CHUNK + 1):
            parts.append(_bayes_columns(effects, chunk, prior, adjust, test, level))
            bar.update(len(chunk))
    columns = (
        {"row": effects.rows(hits) + 1}
        | _flat_prior_columns(z, se, test, level)
        | {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    )
    log_p = np.minimum(log_ndtr(-np.abs(z)) + np.log(test.sides), -1)
    log_bound = -1 - log_p - np.log(-log_p)
    columns |= {"bayes_factor_bound": np.exp(log_bound), "log10_bayes_factor_bound": log_bound / np.log(10)}
    for name, column in (
        ("naive", "naive_estimate"),
        ("conditional", "conditional_mean"),
        ("bayes", "bayes_mean"),
    ):
        columns[f"replication_size_{name}"] = (
            _REPLICATION_REACH * se / np.maximum(columns[column] * np.sign(z), 0)
        ) ** 2
    if effects.is_ratio:
        scaled = ("_estimate", "_mean", "_mode", "_compromise", "_lower", "_upper")
        columns |= {
            f"{name}_ratio": np.exp(values) for name, values in columns.items() if name.endswith(scaled)
        }
    runaway = (test.sides == 1) & (z - test.critical < _RUNAWAY)
    columns["note"] = np.where(
        runaway,
        "z is just above a one-sided threshold, where the conditional answers run off towards minus infinity",
        "",
    )
    return pd.DataFrame(columns)
