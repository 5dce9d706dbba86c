"""Rules after the run: other thresholds, error rates across estimands, sample sizes, and the protocol."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import misspec
from misspec import InputError, Rule, Study, sequential
from trial_designs import clustered_counts, poisson_regression

QUIET = {"workers": 1, "progress": False}


def normal(mean, se):
    """Much quicker than freezing a SciPy distribution, and as good for any rule."""
    return mean, mean - 1.959964 * se, mean + 1.959964 * se, se * np.ones_like(mean)


def arms(rng, mu):
    return {"z": rng.normal(mu)}, {"mu": mu}


def basket(**decisions):
    methods = {"z": lambda z: {"mu": normal(z, 1)}, "timid": lambda z: {"mu": normal(z, 2)}}
    return Study(arms, methods, {"mu": [(0, 0, 0), (0, 2, 3)]}, decisions={"mu": Rule(above=0)} | decisions)


@pytest.fixture(scope="module")
def result():
    return basket().run(3000, seed=1, **QUIET)


def test_error_rates_across_estimands_have_their_closed_forms(result):
    found = result.performance(["familywise_error", "any_power", "all_power"]).query("method == 'z'")
    power = stats.norm.sf(1.96 - np.array([2, 3]))
    assert list(found["measure"]) == ["familywise_error", "familywise_error", "any_power", "all_power"]
    exact = [1 - 0.975**3, 0.025, 1 - np.prod(1 - power), power.prod()]
    assert (abs(found["value"] - exact) < 3 * found["mcse"]).all()
    assert result.across("any_power", "mu[1]")["value"][0] == pytest.approx(power[0], abs=0.03)


def test_rescoring_is_the_same_as_running_again(result):
    rules = {
        "mu[0]": Rule(above=0, probability=0.8, mean_above=1.5),
        "timid": {"mu": Rule(above=0, probability=0.6)},
    }
    again, rescored = basket(**rules).run(3000, seed=1, **QUIET), result.rescore(rules)
    pd.testing.assert_frame_equal(rescored.performance("decision_rate"), again.performance("decision_rate"))
    null = rescored.performance("decision_rate").query("mu == '(0, 0, 0)'")["value"]
    np.testing.assert_allclose(
        null, stats.norm.sf([1.5, 1.96, 1.96, *[2 * stats.norm.ppf(0.6)] * 3]), atol=0.025
    )
    assert result.rescore(0.5).performance("decision_rate")["value"][0] == pytest.approx(0.5, abs=0.03)
    assert result.performance("decision_rate")["value"][0] < 0.04
    with pytest.raises(InputError, match="other bounds need another run"):
        result.rescore({"mu": Rule(above=1)})


@pytest.mark.parametrize(("estimands", "exact"), [("mu[1]", 0.95), (None, 0.95 ** (1 / 3))])
def test_a_threshold_has_its_closed_form_and_holds_on_fresh_seeds(result, estimands, exact):
    found = result.threshold(0.05, estimands, method="z")
    assert found.probability == pytest.approx(exact, abs=3 * found.mcse)
    assert found.mcse == pytest.approx(
        found.alpha_mcse * (exact / 0.95 / (3 if estimands is None else 1)), rel=0.5
    )
    assert result.rescore(found).across("familywise_error", estimands)["value"][0] == pytest.approx(
        0.05, abs=1 / 3000
    )
    fresh = basket(mu=Rule(above=0, probability=found.probability)).run(3000, seed=2, **QUIET)
    assert fresh.across("familywise_error", estimands)["value"][0] == pytest.approx(
        0.05, abs=3 * 2**0.5 * found.alpha_mcse
    )


def trial(rng, mu, n=100):
    return {"y": rng.normal(mu, 1, n)}, {"mu": mu}


def z_test(y):
    return {"mu": normal(y.mean(), len(y) ** -0.5)}


def three_looks(needed):
    success = [{"mu": Rule(above=0, probability=p)} for p in needed]
    return Study(trial, {"looks": sequential(z_test, [30, 60, 100], success)}, {"mu": [0, 0.3]})


@pytest.mark.slow
@pytest.mark.parametrize("start", [(0.9, 0.9, 0.9), (0.995, 0.99, 0.95)])
def test_a_sequential_threshold_is_that_of_the_joint_normal(start, tmp_path):
    result = three_looks(start).run(3000, seed=1, out=tmp_path, **QUIET)
    found, sizes, shares = (
        result.threshold(0.05),
        np.array([30, 60, 100]),
        (1 - np.array(start)) / (1 - start[2]),
    )
    law = stats.multivariate_normal(
        cov=np.sqrt(np.minimum.outer(sizes, sizes) / np.maximum.outer(sizes, sizes)), seed=0
    )
    exact = optimize.brentq(lambda p: law.cdf(stats.norm.isf((1 - p) * shares)) - 0.95, 0.9, 0.999, xtol=1e-4)
    assert found.probability == pytest.approx(exact, abs=3 * found.mcse)
    assert found.by_look == pytest.approx(1 - (1 - found.probability) * shares)
    same = three_looks(found.by_look).run(3000, seed=1, **QUIET)
    assert same.performance("decision_rate")["value"][0] == pytest.approx(0.05, abs=1 / 3000)
    with pytest.raises(InputError, match="study's code is needed"):
        misspec.load(tmp_path).threshold(0.05)
    with pytest.raises(InputError, match="another run"):
        result.rescore(0.99)


def test_a_threshold_needs_a_null_a_method_and_enough_trials(result):
    for options, message in [
        ({}, "Name the method"),
        ({"method": "z", "alpha": 1e-4}, "too few"),
        ({"method": "z", "estimands": "mu[2]", "mu": (0, 2, 3)}, "No scenario has a null"),
    ]:
        with pytest.raises(InputError, match=message):
            result.threshold(**options)


def test_measures_of_ones_own_have_their_errors(result):
    own = {
        "far": lambda rows: abs(rows["mean"] - rows["truth"]) > 1,
        "median": lambda rows: rows["mean"].median(),
    }
    found = result.performance(own, subgroup="method == 'z' and estimand == 'mu[0]'")[:2]
    assert (abs(found["value"] - [2 * stats.norm.sf(1), 0]) < 3 * found["mcse"]).all()
    assert list(found["mcse"]) == pytest.approx(np.sqrt(np.array([0.317 * 0.683, np.pi / 2]) / 3000), rel=0.2)
    count = result.across({"successes": lambda trials: trials["decision"].sum(axis=1)}).iloc[0]
    assert count["value"] == pytest.approx(0.075, abs=3 * count["mcse"])


@pytest.mark.parametrize(("start", "sd"), [([20], 0), ([400, 900], 0), ([50], 0.1)])
def test_a_found_sample_size_has_its_power_or_assurance(start, sd):
    def generate(rng, n, mu):
        return trial(rng, rng.normal(mu, sd * mu / 0.3), n)

    study = Study(generate, {"z": z_test}, {"n": start, "mu": [0, 0.3]}, decisions={"mu": Rule(above=0)})
    (found,) = study.sample_size(0.8, replicates=1000, step=2, **QUIET).to_dict("records")
    exact = optimize.brentq(
        lambda n: stats.norm.sf((1.96 - 0.3 * n**0.5) / np.sqrt(1 + n * sd**2)) - 0.8, 10, 999
    )
    assert found["n"] % 2 == 0
    assert found["n"] == pytest.approx(exact, abs=0.77 * (found["upper"] - found["lower"]) + 2)
    assert found["upper"] < 1.3 * found["lower"]


def test_scenarios_can_share_their_random_numbers(tmp_path):
    def study(common):
        return Study(trial, {"z": z_test}, {"mu": [0, 1], "n": [10, 20]}, common_seeds=common)

    shared = study("n").run(2, out=tmp_path, **QUIET)
    np.testing.assert_array_equal(shared.data(1, mu=0, n=10)["y"], shared.data(1, mu=0, n=20)["y"][:10])
    assert shared.data(1, mu=0, n=10)["y"][0] != shared.data(1, mu=1, n=10)["y"][0] - 1
    with pytest.raises(InputError, match="common seeds"):
        study(True).run(2, out=tmp_path, **QUIET)


def test_the_report_of_a_study_with_rules_has_a_protocols_tables(result, tmp_path):
    assert "With z, the type I error is at most" in repr(result)
    assert "family-wise error is at most" in " ".join(repr(result).split())
    looks = three_looks([0.99] * 3).run(200, **QUIET)
    looks.save(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert page.index("the type I error is") < page.index("The estimates of")
    assert all(
        words in page for words in ("Mean sample size", "Success at look 2", "It stops for success if")
    )
    assert {"power-mu.png", "stopping.png"} <= {path.name for path in (tmp_path / "figures").iterdir()}


def test_a_scenario_may_have_any_name_that_a_protocol_might_use(tmp_path):
    scenarios = {"look": [1, 2]} | dict.fromkeys(("cause", "cell", "header", "is_null", "null", "row"), 1)
    design = sequential(z_test, [50, 100], {"mu": Rule(above=0)})
    result = Study(lambda rng, **_: trial(rng, 0), {"looks": design}, scenarios).run(200, **QUIET)
    result.save(tmp_path)
    assert "type I error is at most" in (tmp_path / "report.html").read_text()
    assert result.across()["value"].between(0, 0.1).all()


def test_the_cluster_sandwich_is_that_of_gee():
    methods = {
        how: misspec.robust(poisson_regression, how, cluster="clinic")
        for how in ("sandwich", "tempered", "bayesbag")
    }
    result = Study(clustered_counts, methods).run(4, **QUIET)
    for row in result.estimates.itertuples():
        totals = result.data(row.replicate)["y"].reshape(20, 2, 10).sum(axis=2)
        se = np.sqrt((totals.var(axis=0, ddof=1) / totals.mean(axis=0) ** 2).sum() / 20 * 38 / 36)
        assert row.sd == pytest.approx(se, rel=0.03 if row.method == "sandwich" else 0.3)


@pytest.mark.parametrize(
    ("cluster", "message"), [("ward", "Unknown cluster 'ward'.*clinic"), ("few", "a label for each")]
)
def test_clusters_must_label_the_subjects(cluster, message):
    def generate(rng):
        data, truths = clustered_counts(rng)
        return data | {"few": np.arange(40)}, truths

    with pytest.raises(InputError, match=message):
        Study(generate, {"m": misspec.robust(poisson_regression, "sandwich", cluster=cluster)}).run(
            2, **QUIET
        )
