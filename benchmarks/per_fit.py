"""The cost of each further fit, beside the peers', on one core.

    PYTHONPATH=tests python benchmarks/per_fit.py [WORKLOAD ...]

Ours is the CPU time of a long `Study.run` less that of a short one, so it includes generating the data,
every guard, the summaries and the table. A peer's time is scaled to an ESS of 1,000.
"""

import os
import sys
import time
from collections import namedtuple
from functools import partial

if __name__ == "__main__":
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import misspec
import peers
import workloads as w
from hard_posteriors import CASES

Workload = namedtuple(
    "Workload", "generate factory log_density dimension replicates peer_fits peer_factory", defaults=[None]
)


def weibull(p, time, event, x=None):
    z = jnp.exp(p[1]) * (jnp.log(time) - p[0] - (0 if x is None else x @ p[2:]))
    return (
        jnp.sum(event * (p[1] + z) - jnp.exp(z))
        - (p[0] / 5) ** 2 / 2
        - p[1] ** 2 / 2
        - jnp.sum((p[2:] / 2.5) ** 2) / 2
    )


def logistic(p, x, y):
    eta = p[0] + x @ p[1:]
    return jnp.sum(y * eta - jax.nn.softplus(eta)) - jnp.sum((p / 2.5) ** 2) / 2


def delayed(p, time, event, entry):
    z, entered = ((jnp.log(t) - p[0]) * jnp.exp(-p[1]) for t in (time, entry))
    terms = jnp.where(
        event > 0, -z * z / 2 - p[1], jax.scipy.special.log_ndtr(-z)
    ) - jax.scipy.special.log_ndtr(-entered)
    return jnp.sum(terms) - (p[0] / 5) ** 2 / 2 - p[1] ** 2 / 2


def needs_nuts(name, replicates):
    return Workload(CASES[name].generate, CASES[name].factory, None, None, replicates, 20)


WORKLOADS = {
    "small": Workload(w.small_data, w.small, weibull, 2, 20_000, 200),
    "regression": Workload(w.regression_data, w.regression, weibull, 7, 4000, 60),
    "small, pm.Censored": Workload(w.small_data, w.small_with_censored, weibull, 2, 8000, 100),
    "small, masks": Workload(w.small_data, w.small_with_masks, weibull, 2, 8000, 100, w.small),
    "small, pm.Data": Workload(w.small_data, w.small_with_data, None, 2, 8000, 0),
    "small, dims": Workload(w.small_data, w.small_with_dims, None, 2, 8000, 0),
    "small, DataFrame": Workload(w.small_frame, w.small_with_frame, None, 2, 8000, 0),
    "small, any length": Workload(w.small_of_any_length, w.small, None, 2, 8000, 0),
    "n = 20": Workload(partial(w.small_data, n=20), w.small, weibull, 2, 10_000, 100),
    "n = 20,000": Workload(partial(w.small_data, n=20_000), w.small, weibull, 2, 200, 4),
    "logistic": Workload(w.logistic_data, w.logistic, logistic, 4, 1500, 40),
    "delayed entry": Workload(w.delayed_data, w.delayed_lognormal, delayed, 2, 1000, 10),
    "mixture": needs_nuts("mixture-separated", 600),
}


def ours(generate, factory, replicates):
    """Seconds for each further fit, and the share that are ok."""
    study = misspec.Study(generate, {"model": factory})

    def seconds(count):
        started = time.process_time()
        result = study.run(count, seed=1, workers=1, progress=False)
        return time.process_time() - started, result

    few = max(replicates // 10, 8)
    seconds(few)
    (short, _), (long, result) = seconds(few), seconds(few + replicates)
    return (long - short) / replicates, (result.fits["status"] == "ok").mean()


def compare(name):
    workload, rng = WORKLOADS[name], np.random.default_rng(0)
    datasets = [workload.generate(rng)[0] for _ in range(workload.peer_fits)]
    mine, ok = ours(workload.generate, workload.factory, workload.replicates)
    row = {"workload": name, "misspec": 1000 * mine, "ok": ok}
    if not datasets:  # another way to write a model that the peers have been given
        # The gap is smaller than a machine's drift, so the two take turns.
        pair = (workload, WORKLOADS["small"])
        turns = np.array([[ours(own.generate, own.factory, 3000)[0] for own in pair] for _ in range(5)])
        return row | {"over small": np.median(turns[:, 0] / turns[:, 1])}
    found = {"nutpie": peers.nutpie_loop(workload.peer_factory or workload.factory, datasets[:20])}
    if workload.log_density:
        found["BlackJAX"] = peers.blackjax_nuts(workload.log_density, workload.dimension, datasets)
    if name in ("small", "regression"):
        found["pm.sample"] = peers.pm_sample_loop(workload.factory, datasets[:3])
    for peer, (seconds, ess) in found.items():
        row |= {
            peer: 1e6 * seconds / ess,
            f"{peer} unscaled": 1000 * seconds,
            f"x {peer}": 1000 * seconds / ess / mine,
        }
    return row


def tabulate(compare, names):
    """Each workload's row as it comes, and then the table."""
    rows = []
    for name in names:
        rows.append(compare(name))
        print(pd.Series(rows[-1]).to_json(double_precision=2), file=sys.stderr, flush=True)
    print("Milliseconds for each further fit. A column with an x is how many times faster ours is.")
    print(pd.DataFrame(rows).round(2).to_string(index=False))


if __name__ == "__main__":
    tabulate(compare, sys.argv[1:] or WORKLOADS)
