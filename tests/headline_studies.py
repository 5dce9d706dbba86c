"""Studies of the answer that `fit` leads with, which the benchmarks run at full size.

They score it as `stress` does, on trials from known laws. That is far quicker than calling `fit` on each.
"""

import numpy as np
import pandas as pd

import misspec
from misspec import Truth
from misspec.workflows.survival.stress.analyst import Analyst, Estimands
from misspec.workflows.survival.stress.methods import methods_of

HORIZON = 20
SHARED = {
    "exponential": Truth("exponential", rate=[0.33, 0.23]),
    "weibull": Truth("weibull", shape=1.3, scale=[3, 4]),
    "gamma": Truth("gamma", shape=1.8, rate=[0.65, 0.48]),
    "lognormal": Truth("lognormal", meanlog=[0.8, 1.1], sdlog=1.1),
    "loglogistic": Truth("loglogistic", shape=1.5, scale=[2.3, 3.1]),
    "gompertz": Truth("gompertz", shape=0.3, rate=[0.25, 0.17]),
    "gengamma": Truth("gengamma", mu=[0.6, 0.9], sigma=1.1, Q=-0.5),
}
CROSSING = {
    "exponential": Truth("weibull", shape=[1, 0.7], scale=[3, 4.5]),  # two exponentials cannot cross
    "weibull": Truth("weibull", shape=[1.4, 0.8], scale=[2.5, 4]),
    "gamma": Truth("gamma", shape=[2, 0.8], rate=[0.85, 0.2]),
    "lognormal": Truth("lognormal", meanlog=[0.6, 0.9], sdlog=[0.8, 1.4]),
    "loglogistic": Truth("loglogistic", shape=[2, 1.1], scale=[1.9, 2.6]),
    "gompertz": Truth("gompertz", shape=[0.4, -0.15], rate=[0.22, 0.36]),
    "gengamma": Truth("gengamma", mu=[0.8, 0.7], sigma=[0.8, 1.3], Q=[0.6, -0.5]),
}


def as_table(drawn):
    return pd.DataFrame({name: drawn[name] for name in ("time", "event", "arm")})


def fit(drawn, family=None):
    arms = {"covariates": "arm"} if drawn["arm"].any() else {}
    return misspec.fit(
        as_table(drawn), "time", "event", family=family, horizon=HORIZON, progress=False, **arms
    )


def headline_study(laws, n, follow_up, dropout=0.0, family=None):
    """Each law is a scenario, by its name."""

    def trial(rng, law):
        return {"arm": np.zeros(n, int)} | laws[law].sample(rng, n, follow_up, dropout)

    def generate(rng, law):
        return trial(rng, law), laws[law].values(horizon=[HORIZON], median=False)

    rng = np.random.default_rng(0)
    pilot = [trial(rng, law) for law in np.resize(list(laws), 8)]
    real = fit(pilot[0], family)
    analyst = Analyst.of(Estimands(real.plan, [HORIZON], ()), list(real.families.values()), pilot)
    return misspec.Study(generate, methods_of(analyst), {"law": list(laws)})
