import pickle
from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import misspec
from examples import exponential, measure, normal, normal_sample, run, t_interval, weibull_times
from misspec import InputError, Method, Rule, Study


@pytest.fixture(scope="module")
def result():
    return run(
        normal_sample, {"bayes": normal, "t": t_interval}, 40, scenarios={"n": [10, 30], "mu": [0, 0.5]}
    )


def test_tables_have_the_fixed_columns(result):
    fixed = "n mu replicate method estimand truth mean median sd lower upper covered ess status reason"
    assert list(result.estimates.columns[:15]) == fixed.split()
    assert len(result.estimates) == 4 * 40 * 2
    table = result.performance()
    assert list(table.columns[:8]) == [
        "n",
        "mu",
        "method",
        "estimand",
        "measure",
        "value",
        "mcse",
        "replicates",
    ]
    assert not table.duplicated(["n", "mu", "method", "estimand", "measure"]).any()
    assert "coverage" in repr(result)
    assert "<table" in result._repr_html_()


def test_a_replicate_depends_only_on_its_seed_scenario_and_number(result):
    alone = run(normal_sample, {"bayes": normal}, 3, scenarios=[{"mu": 0.5, "n": 30}]).estimates
    within = result.estimates.query("n == 30 and mu == 0.5 and method == 'bayes' and replicate < 3")
    pd.testing.assert_frame_equal(alone[within.columns], within.reset_index(drop=True), check_exact=True)


def test_replay_repeats_the_stored_row_and_runs_real_chains(result):
    import arviz as az

    fit = result.replay(7, "bayes", n=30, mu=0)
    row = result.estimates.query("n == 30 and mu == 0 and method == 'bayes' and replicate == 7").iloc[0]
    assert [fit["estimates"][name].item() for name in ("mean", "sd", "lower")] == list(
        row[["mean", "sd", "lower"]]
    )
    assert fit.posterior["mu"].mean() == pytest.approx(row["mean"], abs=0.08 * row["sd"])
    assert az.rhat(fit)["mu"] < 1.01
    assert fit.log_likelihood["obs"].shape == (4, 1000, 30)


def test_a_result_pickles_without_its_code(result):
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(result)).performance(), result.performance())


@pytest.mark.slow
def test_the_exponential_model_covers_its_pseudo_true_rate_as_theory_says():
    expected = {0.5: 0.619, 0.75: 0.853, 1: 0.950, 1.5: 0.996, 2: 1.0, 3: 1.0}

    def generate(rng, shape):
        return {"y": rng.weibull(shape, 1000)}, {"rate": 1 / special.gamma(1 + 1 / shape)}

    result = run(generate, exponential, 1500, scenarios={"shape": list(expected)})
    for shape, coverage in expected.items():
        found = measure(result, "coverage", shape=shape)
        assert found.value == pytest.approx(coverage, abs=3 * found.mcse + 0.0005)
        assert found.mcse > 0


def test_vectors_keep_their_labels_and_labelled_truths_are_aligned():
    def generate(rng):
        y = rng.normal([1, 5], 0.1)
        return {"y": y}, {
            "named": pd.Series({"b": 5.0, "a": 1.0}).sample(frac=1, random_state=rng),
            "plain": np.array([1, 5]),
        }

    def factory(y):
        with pm.Model(coords={"arm": ["a", "b"]}) as model:
            named = pm.Normal("named", 0, 10, dims="arm")
            pm.Deterministic("plain", named * 1)
            pm.Normal("obs", named, 0.1, observed=y)
        return model

    estimates = run(generate, factory, 8).estimates
    assert list(estimates["estimand"][:4]) == ["named[a]", "named[b]", "plain[0]", "plain[1]"]
    assert (estimates["mean"] - estimates["truth"]).abs().max() < 0.5


def test_estimands_can_be_functions_of_the_draws():
    def generate(rng, horizon):
        return {"y": rng.exponential(size=20)}, {"median": 0.7, "again": 0.7, "survival": np.exp(-horizon)}

    estimands = {
        "again": lambda draws: np.log(2) / draws["rate"],
        "survival": lambda rate, horizon: np.exp(-rate * horizon),
    }
    result = run(generate, Method(exponential, estimands=estimands), 3, scenarios={"horizon": [2]})
    means = result.estimates.pivot(index="replicate", columns="estimand", values="mean")
    np.testing.assert_allclose(means["again"], means["median"])
    total = 1 + result.data(0)["y"].sum()
    assert means["survival"][0] == pytest.approx((total / (total + 2)) ** 21, rel=1e-3)


def test_level_kind_null_and_decision_are_the_users():
    options = {
        "level": 0.8,
        "interval": "equal-tailed",
        "nulls": {"rate": 1.2},
        "decisions": {"rate": Rule(above=0.8, probability=0.9)},
    }
    result = run(weibull_times, exponential, **options)
    for row in result.estimates.itertuples():
        law = stats.gamma(31, scale=1 / (1 + result.data(row.replicate)["y"].sum()))
        assert [row.lower, row.upper] == pytest.approx(law.interval(0.8), rel=2e-3)
        assert row.rejects == (not row.lower <= 1.2 <= row.upper)
        assert row.probability == pytest.approx(law.sf(0.8), abs=0.005)
        assert row.decision == (row.probability > 0.9)
    assert measure(result, "decision_rate").value == result.estimates["decision"].mean()


def test_errors_cost_only_their_own_replicates():
    def generate(rng):
        kind = rng.integers(6)
        if kind == 0:
            raise RuntimeError("no trial today")
        y = rng.exponential(size=10) * (-1 if kind == 2 else 1)
        return None if kind == 1 else ({"y": y, "kind": kind}, {"rate": 1})

    def fussy(y, kind):
        if kind == 3:
            raise ValueError("not this one")
        return exponential(y)

    result = run(generate, fussy, 60)
    found = set(result.estimates[["status", "reason"]].itertuples(index=False, name=None))
    assert found >= {
        ("ok", ""),
        ("dropped", "the generator raised RuntimeError: no trial today"),
        ("dropped", "the generator gave no data"),
        ("failed", "ValueError: not this one"),
    }
    for row in result.estimates.itertuples():
        data = result.data(row.replicate)
        assert (row.status == "ok") == (data is not None and data["kind"] > 3)
    bias = measure(result, "bias")
    assert bias.replicates + bias.unreliable + bias.failed + bias.dropped == 60
    assert bias.replicates == (result.estimates["status"] == "ok").sum()


def test_a_method_cannot_change_the_data_that_the_next_one_sees():
    def vandal(y):
        y[:] = 100
        return {"mu": (0, -1, 1)}

    assert run(normal_sample, {"vandal": vandal, "t": t_interval}).estimates["mean"].max() < 2


def test_a_value_fixed_by_partial_wins_over_the_scenario():
    def echo(y, mu):
        return {"mu": (mu, mu - 1, mu + 1)}

    result = run(normal_sample, {"free": echo, "fixed": partial(echo, mu=9)}, 1, scenarios={"mu": [2]})
    assert list(result.estimates["mean"]) == [2, 9]


def test_scenario_values_may_be_labelled_objects():
    def generate(rng, law):
        return {"y": law.rvs(20, random_state=rng)}, {"mu": 0}

    result = run(generate, t_interval, 2, scenarios={"law": {"normal": stats.norm(), "heavy": stats.t(3)}})
    assert list(result.scenarios["law"]) == ["normal", "heavy"]


@pytest.mark.parametrize(
    ("generate", "method", "options", "message"),
    [
        (normal_sample, lambda times: None, {}, "takes 'times'.*the data: y"),
        (
            lambda rng: ({"y": rng.normal(size=5)}, {"mean": 0}),
            normal,
            {},
            "'mean' matches no variable.*mu, sigma",
        ),
        (lambda rng, method: None, normal, {"scenarios": {"method": [1]}}, "cannot be named 'method'"),
        (lambda rng, size: None, normal, {"scenarios": {"n": [1]}}, "takes 'size'.*the scenario: n"),
        (normal_sample, normal, {"scenarios": {"m": [0, 1]}}, "Nothing takes the scenario's 'm'"),
        (normal_sample, normal, {"scenarios": {"n": [5, 5.0]}}, "same labels"),
        (normal_sample, normal, {"nulls": {"effect": 1}}, "'effect'. The estimands are mu"),
        (normal_sample, normal, {"level": 95}, "between 0 and 1"),
        (lambda rng: ({"y": np.random.normal(size=5)}, {"mu": 0}), normal, {}, "from its `rng`"),
        (lambda rng: ({"y": rng.normal(size=5)}, {"mu": [0, 1]}), normal, {}, "has shape"),
        (lambda rng: {"y": 1}, normal, {}, "must return two dicts"),
        (normal_sample, lambda y: y.mean(), {}, "must return a PyMC model"),
    ],
)
def test_a_study_that_is_plainly_wrong_is_refused(generate, method, options, message):
    with pytest.raises(InputError, match=message):
        run(generate, method, **options)


def test_a_request_too_large_for_memory_is_refused_with_its_size():
    with pytest.raises(InputError, match=r"1,000,000,000,000 rows.*GB"):
        Study(normal_sample, {"t": t_interval}).run(10**12)


def test_a_study_runs_until_a_monte_carlo_se_is_reached():
    study = Study(normal_sample, {"t": t_interval}, {"n": [5, 80]})
    table = study.run(5000, workers=1, mcse={"bias": 0.015}, progress=False).performance("bias")
    assert (table["mcse"] <= 0.015).all()
    assert 700 < table["replicates"][0] < 1300
    assert table["replicates"][1] == 100


def test_an_unknown_sampler_lists_the_choices():
    with pytest.raises(InputError, match="auto, quadrature"):
        misspec.Method(normal, "hmc")


def arms(rng):
    arm = rng.permutation(np.repeat(["ctl", "trt", "rare"], [20, 20, rng.integers(2) * 20]))
    return {"arm": arm, "y": rng.normal(10.0 * (arm == "trt"))}, {"a": {"rare": 0, "ctl": 0, "trt": 10}}


def by_first_appearance(arm, y):
    index, levels = pd.factorize(arm)
    with pm.Model(coords={"arm": levels}) as model:
        pm.Normal("obs", pm.Normal("a", 0, 50, dims="arm")[index], observed=y)
    return model


def group_means(arm, y):
    means = pd.Series(y).groupby(arm, sort=False).mean()
    return {"a": (means, means.sort_index() - 0.44, means + 0.44)}


@pytest.mark.parametrize("seed", [1, 2])
def test_labels_that_come_from_the_data_are_matched_in_each_replicate(seed):
    result = run(arms, {"model": by_first_appearance, "means": group_means}, 12, seed)
    for row in result.estimates.itertuples():
        assert (row.status == "ok") == ("rare" in result.data(row.replicate)["arm"])
    sound = result.estimates.query("status == 'ok'")
    assert (sound[["mean", "lower", "upper"]].sub(sound["truth"], axis=0).abs() < 1.5).all(axis=None)
    assert "failed: ValueError" in " ".join(repr(result).split())


def test_a_plain_function_may_take_its_own_seeded_generator():
    def noise(y, rng):
        return {"mu": (rng.random(), -1, 1)}

    first, again = (run(normal_sample, noise, count).estimates["mean"] for count in (5, 3))
    assert first.nunique() == 5
    assert first[:3].equals(again)
