"""Every job, small and large, on the command line and in Python. None of these inputs has been tuned to.

    PYTHONPATH=tests python benchmarks/jobs.py [NAME ...]

"Cold" means that nothing compiled is on disk. Python's times are cached, and the first has the imports.
"""

import sys

import numpy as np
import pandas as pd

import misspec
from processes import command, scratch, timed

IN_PYTHON = """
import time
marks = [time.perf_counter()]
import misspec
result = {call}
marks.append(time.perf_counter())
str(result)
marks.append(time.perf_counter())
result.save({out!r})
marks.append(time.perf_counter())
print(*(later - earlier for earlier, later in zip(marks, marks[1:])))
"""
OWN_STUDY = """
import numpy as np, pymc as pm, misspec

def generate(rng, n, spread):
    x = rng.normal(size=n)
    mean = np.exp(0.5 + 0.3 * x) * rng.gamma(1 / spread, spread, n)
    return {"x": x, "y": rng.poisson(mean)}, {"slope": 0.3}

def poisson(x, y):
    with pm.Model() as model:
        pm.Poisson("obs", pm.math.exp(pm.Normal("a", 0, 3) + pm.Normal("slope", 0, 3) * x), observed=y)
    return model

study = misspec.Study(generate, {"poisson": poisson}, {"n": [100], "spread": [0.01, 0.3, 1]})
"""


def saved(frame):
    path = scratch() / "table.csv"
    frame.to_csv(path, index=False)
    return str(path)


def twins(name, *files, **options):
    """A command's arguments, and the same call in Python."""
    flags = [part for key, value in options.items() for part in (f"--{key.replace('_', '-')}", value)]
    return [name, *files, *flags], f"misspec.{name}(*{files!r}, **{options!r})"


def own_study(replicates):
    path = scratch() / "study.py"
    path.write_text(OWN_STUDY)
    call = f"__import__('runpy').run_path({str(path)!r})['study'].run({replicates})"
    return ["run", path, "--replicates", replicates], call


def built_in(name):
    return ["run", name], f"misspec.{name.replace('-', '_')}_study().run()"


def trial(patients):
    rng = np.random.default_rng(patients)
    arm, age = rng.integers(2, size=patients), rng.normal(60, 9, patients).round()
    times = rng.gamma(1.4, 14 * np.exp(0.4 * arm - 0.02 * (age - 60)))
    limits = rng.uniform(12, 48, patients)
    columns = {"months": np.minimum(times, limits).round(2) + 0.01, "died": times <= limits}
    return pd.DataFrame(columns | {"arm": np.array(["control", "drug"])[arm], "age": age})


def survival(name, patients, **options):
    return twins(name, saved(trial(patients)), time="months", event="died", **options)


def experiments(count):
    rng, variants = np.random.default_rng(count), ["control", "B", "C"] * count
    rates = 0.04 * np.exp(rng.normal(0, 0.05, 3 * count))
    counts = {"visitors": 30_000, "conversions": rng.binomial(30_000, rates)}
    table = pd.DataFrame({"experiment": np.repeat(range(count), 3), "variant": variants} | counts)
    return twins("correct", saved(table), alpha=0.05)


def sites(count):
    rng = np.random.default_rng(count)
    se = rng.uniform(0.08, 0.3, count)
    estimate = np.append(4 * se[0], rng.normal(0.15, np.hypot(0.1, se[1:])))
    return twins("combine", saved(pd.DataFrame({"estimate": estimate, "se": se})), alpha=0.01)


def published(patients):
    data, ticks = trial(patients), np.arange(0, 48, 6)
    curve = saved(misspec.kaplan_meier(data["months"], data["died"])[["time", "survival"]].round(3))
    at_risk = saved(pd.DataFrame({"time": ticks, "at_risk": [(data["months"] >= t).sum() for t in ticks]}))
    return twins("reconstruct", curve, at_risk=at_risk)


JOBS = {
    "run, 300 fits": lambda: own_study(100),
    "run, 60,000 fits": lambda: own_study(20_000),
    "run survival": lambda: built_in("survival"),
    "run winners-curse": lambda: built_in("winners-curse"),
    "run replication": lambda: built_in("replication"),
    "fit, 150 patients": lambda: survival("fit", 150),
    "fit, 5,000 patients": lambda: survival("fit", 5000, covariates="arm,age"),
    "stress, 2 families": lambda: survival("stress", 150, family="weibull,lognormal", replicates=20),
    "stress, 7 families": lambda: survival("stress", 600, covariates="arm", replicates=20),
    "correct, one result": lambda: twins("correct", estimate=0.31, se=0.14, alpha=0.05),
    "correct, 30 experiments": lambda: experiments(30),
    "correct, 20,000 experiments": lambda: experiments(20_000),
    "combine, 5 sites": lambda: sites(5),
    "combine, 500 sites": lambda: sites(500),
    "reconstruct, 200 patients": lambda: published(200),
    "reconstruct, 20,000 patients": lambda: published(20_000),
}

if __name__ == "__main__":
    print("Job | command, cold | cached | GB | Python: the call | printing | saving")
    for name, make in JOBS.items():
        if not sys.argv[1:] or name.startswith(tuple(sys.argv[1:])):
            (arguments, call), cache = make(), scratch()
            (cold, memory, _), (cached, _, _) = (command(*arguments, cache=cache) for _ in range(2))
            steps = timed("-c", IN_PYTHON.format(call=call, out=str(scratch())), cache=cache)[2].split()[-3:]
            figures = cold, cached, memory, *map(float, steps)
            print(name, *(f"{own:.1f}" for own in figures), sep=" | ", flush=True)
