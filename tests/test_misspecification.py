import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import integrate, special

import misspec
from examples import exponential, measure, normal, normal_sample, run, t_interval
from misfit_studies import alarm_rates, heteroscedastic_study, weibull_study
from misspec import InputError, Selection, SurvivalModel, Truth, robust
from misspec.analysis.posterior.comparison import quick_loo
from misspec.inference.samplers import Auto, Draws
from misspec.models import FAMILIES, adjusted_spike_slab, spike_slab


@pytest.mark.slow
def test_pseudo_true_rates_match_their_closed_form():
    def generate(rng, shape, end):
        truth = Truth("weibull", shape=shape, scale=1) if (shape, end) not in laws else laws[shape, end]
        return laws.setdefault((shape, end), truth).sample(rng, 200, end), {
            "rate": np.nan,
            "median": truth.median,
        }

    laws = {}
    result = run(
        generate,
        SurvivalModel("exponential"),
        300,
        scenarios={"shape": [0.5, 0.75, 1, 1.5, 2, 3], "end": [1.0, 1e4]},
    )
    found = result.pseudo_true(1500).query("estimand == 'rate'")
    for row in found.itertuples():
        exposure = (
            integrate.quad(lambda t, k=row.shape: np.exp(-(t**k)), 0, row.end)[0]
            if row.end < 2
            else special.gamma(1 + 1 / row.shape)
        )
        assert row.value == pytest.approx(-np.expm1(-(row.end**row.shape)) / exposure, abs=4 * row.error)
    assert found.query("shape == 1 and end > 2")["error"].item() == pytest.approx(
        1 / np.sqrt(200 * 1500), rel=0.1
    )
    where = {"estimand": "median", "shape": 2, "end": 1e4}
    against = result.select(result.performance("coverage", against="pseudo-truth"), **where)
    assert measure(result, "coverage", **where).value < 0.05 < 0.99 < against["value"].item()


@pytest.mark.slow
def test_repairs_restore_coverage_of_the_pseudo_true_rate():
    result = weibull_study(["sandwich", "tempered"]).run(1000, seed=1, workers=1, progress=False)
    assert measure(result, "coverage", shape=0.5, method="plain").value == pytest.approx(0.62, abs=0.05)
    for how in ("sandwich", "tempered"):
        coverage = measure(result, "coverage", shape=0.5, method=how)
        assert 0.93 - 2 * coverage.mcse < coverage.value < 0.97
        assert measure(result, "width", shape=1, method=how).value == pytest.approx(
            measure(result, "width", shape=1, method="plain").value, rel=0.05
        )


@pytest.mark.slow
def test_bayesbag_adds_the_bootstrap_variance_to_the_posteriors():
    y = np.random.default_rng(0).weibull(0.5, 1000)
    plain, bagged = (
        misspec.posterior(m, {"y": y}).posterior["rate"]
        for m in (exponential, robust(exponential, "bayesbag", 300))
    )
    assert bagged.var() / plain.var() == pytest.approx(1 + y.var() / y.mean() ** 2, rel=0.25)
    assert (
        measure(
            weibull_study(["bayesbag"], [0.5]).run(60, workers=1, progress=False),
            "coverage",
            method="bayesbag",
        ).value
        > 0.85
    )


def test_the_sandwich_is_whites_covariance_in_a_regression():
    result = heteroscedastic_study().run(5, workers=1, progress=False)
    for row in result.estimates.query("method == 'sandwich' and noise == 'heteroscedastic'").itertuples():
        data = result.data(row.replicate, noise=row.noise)
        x = data["x"] - data["x"].mean()
        residuals = data["y"] - np.polyval(np.polyfit(data["x"], data["y"], 1), data["x"])
        assert row.sd == pytest.approx(np.linalg.norm(x * residuals) / (x @ x), rel=0.03)


def test_a_summed_potential_still_has_pointwise_terms():
    def summed(y):
        with pm.Model() as model:
            rate = pm.Gamma("rate", 1, 1)
            pm.Potential("obs", (pm.math.log(rate) - rate * y).sum())
        return model

    def generate(rng):
        return {"y": rng.weibull(0.5, 200)}, {"rate": 0.5}

    sds = (
        run(generate, {"a": robust(summed, "sandwich"), "b": robust(exponential, "sandwich")}, 3)
        .estimates["sd"]
        .to_numpy()
    )
    np.testing.assert_allclose(sds[::2], sds[1::2], rtol=1e-3)


def test_a_model_without_pointwise_terms_is_refused():
    def sufficient(y):
        with pm.Model() as model:
            pm.Potential("obs", -10 * (y.mean() - pm.Normal("mu")) ** 2)
        return model

    for method, message in ((sufficient, "term for each observation"), (t_interval, "not a plain function")):
        with pytest.raises(InputError, match=message):
            run(normal_sample, robust(method, "sandwich"))


def test_quick_loo_agrees_with_psis():
    fit = misspec.posterior(normal, {"y": np.random.default_rng(0).standard_t(5, 100)})
    ours = quick_loo(fit.log_likelihood["obs"].to_numpy().reshape(4000, -1))
    np.testing.assert_allclose(ours, az.loo(fit, pointwise=True).elpd_i, atol=0.05)


@pytest.mark.slow
def test_composites_follow_the_model_that_predicts_best():
    truth = Truth("lognormal", meanlog=0, sdlog=0.5)
    models = {name: SurvivalModel(name) for name in ("exponential", "lognormal")}
    methods = models | {"pick": misspec.pick_by_loo(models), "stack": misspec.stack(models)}
    estimates = run(lambda rng: (truth.sample(rng, 100), truth.values()), methods, 8).estimates
    means = estimates.pivot(index="replicate", columns="method", values="mean")
    assert means["pick"].equals(means["lognormal"])
    np.testing.assert_allclose(means["stack"], means["lognormal"], rtol=0.03)
    assert set(estimates["chosen"]) == {"", "lognormal"}


def test_checks_flag_a_wrong_model_and_pass_a_right_one():
    rng = np.random.default_rng(0)
    flags = {
        shape: misspec.check(exponential, {"y": rng.weibull(shape, 300)}).frame["flag"].tolist()
        for shape in (1, 0.5)
    }
    assert flags == {1: ["", "", ""], 0.5: ["flagged", "flagged", ""]}
    conflict = misspec.check(exponential, {"y": rng.exponential(0.02, 10)}).frame.iloc[2]
    assert conflict["flag"] == "flagged"


def test_the_information_check_has_few_false_alarms_and_good_power():
    rates = alarm_rates(400, {"exponential": [("weibull", 1.0), ("weibull", 0.7)]}, [200]).set_index("shape")
    assert rates.loc[1.0, "value"] < 0.05 + 3 * rates.loc[1.0, "mcse"]
    assert rates.loc[0.7, "value"] > 0.8


Y = np.random.default_rng(0).normal(size=15)


def test_calibration_passes_a_right_sampler_with_a_prior_set_from_the_data():
    def centred_on_data(y):
        with pm.Model() as model:
            pm.Normal("obs", pm.Normal("mu", y.mean(), 1), pm.HalfNormal("sigma", y.std()), observed=y)
        return model

    calibration = misspec.calibrate(centred_on_data, {"y": Y}, workers=1, progress=False)
    assert calibration.passed
    assert list(calibration.verdicts["quantity"]) == ["mu", "sigma", "log_likelihood"]


class Shifted:
    def sample(self, problem):
        for draws in Auto().sample(problem):
            yield Draws(
                problem,
                draws.rows,
                draws.points + 0.25 * draws.points.std(axis=1, keepdims=True) * [1, 0],
                draws.weights,
            )


class IgnoresTheData:
    def sample(self, problem):
        yield Draws(
            problem,
            problem.rows,
            np.array([problem.rng(row).normal(0, [10, 1], (500, 2)) for row in problem.rows]),
        )


@pytest.mark.parametrize(("sampler", "caught_by"), [(Shifted(), "mu"), (IgnoresTheData(), "log_likelihood")])
def test_calibration_catches_a_planted_fault(sampler, caught_by):
    calibration = misspec.calibrate(normal, {"y": Y}, sampler=sampler, workers=1, progress=False)
    assert caught_by in set(calibration.verdicts.query("not passed")["quantity"])
    assert "fails" in repr(calibration)


@pytest.mark.parametrize("family", [*FAMILIES, "piecewise", "weibull-mixture", "exponential-cure"])
@pytest.mark.slow
def test_calibration_passes_for_the_survival_models(family):
    data = Truth("weibull", shape=1, scale=1).sample(np.random.default_rng(0), 40, 3)
    model = SurvivalModel(family, median=False)
    calibration = misspec.calibrate(model, data, replicates=120, workers=1, progress=False)
    assert calibration.passed
    assert (calibration.verdicts["replicates"] == 120).all()


@pytest.mark.parametrize(
    ("factory", "mechanism", "passes"),
    [
        (spike_slab, "redraw-both", True),
        (adjusted_spike_slab, "redraw-data", True),
        (spike_slab, "redraw-data", False),
    ],
)
def test_calibration_with_a_point_mass_breaks_ties_at_random(factory, mechanism, passes):
    assert (
        misspec.calibrate(
            factory, generate=Selection(mechanism), sampler="exact", replicates=2000, progress=False
        ).passed
        == passes
    )


def test_calibration_needs_proper_priors_and_a_way_to_simulate():
    def flat(y):
        with pm.Model() as model:
            pm.Normal("obs", pm.Flat("mu"), observed=y)
        return model

    def potential(y):
        with pm.Model() as model:
            pm.Potential("obs", -((y - pm.Normal("mu")) ** 2) / 2)
        return model

    def ordered(y):
        with pm.Model() as model:
            cuts = pm.Normal("cuts", shape=2, transform=pm.distributions.transforms.ordered, initval=[0, 1])
            pm.Normal("obs", cuts.sum(), observed=y)
        return model

    for factory, message in (
        (ordered, "restricts its prior"),
        (flat, "mu is improper"),
        (potential, "Pass `simulate`"),
    ):
        with pytest.raises(InputError, match=message):
            misspec.calibrate(factory, {"y": Y})
    assert misspec.calibrate(
        potential,
        {"y": Y},
        simulate=lambda rng, mu: {"y": rng.normal(mu, 1, 15)},
        replicates=300,
        progress=False,
    ).passed


def test_a_prior_written_as_a_potential_is_not_likelihood():
    def ridge(y):
        with pm.Model() as model:
            mu = pm.Flat("mu")
            pm.Potential("ridge", -5.0 * mu**2)
            pm.Normal("obs", mu, 1, observed=pm.Data("y", y))
        return model

    (row,) = run(normal_sample, ridge, 1, scenarios={"mu": [2]}).pseudo_true(100).itertuples()
    assert row.value == pytest.approx(2, abs=4 * row.error)


def test_a_bound_set_from_the_data_gives_no_pseudo_true_value():
    def bounded(y):
        with pm.Model() as model:
            pm.Normal("obs", pm.Uniform("mu", -5, y.max()), observed=y)
        return model

    assert np.isnan(run(normal_sample, bounded, 1).pseudo_true(100)["value"].item())


def test_terms_that_split_a_subject_in_two_are_refused():
    def split(time, event):
        with pm.Model() as model:
            rate = pm.Gamma("rate", 1, 1)
            pm.Potential("deaths", (np.log(rate) + 0 * time)[event > 0])
            pm.Potential("exposure", -rate * time)
        return model

    data = Truth("exponential", rate=1).sample(np.random.default_rng(0), 50, 1)
    with pytest.raises(InputError, match="which belong to one"):
        misspec.posterior(robust(split, "sandwich"), data)
