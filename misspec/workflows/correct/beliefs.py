"""What the Bayesian answers assume: the prior and where it comes from, the mechanism, and any inflation."""

from dataclasses import dataclass, replace

import numpy as np

from misspec.analysis.posterior.grid import GridPosterior
from misspec.analysis.selection.effect_prior import DEFAULT_SIZES, EffectPrior
from misspec.analysis.selection.filtering import filter_of
from misspec.analysis.selection.inflation import FEWEST_IN_A_SCAN, Inflation
from misspec.analysis.selection.posterior import effect_posterior
from misspec.definitions.selection import Significance
from misspec.errors import InputError, check_choice, counted
from misspec.readers.effects.effects import Effects

MECHANISMS = {
    "redraw-both": (
        "effects and data arise together and the significant ones are kept (redraw-both), so the prior "
        "allows for the selection"
    ),
    "redraw-data": (
        "each effect was studied until it was significant (redraw-data), so the likelihood allows for the "
        "selection"
    ),
}
PUBLISHED = {"clinical-trials": EffectPrior.clinical_trials}
_NO_FILTER = 0.5  # a table whose weakest row has a p-value above this is called complete


@dataclass(frozen=True)
class Beliefs:
    prior: EffectPrior
    words: list[str]
    inflation: Inflation | None = None
    """That of a whole scan."""
    intercept: float | None = None
    """The factor by which bias is known to inflate z²."""
    repeated: Significance | None = None
    """The test that each effect was studied until it passed, if it was."""

    def true_se(self, se: np.ndarray) -> np.ndarray:
        return se if self.intercept is None else se * np.sqrt(self.intercept)

    @property
    def doubt(self) -> Inflation | None:
        """Inflation that may be bias, for all that is known."""
        is_open = self.intercept is None and self.inflation and self.inflation.factor > 1
        return self.inflation if is_open else None

    def posterior(
        self,
        estimate: np.ndarray,
        se: np.ndarray,
        replication: tuple[np.ndarray, np.ndarray] | None = None,
        nodes: int = 256,
    ) -> GridPosterior:
        return effect_posterior(estimate, self.true_se(se), self.prior, self.repeated, replication, nodes)


def deflated(test: Significance | None, intercept: float | None) -> Significance | None:
    """The same selection, of z that have been freed of their inflation."""
    return Significance.beyond(test.critical / np.sqrt(intercept), test.sides) if test and intercept else test


def _is_complete(seen: Significance | None, test: Significance) -> bool:
    return seen is None or (seen.alpha > _NO_FILTER and seen.alpha > test.alpha * (1 + 1e-6))


def learnt(
    effects: Effects, test: Significance, table: str | None, intercept: float | None, selection: str
) -> Beliefs:
    """From a table's own rows."""
    z = effects.estimate / effects.se
    seen = filter_of(z, test, table)
    is_complete = _is_complete(seen, test)
    if is_complete:
        taken = "all the tests"
    else:
        assert seen is not None
        taken = f"those that reached {'|z|' if test.sides == 2 else 'z'} = {seen.critical:.2f}"
        taken = f"hits alone, {taken}" if seen.alpha < 1.001 * test.alpha else f"a part of the tests, {taken}"
    is_scan = is_complete and len(z) >= FEWEST_IN_A_SCAN and not effects.experiments
    found = Beliefs(EffectPrior.default(), [], Inflation.of(z) if is_scan else None, intercept)
    is_seen = seen.passes(z) if seen else np.broadcast_to(True, len(z))
    # Results that were each pursued until significant say nothing of how common an effect is.
    if not is_seen.any() or (selection == "redraw-data" and not is_complete):
        return replace(
            found, words=[f"The rows are taken for {taken}. The prior is the default: {found.prior}."]
        )
    kept = slice(None) if is_seen.all() else is_seen
    prior = EffectPrior.learn(
        effects.estimate[kept], found.true_se(effects.se[kept]), deflated(seen, intercept)
    )
    if len(z) == 1:
        words = (
            f"With one result, the prior is the default for its threshold. Before selection, {found.prior}. "
            f"Their sizes follow {DEFAULT_SIZES}."
        )
        return replace(found, prior=prior, words=[words])
    # Hits say next to nothing about how many effects are zero.
    shares = f" By it, {prior}." if is_complete else ""
    origin = f"The prior is learnt from {counted(int(is_seen.sum()), 'row')}, with its uncertainty.{shares}"
    return replace(found, prior=prior, words=[f"The rows are taken for {taken}. {origin}"])


def stated(prior: EffectPrior | str, intercept: float | None) -> Beliefs:
    if isinstance(prior, EffectPrior):
        return Beliefs(prior, [f"The prior is the one given: {prior}."], intercept=intercept)
    check_choice("published prior", prior, PUBLISHED)
    words = f"The prior is the published one, {prior}: {PUBLISHED[prior]()}."
    return Beliefs(PUBLISHED[prior](), [words], intercept=intercept)


def of_a_scan(scan: Effects, leads: Effects, test: Significance, intercept: float | None) -> Beliefs:
    """For a list of leads, from the scan that they came from."""
    least, most = scan.se.min(), scan.se.max()
    if not least / 2 < np.median(leads.se) < 2 * most:
        raise InputError(
            f"The scan's SEs run from {least:.3g} to {most:.3g}, and the table's are about "
            f"{np.median(leads.se):.3g}. Give the scan that these rows came from, in the same units."
        )
    found = learnt(scan, test, None, intercept, "redraw-both")
    return replace(
        found, words=[f"The prior comes from the scan. {' '.join([scan.understood[0], *found.words])}"]
    )
