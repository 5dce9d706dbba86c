"""Studies of the repairs and of the information-matrix check, which the benchmarks run at full size."""

from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
from scipy import special

import misspec
from misspec.inference.posterior.information import Information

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


class InformationRatio:
    """The information-matrix check. With a null of 1, its rejection rate is its false-alarm rate or power."""

    def __init__(self, model):
        self.model = misspec.Method(model)

    def answer(self, one):
        try:
            found = Information.of(one)
        except ValueError as error:
            return misspec.Failure.of(error, one.ids)
        limits = found.ratio, *found.ratio_interval(0.95)
        return misspec.Answer(int(one.ids[0]), {"information_ratio": limits}, one.columns["reason"][0])

    def fit(self, batch):
        for fits in misspec.fit_many(self.model, batch):
            yield from map(self.answer, fits.each()) if isinstance(fits, misspec.Fits) else [fits]


def alarm_rates(replicates, truths=TRUTHS, sizes=(50, 200, 1000)):
    tables = []
    for family, laws in truths.items():
        scenarios = [{"law": law, "shape": shape, "n": n} for law, shape in laws for n in sizes]
        check = InformationRatio(misspec.SurvivalModel(family, median=False))
        study = misspec.Study(generate, {family: check}, scenarios, nulls={"information_ratio": 1})
        tables.append(study.run(replicates, seed=1, workers=1, progress=False).performance("rejection_rate"))
    return pd.concat(tables)


def weibull_study(repairs, shapes=(0.5, 1)):
    def generate(rng, shape):
        return {"y": rng.weibull(shape, 1000)}, {"rate": 1 / special.gamma(1 + 1 / shape)}

    def exponential(y):
        with pm.Model() as model:
            pm.Exponential("obs", pm.Gamma("rate", 1, 1), observed=y)
        return model

    methods = {"plain": exponential} | {how: misspec.robust(exponential, how) for how in repairs}
    return misspec.Study(generate, methods, {"shape": shapes})


def heteroscedastic_study():
    def generate(rng, noise):
        x = rng.normal(size=500)
        return {"x": x, "y": 1 + 2 * x + rng.normal(size=500) * (1 if noise == "constant" else np.abs(x))}, {
            "slope": 2
        }

    def line(x, y):
        with pm.Model() as model:
            pm.Normal(
                "obs",
                pm.Normal("level", 0, 10) + pm.Normal("slope", 0, 10) * x,
                pm.HalfNormal("sigma", 5),
                observed=y,
            )
        return model

    return misspec.Study(
        generate,
        {"plain": line, "sandwich": misspec.robust(line, "sandwich")},
        {"noise": ["heteroscedastic", "constant"]},
    )
