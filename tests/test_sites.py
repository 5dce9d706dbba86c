"""A discovery and its replications, against quadrature."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import misspec
from hard_posteriors import on_nodes
from misspec import InputError
from misspec.models import sites
from misspec.studies.builtin.replication import generate

ALPHA = 0.00325
MU, SIGMA = np.linspace(-1.5, 1.5, 1501)[:, None], np.geomspace(1e-5, 30, 200)


def hierarchy(estimate, se, prior):
    """The joint density of the data, mu and log sigma, with each site's effect integrated out."""
    likelihood = np.prod(
        [stats.norm.pdf(y, MU, np.hypot(s, SIGMA)) for y, s in zip(estimate, se, strict=True)], axis=0
    )
    return (
        prior.pdf(MU) * stats.halfcauchy.pdf(SIGMA) * SIGMA * likelihood * 0.002 * np.log(SIGMA[1] / SIGMA[0])
    )


def exact(model, estimate, se):
    """The chance of an effect, and the law of mu if there is one."""
    z = estimate / se
    first = abs(z).argmax()
    others = np.delete(estimate, first), np.delete(se, first)
    if model == "conditional":
        spread = 1 / np.hypot(1 / SIGMA, 1 / se[first])
        centre = (MU / SIGMA**2 + estimate[first] / se[first] ** 2) * spread**2
        nodes, effects = np.linspace(-7, 7, 57), np.linspace(-60, 60, 12001)
        power = stats.norm.cdf(stats.norm.ppf(ALPHA / 2) + np.outer([1, -1], effects)).sum(axis=0)
        lift = sum(
            stats.norm.pdf(x) / np.interp((centre + spread * x) / se[first], effects, power) for x in nodes
        )
        mass = hierarchy(estimate, se, stats.norm(0, 10**0.5)) * lift
    else:
        estimate, se = others if model == "bayes-factor" else (estimate, se)
        mass = hierarchy(estimate, se, stats.cauchy())
    xi = 0.5
    if model == "bayes-factor":
        p = 2 * stats.norm.sf(abs(z[first]))
        bound = -1 / (np.e * p * np.log(p))
        xi = integrate.quad(
            lambda u: special.expit(special.logit(stats.beta.ppf(u, 0.9, 0.9)) + np.log(bound)), 0, 1
        )[0]
    null = (1 - xi) * stats.norm.pdf(estimate, 0, se).prod() * (model in ("full", "bayes-factor"))
    return xi * mass.sum() / (xi * mass.sum() + null), on_nodes(MU[:, 0], mass.sum(axis=1) / mass.sum())


@pytest.mark.parametrize("model", ["full", "conditional", "bayes-factor", "naive"])
def test_each_model_agrees_with_quadrature_on_the_fast_path(model):
    factory = getattr(sites, model.replace("-", "_"))
    study = misspec.Study(
        generate, {model: factory}, {"mu": 0.07, "sigma": 0.04, "sites": 7, "n": 1000, "alpha": ALPHA}
    )
    result = study.run(3, seed=2, workers=1, progress=False)
    assert (result.fits["sampler"] == "hierarchical").sum() >= (2 if model == "conditional" else 3)
    for row in result.estimates.itertuples():
        chance, slab = exact(model, **result.data(row.replicate))
        sd = np.sqrt(chance * slab.sd**2 + chance * (1 - chance) * slab.mean**2)
        assert row.mean == pytest.approx(chance * slab.mean, abs=3 * sd / np.sqrt(1000))
        assert row.sd == pytest.approx(sd, rel=0.1)


def test_the_discovery_always_passes():
    rng = np.random.default_rng(0)
    data = [generate(rng, 0, 0, 7, 1000, ALPHA)[0] for _ in range(50)]
    assert all(misspec.Significance(ALPHA).passes(own["estimate"] / own["se"]).any() for own in data)
    assert np.mean([own["se"] for own in data]) == pytest.approx(2 / 1000**0.5, rel=0.01)


@pytest.fixture(scope="module")
def table():
    return pd.DataFrame(generate(np.random.default_rng(3), 0.07, 0.04, 7, 1000, ALPHA)[0]).assign(
        site=list("ABCDEFG")
    )


def test_real_sites_get_every_model_with_its_point_mass(table, tmp_path):
    found = misspec.combine(table, ALPHA, scale=1, progress=False)
    for row in found.table.itertuples():
        chance, slab = exact(row.model, table["estimate"].to_numpy(), table["se"].to_numpy())
        assert row.mean == pytest.approx(chance * slab.mean, abs=0.04 * slab.sd + 0.01 * slab.mean)
        assert (
            chance == 1 if np.isnan(row.prob_nonnull) else row.prob_nonnull == pytest.approx(chance, rel=2e-3)
        )
    draws, chance = found.posterior().posterior, found.table["prob_nonnull"][0]
    assert (draws["mu"] == 0).mean() == pytest.approx(1 - chance, abs=0.04)
    assert ((draws["theta"] == 0).all("theta_dim_0") == (draws["mu"] == 0)).all()
    found.save(tmp_path)
    assert {"combined.csv", "sites.csv", "forest.png"} <= {path.name for path in tmp_path.rglob("*")}


@pytest.mark.slow
def test_the_default_priors_follow_the_scale_of_the_data(table):
    small, large = (
        misspec.combine(
            table.assign(estimate=table.estimate * unit, se=table.se * unit), ALPHA, progress=False
        ).table
        for unit in (1e-4, 1e5)
    )
    np.testing.assert_allclose(small["mean"] * 1e9, large["mean"], rtol=0.03)
    np.testing.assert_allclose(small["prob_nonnull"], large["prob_nonnull"], rtol=1e-6)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda table: table[:1], {}, "from 2 to"),
        (lambda table: table.replace("G", "Overall"), {}, "'Overall' looks like a pooled"),
        (lambda table: table, {"discovery": "Z"}, "'Z' is not.*A, B"),
        (lambda table: table, {"discovery": "A", "alpha": 1e-9}, "does not pass"),
        (lambda table: table.replace("G", "G (Discovery)"), {"alpha": 1e-9}, r"G \(Discovery\), has z"),
    ],
)
def test_a_table_that_is_not_of_sites_is_refused(change, options, message, table):
    with pytest.raises(InputError, match=message):
        misspec.combine(change(table), **options)


@pytest.mark.slow
def test_the_study_runs_and_a_point_mass_pays_under_the_null():
    result = misspec.replication_study(sigma=0.0583).run(60, seed=1, workers=1, progress=False)
    rmse = result.performance("rmse", point="median").set_index(["mu", "method"])["value"]
    assert rmse[0, "full"] < rmse[0, "conditional"] < rmse[0, "naive"]
    assert rmse[0.203, "naive"] == pytest.approx(np.hypot(0.0583, 0.0632) / 7**0.5, rel=0.3)
    assert "RMSE of the posterior median" in repr(result)
