"""Posteriors chosen to be hard, each a user's factory beside an exact answer that shares no code with it.

A fit is wrong when a parameter's mean is off by over 0.15 posterior SD, or its 95% set holds under 93% or
over 97% of the exact posterior.
"""

from collections import namedtuple

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

import misspec
from misspec.analysis.performance.table import sets_of
from workloads import small, small_data

Exact = namedtuple("Exact", "mean sd cdf")
Case = namedtuple("Case", "generate factory exact")


def frozen(law):
    return Exact(law.mean(), law.std(), law.cdf)


def on_nodes(nodes, mass):
    mean = mass @ nodes
    cumulative = np.cumsum(mass) - mass / 2
    return Exact(mean, np.sqrt(mass @ (nodes - mean) ** 2), lambda x: np.interp(x, nodes, cumulative))


def grid_mass(log_density, ranges, size):
    """Midpoint-rule masses on a box, which is first shrunk to where the mass is."""
    for _ in range(2):
        axes = [np.linspace(low, high, 2 * size + 1)[1::2] for low, high in ranges]
        with np.errstate(all="ignore"):
            logp = np.nan_to_num(log_density(*np.ix_(*axes)), nan=-np.inf)
        mass = np.exp(logp - logp.max())
        mass /= mass.sum()
        margins = [mass.sum(axis=tuple(set(range(mass.ndim)) - {i})) for i in range(mass.ndim)]
        held = [np.searchsorted(np.cumsum(margin), [1e-6, 1 - 1e-6]) for margin in margins]
        ranges = [
            (max(low, axis[a] - (high - low) / size), min(high, axis[b] + (high - low) / size))
            for axis, (a, b), (low, high) in zip(axes, held, ranges, strict=True)
        ]
    return axes, margins, mass


def on_grid(log_density, size=None, **ranges):
    size = size or {1: 20_000, 2: 300, 3: 90}[len(ranges)]
    axes, margins, _ = grid_mass(log_density, list(ranges.values()), size)
    return {name: on_nodes(axis, margin) for name, axis, margin in zip(ranges, axes, margins, strict=True)}


def normal(x, mean, sd):
    return -(((x - mean) / sd) ** 2) / 2


def exact_weibull(time, event):
    def log_density(scale, shape):
        k, total = np.exp(shape), np.log(time) @ event
        hazard = np.exp(special.logsumexp(k[..., None] * np.log(time), axis=-1) - k * scale)
        likelihood = event.sum() * (shape - k * scale) + k * total - hazard
        return likelihood + normal(scale, 0, 5) + normal(shape, 0, 1)

    return on_grid(log_density, 600, log_scale=(-10, 28), log_shape=(-5, 5))


def few_events(counts):
    def generate(rng):
        while True:
            times, limits = np.exp(0.7) * rng.weibull(1.5, 10), rng.uniform(0.2, 1, 10)
            if (times <= limits).sum() in counts:
                data = {"time": np.minimum(times, limits), "event": (times <= limits) * 1.0}
                return data, {"log_scale": 0.7, "log_shape": 0.4}

    return Case(generate, small, exact_weibull)


def exponential(n):
    def factory(y):
        with pm.Model() as model:
            pm.Exponential("obs", pm.Gamma("rate", 0.1, 0.1), observed=y)
        return model

    return Case(
        lambda rng: ({"y": rng.exponential(1, n)}, {"rate": 1}),
        factory,
        lambda y: {"rate": frozen(stats.gamma(0.1 + n, scale=1 / (0.1 + y.sum())))},
    )


def gamma():
    def factory(y):
        with pm.Model() as model:
            pm.Gamma("obs", pt.exp(pm.Normal("a", 0, 2)), pt.exp(pm.Normal("b", 0, 2)), observed=y)
        return model

    def exact(y):
        def log_density(a, b):
            k = np.exp(a)
            likelihood = len(y) * (k * b - special.gammaln(k)) + k * np.log(y).sum() - np.exp(b) * y.sum()
            return likelihood + normal(a, 0, 2) + normal(b, 0, 2)

        return on_grid(log_density, a=(-3, 5), b=(-5, 5))

    return Case(lambda rng: ({"y": rng.gamma(2, 1, 30)}, {"a": np.log(2), "b": 0}), factory, exact)


def generalised_gamma():
    def terms(y, mu, log_sigma, q, maths, gammaln):
        a, qw = q**-2, q * (maths.log(y) - mu) / maths.exp(log_sigma)
        return maths.log(abs(q)) + a * maths.log(a) - gammaln(a) - log_sigma + a * (qw - maths.exp(qw))

    def factory(y):
        with pm.Model() as model:
            mu, log_sigma = pm.Normal("mu", 0, 5), pm.Normal("log_sigma", 0, 1)
            pm.Potential("obs", terms(y, mu, log_sigma, pm.Normal("q", 0, 1.5, initval=0.5), pt, pt.gammaln))
        return model

    def exact(y):
        def log_density(mu, log_sigma, q):
            a, slope = q**-2, q / np.exp(log_sigma)
            powers = special.logsumexp(slope[..., None] * np.log(y), axis=-1)
            constant = np.log(abs(q)) + a * np.log(a) - special.gammaln(a) - log_sigma
            likelihood = len(y) * constant + a * (
                slope * (np.log(y).sum() - len(y) * mu) - np.exp(powers - slope * mu)
            )
            return likelihood + normal(mu, 0, 5) + normal(log_sigma, 0, 1) + normal(q, 0, 1.5)

        return on_grid(log_density, 120, mu=(-2, 3), log_sigma=(-3.5, 1), q=(-7, 8.01))

    def generate(rng):
        return {"y": np.exp(0.5 + 0.7 * np.log(rng.gamma(4, 0.25, 30)) / 0.5)}, {
            "mu": 0.5,
            "log_sigma": -0.36,
            "q": 0.5,
        }

    return Case(generate, factory, exact)


def cauchy():
    def factory(y):
        with pm.Model() as model:
            pm.Cauchy("obs", pm.Normal("mu", 0, 10), 1, observed=y)
        return model

    def exact(y):
        return on_grid(
            lambda mu: normal(mu, 0, 10) - np.log1p((y[:, None] - mu) ** 2).sum(axis=0), mu=(-80, 80)
        )

    return Case(lambda rng: ({"y": rng.standard_cauchy(3)}, {"mu": 0}), factory, exact)


def squared_mean(prior_mean, prior_sd, shift=0.0, others=0):
    def generate(rng):
        return {"y": rng.normal(9, 1), "z": rng.normal(0, 0.1, 5)}, {"mu": 3} | (
            {"m": np.zeros(5)} if others else {}
        )

    def factory(y, z):
        with pm.Model() as model:
            pm.Normal("obs", (pm.Normal("mu", prior_mean, prior_sd) - shift) ** 2, 1, observed=y)
            if others:
                pm.Normal("more", pm.Normal("m", 0, 5, shape=5), 0.1, observed=z)
        return model

    def exact(y, z):
        found = on_grid(
            lambda mu: normal(mu, prior_mean, prior_sd) + normal(y, (mu - shift) ** 2, 1), mu=(-20, 20)
        )
        precision = 100 + 1 / 25
        return found | {
            f"m[{i}]": frozen(stats.norm(100 * z[i] / precision, precision**-0.5)) for i in range(others)
        }

    return Case(generate, factory, exact)


def two_exponentials(apart, sd):
    def factory(y):
        with pm.Model() as model:
            share = pm.math.sigmoid(pm.Normal("w", 0, 1))
            a, b = pt.exp(pm.Normal("a", -apart, sd)), pt.exp(pm.Normal("b", apart, sd))
            pm.Mixture(
                "obs", [share, 1 - share], [pm.Exponential.dist(a), pm.Exponential.dist(b)], observed=y
            )
        return model

    def exact(y):
        def log_density(w, a, b):
            share, product = special.expit(w), 1.0
            for value in y:
                product = product * (
                    share * np.exp(a - np.exp(a) * value) + (1 - share) * np.exp(b - np.exp(b) * value)
                )
            return np.log(product) + normal(w, 0, 1) + normal(a, -apart, sd) + normal(b, apart, sd)

        return on_grid(log_density, w=(-5, 5), a=(-7, 7), b=(-7, 7))

    def generate(rng):
        return {"y": rng.exponential(np.where(rng.random(40) < 0.4, 1 / 0.3, 1 / 3))}, {
            "w": -0.4,
            "a": -1.2,
            "b": 1.1,
        }

    return Case(generate, factory, exact)


def logistic():
    def generate(rng):
        x = rng.normal(size=20)
        return {"x": x, "y": (rng.random(20) < special.expit(4 * x)).astype(int)}, {"a": 0, "b": 4}

    def factory(x, y):
        with pm.Model() as model:
            pm.Bernoulli("obs", logit_p=pm.Normal("a", 0, 5) + pm.Normal("b", 0, 10) * x, observed=y)
        return model

    def exact(x, y):
        def log_density(a, b):
            terms = sum(
                special.log_expit((2 * hit - 1) * (a + b * dose)) for dose, hit in zip(x, y, strict=True)
            )
            return terms + normal(a, 0, 5) + normal(b, 0, 10)

        return on_grid(log_density, 200, a=(-25, 25), b=(-10, 60))

    return Case(generate, factory, exact)


SCHOOL_SES = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def eight_schools(centred):
    def generate(rng):
        theta = rng.normal(4, 5, 8)
        return {"y": rng.normal(theta, SCHOOL_SES)}, {"mu": 4, "tau": 5, "theta": theta}

    def factory(y):
        with pm.Model() as model:
            mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
            if centred:
                theta = pm.Normal("theta", mu, tau, shape=8)
            else:
                theta = pm.Deterministic("theta", mu + tau * pm.Normal("z", shape=8))
            pm.Normal("obs", theta, SCHOOL_SES, observed=y)
        return model

    def exact(y):
        def log_density(mu, log_tau):
            tau = np.exp(log_tau)
            terms = sum(
                stats.norm.logpdf(v, mu, np.hypot(tau, se)) for v, se in zip(y, SCHOOL_SES, strict=True)
            )
            return terms + normal(mu, 0, 5) - np.log1p((tau / 5) ** 2) + log_tau

        (mu, log_tau), margins, mass = grid_mass(log_density, [(-30, 30), (-10, 6)], 200)
        found = {"mu": on_nodes(mu, margins[0]), "tau": on_nodes(np.exp(log_tau), margins[1])}
        for i, se in enumerate(SCHOOL_SES):
            pull = 1 / (1 + se**2 * np.exp(-2 * log_tau))
            means, sds = mu[:, None] + pull * (y[i] - mu[:, None]), se * np.sqrt(pull)
            mean = (mass * means).sum()
            found[f"theta[{i}]"] = Exact(
                mean,
                np.sqrt((mass * (sds**2 + (means - mean) ** 2)).sum()),
                lambda x, means=means, sds=sds: (mass * special.ndtr((x - means) / sds)).sum(),
            )
        return found

    return Case(generate, factory, exact)


def conditional(c):
    def factory(z):
        with pm.Model() as model:
            m = pm.Flat("m")
            pm.Potential(
                "obs", -((z - m) ** 2) / 2 - pt.log(pt.erfc((c - m) / 2**0.5) + pt.erfc((c + m) / 2**0.5))
            )
        return model

    def exact(z):
        return on_grid(
            lambda m: normal(z, m, 1) - np.log(special.ndtr(m - c) + special.ndtr(-m - c)), m=(-15, 15)
        )

    return Case(lambda rng: ({"z": c + rng.uniform(0, 0.5)}, {"m": 1}), factory, exact)


def uniform(declared):
    def factory(y):
        with pm.Model() as model:
            if declared:
                log_theta = pm.TruncatedNormal("log_theta", 0, 1.5, lower=np.log(y.max()))
            else:
                log_theta = pm.Normal("log_theta", 0, 1.5)
            pm.Uniform("obs", 0, pt.exp(log_theta), observed=y)
        return model

    def exact(y):
        return on_grid(lambda t: normal(t, 0, 1.5) - len(y) * t, log_theta=(np.log(y.max()), 4))

    return Case(lambda rng: ({"y": rng.uniform(0, 1, 10)}, {"log_theta": 0}), factory, exact)


def regression():
    def generate(rng):
        x, b = rng.normal(size=(100, 19)), rng.normal(size=19)
        return {"x": x, "y": x @ b + rng.normal(size=100)}, {"b": b, "variance": 1}

    def factory(x, y):
        with pm.Model() as model:
            sigma = pt.sqrt(pm.InverseGamma("variance", 2, 1))
            pm.Normal("obs", x @ pm.Normal("b", 0, 2.5 * sigma, shape=19), sigma, observed=y)
        return model

    def exact(x, y):
        covariance = np.linalg.inv(x.T @ x + np.eye(19) / 2.5**2)
        mean = covariance @ x.T @ y
        shape, scale = 2 + len(y) / 2, 1 + (y @ y - mean @ x.T @ y) / 2
        spread = np.sqrt(scale / shape * np.diag(covariance))
        found = {f"b[{i}]": frozen(stats.t(2 * shape, mean[i], spread[i])) for i in range(19)}
        return found | {"variance": frozen(stats.invgamma(shape, scale=scale))}

    return Case(generate, factory, exact)


CASES = {
    "weibull": Case(small_data, small, exact_weibull),
    "weibull-few-events": few_events((1, 2)),
    "weibull-no-events": few_events((0,)),
    **{f"exponential-{n}": exponential(n) for n in (1, 2, 5)},
    "gamma": gamma(),
    "generalised-gamma": generalised_gamma(),
    "cauchy": cauchy(),
    "squared-symmetric": squared_mean(0, 5),
    "squared-lopsided": squared_mean(2, 2),
    "squared-far": squared_mean(0, 10, shift=10),
    "squared-six": squared_mean(1, 3, others=5),
    "mixture-exchangeable": two_exponentials(0, 1.5),
    "mixture-separated": two_exponentials(1, 1),
    "logistic": logistic(),
    "schools-non-centred": eight_schools(centred=False),
    "schools-centred": eight_schools(centred=True),
    "conditional-1.96": conditional(1.96),
    "conditional-5.45": conditional(5.45),
    "uniform-undeclared": uniform(declared=False),
    "uniform-declared": uniform(declared=True),
    "regression": regression(),
}


def errors(result, exact):
    """For each row of an ok fit: the error of its mean in posterior SDs, and the exact mass of its set."""
    rows = result.estimates[result.estimates["status"] == "ok"].reset_index(drop=True)
    sets, found = sets_of(rows), []
    for replicate, group in rows.groupby("replicate"):
        truth = exact(**result.data(replicate))
        for row in group.itertuples():
            law = truth[row.estimand]
            pieces = sets[row.Index].pieces
            held = sum(law.cdf(high) - law.cdf(low) for low, high in pieces) if law.cdf else np.nan
            found.append((replicate, row.method, row.estimand, abs(row.mean - law.mean) / law.sd, held))
    table = pd.DataFrame(found, columns=["replicate", "method", "estimand", "error", "held"])
    return table.assign(wrong=(table["error"] > 0.15) | ((table["held"] - 0.95).abs() > 0.02))


def run_case(name, datasets, seed=1, cases=CASES):
    case = cases[name]
    result = misspec.Study(case.generate, {name: case.factory}).run(datasets, seed, workers=1, progress=False)
    counts, found = result.status_counts().iloc[0], errors(result, case.exact)
    return {
        "case": name,
        **counts[["ok", "escalated", "unreliable", "failed"]],
        "wrong": int(found.groupby("replicate")["wrong"].any().sum()),
        "ms per fit": round(1000 * result.timings["seconds"].sum() / datasets, 2),
    }
