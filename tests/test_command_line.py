import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import misspec
from misspec.cli import main

FIT_LUNG = ["fit", "lung", "--time", "time", "--event", "status", "--family", "exponential", "--out", "out"]


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_the_survival_study_gives_its_files_and_four_verdicts(capsys):
    assert (
        main(
            [
                "run",
                "survival",
                "--replicates",
                "60",
                "--seed",
                "1",
                "--set",
                "n=200",
                "--set",
                "shapes=0.5,1,2",
                "--workers",
                "1",
                "--out",
                "out",
            ]
        )
        == 0
    )
    printed = " ".join(capsys.readouterr().out.split())
    assert printed.startswith("An exponential model overestimates median survival by up to")
    assert "The claim that a wrong likelihood biases the estimates holds" in printed
    assert printed.count("The claim that") == 4
    estimates, table = pd.read_parquet("out/estimates.parquet"), pd.read_csv("out/performance.csv")
    assert set(estimates["status"]) == {"ok"}
    rates = (
        estimates.query("estimand == 'rate' and law == 'weibull' and censoring == 'none'")
        .groupby("shape")["truth"]
        .first()
    )
    assert rates.tolist() == pytest.approx([0.5, 1, 1.1284], abs=1e-4)
    bias = table.query("estimand == 'rate' and measure == 'bias'")
    assert (
        bias["value"].abs() < 4 * bias["mcse"] + 0.015
    ).all()  # the posterior mean's own bias is of order 1 / n
    assert {"curves.png", "posteriors.png", "mixing.png", "trace.png"} <= {
        path.name for path in Path("out/figures").iterdir()
    }


def test_a_users_file_runs_and_may_import_its_neighbours():
    Path("my_generators.py").write_text(
        "def generate(rng):\n    return {'y': rng.normal(size=9)}, {'mu': 0}\n"
    )
    Path("mine.py").write_text(
        "import misspec\nfrom my_generators import generate\n"
        "study = misspec.Study(generate, {'range': lambda y: {'mu': (y.mean(), y.min(), y.max())}})\n"
    )
    assert main(["run", "mine.py", "--replicates", "30"]) == 0
    assert len(pd.read_parquet("results/mine/estimates.parquet")) == 30
    assert Path("results/mine/report.html").exists()


def test_fit_writes_its_summary_and_curve_draws():
    assert (
        main(
            [
                "fit",
                "lung",
                "--time",
                "time",
                "--event",
                "status",
                "--family",
                "weibull",
                "--times",
                "365",
                "--horizon",
                "730",
                "--draws",
                "10",
                "--out",
                "out",
            ]
        )
        == 0
    )
    medians = pd.read_csv("out/summary.csv").set_index("quantity")["median"]
    assert medians[["survival", "median", "rmst"]].tolist() == pytest.approx([0.433, 316.3, 354.4], rel=0.015)
    assert len(pd.read_csv("out/curve_draws.csv")) == 1010


def test_correct_writes_the_fixed_columns():
    Path("hits.tsv").write_text("SNP\tBETA\tSE\nrs1\t0.6\t0.1\nrs2\t0.1\t0.1\n")
    assert main(["correct", "hits.tsv", "--alpha", "5e-8", "--out", "out"]) == 0
    table = pd.read_csv("out/corrected.csv")
    assert table["SNP"].tolist() == ["rs1"]
    assert {
        "conditional_mean",
        "conditional_mode",
        "conditional_lower",
        "conditional_upper",
        "bayes_mean",
        "prob_nonnull",
    } <= set(table)
    assert main(["correct", "out/corrected.csv", "--alpha", "5e-8", "--out", "out"]) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--help", "usage"),
        ("fit --help", "usage"),
        ("run nothing", "neither a file nor a built-in study (survival, winners-curse, replication)"),
        ("run broken.py", "SyntaxError"),
        ("run survival --replicates 0", "whole number"),
        ("fit missing.csv --time t --event e", "no file missing.csv"),
        ("fit lung --time days --event status", "no column 'days'"),
        ("fit lung --time time --event status --family webull", "Choose from: exponential, weibull"),
        ("stress lung --time time --event ph.ecog", "--event-value"),
        ("correct --estimate 1 --se 0.1 --alpha 5", "alpha must lie"),
        ("correct --estimate 1 --se 0.1 --alpha 0.05", "Wrote"),
    ],
)
def test_help_refusals_and_correct_need_neither_pymc_nor_jax(arguments, message):
    Path("broken.py").write_text("import misspec\nstudy = (")
    script = (
        "import sys\n"
        "from misspec.cli import main\n"
        "try:\n"
        "    sys.exit(main())\n"
        "finally:\n"
        "    print('heavy imports:', sorted({'pymc', 'pytensor', 'jax'} & sys.modules.keys()))\n"
    )
    done = subprocess.run([sys.executable, "-c", script, *arguments.split()], capture_output=True, text=True)
    assert message in done.stdout + done.stderr
    assert done.stdout.endswith("heavy imports: []\n")
    assert "Traceback" not in done.stderr
    assert (done.returncode == 0) == (message in ("usage", "Wrote"))


def test_an_error_in_a_sentence_cannot_cost_the_tables(monkeypatch, capsys):
    monkeypatch.setattr("misspec.workflows.survival.result.report.findings", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        main([*FIT_LUNG, "--draws", "2"])
    assert {"summary.csv", "comparison.csv", "curve_draws.csv"} <= {
        path.name for path in Path("out").iterdir()
    }
    assert capsys.readouterr().out == ""


@pytest.mark.slow
def test_showing_the_survival_study_fits_nothing(monkeypatch):
    result = misspec.survival_study(1.5, 50, "right").run(3, workers=1, progress=False)
    monkeypatch.setattr(misspec.Study, "run", lambda *_, **__: pytest.fail("a study was run"))
    assert "effective draws per draw" in " ".join(repr(result).split())


def test_a_second_fit_leaves_nothing_of_the_first():
    assert main([*FIT_LUNG, "--draws", "2"]) == 0
    Path("out/notes.txt").write_text("mine")
    assert main(FIT_LUNG) == 0
    assert {path.name for path in Path("out").glob("[!.]*")} == {
        "summary.csv",
        "comparison.csv",
        "headline.csv",
        "report.html",
        "figures",
        "notes.txt",
    }


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (FIT_LUNG, "report.html"),
        (FIT_LUNG, "summary.csv"),
        ([*FIT_LUNG, "--draws", "5"], "curve_draws.csv"),
        (["run", "survival", "--out", "out"], "estimates.parquet"),
        (["stress", *FIT_LUNG[1:]], "performance.csv"),
        (["correct", "--estimate", "1", "--se", "0.1", "--alpha", "0.05", "--out", "out"], "figures"),
    ],
)
def test_a_users_own_file_is_refused_before_any_work(arguments, name, monkeypatch, capsys):
    Path("out").mkdir()
    Path("out", name).write_text("mine")
    monkeypatch.setattr("misspec.cli.commands._compute", lambda *_: pytest.fail("the work began"))
    assert main(arguments) == 2
    assert f"{name} was not written by misspec" in capsys.readouterr().err
    assert {path.name: path.read_text() for path in Path("out").iterdir()} == {name: "mine"}


def test_a_slip_in_a_model_is_shown_with_its_line(capsys):
    Path("slip.py").write_text(
        "import misspec\n"
        "def mean(y):\n"
        "    return {'mu': y.maen()}\n"
        "study = misspec.Study(lambda rng: ({'y': rng.normal(size=5)}, {'mu': 0}), {'mean': mean})\n"
    )
    assert main(["run", "slip.py"]) == 2
    assert "slip.py, line 3" in capsys.readouterr().err
