"""Arms that differ in more than their location, and the answer that allows for it."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import misspec
from misspec import InputError, SurvivalModel, Truth
from misspec.analysis.hazards import log_hazard_ratios, proportionality_p_value, smoothed_hazard
from misspec.analysis.kaplan_meier import RiskSets
from misspec.analysis.posterior.comparison import leave_one_out
from misspec.models import piecewise
from misspec.models.math.numeric import evaluate
from misspec.readers.survival import read_survival
from misspec.workflows.survival.censoring import Observation
from misspec.workflows.survival.comparison import in_turn

CROSSING = Truth("weibull", shape=[1.4, 0.8], scale=[1.5, 2])


def trial(law, n, follow_up, seed=0):
    drawn = law.sample(np.random.default_rng(seed), n, follow_up)
    arm = {"arm": np.array(list("abc"))[drawn["arm"]]} if "arm" in drawn else {}
    return pd.DataFrame({"time": drawn["time"], "event": drawn["event"], **arm})


def fit(data, family="weibull", **options):
    return misspec.fit(data, "time", "event", family=family, progress=False, **options)


def row(result, family, quantity, **where):
    rows = result.summary.query("family == @family and quantity == @quantity")
    (found,) = rows[(rows[list(where)] == pd.Series(where, dtype=object)).all(axis=1)].itertuples()
    return found


def arms_of(data):
    return [RiskSets(own["time"].to_numpy(), own["event"].to_numpy()) for _, own in data.groupby("arm")]


@pytest.fixture(scope="module")
def crossing():
    return fit(trial(CROSSING, 600, 3), "weibull,gompertz", covariates="arm", horizon=20)


@pytest.mark.parametrize(
    ("law", "family"),
    [
        (Truth("weibull-cure", shape=1.3, scale=1, cured=[0.1, 0.4]), "weibull-cure"),
        (Truth("exponential-cure", rate=1.5, cured=[0.5, 0.2]), "exponential-cure"),
    ],
)
def test_arms_have_their_own_cure_shares(law, family):
    gain = row(
        fit(trial(law, 800, 5), family, covariates="arm", by=False, horizon=20), family, "rmst_difference"
    )
    assert abs(gain.mean - np.diff(law.rmst(20))[0]) < 3 * gain.sd < 2


def test_crossing_curves_are_flagged_and_the_headline_covers(crossing):
    truth = np.diff(CROSSING.rmst(20))[0]
    overall = row(crossing, "overall", "rmst_difference")
    assert overall.lower < truth < overall.upper
    flagged = crossing.checks().frame.query("flag != ''")
    assert {("(the arms)", "proportional hazards"), ("weibull", "posterior predictive")} <= set(
        zip(flagged["model"], flagged["check"], strict=True)
    )
    assert crossing.predictive["weibull by arm"].p_value > 0.05
    assert "The arms differ in shape" in repr(crossing)


def test_arms_that_differ_only_in_spread_are_flagged_too():
    law = Truth("lognormal", meanlog=0.5, sdlog=[0.7, 1.4])
    result = fit(trial(law, 600, 3), "lognormal", covariates="arm", horizon=20)
    truth = np.diff(law.rmst(20))[0]
    overall, joint = (row(result, family, "rmst_difference") for family in ("overall", "lognormal"))
    assert joint.upper < overall.lower < truth < overall.upper
    checks = result.checks().frame
    assert {"proportional hazards", "posterior predictive"} <= set(checks.query("flag != ''")["check"])
    assert "sensitivity, arm=b" in set(checks.query("model == 'lognormal by arm'")["check"])


def test_joint_fits_come_first_and_every_model_is_compared(crossing):
    models = ["weibull", "gompertz", "weibull by arm", "gompertz by arm"]
    assert list(crossing.summary["family"].unique()) == [*models, "stacked", "overall"]
    comparison = crossing.comparison.set_index("family").loc[models]
    assert comparison["parameters"].tolist() == [3, 3, 4, 4]
    assert comparison["rejected"].tolist()[:3] == [True, True, False]
    np.testing.assert_allclose(comparison["aic"], -2 * comparison["elpd"], atol=1.5)


def test_the_overall_interval_spans_those_of_the_models_not_rejected(crossing):
    rows = crossing.summary.query("quantity in ('rmst', 'rmst_difference', 'survival', 'hazard_ratio')")
    kept = rows[rows["family"].isin(crossing.comparison.query("not rejected")["family"])]
    keys = ["profile", "quantity", "at"]
    spans = kept.groupby(keys).agg({"lower": "min", "upper": "max"})
    pd.testing.assert_frame_equal(
        rows.query("family == 'overall'").set_index(keys)[["lower", "upper"]].sort_index(), spans
    )


def test_kaplan_meiers_rmst_stands_beside_the_headline(crossing):
    inside = crossing.headline.query("at == 3").set_index(["family", "profile"])
    # Nobody is censored before the end, so the area is the mean of the times.
    times = trial(CROSSING, 600, 3).groupby("arm")["time"]
    observed = inside.loc["Kaplan-Meier"]
    np.testing.assert_allclose(observed["mean"], [*times.mean(), times.mean().diff().iloc[1]])
    np.testing.assert_allclose(observed["sd"][:2], times.sem(ddof=0))
    assert ((inside.loc["overall", "mean"] - observed["mean"]).abs() < observed["sd"]).all()


def test_a_fit_by_arm_is_an_arviz_object_in_the_trials_order(crossing):
    tree = crossing["weibull by arm"]
    assert tree.posterior["shape"].sizes == {"arm": 2, "chain": 4, "draw": 1000}
    data, first = trial(CROSSING, 600, 3), tree.posterior.isel(chain=0, draw=0)
    arm = (data["arm"] == "b").to_numpy(int)
    law = stats.weibull_min(first["shape"].values[arm], scale=first["scale"].values[arm])
    expected = np.where(data["event"], law.logpdf(data["time"]), law.logsf(data["time"]))
    np.testing.assert_allclose(tree.log_likelihood["time"][0, 0], expected)


def test_by_fits_arms_apart_under_the_families_own_names():
    data = trial(Truth("exponential", rate=[1, 0.5, 0.25]), 300, 3).assign(dose=lambda d: d.index % 3 * 5)
    result = fit(data, "exponential", by="dose")
    assert result.methods == ["exponential"]
    assert result.profiles == ["dose=0", "dose=5", "dose=10"]
    for dose, own in data.groupby("dose"):
        rate = row(result, "exponential", "rate", profile=f"dose={dose}")
        assert rate.mean == pytest.approx(own["event"].sum() / own["time"].sum(), abs=0.1 * rate.sd)
    assert row(result, "exponential", "time_ratio", profile="dose=10 vs dose=0").median == pytest.approx(
        4, rel=0.3
    )
    assert abs(np.corrcoef(result.quantity("exponential", "rmst").T)[np.triu_indices(3, 1)]).max() < 0.07


def test_covariates_can_reach_the_shape(crossing):
    result = fit(trial(CROSSING, 600, 3), covariates="arm", by=False, ancillary="shape")
    by_arm = crossing.comparison.set_index("family").loc["weibull by arm"]
    assert result.comparison["aic"][0] == pytest.approx(by_arm["aic"], abs=0.01)
    effect = row(result, "weibull", "shape(arm[b])")
    assert abs(effect.mean - np.log(0.8 / 1.4)) < 3 * effect.sd


@pytest.mark.parametrize("stretch", [None, 1.5])
def test_separate_calls_give_independent_draws(stretch):
    data = trial(Truth("exponential", rate=1), 100, 2)
    other = (
        trial(Truth("exponential", rate=1), 100, 2, seed=1)
        if stretch is None
        else data.assign(time=data["time"] * stretch)
    )
    first, second = (fit(own, "exponential").curve_draws(1, draws=4000)["survival"] for own in (data, other))
    assert abs(first.corr(second)) < 0.07


@given(st.lists(st.floats(0.01, 1), min_size=1, max_size=14), st.integers(0, 700))
def test_any_run_of_a_pools_draws_represents_the_whole(weights, first):
    counts = np.bincount(in_turn(weights, 1000)[first : first + 300], minlength=len(weights))
    assert np.abs(counts - 300 * np.array(weights) / sum(weights)).max() < 4


@pytest.mark.parametrize("pool", ["overall", "stacked"])
def test_curve_draws_name_their_families(pool, crossing):
    draws = crossing.curve_draws(10, pool).query("profile == 'arm=b'")
    assert set(draws["family"]) <= set(crossing.pools[pool])
    for family, own in draws.groupby("family")["survival"]:
        alone = crossing.quantity(family, "survival", [10])[:, 1]
        assert abs(own.mean() - alone.mean()) < 5 * alone.std() / len(own) ** 0.5
    assert (
        abs(draws["survival"][:300].mean() - draws["survival"][-300:].mean()) < 0.3 * draws["survival"].std()
    )


def test_a_ratios_interval_turns_over_with_the_reference_arm():
    data = pd.DataFrame(
        {"time": 1.0, "event": np.r_[np.arange(40) < 7, np.arange(40) < 3], "arm": np.repeat(["a", "b"], 40)}
    )
    one, other = (
        fit(data, "exponential", covariates="arm", by=False, times=1, reference={"arm": level})
        for level in "ab"
    )
    for quantity in ("hazard_ratio", "time_ratio"):
        forward, backward = (row(own, "exponential", quantity) for own in (one, other))
        assert np.log([forward.lower, forward.upper]) == pytest.approx(
            -np.log([backward.upper, backward.lower]), abs=0.15
        )
        assert forward.lower < 1 < forward.upper
    ratio, log_ratio = row(one, "exponential", "hazard_ratio(arm[b])"), row(one, "exponential", "arm[b]")
    assert np.log([ratio.lower, ratio.upper]) == pytest.approx([log_ratio.lower, log_ratio.upper])


@pytest.mark.parametrize(
    "formula",
    [
        "I(age - age.mean()) + sex",
        "I((age - np.mean(age)) / age.std()) + sex",
        "I(age / age.max()) + sex",
        "center(age) + sex",
    ],
)
def test_a_summary_in_a_formula_is_that_of_the_data(formula):
    covariates = read_survival(misspec.example(), "time", "status", covariates=formula).covariates
    line = np.polyfit(covariates.frame["age"], covariates.x[:, 0], 1)
    rows = covariates.design(covariates.completed([{"age": 75, "sex": 1}, {"age": 99, "sex": 2}]))
    np.testing.assert_allclose(rows, [[np.polyval(line, 75), 1], [np.polyval(line, 99), 2]])


def test_a_centred_age_gives_the_median_that_age_does():
    options = {"covariates": "I(age - age.mean()) + sex", "profiles": {"age": 75, "sex": 1}}
    result = misspec.fit(misspec.example(), "time", "status", family="exponential", progress=False, **options)
    lung = misspec.example()
    x = np.column_stack([np.ones(len(lung)), lung["age"] - 75, lung["sex"] - 1])
    best = optimize.minimize(
        lambda b: lung["time"] @ np.exp(x @ b) - (lung["status"] - 1) @ x @ b, [-6, 0, 0], method="Powell"
    )
    found = row(result, "exponential", "median")
    assert found.median == pytest.approx(np.log(2) / np.exp(best.x[0]), abs=0.15 * found.sd)
    assert row(result, "overall", "median").lower <= found.lower  # though one arm has no profile


def test_a_term_that_has_no_value_at_a_profile_is_refused():
    with pytest.raises(InputError, match="depends on the other rows"):
        misspec.fit(
            misspec.example(), "time", "status", covariates="I((age - age.mean())**2)", profiles={"age": 75}
        )


def test_a_coefficients_prior_is_not_scaled_by_rarity():
    rare, age = np.arange(700) < 3, np.linspace(50, 70, 700)
    model = SurvivalModel("weibull")(
        np.ones(700), np.ones(700), x=np.column_stack([rare, 1 + ~rare, rare * age, age])
    )
    spreads = evaluate([model["beta"].owner.inputs[-1]])[0]
    np.testing.assert_allclose(spreads, [2.5, 2.5, 2.5 / 50, 2.5 / age.std()], rtol=1e-3)


def test_a_rare_level_with_no_events_has_a_ratio_that_could_be_true():
    data = trial(Truth("exponential", rate=1), 700, 2).assign(site="large")
    data.loc[:2, ["time", "event", "site"]] = 0.5, 0, "small"
    ratio = row(
        fit(data, "exponential", covariates="site", by=False), "exponential", "hazard_ratio(site[small])"
    )
    logs, rate = np.linspace(-15, 5, 2001), data["event"].sum() / data["time"][3:].sum()
    density = stats.norm.pdf(logs, 0, 2.5) * np.exp(-1.5 * rate * np.exp(logs))
    exact = np.interp(0.5, density.cumsum() / density.sum(), logs)
    assert np.log(ratio.median) == pytest.approx(exact, abs=0.15)
    assert ratio.lower < 1 < ratio.upper


def test_a_pool_of_prior_driven_families_is_prior_driven():
    result = fit(pd.DataFrame({"time": np.linspace(1, 4, 12), "event": 0}), "weibull,lognormal")
    assert set(result.summary["status"]) == {"prior-driven"}
    assert {"stacked", "overall"} < set(result.summary["family"])


def test_different_families_with_one_name_are_all_fitted():
    result = fit(trial(Truth("exponential", rate=1), 100, 2), [piecewise(2), piecewise(4)])
    assert result.comparison.set_index("family")["parameters"].to_dict() == {
        "piecewise #1": 2,
        "piecewise #2": 4,
    }


def test_leave_one_out_is_arvizs_and_takes_terms_that_are_constant():
    rng = np.random.default_rng(0)
    y = np.r_[rng.normal(size=19), 5]
    terms = stats.norm.logpdf(y, rng.normal(y.mean(), 20**-0.5, (4, 1000, 1)))
    theirs = az.loo(
        az.from_dict({"posterior": {"a": terms.sum(axis=2)}, "log_likelihood": {"y": terms}}), pointwise=True
    )
    left_out, _, is_doubtful = leave_one_out(
        np.column_stack([terms.reshape(4000, 20), np.zeros(4000), np.full(4000, -1e-9)])
    )
    np.testing.assert_allclose(left_out, [*theirs.elpd_i.values, 0, 0], atol=0.005)
    assert not is_doubtful.any()


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "earliest"), [(900_000, 0.5), (200, 1e-9)])
def test_families_are_compared_on_very_many_rows_and_with_very_early_censoring(rows, earliest):
    data = trial(Truth("weibull", shape=2, scale=1), rows, 2)
    data.loc[0] = earliest, 0
    comparison = fit(data, "exponential,weibull").comparison
    assert comparison[["family", "rejected"]].to_numpy().tolist() == [
        ["weibull", False],
        ["exponential", True],
    ]


def test_the_proportional_hazards_check_keeps_its_level_and_finds_crossing_curves():
    def alarms(law):
        return np.mean(
            [proportionality_p_value(arms_of(trial(law, 300, 3, seed))) < 0.05 for seed in range(200)]
        )

    assert alarms(Truth("weibull", shape=1.3, scale=[1, 2, 3])) < 0.05 + 3 * (0.05 * 0.95 / 200) ** 0.5
    assert alarms(CROSSING) > 0.9


def test_the_cox_estimate_for_lung_is_the_survival_packages():
    lung = misspec.example().assign(arm=lambda d: d["sex"], event=lambda d: d["status"] - 1)
    assert np.ravel(log_hazard_ratios(arms_of(lung))) == pytest.approx([-0.531, 0.167], abs=1e-3)


def test_the_smoothed_hazard_follows_the_true_one():
    data = trial(Truth("gompertz", shape=0.5, rate=0.3), 20_000, 2)
    found = smoothed_hazard(RiskSets(data["time"].to_numpy(), data["event"].to_numpy()))[20:-20]
    truth = 0.3 * np.exp(0.5 * found["time"])
    errors = np.log(found["upper"] / found["hazard"]) / 1.96
    assert errors.max() < 0.04
    assert (np.log(found["hazard"] / truth).abs() < 3.5 * errors).all()


def test_simulated_trials_are_censored_arm_by_arm():
    data = pd.DataFrame({"time": np.repeat([1.0, 5.0], 50), "event": 0, "arm": np.repeat(["a", "b"], 50)})
    seen = Observation(read_survival(data, "time", "event", covariates="arm")).observe(
        np.random.default_rng(0), np.full(100, 9.0)
    )
    assert seen["time"].tolist() == data["time"].tolist()
