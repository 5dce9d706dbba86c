"""Whole commands and long jobs beside their peers, each in a fresh process.

    PYTHONPATH=tests python benchmarks/end_to_end.py [NAME ...]

"Cold" means that nothing compiled is on disk. Set TRIAL to a file and its options, such as
"bc.csv --time recyrs --event censrec --covariates group", to time `fit` and `stress` on it.
"""

import os
import sys

import numpy as np
import pandas as pd

from processes import ONE_CORE, command, inside, scratch, timed

SMALL = "import time, misspec, workloads as w; study = misspec.Study(w.small_data, {'small': w.small})\n"
TINY = SMALL.replace("})", "}, {'n': [20]})")


def trial():
    return os.environ["TRIAL"].split() if "TRIAL" in os.environ else simulated_trial()


def simulated_trial():
    rng, path = np.random.default_rng(0), scratch() / "trial.csv"
    arm = rng.integers(3, size=686)
    times, limits = rng.lognormal(2.2 - 0.65 * arm, 1), rng.uniform(1, 7.3, 686)
    pd.DataFrame(
        {"time": np.minimum(times, limits), "event": times <= limits, "arm": np.array(list("abc"))[arm]}
    ).to_csv(path)
    return [path, "--time", "time", "--event", "event", "--covariates", "arm"]


def start_up():
    cache = scratch()
    cold, cached = (timed("-c", SMALL + "study.run(1)", cache=cache, cores=ONE_CORE)[0] for _ in range(2))
    return f"import, compile and one fit of Small: {cold:.1f} s cold, {cached:.1f} s cached"


def refusals():
    text = scratch() / "bad.csv"
    text.write_text("time,event\n-1,1\n")
    helped = min(timed("-m", "misspec", "--help")[0] for _ in range(3))
    refused = max(
        command(*given, expect=2)[0]
        for given in (
            ["fit", text, "--time", "time", "--event", "event"],
            ["correct", text, "--alpha", "0.05"],
            ["run", "nothing"],
        )
    )
    return f"--help {helped:.2f} s; the slowest refusal {refused:.2f} s"


def winners_curse():
    ours = inside(
        "import misspec; study = misspec.winners_curse_study(['redraw-data'])",
        "study.run(100_000, workers=1)",
        cores=ONE_CORE,
    )[0]
    setup = (
        "import pymc as pm, misspec\n"
        "fit = lambda: pm.sample(model=misspec.models.conditional(0.25, 0.1), chains=2, cores=1, "
        "progressbar=False)\nfit()"
    )
    theirs = inside(setup, "for _ in range(20): fit()", cores=ONE_CORE)[0]
    return f"100,000 replicates of four methods {ours:.1f} s; 20 pm.sample calls {theirs:.1f} s"


def fit():
    sample = (
        "import numpy as np, pymc as pm, workloads as w; "
        "pm.sample(model=w.small(**w.small_data(np.random.default_rng(0), 686)[0]))"
    )
    theirs = sum(timed("-c", sample, cache=scratch())[0] for _ in range(2))
    return (
        f"seven families both ways, cold: {command('fit', *trial(), cache=scratch())[0]:.1f} s; two "
        f"cold pm.sample calls {theirs:.1f} s"
    )


def evidence():
    """Set EVIDENCE, like TRIAL, to a trial in years with --life-table, --age and --external."""
    if "EVIDENCE" in os.environ:
        given = os.environ["EVIDENCE"].split()
    else:
        folder, ages, years = scratch(), np.arange(111), np.arange(7, 27)
        pd.DataFrame({"age": ages, "mx": 4e-5 * np.exp(0.09 * ages)}).to_csv(folder / "table.csv")
        counts = {"start": years, "stop": years + 1, "at_risk": 200, "survivors": 185}
        pd.DataFrame(counts).to_csv(folder / "registry.csv")
        given = [*simulated_trial(), "--unit", "years", "--life-table", folder / "table.csv", "--age", 55]
        given += ["--external", folder / "registry.csv"]
    given += ["--family", "spline-hazard-2", "--horizon", 40]
    joint, both = (command("fit", *given, *way, cache=scratch())[0] for way in (["--joint"], []))
    return f"a spline, a life table and a registry, cold: {joint:.1f} s jointly; {both:.1f} s by arm as well"


def large_fit():
    found = []
    for rows in (10_000, 100_000):
        rng, path = np.random.default_rng(0), scratch() / "large.csv"
        x = pd.DataFrame(rng.normal(size=(rows, 10))).add_prefix("x")
        times = np.exp(0.1 * x.sum(axis=1)) * rng.weibull(1.5, rows)
        x.assign(time=np.minimum(times, 1.5), event=times <= 1.5).to_csv(path)
        seconds, memory, _ = command(
            "fit",
            path,
            "--time",
            "time",
            "--event",
            "event",
            "--covariates",
            ",".join(x),
            "--family",
            "weibull",
        )
        found.append(f"{rows:,} rows {seconds:.0f} s and {memory:.2f} GB")
    return "a Weibull with 10 covariates: " + "; ".join(found)


def stress():
    """A short run's time is taken from a long one's, and shared among the further fits of single models."""
    runs = []
    for replicates in (16, 64):
        out = scratch()
        given = ["stress", *trial(), "--replicates", replicates, "--workers", 1, "--out", out]
        seconds = timed("-m", "misspec", *given, cache=scratch(), cores=ONE_CORE)[0]
        rows = pd.read_parquet(out / "estimates.parquet")
        models = rows[~rows["method"].isin(["best by LOO", "stacked", "overall"])]
        runs.append((seconds, len(models.drop_duplicates(["rival", "replicate", "method"]))))
    (short, few), (long, many) = runs
    each = (long - short) / (many - few)
    return f"{short - few * each:.0f} s to start, cold, and {1000 * each:.1f} ms for each of {many:,} fits"


def correct_rows():
    setup = (
        "import numpy as np, pandas as pd; from misspec import correct; rng = np.random.default_rng(0); z = "
        "5.46 + rng.exponential(2, 50_000)"
    )
    hits = inside(setup, "correct(pd.DataFrame({'beta': z, 'se': 1.0}), 5e-8)", cores=ONE_CORE)[0]
    return f"{hits / 50_000 * 1e6:.0f} microseconds for each of 50,000 significant rows, with every column"


def correct_scan():
    write = """
import sys, numpy as np, pyarrow as pa, pyarrow.csv as csv
from scipy.special import ndtr
rng, n = np.random.default_rng(0), int(sys.argv[2])
se = rng.uniform(0.01, 0.03, n)
beta = rng.normal(rng.normal(0, 0.06, n) * (rng.random(n) < 0.01), se)
columns = {"chromosome": rng.integers(1, 23, n), "base_pair_location": rng.integers(10**8, size=n)}
for name in ("effect_allele", "other_allele"):
    columns[name] = pa.array(list("ACGT")).take(rng.integers(4, size=n))
columns |= {"beta": beta.round(6), "standard_error": se.round(6)}
columns |= {"effect_allele_frequency": rng.random(n).round(4)}
columns |= {"p_value": (2 * ndtr(-abs(beta) / se)).astype("float32")}
csv.write_csv(pa.table(columns), sys.argv[1], csv.WriteOptions(delimiter="\\t", quoting_style="none"))
"""
    found = []
    for rows in (10**6, 10**7):
        timed("-c", write, path := scratch() / "scan.tsv", rows)
        plain = timed(
            "-c",
            (
                f"import pyarrow.csv as csv; csv.read_csv('{path}', "
                "parse_options=csv.ParseOptions(delimiter='\\t'))"
            ),
        )[0]
        seconds, memory, _ = command("correct", path, "--alpha", "5e-8")
        found.append(
            f"{rows:,} rows {seconds:.1f} s and {memory:.1f} GB, where pyarrow.csv reads them in {plain:.1f} "
            "s"
        )
    return "; ".join(found)


def million_fits():
    runs = [(10**5, 1), (10**6, 1), (10**6, 2)]
    tenth, one, two = (inside(TINY, f"study.run({count}, workers={workers})") for count, workers in runs)
    return (
        f"100,000 fits {tenth[0]:.1f} s and {tenth[1]:.2f} GB; a million {one[0]:.0f} s and {one[1]:.2f} GB; "
        f"on two workers {two[0]:.0f} s, or {one[0] / two[0]:.2f} times as fast"
    )


def report():
    setup = TINY + "result = study.run(100_000)"
    return (
        "the report on 100,000 replicates: "
        f"{inside(setup, f'result.report({str(scratch() / "report.html")!r})')[0]:.1f} s"
    )


def calibration():
    setup = """
import numpy as np, pymc as pm, misspec, simuk
def normal(y):
    with pm.Model() as model:
        pm.Normal("obs", pm.Normal("mu", 0, 5), pm.LogNormal("sigma"), observed=y)
    return model
y = np.random.default_rng(0).normal(size=50)
options = {"chains": 2, "cores": 1, "progressbar": False}
theirs = lambda n: simuk.SBC(normal(y), num_simulations=n, sample_kwargs=options).run_simulations()
"""
    ours = (
        inside(
            setup, "misspec.calibrate(normal, {'y': y}, replicates=1000, workers=1).passed", cores=ONE_CORE
        )[0]
        / 1000
    )
    theirs = inside(setup + "theirs(1)", "theirs(8)", cores=ONE_CORE)[0] / 8
    return (
        f"{1000 * ours:.1f} ms a simulation, compilation included; simuk {1000 * theirs:,.0f} ms, or "
        f"{theirs / ours:,.0f} times as long"
    )


BENCHMARKS = (
    start_up,
    refusals,
    winners_curse,
    fit,
    evidence,
    large_fit,
    stress,
    correct_rows,
    correct_scan,
    million_fits,
    report,
    calibration,
)

if __name__ == "__main__":
    for benchmark in BENCHMARKS:
        if benchmark.__name__ in sys.argv[1:] or not sys.argv[1:]:
            print(f"{benchmark.__name__}: {benchmark()}", flush=True)
