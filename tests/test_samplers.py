from dataclasses import replace

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.compile.ops import wrap_py
from scipy import special, stats

import hard_posteriors
import misspec
import workloads
from examples import exact_exponential, exponential, normal, normal_sample, run, weibull_times
from hard_posteriors import errors, exact_weibull, frozen
from misspec import Method
from misspec.inference.samplers import (
    SAMPLERS,
    Draws,
    GibbsStep,
    MetropolisHastings,
    MetropolisHastingsStep,
    stages,
)
from workloads import small, small_data

GENERAL = [name for name in SAMPLERS if name not in ("exact", "quadrature")]


def assert_within_monte_carlo_error(result, exact, ess=1000):
    """The tolerance is that of so many independent draws, whatever the sampler claims for itself."""
    assert (result.estimates["status"] == "ok").all()
    found = errors(result, exact)
    assert (found["error"] < 4 / np.sqrt(ess)).all()
    assert (np.abs(found["held"] - 0.95) < 4 * np.sqrt(0.95 * 0.05 / ess)).all()
    assert np.sqrt(np.mean(found["error"] ** 2)) < 2.5 / np.sqrt(ess)


@pytest.mark.slow
@pytest.mark.parametrize("sampler", [*GENERAL, "quadrature"])
def test_every_sampler_agrees_with_the_conjugate_posterior(sampler):
    assert_within_monte_carlo_error(run(weibull_times, Method(exponential, sampler), 3), exact_exponential)


@pytest.mark.parametrize("sampler", GENERAL)
@pytest.mark.slow
def test_every_sampler_agrees_with_quadrature_on_the_weibull(sampler):
    assert_within_monte_carlo_error(run(small_data, Method(small, sampler), 2), exact_weibull)


@pytest.mark.parametrize("name", hard_posteriors.CASES)
def test_hard_posteriors_are_right(name):
    counts = hard_posteriors.run_case(name, 4)
    assert counts["wrong"] == counts["failed"] == 0
    assert counts["ok"] == 4


def test_a_chain_on_a_posterior_with_two_modes_is_not_trusted():
    case = hard_posteriors.CASES["squared-lopsided"]
    estimates = run(case.generate, Method(case.factory, "metropolis-hastings"), 3).estimates
    assert set(estimates["reason"]) == {"the posterior has several modes"}


def test_an_improper_posterior_is_labelled():
    def factory(y):
        with pm.Model() as model:
            pm.Potential("obs", -pt.softplus(y.sum() - pm.Flat("mu")))
        return model

    assert set(run(normal_sample, factory, 2).estimates["reason"]) == {"the posterior looks improper"}


def test_a_failed_parameter_check_means_zero_density():
    def factory(y):
        with pm.Model() as model:
            pm.Exponential("obs", pm.Normal("rate", 0, 1), observed=y[:2])
        return model

    def exact(y):
        return hard_posteriors.on_grid(lambda r: 2 * np.log(r) - r * y[:2].sum() - r**2 / 2, rate=(0, 8))

    assert not errors(run(weibull_times, factory, 5), exact)["wrong"].any()


def test_gibbs_draws_a_conjugate_rate_exactly():
    estimates = run(weibull_times, Method(exponential, "gibbs"), 3).estimates
    assert (estimates["acceptance"] == 1).all()
    assert (estimates["autocorrelation"].abs() < 0.05).all()


def test_a_fixed_proposal_sd_is_on_the_natural_scale():
    def generate(rng):
        return {"y": rng.exponential(0.01, 400)}, {"rate": 100}

    result = run(generate, Method(exponential, MetropolisHastings(proposal_sd=8.0)), 2)
    # For a normal target, a random walk accepts (2 / pi) atan(2 sd / proposal sd) of its proposals.
    expected = 2 / np.pi * np.arctan(2 * result.estimates["sd"] / 8)
    np.testing.assert_allclose(result.estimates["acceptance"], expected, atol=0.03)


@pytest.mark.parametrize("step", [MetropolisHastingsStep, GibbsStep])
def test_our_steps_work_in_a_plain_pm_sample(step):
    data = small_data(np.random.default_rng(0))[0]
    with small(**data):
        trace = pm.sample(2000, tune=500, chains=2, cores=1, step=step(), random_seed=1, progressbar=False)
    for name, exact in exact_weibull(**data).items():
        assert trace.posterior[name].mean() == pytest.approx(
            exact.mean, abs=4 * exact.sd / np.sqrt(az.ess(trace)[name].item())
        )
        assert trace.posterior[name].std() == pytest.approx(exact.sd, rel=0.12)


def test_our_steps_share_a_model_with_each_other():
    y = np.random.default_rng(0).normal(3, 2, 40)
    with normal(y) as model:
        steps = [GibbsStep([model["mu"]]), MetropolisHastingsStep([model["sigma"]])]
        trace = pm.sample(2000, tune=300, chains=2, cores=1, step=steps, random_seed=1, progressbar=False)
    exact = misspec.posterior(normal, {"y": y}).posterior
    for name in ("mu", "sigma"):
        assert trace.posterior[name].mean() == pytest.approx(
            exact[name].mean().item(), abs=0.15 * exact[name].std().item()
        )


def test_discrete_variables_are_fitted():
    def generate(rng):
        return {"y": rng.normal(1, 1)}, {"on": 1}

    def factory(y):
        with pm.Model() as model:
            pm.Normal("obs", pm.Bernoulli("on", 0.3) + pm.Normal("noise"), 1, observed=y)
        return model

    result = run(generate, factory, 2)
    for row in result.estimates.itertuples():
        exact = special.expit(np.log(3 / 7) + (2 * result.data(row.replicate)["y"] - 1) / 4)
        assert row.status == "ok"
        assert row.mean == pytest.approx(exact, abs=4 * 0.5 / np.sqrt(2000))


def test_a_graph_that_jax_cannot_take_is_fitted_with_a_note():
    @wrap_py(itypes=[pt.dscalar], otypes=[pt.dscalar])
    def black_box(rate):
        return np.asarray(1.0 * rate)

    def factory(y):
        with pm.Model() as model:
            pm.Exponential("obs", black_box(pm.Gamma("rate", 1, 1)), observed=y)
        return model

    result = run(weibull_times, factory, 3)
    assert_within_monte_carlo_error(result, exact_exponential)
    assert "does not lower to JAX" in result.notes[0]


def test_a_new_sampler_is_one_class():
    class Conjugate:
        def sample(self, problem):
            laws = [stats.gamma(1 + len(a["y"]), scale=1 / (1 + a["y"].sum())) for a in problem.arguments]
            rates = np.array([law.rvs(4000, random_state=problem.rng(row)) for row, law in enumerate(laws)])
            yield Draws(problem, problem.rows, np.log(rates)[:, :, None], sampler="conjugate", ess=4000)

    assert_within_monte_carlo_error(run(weibull_times, Method(exponential, Conjugate())), exact_exponential)


def test_parameters_on_very_different_scales_need_no_tuning():
    def generate(rng):
        return {"y": rng.normal([1e6, 1e-6], [1e4, 1e-7])}, {"big": 1e6, "small": 1e-6}

    def factory(y):
        with pm.Model() as model:
            pm.Normal("obs", [pm.Normal("big", 0, 1e9), pm.Normal("small", 0, 1)], [1e4, 1e-7], observed=y)
        return model

    result = run(generate, factory)
    assert set(result.estimates["sampler"]) == {"importance"}
    assert_within_monte_carlo_error(
        result, lambda y: {"big": frozen(stats.norm(y[0], 1e4)), "small": frozen(stats.norm(y[1], 1e-7))}
    )


def test_a_light_mode_in_a_funnel_is_weighed_and_the_fit_is_right():
    from_modes = misspec.samplers.Auto(lambda problem: None, [stages.importance])
    study = misspec.Study(workloads.grouped_data, {"centred": Method(workloads.hierarchical, from_modes)})
    result = study.run(12, seed=1, workers=1)
    assert set(result.estimates["status"]) == {"ok"}
    axes = np.linspace(-2, 4, 121), np.linspace(-3, 2, 121), np.linspace(-0.5, 0.5, 61)
    mu, log_tau, log_sigma = np.meshgrid(*axes, indexing="ij")
    for row in result.estimates.query("estimand == 'tau'").itertuples():
        y = result.data(row.replicate)["y"].reshape(12, 15)
        # With the group means integrated out, three parameters are left for a grid.
        spread = np.sqrt(np.exp(2 * log_tau) + np.exp(2 * log_sigma) / 15)
        between = sum(-np.log(spread) - ((mean - mu) / spread) ** 2 / 2 for mean in y.mean(axis=1))
        within = -168 * log_sigma - 15 * y.var(axis=1).sum() / 2 * np.exp(-2 * log_sigma)
        weights = special.softmax(
            between + within - ((mu / 5) ** 2 + (log_tau / 0.7) ** 2 + log_sigma**2) / 2
        )
        assert abs(row.mean - np.sum(weights * np.exp(log_tau))) < 4 * row.sd / np.sqrt(2000)


def test_each_nutpie_chain_has_a_start_of_its_own(monkeypatch):
    import nutpie

    starts, sample = [], nutpie.sample

    def watched(compiled, **options):
        def start(seed):
            starts.append(compiled.initial_point_func(seed))
            return starts[-1]

        return sample(replace(compiled, initial_point_func=start), **options)

    monkeypatch.setattr(nutpie, "sample", watched)
    rng = np.random.default_rng(0)
    list(misspec.fit_many(Method(exponential, "nuts"), [weibull_times(rng)[0] for _ in range(5)]))
    assert len(np.unique(starts)) == len(starts) >= 20
