import arviz as az
import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest

import flexsurv_fits
import misspec
from misspec import InputError, Truth
from misspec.analysis.kaplan_meier import turnbull
from misspec.models import FAMILIES, Curves
from misspec.models.math.numeric import evaluate
from misspec.models.survival.likelihood import log_likelihood
from misspec.readers.survival import read_survival
from misspec.workflows.survival.censoring import Observation


def fit(time, event, family="weibull", **options):
    columns = {name: options.pop(name) for name in ("arm", "x") if name in options}
    return misspec.fit(
        pd.DataFrame({"time": time, "event": event, **columns}),
        "time",
        "event",
        family=family,
        covariates=list(columns),
        progress=False,
        **options,
    )


@pytest.fixture(scope="module")
def lung():
    options = {"covariates": "sex", "horizon": 2000, "discount": 0.035, "year": 365.25}
    return misspec.fit(
        misspec.example(),
        "time",
        "status",
        family="exponential,weibull,lognormal",
        times=[365],
        progress=False,
        **options,
    )


@pytest.mark.parametrize(("dataset", "covariates"), flexsurv_fits.ANALYSES)
def test_the_log_likelihood_at_flexsurvs_estimate_equals_theirs(dataset, covariates, reference):
    data = read_survival(reference(f"survival/{dataset}.csv"), **flexsurv_fits.options(dataset, covariates))
    for name, rows in flexsurv_fits.their_fits(reference, dataset, covariates).items():
        mle = rows[rows["quantity"] == "mle"].set_index("at")["value"]
        effect = (
            data.covariates.x @ mle[[flexsurv_fits.their_name(n) for n in data.covariates.names]].to_numpy()
            if data.covariates
            else 0.0
        )
        parameters = FAMILIES[name].shifted(
            {p: pt.constant(mle[p]) for p in FAMILIES[name].parameters}, pt.constant(effect)
        )
        arrays = (
            None if a is None else pt.constant(a) for a in (data.time, data.event, data.entry, data.upper)
        )
        expected = rows.set_index("quantity")["value"]
        assert len(data) == expected["n"]
        assert evaluate([log_likelihood(FAMILIES[name], parameters, *arrays).sum()])[0] == pytest.approx(
            expected["loglik"], abs=2e-5
        )


@pytest.mark.parametrize(("dataset", "covariates"), flexsurv_fits.ANALYSES)
@pytest.mark.slow
def test_posterior_medians_are_close_to_flexsurvs_estimates(dataset, covariates, reference):
    gaps = flexsurv_fits.gaps(reference, dataset, covariates)
    assert set(gaps["family"]) == set(FAMILIES)
    if dataset == "channing":  # the generalised gamma's posterior is skewed, so its median is not its mode
        gaps = gaps[gaps["family"] != "gengamma"]
    assert gaps["gap"].max() < 0.35


# flexsurv 2.3.2 (Jackson 2016) on `lung`: the estimates, the log-likelihood, the median and the RMST to 730.
FLEXSURV_LUNG = {
    "exponential": ({"rate": 0.00237092811}, -1162.338176, 292.352677, 347.059607),
    "weibull": ({"shape": 1.31684017, "scale": 417.758665}, -1153.851188, 316.263695, 354.425109),
    "lognormal": ({"meanlog": 5.66330496, "sdlog": 1.09763927}, -1169.269055, 288.099228, 355.940133),
    "gompertz": ({"shape": 0.00138847018, "rate": 0.00166973403}, -1155.355388, 327.796724, 357.150707),
    "gengamma": (
        {"mu": 6.07651877, "sigma": 0.727057813, "Q": 1.12646656},
        -1153.689796,
        320.504404,
        355.423814,
    ),
}


@pytest.mark.parametrize("family", FLEXSURV_LUNG)
def test_flexsurvs_figures_for_lung_follow_from_its_estimates(family):
    estimates, expected, median, rmst = FLEXSURV_LUNG[family]
    data = read_survival(misspec.example(), "time", "status")
    parameters = {name: pt.constant(np.float64(value)) for name, value in estimates.items()}
    terms = log_likelihood(
        FAMILIES[family], parameters, pt.constant(data.time), pt.constant(data.event), None, None
    )
    assert evaluate([terms.sum()])[0] == pytest.approx(expected, abs=2e-5)
    for law in (Curves(family, **estimates), Truth(family, **estimates)):
        assert [law.median, law.rmst(730)] == pytest.approx([median, rmst], rel=1e-5)


def test_the_weibull_posterior_for_lung_is_centred_on_flexsurvs_estimates():
    draws = misspec.fit(misspec.example(), "time", "status", family="weibull", progress=False)[
        "weibull"
    ].posterior
    for name, theirs in FLEXSURV_LUNG["weibull"][0].items():
        assert abs(draws[name].median() - theirs) < 0.35 * draws[name].std()


@pytest.mark.slow
def test_where_we_differ_from_flexsurv_so_does_the_exact_posterior(reference):
    found = flexsurv_fits.channing_gengamma(reference)
    assert (found["ours"] - found["exact"]).abs().max() < 0.15
    assert found["exact"].abs().max() > 0.25


@pytest.mark.parametrize("dataset", ["lung", "channing"])
def test_kaplan_meier_matches_the_survival_package(dataset, reference):
    theirs = reference("survival/km.csv").query("dataset == @dataset").drop(columns="dataset")
    data = read_survival(reference(f"survival/{dataset}.csv"), **flexsurv_fits.options(dataset, "none"))
    ours = misspec.kaplan_meier(data.time, data.event, data.entry)
    np.testing.assert_allclose(ours, theirs, rtol=1e-9)


def test_turnbull_reduces_to_kaplan_meier():
    data = Truth("exponential", rate=1).sample(np.random.default_rng(0), 60, dropout=0.5)
    ours = turnbull(data["time"], np.where(data["event"], data["time"], np.inf))
    np.testing.assert_allclose(ours["survival"], misspec.kaplan_meier(**data)["survival"], atol=1e-6)


def test_the_summary_has_each_quantity_for_each_arm_and_their_difference(lung):
    assert list(lung.summary.columns[:9]) == [
        "family",
        "profile",
        "quantity",
        "at",
        "mean",
        "median",
        "sd",
        "lower",
        "upper",
    ]
    means = lung.summary.query("family == 'exponential'").set_index(["quantity", "profile"])["mean"]
    data = misspec.example().assign(dead=lambda d: d["status"] - 1).groupby("sex").sum()
    rates, discount = data["dead"] / data["time"], np.log(1.035) / 365.25
    for sex, rate in rates.items():
        exact = {
            "survival": np.exp(-365 * rate),
            "hazard": rate,
            "median": np.log(2) / rate,
            "mean": 1 / rate,
        }
        exact |= {"rmst": -np.expm1(-2000 * rate) / rate, "discounted_mean": 1 / (rate + discount)}
        assert {name: means[name, f"sex={sex}"] for name in exact} == pytest.approx(exact, rel=0.03)
    assert means["rmst_difference", "sex=2 vs sex=1"] == pytest.approx(
        means["rmst", "sex=2"] - means["rmst", "sex=1"]
    )


def test_a_fit_is_an_arviz_object_whose_comparison_agrees_with_ours(lung):
    trees = {name: lung[name] for name in lung.families}
    assert (
        trees["weibull"].posterior_predictive["time"].shape
        == trees["weibull"].log_likelihood["time"].shape
        == (4, 1000, 228)
    )
    assert az.rhat(trees["weibull"])["shape"] < 1.01
    theirs, ours = az.compare(trees, round_to="none"), lung.comparison.set_index("family")
    np.testing.assert_allclose(
        ours[["elpd", "weight"]], theirs.loc[ours.index, ["elpd", "weight"]], atol=0.02
    )


def test_curve_draws_are_ready_for_a_cost_effectiveness_model(lung):
    draws = lung.curve_draws([0, 365], "stacked", draws=500)
    assert len(draws) == 2 * 2 * 500
    stacked = lung.summary.query("family == 'stacked' and quantity == 'survival'")["mean"].to_numpy()
    np.testing.assert_allclose(
        draws.groupby(["time", "profile"])["survival"].mean(), [1, 1, *stacked], atol=0.01
    )


def test_too_many_curve_draws_do_not_cost_the_summary(lung, tmp_path):
    with pytest.raises(InputError, match="100 million values"):
        lung.save(tmp_path, draws=10**7)
    assert len(pd.read_csv(tmp_path / "summary.csv")) == len(lung.summary)


def test_the_output_says_what_was_understood_and_checked(lung):
    text = " ".join(repr(lung).split())
    for phrase in (
        "2 is the event and 1 is censored",
        "information matrix",
        f"{lung.comparison['family'][0]} fits best",
    ):
        assert phrase in text
    assert lung.comparison["family"][0].startswith("weibull")


@pytest.mark.slow
def test_the_unit_of_time_does_not_matter():
    data = Truth("weibull", shape=1.3, scale=1).sample(np.random.default_rng(0), 40, 2)
    found = [
        fit(data["time"] * unit, data["event"], list(FAMILIES), times=[unit], horizon=2 * unit).summary
        for unit in (1, 1e5)
    ]
    for quantity, unit in (("survival", 1), ("rmst", 1e5)):
        years, seconds = (table[table["quantity"] == quantity] for table in found)
        assert ((seconds["mean"] / unit - years["mean"]).abs() < 0.08 * years["sd"]).all()


def test_bunched_times_and_a_large_covariate_need_no_starting_values():
    rng = np.random.default_rng(0)
    result = fit(
        rng.uniform(25, 26, 80), rng.random(80) < 0.8, list(FAMILIES), x=rng.normal(5000, 800, 80), horizon=30
    )
    assert "failed" not in set(result.comparison["status"])
    assert "unreliable" not in set(result.comparison["status"])
    medians = result.summary.query("quantity == 'median' and family != 'exponential'")["median"]
    assert medians.between(25.4, 25.8).all()


@pytest.mark.parametrize(
    ("events", "phrase"),
    [([0] * 12, "With no events"), ([1] + [0] * 11, "With 1 event"), ([1, 0] * 6, "no events with arm=b")],
)
def test_scarce_events_give_a_proper_posterior_and_a_plain_statement(events, phrase):
    options = {"arm": ["a", "b"] * 6} if sum(events) > 1 else {}
    result = fit(np.linspace(1, 4, 12), events, "exponential,weibull", **options)
    assert np.isfinite(result.summary.query("quantity == 'rmst'")[["mean", "lower", "upper"]]).all(axis=None)
    text = " ".join(repr(result).split())
    assert phrase in text
    assert "prior drives" in text


def test_a_family_that_cannot_be_fitted_is_labelled_and_does_not_stop_the_rest():
    broken = misspec.Family("broken", lambda t, a: pt.log(-a * t), {"a": "LogNormal(0, 1)"}, "a")
    data = Truth("exponential", rate=1).sample(np.random.default_rng(0), 30, 0.3)
    result = fit(**data, family=["exponential", broken, "exponential-cure"])
    assert result.comparison.set_index("family")["status"].to_dict() == {
        "exponential": "ok",
        "exponential-cure": "prior-driven",
        "broken": "failed",
    }
    assert "The broken fit is failed" in repr(result)


def test_discounting_days_as_years_is_refused():
    with pytest.raises(InputError, match="Give --unit days"):
        misspec.fit(misspec.example(), "time", "status", discount=0.035)


@pytest.mark.slow
def test_a_stress_test_finds_that_the_exponential_fails_beyond_follow_up():
    data = pd.DataFrame(Truth("weibull", shape=2.5, scale=2).sample(np.random.default_rng(0), 150, 1.5, 0.1))
    result = misspec.stress(
        data,
        "time",
        "event",
        family="exponential,weibull",
        horizon=4,
        replicates=30,
        workers=1,
        progress=False,
    )
    assert result.methods == ["exponential", "weibull", "best by LOO", "stacked", "overall"]
    assert len(result.scenarios) == 10
    coverage = (
        result.performance("coverage").query("estimand == 'rmst[4]'").set_index(["rival", "method"])["value"]
    )
    assert coverage["weibull", "exponential"] < 0.2 < 0.8 < coverage["weibull", "best by LOO"]
    assert coverage["exponential (rejected)", "exponential"] > 0.8
    simulated = np.mean([result.data(replicate, rival="weibull")["event"].mean() for replicate in range(30)])
    assert simulated == pytest.approx(data["event"].mean(), abs=0.03)
    assert "least bad worst case" in repr(result)


@pytest.mark.slow
def test_a_stress_test_with_covariates_scores_each_arm_and_their_difference():
    drawn = Truth("exponential", rate=[1, 0.4]).sample(np.random.default_rng(0), 300, 2)
    # Labels with commas and brackets show that no estimand is parsed back from its text.
    data = pd.DataFrame(drawn | {"x": np.where(drawn["arm"], "b [x, 4]", "a")})
    result = misspec.stress(
        data,
        "time",
        "event",
        covariates="x",
        family="exponential",
        horizon=4,
        replicates=20,
        workers=1,
        progress=False,
    )
    totals = data.groupby("x").sum()
    rates = (totals["event"] / totals["time"]).to_numpy()
    areas = -np.expm1(-4 * rates) / rates
    rows = result.select(result.estimates, rival="exponential")
    rows = rows[rows["method"] == "exponential"]
    at_four = rows[rows["estimand"].map(lambda text: result.elements[text].at == 4)]
    truths = at_four.groupby("estimand", sort=False)["truth"].first()
    assert truths.tolist() == pytest.approx([*areas, areas[1] - areas[0]], rel=0.02)
    assert at_four["covered"].mean() > 0.8
    assert np.array_equal(result.data(0, rival="exponential")["x"][:, 0], drawn["arm"])
    text = " ".join(repr(result).split())
    assert text.startswith(
        "Up to time 4, beyond follow-up, a difference in restricted mean survival time (RMST) for "
        "x=b [x, 4] vs x=a holds up"
    )


def test_simulated_visits_say_nothing_about_the_event_time():
    rng = np.random.default_rng(0)
    times, visit = rng.exponential(2, 40_000), rng.uniform(0, 4, 40_000)
    table = pd.DataFrame(
        {"lower": np.where(times < visit, 0, visit), "upper": np.where(times < visit, visit, np.nan)}
    )
    seen = Observation(read_survival(table, "lower", upper="upper")).observe(rng, times)
    rates = np.linspace(0.4, 0.6, 101)[:, None]
    scores = np.log(np.exp(-rates * seen["time"]) - np.exp(-rates * seen["upper"])).sum(axis=1)
    assert rates[scores.argmax()].item() == pytest.approx(0.5, abs=0.015)
