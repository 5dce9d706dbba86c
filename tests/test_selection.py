import arviz as az
import numpy as np
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

import misspec
from misspec import EffectPrior, InputError, Selection, Significance
from misspec.analysis.selection.conditional import flat_prior_summary
from misspec.analysis.selection.posterior import effect_posterior
from misspec.inference.samplers import MetropolisHastingsStep
from misspec.models import adjusted_spike_slab, conditional, spike_slab
from misspec.studies.builtin.winners_curse_commentary import tables

THESIS = EffectPrior.spike_slab(0.5, 1)


def posterior(z, prior=None, test=None):
    z = np.atleast_1d(z).astype(float)
    return effect_posterior(z / 10, np.full(len(z), 0.1), prior, test)


def test_spike_and_slab_has_its_closed_form():
    assert 1 - posterior([1.96, 2, 2.5, 3, 4], THESIS).atom == pytest.approx(
        [0.400, 0.419, 0.687, 0.896, 0.996], abs=6e-4
    )
    assert 1 - posterior([2, 2.5, 3, 4], THESIS, Significance()).atom == pytest.approx(
        [0.117, 0.209, 0.418, 0.940], abs=6e-4
    )
    assert str(posterior(2.5, THESIS).hpd_set()) == "{0} ∪ [0.069, 0.426]"
    assert str(posterior(0.1, EffectPrior.spike_slab(0.1, 1)).hpd_set()) == "{0}"
    assert 0 not in posterior(4, THESIS).hpd_set()


@pytest.mark.parametrize(
    ("factory", "exact", "options"),
    [
        (conditional, {"test": Significance()}, {}),
        (conditional, {"test": Significance(0.025, 1)}, {"alpha": 0.025, "sides": 1}),
        (spike_slab, {"prior": THESIS}, {}),
        (adjusted_spike_slab, {"prior": THESIS, "test": Significance()}, {}),
    ],
)
def test_exact_posteriors_agree_with_plain_pm_sample_which_mixes_well(factory, exact, options):
    trace = pm.sample(
        1500, model=factory(0.29, 0.1, **options), chains=2, cores=1, random_seed=1, progressbar=False
    )
    mu, found = trace.posterior["mu"], posterior(2.9, **exact)
    ess = float(az.ess(trace, var_names="mu")["mu"])
    assert ess > 400
    assert trace.sample_stats["diverging"].sum() == 0
    assert mu.mean() == pytest.approx(found.mean[0], abs=4 * found.sd[0] / np.sqrt(ess))
    assert (mu == 0).mean() == pytest.approx(found.atom[0], abs=2 / np.sqrt(ess))


def test_the_conditional_model_runs_with_our_metropolis_hastings_step():
    with conditional(0.22, 0.1):
        trace = pm.sample(
            4000, chains=2, cores=1, step=MetropolisHastingsStep(), random_seed=1, progressbar=False
        )
    assert trace.posterior["mu"].mean() == pytest.approx(
        posterior(2.2, test=Significance()).mean[0], abs=0.012
    )


@pytest.mark.parametrize("alpha", [0.05, 5e-8, 1e-300])
@pytest.mark.parametrize("z", [0, 6, 37.2, 100])
def test_graphs_and_exact_posteriors_agree_at_the_extremes(z, alpha):
    test = Significance(alpha)
    for factory, exact in (
        (conditional, posterior(z, None, test)),
        (adjusted_spike_slab, posterior(z, THESIS, test)),
    ):
        mu = misspec.posterior(factory, {"estimate": z / 10, "se": 0.1, "alpha": alpha}).posterior["mu"]
        assert mu.mean() == pytest.approx(exact.mean[0], abs=0.12 * exact.sd[0] + 1e-9)


@given(st.floats(-100, 100), st.floats(-300, -1), st.floats(-2, 3), st.sampled_from([1, 2]))
def test_exact_posteriors_match_brute_force(z, log_alpha, log_slab, sides):
    test, tau = Significance(10**log_alpha, sides), 10**log_slab
    z = z if sides == 2 else test.critical + abs(z)  # a one-sided test reports nothing else
    found = effect_posterior(np.array([z]), np.ones(1), EffectPrior.spike_slab(0.5, tau), test)
    m = np.sinh(np.linspace(-10, 10, 400_001)) * min(tau, 1)
    log_power = np.logaddexp(
        special.log_ndtr(m - test.critical), special.log_ndtr(-m - test.critical) if sides == 2 else -np.inf
    )
    log_mass = stats.norm.logpdf(z, m) - log_power + stats.norm.logpdf(m, 0, tau) + np.log(np.gradient(m))
    m, mass = np.append(m, 0), special.softmax(np.append(log_mass, stats.norm.logpdf(z) - np.log(test.alpha)))
    region = found.hpd_set()
    assert found.atom[0] == pytest.approx(mass[-1], abs=2e-3)
    assert found.mean[0] == pytest.approx(mass @ m, abs=0.02 * found.sd[0] + 1e-9)
    held = sum(mass[(low <= m) & (m <= high)].sum() for low, high in region.pieces)
    assert 0.945 < held < 0.955 + mass[-1]
    assert len(region.intervals) <= 1


def test_conditional_answers_match_quadrature(reference):
    for alpha, rows in reference("selection/conditional_likelihood.csv").groupby("alpha"):
        ours = misspec.correct(rows[["z"]].assign(beta=rows["z"], se=1.0), alpha).table
        names = [
            "conditional_mode",
            "conditional_mean",
            "conditional_compromise",
            "conditional_tail_lower",
            "conditional_tail_upper",
            "inversion_lower",
            "inversion_upper",
        ]
        theirs = [
            "cl1_exact",
            "cl2_exact",
            "cl3_exact",
            "lower_exact",
            "upper_exact",
            "inversion_lower",
            "inversion_upper",
        ]
        np.testing.assert_allclose(ours[names], rows[theirs], atol=1e-3)


@pytest.mark.parametrize("test", [Significance(5e-8), Significance(1e-300), Significance(0.05, 1)])
def test_the_table_for_many_rows_agrees_with_direct_integration(test):
    z = test.critical + np.random.default_rng(0).exponential(1.5, 1000) ** 2
    table, direct = flat_prior_summary(test, z, 0.95)[:200], flat_prior_summary(test, z[:200], 0.95)
    assert (np.abs(table - direct) < 1e-4 * np.ptp(direct, axis=1, keepdims=True)).all()


def test_one_sided_selection_refuses_an_improper_posterior():
    with pytest.raises(InputError, match="improper"):
        conditional(0.1, 0.1, sides=1)
    with pytest.raises(InputError, match="improper"):
        misspec.correct(estimate=0.1, se=0.1, sides=1)
    (row,) = misspec.correct(estimate=1.655, se=1, sides=1).table.itertuples()
    assert row.conditional_mean == pytest.approx(-2 / (1.655 - stats.norm.isf(0.05)), rel=0.02)
    assert "minus infinity" in row.note


def test_selection_draws_from_the_truncated_law_at_any_alpha():
    rng = np.random.default_rng(0)
    for alpha in (5e-8, 1e-300):
        c = stats.norm.isf(alpha / 2)
        z = np.array(
            [Selection("redraw-data")(rng, alpha=alpha, xi=0)[0]["estimate"] * 10 for _ in range(2000)]
        )
        assert stats.kstest(np.abs(z), stats.truncnorm(c, np.inf).cdf).pvalue > 0.001
        assert (z > 0).mean() == pytest.approx(0.5, abs=0.05)


def test_the_naive_rmse_after_selection_matches_its_integral():
    def moment(power):
        def inner(m):
            return stats.norm.pdf(m, 0, 10) * sum(
                stats.norm.expect(lambda e: e**power, lb=lb, ub=ub)
                for lb, ub in ((1.96 - m, 40), (-40, -1.96 - m))
                if lb < ub
            )

        m = np.linspace(-36, 36, 73)
        return integrate.trapezoid([inner(one) for one in m], m) + 2 * stats.norm.expect(
            lambda e: e**power, lb=1.96
        )

    rng = np.random.default_rng(0)
    errors = (
        np.array(
            [
                10 * (d["estimate"] - t["mu"])
                for d, t in (Selection("redraw-both")(rng) for _ in range(40_000))
            ]
        )
        ** 2
    )
    assert errors.mean() == pytest.approx(moment(2) / moment(0), abs=4 * stats.sem(errors))


# From quadrature on two million simulated effects: near-threshold, redraw-data and redraw-both.
EXPECTED = {
    "RMSE": {
        "spike-slab: mean": (0.1431, 0.1316, 0.1063),
        "spike-slab: median": (0.1629, 0.1289, 0.1083),
        "conditional: mean": (0.1473, 0.1343, 0.1073),
        "conditional: mode": (0.1464, 0.1143, 0.1081),
        "naive: mean": (0.1868, 0.1850, 0.1121),
    },
    "Coverage": {
        "naive: all": (0.633, 0.458, 0.897),
        "naive: H0": (0.596, 0, 0),
        "naive: H1": (0.723, 0.917, 0.950),
        "conditional: all": (0.885, 0.939, 0.948),
        "conditional: H0": (1, 0.927, 0.930),
        "conditional: H1": (0.601, 0.950, 0.949),
        "spike-slab, shortest interval: all": (0.882, 0.962, 0.950),
        "spike-slab, shortest interval: H0": (1, 0.984, 0.985),
        "spike-slab, shortest interval: H1": (0.592, 0.940, 0.948),
    },
    "Rejections, as shares of all results": {
        "naive keeps, under H0": (0.424, 0, 0),
        "naive rejects, under H0": (0.287, 0.5, 0.056),
        "naive keeps, under H1": (0.136, 0, 0),
        "naive rejects, under H1": (0.153, 0.5, 0.944),
        "conditional": (0, 0.440, 0.866),
        "spike-slab, shortest interval": (0, 0.386, 0.826),
    },
    "Mean P(H1)": {
        "share of replicates kept": (0.702, 1, 1),
        "spike-slab": (None, 0.754, 0.944),
        "spike-slab-adjusted": (None, 0.5, None),
    },
}


@pytest.mark.slow
def test_the_study_reproduces_the_known_tables():
    found = tables(misspec.winners_curse_study().run(20_000, seed=1, workers=1, progress=False))
    for title, rows in EXPECTED.items():
        table = found[title].set_index(["row", "selection"])
        for row, values in rows.items():
            for selection, value in zip(
                ("near-threshold", "redraw-data", "redraw-both"), values, strict=True
            ):
                ours = table.loc[row, selection]
                rounding = 5e-5 if title == "RMSE" else 5e-4
                assert value is None or abs(ours["value"] - value) < 4 * ours["mcse"] + rounding, (
                    title,
                    row,
                    selection,
                )


def test_the_fitted_prior_may_differ_from_the_truth():
    study = misspec.winners_curse_study(["redraw-both"], n=25, xi=0.9, prior_xi=0.1, prior_slab_sd=2)
    result = study.run(3, progress=False)
    estimate = result.data(0)["estimate"]
    odds = stats.norm.pdf(estimate, 0, np.hypot(2, 0.2)) / stats.norm.pdf(estimate, 0, 0.2) / 9
    assert result.estimates.query("method == 'spike-slab'")["prob_nonnull"].iloc[0] == pytest.approx(
        odds / (1 + odds), abs=1e-4
    )
