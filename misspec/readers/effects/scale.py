"""Telling ratios from differences, by what else a table holds."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from misspec.errors import InputError
from misspec.readers.table import UserTable

_CHECKED_ROWS = 2000
_FEWEST_JUDGED = 10


def _clearly_nearer(misses: np.ndarray, other_misses: np.ndarray, least: float) -> bool:
    """Whether another reading of a table explains its redundant columns much better than ours does."""
    known = np.isfinite(misses + other_misses)
    return bool(
        known.any() and np.mean(np.abs(misses[known])) > max(least, 3 * np.mean(np.abs(other_misses[known])))
    )


def _sample(table: UserTable, columns: Mapping[str, str], *roles: str) -> list[np.ndarray]:
    head = replace(table, columns=[column[:_CHECKED_ROWS] for column in table.columns])
    return [head.parse(columns[role])[0] if role in columns else np.full(len(head), np.nan) for role in roles]


def has_limits_of_a_ratio(table: UserTable, columns: Mapping[str, str], least: float = 0.02) -> bool:
    """Whether they are even about the estimate on the log scale, and not on its own."""
    value, lower, upper = _sample(table, columns, "estimate", "lower", "upper")
    uneven = ((lower + upper) / 2 - value) / (upper - lower)
    uneven_logs = (np.log(lower * upper) / 2 - np.log(value)) / np.log(upper / lower)
    return not (value <= 0).any() and _clearly_nearer(uneven, uneven_logs, least)


def _is_heaped_at_one(value: np.ndarray, se: np.ndarray) -> bool:
    """Differences would not all be significant, and lie about 1 as if that were no effect."""
    value, se = value[se > 0], se[se > 0]
    if len(value) < _FEWEST_JUDGED:
        return False
    low, middle, high = np.nanquantile(value, [0.1, 0.5, 0.9])
    is_near = np.nanmedian(np.abs(np.log(value)) / se) < np.nanmedian(value / se) / 3
    return bool(low < 1 < high and 2 / 3 < middle < 3 / 2 and is_near and np.nanmedian(value / se) > 2)


def check_differences(table: UserTable, columns: Mapping[str, str], is_stated: bool) -> None:
    """Refuse ratios that pass for differences, and so all look significant."""
    value, se, p = _sample(table, columns, "estimate", "se", "p")
    if (value < 0).any() or (value == 0).mean() > 0.01:
        return
    name, z = columns["estimate"], -ndtri(p / 2)
    as_ratio = np.abs(np.log(value)) / se - z
    fits_p = _clearly_nearer(value / se - z, as_ratio, 1) and np.nanmedian(np.abs(as_ratio)) < 0.1
    if fits_p or has_limits_of_a_ratio(table, columns):
        raise InputError(
            f"Going by its limits or p-values, {name!r} looks like a ratio. Name it with --ratio (ratio= in "
            "Python). If it is a difference, name its standard error with --se."
        )
    has_evidence = np.isfinite(p).any() or "lower" in columns
    if not (is_stated or has_evidence) and _is_heaped_at_one(value, se):
        raise InputError(
            f"Column {name!r} looks like a ratio: it is never negative, and lies about 1. Name it with "
            "--ratio (ratio= in Python) or, if it is a difference, with --estimate."
        )


def check_ratios(table: UserTable, columns: Mapping[str, str], reach: float) -> None:
    """Refuse SEs of the ratio itself."""
    value, se, lower, upper, p = _sample(table, columns, "ratio", "se", "lower", "upper", "p")
    log_width = np.log(upper / lower)
    implied = np.where(np.isfinite(log_width), log_width / (2 * reach), np.abs(np.log(value) / ndtri(p / 2)))
    if _clearly_nearer(np.log(se / implied), np.log(se / value / implied), 0.05):
        raise InputError(
            f"Column {columns['se']!r} looks like the SE of the ratio, not of its log. Use the limits "
            "with --lower and --upper, or the p-value with --p."
        )
