"""Steps, edges, circles, far data and discrete variables, against independent answers."""

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import misspec
from examples import run
from hard_posteriors import errors
from rough_posteriors import ROUGH

SLOW = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "sampler"),
    [
        ("change point", "adaptive"),
        ("shifted exponential", "adaptive"),
        ("von Mises at the cut", "quadrature"),
        ("near 1e9", "importance"),
        ("near -3e10, known SD", "quadrature"),
        ("responders", "importance"),
        ("outlying sites", "quadrature"),
        ("EXNEX, mixture", "hierarchical"),
        pytest.param("threshold", "adaptive", marks=SLOW),
        pytest.param("von Mises with its spread", "importance", marks=SLOW),
        pytest.param("60 levels", "importance", marks=SLOW),
        pytest.param("discrete change point", "importance", marks=SLOW),
        pytest.param("spike and slab", "importance", marks=SLOW),
        pytest.param("EXNEX, indicators", "hierarchical", marks=SLOW),
        pytest.param("EXNEX, non-centred", "hierarchical", marks=SLOW),
    ],
)
def test_it_needs_no_chains_and_is_right(name, sampler):
    case = ROUGH[name]
    result = run(case.generate, case.factory, 3)
    assert set(result.fits["sampler"]) == {sampler}
    assert set(result.fits["status"]) == {"ok"}
    assert not errors(result, case.exact)["wrong"].any()


def test_indicators_are_drawn_back_for_real_data_as_chains_with_a_likelihood():
    case = ROUGH["responders"]
    data = case.generate(np.random.default_rng(4))[0]
    fit, exact = misspec.posterior(case.factory, data), case.exact(**data)
    assert set(np.unique(fit.posterior["works"])) == {0, 1}
    assert fit.log_likelihood["obs"].shape == (4, 1000, 60)
    assert az.rhat(fit, var_names=["gain"])["gain"] < 1.01
    for name, law in exact.items():
        assert fit.posterior[name].mean() == pytest.approx(law.mean, abs=4 * law.sd / np.sqrt(2000) + 1e-3)


@pytest.mark.slow
def test_a_fit_does_not_depend_on_its_batch():
    for name in ("threshold", "outlying sites"):
        many, few = (run(*ROUGH[name][:2], count).estimates for count in (40, 2))
        np.testing.assert_array_equal(many["mean"][: len(few)], few["mean"])


def test_a_model_with_nothing_but_discrete_variables():
    def factory(y):
        with pm.Model() as model:
            pm.Binomial("obs", pm.DiscreteUniform("size", 5, 30), 0.4, observed=y)
        return model

    result = run(lambda rng: ({"y": rng.binomial(15, 0.4, 4)}, {"size": 15}), factory, 3)
    sizes = np.arange(5, 31)
    assert set(result.fits["sampler"]) == {"enumeration"}
    for row in result.estimates.itertuples():
        mass = special.softmax(
            stats.binom.logpmf(result.data(row.replicate)["y"][:, None], sizes, 0.4).sum(axis=0)
        )
        assert row.mean == pytest.approx(mass @ sizes, abs=4 * row.sd / 64)


def test_indicators_of_groups_are_summed_whatever_the_number_of_rows():
    case = ROUGH["outlying sites"]

    def generate(rng):
        data, truths = case.generate(rng)
        rows = rng.integers(25, 31)
        return {name: column[:rows] for name, column in data.items()}, truths

    result = run(generate, case.factory, 8)
    assert not result.notes
    assert set(result.fits["sampler"]) == {"quadrature"}
    assert not errors(result, case.exact)["wrong"].any()


@SLOW
def test_a_dependence_that_the_probes_miss_is_caught():
    """The two indicators meet only where the mean is above 2, and the probes are near 0."""

    def factory(y):
        with pm.Model() as model:
            mu, on = pm.Normal("mu", 0, 3), pm.Bernoulli("on", 0.4, shape=2)
            pm.Normal("obs", mu, 1, observed=y)
            pm.Potential("together", pt.switch(mu > 2, 3.0 * on.prod(), 0))
        return model

    result = run(lambda rng: ({"y": rng.normal(5, 1, 20)}, {"on": [1, 1]}), factory, 1)
    both = 0.16 * np.exp(3)
    assert set(result.fits["status"]) == {"ok"}
    np.testing.assert_allclose(result.estimates["mean"], (both + 0.24) / (both + 0.84), atol=0.035)


@SLOW
def test_a_count_with_no_upper_bound_goes_to_pymcs_steps_and_says_why():
    def factory(y):
        with pm.Model() as model:
            pm.Normal("obs", pm.Poisson("count", 3), 2, observed=y)
        return model

    result = run(lambda rng: ({"y": rng.normal(3, 2)}, {"count": 3}), factory, 1)
    counts = np.arange(40)
    mass = special.softmax(
        stats.poisson.logpmf(counts, 3) + stats.norm.logpdf(result.data(0)["y"], counts, 2)
    )
    (row,) = result.estimates.itertuples()
    assert (row.sampler, row.escalated) == ("pymc", "a discrete variable has no fixed, finite range")
    assert row.mean == pytest.approx(mass @ counts, abs=4 * row.sd / np.sqrt(2000))
