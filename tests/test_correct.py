import numpy as np
import pandas as pd
import pytest
from scipy import stats

from misspec import EffectPrior, InputError, correct
from simulated_scans import SCANS, score_scan


def test_the_bayesian_mean_beats_winnerscurse_on_its_simulated_scan(reference):
    result = correct(reference("selection/simulated.csv"), 5e-8)
    assert len(result.table) == 43
    assert np.sqrt(((result.table["bayes_mean"] - result.table["true_effect"]) ** 2).mean()) < 0.0160


@pytest.mark.parametrize("scan", SCANS)
def test_a_learnt_prior_is_nearly_as_good_as_the_true_one(scan):
    found = score_scan(scan, seed=0)
    assert found["rmse"] < 1.1 * found["true prior's rmse"]
    assert 0.93 < found["coverage"] < 0.97


def test_one_result_gives_every_answer():
    row = correct(estimate=0.25, se=0.1, prior=EffectPrior.spike_slab(0.5, 1)).table.iloc[0]
    p, slab = 2 * stats.norm.sf(2.5), stats.norm(25 / 101, 101**-0.5)
    assert row["bayes_set"] == "{0} ∪ [0.069, 0.426]"
    assert row[["prob_nonnull", "bayes_mean", "prob_wrong_sign"]].tolist() == pytest.approx(
        [0.687, 0.687 * slab.mean(), 1 - 0.687 * slab.sf(0)], rel=0.01
    )
    assert row["bayes_factor_bound"] == pytest.approx(-1 / (np.e * p * np.log(p)))
    for name, effect in (("naive", 0.25), ("bayes", row["bayes_mean"])):
        assert stats.norm.sf(1.96 - effect / 0.1 * row[f"replication_size_{name}"] ** 0.5) == pytest.approx(
            0.8, abs=1e-3
        )


def test_a_replication_is_combined_with_the_conditional_likelihood():
    table = pd.DataFrame(
        {"beta": [0.22, 0.3], "se": 0.1, "replication_beta": [0.05, None], "replication_se": [0.08, None]}
    )
    found, m = correct(table).table["combined_mean"], np.linspace(-1, 1, 20001)
    density = (
        stats.norm.pdf(0.22, m, 0.1)
        * stats.norm.pdf(0.05, m, 0.08)
        / (stats.norm.cdf(10 * m - 1.96) + stats.norm.cdf(-10 * m - 1.96))
    )
    assert found[0] == pytest.approx(np.average(m, weights=density), abs=1e-4)
    assert np.isnan(found[1])


def test_a_ratio_is_corrected_on_the_log_scale():
    row = correct(ratio=1.30, lower=1.10, upper=1.54).table.iloc[0]
    assert [row["naive_estimate"], row["naive_se"]] == pytest.approx([0.2624, 0.0858], abs=5e-5)
    assert row["conditional_mean_ratio"] == pytest.approx(np.exp(row["conditional_mean"]))
    with pytest.raises(InputError, match="looks like a ratio"):
        correct(estimate=1.30, lower=1.10, upper=1.54)


def test_negative_effects_mirror_positive_ones(corrected):
    table = corrected("beta,se\n5.5,1\n-6,1\n6,1\n", prior=EffectPrior.default()).table
    assert table["conditional_mode"][:2].tolist() == pytest.approx([0.3915, -4.5657], abs=1e-4)
    for name in ("conditional", "inversion", "bayes"):
        assert table[f"{name}_lower"][1] == pytest.approx(-table[f"{name}_upper"][2], abs=2e-3)


def test_nothing_significant_gives_an_empty_table_and_says_so(corrected, tmp_path):
    result = corrected("beta,se\n0.1,1\n")
    result.save(tmp_path)
    assert "nothing to correct" in repr(result)
    assert pd.read_csv(tmp_path / "corrected.csv")["conditional_mean"].empty


def test_the_other_mechanism_uses_the_conditional_likelihood():
    found = correct(estimate=0.25, se=0.1, prior=EffectPrior.spike_slab(0.5, 1), selection="redraw-data")
    assert found.table["prob_nonnull"].item() == pytest.approx(0.209, abs=1e-3)


def test_the_default_prior_follows_the_scale_and_leaves_a_large_z_alone():
    small, large = (correct(estimate=2.5 * unit, se=unit).table.iloc[0] for unit in (1e-6, 1e6))
    assert small["bayes_mean"] * 1e12 == pytest.approx(large["bayes_mean"])
    assert correct(estimate=100, se=1).table["bayes_mean"].item() == pytest.approx(100, abs=0.1)
