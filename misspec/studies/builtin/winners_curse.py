"""The `winners-curse` study, after chapter 3 of Huijia Yu, Bayesian Reproducibility (2018)."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtri

from misspec.analysis.posterior.sets import IntervalKind
from misspec.definitions.rules import Rule
from misspec.definitions.selection import Significance
from misspec.errors import as_list, check_number, check_positive, check_probability, known_options
from misspec.models import adjusted_spike_slab, conditional, spike_slab
from misspec.studies.builtin.winners_curse_commentary import commentary
from misspec.studies.generators.selection import MECHANISMS, Selection
from misspec.studies.methods.method import Method
from misspec.studies.study import Study

type Numbers = float | Sequence[float]


def generate(
    rng: np.random.Generator,
    selection: Selection,
    n: float,
    alpha: float,
    xi: float,
    slab_sd: float,
    sides: int,
) -> tuple[dict[str, Any], dict[str, float]] | None:
    """Each result is the mean of n draws of N(mu, 1), selected for being significant at level alpha.

    The effect mu is drawn from N(0, slab_sd²) with probability xi, and is otherwise 0.
    """
    return selection(rng, n, alpha, xi, slab_sd, sides)


def naive(estimate: float, se: float, reach: float) -> dict[str, tuple[float, ...]]:
    """The estimate and its usual interval, as if it had not been selected."""
    return {"mu": (estimate, estimate - reach * se, estimate + reach * se, se)}


@known_options
def winners_curse_study(
    selection: str | Sequence[str] = tuple(MECHANISMS),
    n: Numbers = 100,
    alpha: Numbers = 0.05,
    xi: Numbers = 0.5,
    slab_sd: Numbers = 1.0,
    sides: int = 2,
    prior_xi: float | None = None,
    prior_slab_sd: float | None = None,
    level: float = 0.95,
    *,
    interval: IntervalKind = "hpd",
    nulls: Mapping[str, float] | None = None,
    decisions: Mapping[str, Rule] | None = None,
    ranks: bool = False,
) -> Study:
    """Four answers to a result that was selected for significance.

    `n`, `alpha`, `xi` and `slab_sd` are numbers or lists. The fitted prior is the true one, unless `prior_xi`
    or `prior_slab_sd` is given. `level` and the rest go to `Study`.
    """
    for value in as_list(alpha):
        Significance(value, sides)
    for name, values in {"n": n, "slab_sd": slab_sd}.items():
        for value in as_list(values):
            check_positive(name, value)
    for value in as_list(xi):
        check_number("xi", value, 0, 1)
    for value in as_list(xi) if prior_xi is None else [prior_xi]:
        check_probability("The prior's xi", value)
    if prior_slab_sd is not None:
        check_positive("prior_slab_sd", prior_slab_sd)
    check_probability("The level", level)
    prior: dict[str, Any] = {
        name: value for name, value in {"xi": prior_xi, "slab_sd": prior_slab_sd}.items() if value is not None
    }
    methods = {
        "naive": Method(partial(naive, reach=float(ndtri((1 + level) / 2)))),
        "conditional": Method(conditional, "exact"),
        "spike-slab": Method(partial(spike_slab, **prior), "exact"),
        "spike-slab-adjusted": Method(partial(adjusted_spike_slab, **prior), "exact"),
    }
    scenarios = {
        "selection": [Selection(str(name)) for name in as_list(selection)],
        "n": n,
        "alpha": alpha,
        "xi": xi,
        "slab_sd": slab_sd,
        "sides": sides,
    }
    aims = (
        "To measure the winner's curse, and to see which correction suits which way of selecting results. "
        "The spike-and-slab prior is (1 - xi) at 0 and xi N(0, slab_sd²)."
    )
    if prior:
        aims += f" The fitted prior has {', '.join(f'{name} = {value:g}' for name, value in prior.items())}."
    return Study(
        generate,
        methods,
        scenarios,
        level=level,
        title="The winner's curse",
        aims=aims,
        labels={"mu": "effect"},
        commentary=commentary,
        interval=interval,
        nulls=nulls,
        decisions=decisions,
        ranks=ranks,
    )
