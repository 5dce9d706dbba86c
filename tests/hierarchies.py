"""Hierarchical models as users write them, centred or not, each with its generator."""

from collections import namedtuple

import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import expit

Hierarchy = namedtuple("Hierarchy", "generate factory")


def effects(name, mean, sd, size, centred):
    if centred:
        return pm.Normal(name, mean, sd, shape=size)
    return pm.Deterministic(name, mean + sd * pm.Normal(f"{name}_z", shape=size))


SCALE_PRIORS = {
    "half-normal": lambda: pm.HalfNormal("tau", 0.5),
    "half-Cauchy": lambda: pm.HalfCauchy("tau", 0.5),
    "uniform": lambda: pm.Uniform("tau", 0, 5),
    "flat": lambda: pm.HalfFlat("tau"),
    "inverse-gamma": lambda: pm.Deterministic("tau", pm.InverseGamma("variance", 0.001, 0.001) ** 0.5),
    "precision": lambda: pm.Deterministic("tau", pm.Gamma("precision", 0.001, 0.001) ** -0.5),
}


def meta_analysis(studies, centred, tau=0.2, prior="half-normal"):
    def generate(rng):
        se, theta = rng.uniform(0.1, 0.4, studies), rng.normal(0.3, tau, studies)
        return {"y": rng.normal(theta, se), "se": se}, {"mu": 0.3, "tau": tau}

    def factory(y, se):
        with pm.Model() as model:
            theta = effects("theta", pm.Normal("mu", 0, 2), SCALE_PRIORS[prior](), studies, centred)
            pm.Normal("obs", theta, se, observed=y)
        return model

    return Hierarchy(generate, factory)


def basket(centred, rates=(0.35, 0.35, 0.1, 0.1, 0.1)):
    def factory(y):
        with pm.Model() as model:
            logits = effects("theta", pm.Normal("mu", -1.7, 2), pm.HalfNormal("tau", 1), len(rates), centred)
            pm.Binomial("obs", 20, logit_p=logits, observed=y)
        return model

    return Hierarchy(lambda rng: ({"y": rng.binomial(20, rates)}, {"mu": -1.5, "tau": 0.8}), factory)


def mixed(family, groups, each, centred, tau=0.5):
    """A trial that is randomised by group, with a random intercept."""
    group = np.repeat(np.arange(groups), each)
    arm = group % 2

    def generate(rng):
        x = rng.normal(size=len(group))
        eta = -0.7 + 0.5 * arm + rng.normal(0, tau, groups)[group]
        if family == "linear":
            y = rng.normal(eta)
        elif family == "logistic":
            y = (rng.random(len(group)) < expit(eta + 0.3 * x)).astype(int)
        else:
            y = rng.poisson(np.exp(eta + 0.3 * x + 1))
        return {"y": y, "x": x}, {"effect": 0.5, "tau": tau}

    def factory(y, x):
        with pm.Model() as model:
            u = effects("u", 0, pm.HalfNormal("tau", 1), groups, centred)
            eta = pm.Normal("a", 0, 2.5) + pm.Normal("effect", 0, 2.5) * arm + u[group]
            if family == "linear":
                pm.Normal("obs", eta, pm.HalfNormal("sigma", 2), observed=y)
            elif family == "logistic":
                pm.Bernoulli("obs", logit_p=eta + pm.Normal("slope", 0, 2.5) * x, observed=y)
            else:
                pm.Poisson("obs", pm.math.exp(eta + pm.Normal("slope", 0, 2.5) * x), observed=y)
        return model

    return Hierarchy(generate, factory)


def varying_slopes(centred, correlated=False, groups=20, each=6):
    group, x = np.repeat(np.arange(groups), each), np.tile(np.linspace(-1, 2, each), groups)

    def generate(rng):
        own = rng.normal([1, 0.5], [0.7, 0.3], (groups, 2))[group]
        return {"y": rng.normal(own[:, 0] + own[:, 1] * x)}, {"slope": 0.5, "sds": [0.7, 0.3]}

    def factory(y):
        with pm.Model() as model:
            if correlated:
                root, _, sds = pm.LKJCholeskyCov("root", n=2, eta=2, sd_dist=pm.HalfNormal.dist(1))
                pm.Deterministic("sds", sds)
                if centred:
                    own = pm.MvNormal("own", np.zeros(2), chol=root, shape=(groups, 2))
                else:
                    own = pm.Normal("z", shape=(groups, 2)) @ root.T
            else:
                own = effects("own", 0, pm.HalfNormal("sds", 1, shape=2), (groups, 2), centred)
            eta = pm.Normal("a", 0, 5) + own[group, 0] + (pm.Normal("slope", 0, 5) + own[group, 1]) * x
            pm.Normal("obs", eta, pm.HalfNormal("sigma", 2), observed=y)
        return model

    return Hierarchy(generate, factory)


def crossed(centred):
    rater, item = np.indices((5, 8)).reshape(2, -1)

    def generate(rng):
        y = rng.normal(1 + rng.normal(0, 0.4, 5)[rater] + rng.normal(0, 0.8, 8)[item])
        return {"y": y}, {"a": 1, "rater_sd": 0.4, "item_sd": 0.8}

    def factory(y):
        with pm.Model() as model:
            raters = effects("raters", 0, pm.HalfNormal("rater_sd", 1), 5, centred)
            items = effects("items", 0, pm.HalfNormal("item_sd", 1), 8, centred)
            pm.Normal(
                "obs",
                pm.Normal("a", 0, 5) + raters[rater] + items[item],
                pm.HalfNormal("sigma", 2),
                observed=y,
            )
        return model

    return Hierarchy(generate, factory)


def beta_binomial(groups=12):
    def factory(y):
        with pm.Model() as model:
            mean, size = pm.Beta("mean", 1, 1), pm.Gamma("size", 2, 0.1)
            pm.Binomial("obs", 30, pm.Beta("p", mean * size, (1 - mean) * size, shape=groups), observed=y)
        return model

    return Hierarchy(
        lambda rng: ({"y": rng.binomial(30, rng.beta(4, 10, groups))}, {"mean": 2 / 7, "size": 14}), factory
    )


def gamma_poisson(groups=15):
    def factory(y):
        with pm.Model() as model:
            rates = pm.Gamma("rates", pm.Exponential("alpha", 0.2), pm.Exponential("beta", 0.5), shape=groups)
            pm.Poisson("obs", 4 * rates, observed=y)
        return model

    return Hierarchy(
        lambda rng: ({"y": rng.poisson(4 * rng.gamma(3, 0.8, groups))}, {"alpha": 3, "beta": 1.25}), factory
    )


def frailty(centred, centres=25, each=12, tau=0.4):
    """Weibull times at several centres, censored at 2."""
    n = centres * each
    centre, arm = np.repeat(np.arange(centres), each), np.arange(n) % 2

    def generate(rng):
        hazard = np.exp(-0.5 - 0.4 * arm + rng.normal(0, tau, centres)[centre])
        time = (rng.exponential(size=n) / hazard) ** 0.8
        return {"time": np.minimum(time, 2), "event": (time < 2) * 1.0}, {"effect": -0.4, "tau": tau}

    def factory(time, event):
        with pm.Model() as model:
            u = effects("u", 0, pm.HalfNormal("tau", 1), centres, centred)
            eta = pm.Normal("a", 0, 2.5) + pm.Normal("effect", 0, 2.5) * arm + u[centre]
            shape = pm.LogNormal("shape", 0, 1)
            log_cumulative = eta + shape * pm.math.log(time)
            pm.Potential("obs", event * (pm.math.log(shape) + log_cumulative) - pm.math.exp(log_cumulative))
        return model

    return Hierarchy(generate, factory)


def stepped_wedge(centred):
    """Twelve clusters cross over in four steps, with 25 patients in each of five periods."""
    cluster, period = np.indices((12, 5)).reshape(2, -1)
    treated = period > cluster // 3

    def generate(rng):
        eta = -1 + 0.1 * period + 0.4 * treated + rng.normal(0, 0.3, 12)[cluster]
        return {"y": rng.binomial(25, expit(eta))}, {"effect": 0.4, "tau": 0.3}

    def factory(y):
        with pm.Model() as model:
            u = effects("u", 0, pm.HalfNormal("tau", 1), 12, centred)
            eta = pm.Normal("period", 0, 2.5, shape=5)[period] + pm.Normal("effect", 0, 2.5) * treated
            pm.Binomial("obs", 25, logit_p=eta + u[cluster], observed=y)
        return model

    return Hierarchy(generate, factory)


def two_by_two_tables(centred):
    """A meta-analysis of 15 trials with 80 patients an arm, each with a baseline of its own."""

    def generate(rng):
        baseline = rng.normal(-1, 0.5, 15)
        risks = expit([baseline, baseline + rng.normal(-0.4, 0.25, 15)])
        return dict(zip(["control", "treated"], rng.binomial(80, risks), strict=True)), {"effect": -0.4}

    def factory(control, treated):
        with pm.Model() as model:
            baseline = pm.Normal("baseline", 0, 2.5, shape=15)
            delta = effects("delta", pm.Normal("effect", 0, 2.5), pm.HalfNormal("tau", 1), 15, centred)
            pm.Binomial("y0", 80, logit_p=baseline, observed=control)
            pm.Binomial("y1", 80, logit_p=baseline + delta, observed=treated)
        return model

    return Hierarchy(generate, factory)


def unequal_clusters(centred, clusters=30, tau=0.5):
    """Counts in clusters whose sizes change by replicate, under uniform priors that are far too wide."""

    def generate(rng):
        cluster = np.repeat(np.arange(clusters), 1 + rng.poisson(5, clusters))
        y = rng.poisson(np.exp(0.5 + 0.4 * (cluster % 2) + rng.normal(0, tau, clusters)[cluster]))
        return {"y": y, "cluster": cluster}, {"effect": 0.4, "tau": tau}

    def factory(y, cluster):
        with pm.Model() as model:
            u = effects("u", pm.Uniform("a", -10, 50), pm.Uniform("tau", 0, 100), clusters, centred)
            log_rate = u[cluster] + pm.Uniform("effect", -5, 25) * (cluster % 2)
            pm.Poisson("obs", pm.math.exp(log_rate), observed=y)
        return model

    return Hierarchy(generate, factory)


def measurement_error(centred, n=60):
    """A regression on a covariate that is seen only with noise."""

    def generate(rng):
        x = rng.normal(1, 1, n)
        return {"seen": rng.normal(x, 0.5), "y": rng.normal(0.5 + 0.8 * x, 0.7)}, {"slope": 0.8, "sigma": 0.7}

    def factory(seen, y):
        with pm.Model() as model:
            x = effects("x", pm.Normal("mean", 0, 3), pm.HalfNormal("sd", 2), n, centred)
            pm.Normal("noisy", x, 0.5, observed=seen)
            line = pm.Normal("a", 0, 3) + pm.Normal("slope", 0, 3) * x
            pm.Normal("obs", line, pm.HalfNormal("sigma", 2), observed=y)
        return model

    return Hierarchy(generate, factory)


def gaps(n=80, share=0.2):
    """A regression on a covariate with missing values, which PyMC imputes."""

    def generate(rng):
        x = rng.normal(1, 1, n)
        data = {"x": np.where(rng.random(n) < share, np.nan, x), "y": rng.normal(0.5 + 0.8 * x, 0.7)}
        return data, {"slope": 0.8, "sigma": 0.7}

    def factory(x, y):
        with pm.Model() as model:
            whole = pm.Normal("x", pm.Normal("mean", 0, 3), pm.HalfNormal("sd", 2), observed=x)
            line = pm.Normal("a", 0, 3) + pm.Normal("slope", 0, 3) * whole
            pm.Normal("obs", line, pm.HalfNormal("sigma", 2), observed=y)
        return model

    return Hierarchy(generate, factory)


def through_bambi(centred):
    """The logistic trial of 30 clusters, as a formula with the same priors."""
    import bambi as bmb

    trial, group = mixed("logistic", 30, 20, centred), np.repeat(np.arange(30), 20)

    def generate(rng):
        data, truths = trial.generate(rng)
        frame = pd.DataFrame(data | {"arm": group % 2, "group": group})
        return {"frame": frame}, {"arm": truths["effect"], "1|group_sigma": truths["tau"]}

    def factory(frame):
        priors = dict.fromkeys(["Intercept", "arm", "x"], bmb.Prior("Normal", mu=0, sigma=2.5))
        priors["1|group"] = bmb.Prior("Normal", mu=0, sigma=bmb.Prior("HalfNormal", sigma=1))
        options = {"priors": priors, "noncentered": not centred, "center_predictors": False}
        return bmb.Model("y ~ arm + x + (1|group)", frame, family="bernoulli", **options)

    return Hierarchy(generate, factory)
