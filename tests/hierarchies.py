"""Hierarchical models as users write them, centred or not, each with its generator."""

from collections import namedtuple

import numpy as np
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


def frailty(centred):
    """Weibull times at 25 centres of 12 patients, censored at 2."""
    centre, arm = np.repeat(np.arange(25), 12), np.arange(300) % 2

    def generate(rng):
        time = (rng.exponential(size=300) / np.exp(-0.5 - 0.4 * arm + rng.normal(0, 0.4, 25)[centre])) ** 0.8
        return {"time": np.minimum(time, 2), "event": (time < 2) * 1.0}, {"effect": -0.4, "tau": 0.4}

    def factory(time, event):
        with pm.Model() as model:
            u = effects("u", 0, pm.HalfNormal("tau", 1), 25, centred)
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
