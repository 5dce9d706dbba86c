"""`misspec combine`: one effect from a discovery and its replications at other sites."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from misspec.definitions.selection import Significance
from misspec.errors import InputError, check_positive, check_probability, known_options, listing
from misspec.progress import progress_bar
from misspec.readers.effects.effects import Effects
from misspec.readers.effects.reading import read_effects, stated_columns
from misspec.readers.files import plain
from misspec.readers.sources import Source
from misspec.workflows.combine.combination import Combination, SiteFit

_MOST_SITES = 1000
_NAMES = ("site", "study", "centre", "center", "cohort", "trial", "author", "name", "label", "id")
_LEAST_SCALE = 5.0  # typical SEs


def _site_names(effects: Effects, column: str | None) -> list[str]:
    rows = effects.rows(np.arange(len(effects.se)))
    column = column or effects.table.find(_NAMES)
    names = effects.table.text(column, rows).to_pylist() if column else [None] * len(rows)
    return [name or f"row {row + 1}" for name, row in zip(names, rows, strict=True)]


def _check_sites(effects: Effects, names: list[str]) -> None:
    if not 2 <= len(names) <= _MOST_SITES:
        raise InputError(f"Give from 2 to {_MOST_SITES:,} sites, each in a row, and not {len(names):,}.")
    if not effects.is_sized.all():
        unsized = listing(np.array(names)[~effects.is_sized])
        raise InputError(f"The SE of {unsized} cannot be had from its p-value. Give the SE or the limits.")
    pooled = (
        "overall",
        "pooled",
        "combined",
        "summary",
        "meta-analysis",
        "re model",
        "fe model",
        "all sites",
    )
    if found := [
        name for name in names if plain(name).startswith((*pooled, "random effect", "fixed effect"))
    ]:
        raise InputError(
            f"The row {found[0]!r} looks like a pooled estimate, and not a site. Remove or rename it."
        )
    if effects.experiments and effects.experiments.control_se.any() and effects.experiments.has_rivals:
        raise InputError(
            "Some sites share a control, so they are not independent. Give one comparison for each."
        )


def _labelled_discovery(names: list[str]) -> str | None:
    """The one site that the table itself calls the discovery, if there is just one."""
    labelled = [name for name in names if "discovery" in plain(name)]
    return labelled[0] if len(labelled) == 1 else None


def _discovery(names: list[str], z: np.ndarray, test: Significance, named: str | None) -> int | None:
    """None if no site is significant."""
    if named is None:
        strongest = int(test.strength(z).argmax())
        return strongest if test.passes(z[strongest]) else None
    places = [place for place, name in enumerate(names) if plain(name) == plain(named)]
    if len(places) != 1:
        raise InputError(
            f"The discovery must be one of the sites, and {named!r} is not. They are: {listing(names, 40)}."
        )
    if not test.passes(z[places[0]]):
        raise InputError(
            f"The discovery, {named}, has z = {z[places[0]]:.2f}, which does not pass alpha = "
            f"{test.alpha:g}. Give the threshold that it passed as --alpha."
        )
    return places[0]


def _factories(test: Significance, scale: float, discovery: int | None) -> dict[str, Callable[..., Any]]:
    from misspec.models import sites  # which brings PyMC, that a refusal need not wait for

    selected: dict[str, Any] = {"sides": test.sides, "scale": scale, "discovery": discovery}
    of_a_discovery = {
        "conditional": partial(sites.conditional, alpha=test.alpha, **selected),
        "bayes-factor": partial(sites.bayes_factor, **selected),
    }
    return {
        "full": partial(sites.full, scale=scale),
        **({} if discovery is None else of_a_discovery),
        "naive": partial(sites.naive, scale=scale),
    }


@known_options
def combine(
    data: Source,
    alpha: float = 0.05,
    *,
    sides: int = 2,
    discovery: str | None = None,
    scale: float | None = None,
    level: float = 0.95,
    seed: int = 0,
    ci_level: float = 0.95,
    site: str | None = None,
    estimate: str | None = None,
    ratio: str | None = None,
    se: str | None = None,
    variance: str | None = None,
    lower: str | None = None,
    upper: str | None = None,
    p: str | None = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
    decimal: str | None = None,
    progress: bool = True,
) -> Combination:
    """Pool a table of sites, of which the `discovery` was singled out for passing `alpha`.

    That is by default the site with "discovery" in its name, or else the most significant. `scale` is that of
    the priors, which by default follows the data.
    `site` to `p` name columns that are not recognised, and the rest describe the file, as in `correct`.
    """
    test = Significance(alpha, sides)
    check_probability("The level", level)
    check_positive("The scale", 1 if scale is None else scale)
    roles = {"site": site, "estimate": estimate, "ratio": ratio, "se": se, "variance": variance}
    stated = stated_columns(roles | {"lower": lower, "upper": upper, "p": p})
    effects = read_effects(data, stated, ci_level, test, encoding=encoding, sheet=sheet, decimal=decimal)
    names = _site_names(effects, site)
    _check_sites(effects, names)
    discovery = _labelled_discovery(names) if discovery is None else str(discovery)
    found = _discovery(names, z := effects.estimate / effects.se, test, discovery)
    origin = "as given" if scale else "which follows the data"
    scale = scale or float(max(np.sqrt(np.mean(effects.estimate**2)), _LEAST_SCALE * np.median(effects.se)))
    how = "" if discovery else ", the most significant site"
    selection = f"No site is significant at alpha = {alpha:g}, so the two models of a discovery are left out."
    if found is not None:
        selection = f"The discovery is {names[found]}{how}, at alpha = {alpha:g}."
    if not discovery and (count := int(test.passes(z).sum())) > 1:
        selection += f" That is a guess among {count:,} significant sites: --discovery names another."
    understood = [*effects.understood, selection, f"The priors have the scale {scale:.3g}, {origin}."]
    sites = {"estimate": np.array(effects.estimate), "se": np.array(effects.se)}
    fits = {}
    with progress_bar(len(factories := _factories(test, scale, found)), progress, "model") as bar:
        for name, factory in factories.items():
            fits[name] = SiteFit.of(factory, sites, seed, level)
            bar.update()
    return Combination(names, sites, found, fits, understood, level, bool(effects.is_ratio.all()), seed)
