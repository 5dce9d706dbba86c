"""Simulated genome scans, on which `correct` is scored against the true prior's answer."""

import numpy as np
import pandas as pd
from scipy import stats

import misspec

# The number of tests, the share with an effect, and the law of those effects.
SCANS = {
    "normal": (300_000, 0.1, stats.norm(0, 0.06)),
    "heavy-tailed": (400_000, 0.1, stats.t(3, 0, 0.03)),
    "very sparse": (3_000_000, 0.001, stats.norm(0, 0.15)),
}


def score_scan(name, seed):
    rng, (tests, share, law) = np.random.default_rng(seed), SCANS[name]
    effect, se = (
        law.rvs(tests, random_state=rng) * (rng.random(tests) < share),
        rng.uniform(0.01, 0.03, tests),
    )
    result = misspec.correct(
        pd.DataFrame({"beta": rng.normal(effect, se), "se": se, "truth": effect}), 5e-8, progress=False
    )
    truth, beta, se = (result.table[column].to_numpy() for column in ("truth", "beta", "se"))
    nodes = beta[:, None] + se[:, None] * np.linspace(-10, 10, 401)
    mass = share * law.pdf(nodes) * stats.norm.pdf(beta[:, None], nodes, se[:, None]) * se[:, None] * 0.05
    best = (mass * nodes).sum(axis=1) / (mass.sum(axis=1) + (1 - share) * stats.norm.pdf(beta, 0, se))
    errors = {"naive rmse": beta, "rmse": result.table["bayes_mean"], "true prior's rmse": best}
    covered = result.posterior(np.arange(len(truth))).hpd(0.95).contain(truth)
    return {
        "scan": name,
        "hits": len(truth),
        **{k: np.sqrt(np.mean((v - truth) ** 2)) for k, v in errors.items()},
        "coverage": covered.mean(),
    }
