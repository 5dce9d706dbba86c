"""Estimands that are the points of a curve, such as survival at several times."""

import math
from collections.abc import Mapping, Sequence

import pandas as pd

from misspec.analysis.performance.estimand import Estimand
from misspec.analysis.performance.table import mean_by
from misspec.errors import InputError


def on_curve(elements: Mapping[str, Estimand], name: str) -> dict[str, Estimand]:
    """By label, the elements of `name` whose last coordinate is a number."""
    return {
        label: element
        for label, element in elements.items()
        if element.name == name and len(element.coords) == 1 and not math.isnan(element.at)
    }


def curve_points(estimates: pd.DataFrame, elements: Mapping[str, Estimand], name: str) -> pd.DataFrame:
    """The rows of a curve, with each one's place on it in a column `at`."""
    points = on_curve(elements, name)
    rows = estimates[estimates["estimand"].isin(points)]
    return rows.assign(at=rows["estimand"].map({label: point.at for label, point in points.items()}))


def curve_mse(
    estimates: pd.DataFrame,
    scenario_names: Sequence[str],
    elements: Mapping[str, Estimand],
    name: str,
    after: float,
    until: float,
) -> pd.DataFrame:
    """The squared error of the mean curve, averaged over its times in (after, until] and over replicates."""
    inside = {label: point for label, point in on_curve(elements, name).items() if after < point.at <= until}
    points = curve_points(estimates, inside, name)
    if points.empty:
        raise InputError(f"No estimand is a point of a curve named {name!r} between {after} and {until}.")
    keys = [*scenario_names, "method"]
    points = points.assign(mse=((points["mean"] - points["truth"]) ** 2).where(points["status"] == "ok"))
    each = points.groupby([*keys, "replicate"], sort=False, dropna=False)["mse"].mean(skipna=False)
    return mean_by(each.reset_index(), keys, "mse")
