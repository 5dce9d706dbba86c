"""Answers worked out without the library, for the tests of how models may be written."""

import numpy as np

import misspec


def normal_posterior(design, y, prior_sd, prior_mean=0.0):
    """The mean and covariance of a regression's coefficients, when the noise has an SD of 1."""
    precision = np.broadcast_to(1 / np.square(prior_sd), design.shape[1])
    covariance = np.linalg.inv(design.T @ design + np.diag(precision))
    return covariance @ (design.T @ y + precision * prior_mean), covariance


def assert_moments(result, name, exact, tolerance=0.1):
    """`exact` gives a data set's posterior mean and SD. The tolerance is in SDs."""
    rows = result.estimates[result.estimates["estimand"] == name]
    assert set(rows["status"]) == {"ok"}
    for row in rows.itertuples():
        mean, sd = exact(**result.data(row.replicate))
        np.testing.assert_allclose([row.mean, row.sd], [mean, sd], atol=tolerance * sd)


class Recorder:
    """A sampler that keeps each data set's compiled density at some points, and the templates it sees."""

    def __init__(self):
        self.densities = {}
        self.templates = set()

    def sample(self, problem):
        self.templates.add(problem.density.template)
        points = np.array([problem.rng(row).normal(0, 0.3, (32, problem.dimension)) for row in problem.rows])
        logp = problem.logp(points, problem.rows)
        self.densities |= dict(zip(problem.ids.tolist(), zip(points, logp, strict=True), strict=True))
        yield misspec.samplers.Draws(problem, problem.rows, points)

    def fit(self, factory, datasets):
        outcomes = list(misspec.fit_many(misspec.Method(factory, self), datasets))
        assert [outcome.reason for outcome in outcomes if hasattr(outcome, "reason")] == []
        return self

    @property
    def backends(self):
        return [template.backend for template in self.templates]

    def assert_density(self, id_, model):
        """Against PyMC's own, at the first two points."""
        shapes = {name: value.shape for name, value in model.initial_point().items()}
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes.values()])[:-1]
        logp = model.compile_logp(mode="FAST_COMPILE")
        points, ours = self.densities[id_]
        for point, value in zip(points[:2], ours, strict=False):
            parts = zip(shapes, np.split(point, ends), strict=True)
            theirs = logp({name: part.reshape(shapes[name]) for name, part in parts})
            np.testing.assert_allclose(value, theirs, rtol=1e-6)
