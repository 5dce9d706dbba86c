"""Whether the timed fits are as accurate as 1,000 independent draws.

    PYTHONPATH=tests python benchmarks/accuracy.py

Such draws miss a mean by 0.032 posterior SD, and a 97.5% point by 0.085. The exact posterior is 400,000
pseudo-random importance draws, written in NumPy.
"""

import numpy as np
from scipy import differentiate, optimize, special, stats

import misspec
import workloads


def exact(time, event, x=None):
    x = np.empty((len(time), 0)) if x is None else x

    def log_density(p):
        z = np.exp(p[..., 1:2]) * (np.log(time) - p[..., :1] - p[..., 2:] @ x.T)
        priors = (p[..., 0] / 5) ** 2 + p[..., 1] ** 2 + ((p[..., 2:] / 2.5) ** 2).sum(axis=-1)
        return (z + p[..., 1:2]) @ event - np.exp(z).sum(axis=-1) - priors / 2

    mode = optimize.minimize(lambda p: -log_density(p), np.zeros(2 + x.shape[1]))
    # The optimiser's own estimate of the curvature can be far out.
    curvature = differentiate.hessian(
        lambda p: -log_density(np.moveaxis(p, 0, -1)), mode.x, initial_step=0.05
    )
    proposal = stats.multivariate_t(mode.x, 1.1 * np.linalg.inv(curvature.ddf), df=8, seed=0)
    points = proposal.rvs(400_000)
    weights = special.softmax(
        np.concatenate([log_density(part) for part in np.split(points, 2000)]) - proposal.logpdf(points)
    )
    assert 1 / (weights @ weights) > 200_000, "too few effective draws for an exact answer"
    mean = weights @ points
    return (
        mean,
        np.sqrt(weights @ (points - mean) ** 2),
        np.quantile(points, 0.975, axis=0, weights=weights, method="inverted_cdf"),
    )


if __name__ == "__main__":
    for name in ("small", "regression"):
        study = misspec.Study(
            getattr(workloads, f"{name}_data"), {name: getattr(workloads, name)}, interval="equal-tailed"
        )
        result, misses = study.run(20, seed=1), []
        for replicate, rows in result.estimates.groupby("replicate"):
            mean, sd, upper = exact(**result.data(replicate))
            misses.append([(rows["mean"] - mean) / sd, (rows["upper"] - upper) / sd])
        means, points = np.sqrt(np.mean(np.square(misses), axis=(0, 2)))
        print(
            f"{name}: means are off by {means:.3f} SD and 97.5% points by {points:.3f}, as root mean squares."
        )
