"""The prior that `correct` learns, on tables of every size, and what it says of their filtering."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from misspec import EffectPrior, InputError, Significance, correct
from misspec.analysis.selection.filtering import filter_of
from misspec.analysis.selection.learning import weight_draws
from simulated_tables import TUNED, UNTUNED, covered, score, simulate


def of_z(z, alpha=0.05, **options):
    return correct(pd.DataFrame({"beta": z, "se": 1.0}), alpha, progress=False, **options)


@pytest.mark.parametrize("seen", [None, Significance(0.05)])
def test_the_weights_posterior_agrees_with_quadrature(seen):
    """With two components, a share among the rows seen is one number."""
    z, prior = np.array([2.1, -2.4, 3.3, 5.0, 2.0, -2.2]), EffectPrior((0.4,), (3,), relative=True)
    draws = weight_draws(prior.for_rows(z, np.ones(6)), z, np.ones(6, int), seen)
    laws = stats.norm(0, [1, 10**0.5])
    passing = 2 * laws.sf(1.959964) if seen else np.ones(2)
    shapes = np.array([0.6, 0.4]) * passing**0.5
    null = stats.beta.ppf(np.linspace(0, 1, 4001)[1::2], *4 * shapes / shapes.sum())
    densities = laws.pdf(z[:, None]) / passing
    mass = special.softmax(np.log(densities @ [null, 1 - null]).sum(axis=0))
    found = draws[:, 0] * passing[0] / (draws @ passing)
    sd = np.sqrt(mass @ null**2 - (mass @ null) ** 2)
    assert found.mean() == pytest.approx(mass @ null, abs=4 * sd / np.sqrt(len(draws)))
    assert found.std() == pytest.approx(sd, rel=0.1)


def test_with_one_result_it_is_the_default_prior():
    alone = correct(estimate=2.6, se=1, table="all").table
    default = correct(estimate=2.6, se=1, prior=EffectPrior.default()).table
    assert alone["bayes_mean"].item() == pytest.approx(default["bayes_mean"].item())


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [(18, 19, 20, 21), (3999, 4000, 4001)])
def test_one_more_row_changes_little(sizes):
    chances = []
    for size in sizes:
        z = stats.norm.ppf((np.arange(size) + 0.5) / size) * (1 if size < 100 else 1.3)
        table = of_z(np.append(z[:-1], 2.6)).table.iloc[-1]
        chances.append([table["prob_nonnull"], table["bayes_mean"]])
        assert table["replication_size_bayes"] < 30
    assert np.ptp(chances, axis=0).max() < 0.1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "tables", "rmse"),
    [
        ("40 tests, N(0, 0.7)", 60, 0.80),
        ("200 tests, N(-1, 1)", 10, 0.76),
        ("240 hits of a polygenic scan", 3, 0.96),
        ("30 such hits", 10, 0.97),
    ],
)
def test_the_sets_cover_and_the_bias_goes(name, tables, rmse):
    found = score(TUNED[name], tables)
    error = 3 / np.sqrt(found["hits"])
    assert found["coverage"] == pytest.approx(0.95, abs=0.22 * error + 0.01)
    assert found["rmse"] < rmse * (1 + error / 2**0.5)
    assert abs(found["bias"]) < 0.3 + error


@pytest.mark.parametrize(
    "name", ["the 60 significant trials of a literature", "1,500 tests, Laplace, with unequal SEs"]
)
def test_effects_may_follow_their_ses_or_not(name):
    found = score(UNTUNED[name], 4)
    assert found["coverage"] > 0.95 - 0.66 / np.sqrt(found["hits"])
    assert found["rmse"] < 0.98 * found["naive rmse"]


@pytest.mark.parametrize("side", [1, -1])
def test_a_lone_winner_among_harms_is_doubted(side):
    rng = np.random.default_rng(0)
    z = np.append(rng.normal(-1, 2**0.5, 200), 2.1) * side
    exact = stats.norm.cdf(0, (2.1 - 1) / 2, 0.5**0.5)
    row = of_z(z).table.iloc[-1]
    assert row["prob_wrong_sign"] > exact
    assert side * row["bayes_mean"] == pytest.approx(0.55, abs=0.35)
    assert row["prob_wrong_sign"] >= 1 - row["prob_nonnull"]


@pytest.mark.parametrize("kept", [1.96, 4.4, 5.46])
def test_a_filtered_table_gives_what_the_whole_would(kept):
    rng = np.random.default_rng(0)
    z = rng.normal(size=60_000) + rng.normal(0, 2.5, 60_000) * (rng.random(60_000) < 0.1)
    strays = rng.normal(size=5)
    part = of_z(np.append(z[abs(z) > kept], strays), 5e-8)
    exact = part.table["beta"] * 6.25 / 7.25
    assert np.sqrt(np.mean((part.table["bayes_mean"] - exact) ** 2)) < 0.35
    assert "all the tests" not in " ".join(part.understood)


def test_a_list_of_leads_takes_its_scans_prior():
    whole = simulate(TUNED["30 such hits"]._replace(hits_alone=False), np.random.default_rng(0))
    found = correct(whole, 5e-8, progress=False)
    leads = correct(whole.loc[found.table.index[::3]], 5e-8, scan=whole, progress=False)
    np.testing.assert_allclose(leads.table["bayes_mean"], found.table["bayes_mean"][::3], rtol=1e-4)
    with pytest.raises(InputError, match="same units"):
        correct(whole[:5] * 100, scan=whole)


def test_the_published_prior_for_clinical_trials():
    assert correct(estimate=1.96, se=1, prior="clinical-trials").table["bayes_mean"].item() == pytest.approx(
        1.240, abs=5e-4
    )
    prior, sizes = EffectPrior.clinical_trials(), np.linspace(0, 3, 3001)
    median = np.interp(0.5, stats.halfnorm.cdf(sizes[:, None], scale=prior.sds) @ prior.weights, sizes)
    assert Significance().probability(median) == pytest.approx(0.13, abs=0.01)


@pytest.mark.parametrize("factor", [1.2, 1.5])
def test_inflation_is_shown_and_no_certainty_rests_on_it(factor):
    table = pd.DataFrame(
        {"beta": np.random.default_rng(0).normal(0, factor**0.5, 300_000), "se": 1, "truth": 0}
    )
    found, known = (correct(table, 1e-5, intercept=own, progress=False) for own in (None, factor))
    assert found.inflation == pytest.approx(factor, abs=0.02)
    assert f"lambda, is {found.inflation:.3f}" in repr(found)
    assert found.table["prob_nonnull"].mean() < 0.65
    assert covered(found).all()
    assert list(known.table.index) == list(found.table.index)
    assert known.table["prob_nonnull"].mean() < 0.2


@pytest.mark.parametrize(("alpha", "rows"), [(5e-8, 336), (1e-4, 60)])
def test_rows_that_passed_a_stricter_threshold_are_refused(alpha, rows):
    z = np.random.default_rng(0).normal(0, 2, 100_000)
    z = z[Significance(alpha).passes(z)][:rows]
    with pytest.raises(InputError, match=f"not selected at alpha = 0.05.*about {alpha:.1g}"):
        of_z(z)
    with pytest.raises(InputError, match="cannot be all the tests"):
        of_z(z, alpha, table="all")


@pytest.mark.parametrize("kind", ["independent", "one control", "either way"])
def test_the_winners_of_several_variants_are_refused(kind):
    rng = np.random.default_rng(0)
    z = rng.normal(size=(600, 5))
    z = (z - rng.normal(size=(600, 1))) / 2**0.5 if kind == "one control" else z
    winners = z[np.arange(600), (abs(z) if kind == "either way" else z).argmax(axis=1)]
    with pytest.raises(InputError, match=r"best of several variants.*every variant"):
        of_z(winners)


@settings(max_examples=150, deadline=None)
@given(
    st.integers(2, 3000), st.floats(0, 9), st.floats(0, 3), st.floats(0, 1), st.booleans(), st.integers(1, 2)
)
def test_an_honest_table_is_not_refused(rows, mean, sd, share, is_cut, sides):
    rng, test = np.random.default_rng(rows), Significance(0.05, sides)
    z = rng.normal(rng.normal(mean, sd, rows) * (rng.random(rows) < share))
    z = np.append(z[test.passes(z)], 3) if is_cut else z
    seen = filter_of(z, test, None)
    assert seen is None or seen.critical <= test.critical + 1e-9


def test_stated_hits_of_which_none_is_significant_give_an_empty_table():
    assert of_z([0.2, 0.3], table="hits").table.empty


def test_the_order_of_the_rows_does_not_matter():
    z = np.random.default_rng(0).normal(0, 2, 50)
    np.testing.assert_allclose(of_z(z).table["bayes_mean"], of_z(z[::-1]).table["bayes_mean"][::-1])
