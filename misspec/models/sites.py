"""PyMC factories for a discovery at one site and its replication at others (Yu 2018, chapters 2 and 4).

Each takes every site's `estimate` and `se`. Site effects `theta` are N(mu, sigma), with sigma
half-Cauchy(scale). The `discovery` is a site's position, and by default the most significant.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import softmax

from misspec.definitions.selection import Significance, log_bayes_factor_bound
from misspec.errors import check_probability
from misspec.models.math.numeric import Tensor
from misspec.models.math.special import log_normal_survival
from misspec.models.selection import ON_TENSORS

_SIGMA_NODES = 256
_LOG_MIXING = np.linspace(-4, 26, 41)  # a Cauchy is a normal whose variance is inverse gamma
_SILENCED = 1e6  # times an SE, which leaves its site no say
_XI_SHAPE = 0.9


def _hierarchy(mu: Tensor, count: Any, scale: float, suffix: str = "") -> tuple[Tensor, Tensor]:
    sigma = pm.HalfCauchy(f"sigma{suffix}", scale)
    return sigma, mu + sigma * pm.Normal("z", shape=count)


def _is_discovery(estimate: Tensor, se: Tensor, discovery: Any, test: Significance) -> Tensor:
    z = estimate / se
    strongest = pt.argmax(abs(z) if test.sides == 2 else z)
    return pt.eq(pt.arange(z.shape[0]), strongest if discovery is None else discovery)


def _tensors(estimate: Any, se: Any) -> list[Tensor]:
    return [own.astype("float64") for own in pt.broadcast_arrays(pt.as_tensor(estimate), pt.as_tensor(se))]


def _log_bayes_factor(estimate: Tensor, se: Tensor, scale: float) -> Tensor:
    """Of the hierarchy against no effect anywhere. Given sigma and the Cauchy's variance, all is normal."""
    low, high = pt.log(pt.minimum(se.min(), scale)) - 9, pt.log(pt.maximum(abs(estimate).max(), scale)) + 5
    step = (high - low) / (_SIGMA_NODES - 1)
    sigma = pt.exp(low + step * np.arange(_SIGMA_NODES))
    log_sigma_mass = pt.log(2 / np.pi * step * scale * sigma / (scale**2 + sigma**2))
    variances = se**2 + sigma[:, None] ** 2
    at_zero = (estimate**2 * (1 / se**2 - 1 / variances) - pt.log(variances / se**2)).sum(axis=1) / 2
    precision, pull = (
        (1 / variances).sum(axis=1, keepdims=True),
        (estimate / variances).sum(axis=1, keepdims=True),
    )
    mu_variance = scale**2 * np.exp(_LOG_MIXING)
    log_mixing_mass = -(_LOG_MIXING + np.exp(-_LOG_MIXING) + np.log(2 * np.pi)) / 2 + np.log(
        np.diff(_LOG_MIXING)[0]
    )
    gain = (pull**2 / (precision + 1 / mu_variance) - pt.log1p(precision * mu_variance)) / 2
    terms = (log_sigma_mass + at_zero)[:, None] + log_mixing_mass + gain
    return terms.max() + pt.log(pt.exp(terms - terms.max()).sum())


def _with_point_mass(estimate: Any, se: Tensor, scale: float, log_prior_odds: Any) -> pm.Model:
    """With some probability mu, sigma and every site's effect are 0.

    Under that null, the unused hierarchy gets its own posterior for a pseudo-prior (Carlin and Chib 1995), so
    a sampler sees the hierarchy alone. A coin, weighted by the exact odds, then says whether it is real.
    """
    log_odds = log_prior_odds + _log_bayes_factor(pt.as_tensor(estimate), se, scale)
    with pm.Model() as model:
        mu = pm.Cauchy("mu_if_real", 0, scale)
        sigma, theta = _hierarchy(mu, se.shape[0], scale, "_if_real")
        pm.Normal("sites", theta, se, observed=estimate)
        pm.Deterministic("prob_nonnull", pt.sigmoid(log_odds))
        nonnull = pm.Deterministic(
            "nonnull", log_normal_survival(pm.Normal("coin")) < -pt.softplus(-log_odds)
        )
        for name, value in {"mu": mu, "sigma": sigma, "theta": theta}.items():
            pm.Deterministic(name, pt.switch(nonnull, value, 0.0))
    return model


def naive(estimate: Any, se: Any, scale: float = 1.0) -> pm.Model:
    """The hierarchy alone, on all the sites, with mu Cauchy(0, scale)."""
    with pm.Model() as model:
        theta = _hierarchy(pm.Cauchy("mu", 0, scale), pt.as_tensor(estimate).shape[0], scale)[1]
        pm.Normal("sites", pm.Deterministic("theta", theta), se, observed=estimate)
    return model


def full(estimate: Any, se: Any, scale: float = 1.0, xi: float = 0.5) -> pm.Model:
    """The hierarchy with probability xi, and otherwise no effect at any site. It uses all the sites."""
    check_probability("xi", xi)
    return _with_point_mass(estimate, _tensors(estimate, se)[1], scale, np.log(xi / (1 - xi)))


def conditional(
    estimate: Any, se: Any, alpha: float = 0.05, sides: int = 2, scale: float = 1.0, discovery: Any = None
) -> pm.Model:
    """The discovery has its likelihood given significance. mu is N(0, √10 scale), with no point mass."""
    test, (values, ses) = Significance(alpha, sides), _tensors(estimate, se)
    is_discovery = _is_discovery(values, ses, discovery, test)
    with pm.Model() as model:
        theta = _hierarchy(pm.Normal("mu", 0, np.sqrt(10) * scale), values.shape[0], scale)[1]
        pm.Normal("sites", pm.Deterministic("theta", theta), se, observed=estimate)
        found = (is_discovery * theta / ses).sum()
        pm.Potential("selection", -test.log_probability(found, tails=ON_TENSORS))
    return model


def bayes_factor(
    estimate: Any, se: Any, sides: int = 2, scale: float = 1.0, discovery: Any = None
) -> pm.Model:
    """The discovery's p-value alone moves the odds of an effect. The full model takes the other sites."""
    values, ses = _tensors(estimate, se)
    is_discovery = _is_discovery(values, ses, discovery, Significance(sides=sides))
    log_bound = log_bayes_factor_bound((is_discovery * values / ses).sum(), sides, ON_TENSORS)
    # The chance xi of an effect is Beta(0.9, 0.9), and each xi has its own odds moved by the bound.
    log_xi_odds = np.linspace(-30, 30, 241)
    mass = softmax(-2 * _XI_SHAPE * np.logaddexp(log_xi_odds / 2, -log_xi_odds / 2))
    real, null = (pt.sigmoid(side * (log_xi_odds + pt.minimum(log_bound, 600))) @ mass for side in (1, -1))
    return _with_point_mass(estimate, ses * pt.switch(is_discovery, _SILENCED, 1), scale, pt.log(real / null))
