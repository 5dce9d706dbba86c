import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import misspec
from examples import measure, normal_sample, run, t_interval
from misspec import InputError, Rule


def single_arm(rng):
    return {"y": rng.binomial(20, 0.05)}, {"p": 0.05}


def beta_law(y):
    return stats.beta(y + 0.5, 20.5 - y)


def beta_limits(y):
    return {"p": (beta_law(y).mean(), *beta_law(y).interval(0.95))}


def exact_decisions(result, probability):
    y = np.array([result.data(replicate)["y"] for replicate in result.estimates["replicate"]])
    return beta_law(y).sf(0.05) > probability


@pytest.mark.parametrize(
    "method",
    [lambda y: {"p": beta_law(y)}, lambda y, rng: {"p": rng.beta(y + 0.5, 20.5 - y, 4000)}],
    ids=["a distribution", "draws"],
)
def test_a_distribution_or_draws_decide_any_rule(method):
    result = run(single_arm, method, 600, decisions={"p": Rule(above=0.05, probability=0.9)})
    assert (result.estimates["decision"] == exact_decisions(result, 0.9)).all()
    rate = measure(result, "decision_rate")
    assert rate.value == pytest.approx(stats.binom.sf(2, 20, 0.05), abs=3 * rate.mcse)


def test_limits_serve_only_the_rule_that_they_decide_exactly():
    result = run(single_arm, beta_limits, 200, decisions={"p": Rule(above=0.05, probability=0.975)})
    assert (result.estimates["decision"] == exact_decisions(result, 0.975)).all()
    for rule in (Rule(above=0.05, probability=0.9), Rule(above=0.01, below=0.2)):
        with pytest.raises(InputError, match="return draws or a SciPy distribution"):
            run(single_arm, beta_limits, decisions={"p": rule})


def test_limits_with_the_se_of_a_normal_are_that_normal():
    def wald(y):
        return {"mu": (y.mean(), y.mean() - 1.96 * 0.2, y.mean() + 1.96 * 0.2, 0.2)}

    estimates = run(normal_sample, wald, decisions={"mu": Rule(below=0.1, probability=0.8)}).estimates
    np.testing.assert_allclose(estimates["probability"], stats.norm.cdf(0.1, estimates["mean"], 0.2))


def test_a_distribution_gives_its_own_hpd_interval_and_may_be_a_vector():
    def generate(rng):
        return {"y": rng.binomial(20, [0.0, 0.3])}, {"p": [0.0, 0.3]}

    result = run(generate, lambda y: {"p": stats.beta(y + 1, 21 - y)}, 3)
    for replicate, rows in result.estimates.groupby("replicate"):
        none, some = rows.itertuples()
        law = stats.beta(*(np.array([1, -1]) * result.data(replicate)["y"][1] + [1, 21]))
        assert (none.lower, none.upper) == pytest.approx((0, 1 - 0.05 ** (1 / 21)))
        assert law.pdf(some.lower) == pytest.approx(law.pdf(some.upper), rel=0.01)
        assert (some.mean, some.sd, law.cdf(some.upper) - law.cdf(some.lower)) == pytest.approx(
            (law.mean(), law.std(), 0.95)
        )


def test_a_point_alone_and_limits_alone_are_scored_on_what_applies(tmp_path):
    methods = {
        "both": t_interval,
        "point": lambda y: {"mu": y.mean()},
        "limits": lambda y: {"mu": t_interval(y)["mu"][1:]},
    }
    result = run(normal_sample, methods, 60, decisions={"mu": Rule(above=0)})
    assert set(result.estimates["status"]) == {"ok"}
    values = result.performance().pivot(index="measure", columns="method", values="value")
    for name in ("bias", "rmse"):
        assert values.loc[name, "point"] == values.loc[name, "both"]
        assert np.isnan(values.loc[name, "limits"])
    for name in ("coverage", "width", "decision_rate"):
        assert values.loc[name, "limits"] == values.loc[name, "both"]
        assert np.isnan(values.loc[name, "point"])
    assert "nan" not in result.report(tmp_path / "report.html").read_text().split("<img")[0].split()


def test_three_estimates_of_a_vector_are_not_one_with_limits():
    result = run(lambda rng: ({"y": rng.normal(size=3)}, {"b": np.zeros(3)}), lambda y: {"b": y}, 2)
    np.testing.assert_array_equal(result.estimates["mean"][:3], result.data(0)["y"])


def test_a_functions_own_outputs_are_kept_with_their_mean_and_mcse(tmp_path):
    def method(y):
        return t_interval(y) | {"outliers": (abs(y) > 2).sum(), "n": len(y), "sign": "+" if y[0] > 0 else "-"}

    study = misspec.Study(normal_sample, {"t": method, "other": t_interval}, {"n": [20]})
    study.run(50, out=tmp_path, progress=False)
    result = misspec.load(tmp_path)
    rows = result.estimates.query("method == 't'")
    found = measure(result, "outliers", method="t")
    assert (found.value, found.mcse) == pytest.approx((rows["outliers"].mean(), stats.sem(rows["outliers"])))
    assert found.value == pytest.approx(40 * stats.norm.sf(2), abs=3 * found.mcse)
    assert set(rows["sign"]) == {"+", "-"}
    assert set(rows["n_output"]) == {20}


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (np.r_[np.zeros(50), np.nan], "draws of 'mu' are NaN"),
        ({"estimate": 0, "p": 0.3}, "labelled 'estimate', 'p'"),
        ((0, 1, -1), "lower limit is above"),
        ((np.inf, 0, np.inf), "infinite"),
        (-np.inf, "infinite"),
        ((0, -1, 1, -0.5), "SE is negative"),
        (None, "not a number"),
        ("zero", "is text"),
        (stats.Normal(mu=0, sigma=1), "must be a frozen SciPy distribution"),
    ],
)
def test_an_answer_that_cannot_be_right_fails_with_its_reason(answer, reason):
    result = run(normal_sample, lambda y: t_interval(y) if y[0] > 0 else {"mu": answer})
    failed = result.estimates[[result.data(replicate)["y"][0] <= 0 for replicate in range(20)]]
    assert set(failed["status"]) == {"failed"}
    assert failed["reason"].str.contains(reason).all()
    assert failed[["mean", "lower", "upper"]].isna().all(axis=None)
    with pytest.raises(InputError, match=reason):
        run(normal_sample, lambda y: {"mu": answer})


def test_a_warning_is_kept_and_one_about_the_fit_makes_it_unreliable():
    def method(y):
        warnings.warn("an old spelling", FutureWarning, stacklevel=1)
        if y[0] > 0:
            warnings.warn("did not converge", stacklevel=1)
        return t_interval(y)

    result = run(normal_sample, method)
    for row in result.estimates.itertuples():
        warned = result.data(row.replicate)["y"][0] > 0
        assert "an old spelling" in row.warning
        assert (row.status == "unreliable") == ("did not converge" in row.reason) == warned


def test_a_trial_with_no_answer_makes_no_decision():
    def generate(rng):
        return {"control": rng.binomial(15, 0.06), "treated": rng.binomial(15, 0.6)}, {"log_or": 3.2}

    def wald(control, treated):
        cells = [int(count) for count in (treated, 15 - control, 15 - treated, control)]
        estimate, se = np.log(cells[0] * cells[1] / (cells[2] * cells[3])), np.sqrt(sum(1 / n for n in cells))
        return {"log_or": (estimate, estimate - 1.96 * se, estimate + 1.96 * se)}

    result = run(generate, wald, 300, decisions={"log_or": Rule(above=0)})
    estimates, rate = result.estimates, measure(result, "decision_rate")
    assert 60 < rate.failed == (estimates["status"] == "failed").sum()
    assert (rate.value, rate.replicates) == ((estimates["lower"] > 0).sum() / 300, 300)
    assert "in wald" in estimates["traceback"][estimates["status"] == "failed"].iloc[0]


def test_limits_alone_are_matched_by_label():
    def generate(rng):
        return {"y": rng.normal()}, {"b": {"x": 0, "y": 5}}

    def method(y):
        return {"b": (pd.Series({"y": 4, "x": -1}), pd.Series({"x": 1, "y": 6}))}

    assert run(generate, method, 2).estimates["covered"].all()


def test_an_estimate_may_lie_outside_its_limits_but_not_every_time():
    result = run(single_arm, lambda y: {"p": (y / 20, *beta_law(y).interval(0.95))}, 400)
    assert (result.estimates["mean"] < result.estimates["lower"]).mean() > 0.25
    assert set(result.estimates["status"]) == {"ok"}
    bias = measure(result, "bias")
    assert bias.value == pytest.approx(0, abs=3 * bias.mcse)
    with pytest.raises(InputError, match=r"Give \(estimate, lower, upper\), in that order"):
        run(single_arm, lambda y: {"p": tuple(beta_law(y).ppf([0.025, 0.5, 0.975]))})


def answered(answer, truth):
    return run(lambda rng: ({"y": rng.random()}, {"b": truth}), lambda y: {"b": answer}, 2).estimates


LIMITS = np.array([[0.5, 1.5], [2.0, 4.0], [5.0, 9.0]])


@pytest.mark.parametrize(
    ("answer", "count"),
    [
        (LIMITS, 3),
        (LIMITS.T, 3),
        ([tuple(row) for row in LIMITS], 3),
        (tuple(LIMITS[:2].T), 2),
        (pd.DataFrame(LIMITS[:2]), 2),
        (pd.DataFrame(LIMITS[:2, ::-1], columns=["95% upper-bound", "95% lower-bound"]), 2),
        ({"upper": LIMITS[:2, 1], "lower": LIMITS[:2, 0]}, 2),
    ],
)
def test_a_vectors_limits_are_read_the_right_way_round(answer, count):
    rows = answered(answer, np.zeros(count)).query("replicate == 0")
    np.testing.assert_array_equal(rows[["lower", "upper"]], LIMITS[:count])


def test_a_square_array_of_limits_is_refused():
    with pytest.raises(InputError, match="could be rows or columns"):
        answered(LIMITS[:2], np.zeros(2))


@pytest.mark.parametrize("answer", [{"estimate": 1.0, "se": 2.0}, pd.Series({"sd": 2.0, "mean": 1.0})])
def test_an_estimate_and_its_se_by_name_are_no_interval(answer):
    row = answered(answer, 0).iloc[0]
    assert (row["mean"], row["sd"]) == (1, 2)
    assert np.isnan(row["lower"])


def test_draws_may_come_in_chains():
    assert answered(np.arange(2000.0).reshape(4, 500), 0)["mean"][0] == pytest.approx(999.5)


def test_an_output_with_several_numbers_keeps_them_all():
    outputs = {"pair": [3, 7], "shares": {"a": 0.1, "b": 0.9}, "residuals": np.arange(20.0)}
    row = run(normal_sample, lambda y: {"mu": y.mean()} | outputs, 2).estimates.iloc[0]
    assert list(row[["pair[0]", "pair[1]", "shares[a]", "shares[b]", "residuals[19]"]]) == [
        3,
        7,
        0.1,
        0.9,
        19,
    ]
