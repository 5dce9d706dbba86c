"""The work that a fit gets, and whether it is called sound, follow the question that is asked of it."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

from examples import exponential, measure, run, weibull_times
from misspec import Method, Rule


def jeffreys(y):
    with pm.Model() as model:
        pm.Normal("obs", pm.Flat("mu"), pm.math.exp(pm.Flat("log_sigma")), observed=y)
    return model


@pytest.mark.parametrize(("level", "replicates"), [(0.95, 400), (0.999, 40)])
def test_an_interval_leaves_its_exact_tail_at_any_level(level, replicates):
    result = run(lambda rng: ({"y": rng.normal(size=10)}, {"mu": 0}), jeffreys, replicates, level=level)
    assert set(result.estimates["status"]) == {"ok"}
    y = np.array([result.data(replicate)["y"] for replicate in range(replicates)])
    law = stats.t(9, y.mean(axis=1), stats.sem(y, axis=1))
    below, above = law.cdf(result.estimates["lower"]), law.sf(result.estimates["upper"])
    assert np.mean(below + above) == pytest.approx(1 - level, rel=0.04)
    assert np.mean(below - above) == pytest.approx(0, abs=4 * stats.sem(below - above))
    assert np.std(below + above) < 0.11 * (1 - level)


@pytest.mark.parametrize("sampler", ["quadrature", "gibbs"])
@pytest.mark.slow
def test_other_samplers_work_harder_for_a_far_tail_too(sampler):
    result = run(weibull_times, Method(exponential, sampler), 1, level=0.99, interval="equal-tailed")
    for row in result.estimates.itertuples():
        law = stats.gamma(31, scale=1 / (1 + result.data(row.replicate)["y"].sum()))
        assert law.cdf(row.lower) + law.sf(row.upper) == pytest.approx(0.01, rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize(("probability", "dimension"), [(0.9999, 6), (0.975, 2), (0.99, 1)])
def test_under_one_decision_in_a_hundred_differs_from_the_exact_one(probability, dimension):
    critical = stats.norm.ppf(probability)

    def generate(rng):
        return {"y": rng.normal(critical, 1, dimension)}, {"first": critical}

    def factory(y):
        with pm.Model() as model:
            b = pm.Normal("b", 0, 1000, shape=dimension)
            pm.Deterministic("first", b[0])
            pm.Normal("obs", b, 1, observed=y)
        return model

    result = run(generate, factory, 400, decisions={"first": Rule(above=0, probability=probability)})
    exact = [result.data(replicate)["y"][0] > critical for replicate in range(400)]
    assert (result.estimates["decision"] != exact).mean() < 0.01


SES = np.array([0.1, 0.15, 0.2, 0.25, 0.3])


def meta_analysis(prior):
    def factory(y):
        with pm.Model() as model:
            tau = prior()
            pm.Deterministic("tau_squared", tau**2)
            pm.Normal("obs", pm.Normal("mu", 0, 2), pm.math.sqrt(tau**2 + SES**2), observed=y)
        return model

    return factory


def no_heterogeneity(rng):
    return {"y": rng.normal(0.3, SES)}, {"tau": 0, "tau_squared": 0}


def exact_set_reaches_zero(y):
    tau = np.linspace(0, 3, 3001)
    covariances = 4 + (tau[:, None, None] ** 2 + SES**2) * np.eye(5)
    logs = -np.linalg.slogdet(covariances)[1] - np.linalg.solve(covariances, y[:, None])[..., 0] @ y
    density = np.exp(logs / 2 - 2 * tau**2)
    return density[density > density[0]].sum() / density.sum() < 0.95


def test_a_set_reaches_the_bound_of_its_support():
    result = run(no_heterogeneity, meta_analysis(lambda: pm.HalfNormal("tau", 0.5)), 200)
    exact = np.array([exact_set_reaches_zero(result.data(replicate)["y"]) for replicate in range(200)])
    covered = result.estimates.query("estimand == 'tau'")["covered"].to_numpy(bool)
    assert exact.mean() > 0.93
    assert (covered != exact).mean() <= 0.02
    assert measure(result, "coverage", estimand="tau_squared").value >= covered.mean()


def test_a_set_stops_short_of_a_bound_that_its_prior_rules_out():
    result = run(no_heterogeneity, meta_analysis(lambda: pm.LogNormal("tau", -2, 2)), 30)
    assert (result.estimates.query("estimand == 'tau'")["lower"] > 0).all()


@pytest.mark.parametrize("sampler", ["auto", "metropolis-hastings"])
def test_a_set_reaches_an_upper_bound_under_any_sampler(sampler):
    def factory(y):
        with pm.Model() as model:
            pm.Binomial("obs", 12, pm.Uniform("p"), observed=y)
        return model

    (row,) = run(lambda rng: ({"y": 12}, {"p": 1}), Method(factory, sampler), 1).estimates.itertuples()
    assert (row.upper, row.covered) == (1, True)
    assert row.lower == pytest.approx(0.05 ** (1 / 13), abs=0.02)


@pytest.mark.parametrize("size", [2, 1])
def test_a_mean_that_rests_on_a_few_points_is_not_sound(size):
    def generate(rng):
        return {"y": rng.normal(0.5, 0.3, size)}, {"ratio": 1, "skewed": 1}

    def factory(y):
        with pm.Model() as model:
            b = pm.Normal("b", 0, 10, shape=size)
            pm.Deterministic("ratio", (b[1] if size == 2 else 1) / b[0])
            pm.Deterministic("skewed", pm.math.exp(b[0]))
            pm.Normal("obs", b, 1, observed=y)
        return model

    estimates = run(generate, factory, 40).estimates
    assert set(estimates.query("estimand == 'ratio'")["status"]) == {"unreliable"}
    assert set(estimates.query("estimand == 'skewed'")["status"]) == {"ok"}


def jeffreys_scale():
    tau = pm.Uniform("tau", 0, 100)
    pm.Potential("jeffreys", -pm.math.log(tau))
    return tau


@pytest.mark.parametrize(
    ("scale", "is_centred", "status"),
    [
        (lambda: pm.math.exp(pm.Flat("log_tau")), True, "unreliable"),
        (lambda: pm.math.exp(-pm.Flat("log_precision") / 2), False, "unreliable"),
        (jeffreys_scale, False, "unreliable"),
        (lambda: pm.HalfFlat("tau"), True, "ok"),
    ],
)
def test_an_improper_posterior_with_a_clean_peak_is_not_ok(scale, is_centred, status):
    def factory(y):
        with pm.Model() as model:
            mu, tau = pm.Normal("mu", 0, 5), scale()
            if is_centred:
                pm.Normal("obs", pm.Normal("means", mu, tau, shape=12), 0.25, observed=y)
            else:
                pm.Normal("obs", mu, pm.math.sqrt(tau**2 + 0.25**2), observed=y)
        return model

    result = run(lambda rng: ({"y": rng.normal(1, 1.5, 12)}, {"mu": 1}), factory, 4)
    assert set(result.estimates["status"]) == {status}
