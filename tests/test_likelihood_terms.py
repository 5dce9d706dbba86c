"""What is prior, what is likelihood, and which rows are one subject: the same however a model is compiled."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest

import misspec
from examples import normal_sample, run
from misspec import InputError, Method, robust

RNG = np.random.default_rng(0)
ARMS = {"control": np.sort(RNG.normal(0, 1, 100)), "treated": np.sort(RNG.normal(0.5, 1, 100))}
WELCH = np.sqrt(sum(y.var(ddof=1) / 100 for y in ARMS.values()))


def two_arms(control, treated):
    with pm.Model() as model:
        a, difference = pm.Normal("a", 0, 1000), pm.Normal("difference", 0, 1000)
        pm.Normal("y0", a, 3, observed=control)
        pm.Normal("y1", a + difference, 3, observed=treated)
    return model


def stacked_arms():
    return {"y": np.column_stack(list(ARMS.values())).ravel(), "arm": np.arange(200) % 2}


@pytest.mark.parametrize(
    ("factory", "data"),
    [
        (two_arms, ARMS),
        (lambda y, arm: two_arms(y[arm == 0], y[arm == 1]), stacked_arms()),
        (lambda y: two_arms(y[:100], y[100:]), {"y": np.concatenate(list(ARMS.values()))}),
        (
            lambda table: two_arms(*(own["y"].to_numpy() for _, own in table.groupby("arm"))),
            {"table": pd.DataFrame(stacked_arms())},
        ),
    ],
    ids=["two arrays", "masks", "slices", "a table"],
)
def test_two_arms_of_equal_size_are_different_subjects(factory, data):
    fit = misspec.posterior(robust(factory, "sandwich"), data)
    assert fit.posterior["difference"].std().item() == pytest.approx(WELCH, rel=0.05)
    assert fit.log_likelihood.sizes["observation"] == 200


def test_a_study_takes_the_arms_apart_too():
    def generate(rng):
        return {name: np.sort(rng.normal(size=100)) for name in ARMS}, {"difference": 0}

    result = run(generate, robust(two_arms, "sandwich"), 3)
    for row in result.estimates.itertuples():
        welch = np.sqrt(sum(y.var(ddof=1) / 100 for y in result.data(row.replicate).values()))
        assert row.sd == pytest.approx(welch, rel=0.03)


def paired_by_a_dimension(control, treated):
    with pm.Model(coords={"subject": range(100)}) as model:
        a, difference = pm.Normal("a", 0, 1000), pm.Normal("difference", 0, 1000)
        pm.Normal("y0", a, 3, observed=control, dims="subject")
        pm.Normal("y1", a + difference, 3, observed=treated, dims="subject")
    return model


@pytest.mark.parametrize("method", [paired_by_a_dimension, Method(two_arms, same_subjects=[("y0", "y1")])])
def test_a_named_dimension_or_the_user_pairs_the_terms(method):
    fit = misspec.posterior(robust(method, "sandwich"), ARMS)
    paired = np.std(ARMS["treated"] - ARMS["control"], ddof=1) / 10
    assert fit.posterior["difference"].std().item() == pytest.approx(paired, rel=0.06)
    assert fit.log_likelihood.sizes["observation"] == 100


TIMES = misspec.Truth("weibull", shape=2, scale=1).sample(RNG, 60, 1.2)


def in_two_parts(hazard):
    def factory(time, event):
        with pm.Model() as model:
            rate = pm.Gamma("rate", 1, 1)
            pm.Potential("deaths", event * pm.math.log(hazard(rate, time)))
            pm.Potential("exposure", -(rate * time).sum())
        return model

    return factory


def test_terms_that_share_a_column_are_one_subject_and_unclear_ones_are_asked_about():
    sharing, apart = in_two_parts(lambda rate, time: rate * time), in_two_parts(lambda rate, time: rate)
    assert misspec.posterior(sharing, TIMES).log_likelihood.sizes["observation"] == 60
    with pytest.raises(InputError, match=r"same_subjects=\[\('deaths', 'exposure'\)\]"):
        misspec.posterior(robust(apart, "sandwich"), TIMES)
    fit = misspec.posterior(robust(Method(apart, same_subjects=[("deaths", "exposure")]), "sandwich"), TIMES)
    scores = TIMES["event"] - fit.posterior["rate"].mean().item() * TIMES["time"]
    white = np.sqrt(np.sum(scores**2) + 1) / (TIMES["event"].sum() + 1)
    assert np.log(fit.posterior["rate"]).std().item() == pytest.approx(white, rel=0.07)


def test_columns_of_one_table_are_asked_about_where_it_matters():
    def factory(table):
        return two_arms(table["control"], table["treated"])

    data = {"table": pd.DataFrame(ARMS)}
    with pytest.raises(InputError, match="describe the same subjects"):
        misspec.posterior(robust(factory, "sandwich"), data)
    assert misspec.posterior(factory, data).posterior["difference"].std() == pytest.approx(0.424, rel=0.06)


def censored_apart(seen, lost):
    with pm.Model() as model:
        rate = pm.Gamma("rate", 1, 1)
        pm.Exponential("obs", rate, observed=seen)
        pm.Potential("censored", -rate * lost)
    return model


def test_a_censoring_term_is_likelihood_though_the_first_data_set_has_no_censoring():
    def generate(rng):
        time = rng.exponential(1, 20)
        return {"time": np.minimum(time, 3), "event": time < 3}, {"rate": 1}

    result = run(generate, lambda time, event: censored_apart(time[event], time[~event]), 1, seed=4)
    assert result.data(0)["event"].all()
    (row,) = result.pseudo_true(500).itertuples()
    assert row.value == pytest.approx(1, abs=4 * row.error)


def test_a_potential_of_data_inside_a_dict_is_not_taken_for_prior():
    data = {"parts": {"seen": TIMES["time"][:40], "lost": np.ones(20)}}
    with pytest.raises(InputError, match="'censored' is prior or likelihood"):
        misspec.posterior(robust(lambda parts: censored_apart(**parts), "sandwich"), data)


def ridge(wrap, strength=5.0, centre=lambda y: np.zeros(2)):
    def factory(y):
        with pm.Model() as model:
            mu = pm.Flat("mu", shape=2)
            pm.Potential("ridge", -strength * (mu - centre(y)) ** 2)
            pm.Normal("obs", mu[np.arange(20) % 2], 1, observed=wrap(y))
        return model

    return factory


def around_two(rng):
    return {"y": rng.normal(2, 1, 20)}, {"mu": [2, 2]}


@pytest.mark.parametrize("wrap", [lambda y: pm.Data("y", y), lambda y: y], ids=["rebuilt", "symbolic"])
def test_a_vector_prior_written_as_a_potential_is_prior_on_every_route(wrap):
    result = run(around_two, ridge(wrap), 1)
    for row in result.pseudo_true(100).itertuples():
        assert row.value == pytest.approx(2, abs=4 * row.error)
    for fit in (result.replay(0), misspec.posterior(ridge(wrap), result.data(0))):
        assert fit.log_likelihood["obs"].sizes["observation"] == 20


def test_check_sees_that_a_potential_pulls_against_the_data():
    reading = misspec.check(ridge(lambda y: pm.Data("y", y), 100), {"y": RNG.normal(2.8, 1, 20)}).frame.iloc[
        2
    ]
    assert reading["flag"] == "flagged"
    assert "The prior" in reading["reading"]


def test_a_potential_of_a_summary_is_asked_about_only_where_it_matters():
    factory = ridge(lambda y: y, centre=lambda y: y.mean() / 2)
    result = run(around_two, factory, 1)
    with pytest.raises(InputError, match=r"'ridge' is prior or likelihood.*likelihood=\['obs', 'ridge'\]"):
        result.pseudo_true(100)
    for row in run(around_two, Method(factory, likelihood="obs"), 1).pseudo_true(100).itertuples():
        assert row.value == pytest.approx(2, abs=4 * row.error)
    with pytest.raises(InputError, match="Choose from: obs, ridge"):
        run(around_two, Method(factory, likelihood="y"), 1)


def test_calibration_does_not_take_a_potential_for_part_of_the_likelihood():
    def factory(y):
        with pm.Model() as model:
            mu = pm.Normal("mu")
            pm.Potential("ridge", -5 * mu**2)
            pm.Normal("obs", mu, observed=y)
        return model

    with pytest.raises(InputError, match="prior that has the Potential ridge"):
        misspec.calibrate(factory, {"y": np.ones(5)}, simulate=lambda rng, mu: {"y": rng.normal(mu, 1, 5)})


@pytest.mark.parametrize("prior", [lambda: pm.Uniform("p", 0, 1), lambda: pm.Beta("p", 1, 12)])
def test_sensitivity_is_arvizs_answer_on_the_stated_scale(prior):
    def factory(y):
        with pm.Model() as model:
            pm.Bernoulli("obs", prior(), observed=y)
        return model

    y = np.array([1, 0, 0, 0, 0, 0])
    fit = misspec.posterior(factory, {"y": y})
    pm.stats.compute_log_prior(
        fit, model=factory(y), progressbar=False, compile_kwargs={"mode": "FAST_COMPILE"}
    )
    expected = az.psense(fit, group="prior")["p"].item() if np.ptp(fit.log_prior["p"].to_numpy()) else 0
    reading = misspec.check(factory, {"y": y}).frame.iloc[2]
    assert f"prior {expected:.3f}" in reading["reading"]
    assert (reading["flag"] == "flagged") == (expected > 0.05)


def test_one_odd_replicate_under_a_composite_costs_only_itself():
    def model_of(y, law):
        with pm.Model() as model:
            law("obs", pm.Normal("mu", 0, 10), 1, observed=y)
        return model

    members = {
        "normal": lambda y: model_of(y, pm.Normal),
        "trimmed": lambda y: model_of(y[np.abs(y) < 2.8], pm.Laplace),
    }
    result = run(normal_sample, misspec.pick_by_loo(members), 30)
    is_odd = [np.abs(result.data(replicate)["y"]).max() >= 2.8 for replicate in range(30)]
    assert 0 < sum(is_odd) < 10
    assert list(result.estimates["status"]) == ["failed" if odd else "ok" for odd in is_odd]
