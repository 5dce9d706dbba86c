"""Experiments as analysts have them, and the best of K."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import misspec
from examples import run
from misspec import BestOfK, Chosen, EffectPrior, InputError, correct
from simulated_tables import experiments, score_totals

LIFT, SE = np.log(1.3), np.sqrt(1 / 520 + 1 / 400 - 2 / 10_000)
LONG = "experiment,variant,visitors,conversions\n"
TABLES = {
    "long": LONG + "a,control,10000,400\na,B,10000,520\n",
    "one test": "Variant,Users,Orders\nA,10000,400\nB,10000,520\n",
    "control last": "Test;Arm;Sessions;Converted\nx;new;10.000;520\nx;Old (control);10.000;400\n",
    "merged cells": LONG + 'a,Original,"10,000",400\n,Variation 1,"10,000",520\n',
    "odd spaces": LONG + "a 1,control,10000,400\nA\xa01,B,10000,520\n",
    "per cents": "test name,variant,visitors,conversion rate\na,control,10000,4.0%\na,B,10000,5.2 %\n",
    "unmarked per cents": "variant,visitors,CVR (%)\ncontrol,10000,4.0\nB,10000,5.2\n",
    "decimal commas": "variant;visitors;rate\ncontrol;10 000;4,0%\nB;10 000;5,2%\n",
    "wide": "control_users,control_conversions,variant_users,variant_conversions\n10000,400,10000,520\n",
    "and a lift": "visitors A,conversions A,visitors B,conversions B,lift,p\n10000,400,10000,520,30%,0\n",
}


@pytest.mark.parametrize("form", TABLES)
def test_counts_give_the_log_of_the_ratio_of_rates(form, corrected):
    (row,) = corrected(TABLES[form], 0.05).table.itertuples()
    assert [row.naive_estimate, row.naive_se] == pytest.approx([LIFT, SE])


def test_columns_and_the_control_can_be_named(corrected):
    long = corrected(
        "k,v,s,c\na,red,10000,520\na,blue,10000,400\n",
        0.05,
        visitors="s",
        conversions="c",
        variant="v",
        control="blue",
    )
    wide = corrected("s0,c0,s1,c1\n10000,400,10000,520\n", 0.05, visitors="s0,s1", conversions="c0,c1")
    assert [own.table["naive_estimate"].item() for own in (long, wide)] == pytest.approx([LIFT, LIFT])


def test_a_lift_may_be_in_per_cents(corrected):
    row = corrected("name,lift,lower,upper\na,5.2%,1.28%,9.12%\nb,-1%,-4%,2%\n", 0.05).table.iloc[0]
    assert [row["naive_estimate"], row["naive_se"]] == pytest.approx([0.052, 0.02], rel=1e-4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LONG + "a,red,100,4\na,blue,100,5\n", "--control.*red, blue"),
        (LONG + "a,control,100,4\na,B,100,5\na,B,100,6\n", "same variant again in row 3"),
        (LONG + "a,control,inf,4\na,B,100,5\n", "not a count in row 1"),
        (LONG + "a,control,4,100\na,B,5,100\n", "exceeds 'visitors'"),
        (LONG + "a,control,100,0.04\na,B,100,0.05\n", "not a whole number.*rate"),
        ("variant,users,sessions,orders\nA,9,9,1\nB,9,9,2\n", "could each be the visitors"),
        ("n_a,events_a,n_b,events_b,n_c,events_c\n9,1,9,2,9,3\n", "third arm"),
        ("lift,se\n5.2%,2\n", "lift is in per cents, and se has no %"),
        ("lift,se\n5.2%,2%\n3.1,2%\n", "no % in row 2"),
        ("lift,se,shipped\n5%,2%,maybe\n", "not yes or no in row 1"),
    ],
)
def test_unclear_experiments_get_a_message_that_names_the_cause(text, message, corrected):
    with pytest.raises(InputError, match=message):
        corrected(text, 0.05)


def test_every_row_and_the_total_have_their_closed_forms(tmp_path):
    table = experiments(np.random.default_rng(0), 30)
    table["shipped"] = np.where((table["variant"] == "B") & (table["experiment"] < 6), "yes", "")
    found = correct(table, prior=EffectPrior((1,), (0.04,)))
    rows = found.all_rows
    trust = 0.04**2 / (0.04**2 + rows["naive_se"] ** 2)
    law = stats.norm(trust * rows["naive_estimate"], rows["naive_se"] * trust**0.5)
    np.testing.assert_allclose(
        rows[["bayes_mean", "bayes_sd", "prob_positive"]].T, [law.mean(), law.std(), law.sf(0)]
    )
    shipped = rows["shipped"] == "yes"
    total = stats.norm(law.mean()[shipped].sum(), law.var()[shipped].sum() ** 0.5)
    assert (found.total.count, found.total.mean) == (6, pytest.approx(total.mean()))
    assert [found.total.lower, found.total.upper] == pytest.approx(
        total.interval(0.95), abs=0.17 * total.std()
    )
    found.save(tmp_path)
    assert [len(pd.read_csv(tmp_path / name)) for name in ("all_rows.csv", "best.csv")] == [90, 30]
    assert "6 shipped variants" in repr(found)


@pytest.mark.parametrize(("count", "words"), [(3, "total effect of"), (300, "total log ratio of")])
def test_a_total_too_large_for_a_per_cent_stays_on_the_log_scale(count, words):
    counts = {"variant": ["control", "B"] * count, "visitors": 10_000, "conversions": [400, 520] * count}
    table = pd.DataFrame({"experiment": np.repeat(range(count), 2)} | counts)
    found = correct(table, prior=EffectPrior((1,), (1,)), progress=False)
    assert words in str(found)
    assert misspec.plots.total(found).axes[0].get_xlabel() == f"{words} {count} winners"


def test_a_long_total_is_as_wide_as_its_parts():
    table = pd.DataFrame({"lift": np.random.default_rng(0).normal(0, 2**0.5, 20_000), "se": 1, "shipped": 1})
    total = correct(table, prior=EffectPrior((1,), (1,)), progress=False).total
    assert total.upper - total.lower == pytest.approx(2 * 1.96 * 100, rel=0.06)


@pytest.mark.slow
def test_the_total_of_the_winners_covers():
    found = score_totals(80)
    assert found["naive coverage"] < 0.5
    assert found["coverage"] > 0.95 - 3 * 0.025


def test_the_published_best_of_five():
    assert BestOfK().conditional(range(5), 1) == Chosen(4, pytest.approx((3.686, 0.067, 5.933), abs=5e-4))
    # The published lower limit, 0.848, rests on a simulated quantile of 3.31, where the exact one is 3.29.
    estimate, lower, upper = BestOfK().hybrid(range(5), 1).answer
    assert (estimate, lower, upper) == (
        pytest.approx(3.687, abs=5e-4),
        pytest.approx(0.848, abs=0.02),
        pytest.approx(5.977, abs=5e-4),
    )
    reach = stats.norm.isf((1 - 0.995**0.2) / 2)
    assert stats.truncnorm.sf(4 - lower, 3 - lower, reach) == pytest.approx(0.045 / 0.995 / 2)
    best = correct(pd.DataFrame({"beta": -np.arange(5.0), "se": 1}), best="lowest").best.iloc[0]
    assert list(-best[["hybrid_estimate", "hybrid_upper", "hybrid_lower"]]) == pytest.approx(
        [estimate, lower, upper]
    )


@settings(max_examples=10, deadline=None)
@given(
    st.lists(st.floats(-2, 2), min_size=1, max_size=5),
    st.floats(0, 0.8),
    st.sampled_from(["highest", "lowest"]),
)
def test_the_chance_of_winning_is_that_of_the_simulation(effects, control_se, best):
    race, rng, se = BestOfK(best), np.random.default_rng(0), np.linspace(1, 2, len(effects))
    wins = race.passes([race.simulate(rng, effects, se, control_se) for _ in range(1500)]).mean(axis=0)
    np.testing.assert_allclose(race.probability(effects, se, control_se), wins, atol=4 * 0.5 / 1500**0.5)


def test_a_study_scores_the_arm_that_each_method_chose():
    effects = {"low": 0, "middle": 0.3, "high": 0.5}

    def generate(rng):
        return {"y": BestOfK().simulate(rng, list(effects.values()), 1, 0.7)}, {"effect": effects}

    def model(y):
        with pm.Model(coords={"dose": list(effects)}) as found:
            pm.Normal("obs", pm.Normal("effect", 0, 0.3, dims="dose"), 1, observed=y)
        return found

    methods = {
        "naive": misspec.pick_arm(lambda y: {"effect": stats.norm(y, 1)}, "effect"),
        "shrunk": misspec.pick_arm(model, "effect"),
        "conditional": lambda y: {"effect": BestOfK().conditional(y, 1, 0.7)},
    }
    result = run(generate, methods, 400)
    rows = result.estimates
    assert set(rows["estimand"]) == {"effect[chosen]"}
    assert (rows["truth"] == rows["chosen_arm"].map(effects)).all()
    naive, conditional = (rows[rows["method"] == name] for name in ("naive", "conditional"))
    assert list(naive["chosen_arm"]) == list(conditional["chosen_arm"])
    assert list(naive["mean"][:20]) == pytest.approx([result.data(i)["y"].max() for i in range(20)])
    assert (naive["mean"] > naive["truth"]).mean() > 0.62
    assert (conditional["mean"] > conditional["truth"]).mean() == pytest.approx(0.5, abs=3 * 0.025)
    assert conditional["covered"].mean() == pytest.approx(0.95, abs=3 * 0.011)
    assert result.replay(0, "shrunk").posterior["effect"].shape[2] == 3


def test_a_tie_leaves_only_the_simultaneous_interval():
    reach = stats.norm.isf((1 - 0.995**0.5) / 2)
    assert BestOfK().hybrid([1, 1], 1).answer == pytest.approx((1, 1 - reach, 1 + reach))
    assert BestOfK().conditional([1, 1], 1).answer[1:] == (-np.inf, np.inf)


def test_an_arm_that_does_not_exist_is_refused():
    with pytest.raises(InputError, match="chosen arm 'd' is no position"):
        run(lambda rng: ({"y": 1}, {"effect": {"a": 0, "b": 1}}), lambda y: {"effect": Chosen("d", y)}, 2)


@pytest.mark.parametrize("null", [0, 1])
def test_the_published_wrong_sign_and_exaggeration(null):
    estimate = null + stats.norm.ppf((np.arange(100_000) + 0.5) / 100_000, 2, 8.1)
    rows = pd.DataFrame({"mean": estimate, "lower": estimate - 1.96 * 8.1, "upper": estimate + 1.96 * 8.1})
    rows = rows.assign(replicate=rows.index, method="z", estimand="d", truth=null + 2)
    found = misspec.performance(
        rows, measures=["rejection_rate", "wrong_sign_rate", "exaggeration"], nulls={"d": null}
    )
    assert list(found["value"]) == pytest.approx([0.057, 0.240, 9.5], rel=0.01)
    assert found["replicates"][1] == round(100_000 * found["value"][0])


def test_a_study_measures_a_sign_from_its_own_null():
    study = misspec.Study(
        lambda rng: ({"y": rng.normal(0.9, 0.1)}, {"ratio": 0.9}),
        {"z": lambda y: {"ratio": stats.norm(y, 0.1)}},
        nulls={"ratio": 1},
    )
    found = study.run(1500, workers=1, progress=False).performance("exaggeration").iloc[0]
    tails = stats.norm.sf([0.96, 2.96])
    exact = (stats.norm.pdf([0.96, 2.96]).sum() + tails @ [1, -1]) / tails.sum()
    assert found["value"] == pytest.approx(exact, abs=3 * found["mcse"])
