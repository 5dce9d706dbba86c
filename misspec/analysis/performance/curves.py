"""Estimands that are the points of a curve, such as survival at several times."""

import math
from collections.abc import Mapping, Sequence

import pandas as pd

from misspec.analysis.performance.estimand import Estimand
from misspec.analysis.performance.rows import STATUSES
from misspec.analysis.performance.table import performance
from misspec.errors import InputError, check_number


def on_curve(elements: Mapping[str, Estimand], name: str) -> dict[str, Estimand]:
    """By label, the elements of `name` whose last coordinate is a number."""
    return {
        label: element
        for label, element in elements.items()
        if element.name == name and not math.isnan(element.at)
    }


def curve_points(estimates: pd.DataFrame, elements: Mapping[str, Estimand], name: str) -> pd.DataFrame:
    """The rows of a curve, with each one's place on it in a column `at`.

    Its other coordinates tell arms apart, so `estimand` becomes the label of the arm's curve.
    """
    points = on_curve(elements, name)
    rows = estimates[estimates["estimand"].isin(points)]
    places = {label: point.at for label, point in points.items()}
    curves = {label: Estimand(name, point.coords[:-1]).label for label, point in points.items()}
    return rows.assign(at=rows["estimand"].map(places), estimand=rows["estimand"].map(curves))


def curve_mse(
    estimates: pd.DataFrame,
    scenario_names: Sequence[str],
    elements: Mapping[str, Estimand],
    name: str,
    after: float,
    until: float,
) -> pd.DataFrame:
    """The squared error of the mean curve, averaged over its times in (after, until] and over replicates.

    There is a row for each arm's curve, with the columns of `performance`.
    """
    check_number("`after`", after)
    check_number("`until`", until)
    inside = {label: point for label, point in on_curve(elements, name).items() if after < point.at <= until}
    points = curve_points(estimates, inside, name)
    if points.empty:
        raise InputError(f"No estimand is a point of a curve named {name!r} between {after} and {until}.")
    keys = [*scenario_names, "method", "estimand", "replicate"]
    severity = points["status"].map(STATUSES.index)
    points = points[keys].assign(squared=(points["mean"] - points["truth"]) ** 2, severity=severity)
    by_curve = points.groupby(keys, sort=False, dropna=False)
    # Each replicate's curve is scored as one estimate, whose status is the worst among its points.
    curves = pd.DataFrame(
        {
            "mean": by_curve["squared"].mean(skipna=False) ** 0.5,
            "truth": 0.0,
            "status": by_curve["severity"].max().map(STATUSES.__getitem__),
        }
    )
    return performance(curves.reset_index(), scenario_names, "mse").drop(columns="measure")
