"""What a reader is told: the finding first, tables with their errors and counts, and what the study was."""

import html
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import misspec
from examples import exponential, normal_sample, run, t_interval
from misspec.analysis.performance.estimand import Estimand
from misspec.analysis.report import Section
from misspec.analysis.report.fits import fit_summary
from misspec.analysis.report.verdicts import Verdicts
from misspec.analysis.tables import Table
from misspec.analysis.trials.characteristics import Characteristics
from misspec.analysis.wording import chance, set_in_words, with_error
from misspec.studies.methods.notation import notation
from misspec.workflows.survival.stress.report import _safe_models

QUIET = {"workers": 1, "progress": False}


def waiting_times(rng, n, shape):
    """Weibull times of scale 1."""
    return {"y": rng.weibull(shape, n)}, {"median": np.log(2) ** (1 / shape)}


def sample_median(y):
    return {"median": np.median(y)}


def study():
    methods = {"exponential": exponential, "sample": sample_median}
    labels = {"median": "median wait (days)"}
    return misspec.Study(waiting_times, methods, {"n": [50], "shape": [0.5, 1, 2]}, labels=labels)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("stored")


@pytest.fixture(scope="module")
def result(folder):
    return study().run(100, out=folder, **QUIET)


def page_of(result, folder):
    return html.unescape(re.sub(r'src="[^"]*"', "", result.report(folder / "page.html").read_text()))


@pytest.fixture(scope="module")
def page(result, folder):
    return page_of(result, folder)


def exact_normals(scenarios, estimands, replicates, shift=0.0):
    """The scores of intervals that are right, but for a `shift` in the first scenario's last estimand."""
    index = pd.MultiIndex.from_product(
        [range(scenarios), range(replicates), [f"b{i}" for i in range(estimands)]],
        names=["s", "replicate", "estimand"],
    )
    table = index.to_frame(index=False).assign(method="a", truth=0.0, sd=1.0, status="ok", reason="")
    is_shifted = (table["s"] == 0) & (table["estimand"] == f"b{estimands - 1}")
    mean = np.random.default_rng(0).normal(shift * is_shifted)
    table = table.assign(mean=mean, lower=mean - 1.96, upper=mean + 1.96)
    return Characteristics(table, ["s"], 0.95, {name: Estimand(name) for name in index.levels[2]}, [])


def test_a_report_opens_with_its_finding_and_then_a_figure(result, page):
    worst = result.performance("coverage").nsmallest(1, "value").iloc[0]
    finding = (
        f"with shape = 0.5, they cover the true median wait (days) in {worst['value']:.1%} of 100 data sets"
    )
    assert page.index("<h1>") < page.index(finding) < page.index("<img") < page.index("<table")
    assert not re.search(r"<th[^>]*>[^<]*_", page)


def test_a_report_describes_the_generator_and_the_models(page):
    for words in (
        "Weibull times of scale 1.",
        "a data set holds y (50 values)",
        "rng.weibull(shape, n)",
        "obs ~ Exponential(rate)",
        "rate ~ Gamma(shape = 1, rate = 1)",
        "np.median(y)",
    ):
        assert words in page
    assert "The function" not in page


def test_a_loaded_result_reports_the_same(folder, page, tmp_path):
    assert page_of(misspec.load(folder), tmp_path) == page


def test_other_descriptions_do_not_stop_a_resume(result, folder, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    record = json.loads((tmp_path / "study.json").read_text())
    (tmp_path / "study.json").write_text(
        json.dumps(record | {"labels": {}, "generated": {}, "generator": ""})
    )
    misspec.Study(waiting_times, {"sample": sample_median}, {"n": [50], "shape": [1]}).run(
        100, out=tmp_path, **QUIET
    )
    assert misspec.load(tmp_path).record["models"] == result.record["models"]


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_an_old_folder_has_no_placeholders(name, tmp_path):
    shutil.copytree(Path(__file__).parent / "stored" / name, tmp_path, dirs_exist_ok=True)
    record = json.loads((tmp_path / "study.json").read_text())
    (tmp_path / "study.json").write_text(json.dumps(record | {"generator": "The function generate"}))
    loaded = misspec.load(tmp_path)
    assert loaded.record["generator"] == ""
    assert list(record["methods"]) == [part.title for part in loaded._report().sections[-2].parts[3].parts]


def test_a_description_that_fails_costs_no_run(monkeypatch):
    monkeypatch.setattr("misspec.studies.methods.describing._source", lambda _: 1 / 0)
    assert set(run(normal_sample, t_interval, 3).estimates["status"]) == {"ok"}


def test_notation_has_the_parameters_that_the_user_wrote():
    data = {"x": np.linspace(0, 1, 20).reshape(10, 2), "group": np.arange(10) % 3, "y": np.arange(1.0, 11)}
    with pm.Model() as model:
        effects = pm.Normal("u", 0, pm.HalfNormal("tau", 2), shape=3)
        slopes = pm.Gamma("b", alpha=2, beta=4, shape=2)
        scale = pm.Deterministic("scale", pm.math.exp(effects[data["group"]] - (data["x"] @ slopes + 1)))
        pm.Deterministic("unused", 2 * slopes)
        pm.Censored("y", pm.Weibull.dist(pm.Exponential("k", scale=4), scale), None, 10, observed=data["y"])
    assert notation(model, data, ()) == {
        "Likelihood": ["y ~ Censored(Weibull(shape = k, scale), upper = 10)"],
        "Priors": [
            "tau ~ HalfNormal(scale = 2)",
            "u ~ Normal(mean = 0, sd = tau)",
            "b ~ Gamma(shape = 2, rate = 4)",
            "k ~ Exponential(rate = 0.25)",
        ],
        "Derived": ["scale = exp(u[group] - (x @ b + 1))"],
    }


def test_the_screen_is_small_however_large_the_study(result):
    def generate(rng, n):
        return {"y": rng.normal(size=(n, 40))}, {f"b{i}": 0.0 for i in range(40)}

    def method(y):
        return {f"b{i}": (mean, mean - 1, mean + 1) for i, mean in enumerate(y.mean(axis=0))}

    large = run(generate, {f"method number {i}": method for i in range(7)}, 4, scenarios={"n": [2, 3]})
    for lines in (repr(own).splitlines() for own in (result, large)):
        assert len(lines) <= 40
        assert max(map(len, lines)) <= 100
        assert ".report(" in lines[-1]
    (every,) = (own for own in large._report().sections[0].parts if own.title == "Every estimand")
    assert set(every.tables[0].shown["Estimand"]) == set(large.estimands)


def test_a_table_is_side_by_side_for_a_reader_and_long_for_a_program(result):
    table = result.table(["bias", "coverage"])
    assert list(table.frame) == ["shape", "estimand", "method", "bias", "coverage", "replicates"]
    header, _, first, *_, note = table.to_markdown().splitlines()
    assert header == "| shape | Bias: exponential | Bias: sample | Coverage (%): exponential |"
    (cell,) = result.performance("coverage").query("shape == 0.5").itertuples()
    assert first.endswith(f"| {100 * cell.value:.1f} ({100 * cell.mcse:.1f}) |")
    assert "Each cell has 100 replicates" in note
    assert r"\multicolumn{2}{c}{Bias}" in table.to_latex()


def test_a_cell_with_fewer_replicates_says_so():
    def picky(y):
        return t_interval(y if y[0] > 0 else None)

    result = run(normal_sample, {"t": t_interval, "picky": picky}, 30)
    answered = sum(result.data(replicate)["y"][0] > 0 for replicate in range(30))
    assert result.table("bias").shown["Replicates"].tolist() == ["30", str(answered)]
    assert f"[a] {answered} replicates." in repr(result.table(["bias", "rmse"]))
    assert f"{30 - answered} failed" in repr(result.table(["bias", "rmse"]))


def test_chance_alone_is_no_finding_but_one_real_fault_is():
    right = exact_normals(400, 1, 20)
    assert (right.performance("coverage")["value"] < 0.95 - 3 * np.sqrt(0.95 * 0.05 / 20)).any()
    lead, *others = Verdicts(right).findings
    assert "as often as they should" in lead
    assert "show no bias" in others[-1]
    lead, bias = Verdicts(exact_normals(2, 30, 100, shift=2)).findings
    assert "with s = 0, they cover the true b29" in lead
    assert "b29 is too high" in bias


def test_unreliable_estimands_are_named():
    result = exact_normals(1, 3, 10)
    is_doubted = (result.estimates["estimand"] == "b1") & (result.estimates["replicate"] < 4)
    result.estimates.loc[is_doubted, ["status", "reason"]] = "unreliable", "its tail is long"
    assert fit_summary(result) == [
        "Of 10 fits, 6 passed every check.",
        "In 4 fits, the estimate of b1 is unreliable: its tail is long. The other estimands are unaffected "
        "by this.",
    ]


def test_a_study_with_rules_prints_one_table():
    def z(y):
        return {"mu": stats.norm(y.mean(), len(y) ** -0.5)}

    text = repr(run(normal_sample, z, 10, scenarios={"mu": [0, 1]}, decisions={"mu": misspec.Rule(above=0)}))
    assert text.count("Monte Carlo SEs are in brackets") == 1
    assert "[a] The null holds" in text


def test_a_commentary_leads(tmp_path):
    def commentary(result):
        return [Section("Mine", ["My <finding>."], tables=[Table(pd.DataFrame({"x": range(40)}), "Long.")])]

    result = run(normal_sample, t_interval, 5, commentary=commentary)
    assert repr(result).startswith("My <finding>.")
    assert "My &lt;finding&gt;." in result._repr_html_()
    page = page_of(result, tmp_path)
    assert (
        page.index("My <finding>.")
        < page.index("<img")
        < page.index("<details><summary><b>Table 1.</b> Long.")
    )


def test_labels_fill_in_coordinates():
    labels = {"rmst": "RMST to {1} for {0}", "p": "rate", "p[2]": "the last rate"}
    assert Estimand("rmst", ("a", "5")).words(labels) == "RMST to 5 for a"
    assert [Estimand("p", (own,)).words(labels) for own in "12"] == ["rate[1]", "the last rate"]
    alike = run(lambda rng: ({}, {"a": 0, "b": 0}), lambda: {"a": 1, "b": 2}, 2, labels={"a": "x", "b": "x"})
    assert alike.table("bias").shown["Estimand"].tolist() == ["x (a)", "x (b)"]
    with pytest.raises(misspec.InputError, match="Labels look like"):
        misspec.Study(normal_sample, {"t": t_interval}, labels={"mu": 1})


def test_numbers_in_words():
    assert [with_error(1.0107, error, usual=0.003) for error in (0.016, 0.00012)] == [
        "1.011 (0.016)",
        "1.01070 (0.00012)",
    ]
    assert list(map(chance, [1e-5, 0.034, 0.5, 0.99999])) == ["<0.1%", "3.4%", "50%", ">99.9%"]
    assert set_in_words("{1} ∪ [1.01, 1.45]", 0.95) == "95% credible set: exactly 1, or 1.01 to 1.45"


def test_a_difference_of_infinite_means_says_that_it_is_not_defined(tmp_path):
    law = misspec.Truth("weibull", shape=0.5, scale=[1, 2])
    drawn = law.sample(np.random.default_rng(0), 200, 2)
    data = pd.DataFrame({name: drawn[name] for name in ("time", "event", "arm")})
    options = {"covariates": "arm", "family": "gompertz,weibull", "progress": False}
    page = page_of(misspec.fit(data, "time", "event", **options), tmp_path)
    assert "Not defined, since" in page
    assert "( to )" not in page


def test_a_verdict_on_a_few_trials_is_called_close():
    cells = pd.DataFrame({"method": ["near", "far"], "value": [0.8, 0.2], "mcse": 0.09, "replicates": 20})
    cells = cells.assign(
        measure="coverage", caveat="", failed=0, least_value=cells["value"], most_value=cells["value"]
    )
    assert _safe_models(cells, 0.95).endswith("chance could turn that verdict for “near”.")
