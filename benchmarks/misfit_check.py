"""The false-alarm rate and the power of the information-matrix check, measured with a study.

python benchmarks/misfit_check.py [REPLICATES]
"""

import sys
from functools import cache

import pandas as pd

import misspec
from misspec.workflows.check import InformationRatio

# For each model: the laws to try, of which the first is right. A log-normal's shape is the SD of log time.
TRUTHS = {
    "exponential": [("weibull", 1.0), ("weibull", 0.7), ("weibull", 1.5)],
    "weibull": [("weibull", 1.5), ("lognormal", 1.0)],
    "lognormal": [("lognormal", 1.0), ("weibull", 1.5)],
}


@cache
def truth(law, shape):
    return (
        misspec.Truth(law, shape=shape, scale=1)
        if law == "weibull"
        else misspec.Truth(law, meanlog=0, sdlog=shape)
    )


def generate(rng, law, shape, n):
    return truth(law, shape).sample(rng, n, censored=0.2), {"information_ratio": 1.0}


def alarm_rates(replicates, truths=TRUTHS, sizes=(50, 200, 1000)):
    tables = []
    for family, laws in truths.items():
        scenarios = [{"law": law, "shape": shape, "n": n} for law, shape in laws for n in sizes]
        check = InformationRatio(misspec.SurvivalModel(family, median=False))
        study = misspec.Study(generate, {family: check}, scenarios, nulls={"information_ratio": 1})
        tables.append(study.run(replicates, seed=1, workers=1, progress=False).performance("rejection_rate"))
    return pd.concat(tables)


if __name__ == "__main__":
    rates = alarm_rates(int(sys.argv[1]) if sys.argv[1:] else 2000)
    print(rates.pivot_table("value", ["method", "law", "shape"], "n", sort=False).round(3))
    print(f"Monte Carlo SEs are at most {rates['mcse'].max():.3f}.")
