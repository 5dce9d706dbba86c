"""Data whose length or gaps change by replicate are compiled a few times, and keep their own posteriors."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest

import misspec
from exact_answers import Recorder, assert_moments, normal_posterior
from examples import run
from misspec.inference.compiler.backends.masks import is_unmasked
from misspec.inference.compiler.backends.program import detached
from misspec.models.math.numeric import python_function

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")


def unequal_sites(rng):
    site = np.repeat(["north", "south"], rng.integers(49, 64, 2))
    x = rng.normal(size=len(site))
    return {"trial": pd.DataFrame({"y": x + rng.normal(size=len(x)), "x": x, "site": site})}, {"slope": 1}


def with_coords_and_data(trial):
    codes, sites = pd.factorize(trial.site)
    with pm.Model(coords={"site": sites, "patient": trial.index}) as model:
        x, site = pm.Data("x", trial.x, dims="patient"), pm.Data("code", codes, dims="patient")
        effect = pm.Normal("effect", dims="site")
        mu = pm.Deterministic("mu", pm.Normal("slope") * x + effect[site], dims="patient")
        pm.Normal("y", mu, 1, observed=trial.y, dims="patient")
    return model


def test_unequal_clusters_get_their_own_posteriors_whatever_their_batch():
    def exact(trial):
        mean, covariance = normal_posterior(
            np.column_stack([trial.x, pd.get_dummies(trial.site)]), trial.y, 1
        )
        return mean[0], np.sqrt(covariance[0, 0])

    result = run(unequal_sites, with_coords_and_data, 20)
    assert_moments(result, "slope", exact)
    assert not [note for note in result.notes if "anew" in note]
    few = run(unequal_sites, with_coords_and_data, 3)
    pd.testing.assert_frame_equal(few.estimates, result.estimates[:3], check_exact=True)
    assert result.replay(19).posterior.sizes["patient"] == len(result.data(19)["trial"])


def censored_times(trial):
    time = np.exp(trial.y.to_numpy())
    with pm.Model() as model:
        law = pm.Weibull.dist(pm.HalfNormal("shape"), pm.HalfNormal("scale", np.median(time)) + 9)
        pm.Censored("time", law, lower=None, upper=np.where(trial.x > 0, time, np.inf), observed=time)
    return model


def ordered_scores(trial):
    score = np.digitize(trial.y, [-1, 1])
    with pm.Model() as model:
        ordered = pm.distributions.transforms.ordered
        cuts = pm.Normal("cuts", 0, 2, shape=2, transform=ordered, initval=[-1, 1])
        eta = pm.Normal("slope") * trial.x.values
        pm.OrderedLogistic("score", eta, cuts, observed=score, shape=len(score))
    return model


def imputed_covariate(trial):
    gaps = trial.x.rank() <= 3
    with pm.Model() as model:
        x = pm.Normal("x", pm.Normal("shift") * (trial.site == "north").values, observed=trial.x.mask(gaps))
        pm.Normal("y", pm.Normal("slope") * x, observed=trial.y)
    return model


@pytest.mark.parametrize("factory", [censored_times, ordered_scores, imputed_covariate])
def test_one_program_serves_every_length(factory):
    datasets = [unequal_sites(np.random.default_rng(seed))[0] for seed in range(18)]
    recorder = Recorder().fit(factory, datasets)
    assert recorder.backends == ["jax"]
    recorder.assert_density(17, factory(**datasets[17]))


def test_a_covariate_with_gaps_is_compiled_once_however_many_they_are():
    def with_gaps(rng):
        x = rng.normal(size=64)
        y = 2 + x + rng.normal(size=64)
        x[rng.choice(64, rng.integers(2, 12), replace=False)] = np.nan
        return {"x": x, "y": y}, {"a": 2, "filled": 0}

    def factory(x, y):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("a", 0, 5) + pm.Normal("x", observed=x), observed=y)
        return model

    def exact(x, y):
        weights = np.where(np.isnan(x), 0.5, 1)  # a missing covariate doubles the variance
        precision = weights.sum() + 1 / 25
        return weights @ (y - np.nan_to_num(x)) / precision, precision**-0.5

    def exact_filled(x, y):
        mean, sd = exact(x, y)
        gaps = y[np.isnan(x)]
        return (gaps.mean() - mean) / 2, np.sqrt(sd**2 / 4 + 0.5 / len(gaps))

    method = misspec.Method(factory, estimands={"filled": lambda x_unobserved: x_unobserved.mean(axis=1)})
    result = run(with_gaps, method, 10)
    assert_moments(result, "a", exact)
    assert_moments(result, "filled", exact_filled)
    assert result.replay(3).posterior["x_unobserved"].shape[2] == np.isnan(result.data(3)["x"]).sum()
    assert Recorder().fit(factory, list(map(result.data, range(10)))).backends == ["jax"]


def test_a_closure_over_the_length_is_not_shared_between_lengths():
    def factory(trial):
        n = len(trial)
        with pm.Model() as model:
            slope = pm.Normal("slope")
            pm.CustomDist("y", slope, logp=lambda y, slope: -((y - slope) ** 2) / n, observed=trial.y)
        return model

    datasets = [unequal_sites(np.random.default_rng(seed))[0] for seed in range(6)]
    Recorder().fit(factory, datasets).assert_density(5, factory(**datasets[5]))


def test_a_repair_weights_only_the_real_rows():
    datasets = [unequal_sites(np.random.default_rng(seed))[0] for seed in range(5)]
    method = misspec.robust(with_coords_and_data, "sandwich")
    together = pd.concat(fits.summary("slope") for fits in misspec.fit_many(method, datasets))
    alone = misspec.posterior(method, datasets[4]).posterior["slope"]
    assert together.loc[4, "sd"] == pytest.approx(float(alone.std()), rel=0.08)


POINT = pt.vector("point", shape=(3,))
VALUES = pt.vector("values", shape=(6,))
GROUP = pt.vector("group", shape=(6,), dtype="int64")
KEPT = GROUP < 3
X, G = VALUES[KEPT] * POINT[0], GROUP[KEPT]
EXPRESSIONS = {
    "effects, where a masked index is out of range": POINT[G] * X,
    "rows picked from the front and the back": X[np.array([0, -1, 2])],
    "rows picked by masked data": X[G] ** 2,
    "a mask on a mask": X[G > 0] * POINT[G][G > 0].sum(),
    "a filled array": pt.ones(X.shape[0]) * POINT[1] + X,
    "an assignment": X[np.array([0, 2])].set(POINT[1:]) * X,
    "an increment of masked values": X[G].inc(X**2) * X,
    "a choice in each row": pt.take_along_axis(pt.special.softmax(X[:, None] * POINT, 1), G[:, None], 1),
    "extremes": X.max() * X.min(),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_masks_are_taken_out_of_a_graph_and_its_value_is_kept(name):
    total = EXPRESSIONS[name].sum()
    rewritten = detached(POINT, [VALUES, GROUP], [total])
    assert is_unmasked(rewritten)
    rng = np.random.default_rng(0)
    given = rng.normal(size=3), rng.normal(size=6), np.array([7, 1, 2, 9, 0, 1])
    expected = python_function([POINT, VALUES, GROUP], [total])(*given)
    np.testing.assert_allclose(python_function(rewritten.inputs, rewritten.outputs)(*given), expected)
