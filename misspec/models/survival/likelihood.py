"""The likelihood of a family: for subjects under any censoring, and for a registry's counts."""

import numpy as np
import pytensor.tensor as pt

from misspec.models.math.numeric import Tensor
from misspec.models.math.special import log_add, log_complement
from misspec.models.survival.families import Family, Parameters

_NEXT_TO_NONE = 1e-9


def log_likelihood(
    family: Family,
    parameters: Parameters,
    time: Tensor,
    event: Tensor,
    entry: Tensor | None,
    upper: Tensor | None,
    background: Tensor | None = None,
) -> Tensor:
    """Each subject's term. A censored subject's event lies in (time, upper], and `upper` may be infinite.

    With `background`, the family is the excess over the population's hazard. That is given at the time of
    an event, or summed across an interval. The population's survival up to `time` is a constant, left out.
    """
    # Formulas take logs of times, so 0 and infinity give way to a harmless time, and their terms are unused.
    harmless = (
        time.max() if upper is None else pt.maximum(time.max(), pt.switch(pt.isinf(upper), 0.0, upper).max())
    )

    def log_s(t: Tensor) -> Tensor:
        usable = (t > 0) & (t < np.inf)
        return pt.switch(usable, family.log_s(pt.switch(usable, t, harmless), parameters), 0.0)

    survived = log_s(time)
    safe_time = pt.switch(time > 0, time, harmless)
    censored = survived
    if upper is not None:
        bounded = (upper < np.inf) & (upper > time)
        outlasted = log_s(upper) - survived if background is None else log_s(upper) - survived - background
        censored += pt.switch(bounded, log_complement(pt.switch(bounded, outlasted, -1.0)), 0.0)
    exact = (
        family.log_f(safe_time, parameters)
        if family.log_density
        else family.log_h(safe_time, parameters) + survived
    )
    if background is not None:
        exact = log_add(exact, pt.log(pt.maximum(background, 1e-300)) + survived)
    terms = pt.switch(event > 0, exact, censored)
    # Where survival to entry is vanishingly small, the subtraction is all rounding error. Erring low keeps
    # that from looking like a good fit.
    return terms if entry is None else terms - log_s(entry) * (1 - 1e-13)


def registry_counts(external: Tensor) -> Tensor:
    """The survivors of each interval and then its deaths, for a tensor or an array.

    None is quite zero, so that a term can be divided by its count to give one person's.
    """
    at_risk, survivors = external[:, 2], external[:, 3]
    xp = np if isinstance(external, np.ndarray) else pt
    return xp.maximum(xp.concatenate([survivors, at_risk - survivors]), _NEXT_TO_NONE)


def registry_log_likelihood(family: Family, parameters: Parameters, external: Tensor) -> Tensor:
    """Binomial terms for rows of (start, stop, at risk, survivors, the population's summed hazard)."""
    start, stop, background = external[:, 0], external[:, 1], external[:, 4]
    reached = pt.switch(start > 0, family.log_s(pt.switch(start > 0, start, stop), parameters), 0.0)
    log_chance = pt.minimum(family.log_s(stop, parameters) - reached * (1 - 1e-13), 0.0) - background
    return registry_counts(external) * pt.concatenate([log_chance, log_complement(log_chance)])
