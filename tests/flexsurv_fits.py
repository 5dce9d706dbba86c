"""flexsurv's fits of the reference data, and the distance of ours from them in posterior SDs."""

import numpy as np
import pandas as pd
from scipy import special, stats

import misspec

COLUMNS = {
    "lung": {"time": "time", "event": "status"},
    "bc": {"time": "recyrs", "event": "censrec"},
    "veteran": {"time": "time", "event": "status"},
    "channing": {"time": "age", "event": "death", "entry": "ageentry"},
    "bcdeter": {"time": "lower", "upper": "upper"},
}
ANALYSES = [
    *((name, "none") for name in COLUMNS),
    ("lung", "age+sex"),
    ("bc", "group"),
    ("veteran", "karno+celltype"),
]
OUR_NAMES = {"exp": "exponential", "lnorm": "lognormal", "llogis": "loglogistic"}


def options(dataset, covariates):
    reference = {"celltype": "squamous"} if "celltype" in covariates else None
    return COLUMNS[dataset] | {
        "covariates": None if covariates == "none" else covariates,
        "reference": reference,
    }


def their_name(coefficient):
    return coefficient.replace("[", "").replace("]", "")


def their_fits(read, dataset, covariates):
    table = read("survival/flexsurv_fits.csv").query("dataset == @dataset and covariates == @covariates")
    return {OUR_NAMES.get(name, name): rows for name, rows in table.groupby("family") if "spline" not in name}


def gaps(read, dataset, covariates):
    fit = misspec.fit(
        read(f"survival/{dataset}.csv"), by=False, progress=False, **options(dataset, covariates)
    )
    coefficients, found = (
        [their_name(name) for name in (fit.data.covariates.names if fit.data.covariates else ())],
        [],
    )
    for family, rows in their_fits(read, dataset, covariates).items():
        for row in rows.itertuples():
            if row.quantity == "mle" and row.at in coefficients:
                draws = fit.families[family].parts[""].draws["beta"][:, coefficients.index(row.at)]
            elif row.quantity in ("survival", "rmst", "median", "survival_given_816"):
                draws = fit.quantity(
                    family,
                    row.quantity.partition("_")[0],
                    float(row.at) if row.quantity != "median" else None,
                )
                draws = (
                    draws / fit.quantity(family, "survival", 816.0) if row.quantity.endswith("816") else draws
                )
            else:
                continue
            draws = pd.Series(draws.ravel())
            found.append(
                (
                    dataset,
                    covariates,
                    family,
                    row.quantity,
                    row.at,
                    abs(draws.median() - row.value) / draws.std(),
                )
            )
    return pd.DataFrame(found, columns=["dataset", "covariates", "family", "quantity", "at", "gap"])


def channing_gengamma(read, chains=200, steps=700):
    """Our gaps from flexsurv beside those of the same posterior written in SciPy and sampled by differential
    evolution.
    """
    fit = misspec.fit(read("survival/channing.csv"), family="gengamma", progress=False, **COLUMNS["channing"])
    data, rows = fit.data, their_fits(read, "channing", "none")["gengamma"]
    deaths = np.log(data.time[data.event > 0])
    ages, place = np.unique(np.r_[data.time[data.event == 0], data.entry], return_inverse=True)
    counts = np.bincount(place, np.r_[np.ones(int((data.event == 0).sum())), -np.ones(len(data))])

    def survival(times, mu, log_sigma, q):
        x = np.exp(q * (np.log(times) - mu) / np.exp(log_sigma)) / q**2
        return np.where(q > 0, upper := special.gammaincc(q**-2, x), 1 - upper)

    @np.errstate(all="ignore")
    def log_density(points):
        mu, log_sigma, q = points.T[:, :, None]
        qw, a = q * (deaths - mu) / np.exp(log_sigma), q**-2
        dying = np.log(abs(q)) + a * np.log(a) - special.gammaln(a) - log_sigma + a * (qw - np.exp(qw))
        prior = stats.norm.logpdf(
            points, [np.log(data.time.sum() / len(deaths)), np.log(deaths.std()), 0], [3, 1.5, 2]
        )
        return dying.sum(axis=1) + np.log(survival(ages, mu, log_sigma, q)) @ counts + prior.sum(axis=1)

    rng, mle = np.random.default_rng(0), rows[rows["quantity"] == "mle"]["value"].to_numpy()
    points = np.array([mle[0], np.log(mle[1]), mle[2]]) + rng.normal(0, [0.003, 0.03, 0.03], (chains, 3))
    current, kept = log_density(points), []
    for _ in range(steps):
        proposal = points + rng.uniform(0.2, 1, (chains, 1)) * (
            rng.permutation(points) - rng.permutation(points)
        )
        moves = (proposed := log_density(proposal)) - current > -rng.exponential(size=chains)
        points, current = np.where(moves[:, None], proposal, points), np.where(moves, proposed, current)
        kept.append(points)
    rows, draws = (
        rows[rows["quantity"] == "survival_given_816"],
        np.concatenate(kept[steps // 3 :: 5]).T[:, :, None],
    )
    times = np.r_[816, rows["at"].astype(float)]
    curves = {"ours": fit.quantity("gengamma", "survival", times)[:, 0], "exact": survival(times, *draws)}
    given = {name: values[:, 1:] / values[:, :1] for name, values in curves.items()}
    return pd.DataFrame(
        {
            name: (np.median(v, axis=0) - rows["value"].to_numpy()) / v.std(axis=0)
            for name, v in given.items()
        },
        times[1:],
    )
