"""The cost of each further fit of a hierarchical model, in both forms, beside the peers', on one core.

    PYTHONPATH=tests python benchmarks/hierarchical.py [WORKLOAD ...]

The peers get the non-centred form, and their times leave out diagnostics and summaries.
Ours is a whole study.
"""

import os
import sys
from collections import namedtuple
from functools import partial

if __name__ == "__main__":
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

import jax
import jax.numpy as jnp
import numpy as np

import hierarchies as h
import peers
from per_fit import ours, tabulate

Workload = namedtuple("Workload", "make log_density dimension replicates peer_fits")


def normal(x, sd=1.0):
    return -jnp.sum((x / sd) ** 2) / 2


def half_normal(log_x, sd):
    return jnp.sum(log_x) + normal(jnp.exp(log_x), sd)


def noise(residuals, log_sigma):
    return normal(residuals, jnp.exp(log_sigma)) - residuals.size * log_sigma + half_normal(log_sigma, 2)


def meta(p, y, se):
    theta = p[0] + jnp.exp(p[1]) * p[2:]
    return normal(p[0], 2) + half_normal(p[1], 0.5) + normal(p[2:]) + normal(y - theta, se)


def basket(p, y):
    theta = p[0] + jnp.exp(p[1]) * p[2:]
    return normal(p[0] + 1.7, 2) + half_normal(p[1], 1) + normal(p[2:]) + binomial(y, 20, theta)


def mixed(family, groups, each):
    group = np.repeat(np.arange(groups), each)

    def log_density(p, y, x):
        eta = p[1] + p[2] * (group % 2) + (jnp.exp(p[0]) * p[4:])[group]
        prior = half_normal(p[0], 1) + normal(p[1:3], 2.5) + normal(p[4:])
        if family == "linear":
            return prior + noise(y - eta, p[3])
        eta += p[3] * x
        cumulant = jax.nn.softplus(eta) if family == "logistic" else jnp.exp(eta)
        return prior + normal(p[3], 2.5) + jnp.sum(y * eta - cumulant)

    return log_density


def slopes(correlated):
    group, x = np.repeat(np.arange(20), 6), np.tile(np.linspace(-1, 2, 6), 20)

    def log_density(p, y):
        first, second = p[5:25], p[25:45]
        prior = half_normal(p[:2], 1) + normal(p[2:4], 5) + normal(p[5:45])
        if correlated:
            rho = jnp.tanh(p[45])
            second = rho * first + jnp.sqrt(1 - rho**2) * second
            prior += 2 * jnp.log1p(-(rho**2))
        eta = (p[2] + jnp.exp(p[0]) * first)[group] + (p[3] + jnp.exp(p[1]) * second)[group] * x
        return prior + noise(y - eta, p[4])

    return log_density


def crossed(p, y):
    eta = p[2] + jnp.exp(p[0]) * p[4:9, None] + jnp.exp(p[1]) * p[9:]
    return half_normal(p[:2], 1) + normal(p[2], 5) + normal(p[4:]) + noise(y - eta.ravel(), p[3])


def binomial(y, size, logit):
    return jnp.sum(y * logit - size * jax.nn.softplus(logit))


def frailty(p, time, event):
    eta = p[1] + p[2] * (np.arange(300) % 2) + jnp.repeat(jnp.exp(p[0]) * p[4:], 12)
    log_cumulative = eta + jnp.exp(p[3]) * jnp.log(time)
    likelihood = jnp.sum(event * (p[3] + log_cumulative) - jnp.exp(log_cumulative))
    return half_normal(p[0], 1) + normal(p[1:3], 2.5) + normal(p[3:]) + likelihood


def stepped_wedge(p, y):
    treated = np.arange(5) > np.arange(12)[:, None] // 3
    eta = p[1:6] + p[6] * treated + jnp.exp(p[0]) * p[7:, None]
    return half_normal(p[0], 1) + normal(p[1:7], 2.5) + normal(p[7:]) + binomial(y, 25, eta.ravel())


def two_by_two_tables(p, control, treated):
    baseline, delta = p[2:17], p[1] + jnp.exp(p[0]) * p[17:]
    likelihood = binomial(control, 80, baseline) + binomial(treated, 80, baseline + delta)
    return half_normal(p[0], 1) + normal(p[1:17], 2.5) + normal(p[17:]) + likelihood


def of_groups(family, groups, each, replicates, peer_fits, tau=0.5):
    make = partial(h.mixed, family, groups, each, tau=tau)
    return Workload(make, mixed(family, groups, each), groups + 4, replicates, peer_fits)


WORKLOADS = {
    "meta 5": Workload(partial(h.meta_analysis, 5), meta, 7, 2000, 40),
    "meta 20": Workload(partial(h.meta_analysis, 20), meta, 22, 1500, 30),
    "basket": Workload(h.basket, basket, 7, 2000, 40),
    "linear 40": of_groups("linear", 40, 8, 600, 12),
    "Poisson 60": of_groups("Poisson", 60, 4, 400, 8, tau=0.6),
    "logistic 30": of_groups("logistic", 30, 20, 250, 5),
    "logistic 80": of_groups("logistic", 80, 10, 150, 4),
    "logistic 500": of_groups("logistic", 500, 4, 30, 2, tau=1.0),
    "slopes": Workload(h.varying_slopes, slopes(False), 45, 300, 10),
    "correlated slopes": Workload(partial(h.varying_slopes, correlated=True), slopes(True), 46, 200, 10),
    "crossed": Workload(h.crossed, crossed, 17, 600, 20),
    # The sampler was not tuned on these.
    "frailty": Workload(h.frailty, frailty, 29, 400, 8),
    "stepped wedge": Workload(h.stepped_wedge, stepped_wedge, 19, 600, 10),
    "2 by 2 tables": Workload(h.two_by_two_tables, two_by_two_tables, 32, 400, 10),
}


def compare(name, with_nutpie=True):
    workload, rng = WORKLOADS[name], np.random.default_rng(0)
    standardised = workload.make(centred=False)
    datasets = [standardised.generate(rng)[0] for _ in range(workload.peer_fits)]
    found = {
        "BlackJAX": peers.blackjax_nuts(workload.log_density, workload.dimension, datasets, summaries=False)
    }
    if with_nutpie:
        found["nutpie"] = peers.nutpie_loop(standardised.factory, datasets[:5], summaries=False)
    row = {"workload": name} | {peer: 1e6 * seconds / ess for peer, (seconds, ess) in found.items()}
    for form, model in {"centred": workload.make(centred=True), "non-centred": standardised}.items():
        seconds, ok = ours(model.generate, model.factory, workload.replicates)
        row |= {form: 1000 * seconds, f"{form} ok": ok, f"{form} x": row["BlackJAX"] / 1000 / seconds}
    return row


if __name__ == "__main__":
    tabulate(compare, sys.argv[1:] or WORKLOADS)
