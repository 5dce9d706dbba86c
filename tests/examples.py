"""Small models with known answers, shared by the tests."""

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats

import misspec
from hard_posteriors import frozen


def weibull_times(rng, n=30, shape=1.0):
    return {"y": rng.weibull(shape, n)}, {"rate": 1.0}


def exponential(y):
    with pm.Model() as model:
        rate = pm.Gamma("rate", 1, 1)
        pm.Deterministic("median", np.log(2) / rate)
        pm.Exponential("obs", rate, observed=y)
    return model


def exact_exponential(y):
    return {"rate": frozen(stats.gamma(1 + len(y), scale=1 / (1 + y.sum())))}


def normal_sample(rng, n=20, mu=0.0):
    return {"y": rng.normal(mu, 1, n)}, {"mu": mu}


def normal(y):
    with pm.Model() as model:
        pm.Normal("obs", pm.Normal("mu", 0, 10), pm.LogNormal("sigma", 0, 1), observed=y)
    return model


def t_interval(y):
    return {"mu": (y.mean(), *stats.t.interval(0.95, len(y) - 1, y.mean(), stats.sem(y)))}


def run(generate, methods, replicates=20, seed=1, **options):
    methods = methods if isinstance(methods, dict) else {"model": methods}
    return misspec.Study(generate, methods, **options).run(replicates, seed, workers=1, progress=False)


def measure(result, name, **where):
    """The one row of the performance table that matches."""
    (row,) = result.select(result.performance(name), **where).itertuples()
    return row


def assert_same(first, second):
    pd.testing.assert_frame_equal(first.estimates, second.estimates, check_exact=True)
