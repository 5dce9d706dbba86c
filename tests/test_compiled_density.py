"""The program that runs is the user's model: after every rewrite, and on every data set."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph import node_rewriter
from pytensor.graph.rewriting.basic import in2out
from scipy import stats

import hierarchies
import misspec
from examples import assert_same, run
from hard_posteriors import errors, on_grid
from misspec import Method
from misspec.inference.compiler.audit import agrees
from misspec.inference.compiler.backends import program
from misspec.inference.compiler.backends.rewrites import simplify, tune_for_xla
from misspec.inference.compiler.graph import ModelGraph
from misspec.inference.compiler.template import Template
from misspec.models.math.numeric import python_function

PRIORS = [
    lambda name, y: pm.Normal(name, 0, 2),
    lambda name, y: pm.Normal(name, y.mean(), 1 + y.std()),
    lambda name, y: pm.StudentT(name, nu=4, sigma=float(np.median(y))),
    lambda name, y: pm.Uniform(name, -1, 2 + y.max()),
    lambda name, y: pm.Laplace(name, 0, len(y)),
]
SCALES = [
    lambda name: pm.HalfNormal(name, 2),
    lambda name: pm.Gamma(name, 2, 1),
    lambda name: pm.math.exp(pm.Normal(name)),
    lambda name: pm.InverseGamma(name, 3, 2) ** 0.5,
    lambda name: 0.1 + pm.Beta(name, 2, 2),
]
PREDICTORS = [
    lambda a, s, d: a + d["x"] @ pm.Normal("b", shape=2),
    lambda a, s, d: a + pm.Normal("u", 0, s, shape=3)[d["group"]],
    lambda a, s, d: a * pm.Normal("r") ** (d["x"][:, 0] > pm.Normal("cut")),
    lambda a, s, d: a + pm.Normal("r") ** d["flag"],
    lambda a, s, d: a + np.where(d["group"] == 1, 0.5, 0) * s,
    lambda a, s, d: pm.math.switch(d["flag"], a, -a) + pm.math.log(s * d["y"]),
    lambda a, s, d: a + (d["y"] * d["flag"]) ** (s * d["flag"]),
]


def censored(law, d):
    pm.Censored("obs", law, lower=None, upper=pm.math.switch(d["flag"], d["y"], np.inf), observed=d["y"])


def masked(eta, s, d):
    pm.Exponential("seen", pm.math.exp(eta[d["flag"] < 1]), observed=d["y"][d["flag"] < 1])
    pm.Potential("unseen", -((d["y"] * pm.math.exp(eta)) ** s)[d["flag"] > 0])


def custom(eta, s, d):
    def logp(value, eta, s):
        return -((value - eta) ** 2) / s - np.where(d["flag"] == 1, 2.0, 0.5) * pt.log(s)

    pm.CustomDist("obs", eta, s, logp=logp, observed=d["y"])


LIKELIHOODS = [
    lambda eta, s, d: pm.Normal("obs", eta, s, observed=d["y"]),
    lambda eta, s, d: pm.Bernoulli("obs", logit_p=eta * s, observed=pm.Data("flags", d["flag"])),
    lambda eta, s, d: pm.Poisson("obs", s * pm.math.exp(eta / 4), observed=d["group"]),
    lambda eta, s, d: pm.Gamma("obs", s, eta + 3, observed=d["y"]),
    lambda eta, s, d: censored(pm.Weibull.dist(s, pm.math.exp(eta / 4)), d),
    lambda eta, s, d: censored(pm.LogNormal.dist(eta, s), d),
    lambda eta, s, d: pm.Potential("obs", (d["flag"] * eta - (d["y"] / s) ** s).sum()),
    masked,
    custom,
]


class RecordsDensity:
    """A sampler that keeps each data set's compiled density at some points."""

    def __init__(self):
        self.found = {}

    def sample(self, problem):
        points = np.array([problem.rng(row).normal(size=(40, problem.dimension)) for row in problem.rows])
        logp = problem.logp(points, problem.rows)
        self.found |= dict(zip(problem.ids.tolist(), zip(points, logp, strict=True), strict=True))
        yield misspec.samplers.Draws(problem, problem.rows, points)


def pymc_density(model, points):
    function = model.compile_logp(mode="FAST_COMPILE")
    shapes = {name: value.shape for name, value in model.initial_point().items()}
    ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes.values()])[:-1]

    def named(point):
        return {n: part.reshape(shapes[n]) for n, part in zip(shapes, np.split(point, ends), strict=True)}

    return np.array([function(named(point)) for point in points])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(2 * len(LIKELIHOODS)))
def test_random_models_compile_to_pymcs_own_density(seed):
    choices = np.random.default_rng(seed)
    prior, scale = (options[choices.integers(len(options))] for options in (PRIORS, SCALES))
    predictor, likelihood = PREDICTORS[seed % len(PREDICTORS)], LIKELIHOODS[seed % len(LIKELIHOODS)]
    is_ragged = seed % 4 == 3

    def factory(y, x, group, flag):
        data = {"y": y, "x": x, "group": group, "flag": flag}
        with pm.Model() as model:
            a, s = prior("a", y), scale("s")
            likelihood(predictor(a, s, data), s, data)
        return model

    def generate(rng):
        n = rng.integers(6, 12) if is_ragged else 8
        flag = (rng.random(n) < rng.choice([0, 0.5])).astype(int)
        data = {"y": rng.gamma(2, size=n), "x": rng.normal(size=(n, 2)), "group": rng.integers(3, size=n)}
        return data | {"flag": flag}, {"a": 0}

    sampler = RecordsDensity()
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        result = run(generate, Method(factory, sampler), 5, seed)
        assert not [note for note in result.notes if "disagreed" in note]
        for replicate in range(5):
            points, ours = sampler.found[replicate]
            theirs = pymc_density(factory(**result.data(replicate)), points[:8])
            usual = theirs > -500
            np.testing.assert_allclose(ours[:8][usual], theirs[usual], rtol=1e-6, atol=1e-6)
            assert not (ours[:8][~usual] > -499).any()


POINT = pt.vector("point", shape=(3,))
DATA = pt.vector("data", shape=(4,))
A, B, C = POINT
EXPRESSIONS = {
    "a power that is a comparison": A ** (DATA > B),
    "a power that is a product with zeros": A ** (B * (DATA > 0) * 0 + 2 * (DATA > 1)),
    "zero to a power that may be zero": abs(DATA) ** (pt.exp(B) * DATA**2),
    "a rounded power": A ** pt.floor(3 * B),
    "a power that is a sign": A ** pt.sign(B),
    "a positive base": pt.exp(A) ** DATA,
    "a fractional power": (abs(DATA) / pt.exp(A)) ** pt.exp(B),
    "the log of a product": pt.log(pt.exp(A) * DATA) + pt.log(DATA / pt.exp(B)),
    "a complement of a complement": pt.log1mexp(pt.switch(DATA > 0, pt.log1mexp(-pt.exp(A) * DATA), -1.0)),
    "a sum under a mask": (A * DATA[DATA > 0] + B).sum() + DATA[DATA > 0].shape[0],
    "a sum under an empty mask": pt.log(DATA[DATA > 9] * A).sum(),
    "a short product": (pt.stack([DATA, DATA**2, -DATA], axis=1) @ POINT[:, None]),
    "like branches": pt.switch(DATA > 0, -pt.softplus(A * DATA), -pt.softplus(C - DATA)),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_rewrites_keep_a_graphs_value(name):
    rewritten = program.detached(POINT, [DATA], [EXPRESSIONS[name]])
    tune_for_xla(rewritten)
    before = python_function([POINT, DATA], [EXPRESSIONS[name]])
    after = python_function(rewritten.inputs, rewritten.outputs)
    data = np.array([-1.0, 0.0, 0.5, 2.0])
    with np.errstate(all="ignore"):
        for point in np.random.default_rng(0).normal(size=(30, 3)):
            np.testing.assert_allclose(after(point, data)[0], before(point, data)[0], rtol=1e-9)


def test_a_fractional_power_is_still_made_cheap():
    rewritten = program.detached(POINT, [DATA], [EXPRESSIONS["a fractional power"]])
    assert "Pow" not in [str(node.op) for node in rewritten.apply_nodes]


def twenty_values(rng):
    return {"y": rng.normal(rng.normal(0, 3), 1, 20)}, {"mu": 0}


def one_model_with_set_data():
    with pm.Model() as model:
        pm.Normal("obs", pm.Normal("mu", 0, 10), 1, observed=pm.Data("y", np.zeros(20)))

    def factory(y):
        pm.set_data({"y": y}, model=model)
        return model

    return factory


def one_model_with_a_shared_closure():
    held = pytensor.shared(np.zeros(20))
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 10)
        pm.CustomDist("obs", mu, logp=lambda zero, mu: -((held + zero - mu) ** 2) / 2, observed=np.zeros(20))

    def factory(y):
        held.set_value(y)
        return model

    return factory


def one_buffer_for_every_model():
    buffer = np.zeros(20)

    def factory(y):
        buffer[:] = y
        with pm.Model() as model:
            mu = pm.Normal("mu", 0, 10)
            pm.CustomDist("obs", mu, logp=lambda zero, mu: -((buffer + zero - mu) ** 2) / 2, observed=0 * y)
        return model

    return factory


@pytest.mark.parametrize(
    "make", [one_model_with_set_data, one_model_with_a_shared_closure, one_buffer_for_every_model]
)
def test_a_model_that_is_refilled_gives_each_replicate_its_own_posterior(make):
    result = run(twenty_values, make(), 6)
    assert set(result.estimates["status"]) == {"ok"}
    exact = [result.data(replicate)["y"].sum() / 20.01 for replicate in range(6)]
    np.testing.assert_allclose(result.estimates["mean"], exact, atol=1e-3)


@pytest.mark.slow
def test_a_refilled_model_serves_chains_and_repairs_too():
    factory = one_model_with_set_data()
    result = run(
        twenty_values, {"nuts": Method(factory, "nuts"), "tempered": misspec.robust(factory, "tempered")}, 3
    )
    exact = [result.data(replicate)["y"].sum() / 20.01 for replicate in result.estimates["replicate"]]
    np.testing.assert_allclose(result.estimates["mean"], exact, atol=4 * 0.22 / np.sqrt(400))


def test_a_power_of_a_parameter_near_zero_keeps_its_negative_half():
    x = np.linspace(-1, 1, 12)

    def factory(y):
        with pm.Model() as model:
            pm.Normal("obs", pm.Normal("r") ** (x > pm.Normal("tau", 0.5, 0.001)), 1, observed=y)
        return model

    def exact(y):
        return on_grid(lambda r: -(r**2) / 2 - ((y[x > 0.5, None] - r) ** 2).sum(axis=0) / 2, r=(-6, 6))

    result = run(lambda rng: ({"y": rng.normal(x < 0.5)}, {"r": 0}), factory, 4)
    assert set(result.estimates["status"]) == {"ok"}
    assert not errors(result, exact)["wrong"].any()


def rarely_flagged(rng):
    flag = np.zeros(10, int)
    flag[0] = rng.bit_generator.seed_seq.spawn_key[0] in (70, 95)
    return {"y": rng.exponential(size=10), "flag": flag}, {"rate": 1}


def compares_in_its_logp(y, flag):
    def logp(t, rate):
        return pt.log(rate) - rate * t * (1 + 9 * (flag == 1))

    with pm.Model() as model:
        pm.CustomDist("obs", pm.Gamma("rate", 1, 1), logp=logp, observed=y)
    return model


def weighted_exponential(y, weights):
    with pm.Model() as model:
        pm.Exponential("obs", pm.Gamma("rate", 1, 1), observed=y * weights)
    return model


def asks_for_the_type(y, flag):
    return weighted_exponential(y, 1 + 9 * flag if isinstance(flag, np.ndarray) else 1)


def looks_up_a_table(y, flag):
    return weighted_exponential(y, 1 + {1: 9}.get(flag[0], 0) * (np.arange(10) == 0))


def swallows_an_error(y, flag):
    try:
        weights = 1 + 9 * np.array([int(own) for own in flag])
    except TypeError:
        weights = 1
    return weighted_exponential(y, weights)


@pytest.mark.parametrize(
    "factory", [compares_in_its_logp, asks_for_the_type, looks_up_a_table, swallows_an_error]
)
def test_a_term_that_only_a_late_data_set_has_is_not_dropped(factory):
    result = run(rarely_flagged, factory, 100)
    assert set(result.estimates["status"]) == {"ok"}
    datasets = [result.data(replicate) for replicate in range(100)]
    exact = [11 / (1 + data["y"] @ (1 + 9 * data["flag"])) for data in datasets]
    np.testing.assert_allclose(result.estimates["mean"], exact, rtol=2e-3)


def test_a_late_disagreement_redoes_the_stored_rows_and_serves_lists_too(tmp_path):
    study = misspec.Study(rarely_flagged, {"model": asks_for_the_type})
    options = {"seed": 1, "workers": 1, "progress": False}
    study.run(40, out=tmp_path, **options)
    resumed = study.run(100, out=tmp_path, **options)
    assert "disagreed with PyMC" in " ".join(resumed.notes)
    assert_same(misspec.load(tmp_path), study.run(100, **options))
    (fits,) = misspec.fit_many(asks_for_the_type, [resumed.data(replicate) for replicate in range(72)])
    np.testing.assert_allclose(fits.summary("rate")["mean"], resumed.estimates["mean"][:72], rtol=1e-6)


def test_a_rewrite_that_is_wrong_is_caught(monkeypatch):
    @node_rewriter([pt.exp])
    def doubled(fgraph, node):
        return [2 ** node.inputs[0]]

    def faulty(fgraph):
        simplify(fgraph)
        in2out(doubled).rewrite(fgraph)

    monkeypatch.setattr(program, "simplify", faulty)
    result = run(rarely_flagged, lambda y: weighted_exponential(y, 1), 2)
    exact = [11 / (1 + result.data(replicate)["y"].sum()) for replicate in range(2)]
    np.testing.assert_allclose(result.estimates["mean"], exact, rtol=2e-3)


@pytest.mark.parametrize(
    ("factory", "name", "values"),
    [(misspec.models.conditional, "alpha", [0.05, 0.001]), (misspec.models.spike_slab, "slab_sd", [0.1, 3])],
)
def test_the_exact_sampler_takes_each_data_sets_own_settings(factory, name, values):
    datasets = [{"estimate": 3.4, "se": 1.0, name: value} for value in values]
    together = [fits.summary("mu") for fits in misspec.fit_many(Method(factory, "exact"), datasets)]
    m = np.linspace(-12, 16, 20001)
    for summary, value in zip(together, values, strict=True):
        if name == "alpha":
            critical = stats.norm.isf(value / 2)
            weights = stats.norm.pdf(3.4 - m) / (stats.norm.cdf(m - critical) + stats.norm.cdf(-m - critical))
            exact = weights @ m / weights.sum()
        else:
            odds = stats.norm.pdf(3.4, 0, np.hypot(1, value)) / stats.norm.pdf(3.4)
            exact = odds / (1 + odds) * 3.4 * value**2 / (1 + value**2)
        assert summary["mean"].item() == pytest.approx(exact, abs=2e-3)


def test_pymcs_own_rounding_at_a_huge_logit_is_no_disagreement():
    factory, data = hierarchies.basket(centred=False).factory, {"y": np.array([10, 10, 2, 3, 2])}
    template = Template(ModelGraph(factory(**data)), "jax")
    assert agrees(template, [], factory(**data), seed=31)
    assert not agrees(template, [], factory(data["y"] + [0, 0, 0, 0, 1]), seed=31)
