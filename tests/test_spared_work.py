"""Work that is shared or put off changes no answer."""

import subprocess
import sys

import numpy as np
import pymc as pm
import pytest
from scipy import integrate, special, stats

import misspec
from misspec.analysis.posterior.comparison import leave_one_out
from misspec.analysis.posterior.draws import WeightedDraws
from misspec.models import Curves
from misspec.workflows.posterior import checked_sample
from misspec.workflows.survival.stress.analyst import Estimands


def test_a_study_starts_without_arviz():
    code = (
        "import sys, misspec; misspec.Study; sys.exit(any(name.startswith('arviz') for name in sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("follows_the_data", [False, True])
def test_draws_of_a_prior_are_shared_only_if_it_ignores_the_data(follows_the_data):
    def factory(y):
        with pm.Model() as model:
            mu = pm.Normal("mu", y.mean() if follows_the_data else 0, 1, shape=y.shape[0])
            pm.Normal("obs", mu, 1, observed=y)
        return model

    (fits,) = misspec.fit_many(factory, [{"y": np.full(2, level)} for level in (0.0, 5.0)])
    density = fits.problem.density
    density.prior_draws(0, 200)[:] = np.nan  # the caller's own copy
    centres = [density.prior_draws(row, 200).mean() for row in (0, 1)]
    assert centres == pytest.approx([0, 5 * follows_the_data], abs=0.2)
    assert density.start[:, 0].tolist() == [0, 5 * follows_the_data]


@pytest.mark.parametrize("middle", [np.mean, np.median], ids=["symbolic", "rebuilt"])
def test_a_prior_that_follows_the_data_owes_nothing_to_another_scenario(middle):
    def generate(rng, level):
        return {"y": rng.normal(level, 1, 20)}, {"mu": level}

    def factory(y):
        with pm.Model() as model:
            pm.Normal("obs", pm.Normal("mu", middle(y), 3), pm.HalfNormal("sigma", 3), observed=y)
        return model

    alone, after = (
        misspec.Study(generate, {"model": factory}, {"level": levels}).run(5, workers=1, progress=False)
        for levels in ([1e7], [0.0, 1e7])
    )
    assert alone.estimates["mean"].tolist() == after.estimates["mean"].tolist()[5:]
    assert set(after.estimates["sampler"]) == {"importance"}


def test_one_data_set_with_many_groups_is_compiled_and_right():
    y = np.random.default_rng(0).normal(1, np.sqrt(2), 300)

    def factory(y):
        with pm.Model() as model:
            effects = pm.Normal("effects", pm.Flat("mu"), pm.HalfNormal("tau", 2), shape=300)
            pm.Normal("obs", effects, 1, observed=y)
        return model

    (fits,) = misspec.fit_many(factory, [{"y": y}])
    found = fits.summary("mu").iloc[0]
    assert (fits.problem.density.template.backend, found["reason"]) == ("jax", "")
    assert found[["mean", "sd"]].tolist() == pytest.approx([y.mean(), y.std() / 300**0.5], abs=0.006)


def test_the_total_likelihood_is_the_same_whichever_way_it_comes():
    data = misspec.Truth("weibull", shape=1.5, scale=2).sample(np.random.default_rng(0), 40, follow_up=3)
    sample = checked_sample(misspec.SurvivalModel("exponential", median=False), data, 0)
    rate = sample.variables["rate"]
    exact = data["event"].sum() * np.log(rate) - rate * data["time"].sum()
    np.testing.assert_allclose(sample.total_log_likelihood, exact)
    del sample.total_log_likelihood
    sample.log_likelihood()
    np.testing.assert_allclose(vars(sample)["total_log_likelihood"], exact)


@pytest.mark.parametrize("widest", [1.2, 3, 7, 1e4])
@pytest.mark.parametrize("shape", [0.4, 2.5])
def test_laws_that_share_a_grid_keep_their_own_means(shape, widest):
    shapes, scales = shape * np.array([1, 1.5, 0.7]), np.array([1, np.sqrt(widest), widest])
    curves, means = Curves("weibull", shape=shapes, scale=scales), scales * special.gamma(1 + 1 / shapes)
    np.testing.assert_allclose(curves.mean(), means, rtol=1e-4)
    np.testing.assert_allclose(
        curves.rmst(2), means * special.gammainc(1 / shapes, (2 / scales) ** shapes), rtol=1e-5
    )


def test_one_grid_serves_every_horizon_and_discount():
    options = {"family": "exponential", "discount": 0.2, "unit": "days", "progress": False}
    plan = misspec.fit(misspec.example(), "time", "status", **options).plan
    found = Estimands(plan, [1000, 6000], ()).of(Curves("lognormal", meanlog=[[5.6]], sdlog=1.1))
    survival = stats.lognorm(1.1, scale=np.exp(5.6)).sf
    for name, rate in (("rmst", 0), ("discounted_rmst", plan.discount)):
        exact = [
            integrate.quad(lambda t, r=rate: survival(t) * np.exp(-r * t), 0, end)[0] for end in (1000, 6000)
        ]
        np.testing.assert_allclose(found[name][0], exact, rtol=1e-5)


def test_blocks_give_what_single_rows_do():
    rng = np.random.default_rng(0)
    values, weights = rng.normal(size=(9, 1024, 11)), rng.dirichlet(np.ones(1024), 9)
    weights[:, 5], values[:, 5] = 0, np.inf
    together = WeightedDraws.by_element(values, weights).summary(0.9, "hpd")
    alone = WeightedDraws(values[8:, :, 10], weights[8:]).summary(0.9, "hpd")
    assert np.isinf(values[:, 5]).all()
    assert (together.mean[-1], together.sets[-1]) == (alone.mean[0], alone.sets[0])

    terms = -rng.exponential(0.2, size=(1000, 700))
    for whole, last in zip(leave_one_out(terms), leave_one_out(terms[:, -3:]), strict=True):
        np.testing.assert_allclose(whole[-3:], last)
