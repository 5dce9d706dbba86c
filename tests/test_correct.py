import gzip

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import misspec
from misspec import EffectPrior, InputError, correct
from simulated_scans import SCANS, score_scan


@pytest.fixture
def corrected(tmp_path):
    def from_text(text, alpha=5e-8, **options):
        (tmp_path / "table.txt").write_text(text)
        return correct(tmp_path / "table.txt", alpha, **options)

    return from_text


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
        [0.687, 0.687 * slab.mean(), 0.687 * slab.cdf(0)], rel=0.01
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


OR = np.exp(0.6)
LAYOUTS = {
    "GWAS-SSF": (
        "chromosome\tbase_pair_location\tbeta\tstandard_error\tp_value\trsid\n1\t5\t0.6\t0.1\t0\t#NA\n"
        "1\t6\t#NA\t#NA\t#NA\trs2\n"
    ),
    "GWAS-SSF ratio": (
        "chromosome\tbase_pair_location\thazard_ratio\tstandard_error\tneg_log_10_p_value\tci_lower\t"
        f"ci_upper\n1\t5\t{OR}\t#NA\t8.7\t{np.exp(0.6 - 0.1959964)}\t{np.exp(0.6 + 0.1959964)}\n"
    ),
    "PLINK 2": (
        "#CHROM\tPOS\tID\tTEST\tBETA\tSE\tP\n1\t5\trs1\tADD\t0.6\t0.1\t2e-9\n1\t5\trs1\tAGE\t9\t0.1\t0\n"
    ),
    "PLINK 2 logistic": f"#CHROM\tID\tTEST\tOR\tLOG(OR)_SE\tNEG_LOG10_P\n1\trs1\tADD\t{OR}\t0.1\t8.7\n",
    "PLINK 1.9": (
        f" CHR    SNP   A1       OR     SE      P \n   1    rs1    A   {OR}    0.1   2e-9 \n"
        "  22  rs200    T       NA     NA     NA \n"
    ),
    "REGENIE": (
        "CHROM ID TEST BETA SE LOG10P EXTRA\n1 rs1 ADD 0.6 0.1 8.7 NA\n1 rs2 ADD 5 0.1 NA TEST_FAIL\n"
        "1 rs3 ADD NA NA NA NA\n"
    ),
    "SAIGE": (
        "CHR\tMarkerID\tBETA\tSE\tTstat\tp.value\n1\trs1\t0.6\t0.1\t60\t2e-9\n1\trs2\t0.01\t0.1\t99\t0.9\n"
    ),
    "METAL": "MarkerName\tAllele1\tEffect\tStdErr\tlog(P)\tDirection\nrs1\ta\t0.6\t0.1\t-8.7\t++-\n",
    "BOLT-LMM": "SNP\tCHR\tBETA\tSE\tP_BOLT_LMM_INF\nrs1\t1\t0.6\t0.1\t2.0E-09\n",
    "p-value alone": f"study,estimate,p\nA,0.6,{2 * stats.norm.sf(6)}\n",
    "log p alone": f"MarkerName\tEffect\tlog(P)\nrs1\t0.6\t{np.log10(2 * stats.norm.sf(6))}\n",
    "limits": "study;Estimate; Lower ;UPPER\nA;0,6;0,4040036;0,7959964\n",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_result(layout, corrected):
    (row,) = corrected(LAYOUTS[layout]).table.itertuples()
    assert [row.naive_estimate, row.naive_se, row.conditional_mode] == pytest.approx(
        [0.6, 0.1, 0.45657], abs=1e-5
    )


def test_rows_that_are_left_out_are_counted(corrected):
    assert (
        corrected(LAYOUTS["REGENIE"]).understood[0]
        == "Read 3 rows and used 1. Left out: 1 marked TEST_FAIL; 1 with no BETA."
    )


def test_a_tiny_p_value_is_not_zero(corrected):
    assert corrected("beta,p\n-1,1e-400\n").table["naive_z"].item() == pytest.approx(-42.826, abs=5e-4)


def test_negative_effects_mirror_positive_ones(corrected):
    table = corrected("beta,se\n5.5,1\n-6,1\n6,1\n").table
    assert table["conditional_mode"][:2].tolist() == pytest.approx([0.3915, -4.5657], abs=1e-4)
    for name in ("conditional", "inversion", "bayes"):
        assert table[f"{name}_lower"][1] == pytest.approx(-table[f"{name}_upper"][2], abs=2e-3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("beta,se\n1,0.1\n1,0\n1,-1\n", "'se' is 0 or less in rows 2, 3"),
        ("MarkerName\tWeight\tZscore\tP-value\nrs1\t100\t6\t2e-9\n", "no effect sizes"),
        ("beta,p\n1,0\n", "'p' is 0.*row 1"),
        ("beta,se\n1,0.1\nlarge,0.1\n", "'beta' must hold numbers, but has 'large' .row 2"),
        ("estimate,std.error,conf.low,conf.high\n2,0.2,1.351,2.960\n", "looks like a ratio"),
        ("estimate,std.error,p.value\n2,0.2,0.00053\n1,0.1,1\n", "looks like a ratio"),
        ("or,se,lower,upper\n2,0.4,1.351,2.960\n", "SE of the ratio"),
        ("#CHROM\tID\tTEST\tBETA\tSE\n1\trs1\tDOM\t1\t1\n1\trs1\tAGE\t9\t1\n", "DOM, AGE and no ADD"),
        ("or,se\n-1,0.1\n", "ratio is positive"),
        ("name,size\na,1\n", "--estimate.*name, size"),
    ],
)
def test_bad_tables_get_a_message_that_names_the_cause(text, message, corrected):
    with pytest.raises(InputError, match=message):
        corrected(text)


def test_nothing_significant_gives_an_empty_table_and_says_so(corrected, tmp_path):
    result = corrected("beta,se\n0.1,1\n")
    result.save(tmp_path)
    assert "nothing to correct" in repr(result)
    assert pd.read_csv(tmp_path / "corrected.csv")["conditional_mean"].empty


@pytest.mark.parametrize(("kept", "learns"), [(0, True), (1.96, False), (4.4, False), (5.46, False)])
def test_a_prior_is_never_learnt_from_a_filtered_table(kept, learns):
    rng = np.random.default_rng(0)
    z = rng.normal(size=20_000) + rng.normal(0, 4, 20_000) * (rng.random(20_000) < 0.1)
    result = correct(pd.DataFrame({"beta": z[np.abs(z) > kept], "se": 1.0}), 5e-8)
    assert (result.prior != EffectPrior.default()) == learns
    assert ("all the tests" if learns else "hits alone") in " ".join(result.understood)
    assert "(redraw-both)" in " ".join(result.understood)


def test_the_default_prior_improves_on_the_naive_estimate_for_hits_alone():
    rng = np.random.default_rng(0)
    for alpha, slab_sd in ((0.05, 1.5), (0.05, 5), (5e-8, 2), (5e-8, 5)):
        truth = rng.normal(0, slab_sd, 60_000) * (rng.random(60_000) < 0.3)
        scan = pd.DataFrame({"truth": truth, "beta": rng.normal(truth), "se": 1.0})
        table = correct(scan[scan["beta"].abs() > stats.norm.isf(alpha / 2)], alpha, progress=False).table
        squares = table[["bayes_mean", "beta"]].sub(table["truth"], axis=0) ** 2
        assert squares["bayes_mean"].mean() < 1.01 * squares["beta"].mean()


def test_the_other_mechanism_uses_the_conditional_likelihood():
    found = correct(estimate=0.25, se=0.1, prior=EffectPrior.spike_slab(0.5, 1), selection="redraw-data")
    assert found.table["prob_nonnull"].item() == pytest.approx(0.209, abs=1e-3)


def test_the_default_prior_follows_the_scale_and_leaves_a_large_z_alone():
    small, large = (correct(estimate=2.5 * unit, se=unit).table.iloc[0] for unit in (1e-6, 1e6))
    assert small["bayes_mean"] * 1e12 == pytest.approx(large["bayes_mean"])
    assert correct(estimate=100, se=1).table["bayes_mean"].item() == pytest.approx(100, abs=0.1)


def test_the_users_columns_come_back_as_typed(tmp_path):
    text = 'id,variant,gene,beta,se,note\n007,1:12345:A:G,NA,0.60,0.10,"a, b"\n'
    (tmp_path / "hits.csv.gz").write_bytes(gzip.compress(text.encode()))
    misspec.correct(tmp_path / "hits.csv.gz", 5e-8).save(tmp_path)
    header, row = (tmp_path / "corrected.csv").read_text().splitlines()
    assert header.startswith("id,variant,gene,beta,se,note_input,")
    assert row.startswith(text.splitlines()[1])


def test_a_total_row_is_not_a_result(corrected):
    assert len(corrected("id,beta,se\na,6,1\nb,7,1\nTotal,13,2\n").table) == 2


def test_a_one_sided_p_value_must_agree_with_the_sign():
    with pytest.raises(InputError, match="contradicts the sign"):
        correct(estimate=0.001, p=0.99, sides=1)
