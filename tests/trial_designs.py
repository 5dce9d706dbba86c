"""Three published designs, each written as a user would, beside its published operating characteristics."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import logit

import misspec
from misspec import Rule


def four_looks():
    """From gsbDesign. Each look adds 10 controls and 20 treated, with a known SD of 7."""

    def generate(rng, delta):
        treated = np.arange(120) % 3 > 0
        return {"treated": treated, "y": rng.normal(delta * treated, 7)}, {"delta": delta}

    def model(treated, y):
        with pm.Model() as found:
            pm.Normal("obs", pm.Flat("control") + pm.Normal("delta", 3, 34.3**0.5) * treated, 7, observed=y)
        return found

    success = {"delta": [Rule(above=0, probability=0.8), Rule(above=7, probability=0.5)]}
    design = misspec.sequential(model, [30, 60, 90, 120], success, {"delta": Rule(below=2, probability=0.8)})
    return misspec.Study(generate, {"four looks": design}, {"delta": [0, 2, 7]})


FOUR_LOOKS = {
    "decision_rate": [0.0020, 0.0170, 0.6372],
    "futility_rate": [0.8035, 0.3349, 0.0024],
    "sample_size": [68.1, 97.6, 75.4],
}
SUCCESS_BY_LOOK = [0.3764, 0.1384, 0.0745, 0.0479]


def borrowed_controls():
    """From RBesT. 24 treated and 6 controls, with a prior for the controls from old trials."""

    def generate(rng, control, gain):
        return {"responders": rng.binomial([6, 24], [control, control + gain])}, {"gain": gain}

    def model(responders, vague=0.0):
        weights = np.array([0.6167463 * (1 - vague), 0.3832537 * (1 - vague), vague])
        old = pm.Beta.dist([19.1916, 3.5279, 1], [57.7779, 9.3736, 1])
        with pm.Model() as found:
            rates = pt.stack([pm.Mixture("p_control", weights, old), pm.Beta("p_treated", 0.5, 1)])
            pm.Deterministic("gain", rates[1] - rates[0])
            pm.Binomial("obs", [6, 24], rates, observed=responders)
        return found

    methods = {"informative": model, "robust": lambda responders: model(responders, 0.2)}
    truths = [(0.25, 0), (0.5, 0), (0.25858, 0.298), (0.25858, 0.368)]
    scenarios = [{"control": control, "gain": gain} for control, gain in truths]
    return misspec.Study(generate, methods, scenarios, decisions={"gain": Rule(above=0, probability=0.95)})


BORROWED = {"informative": [0.020, 0.388, 0.8, np.nan], "robust": [0.018, 0.190, np.nan, 0.8]}


def exnex_basket():
    """From Neuenschwander et al. (2016). Each arm is in one of two exchangeable groups, or stands alone."""
    sizes = np.array([20, 20, 10, 10])

    def generate(rng, rates):
        return {"responders": rng.binomial(sizes, rates)}, {"p": rates}

    def model(responders):
        with pm.Model() as found:
            means = pt.concatenate([pm.Normal("mu", logit([0.1, 0.3]), [3.18, 1.94]), [logit(0.2)]])
            sds = pt.concatenate([pm.HalfNormal("tau", 1, shape=2), [2.5]])
            theta = pm.NormalMixture("theta", [0.25, 0.25, 0.5], mu=means, sigma=sds, shape=4)
            pm.Binomial("obs", sizes, pm.Deterministic("p", pm.math.sigmoid(theta)), observed=responders)
        return found

    go = {
        f"p[{i}]": Rule(above=0.1, probability=p, mean_above=0.2) for i, p in enumerate([0.9, 0.9, 0.8, 0.8])
    }
    rates = [(0.1, 0.1, 0.1, 0.1), (0.1, 0.1, 0.3, 0.3), (0.1, 0.1, 0.1, 0.5)]
    return misspec.Study(generate, {"EXNEX": model}, {"rates": rates}, decisions=go)


GO = np.array([[4.7, 4.8, 7.9, 8.0], [9.6, 9.6, 67.8, 68.3], [6.9, 6.9, 15.0, 94.8]]).ravel() / 100


def beside_published(name, replicates, **options):
    """Rows of `performance`, each with its `published` value and the `slack` in that."""
    result = globals()[name]().run(replicates, seed=1, progress=False, **options)
    table = result.performance("decision_rate")
    if name == "exnex_basket":
        return result, table.assign(published=GO, slack=0.005)
    if name == "borrowed_controls":
        table = table.sort_values("method", kind="stable").assign(published=np.ravel([*BORROWED.values()]))
        return result, table.dropna(subset="published").assign(slack=0.002)
    table = result.performance(list(FOUR_LOOKS)).sort_values("measure", kind="stable")
    slack = np.where(table["measure"] == "sample_size", 0.5, 0.005)
    return result, table.assign(published=np.ravel([*FOUR_LOOKS.values()]), slack=slack)


def clustered_counts(rng, clusters=40, each=10):
    cluster = np.repeat(np.arange(clusters), each)
    arm, frailty = cluster % 2, rng.gamma(4, 1 / 4, clusters)
    data = {"y": rng.poisson(2 * np.exp(0.3 * arm) * frailty[cluster]), "arm": arm}
    return data | {"clinic": np.char.add("c", cluster.astype(str))}, {"effect": 0.3}


def poisson_regression(y, arm):
    with pm.Model() as found:
        pm.Poisson("obs", pm.math.exp(pm.Normal("a", 0, 5) + pm.Normal("effect", 0, 5) * arm), observed=y)
    return found
