"""Fits that fail, are unreliable or answer in part must not bias a measure or a finding."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import misspec
from examples import measure, run
from misspec import InputError, Truth, performance, plots
from misspec.analysis.performance.estimand import Estimand
from misspec.analysis.report.page import write_page
from misspec.analysis.report.study import study_report
from misspec.analysis.trials.characteristics import Characteristics
from misspec.workflows.survival.stress import report as stress_report

NOISE = stats.norm.ppf((np.arange(100) + 0.5) / 100)
RECORD = {
    "title": "",
    "aims": "",
    "generator": "",
    "seed": 0,
    "versions": {},
    "interval": "hpd",
    "nulls": {},
    "methods": {},
}


def rows(mean, method="a", status="ok", **columns):
    mean = np.asarray(mean, float)
    table = pd.DataFrame(
        {"replicate": range(len(mean)), "method": method, "estimand": "b", "truth": 0.0, "mean": mean}
    )
    table = table.assign(sd=1.0, lower=mean - 1.96, upper=mean + 1.96, ess=np.nan, status=status, reason="")
    table = table.assign(**columns)
    table.loc[table["status"].isin(["failed", "dropped"]), ["mean", "sd", "lower", "upper"]] = np.nan
    covered = (table["lower"] <= table["truth"]) & (table["truth"] <= table["upper"])
    return table.assign(covered=covered.astype("boolean").mask(table["lower"].isna()))


def point_alone(mean, **columns):
    return rows(mean, "point", sd=np.nan, lower=np.nan, upper=np.nan, **columns)


def limits_alone(mean, **columns):
    return rows(mean, "limits", sd=np.nan, **columns).assign(mean=np.nan)


def scores(*tables, names=(), outputs=()):
    estimates = pd.concat(tables, ignore_index=True)
    return Characteristics(estimates, list(names), 0.95, {"b": Estimand("b")}, outputs)


def report(result):
    return study_report(result, RECORD)


def findings(result):
    return " ".join(report(result).findings)


def found(table, **options):
    return performance(table, **options).set_index("measure")


def test_a_row_with_no_limits_counts_only_where_limits_are_not_needed():
    table = found(rows([0.1, 0.2, 0.3, 0.4], lower=[-1, -1, -1, np.nan]))
    assert table.loc[["coverage", "rejection_rate", "bias"], ["value", "replicates"]].values.tolist() == [
        [1, 3],
        [0, 3],
        [0.25, 4],
    ]


@pytest.mark.parametrize(
    ("column", "name", "value"), [("sd", "model_se", 1), ("truth", "bias", 2), ("truth", "empirical_se", 1)]
)
def test_one_missing_number_costs_one_row(column, name, value):
    table = rows([1, 2, 3, 50])
    table.loc[3, column] = np.nan
    assert found(table).loc[name, ["value", "replicates"]].tolist() == [value, 3]


def test_a_trial_with_no_answer_makes_no_decision_and_rejects_nothing():
    def generate(rng):
        return {"treated": rng.binomial(15, 0.5), "control": rng.binomial(15, 0.05)}, {"log_or": np.log(19)}

    def wald(treated, control):
        cells = [int(count) for count in (treated, 15 - treated, control, 15 - control)]
        se = sum(1 / count for count in cells) ** 0.5
        estimate = np.log(cells[0] * cells[3] / (cells[1] * cells[2]))
        return {"log_or": (estimate, estimate - 1.959964 * se, estimate + 1.959964 * se, se)}

    result = run(generate, wald, 200, decisions={"log_or": misspec.Rule(above=0)})
    data = [result.data(replicate) for replicate in range(200)]
    answerable = [own for own in data if 0 < own["treated"] < 15 and 0 < own["control"] < 15]
    successes = sum(wald(**own)["log_or"][1] > 0 for own in answerable)
    assert 0 < successes < len(answerable) < 150
    for name in ("decision_rate", "rejection_rate"):
        assert (measure(result, name).value, measure(result, name).replicates) == (successes / 200, 200)
    assert measure(result, "bias").replicates == len(answerable)
    assert f"the power is {successes / 200:.1%}" in " ".join(repr(result).split())


def test_a_dropped_replicate_is_no_trial():
    table = rows(
        [3, 0, 0, 0, 0], status=["ok", "ok", "failed", "failed", "dropped"], decision=[1, 0, 0, np.nan, 0]
    )
    assert found(table).loc["decision_rate", ["value", "replicates"]].tolist() == [0.25, 4]


def test_unreliable_fits_are_scored_and_a_cell_that_they_move_bears_no_finding():
    result = scores(rows(NOISE + 0.35, status=["unreliable"] * 75 + ["ok"] * 25))
    of_the_ok = 0.35 + NOISE[75:].mean()
    (row,) = result.performance("bias").itertuples()
    assert (row.value, row.ok_value, row.replicates) == pytest.approx((0.35, of_the_ok, 100))
    (alone,) = result.performance("bias", include_unreliable=False).itertuples()
    assert (alone.value, alone.replicates, alone.unreliable) == pytest.approx((of_the_ok, 25, 75))
    assert result.table().frame["bias"][0] == f"0.35 (0.10); ok fits alone {of_the_ok:.2f}"
    assert "No finding is made on the bias of a: the ok fits alone differ." in findings(result)
    assert "are biased" not in findings(result)
    assert "0.35 (0.10) [a]" in repr(result.table())
    assert f"[a] ok fits alone {of_the_ok:.2f}" in repr(result.table())


def test_unreliable_fits_like_the_rest_change_nothing_that_is_shown():
    result = scores(rows(np.tile(NOISE, 2) + 1, status=["ok"] * 100 + ["unreliable"] * 100))
    assert "alone" not in repr(result.table())
    assert "The estimates of a are biased: b is too high by 1.00" in findings(result)


def test_no_finding_rests_on_a_cell_with_no_ok_fit():
    text = findings(
        scores(rows(NOISE / 9 + 0.2, status="unreliable"), rows(NOISE, "b"), rows(2 * NOISE, "c"))
    )
    assert "No finding is made on the bias of a: no fit is ok." in text
    assert "is lowest with b. The RMSE of a for b is not ranked where no fit is ok." in text


@pytest.mark.parametrize(
    ("shift", "failures", "phrase"),
    [
        (0, 1, "intervals of a cover the truth as often as they should"),
        (0, 50, "No finding is made on the coverage of a: the failed fits could overturn it."),
        (0, 50, "No finding is made on the bias of a: the failed fits could overturn it."),
        (5, 50, "intervals of a cover the truth too seldom"),
    ],
)
def test_a_finding_stands_only_if_the_failed_fits_could_not_overturn_it(shift, failures, phrase):
    table = rows([*NOISE + shift, *[0] * failures], status=["ok"] * 100 + ["failed"] * failures)
    assert phrase in findings(scores(table))


def test_methods_are_ranked_on_the_replicates_that_they_share():
    skips_the_hard = rows(1.2 * NOISE, "picky", status=np.where(np.abs(NOISE) > 1, "failed", "ok"))
    result = scores(skips_the_hard, rows(NOISE, "steady"))
    assert result.performance("rmse").sort_values("value")["method"].tolist() == ["picky", "steady"]
    assert "is lowest with steady, on the replicates that the methods share" in findings(result)


def test_a_stress_test_calls_no_model_safe_on_the_strength_of_its_successes():
    status = np.where(np.abs(NOISE) > 1, "failed", "ok")
    result = scores(
        rows(1.2 * NOISE, "picky", status), rows(NOISE, "steady"), rows(NOISE / 2, "shaky", "unreliable")
    )
    text = stress_report._safe_models(result.evidence, 0.95)
    assert text.startswith("the 95% interval of “steady” covered the RMST in 85% or more")
    assert "No finding is made on the coverage of picky, shaky" in text
    ranking, note = stress_report._least_bad(result, result.evidence, 1)
    assert ranking.startswith("The least bad worst case is that of “steady”")
    assert note == "No finding is made on the worst case of shaky: no fit is ok."


def test_a_fit_has_the_worst_status_among_its_estimands():
    result = scores(
        rows([0, 0], status=["unreliable", "ok"]), rows([0, 0], status=["failed", "ok"], estimand="c")
    )
    assert sorted(result.fits["status"]) == ["failed", "ok"]


def test_part_of_an_answer_is_scored_on_what_applies():
    failing = {"status": ["failed"] + ["ok"] * 99, "decision": [0] + [np.nan] * 99}
    result = scores(point_alone(NOISE, **failing), limits_alone(NOISE))
    assert result.performance().groupby("method")["measure"].agg(set).to_dict() == {
        "point": {"bias", "relative_bias", "empirical_se", "mse", "rmse"},
        "limits": {"coverage", "width", "rejection_rate"},
    }
    assert result.performance("coverage")["value"].tolist() == [np.mean(np.abs(NOISE) <= 1.96)]
    assert [axis.get_title() for axis in plots.zip_plot(result).axes] == ["limits"]
    assert [text.get_text() for text in plots.lollipop(result).axes[0].get_yticklabels()] == ["point"]


@pytest.mark.parametrize(
    ("make", "has", "lacks"), [(point_alone, "bias", "coverage"), (limits_alone, "coverage", "bias")]
)
def test_a_report_says_nothing_of_what_does_not_apply(make, has, lacks, tmp_path):
    result = scores(*(make(NOISE, n=n) for n in (1, 2, 3)), names=["n"])
    write_page(report(result), tmp_path / "report.html", tmp_path / "figures")
    assert f"{has}-b.png" in [path.name for path in (tmp_path / "figures").iterdir()]
    assert has in findings(result)
    assert lacks not in (findings(result) + repr(result.table())).lower()
    assert len(plots.heat_map(result).axes) == len(plots.against(result, "n").axes) == 1
    with pytest.raises(InputError, match=f"No method gives what {lacks} needs"):
        plots.lollipop(result, lacks)


def test_a_methods_own_output_is_a_measure():
    sizes = np.array([40.0, 70, 120, 120])
    tables = rows([1, 1, -1, -1], size=sizes), rows([0] * 4, "b", size=120.0), rows([0] * 4, "c")
    result = scores(*tables, outputs=["size"])
    table = result.performance("size")
    assert table["method"].tolist() == ["a", "b"]
    assert table.loc[0, ["value", "mcse", "replicates"]].tolist() == pytest.approx(
        [87.5, stats.sem(sizes), 4]
    )
    assert result.performance("size", comparator="b")["value"].tolist() == [-32.5]
    assert result.performance("size", subgroup="mean > 0")["value"][0] == 55
    assert result.table().frame["size"].tolist() == ["88 (20)", "120 (0)", ""]
    assert found(tables[0], outputs="size").loc["size", "value"] == 87.5
    with pytest.raises(InputError, match="which is a measure"):
        performance(rows([0], bias=1), outputs="bias")


def test_each_arm_has_a_curve_of_its_own():
    law = Truth("exponential", rate=[1, 2])
    times = [0.5, 1]

    errors = np.array([[0.1, 0.3], [0.2, 0.4]])
    estimates = pd.concat(
        rows(
            [truth + errors[arm, place]] * 2,
            status=["ok", "unreliable"],
            truth=truth,
            estimand=f"survival[{arm}, {times[place]}]",
        )
        for (arm, place), truth in np.ndenumerate(law.survival(times))
    )
    elements = {e.label: e for arm in "01" for t in times for e in [Estimand("survival", (arm, str(t)))]}
    result = Characteristics(estimates.reset_index(drop=True), [], 0.95, elements, [])
    table = result.curve_mse()
    assert table["estimand"].tolist() == ["survival[0]", "survival[1]"]
    assert table[["value", "replicates"]].values.ravel() == pytest.approx([0.05, 2, 0.1, 2])
    second = plots.curves(result).axes[1]
    assert second.get_title() == "survival[1]"
    assert second.lines[-1].get_ydata() == pytest.approx(np.exp([-1, -2]), rel=1e-4)
