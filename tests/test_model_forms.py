"""Ways of stating a model that PyMC samples, and so must we."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytest
from scipy import special, stats

import misspec
from exact_answers import Recorder, assert_moments, normal_posterior
from examples import run


def line(rng):
    x = rng.normal(size=20)
    return {"x": x, "y": x + rng.normal(size=20)}, {"slope": 1}


def exact_slope(x, y):
    mean, covariance = normal_posterior(x[:, None], y, 2)
    return mean[0], np.sqrt(covariance[0, 0])


def plain(x, y):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("slope", 0, 2) * x, 1, observed=y)
    return model


def with_named_dims(x, y):
    with pm.Model(coords={"subject": range(len(y))}) as model:
        mu = pmd.Deterministic("mu", pmd.Normal("slope", 0, 2) * pmd.Data("x", x, dims="subject"))
        pmd.Normal("y", mu, 1, observed=pmd.as_xtensor(y, dims=("subject",)))
    return model


def with_prediction(x, y):
    with plain(x, y) as model:
        pm.Deterministic("next", pm.Normal.dist(3 * model["slope"], 1))
    return model


def with_numpy_in_its_density(x, y):
    def logp(value, slope):
        return -((value - slope * np.sign(x) * np.abs(x)) ** 2) / 2 - special.gammaln(1 + np.abs(x))

    with pm.Model() as model:
        pm.CustomDist("y", pm.Normal("slope", 0, 2), logp=logp, observed=y)
    return model


def with_a_table_in_its_density(x, y):
    def logp(value, slope):
        return -((value - slope * np.array([float(own) for own in x])) ** 2) / 2

    with pm.Model() as model:
        pm.CustomDist("y", pm.Normal("slope", 0, 2), logp=logp, observed=y)
    return model


@pytest.mark.parametrize(
    "factory", [with_named_dims, with_prediction, with_numpy_in_its_density, with_a_table_in_its_density]
)
def test_each_form_gives_the_right_posterior(factory):
    assert_moments(run(line, factory, 4), "slope", exact_slope, 0.01)


def test_named_dims_may_be_transposed_and_constrained():
    def factory(y):
        with pm.Model(coords={"site": range(5), "visit": range(4)}) as model:
            scale = pmd.HalfNormal("scale")
            site = pmd.ZeroSumNormal("effect", sigma=scale, core_dims="site", dims="site")
            cell = pmd.Normal("cell", site, 1, dims=("site", "visit"))
            pmd.Normal("y", cell, 1, observed=pmd.as_xtensor(y.reshape((4, 5)), dims=("visit", "site")))
        return model

    datasets = [line(np.random.default_rng(seed))[0] for seed in range(2)]
    recorder = Recorder().fit(factory, datasets)
    assert recorder.backends == ["jax"]
    recorder.assert_density(1, factory(datasets[1]["y"]))


def test_a_prediction_is_drawn_from_the_seed_and_is_not_scored():
    data, _ = line(np.random.default_rng(0))
    first, second = (misspec.posterior(with_prediction, data).posterior["next"] for _ in range(2))
    np.testing.assert_array_equal(first, second)
    mean, sd = exact_slope(**data)
    assert [first.mean(), first.std()] == pytest.approx([3 * mean, np.hypot(3 * sd, 1)], abs=0.08)
    with pytest.raises(misspec.InputError, match="'next', a Deterministic with a random draw"):
        run(lambda rng: (line(rng)[0], {"next": 0}), with_prediction)


@pytest.mark.parametrize("method", [plain, lambda x, y: plain(x.astype("float32"), np.array(y, float))])
def test_single_precision_in_pytensors_settings_changes_nothing(method):
    with pytensor.config.change_flags(floatX="float32"):
        result = run(line, method, 2)
        assert "log_likelihood" in result.replay(0)
        assert pytensor.config.floatX == "float32"
    assert_moments(result, "slope", exact_slope, 0.01)


@pytest.mark.parametrize("count", [len, lambda score: int(np.size(np.sort(score)))])
def test_ordered_cut_points_keep_their_initial_values(count):
    def factory(score):
        with pm.Model() as model:
            ordered = pm.distributions.transforms.ordered
            cuts = pm.Normal("cuts", 0, 2, shape=2, transform=ordered, initval=np.array([-1, 1]))
            pm.Deterministic("gap", cuts[1] - cuts[0])
            pm.OrderedLogistic("score", np.zeros(count(score)), cuts, observed=score)
        return model

    def exact(score):
        low, gap = np.meshgrid(np.linspace(-5, 3, 300), np.linspace(0.01, 6, 300))
        shares = np.diff([0 * low, special.expit(low), special.expit(low + gap), 1 + 0 * low], axis=0)
        weights = np.exp(
            np.tensordot(np.bincount(score), np.log(shares), 1) - (low**2 + (low + gap) ** 2) / 8
        )
        mean = np.average(gap, weights=weights)
        return mean, np.sqrt(np.average((gap - mean) ** 2, weights=weights))

    result = run(lambda rng: ({"score": rng.integers(3, size=40)}, {"gap": 1}), factory, 3)
    assert_moments(result, "gap", exact, 0.02)


@pytest.mark.parametrize(
    "variance",
    [
        lambda: pm.InverseGamma("v", 0.001, 0.001),
        lambda: pm.Deterministic("v", 1 / pm.Gamma("p", 0.001, 0.001)),
    ],
)
def test_a_vague_prior_on_a_variance(variance):
    def factory(y):
        with pm.Model() as model:
            pm.Normal("y", 0, pm.math.sqrt(variance()), observed=y)
        return model

    def exact(y):
        law = stats.invgamma(10.001, scale=0.001 + y @ y / 2)
        return law.mean(), law.std()

    result = run(lambda rng: ({"y": rng.normal(size=20)}, {"v": 1}), factory, 3)
    assert_moments(result, "v", exact, 0.02)
    assert float(misspec.posterior(factory, result.data(0)).posterior["v"].mean()) == pytest.approx(
        exact(**result.data(0))[0], rel=0.03
    )


def test_a_model_with_named_dims_can_be_calibrated():
    data, _ = line(np.random.default_rng(0))
    assert misspec.calibrate(with_named_dims, data, replicates=60, workers=1, progress=False).passed
