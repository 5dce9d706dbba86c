"""Tables of effects as programs and people write them."""

import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import misspec
from misspec import EffectPrior, InputError, correct

STATED = EffectPrior.spike_slab(0.5, 1)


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


def scan(rows=20_000, seed=0, share=0.05):
    """Its SEs are near 0.002, as a large study's are."""
    rng = np.random.default_rng(seed)
    se = rng.uniform(0.0014, 0.0035, rows)
    beta = rng.normal(rng.normal(0, 0.008, rows) * (rng.random(rows) < share), se)
    return pd.DataFrame({"snp": range(rows), "beta": beta, "se": se, "p": 2 * stats.norm.sf(abs(beta / se))})


def with_limits(table):
    return table.assign(lower=table.beta - 1.96 * table.se, upper=table.beta + 1.96 * table.se).drop(
        columns="se"
    )


@pytest.mark.parametrize(
    "rounded",
    [
        lambda table: table.round({"se": 3}),
        lambda table: with_limits(table).round({"lower": 3, "upper": 3}),
        lambda table: table.round({"se": 3}).assign(log10p=-np.log10(table.p)).drop(columns="p"),
    ],
)
def test_the_files_own_p_decides_significance_and_refines_a_rounded_se(rounded):
    table = scan()
    clean, found = (correct(own, 5e-8).table for own in (table, rounded(table)))
    assert list(found["snp"]) == list(table["snp"][table["p"] < 5e-8])
    np.testing.assert_allclose(found["naive_se"], clean["se"], rtol=0.011)
    # Each table has its own chain for the prior, whose Monte Carlo error is up to 0.07 SE in a mean.
    assert (abs(found["bayes_mean"] - clean["bayes_mean"]) < 3 * 2**0.5 * 0.07 * clean["se"]).all()


def test_an_se_that_rounds_to_zero_comes_from_the_p_value(corrected):
    table = corrected("beta,se,p\n0.003,0.000,1e-12\n0.01,0.001,1.5e-23\n").table
    assert table["naive_z"][0] == pytest.approx(stats.norm.isf(0.5e-12))


def test_a_saddlepoint_p_overrules_the_wald_z(corrected):
    table = corrected("id,beta,se,p\nrare,2.7,0.3,3.1e-5\nfirth,2,0.45,2.2e-9\nplain,0.6,0.1,2e-9\n").table
    assert list(table["id"]) == ["firth", "plain"]
    assert list(table["naive_z"]) == pytest.approx([stats.norm.isf(1.1e-9), 6])


@pytest.mark.parametrize(("p", "words"), [(np.nan, "3 with no p beside"), (1, "3 whose p contradicts")])
def test_rows_that_contradict_themselves_are_left_out_and_counted(p, words):
    table = scan(3000)
    table.loc[:2, ["beta", "se", "p"]] = 0.9, 0.1, p
    found = correct(table, 5e-8)
    assert words in found.understood[0]
    assert found.table["snp"].min() > 2


@pytest.mark.parametrize("p", ["0.000", "<0.001", "2.2e-16", "0.001", "", "1e-400"])
def test_a_p_value_that_is_only_a_bound_leaves_the_se_alone(p, corrected):
    assert corrected(f"beta,se,p\n1.2,0.1,{p}\n0.21,0.1,0.04\n", 0.05).table["naive_se"].tolist() == [
        0.1,
        0.1,
    ]


@settings(max_examples=25, deadline=None)
@given(st.floats(2.5, 30), st.integers(1, 4))
def test_a_p_value_that_agrees_but_for_its_rounding_changes_nothing(z, digits):
    p = float(f"{2 * stats.norm.sf(z):.{digits - 1}e}")
    assert correct(estimate=z, se=1, p=p, prior=STATED).table["naive_se"].item() == 1


def test_p_values_of_another_test_are_not_taken_for_the_rows_own():
    table = scan(2000, share=0.3)
    one_sided = correct(table.assign(p=stats.norm.sf(table.beta / table.se)), prior=STATED)
    assert list(one_sided.table["snp"]) == list(table["snp"][table["p"] < 0.05])
    with pytest.raises(InputError, match=r"contradicts most.*--se"):
        correct(table.assign(p=np.random.default_rng(0).random(2000)))


@pytest.mark.parametrize(("name", "scale"), [("or", np.exp), ("beta", np.asarray)])
def test_rows_that_round_to_no_effect_still_count(name, scale):
    rng = np.random.default_rng(0)
    truth = rng.normal(0, 0.05, 15_000) * (rng.random(15_000) < 0.02)
    beta = rng.normal(truth, 0.008)
    table = pd.DataFrame({name: scale(beta).round(2), "p": 2 * stats.norm.sf(abs(beta) / 0.008)})
    found = correct(table, 1e-3)
    assert "used 15,000" in found.understood[0]
    assert 9 < (1 - found.table["prob_nonnull"]).sum() < 22  # of 14,700 nulls, 14.7 pass


@pytest.mark.parametrize("least_z", [0, 5.5])
def test_ratios_that_are_headed_as_differences_are_refused(least_z):
    table = scan(share=0.5).query("abs(beta / se) > @least_z")
    table = pd.DataFrame({"BETA": np.exp(20 * table.beta), "SE": 20 * table.se})
    with pytest.raises(InputError, match="'BETA' looks like a ratio"):
        correct(table, 5e-8)
    assert len(correct(table[:200], 5e-8, estimate="BETA", prior=STATED).table) > 100


@pytest.mark.parametrize(
    ("effect", "is_ratio"), [("0.741\t0.672\t0.817", True), ("0.741\t0.668\t0.814", False)]
)
def test_regenies_htp_has_ratios_for_a_binary_trait(effect, is_ratio, corrected):
    found = corrected(f"Name\tModel\tEffect\tLCI_Effect\tUCI_Effect\tPval\nrs1\tADD\t{effect}\t0\n")
    assert found.table["naive_estimate"].item() == pytest.approx(np.log(0.741) if is_ratio else 0.741)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("beta se\n0.6 0.1\n3 0\n" + "0.05 0.1\n-0.15 0.1\n" * 60, "1 whose se is 0 or less"),
        ("beta se\n0.6 0.1\n3 -9\n" + "0.05 0.1\n-0.15 0.1\n" * 60, "1 whose se is 0 or less"),
        (f"SNP A1 OR SE P\nrs1 A {OR} 0.1 2e-9\nrs2 A 0 inf 0.2\nrs3 A 1.1 0.1 0.34\n", "1 whose OR is 0"),
        (
            "#CHROM ID TEST BETA SE P ERRCODE\n1 a ADD 0.6 0.1 2e-9 .\n1 b ADD 9 1 2e-19 UNFINISHED\n",
            "1 with an ERRCODE",
        ),
    ],
)
def test_a_programs_failed_rows_are_left_out_and_counted(text, words, corrected):
    found = corrected(text, prior=STATED)
    assert words in found.understood[0]
    assert found.table["naive_estimate"].item() == pytest.approx(0.6)


def test_variances_are_read(corrected):
    assert corrected("yi,vi\n0.6,0.01\n").table["naive_se"].item() == pytest.approx(0.1)
    assert corrected("d,v\n0.6,0.01\n", estimate="d", variance="v").table["naive_z"].item() == pytest.approx(
        6
    )


def test_rows_may_mix_estimates_and_ratios(corrected):
    limits = np.exp(0.6 + 0.1959964 * np.array([-1, 1]))
    table = corrected(
        f"beta,or,se,lower,upper\n0.6,,0.1,,\n,{OR},0.1,,\n,{OR},,{limits[0]},{limits[1]}\n"
    ).table
    assert table["naive_z"].tolist() == pytest.approx([6, 6, 6])
    assert table["naive_estimate_ratio"].tolist() == pytest.approx([np.nan, OR, OR], nan_ok=True)
