"""Simulated tables of tests, on which `correct` is scored against the true effects."""

from collections import namedtuple

import numpy as np
import pandas as pd

import misspec

Kind = namedtuple("Kind", "effects tests alpha hits_alone tables se", defaults=[lambda rng, n: np.ones(n)])
"""`effects` draws them, given the standard errors. `tables` hold some hundreds of significant rows."""


def normal(mean, sd, share=1):
    return lambda rng, se: rng.normal(mean, sd, len(se)) * (rng.random(len(se)) < share)


def heavy(rng, se):
    return 1.2 * rng.standard_t(3, len(se)) * (rng.random(len(se)) < 0.02)


TUNED = {
    "40 tests, N(0, 0.7)": Kind(normal(0, 0.7), 40, 0.05, False, 150),
    "12 tests, N(0, 1)": Kind(normal(0, 1), 12, 0.05, False, 250),
    "40 tests, all null": Kind(normal(0, 0), 40, 0.05, False, 150),
    "200 tests, N(-1, 1)": Kind(normal(-1, 1), 200, 0.05, False, 25),
    "240 hits of a polygenic scan": Kind(normal(0, 1.8, 0.1), 300_000, 5e-8, True, 8),
    "30 such hits": Kind(normal(0, 2, 0.1), 20_000, 5e-8, True, 30),
    "140 hits with heavy tails": Kind(heavy, 300_000, 5e-8, True, 10),
}


def spread_ses(rng, n):
    return np.exp(rng.normal(-3, 0.7, n))


def trials(rng, se):
    return (
        se
        * rng.normal(size=len(se))
        * rng.choice([0.61, 1.42, 2.16, 5.64], len(se), p=[0.32, 0.31, 0.3, 0.07])
    )


# The prior was not tuned to these.
UNTUNED = {
    "80 tests, a fifth with exponential gains": Kind(
        lambda rng, se: rng.exponential(2, len(se)) * (rng.random(len(se)) < 0.2), 80, 0.05, False, 80
    ),
    "25 tests, uniform from -1 to 3": Kind(lambda rng, se: rng.uniform(-1, 3, len(se)), 25, 0.05, False, 120),
    "1,500 tests, Laplace, with unequal SEs": Kind(
        lambda rng, se: rng.laplace(0, 0.03, len(se)), 1500, 0.01, False, 8, spread_ses
    ),
    "the 60 significant trials of a literature": Kind(trials, 200, 0.05, True, 20, spread_ses),
    "100 hits of Laplace effects, with unequal SEs": Kind(
        lambda rng, se: rng.laplace(0, 0.04, len(se)) * (rng.random(len(se)) < 0.05),
        40_000,
        1e-6,
        True,
        10,
        spread_ses,
    ),
}


def simulate(kind, rng):
    se = kind.se(rng, kind.tests)
    truth = kind.effects(rng, se)
    table = pd.DataFrame({"beta": rng.normal(truth, se), "se": se, "truth": truth})
    return table[misspec.Significance(kind.alpha).passes(table["beta"] / se)] if kind.hits_alone else table


def covered(correction):
    return correction.sets.contain(correction.table["truth"].to_numpy())


def score(kind, tables=None, seed=1):
    """Errors are in SEs, and a bias is away from zero."""
    rng, parts = np.random.default_rng(seed), []
    for _ in range(tables or kind.tables):
        if len(table := simulate(kind, rng)):
            found = misspec.correct(table, kind.alpha, progress=False)
            parts.append(found.table.assign(covered=covered(found)))
    hits = pd.concat(parts)
    naive, errors = ((hits[name] - hits["truth"]) / hits["se"] for name in ("beta", "bayes_mean"))
    return {
        "hits": len(hits),
        "naive rmse": np.sqrt(np.mean(naive**2)),
        "naive coverage": np.mean(naive.abs() < 1.96),
        "rmse": np.sqrt(np.mean(errors**2)),
        "bias": np.mean(errors * np.sign(hits["beta"])),
        "coverage": hits["covered"].mean(),
    }


def experiments(rng, count=40, variants=3, sd=0.04):
    """Conversions and visitors, with a row for each arm."""
    visitors, rate = rng.integers(4000, 40_000, (count, 1)), rng.uniform(0.02, 0.1, (count, 1))
    truth = np.column_stack([np.zeros(count), rng.normal(0, sd, (count, variants))])
    columns = {
        "experiment": np.arange(count)[:, None],
        "variant": np.array(["control", *"BCDEFG"[:variants]]),
        "visitors": visitors,
        "conversions": rng.binomial(visitors, rate * np.exp(truth)),
        "truth": truth,
    }
    return pd.DataFrame({name: np.broadcast_to(own, truth.shape).ravel() for name, own in columns.items()})


def score_totals(tables, seed=1, **design):
    """The error of the winners' total, in the SDs of its naive estimate."""
    rng, rows = np.random.default_rng(seed), []
    for _ in range(tables):
        found = misspec.correct(experiments(rng, **design), progress=False)
        best = found.all_rows.sort_values("naive_estimate").drop_duplicates("experiment", keep="last")
        truth = best["truth"][best["naive_estimate"] > found.test.critical * best["naive_se"]].sum()
        if total := found.total:
            sd = (total.naive_upper - total.naive) / 1.96
            rows.append(
                {
                    "naive bias": (total.naive - truth) / sd,
                    "naive coverage": total.naive_lower < truth < total.naive_upper,
                    "bias": (total.mean - truth) / sd,
                    "coverage": total.lower < truth < total.upper,
                }
            )
    return pd.DataFrame(rows).mean().to_dict() | {"tables": len(rows)}
