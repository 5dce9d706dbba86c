"""Hierarchical models as users write them, against answers that share no code with the sampler."""

from functools import partial

import arviz as az
import numpy as np
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hierarchies
import misspec
from examples import run
from hard_posteriors import eight_schools, errors, normal, on_grid
from hierarchy_answers import exact_meta, run_case
from misspec import Method
from misspec.inference.compiler.backends.softplus import fast_softplus
from misspec.inference.samplers import Auto, stages
from misspec.inference.samplers.nested.axes import cubic_weights
from misspec.inference.samplers.nested.newton import _inverse_root
from misspec.inference.samplers.routes import after
from misspec.inference.samplers.transformations import partly_centre
from misspec.models.math.jax_runtime import tracing


@pytest.mark.parametrize(
    ("name", "centred", "datasets"),
    [
        ("meta 3, tau 0", True, 10),
        ("meta 5, tau 2", False, 10),
        ("meta 100, tau 0", True, 5),
        ("meta 5, precision", True, 10),
        ("meta 20, tau 3, uniform", True, 5),
        ("basket, no response", True, 4),
        ("linear 40", False, 3),
        ("beta-binomial", True, 3),
        ("gamma-Poisson", True, 3),
        ("slopes", True, 1),
        ("crossed", False, 1),
        pytest.param("correlated slopes", True, 1, marks=pytest.mark.slow),
        ("unequal, wide priors, tau 1.5", True, 2),
        pytest.param("measurement error", True, 1, marks=pytest.mark.slow),
    ],
)
def test_a_hierarchy_takes_the_fast_path_and_is_right(name, centred, datasets):
    counts = run_case(name, datasets, centred)
    assert (counts["ok"], counts["fast"], counts["wrong"]) == (datasets, datasets, 0)


@pytest.mark.slow
def test_many_small_logistic_groups_agree_with_quadrature():
    def generate(rng):
        return {"y": rng.binomial(3, 1 / (1 + np.exp(-rng.normal(-0.5, 1, 300))))}, {"mu": -0.5, "tau": 1}

    def factory(y):
        with pm.Model() as model:
            logits = pm.Normal("logits", pm.Normal("mu", 0, 2), pm.Uniform("tau", 0, 100), shape=300)
            pm.Binomial("obs", 3, logit_p=logits, observed=y)
        return model

    def exact(y):
        z, weights = np.polynomial.hermite_e.hermegauss(40)

        def log_density(mu, tau):
            p = 1 / (1 + np.exp(-mu[..., None] - tau[..., None] * z))
            each = (
                count * np.log(p**k * (1 - p) ** (3 - k) @ weights) for k, count in enumerate(np.bincount(y))
            )
            return normal(mu, 0, 2) + sum(each)

        return on_grid(log_density, 150, mu=(-2, 1), tau=(0, 3))

    result = run(generate, factory, 4)
    assert set(result.fits["sampler"]) == {"hierarchical"}
    assert not errors(result, exact)["wrong"].any()


META = hierarchies.meta_analysis(6, centred=True)


def test_a_fit_does_not_depend_on_its_batch_and_replays_as_real_chains():
    result = run(*META, 50)
    few = run(*META, 3)
    np.testing.assert_array_equal(result.estimates["mean"][:6], few.estimates["mean"])
    exact = exact_meta(**result.data(40))
    for fit in (result.replay(40), misspec.posterior(META.factory, result.data(40))):
        assert az.rhat(fit)["tau"] < 1.01
        assert fit.log_likelihood["obs"].shape == (4, 1000, 6)
        for name, draws in {"tau": fit.posterior["tau"], "theta[2]": fit.posterior["theta"][..., 2]}.items():
            assert draws.mean() == pytest.approx(exact[name].mean, abs=4 * exact[name].sd / np.sqrt(2000))


def test_calibration_and_the_tempered_repair_use_the_fast_path():
    data = META.generate(np.random.default_rng(0))[0]
    calibration = misspec.calibrate(META.factory, data, replicates=300, workers=1, progress=False)
    assert calibration.passed
    assert (calibration.result.fits["sampler"] == "hierarchical").mean() > 0.97
    trial = hierarchies.mixed("linear", 12, 10, centred=True)
    result = run(
        trial.generate, {"plain": trial.factory, "tempered": misspec.robust(trial.factory, "tempered")}, 2
    )
    assert set(result.fits["sampler"]) == {"hierarchical"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "exact"),
    [
        (eight_schools(centred=True), eight_schools(centred=True).exact),
        pytest.param(hierarchies.meta_analysis(3, centred=False, tau=2), exact_meta, marks=pytest.mark.slow),
    ],
)
def test_the_fallback_does_not_run_into_a_funnel_at_either_end(model, exact):
    chains = Auto(stages=[partial(after, partly_centre, [stages.nuts])])
    result = run(model.generate, Method(model.factory, chains), 2)
    assert set(result.fits["status"]) == {"ok"}
    assert "escalated" not in result.fits
    assert not errors(result, exact)["wrong"].any()


def test_a_number_of_studies_that_the_pilot_lacks_takes_the_fast_path():
    def generate(rng):
        return hierarchies.meta_analysis(9 if rng.random() < 0.04 else 6, True).generate(rng)

    result = run(generate, lambda y, se: hierarchies.meta_analysis(len(y), True).factory(y, se), 60, seed=3)
    assert min(own for own in range(60) if len(result.data(own)["y"]) == 9) >= 16
    assert set(result.fits["sampler"]) == {"hierarchical"}
    assert not errors(result, exact_meta)["wrong"].any()


def test_a_mode_at_a_far_larger_scale_is_noticed_after_the_pilot():
    """Data far from the prior mean have two accounts: a surprising mean, or a huge spread."""
    se = np.full(10, 0.1)

    def generate(rng):
        return {"y": rng.normal(rng.choice([0, 17], p=[0.8, 0.2]), 0.12, 10), "se": se}, {"mu": 0, "tau": 0}

    result = run(generate, hierarchies.meta_analysis(10, True, prior="half-Cauchy").factory, 30)
    is_far = np.array([result.data(replicate)["y"].mean() > 9 for replicate in range(30)])
    assert is_far[16:].any()
    assert set(result.fits["status"][~is_far]) == {"ok"}
    assert not errors(result, lambda y, se: exact_meta(y, se, "half-Cauchy"))["wrong"].any()


def test_a_hierarchy_with_two_modes_is_not_taken_for_one():
    def generate(rng):
        return {"y": rng.normal(4, 0.4, 8)}, {"root": 2}

    def factory(y):
        with pm.Model() as model:
            root = pm.Normal("root", 0.3, 2)
            pm.Normal(
                "obs", pm.Normal("theta", root**2, pm.LogNormal("tau", -1, 0.3), shape=8), 0.2, observed=y
            )
        return model

    def exact(y):
        def log_density(root, log_tau):
            sd = np.hypot(np.exp(log_tau), 0.2)
            return (
                normal(root, 0.3, 2)
                + normal(log_tau, -1, 0.3)
                + sum(normal(v, root**2, sd) - np.log(sd) for v in y)
            )

        return on_grid(log_density, 600, root=(-3, 3), log_tau=(-3, 1))

    result = run(generate, factory, 2)
    assert set(result.fits["escalated"]) == {"a hierarchy, but it has several modes"}
    assert not errors(result, exact)["wrong"].any()


@given(st.integers(0, 2**32), st.integers(1, 5))
def test_the_inverse_root_is_that_of_the_inverse(seed, size):
    factor = np.random.default_rng(seed).normal(size=(3, size, size + 2))
    curvature = factor @ factor.mT + np.eye(size)
    np.testing.assert_allclose(
        _inverse_root(curvature), np.linalg.cholesky(np.linalg.inv(curvature)), atol=1e-10
    )


@given(st.integers(0, 2**32))
def test_interpolation_is_exact_for_a_cubic(seed):
    rng = np.random.default_rng(seed)
    nodes, cubic = np.cumsum(rng.uniform(0.2, 1, 7)), np.polynomial.Polynomial(rng.normal(size=4))
    at = rng.uniform(nodes[0], nodes[-1], 20)
    np.testing.assert_allclose(cubic_weights(at, nodes) @ cubic(nodes), cubic(at), atol=1e-9)


def test_the_fast_softplus_and_its_slope_are_exact_far_into_both_tails():
    x = np.r_[-np.inf, -700, np.linspace(-40, 40, 801), 700, np.inf]
    with tracing() as jax:
        from pytensor.link.jax.dispatch import jax_funcify

        softplus = jax_funcify(fast_softplus().scalar_op)
        np.testing.assert_allclose(softplus(x), np.logaddexp(0, x), rtol=1e-11)
        np.testing.assert_allclose(jax.vmap(jax.grad(softplus))(x), np.exp(-np.logaddexp(0, -x)), rtol=1e-12)
