"""A factory may return a Bambi model, and gets the names and the intercept that Bambi reports."""

import arviz as az
import numpy as np
import pandas as pd
import pytest

import misspec
from exact_answers import Recorder, assert_moments, normal_posterior
from examples import run
from test_layers import PACKAGE, imported

bmb = pytest.importorskip("bambi")


def two_arms(rng):
    age, arm = rng.normal(60, 8, 30), np.tile(["control", "treated"], 15)
    y = 1 + 0.1 * age + 0.5 * (arm == "treated") + rng.normal(size=30)
    truths = {"Intercept": 1, "age": 0.1, "arm": {"treated": 0.5}}
    return {"trial": pd.DataFrame({"y": y, "age": age, "arm": arm})}, truths


def regression(trial):
    return bmb.Model("y ~ age + arm", trial, priors={"sigma": 1})


def its_backend(trial):
    model = regression(trial)
    model.build()
    return model.backend.model


def exact_intercept(trial):
    """Under Bambi's priors, which are scaled to the data and apply to the centred intercept."""
    x = np.column_stack([trial.age, trial.arm == "treated"])
    means, slope_sds = x.mean(0), 2.5 * np.std(trial.y) / x.std(0)
    intercept_sd = np.sqrt(6.25 * np.var(trial.y) + slope_sds**2 @ means**2)
    design = np.column_stack([np.ones(30), x - means])
    mean, covariance = normal_posterior(design, trial.y, [intercept_sd, *slope_sds], [trial.y.mean(), 0, 0])
    contrast = np.array([1, *-means])
    return contrast @ mean, np.sqrt(contrast @ covariance @ contrast)


@pytest.fixture(scope="module")
def result():
    return run(two_arms, regression, 20)


def test_the_intercept_is_uncentred_under_each_data_sets_own_priors(result):
    assert result.estimands == ["Intercept", "age", "arm[treated]"]
    assert_moments(result, "Intercept", exact_intercept)


def test_a_replay_has_bambis_names_and_serves_loo(result):
    tree = result.replay(19)
    assert set(tree.posterior) == {"Intercept", "Intercept_centered", "age", "arm"}
    assert list(tree.posterior["arm_dim"]) == ["treated"]
    assert set(tree.observed_data) == {"y", "age", "arm"}
    assert az.loo(tree).p == pytest.approx(3, abs=1.5)


@pytest.mark.parametrize("method", [its_backend, misspec.robust(regression, "sandwich")])
def test_the_backend_model_and_a_repair_keep_the_uncentred_intercept(method):
    data, _ = two_arms(np.random.default_rng(0))
    mean, sd = exact_intercept(**data)
    assert float(misspec.posterior(method, data).posterior["Intercept"].mean()) == pytest.approx(
        mean, abs=0.1 * sd
    )


def test_a_model_built_beforehand_is_left_as_it_was_and_its_backend_is_refused():
    data, _ = two_arms(np.random.default_rng(0))
    model = regression(**data)
    model.build()
    misspec.posterior(lambda: model, data)
    assert [rv.name for rv in model.backend.model.free_RVs] == ["Intercept", "age", "arm"]
    with pytest.raises(misspec.InputError, match=r"Return the `bambi\.Model` itself"):
        misspec.posterior(lambda: model.backend.model, data)


def test_unequal_clusters_are_compiled_once_and_seldom_built(monkeypatch):
    def clusters(rng):
        site = np.repeat(list("abcd"), rng.integers(25, 32, 4))
        x = rng.normal(size=len(site))
        return {"trial": pd.DataFrame({"event": rng.integers(2, size=len(site)), "x": x, "site": site})}

    def mixed(trial):
        # Only the last data set has a first site so large, and so another prior.
        priors = {"x": bmb.Prior("Normal", mu=0, sigma=3 if (trial.site == "a").sum() > 31 else 1)}
        return bmb.Model("event ~ x + (1 | site)", trial, family="bernoulli", priors=priors)

    datasets = [clusters(np.random.default_rng(seed)) for seed in range(40)]
    datasets[-1]["trial"].loc[:33, "site"] = "a"
    builds, build = [], bmb.Model.build
    monkeypatch.setattr(bmb.Model, "build", lambda model: builds.append(build(model)))
    recorder = Recorder().fit(mixed, datasets)
    assert recorder.backends == ["jax"]
    assert len(builds) < 30
    for id_ in (38, 39):
        (model := mixed(**datasets[id_])).build()
        recorder.assert_density(id_, model.backend.model)


def test_the_library_never_imports_bambi():
    for path in PACKAGE.rglob("*.py"):
        assert "bambi" not in {name.split(".")[0] for name in imported(path.read_text(), ("misspec",))}


def test_a_bambi_model_can_be_calibrated():
    data, _ = two_arms(np.random.default_rng(0))
    assert misspec.calibrate(regression, data, replicates=40, workers=1, progress=False).passed
