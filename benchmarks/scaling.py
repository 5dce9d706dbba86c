"""How a study's time and memory grow with ten times as much of each thing, on one core.

PYTHONPATH=tests python benchmarks/scaling.py [WHAT ...]
"""

import resource
import sys
import time

import numpy as np
import pymc as pm

import hierarchies
import misspec
import workloads as w
from processes import ONE_CORE, scratch, timed


def replicates(count):
    return misspec.Study(w.small_data, {"weibull": w.small}), count


def rows(count):
    return misspec.Study(w.small_data, {"weibull": w.small}, {"n": [count]}), 1000


def groups(count):
    model = hierarchies.mixed("logistic", count, 4, centred=True, tau=1.0)
    return misspec.Study(model.generate, {"mixed": model.factory}), 200


def estimands(count):
    times = np.linspace(0.05, 4, count)

    def generate(rng):
        return w.small_data(rng)[0], {"survival": np.exp(-((times / np.exp(0.7)) ** 1.5))}

    def curve(time, event):
        with w.small(time, event) as model:
            scale, shape = pm.math.exp(model["log_scale"]), pm.math.exp(model["log_shape"])
            pm.Deterministic("survival", pm.math.exp(-((times / scale) ** shape)))
        return model

    return misspec.Study(generate, {"weibull": curve}), 1000


def scenarios(count):
    def generate(rng, n, shape):
        time = rng.weibull(shape, n)
        return {"time": np.minimum(time, 1.5), "event": time <= 1.5}, {"log_shape": np.log(shape)}

    grid = {"n": [30, 60], "shape": np.linspace(0.5, 3, count // 2).round(4)}
    return misspec.Study(generate, {"weibull": w.small}, grid), 50


SIZES = {replicates: 10_000, rows: 2000, groups: 50, estimands: 20, scenarios: 200}
BY_NAME = {make.__name__: make for make in SIZES}


def measure(name, count):
    """Print the seconds to run a study, to score it, and to save its tables and report."""
    study, wanted = BY_NAME[name](count)
    marks = [time.perf_counter()]
    result = study.run(wanted, workers=1, progress=False)
    marks.append(time.perf_counter())
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    result.performance()
    marks.append(time.perf_counter())
    result.save(scratch())
    run, score, save = np.diff([*marks, time.perf_counter()])
    table = result.estimates.memory_usage(deep=True).sum() / 1e9
    print(f"run {run:.1f} s in {memory:.2f} GB, of which the table has {table:.2f}", end="; ")
    print(f"score {score:.1f} s; save {save:.1f} s; {(result.fits['status'] == 'ok').mean():.1%} ok", end="")


if __name__ == "__main__" and sys.argv[1:2] == ["--measure"]:
    measure(sys.argv[2], int(sys.argv[3]))
elif __name__ == "__main__":
    for name in sys.argv[1:] or BY_NAME:
        for count in (SIZES[BY_NAME[name]], 10 * SIZES[BY_NAME[name]]):
            output = timed(__file__, "--measure", name, count, cache=scratch(), cores=ONE_CORE)[2]
            print(f"{count:,} {name}: {output}", flush=True)
