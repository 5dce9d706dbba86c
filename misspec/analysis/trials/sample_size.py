"""Where a curve of power against sample size reaches its target."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression
from scipy.special import ndtri

from misspec.errors import InputError, check_probability

TOO_SMALL, TOO_LARGE = "no size that was run has that power", "every size that was run has more power"


def _crossing(sizes: np.ndarray, rates: np.ndarray, counts: np.ndarray, power: float) -> float:
    """For a normal estimate, the probit of the power is a straight line in the root of n."""
    rising = isotonic_regression(rates, weights=counts).x
    if not rising[0] <= power <= rising[-1]:
        return np.nan
    probits = ndtri(np.clip(rising, 0.5 / counts, 1 - 0.5 / counts))
    return float(np.interp(ndtri(power), probits, np.sqrt(sizes)) ** 2)


def sizes_for(rates: pd.DataFrame, scenario_names: Sequence[str], over: str, power: float) -> pd.DataFrame:
    """From rows of `performance`: a row for each method, estimand and setting of the other values."""
    check_probability("The power", power)
    if not (pd.api.types.is_numeric_dtype(rates[over]) and (rates[over] > 0).all()):
        raise InputError(f"The scenario's {over!r} must be a number above 0 to serve as a sample size.")
    keys, rows = [*(name for name in scenario_names if name != over), "method", "estimand"], []
    for values, curve in rates.sort_values(over, kind="stable").groupby(keys, sort=False, dropna=False):
        sizes, found, counts = (curve[name].to_numpy(float) for name in (over, "value", "replicates"))
        # Shared random numbers move a curve as a whole, so the errors of its points are not averaged away.
        reach = 1.96 * curve["mcse"].to_numpy()
        size, lower, upper = (_crossing(sizes, found + side * reach, counts, power) for side in (0, 1, -1))
        reason = "" if np.isfinite(size) else TOO_SMALL if found.min() < power else TOO_LARGE
        answer = {
            over: np.ceil(size - 1e-9),
            "lower": np.floor(lower),
            "upper": np.ceil(upper),
            "reason": reason,
        }
        rows.append(dict(zip(keys, values, strict=True)) | answer)
    return pd.DataFrame(rows, columns=[*keys, over, "lower", "upper", "reason"])
