"""Figures that flexsurv and survextrap publish in their documentation, beside ours on the same data."""

import numpy as np
import pandas as pd

import misspec

FLAT_TABLE = pd.DataFrame({"age": [0, 100], "mx": 0.01})
# The options of each fit of `bc` by group, its -2 log-likelihood, and its log hazard ratios.
FLEXSURV = [
    ({"family": "weibull"}, 1623.8, None),
    ({"family": "gengamma"}, 1575.2, None),
    ({"family": "gengamma", "ancillary": "sigma"}, 1572.4, None),
    ({"family": "spline-odds-1"}, 1578.0, None),
    ({"family": "spline-hazard-1"}, 1585.8, (0.8345, 1.6121)),
    ({"family": "spline-hazard-2"}, 1582.99, (0.8342, 1.6117)),
    ({"family": "weibull", "life_table": FLAT_TABLE, "age": 50}, None, (0.9344, 1.7992)),
]


def flexsurv(read):
    """A deviance may be off by the rounding of a log-likelihood to one decimal, and a median by 0.15 SD."""
    rows = []
    for options, deviance, log_ratios in FLEXSURV:
        name = " ".join(str(own) for key, own in options.items() if key != "life_table")
        fit = misspec.fit(
            read("survival/bc.csv"),
            "recyrs",
            "censrec",
            covariates="group",
            by=False,
            progress=False,
            **options,
        )
        if deviance:
            scores = fit.comparison.iloc[0]
            rows.append((name, "-2 log L", deviance, scores["aic"] - 2 * scores["parameters"], 0.1))
        for group, theirs in zip(("Medium", "Poor"), log_ratios or (), strict=False):
            ratio = fit.summary.set_index("quantity").loc[f"hazard_ratio(group[{group}])"]
            rows.append(
                (
                    name,
                    f"log HR, {group}",
                    theirs,
                    np.log(ratio["median"]),
                    0.15 * ratio["sd"] / ratio["mean"],
                )
            )
    return pd.DataFrame(rows, columns=["model", "figure", "theirs", "ours", "allowed"])


def survextrap(read, family=None):
    """RMSTs in years, for the cetuximab trial."""
    trial = read("survival/cetuximab.csv")
    controls = {"data": trial[trial["treat"] == "Control"]}
    arms = {"data": trial, "covariates": "treat", "reference": {"treat": "Control"}}
    registry = {"external": read("survival/cetuximab_registry.csv")}
    both = registry | {"life_table": read("survival/us_life_table_1999.csv"), "age": 57, "male": 0.8}
    analyses = {
        "control to 5": (2.88, controls | {"horizon": 5}),
        "control to 20": (5.11, controls),
        "control to 20, with the registry": (5.77, controls | registry),
        "control to 40, with both": (6.21, controls | both | {"horizon": 40}),
        "gain to 20, with both": (1.04, arms | both),
        "gain to 20, waning from 5 to 6": (0.79, arms | both | {"wane": (5, 6)}),
    }
    rows = {}
    for name, (theirs, options) in analyses.items():
        fit = misspec.fit(
            time="years", event="death", family=family, progress=False, **{"horizon": 20} | options
        )
        ours = fit.headline.query("family == @fit.preferred and at == @fit.horizon").iloc[-1]
        rows[name] = {"theirs": theirs, **ours[["median", "lower", "upper"]]}
    return pd.DataFrame(rows).T.astype(float)
