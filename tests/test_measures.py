import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from misspec import InputError, performance
from misspec.analysis.performance.estimand import Estimand
from misspec.analysis.performance.scores import Scores
from misspec.analysis.tables import Table, write_csv
from misspec.analysis.wording import with_error, with_interval


def table(mean, sd=1.0, truth=0.0, method="a", **columns):
    mean = np.asarray(mean, float)
    ends = {"lower": mean - 1.959963984540054 * sd, "upper": mean + 1.959963984540054 * sd}
    return pd.DataFrame(
        {
            "replicate": range(len(mean)),
            "method": method,
            "estimand": "b",
            "truth": truth,
            "mean": mean,
            "sd": sd,
        }
        | ends
        | columns
    )


def test_measures_equal_those_of_rsimsum(reference):
    runs = reference("measures/MIsim.csv")
    estimates = pd.concat(
        [table(own["b"], own["se"].to_numpy(), 0.5, method) for method, own in runs.groupby("method")]
    )
    ours = pd.concat(
        [performance(estimates), performance(estimates, measures="relative_precision", comparator="CC")]
    )
    names = {
        "bias": "bias",
        "rbias": "relative_bias",
        "empse": "empirical_se",
        "mse": "mse",
        "relprec": "relative_precision",
        "modelse": "model_se",
    }
    names |= {
        "relerror": "se_error",
        "cover": "coverage",
        "becover": "bias_removed_coverage",
        "power": "rejection_rate",
    }
    theirs = reference("measures/MIsim_simsum.csv").assign(measure=lambda t: t["stat"].map(names))
    both = ours.merge(theirs, on=["method", "measure"])
    assert len(both) == 29
    np.testing.assert_allclose(both[["value", "mcse_x"]], both[["est", "mcse_y"]], rtol=1e-9)


@pytest.mark.parametrize("comparator", [None, "b"])
def test_monte_carlo_ses_match_the_spread_over_repeated_studies(comparator):
    rng, studies = np.random.default_rng(0), []
    for study in range(300):
        first = rng.normal(1.3, 1, 200)
        second = 0.7 * first + rng.normal(0, 0.5, 200)
        studies += [
            table(mean, rng.uniform(0.6, 1, 200), 1.0, name, study=study)
            for name, mean in (("a", first), ("b", second))
        ]
    found = (
        performance(pd.concat(studies), ["study"], comparator=comparator)
        .query("method == 'a'")
        .groupby("measure")
    )
    np.testing.assert_allclose(found["mcse"].mean(), found["value"].std(), rtol=4 / np.sqrt(2 * 300))


def test_full_coverage_still_shows_uncertainty():
    (row,) = performance(table(np.zeros(100)), measures="coverage").itertuples()
    assert (row.value, row.replicates) == (1, 100)
    assert 0.005 < row.mcse < 0.02


def test_coverage_tests_the_set_and_not_its_ends():
    estimates = table([0, 0], truth=[0.5, 1.5], gaps="0 1")
    assert performance(estimates, measures=["coverage", "width"])["value"].tolist() == pytest.approx(
        [0.5, 2.92], abs=1e-3
    )


def test_subgroups_have_their_own_denominators_and_counts():
    estimates = table([1, 3, 10, 99], truth=[0, 0, 4, 4], status=["ok", "ok", "ok", "unreliable"])
    found = performance(
        estimates, measures="bias", subgroup={"null": "truth == 0", "real": lambda t: t["truth"] != 0}
    )
    assert found[["subgroup", "value", "replicates", "unreliable"]].values.tolist() == [
        ["null", 2, 2, 0],
        ["real", 50.5, 2, 1],
    ]
    with pytest.raises(InputError, match="columns are"):
        performance(estimates, subgroup="trth == 0")


def test_pairs_are_the_data_sets_that_both_methods_fitted():
    estimates = pd.concat(
        [table([1, 2, 50]), table([0, 1, np.nan], method="b", status=["ok", "ok", "failed"])]
    ).fillna({"status": "ok"})
    (row,) = performance(estimates, measures="bias", comparator="b").itertuples()
    assert (row.value, row.mcse, row.replicates) == (1, 0, 2)


def test_curve_mse_averages_over_the_chosen_times():
    estimates = pd.concat(
        [table([e, 2 * e], status="ok", estimand=f"survival[{t}]") for t, e in ((1, 0.1), (2, 0.3), (5, 1.0))]
    )
    elements = {f"survival[{t}]": Estimand("survival", (str(t),)) for t in (1, 2, 5)}
    assert Scores(estimates, [], 0.95, elements, []).curve_mse("survival", 0, 2)["value"][0] == pytest.approx(
        (0.05 + 0.2) / 2
    )


@given(st.lists(st.floats(-100, 100), min_size=3, max_size=30), st.floats(-50, 50))
def test_mse_is_squared_bias_plus_variance(means, truth):
    found = performance(table(means, truth=truth)).set_index("measure")["value"]
    variance = found["empirical_se"] ** 2 * (len(means) - 1) / len(means)
    assert found["mse"] == pytest.approx(found["bias"] ** 2 + variance, abs=1e-8)


def test_figures_are_rounded_to_their_error():
    assert with_error(0.94321, 0.0073) == "0.943 (0.007)"
    assert with_error(1234.56, 14.2) == "1235 (14)"
    assert with_interval(1.3123, 1.1567, np.inf) == "1.31 (1.16 to ∞)"


def test_tables_export_with_text_escaped():
    own = Table(pd.DataFrame({"a_b": ["50% | <b>"]}))
    assert own.to_markdown().splitlines()[2] == r"| 50% \| \<b> |"
    assert r"a\_b" in own.to_latex()
    assert r"50\%" in own.to_latex()
    assert "<b>" not in own._repr_html_()


def test_text_cannot_run_as_a_formula_in_a_spreadsheet(tmp_path):
    cells = ["=1+1", "@SUM(A1)", "-2+cmd|x", "-1.5e-08", "+-+", "-", "007"]
    write_csv(pd.DataFrame({"=name": cells}), tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text().split() == [
        "'=name",
        "'=1+1",
        "'@SUM(A1)",
        "'-2+cmd|x",
        *cells[3:],
    ]
