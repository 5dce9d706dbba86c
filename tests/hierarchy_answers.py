"""Hierarchical cases beside answers that share no code with the sampler: grids, or a long run of nutpie."""

from collections import namedtuple
from functools import partial

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

import hierarchies as h
import misspec
from hard_posteriors import Exact, eight_schools, errors, grid_mass, normal, on_nodes
from rough_posteriors import ROUGH

Case = namedtuple("Case", "make exact also", defaults=[{}])
"""`also` has the shapes of variables that are checked although the generator gives them no true value."""

LOG_TAU_PRIORS = {
    "half-normal": lambda t: t + normal(np.exp(t), 0, 0.5),
    "half-Cauchy": lambda t: t - np.log1p((np.exp(t) / 0.5) ** 2),
    "uniform": lambda t: t,
    "flat": lambda t: t,
    "inverse-gamma": lambda t: -0.002 * t - 0.001 * np.exp(-2 * t),
    "precision": lambda t: -0.002 * t - 0.001 * np.exp(-2 * t),
}


def normal_mixture(mass, means, sds):
    mean = np.sum(mass * means)
    sd = np.sqrt(np.sum(mass * (sds**2 + (means - mean) ** 2)))
    return Exact(mean, sd, lambda x: np.sum(mass * special.ndtr((x - means) / sds)))


def exact_meta(y, se, prior="half-normal"):
    edges = np.linspace(-14, np.log(5) if prior == "uniform" else 12, 4001)
    log_tau = (edges[1:] + edges[:-1]) / 2
    variances = np.exp(2 * log_tau)[:, None] + se**2
    precision = (1 / variances).sum(axis=1) + 1 / 4
    mu = (y / variances).sum(axis=1) / precision
    fit = (np.log(variances) + y**2 / variances).sum(axis=1) + np.log(precision) - mu**2 * precision
    mass = special.softmax(LOG_TAU_PRIORS[prior](log_tau) - fit / 2)
    found = {"mu": normal_mixture(mass, mu, precision**-0.5), "tau": on_nodes(np.exp(log_tau), mass)}
    for i, pull in enumerate((se**2 / variances).T):
        sds = np.sqrt(se[i] ** 2 * (1 - pull) + pull**2 / precision)
        found[f"theta[{i}]"] = normal_mixture(mass, y[i] + pull * (mu - y[i]), sds)
    return found


def exact_by_group(log_prior, log_likelihoods, law, ranges):
    """For a mean and a scale, with each group's effect summed over quantiles of its standard law."""
    z = law.ppf(special.ndtr(np.linspace(-5.5, 5.5, 161)))
    weights = special.softmax(-(np.linspace(-5.5, 5.5, 161) ** 2) / 2)

    def log_density(mu, log_tau):
        theta = mu[..., None] + np.exp(log_tau)[..., None] * z
        return log_prior(mu, log_tau) + sum(np.log(np.exp(own(theta)) @ weights) for own in log_likelihoods)

    (mu, log_tau), margins, _ = grid_mass(log_density, ranges, 90)
    return {"mu": on_nodes(mu, margins[0]), "tau": on_nodes(np.exp(log_tau), margins[1])}


def exact_basket(y):
    def log_prior(mu, log_tau):
        return normal(mu, -1.7, 2) + log_tau + normal(np.exp(log_tau), 0, 1)

    arms = [lambda theta, k=k: k * theta - 20 * np.logaddexp(0, theta) for k in y]
    return exact_by_group(log_prior, arms, stats.norm, [(-12, 5), (-8, 2)])


def t_effects(centred, studies=12):
    def factory(y, se):
        with pm.Model() as model:
            mu, tau = pm.Normal("mu", 0, 2), pm.HalfNormal("tau", 0.5)
            if centred:
                theta = pm.StudentT("theta", nu=4, mu=mu, sigma=tau, shape=studies)
            else:
                theta = mu + tau * pm.StudentT("z", nu=4, shape=studies)
            pm.Normal("obs", theta, se, observed=y)
        return model

    return h.Hierarchy(h.meta_analysis(studies, centred).generate, factory)


def exact_t_effects(y, se):
    def log_prior(mu, log_tau):
        return normal(mu, 0, 2) + LOG_TAU_PRIORS["half-normal"](log_tau)

    studies = [partial(normal, mean=mean, sd=sd) for mean, sd in zip(y, se, strict=True)]
    return exact_by_group(log_prior, studies, stats.t(4), [(-1, 2), (-10, 1)])


def exact_linear(y, design, fixed_sd, groups, size):
    """Fixed effects in the first columns, and `groups` {scale: columns}, are integrated out exactly."""
    cross, projected = design.T @ design, design.T @ y

    def solved(*logs):
        *log_sds, log_sigma = (own.ravel() for own in np.broadcast_arrays(*logs))
        prior = np.full((len(log_sigma), design.shape[1]), fixed_sd**-2.0)
        for columns, log_sd in zip(groups.values(), log_sds, strict=True):
            prior[:, columns] = np.exp(-2 * log_sd)[:, None]
        noise = np.exp(-2 * log_sigma)
        precision = cross * noise[:, None, None] + prior[:, :, None] * np.eye(len(cross))
        right = np.stack(np.broadcast_arrays(projected * noise[:, None], *np.eye(len(cross))[:2]), axis=2)
        solution = np.linalg.solve(precision, right)
        log_det = np.linalg.slogdet(precision)[1] - np.log(prior).sum(axis=1) + 2 * len(y) * log_sigma
        fit = noise * (y @ y - solution[:, :, 0] @ projected)
        priors = (
            sum(t + normal(np.exp(t), 0, 1) for t in log_sds) + log_sigma + normal(np.exp(log_sigma), 0, 2)
        )
        return priors - (log_det + fit) / 2, solution

    def log_density(*logs):
        return solved(*logs)[0].reshape(np.broadcast_shapes(*map(np.shape, logs)))

    # Each scale's grid is even in its root, which follows both a heap at zero and a narrow peak.
    def in_roots(*roots):
        return log_density(*(2 * np.log(own) for own in roots)) - sum(map(np.log, roots))

    axes, margins, mass = grid_mass(in_roots, [(0, 2.2)] * len(groups) + [(0.6, 1.5)], size)
    solution = solved(*(2 * np.log(own) for own in np.ix_(*axes)))[1]
    found = {
        name: smooth_law(axis, margin) for name, axis, margin in zip(groups, axes, margins, strict=False)
    }
    fixed = [normal_mixture(mass.ravel(), solution[:, i, 0], solution[:, i, i + 1] ** 0.5) for i in range(2)]
    return found, fixed


def smooth_law(roots, mass):
    """The law of root², from a coarse grid of a smooth density."""
    from scipy.interpolate import CubicSpline

    half = (roots[1] - roots[0]) / 2
    fine = np.linspace(roots[0] - half, roots[-1] + half, 2001)[1::2]
    weights = np.maximum(CubicSpline(roots, mass)(fine), 0)
    return on_nodes(fine**2, weights / weights.sum())


def exact_mixed(y, x, groups=40):
    group = np.repeat(np.arange(groups), len(y) // groups)
    design = np.column_stack([np.ones(len(y)), group % 2, np.eye(groups)[group]])
    found, (_, effect) = exact_linear(y, design, 2.5, {"tau": slice(2, None)}, 40)
    return found | {"effect": effect}


def exact_slopes(y):
    members, x = np.repeat(np.eye(20), 6, axis=0), np.tile(np.linspace(-1, 2, 6), 20)
    design = np.column_stack([np.ones(120), x, members, members * x[:, None]])
    found, (_, slope) = exact_linear(y, design, 5, {"sds[0]": slice(2, 22), "sds[1]": slice(22, None)}, 20)
    return found | {"slope": slope}


def exact_crossed(y):
    rater, item = np.indices((5, 8)).reshape(2, -1)
    design = np.column_stack([np.ones(40), np.eye(5)[rater], np.eye(8)[item]])
    found, (level, _) = exact_linear(y, design, 5, {"rater_sd": slice(1, 6), "item_sd": slice(6, None)}, 26)
    return found | {"a": level}


def exact_unequal_clusters(y, cluster):
    """Given tau, each arm's mean is a separate integral, over sums on nodes near each cluster's own peak."""
    mu, root = np.linspace(-4, 5, 451), np.linspace(0, 2.1, 161)[1::2]
    precision, z = root[:, None, None] ** -4, np.linspace(-8, 8, 49)
    arms = np.zeros((2, len(root), len(mu)))
    for i, (count, size) in enumerate(zip(np.bincount(cluster, y), np.bincount(cluster), strict=True)):
        total = precision + count + 0.5
        u = (precision * mu[:, None] + (count + 0.5) * np.log((count + 0.5) / size)) / total + z / total**0.5
        terms = count * u - size * np.exp(u) - precision * (u - mu[:, None]) ** 2 / 2
        arms[i % 2] += special.logsumexp(terms + np.log(precision / total) / 2, axis=2)
    tau = special.softmax(special.logsumexp(arms, axis=2).sum(axis=0) + np.log(root))
    control, treated = special.softmax(arms, axis=2)
    effect = tau @ [np.correlate(*pair, "full") for pair in zip(treated, control, strict=True)]
    return {"effect": on_nodes(np.linspace(-9, 9, 901), effect), "tau": smooth_law(root, tau)}


def on_log_grid(log_density, **ranges):
    axes, margins, _ = grid_mass(
        lambda *logs: log_density(*map(np.exp, logs)) + sum(logs), list(ranges.values()), 300
    )
    return {
        name: on_nodes(np.exp(axis), margin) for name, axis, margin in zip(ranges, axes, margins, strict=True)
    }


def exact_beta_binomial(y):
    def log_density(mean, size):
        a, b = mean * size, (1 - mean) * size
        return (
            sum(special.betaln(a + k, b + 30 - k) - special.betaln(a, b) for k in y)
            + np.log(size)
            - size / 10
        )

    return on_log_grid(log_density, mean=(-4, 0), size=(-2, 6))


def exact_gamma_poisson(y):
    def log_density(alpha, beta):
        return sum(stats.nbinom.logpmf(k, alpha, beta / (beta + 4)) for k in y) - alpha / 5 - beta / 2

    return on_log_grid(log_density, alpha=(-3, 5), beta=(-4, 5))


def long_run(make, names, reference=None, draws=5000):
    """nutpie, as a user would run it, on the non-centred form or on a `reference` factory."""
    compiled = []

    def exact(**data):
        import nutpie
        import pytensor

        if not compiled:
            shared = {name: pytensor.shared(value, name) for name, value in data.items()}
            compiled.append(nutpie.compile_pymc_model((reference or make(centred=False).factory)(**shared)))
        options = {"draws": draws, "chains": 4, "cores": 1, "target_accept": 0.9, "progress_bar": False}
        used = {variable.name: data[variable.name] for variable in compiled[0].shared_var_keys}
        trace = nutpie.sample(compiled[0].with_data(**used), seed=1, **options).posterior
        found = {}
        for name in names:
            assert az.rhat(trace[name]).max() < 1.02, "the reference's own chains disagree"
            columns = np.sort(trace[name].to_numpy().reshape(4 * draws, -1), axis=0).T
            labels = [name] if len(columns) == 1 else [f"{name}[{i}]" for i in range(len(columns))]
            found |= {
                label: on_nodes(own, np.full(len(own), 1 / len(own)))
                for label, own in zip(labels, columns, strict=True)
            }
        return found

    return Case(make, exact)


def without_latent_rows(seen, y, noise):
    """The true covariate is integrated out by hand. It is `seen` with some noise, or else is NaN."""
    is_seen = ~pt.isnan(seen)
    with pm.Model() as model:
        mean, sd = pm.Normal("mean", 0, 3), pm.HalfNormal("sd", 2)
        a, slope, sigma = pm.Normal("a", 0, 3), pm.Normal("slope", 0, 3), pm.HalfNormal("sigma", 2)
        apart, trust = pt.switch(is_seen, seen, 0) - mean, is_seen * sd**2 / (sd**2 + noise**2)
        pm.Potential("x", is_seen * pm.logp(pm.Normal.dist(0, pt.sqrt(sd**2 + noise**2)), apart))
        spread = pt.sqrt(sigma**2 + (slope * sd) ** 2 * (1 - trust))
        pm.Potential("obs", pm.logp(pm.Normal.dist(a + slope * (mean + trust * apart), spread), y))
    return model


def bambi_case():
    by_hand = long_run(partial(h.mixed, "logistic", 30, 20), ["effect", "tau"]).exact

    def exact(frame):
        found = by_hand(y=frame["y"].to_numpy(copy=True), x=frame["x"].to_numpy(copy=True))
        return {"arm": found["effect"], "1|group_sigma": found["tau"]}

    return Case(h.through_bambi, exact)


def of_groups(make, tau, **sizes):
    """Where the groups differ much, the centred form is the better reference."""
    make = partial(make, tau=tau, **sizes)
    return long_run(make, ["effect", "tau"], make(centred=tau > 1).factory)


def of_rough(name):
    case = ROUGH[name]
    return Case(lambda centred: case, case.exact)


def meta_case(studies, tau, prior="half-normal"):
    make = partial(h.meta_analysis, studies, tau=tau, prior=prior)
    return Case(make, partial(exact_meta, prior=prior), {"theta": studies})


ONE_SCALE = {
    **{
        f"meta {k}, tau {tau}": meta_case(k, tau)
        for k, tau in ((3, 0), (5, 0.2), (5, 2), (20, 0.2), (100, 0))
    },
    "eight schools": Case(eight_schools, eight_schools(True).exact),
    **{f"meta 5, {prior}": meta_case(5, 0.2, prior) for prior in list(LOG_TAU_PRIORS)[1:]},
    "meta 20, tau 3, uniform": meta_case(20, 3, "uniform"),
    "t effects": Case(t_effects, exact_t_effects),
    "basket": Case(h.basket, exact_basket),
    "basket, no response": Case(partial(h.basket, rates=(0, 0, 0, 0.1, 0.5)), exact_basket),
    "linear 40": Case(partial(h.mixed, "linear", 40, 8), exact_mixed),
    "linear 40, tau 0": Case(partial(h.mixed, "linear", 40, 8, tau=0), exact_mixed),
    **{
        f"unequal, wide priors, tau {tau}": Case(partial(h.unequal_clusters, tau=tau), exact_unequal_clusters)
        for tau in (0, 0.5, 1.5)
    },
    "beta-binomial": Case(lambda centred: h.beta_binomial(), exact_beta_binomial),
    "gamma-Poisson": Case(lambda centred: h.gamma_poisson(), exact_gamma_poisson),
}
LOGISTIC, POISSON = partial(h.mixed, "logistic"), partial(h.mixed, "Poisson")
ONE_SCALE_BY_LONG_RUNS = {
    "logistic 30": of_groups(LOGISTIC, 0.5, groups=30, each=20),
    "logistic 30, tau 2.5": of_groups(LOGISTIC, 2.5, groups=30, each=20),
    "logistic 80, tau 0": of_groups(LOGISTIC, 0, groups=80, each=5),
    "logistic 500": of_groups(LOGISTIC, 1, groups=500, each=3),
    "logistic 30 through Bambi": bambi_case(),
    "Poisson 30, tau 2": of_groups(POISSON, 2, groups=30, each=4),
    "Poisson 80, tau 0": of_groups(POISSON, 0, groups=80, each=4),
    "Poisson 500": of_groups(POISSON, 0.5, groups=500, each=2),
    "Poisson, an effect for each row": of_groups(POISSON, 0.5, groups=100, each=1),
    "Weibull 30, tau 1.5": of_groups(h.frailty, 1.5, centres=30, each=4),
    "Weibull 80": of_groups(h.frailty, 0.4, centres=80, each=5),
    "Weibull 500, tau 0": of_groups(h.frailty, 0, centres=500, each=2),
}
OTHERS = {
    "slopes": Case(h.varying_slopes, exact_slopes),
    "crossed": Case(h.crossed, exact_crossed),
    "correlated slopes": long_run(partial(h.varying_slopes, correlated=True), ["slope", "sds"]),
    "measurement error": long_run(
        h.measurement_error, ["slope", "sigma"], partial(without_latent_rows, noise=0.5)
    ),
    "gaps": long_run(lambda centred: h.gaps(), ["slope", "sigma"], lambda x, y: without_latent_rows(x, y, 0)),
    **{name: of_rough(name) for name in ROUGH if name.startswith("EXNEX")},
}
CASES = ONE_SCALE | ONE_SCALE_BY_LONG_RUNS | OTHERS


def run_case(name, datasets, centred, seed=1):
    case = CASES[name]
    model = case.make(centred=centred)

    def generate(rng):
        data, truths = model.generate(rng)
        return data, truths | {name: np.full(size, np.nan) for name, size in case.also.items()}

    result = misspec.Study(generate, {name: model.factory}).run(datasets, seed, workers=1, progress=False)
    found, fits = errors(result, case.exact), result.fits
    is_ok = fits["status"] == "ok"
    return {
        "case": name,
        "fits": datasets,
        "ok": int(is_ok.sum()),
        "fast": int((fits["sampler"] == "hierarchical").sum()),
        "wrong": len(set(found["replicate"][found["wrong"]]) & set(fits["replicate"][is_ok])),
        "worst error": round(found["error"].max(), 3),
        "least held": round(found["held"].min(), 4),
        "most held": round(found["held"].max(), 4),
    }
