"""Posteriors with steps, edges, a circle or discrete variables, beside exact answers."""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

from hard_posteriors import Case, Exact, frozen, normal, on_grid, on_nodes


def mixture_of(mass, law):
    """`law` is a frozen SciPy distribution with an element for each mass."""
    mean = mass @ law.mean()
    return Exact(mean, np.sqrt(mass @ (law.var() + (law.mean() - mean) ** 2)), lambda x: mass @ law.cdf(x))


def whole_numbers(values, mass):
    """No set of whole numbers holds exactly 95%, so these are judged by their mean alone."""
    mean = mass @ values
    return Exact(mean, np.sqrt(mass @ (values - mean) ** 2), None)


def change_point(late, is_discrete=False, years=40):
    """Yearly counts whose rate falls from 3 to `late` after year 14."""
    year = np.arange(years)

    def generate(rng):
        return {"y": rng.poisson(np.where(year < 14.5, 3, late))}, {"change": 15, "early": 3, "late": late}

    def factory(y):
        with pm.Model() as model:
            law = pm.DiscreteUniform if is_discrete else pm.Uniform
            change = law("change", int(is_discrete), years - 1)
            rate = pm.math.switch(year < change, pm.Exponential("early", 0.3), pm.Exponential("late", 0.3))
            pm.Poisson("obs", rate, observed=y)
        return model

    def exact(y):
        before = np.arange(1, years)
        shapes = 1 + np.cumsum(y)[:-1], 1 + y.sum() - np.cumsum(y)[:-1]
        rates = 0.3 + before, 0.3 + years - before
        mass = special.softmax(np.sum(special.gammaln(shapes) - np.log(rates) * shapes, axis=0))
        change = whole_numbers(before, mass) if is_discrete else mixture_of(mass, stats.uniform(before - 1))
        laws = (mixture_of(mass, stats.gamma(a, scale=1 / b)) for a, b in zip(shapes, rates, strict=True))
        return dict(zip(["change", "early", "late"], [change, *laws], strict=True))

    return Case(generate, factory, exact)


def threshold():
    """A treatment that works only above some level of a biomarker."""

    def generate(rng):
        x = np.sort(rng.normal(size=80))
        return {"x": x, "y": rng.normal(1 + 1.2 * (x > 0.3))}, {"cut": 0.3, "gain": 1.2}

    def factory(x, y):
        with pm.Model() as model:
            gain = pt.switch(x > pm.Normal("cut"), pm.Normal("gain", 0, 3), 0)
            pm.Normal("obs", pm.Normal("base", 0, 3) + gain, pm.HalfNormal("sigma", 2), observed=y)
        return model

    def exact(x, y):
        edges, sigma = np.r_[-9, x, 9], np.linspace(0.5, 2, 60)[:, None]
        designs = np.stack(np.broadcast_arrays(1.0, x > edges[:-1, None]), axis=2)
        precision = designs.mT @ designs / sigma[..., None, None] ** 2 + np.eye(2) / 9
        covariance, projected = np.linalg.inv(precision), y @ designs / sigma[..., None] ** 2
        means = np.matvec(covariance, projected)
        fit = y @ y / sigma**2 - np.vecdot(means, projected) + np.linalg.slogdet(precision)[1]
        priors = normal(sigma, 0, 2) + np.log(np.diff(special.ndtr(edges)))
        mass = special.softmax(priors - len(y) * np.log(sigma) - fit / 2)
        gains = stats.norm(means[..., 1].ravel(), covariance[..., 1, 1].ravel() ** 0.5)
        cuts = stats.truncnorm(edges[:-1], edges[1:])
        return {"cut": mixture_of(mass.sum(axis=0), cuts), "gain": mixture_of(mass.ravel(), gains)}

    return Case(generate, factory, exact)


def shifted_exponential(n=30):
    def factory(y):
        with pm.Model() as model:
            shift, rate = pm.Normal("shift", 0, 10), pm.Gamma("rate", 1, 1)
            pm.Potential("obs", pm.logp(pm.Exponential.dist(rate), y - shift))
        return model

    def exact(y):
        shift = y.min() - np.linspace(0, 7, 20_001)[:0:-1] ** 2
        exposure = 1 + y.sum() - n * shift
        mass = special.softmax(normal(shift, 0, 10) - (n + 1) * np.log(exposure) + np.log(np.gradient(shift)))
        return {
            "shift": on_nodes(shift, mass),
            "rate": mixture_of(mass, stats.gamma(n + 1, scale=1 / exposure)),
        }

    return Case(lambda rng: ({"y": 2 + rng.exponential(1, n)}, {"shift": 2, "rate": 1}), factory, exact)


def von_mises(direction, has_spread=False):
    def generate(rng):
        return {"y": rng.vonmises(direction, 2, 20)}, {"direction": direction}

    def factory(y):
        with pm.Model() as model:
            kappa = pm.Gamma("kappa", 2, 1) if has_spread else 2
            pm.VonMises("obs", pm.VonMises("direction", 0, 0.5), kappa, observed=y)
        return model

    def exact(y):
        def log_density(direction, kappa=2):
            fit = kappa * np.cos(y - direction[..., None]).sum(axis=-1) - 20 * np.log(special.i0(kappa))
            return fit + 0.5 * np.cos(direction) + np.log(kappa) - kappa

        spread = {"kappa": (0, 15)} if has_spread else {}
        return on_grid(log_density, 2000, direction=(-np.pi, np.pi), **spread)

    return Case(generate, factory, exact)


def far_from_zero(level, sd, has_spread=True):
    """Flat priors, and data such as timestamps."""

    def factory(y):
        with pm.Model() as model:
            pm.Normal("obs", pm.Flat("mu"), pm.HalfFlat("sigma") if has_spread else sd, observed=y)
        return model

    def exact(y):
        squares = np.sum((y - y.mean()) ** 2)
        law = (
            stats.t(18, y.mean(), np.sqrt(squares / 360))
            if has_spread
            else stats.norm(y.mean(), sd / 20**0.5)
        )
        return {"mu": frozen(law)}

    return Case(lambda rng: ({"y": rng.normal(level, sd, 20)}, {"mu": level}), factory, exact)


def many_levels(levels=60, rows=2000):
    """A Weibull with a hazard for each hospital. Given the shape, each one's posterior is a gamma."""
    hospital = np.arange(rows) % levels
    rates = np.linspace(0.3, 1, levels)

    def generate(rng):
        time = (rng.exponential(size=rows) / rates[hospital]) ** (1 / 1.3)
        return {"time": np.minimum(time, 2), "event": (time < 2) * 1.0}, {"shape": 1.3, "rate": rates}

    def factory(time, event):
        with pm.Model() as model:
            shape, rate = pm.LogNormal("shape"), pm.Gamma("rate", 1, 1, shape=levels)
            law = pm.Weibull.dist(shape, rate[hospital] ** (-1 / shape))
            pm.Censored("obs", law, upper=pt.switch(event, np.inf, time), observed=time)
        return model

    def exact(time, event):
        shape, counts = np.linspace(0.9, 1.8, 300), 1 + np.bincount(hospital, event)
        exposure = 1 + time ** shape[:, None] @ np.eye(levels)[hospital]
        fit = event.sum() * np.log(shape) + shape * (event @ np.log(time)) - np.log(exposure) @ counts
        mass = special.softmax(fit + normal(np.log(shape), 0, 1) - np.log(shape))
        laws = (stats.gamma(count, scale=1 / own) for count, own in zip(counts, exposure.T, strict=True))
        return {"shape": on_nodes(shape, mass)} | {
            f"rate[{i}]": mixture_of(mass, law) for i, law in enumerate(laws)
        }

    return Case(generate, factory, exact)


def responders(n=60):
    """Each patient has an indicator of whether the treatment works."""

    def generate(rng):
        works = rng.random(n) < 0.4
        return {"y": rng.normal(2.5 * works)}, {"share": 0.4, "gain": 2.5, "first": int(works[0])}

    def factory(y):
        with pm.Model() as model:
            works = pm.Bernoulli("works", pm.Beta("share", 2, 2), shape=n)
            pm.Deterministic("first", works[0])
            pm.Normal("obs", pm.Normal("gain", 2, 1) * works, 1, observed=y)
        return model

    def exact(y):
        share, gain = np.linspace(0, 1, 401)[1::2, None], np.linspace(-1, 6, 300)
        on = share * np.exp(normal(y[:, None, None], gain, 1))
        each = on + (1 - share) * np.exp(normal(y[:, None, None], 0, 1))
        mass = special.softmax(np.log(each).sum(axis=0) + np.log(share * (1 - share)) + normal(gain, 2, 1))
        first = np.sum(mass * on[0] / each[0])
        return {
            "share": on_nodes(share[:, 0], mass.sum(axis=1)),
            "gain": on_nodes(gain, mass.sum(axis=0)),
            "first": whole_numbers(np.arange(2), np.array([1 - first, first])),
        }

    return Case(generate, factory, exact)


def outlying_sites(sites=6):
    """An indicator for each site, which all its rows share. The sites' sizes change by replicate."""

    def generate(rng):
        site = rng.integers(sites, size=30)
        return {"site": site, "y": rng.normal(1 + 1.5 * (site == 0))}, {"mu": 1, "odd": np.eye(sites)[0]}

    def factory(site, y):
        with pm.Model() as model:
            odd = pm.Bernoulli("odd", 0.2, shape=sites)
            pm.Normal("obs", pm.Normal("mu", 0, 3) + 1.5 * odd[site], 1, observed=y)
        return model

    def exact(site, y):
        states = np.array(list(itertools.product([0, 1], repeat=sites)))
        rest, precision = y - 1.5 * states[:, site], len(y) + 1 / 9
        means = rest.sum(axis=1) / precision
        fit = (means**2 * precision - np.vecdot(rest, rest)) / 2
        mass = special.softmax(fit + np.log(0.25) * states.sum(axis=1))
        odd = {f"odd[{i}]": whole_numbers(own, mass) for i, own in enumerate(states.T)}
        return odd | {"mu": mixture_of(mass, stats.norm(means, np.full(len(means), precision**-0.5)))}

    return Case(generate, factory, exact)


def spike_and_slab(predictors=3):
    """Indicators that choose a regression's terms, and so all meet in every row."""
    slopes = np.r_[0.8, 0.3, np.zeros(predictors - 2)]

    def generate(rng):
        x = rng.normal(size=(40, predictors))
        return {"x": x, "y": rng.normal(x @ slopes)}, {"kept": slopes > 0, "slab": slopes}

    def factory(x, y):
        with pm.Model() as model:
            kept, slab = pm.Bernoulli("kept", 0.5, shape=predictors), pm.Normal("slab", shape=predictors)
            pm.Normal("obs", x @ (kept * slab), 1, observed=y)
        return model

    def exact(x, y):
        states = np.array(list(itertools.product([0, 1], repeat=predictors)))
        designs = x * states[:, None]
        covariance = np.linalg.inv(designs.mT @ designs + np.eye(predictors))
        means = np.matvec(covariance, y @ designs)
        mass = special.softmax((np.vecdot(means, y @ designs) + np.linalg.slogdet(covariance)[1]) / 2)
        found = {f"kept[{i}]": whole_numbers(own, mass) for i, own in enumerate(states.T)}
        for i in range(predictors):
            found[f"slab[{i}]"] = mixture_of(mass, stats.norm(means[:, i], covariance[:, i, i] ** 0.5))
        return found

    return Case(generate, factory, exact)


EXNEX_WEIGHTS = np.array([0.25, 0.25, 0.5])


def exnex(form, rates=(0.1, 0.1, 0.3, 0.3, 0.5)):
    """A basket trial in which each arm is in one of two exchangeable groups, or stands alone."""
    arms = len(rates)
    centres, widths = special.logit([0.1, 0.3]), np.array([3.18, 1.94])

    def generate(rng):
        return {"y": rng.binomial(20, rates)}, {"p": rates, "mu": centres, "tau": [0.5, 0.5]}

    def factory(y):
        with pm.Model() as model:
            means = pt.concatenate([pm.Normal("mu", centres, widths), [special.logit(0.2)]])
            sds = pt.concatenate([pm.HalfNormal("tau", 1, shape=2), [2.5]])
            if form == "mixture":
                theta = pm.NormalMixture("theta", EXNEX_WEIGHTS, mu=means, sigma=sds, shape=arms)
            else:
                group = pm.Categorical("group", EXNEX_WEIGHTS, shape=arms)
                if form == "indicators":
                    theta = pm.Normal("theta", means[group], sds[group])
                else:
                    theta = means[group] + sds[group] * pm.Normal("z", shape=arms)
            pm.Binomial("obs", 20, pm.Deterministic("p", pm.math.sigmoid(theta)), observed=y)
        return model

    def exact(y):
        """Given who is in which group, the groups are separate two-dimensional integrals."""
        theta, tau = np.linspace(-20, 12, 641), np.linspace(0, 4.5, 91)[1::2]
        likelihoods = stats.binom.pmf(y[:, None], 20, special.expit(theta))
        kernels = special.softmax(normal(theta, theta[:, None], tau[:, None, None]), axis=2)
        alone = likelihoods * special.softmax(normal(theta, special.logit(0.2), 2.5))
        in_group = np.moveaxis(kernels @ likelihoods.T, 2, 0)  # [arm, tau, mu]
        priors = [
            special.softmax(normal(theta, centre, width) + normal(tau[:, None], 0, 1))
            for centre, width in zip(centres, widths, strict=True)
        ]
        subsets = np.array(list(itertools.product([False, True], repeat=arms)))
        joint = np.array([[prior * in_group[own].prod(axis=0) for own in subsets] for prior in priors])
        evidence = joint.sum(axis=(2, 3))
        solo = EXNEX_WEIGHTS[2] * alone.sum(axis=1)
        rest = np.where(subsets[:, None] | subsets, 0.25, solo).prod(axis=2)
        pairs = rest * ~(subsets[:, None] & subsets).any(axis=2) * np.outer(*evidence)
        pairs /= pairs.sum()
        shares = np.array([pairs.sum(axis=1), pairs.sum(axis=0)])
        posteriors = joint * (shares / evidence)[..., None, None]
        found = {}
        for k, own in enumerate(posteriors.sum(axis=1)):
            found[f"mu[{k}]"] = on_nodes(theta, own.sum(axis=0))
            found[f"tau[{k}]"] = mixture_of(own.sum(axis=1), stats.uniform(tau - 0.05, 0.1))
        for arm in range(arms):
            grouped = posteriors[:, subsets[:, arm]].sum(axis=(0, 1))
            mass = np.einsum("tm,tmx->x", grouped / (in_group[arm] + 1e-300), kernels) * likelihoods[arm]
            mass += (1 - grouped.sum()) * alone[arm] / alone[arm].sum()
            found[f"p[{arm}]"] = on_nodes(special.expit(theta), mass)
        return found

    return Case(generate, factory, exact)


ROUGH = {
    "change point": change_point(1),
    "faint change point": change_point(2.2),
    "threshold": threshold(),
    "shifted exponential": shifted_exponential(),
    "shifted exponential of 3": shifted_exponential(3),
    "von Mises": von_mises(1),
    "von Mises at the cut": von_mises(3.05),
    "von Mises with its spread": von_mises(3.05, has_spread=True),
    "near 1e9": far_from_zero(1e9, 1),
    "near 1e9, wide": far_from_zero(1e9, 1e7),
    "near -3e10, known SD": far_from_zero(-3e10, 5, has_spread=False),
    "60 levels": many_levels(),
    "discrete change point": change_point(1, is_discrete=True),
    "responders": responders(),
    "outlying sites": outlying_sites(),
    "spike and slab": spike_and_slab(),
    **{f"EXNEX, {form}": exnex(form) for form in ("mixture", "indicators", "non-centred")},
    "EXNEX, no response": exnex("mixture", (0, 0, 0.1, 0.1, 0.1)),
}
