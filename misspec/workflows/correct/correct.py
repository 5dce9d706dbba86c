"""`misspec correct`: the winner's curse in one result, a table of hits, or a whole scan."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd

from misspec.analysis.selection.effect_prior import EffectPrior
from misspec.analysis.selection.significance import Significance
from misspec.errors import InputError, check_choice, check_kind, check_probability, known_options
from misspec.readers.effects import Effects, read_effects
from misspec.readers.table import Source
from misspec.workflows.correct.answers import answers_for
from misspec.workflows.correct.correction import Correction

_FEWEST_TO_LEARN = 20
_ASSUMPTIONS = {
    "redraw-both": (
        "effects and data arise together and the significant ones are kept (redraw-both), so the prior "
        "allows for the selection"
    ),
    "redraw-data": (
        "each effect was studied until it was significant (redraw-data), so the likelihood allows for the "
        "selection"
    ),
}


type ColumnOrNumber = str | float | None


def _looks_complete(z: np.ndarray) -> bool:
    """Among all the tests, |z| is commonest near zero. A table that was filtered has a hole there."""
    z = z[:: len(z) // 10**6 + 1]
    counts = np.bincount(np.minimum(np.abs(z), 50).astype(np.int8), minlength=2)
    most = counts[:50].max()
    return counts[0] >= max(0.1 * len(z), most - 3 * np.sqrt(counts[0] + most))


def _one_result(values: Mapping[str, Any]) -> tuple[pd.DataFrame, dict[str, str]]:
    if not values:
        raise InputError(
            "Give a table, or one result, such as --estimate 0.3 --se 0.12 or --ratio 1.3 --lower 1.1 "
            "--upper 1.54."
        )
    table = pd.DataFrame({role: [str(value)] for role, value in values.items()})
    return table, {role: role for role in values}


def _choose_prior(given: EffectPrior | None, effects: Effects, complete: bool) -> tuple[EffectPrior, str]:
    """The prior, and where it comes from."""
    if given:
        return given, "is the one given"
    if complete:
        return EffectPrior.learn(effects.estimate, effects.se), "is learnt from them"
    return EffectPrior.default(), "is the default"


@known_options
def correct(
    data: Source | None = None,
    alpha: float = 0.05,
    *,
    sides: int = 2,
    prior: EffectPrior | None = None,
    table: Literal["all", "hits"] | None = None,
    selection: Literal["redraw-both", "redraw-data"] = "redraw-both",
    level: float = 0.95,
    ci_level: float = 0.95,
    estimate: ColumnOrNumber = None,
    ratio: ColumnOrNumber = None,
    se: ColumnOrNumber = None,
    lower: ColumnOrNumber = None,
    upper: ColumnOrNumber = None,
    p: ColumnOrNumber = None,
    log_p: ColumnOrNumber = None,
    replication_estimate: ColumnOrNumber = None,
    replication_se: ColumnOrNumber = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
    decimal: str | None = None,
    progress: bool = True,
) -> Correction:
    """Correct the significant rows of a DataFrame or a file, or one result.

    `estimate` or `ratio`, with `se`, `lower` and `upper`, `p` or `log_p`, and `replication_estimate` with
    `replication_se`, name columns that are not recognised. Without `data`, they are one result's numbers.
    `table` says whether the rows are all the tests or only hits, which is otherwise judged from their z.
    `encoding`, `sheet` and `decimal` describe the file.
    """
    test = Significance(alpha, sides)
    check_probability("The level", level)
    check_choice("kind of table", table or "all", ("all", "hits"))
    check_choice("selection mechanism", selection, _ASSUMPTIONS)
    check_kind(
        "The prior", prior, EffectPrior | None, "an EffectPrior, such as EffectPrior.spike_slab(0.5, 1)"
    )
    roles = {
        "estimate": estimate,
        "ratio": ratio,
        "se": se,
        "lower": lower,
        "upper": upper,
        "p": p,
        "log_p": log_p,
        "replication_estimate": replication_estimate,
        "replication_se": replication_se,
    }
    stated: dict[str, Any] = {role: value for role, value in roles.items() if value is not None}
    for role, value in stated.items():
        if data is not None:
            check_kind(f"With a table, `{role}`", value, str, "the name of a column")
        elif np.ndim(value):
            raise InputError(f"`{role}` must be one number. For several results, give a table.")
    source, stated = _one_result(stated) if data is None else (data, stated)
    effects = read_effects(source, stated, ci_level, sides, encoding=encoding, sheet=sheet, decimal=decimal)
    z = effects.estimate / effects.se
    hits = np.flatnonzero(test.passes(z))
    if data is None and sides == 1 and not len(hits):
        raise InputError(
            f"z = {z[0]:.3f} is not above the one-sided threshold {test.critical:.3f}, where the flat-prior "
            "posterior is improper."
        )
    complete = table == "all" or (table is None and len(z) >= _FEWEST_TO_LEARN and _looks_complete(z))
    if table == "all" and len(hits) == len(z):
        raise InputError(
            "Every row is significant, so these cannot be all the tests, and no prior can be learnt from "
            "them."
        )
    prior, origin = _choose_prior(prior, effects, complete)
    taken = "all the tests" if complete else "hits alone"
    if not complete and len(hits) < len(z) < _FEWEST_TO_LEARN:
        taken += ", being too few to learn from"
    about_the_data = effects.understood[1:] if data is None else effects.understood  # no rows to count
    understood = [
        *about_the_data,
        (
            f"A row is significant if {'|z|' if sides == 2 else 'z'} > {test.critical:.3f}, where z is the "
            f"{'log ratio' if effects.is_ratio else 'effect'} over its SE."
        ),
        f"The rows are taken for {taken}. The prior {origin}: {prior}.",
        f"The Bayesian answers assume that {_ASSUMPTIONS[selection]}.",
    ]
    answers = answers_for(effects, hits, prior, selection, test, level, progress)
    own = effects.table.rows(effects.rows(hits))
    own = own.rename(columns={name: f"{name}_input" for name in own if name in answers})
    return Correction(
        pd.concat([own, answers.set_axis(own.index)], axis=1),
        understood,
        test,
        prior,
        selection,
        level,
        effects.is_ratio,
    )
