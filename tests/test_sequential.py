"""Trials that look as they go."""

import inspect

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import misspec
import trial_designs
from examples import run
from misspec import InputError, Rule, Study, sequential
from misspec.studies.trials.looks import CUTS
from trial_designs import SUCCESS_BY_LOOK, beside_published, four_looks

WIN = {"mu": Rule(above=0, probability=0.975)}


def generate(rng, mu=0.0, n=100):
    return {"y": rng.normal(mu, 1, n)}, {"mu": mu}


def z_test(y):
    return {"mu": stats.norm(y.mean(), len(y) ** -0.5)}


def assert_published(table):
    noise = np.where(
        table["published"] < 1,
        np.sqrt(abs(table["published"] * (1 - table["published"])) / table["replicates"]),
        table["mcse"],
    )
    assert ((table["value"] - table["published"]).abs() < 3.3 * noise + table["slack"]).all(), table


@pytest.mark.slow
def test_the_published_four_looks():
    result, table = beside_published("four_looks", 600, workers=1)
    assert_published(table)
    by_look = result.stopping().query("delta == 7 and stopped_for == 'success'")
    np.testing.assert_allclose(by_look["value"], SUCCESS_BY_LOOK, atol=3 * 0.5 / 600**0.5)
    assert result.stopping().groupby("delta")["value"].sum().tolist() == pytest.approx([1, 1, 1])
    early = result.performance("bias", subgroup="stopped_at == 1").set_index("delta")["value"]
    assert early[0] < 0 < early[7]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "replicates"), [("borrowed_controls", 500), ("exnex_basket", 150)])
def test_the_published_designs_with_one_look(name, replicates):
    assert_published(beside_published(name, replicates, workers=1)[1])


@pytest.mark.parametrize("name", ["four_looks", "borrowed_controls", "exnex_basket"])
def test_a_design_takes_under_forty_lines(name):
    assert len(inspect.getsourcelines(getattr(trial_designs, name))[0]) < 35


def test_each_trial_stops_where_it_would_by_hand_and_only_live_ones_are_refitted():
    looks, needed, calls = np.array([20, 50, 100]), [0.999, None, 0.98], []

    def counted(y):
        calls.append(len(y))
        return z_test(y)

    success = [p and {"mu": Rule(above=0, probability=p)} for p in needed]
    design = sequential(counted, looks, success, [{"mu": Rule(below=0, probability=0.7)}] * 2 + [None])
    result = run(lambda rng: generate(rng, 0.2), design, 200)
    for row in result.estimates.itertuples():
        means = np.cumsum(result.data(row.replicate)["y"])[looks - 1] / looks
        chance = stats.norm.cdf(means * looks**0.5)
        wins, loses = chance > [0.999, 2, 0.98], chance < [0.3, 0.3, -1]
        look = np.append((wins | loses)[:2], True).argmax()
        cause = "success" if wins[look] else "futility" if loses[look] else ""
        assert (row.stopped_at, row.stopped_for, row.decision) == (look + 1, cause, wins[look])
        assert (row.sample_size, row.mean) == (looks[look], pytest.approx(means[look]))
    assert calls.count(100) < (result.estimates["stopped_at"] == 3).sum() + 6  # the pilot has a few


def test_a_rule_may_name_one_element_or_need_a_whole_vector():
    def two(rng):
        return {"y": rng.normal([0.6, -0.6], 1, (60, 2))}, {"mu": [0.6, -0.6]}

    def both(y):
        return {"mu": stats.norm(y.mean(axis=0), len(y) ** -0.5)}

    methods = {key: sequential(both, [30, 60], {key: Rule(above=0)}) for key in ("mu", "mu[0]")}
    rates = run(two, methods, 40).performance("decision_rate").groupby("method")["value"].mean()
    assert rates["mu"] == 0
    assert rates["mu[0]"] > 0.9


def test_a_look_with_no_answer_cannot_stop_the_trial_and_is_not_hidden():
    def fragile(y):
        if len(y) == 20 and y[0] > 0:
            raise ValueError("no events yet")
        return z_test(y)

    result = run(lambda rng: generate(rng, 2), sequential(fragile, [20, 100], WIN), 60)
    rows, failed = result.estimates, [result.data(i)["y"][0] > 0 for i in range(60)]
    assert list(rows["stopped_at"]) == list(1 + np.array(failed))
    assert set(rows["reason"][failed]) == {"at look 1, ValueError: no events yet"}
    assert rows["decision"].all()


@given(st.integers(0, 999), st.integers(1, 40), st.booleans())
def test_a_look_by_events_sees_that_many_and_nothing_of_the_future(seed, events, is_frame):
    rng = np.random.default_rng(seed)
    trial = pd.DataFrame(
        {"enrolled": rng.uniform(0, 2, 40), "time": rng.exponential(1, 40), "event": rng.random(40) < 0.8}
    )
    seen = CUTS["events"](
        {"trial": trial.copy()} if is_frame else {n: c.to_numpy() for n, c in trial.items()}, events
    )
    known = seen["trial"] if is_frame else seen
    assert known["event"].sum() == seen["events"] == min(events, trial["event"].sum())
    assert (known["enrolled"] + known["time"] <= seen["duration"] + 1e-12).all()
    assert len(known["time"]) == (trial["enrolled"] < seen["duration"]).sum()


def test_a_cut_and_the_looks_may_be_the_users_own_and_follow_the_scenario():
    def cut(y, look, lag):
        return {"y": y[: look - lag], "sample_size": look, "pending": lag}

    design = sequential(z_test, lambda n: [n // 2, n], [WIN, WIN], cut=cut)
    study = Study(generate, {"late": design}, {"mu": 3, "n": [40, 80], "lag": 4})
    rows = study.run(5, workers=1, progress=False).estimates.drop_duplicates("n")
    assert rows[["sample_size", "pending", "sd"]].to_numpy().tolist() == [
        [20, 4, 1 / 4],
        [40, 4, pytest.approx(1 / 6)],
    ]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sequential(z_test, [50, 20], WIN), "increasing"),
        (lambda: sequential(z_test, [0.5, 1], WIN), "whole numbers"),
        (lambda: sequential(z_test, [20, 50], [WIN]), "2 looks, and 1 entries"),
        (lambda: sequential(z_test, [20], {"mu": 0.975}), "misspec.Rule"),
        (lambda: sequential(z_test, [20, 500], WIN), "the trial has 100"),
        (lambda: sequential(z_test, [20], {"nu": Rule(above=0)}), "Unknown estimand.*'nu'.*mu"),
        (lambda: sequential(lambda y: {"mu": y.mean()}, [20], WIN), "more than a point"),
        (lambda: sequential(z_test, [1], WIN, cut="calendar"), "needs the data `enrolled`"),
        (lambda: sequential(z_test, [1], WIN, cut=lambda x, look: {}), "cut of method.*'x'"),
    ],
)
def test_a_design_that_is_plainly_wrong_is_refused(make, message):
    with pytest.raises(InputError, match=message):
        run(generate, make(), 3)


def test_arms_of_two_lengths_are_not_cut_by_a_guess():
    def arms(rng):
        return {"y": rng.normal(size=80), "control": rng.normal(size=40)}, {"mu": 0}

    with pytest.raises(InputError, match="80 rows, but 'control' has 40"):
        run(arms, sequential(z_test, [40, 80], WIN), 3)


@pytest.mark.slow
def test_a_sequential_study_resumes_replays_and_runs_on_workers(tmp_path):
    whole = four_looks().run(40, workers=1, progress=False)
    four_looks().run(15, workers=1, out=tmp_path, progress=False)
    resumed = four_looks().run(40, workers=2, out=tmp_path, progress=False)
    pd.testing.assert_frame_equal(resumed.estimates, whole.estimates)
    pd.testing.assert_frame_equal(misspec.load(tmp_path).stopping(), whole.stopping())
    row = whole.estimates.query("delta == 7 and stopped_at == 2").iloc[0]
    fit = whole.replay(int(row["replicate"]), delta=7)
    assert fit.observed_data["y"].size == 60
    assert fit.posterior["delta"].mean() == pytest.approx(row["mean"], abs=0.1 * row["sd"])
