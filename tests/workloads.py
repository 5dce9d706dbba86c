"""The models that are timed, each written as a user would write it."""

import numpy as np
import pandas as pd
import pymc as pm

COEFFICIENTS = np.array([0.5, -0.3, 0.2, 0.0, 0.1])


def _censored(rng, times):
    limits = rng.exponential(5, len(times))
    return {"time": np.minimum(times, limits), "event": (times <= limits).astype(float)}


def small_data(rng, n=200):
    data = _censored(rng, np.exp(0.7) * rng.weibull(1.5, n))
    return data, {"log_scale": 0.7, "log_shape": np.log(1.5)}


def regression_data(rng, n=500):
    x = rng.normal(size=(n, 5))
    data = _censored(rng, np.exp(0.7 + x @ COEFFICIENTS) * rng.weibull(1.5, n))
    return data | {"x": x}, {"log_scale": 0.7, "log_shape": np.log(1.5), "b": COEFFICIENTS}


def _weibull_terms(time, event, log_scale, log_shape):
    z = pm.math.exp(log_shape) * (pm.math.log(time) - log_scale)
    return event * (log_shape + z - pm.math.log(time)) - pm.math.exp(z)


def small(time, event):
    with pm.Model() as model:
        log_scale, log_shape = pm.Normal("log_scale", 0, 5), pm.Normal("log_shape", 0, 1)
        pm.Potential("obs", _weibull_terms(time, event, log_scale, log_shape))
    return model


def regression(time, event, x):
    with pm.Model() as model:
        log_scale, log_shape = pm.Normal("log_scale", 0, 5), pm.Normal("log_shape", 0, 1)
        b = pm.Normal("b", 0, 2.5, shape=5)
        pm.Potential("obs", _weibull_terms(time, event, log_scale + x @ b, log_shape))
    return model


def small_with_censored(time, event):
    with pm.Model() as model:
        log_scale, log_shape = pm.Normal("log_scale", 0, 5), pm.Normal("log_shape", 0, 1)
        law = pm.Weibull.dist(pm.math.exp(log_shape), pm.math.exp(log_scale))
        pm.Censored("obs", law, lower=None, upper=pm.math.switch(event, np.inf, time), observed=time)
    return model


def small_with_masks(time, event):
    with pm.Model() as model:
        log_scale, log_shape = pm.Normal("log_scale", 0, 5), pm.Normal("log_shape", 0, 1)
        shape, scale = pm.math.exp(log_shape), pm.math.exp(log_scale)
        pm.Weibull("deaths", shape, scale, observed=time[event > 0])
        pm.Potential("survivors", -((time[event < 1] / scale) ** shape))
    return model


def small_with_data(time, event):
    with pm.Model() as model:
        time, event = pm.Data("time", time), pm.Data("event", event)
        log_scale, log_shape = pm.Normal("log_scale", 0, 5), pm.Normal("log_shape", 0, 1)
        pm.Potential("obs", _weibull_terms(time, event, log_scale, log_shape))
    return model


def small_frame(rng):
    data, truths = small_data(rng)
    return {"trial": pd.DataFrame(data)}, truths


def small_with_frame(trial):
    return small(trial["time"].to_numpy(), trial.event.values)


def small_with_dims(time, event):
    with pm.Model(coords={"patient": np.arange(len(time))}) as model:
        time, event = pm.Data("time", time, dims="patient"), pm.Data("event", event, dims="patient")
        log_scale, log_shape = pm.Normal("log_scale", 0, 5), pm.Normal("log_shape", 0, 1)
        pm.Potential("obs", _weibull_terms(time, event, log_scale, log_shape), dims="patient")
    return model


def small_of_any_length(rng):
    return small_data(rng, rng.integers(150, 250))


def logistic_data(rng, n=300):
    x = rng.normal(size=(n, 3))
    y = rng.random(n) < 1 / (1 + np.exp(0.5 - x @ COEFFICIENTS[:3]))
    return {"x": x, "y": y.astype(int)}, {"a": -0.5, "b": COEFFICIENTS[:3]}


def logistic(x, y):
    with pm.Model() as model:
        a, b = pm.Normal("a", 0, 2.5), pm.Normal("b", 0, 2.5, shape=3)
        pm.Bernoulli("obs", logit_p=a + x @ b, observed=y)
    return model


def grouped_data(rng, groups=12, each=15):
    group = np.repeat(np.arange(groups), each)
    y = rng.normal(1, 1, groups)[group] + rng.normal(size=len(group))
    return {"group": group, "y": y}, {"mu": 1.0, "tau": 1.0}


def hierarchical(group, y):
    with pm.Model() as model:
        mu, tau, sigma = pm.Normal("mu", 0, 5), pm.LogNormal("tau", 0, 0.7), pm.LogNormal("sigma", 0, 1)
        means = pm.Normal("means", mu, tau, shape=12)
        pm.Normal("obs", means[group], sigma, observed=y)
    return model


def delayed_data(rng, n=300):
    times, entry = rng.lognormal(1, 0.6, 3 * n), rng.uniform(0, 2, 3 * n)
    seen = np.flatnonzero(times > entry)[:n]
    times, entry = times[seen], entry[seen]
    data = {"time": np.minimum(times, entry + 4), "event": (times <= entry + 4).astype(float), "entry": entry}
    return data, {"mu": 1.0, "sigma": 0.6}


def delayed_lognormal(time, event, entry):
    with pm.Model() as model:
        mu, sigma = pm.Normal("mu", 0, 5), pm.LogNormal("sigma", 0, 1)
        law = pm.LogNormal.dist(mu, sigma)
        pm.Censored("obs", law, lower=None, upper=pm.math.switch(event, np.inf, time), observed=time)
        pm.Potential("alive_at_entry", -pm.logccdf(law, entry))
    return model
