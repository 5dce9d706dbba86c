"""The stress test's rivals, and the coverage of the answer that `fit` leads with."""

import inspect

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import headline_studies
import misspec
from headline_studies import headline_study
from misspec import Truth
from misspec.workflows.survival.stress.condensed import condensed, gauss_rule
from test_arms import CROSSING, trial
from test_extrapolation import FLAT, TWO_ARMS, area

FOUR_FAMILIES = "exponential,weibull,lognormal,loglogistic"


def stress(data, family, **options):
    return misspec.stress(data, "time", "event", family=family, workers=1, progress=False, **options)


def truths(result, name, at):
    """Each rival's true value of a quantity, for its last profile or contrast."""
    *_, label = (text for text, own in result.elements.items() if own.name == name and own.at == at)
    rows = result.estimates[result.estimates["estimand"] == label]
    return rows.groupby("rival", observed=True)["truth"].first()


def coverages(result):
    return result.performance("coverage").groupby("method")["value"].min()


def test_stress_takes_every_option_of_fit():
    of_fit, of_stress = (inspect.signature(own).parameters for own in (misspec.fit, misspec.stress))
    assert {name: of_stress.get(name) for name in of_fit} == dict(of_fit)


@given(st.integers(0, 10**6), st.integers(1, 200), st.integers(1, 10))
def test_a_gauss_rule_keeps_twice_as_many_moments_as_it_has_nodes(seed, size, count):
    rng = np.random.default_rng(seed)
    values, weights = rng.uniform(-1, 1, size).round(2), rng.exponential(size=size)
    nodes, masses = gauss_rule(values, weights, count)
    assert len(nodes) <= count
    np.testing.assert_allclose(
        masses @ np.vander(nodes, 2 * count), weights @ np.vander(values, 2 * count), atol=1e-9
    )


@given(st.floats(0.5, 2.5), st.floats(1, 4))
def test_a_condensed_trial_has_the_likelihood_of_the_whole(shape, scale):
    whole = CROSSING.sample(np.random.default_rng(0), 600, 3, 0.1)

    def log_likelihood(data):
        law = stats.weibull_min(shape, scale=scale * (1 + data["x"][:, 0]))
        terms = np.where(data["event"], law.logpdf(data["time"]), law.logsf(data["time"]))
        return (terms * data.get("case_weights", 1)).sum()

    assert len(condensed(whole)["time"]) == 40
    assert log_likelihood(condensed(whole)) == pytest.approx(log_likelihood(whole), abs=1e-3)


@pytest.mark.slow
def test_the_headline_covers_far_beyond_follow_up():
    laws = {
        "weibull": Truth("weibull", shape=1.3, scale=3),
        "loglogistic": Truth("loglogistic", shape=1.5, scale=2.5),
    }
    found = coverages(
        headline_study(laws, 300, 1.5, family=FOUR_FAMILIES).run(200, workers=1, progress=False)
    )
    assert found["stacked"] < 0.8
    assert found["overall"] >= 0.9


@pytest.mark.slow
def test_the_headline_covers_crossing_curves_and_is_the_one_that_fit_gives():
    family = "weibull,gompertz"
    result = headline_study({"crossing": CROSSING}, 600, 3, family=family).run(200, workers=1, progress=False)
    found = coverages(result)
    assert found["weibull"] < 0.6
    assert found["overall"] >= 0.9
    scored = result.estimates.query("replicate == 0 and method == 'overall'")
    fitted = headline_studies.fit(result.data(0, law="crossing"), family).headline.query("at == 20")
    for column in ("median", "lower", "upper"):
        # The end of a shortest interval from 1,000 draws has an error of about 0.15 SD.
        assert (np.abs(scored[column].to_numpy() - fitted[column]) < 0.5 * fitted["sd"]).all()


@pytest.mark.slow
def test_a_joint_analysis_is_tried_against_arms_of_different_shapes():
    result = stress(trial(CROSSING, 600, 3), "weibull", covariates="arm", by=False, horizon=20, replicates=30)
    assert result.methods == ["weibull"]
    gains = truths(result, "rmst_difference", 3)
    assert gains["weibull by arm"] == pytest.approx(np.diff(CROSSING.rmst(3))[0], abs=3 * 0.08)
    assert gains["weibull (rejected)"] > gains["weibull by arm"] + 0.1
    coverage = result.performance("coverage").groupby("rival")["value"].min()
    assert coverage["weibull by arm"] < 0.5 < 0.8 < coverage["weibull (rejected)"]


@pytest.mark.slow
def test_rivals_have_mortality_waning_and_a_hazard_that_changes(tmp_path):
    counts = pd.DataFrame({"start": [3], "stop": [4], "at_risk": [900], "survivors": [494]})
    evidence = {"life_table": FLAT, "age": 60, "unit": "years", "external": counts, "wane": (5, 5)}
    options = {"by": "arm", "horizon": 12, "discount": 0.035, "replicates": 30, "out": tmp_path, **evidence}
    result = stress(TWO_ARMS, "exponential", **options)
    totals = TWO_ARMS.groupby("arm").sum()
    control, treated = totals["event"] / totals["time"]
    found = truths(result, "rmst", 12)
    waned = area(lambda t: np.exp(-treated * min(t, 5) - control * max(t - 5, 0)), 12, 5)
    assert found["exponential"] == pytest.approx(waned, rel=0.02)
    best, twists = zip(*(name.split(", ") for name in found.index if ", " in name), strict=True)
    assert set(twists) == {"effect lasts", "effect wanes", "hazard doubles", "hazard halves"}
    rising = [f"{best[0]}, hazard doubles", best[0], f"{best[0]}, hazard halves"]
    assert found[rising].is_monotonic_increasing
    assert found[[f"{best[0]}, effect wanes", best[0], f"{best[0]}, effect lasts"]].is_monotonic_increasing
    assert (truths(result, "discounted_rmst", 12) < found).all()
    assert result.select(result.estimates, rival="exponential")["covered"].mean() > 0.85
    survivors = [result.data(i, rival="exponential")["external"][0, 3] for i in range(30)]
    assert np.std(survivors) == pytest.approx((900 * 0.55 * 0.45) ** 0.5, rel=0.4)
    assert len(misspec.load(tmp_path).estimates) == len(result.estimates)
