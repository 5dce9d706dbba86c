"""Published trial designs, the time that one takes on one core, and repairs on clustered counts.

PYTHONPATH=tests python benchmarks/designs.py
"""

import os
import time

if __name__ == "__main__":
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

import misspec
from trial_designs import beside_published, clustered_counts, four_looks, poisson_regression


def looks_alone(study, trials):
    """Seconds that a design takes, and that its looks' fits take as ordinary studies of the same sizes."""
    (design,) = study.methods.values()

    def seconds(generate, method, count):
        short, long = (
            misspec.Study(generate, {"timed": method}, {"delta": 2}).run(own, workers=1, progress=False)
            for own in (100, 100 + count)
        )
        return (long.timings["seconds"] - short.timings["seconds"]).item(), long

    def first(rows):
        def generate(rng, delta):
            data, truths = study.generate(rng, delta)
            return {name: own[:rows] for name, own in data.items()}, truths

        return generate

    whole, result = seconds(study.generate, design, trials)
    stopped_at = result.estimates["stopped_at"][100:]
    parts = [
        seconds(first(rows), design.base, int((stopped_at > look).sum()))[0]
        for look, rows in enumerate(design.looks)
    ]
    return whole, sum(parts)


def main():
    study = four_looks()
    print("A design takes {:.1f} s, and its looks' fits alone {:.1f} s".format(*looks_alone(study, 10_000)))
    for index in (1, 2):  # the second has nothing left to import
        one = misspec.Study(study.generate, study.methods, {"delta": [0, 2, 7][index]})
        started = time.perf_counter()
        result = one.run(10_000, workers=1, progress=False)
        fits = result.estimates["stopped_at"].sum()
        print(f"10,000 trials of four looks, with {fits:,.0f} fits: {time.perf_counter() - started:.1f} s")
    for name, replicates in {"four_looks": 10_000, "borrowed_controls": 4000, "exnex_basket": 1000}.items():
        result, table = beside_published(name, replicates, workers=1)
        print(
            table[[*result.varying, "method", "estimand", "measure", "value", "mcse", "published"]].round(4)
        )
        print(*result.heading, f"{result.timings['seconds'].sum():.0f} s")
    repairs = {
        how: misspec.robust(poisson_regression, how, cluster="clinic")
        for how in ("sandwich", "tempered", "bayesbag")
    }
    methods = {"plain": poisson_regression, "by subject": misspec.robust(poisson_regression, "sandwich")}
    print(misspec.Study(clustered_counts, methods | repairs).run(1000, workers=1, progress=False).table())


if __name__ == "__main__":
    main()
