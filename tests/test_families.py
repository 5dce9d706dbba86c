import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import misspec
from examples import measure, run
from misspec import Family, InputError, SurvivalModel, Truth
from misspec.definitions.family_names import FLEXIBLE_FAMILIES, STANDARD_FAMILIES
from misspec.inference.compiler.graph import ModelGraph
from misspec.models import FAMILIES, Curves, get_family
from misspec.models.math.numeric import evaluate
from misspec.models.survival.likelihood import log_likelihood

THEIR_NAMES = {"exponential": "exp", "lognormal": "lnorm", "loglogistic": "llogis"}
LAWS = {
    "exponential": ({"rate": 0.3}, stats.expon(scale=1 / 0.3)),
    "weibull": ({"shape": 0.6, "scale": 2}, stats.weibull_min(0.6, scale=2)),
    "gamma": ({"shape": 2.5, "rate": 0.7}, stats.gamma(2.5, scale=1 / 0.7)),
    "lognormal": ({"meanlog": 1, "sdlog": 1.2}, stats.lognorm(1.2, scale=np.e)),
    "loglogistic": ({"shape": 1.3, "scale": 2}, stats.fisk(1.3, scale=2)),
    "gompertz": ({"shape": 0.4, "rate": 0.1}, stats.gompertz(0.25, scale=2.5)),
    "gengamma": ({"mu": 1, "sigma": 0.5, "Q": -0.5}, stats.gengamma(4, -1, scale=4 * np.e)),
}


def test_the_command_line_knows_every_family():
    assert tuple(FAMILIES) == STANDARD_FAMILIES
    assert tuple(misspec.models.survival.flexible.FLEXIBLE) == FLEXIBLE_FAMILIES


@pytest.mark.parametrize("name", FAMILIES)
def test_tails_are_exact_and_have_finite_gradients(name, reference):
    family = FAMILIES[name]
    rows = reference("survival/tails.csv").query(f"family == '{THEIR_NAMES.get(name, name)}'")
    inputs = {p: pt.vector(p) for p in family.parameters}
    for formula, column in ((family.log_f, "log_density"), (family.log_s, "log_survival")):
        value = formula(pt.constant(rows["t"].to_numpy()), inputs)
        found, *gradients = evaluate(
            [value, *pt.grad(value.sum(), list(inputs.values()))],
            {v: rows[p].to_numpy() for p, v in inputs.items()},
        )
        assert (np.abs(found - rows[column]) <= 1e-6 * np.maximum(1, rows[column].abs())).all()
        assert np.isfinite(gradients).all()


@pytest.mark.parametrize("name", LAWS)
def test_derived_quantities_match_scipy(name):
    parameters, law = LAWS[name]
    curves, truth, times = Curves(name, **parameters), Truth(name, **parameters), np.array([0.1, 1, 4, 9])
    np.testing.assert_allclose(curves.survival(times), law.sf(times), rtol=1e-6)
    np.testing.assert_allclose(curves.hazard(times), law.pdf(times) / law.sf(times), rtol=1e-6)
    assert [curves.median, truth.median, curves.quantile(0.99)] == pytest.approx(
        law.ppf([0.5, 0.5, 0.99]), rel=1e-5
    )
    assert curves.mean() == pytest.approx(law.mean(), rel=1e-4)
    assert [curves.rmst(5), truth.rmst(5)] == pytest.approx([integrate.quad(law.sf, 0, 5)[0]] * 2, rel=1e-5)
    assert curves.rmst(5, 0.2) == pytest.approx(
        integrate.quad(lambda t: law.sf(t) * np.exp(-0.2 * t), 0, 5)[0], rel=1e-5
    )
    data = truth.sample(np.random.default_rng(0), 3000)
    assert stats.kstest(data["time"], law.cdf).pvalue > 0.001
    model = SurvivalModel(
        name, dict(parameters, **{FAMILIES[name].located[0]: "Normal(0, 1)"}), times=times, horizon=5
    )(**data)
    graph, location = ModelGraph(model), np.array([float(parameters[model.free_RVs[0].name])])
    found = evaluate(graph.variables(["median", "rmst", "survival"]), {graph.point: location})
    assert np.hstack(found) == pytest.approx([law.median(), float(curves.rmst(5)), *law.sf(times)], rel=2e-4)


@given(st.floats(-4, 4), st.floats(-12, 12))
def test_the_generalised_gamma_matches_scipys_incomplete_gamma(q, w):
    from scipy import special

    q = q if abs(q) > 0.01 else 0.01
    expected = (special.gammaincc if q > 0 else special.gammainc)(q**-2, np.exp(q * w) / q**2)
    assert Curves("gengamma", mu=0, sigma=1, Q=q).survival(np.exp(w)) == pytest.approx(
        expected, rel=1e-5, abs=1e-290
    )


@given(st.floats(0.2, 200), st.floats(-10, 10), st.floats(0.01, 50))
def test_rmst_holds_up_on_any_scale_and_shape(shape, log_scale, reach):
    from scipy import special

    scale = np.exp(log_scale)
    exact = (
        scale * special.gamma(1 + 1 / shape) * special.gammainc(1 / shape, reach**shape)
        if shape * np.log(reach) > -600
        else scale * reach
    )
    assert Curves("weibull", shape=shape, scale=scale).rmst(reach * scale) == pytest.approx(exact, rel=1e-4)


def test_a_gompertz_with_a_falling_hazard_levels_off():
    curves = Curves("gompertz", shape=-0.1, rate=0.2)
    assert [curves.survival(1e6), curves.median] == pytest.approx([0.1353, 4.255], abs=5e-4)
    assert curves.mean() == curves.quantile(0.9) == np.inf
    assert 0 < curves.rmst(50) < 50


def test_means_are_infinite_exactly_where_they_should_be():
    assert np.isinf(Curves("loglogistic", shape=[0.9, 1, 1.05], scale=1).mean()).tolist() == [
        True,
        True,
        False,
    ]
    assert np.isinf(Curves("gengamma", mu=0, sigma=1, Q=[-1.2, -0.8, 2]).mean()).tolist() == [
        True,
        False,
        False,
    ]
    assert Curves("weibull-cure", shape=2, scale=1, cured=0.01).mean() == np.inf


def test_each_kind_of_observation_contributes_the_right_term():
    law, as_tensor = stats.weibull_min(1.5, scale=2), pt.as_tensor
    time, event = np.array([1.0, 1, 0, 1, 2]), np.array([1.0, 0, 0, 0, 1])
    upper, entry = np.array([1, np.inf, 3, 3, 2]), np.array([0, 0, 0, 0, 0.5])
    terms = log_likelihood(
        FAMILIES["weibull"], {"shape": 1.5, "scale": 2.0}, *map(as_tensor, (time, event, entry, upper))
    )
    expected = [law.pdf(1), law.sf(1), law.cdf(3), law.cdf(3) - law.cdf(1), law.pdf(2) / law.sf(0.5)]
    np.testing.assert_allclose(evaluate([terms])[0], np.log(expected))


def test_the_incomplete_gamma_function_compiles_natively_with_its_gradient():
    shape, t = pt.scalar(), np.array([0.5, 4, 60])
    value = FAMILIES["gamma"].log_s(pt.constant(t), {"shape": shape, "rate": pt.constant(1.1)})
    found, gradient = pytensor.function([shape], [value, pt.grad(value.sum(), shape)])(1.5)
    exact = [stats.gamma(a, scale=1 / 1.1).logsf(t) for a in (1.5, 1.5001, 1.4999)]
    np.testing.assert_allclose(found, exact[0], rtol=1e-6)
    assert gradient == pytest.approx((exact[1] - exact[2]).sum() / 0.0002, rel=1e-4)


def test_a_user_adds_a_family_in_a_few_lines():
    lomax = Family(
        "lomax",
        log_survival=lambda t, shape, scale: -shape * pt.log1p(t / scale),
        priors={"shape": pm.LogNormal.dist(1, 1), "scale": lambda s: pm.LogNormal.dist(s.log_mean, 3)},
        location="scale",
    )
    assert Curves(lomax, shape=3, scale=2).hazard(1.0) == pytest.approx(1)
    truth = Truth(lomax, shape=3, scale=2)
    result = run(
        lambda rng: (truth.sample(rng, 300, 4), truth.values(horizon=2)), SurvivalModel(lomax, horizon=2), 100
    )
    assert measure(result, "coverage", estimand="rmst").value > 0.88


def test_a_replaced_prior_gives_the_conjugate_posterior_and_a_start_at_events_over_time():
    data = Truth("exponential", rate=2).sample(np.random.default_rng(0), 30, follow_up=0.5)
    for prior in (pm.Gamma.dist(3, 2), "Gamma(3, 2)"):
        rate = (
            misspec.posterior(SurvivalModel("exponential", {"rate": prior}), data)
            .posterior["rate"]
            .to_numpy()
        )
        assert rate.mean() == pytest.approx(
            (3 + data["event"].sum()) / (2 + data["time"].sum()), abs=0.07 * rate.std()
        )
    model = SurvivalModel("exponential", {"rate": "TruncatedNormal(9, 5, lower=0)"})(**data)
    assert np.exp(model.initial_point()["rate_interval__"]) == pytest.approx(
        data["event"].sum() / data["time"].sum()
    )
    with pytest.raises(InputError, match="rate, beta"):
        SurvivalModel("exponential", {"shape": "Gamma(1, 1)"})


@pytest.mark.parametrize(
    ("options", "share"),
    [({"follow_up": 1}, np.exp(-1)), ({"dropout": 1}, 0.5), ({"censored": 0.4, "follow_up": 2}, 0.4)],
)
def test_censoring_is_administrative_random_or_set_to_a_share(options, share):
    events = Truth("exponential", rate=1).sample(np.random.default_rng(0), 40_000, **options)["event"]
    assert 1 - events.mean() == pytest.approx(share, abs=0.01)


def test_a_truth_can_be_any_hazard_function():
    truth, law = Truth(lambda t: 1.5 / 400 * (t / 400) ** 0.5), stats.weibull_min(1.5, scale=400)
    assert [truth.median, truth.survival(300), truth.rmst(1e5)] == pytest.approx(
        [law.median(), law.sf(300), law.mean()], rel=1e-5
    )
    with pytest.raises(InputError, match="not negative"):
        Truth(lambda t: 1 - t).sample(np.random.default_rng(0), 5)


MODELS = {name: parameters for name, (parameters, _) in LAWS.items()} | {
    "weibull-cure": {"shape": 1.5, "scale": 1, "cured": 0.3},
    "weibull-mixture": {"weight": 0.4, "shape_1": 3, "scale_1": 1, "shape_2": 4, "scale_2": 4},
    "piecewise": {f"knot_{k}": k / 3 for k in range(1, 10)}
    | {f"rate_{k}": 0.3 + 0.02 * k for k in range(1, 11)},
}


@pytest.mark.parametrize("name", MODELS)
def test_every_model_serves_as_a_truth_and_as_a_method(name):
    truth = Truth(name, **MODELS[name])
    values = truth.values(horizon=4, median=False)
    result = run(
        lambda rng: (truth.sample(rng, 200, 6), values), SurvivalModel(name, horizon=4, median=False), 24
    )
    bias = measure(result, "bias")
    assert bias.replicates >= 23
    assert abs(bias.value) < 4 * bias.mcse
    assert measure(result, "coverage").value > 0.75
    assert get_family(name).extrapolation.endswith(".")


@pytest.mark.slow
def test_flexible_models_cover_a_bathtub_that_the_weibull_misses():
    truth, times = Truth(lambda t: 1.2 * np.exp(-3 * t) + 0.03 * t**2, label="bathtub"), [0.5, 1, 2, 3, 4]
    methods = {
        name: SurvivalModel(name, times=times, median=False)
        for name in ("weibull", "piecewise", "weibull-mixture")
    }
    result = run(lambda rng: (truth.sample(rng, 300, 5), truth.values(times, median=False)), methods, 60)
    lowest = result.performance("coverage").groupby("method")["value"].min()
    assert lowest["weibull"] < 0.2
    assert lowest[["piecewise", "weibull-mixture"]].min() > 0.8
