"""`misspec correct`: the winner's curse in one result, a list of hits, experiments or a whole scan."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from misspec.analysis.selection.best_of_k import BestOfK
from misspec.analysis.selection.effect_prior import EffectPrior
from misspec.definitions.selection import Significance
from misspec.errors import (
    InputError,
    check_choice,
    check_kind,
    check_number,
    check_probability,
    known_options,
    reading,
)
from misspec.readers.effects.effects import Effects, Experiments
from misspec.readers.effects.reading import read_effects, stated_columns
from misspec.readers.sources import Source
from misspec.workflows.correct.answers import answers_for, beside_their_rows
from misspec.workflows.correct.beliefs import MECHANISMS, Beliefs, deflated, learnt, of_a_scan, stated
from misspec.workflows.correct.correction import Correction

type ColumnOrNumber = str | float | None


def _one_result(numbers: Mapping[str, Any]) -> tuple[pd.DataFrame, dict[str, str]]:
    values = {role: value for role, value in numbers.items() if value is not None}
    if not values:
        raise InputError(
            "Give a table, or one result, such as --estimate 0.3 --se 0.12 or --ratio 1.3 --lower 1.1 "
            "--upper 1.54."
        )
    if several := [role for role, value in values.items() if np.ndim(value)]:
        raise InputError(f"`{several[0]}` must be one number. For several results, give a table.")
    if values.keys() <= {"estimate", "ratio"}:
        raise InputError("Give the result's precision too: --se, --variance, --lower and --upper, or --p.")
    table = pd.DataFrame({role: [str(value)] for role, value in values.items()})
    return table, {role: role for role in values}


def _read_scan(
    scan: Source, columns: Mapping[str, str], ci_level: float, test: Significance, encoding: str
) -> Effects:
    """By its own header or, failing that, by the names that were given for the leads."""
    with reading("the scan"):
        try:
            return read_effects(scan, {}, ci_level, test, encoding=encoding)
        except InputError:
            if columns:
                with suppress(InputError):
                    return read_effects(scan, columns, ci_level, test, encoding=encoding)
            raise


def _assumptions(effects: Effects, beliefs: Beliefs, test: Significance, selection: str) -> list[str]:
    scale = "log ratio" if effects.is_ratio.all() else "effect"
    threshold = f"{'|z|' if test.sides == 2 else 'z'} > {test.critical:.3f}"
    words = [f"A row is significant if {threshold}, where z is the {scale} over its SE.", *beliefs.words]
    if beliefs.intercept:
        words.append(f"Bias inflates z² by the intercept {beliefs.intercept:g}, which the answers allow for.")
    rivals = effects.experiments
    if rivals and rivals.has_rivals:
        kind = "share its control" if rivals.control_se.any() else "are taken to be independent"
        words.append(f"The variants of an experiment {kind}.")
    return [*words, f"The Bayesian answers assume that {MECHANISMS[selection]}."]


@known_options
def correct(
    data: Source | None = None,
    alpha: float = 0.05,
    *,
    sides: int = 2,
    prior: EffectPrior | Literal["clinical-trials"] | None = None,
    scan: Source | None = None,
    intercept: float | None = None,
    table: Literal["all", "hits"] | None = None,
    selection: Literal["redraw-both", "redraw-data"] = "redraw-both",
    best: Literal["highest", "lowest"] | None = None,
    level: float = 0.95,
    ci_level: float = 0.95,
    estimate: ColumnOrNumber = None,
    ratio: ColumnOrNumber = None,
    se: ColumnOrNumber = None,
    variance: ColumnOrNumber = None,
    lower: ColumnOrNumber = None,
    upper: ColumnOrNumber = None,
    p: ColumnOrNumber = None,
    log_p: ColumnOrNumber = None,
    replication_estimate: ColumnOrNumber = None,
    replication_se: ColumnOrNumber = None,
    visitors: str | None = None,
    conversions: str | None = None,
    experiment: str | None = None,
    variant: str | None = None,
    control: str | None = None,
    shipped: str | None = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
    decimal: str | None = None,
    progress: bool = True,
) -> Correction:
    """Correct the significant rows of a DataFrame or a file, or one result.

    The prior is learnt from the rows, or from the `scan` that they were taken from, unless a `prior` is
    given. `intercept` is the known inflation of z², as from LD score regression. `table` says whether the
    rows are all the tests or only hits, which is otherwise judged from their z. `best` says which variant
    wins an experiment, and makes a table with no experiments into one.

    `estimate` to `shipped` name columns that are not recognised, but for `control`, which is a variant's
    label. Without `data`, those up to `replication_se` are one result's numbers. `encoding`, `sheet` and
    `decimal` describe the file.
    """
    test, race = Significance(alpha, sides), BestOfK(best or "highest")
    check_probability("The level", level)
    check_choice("kind of table", table or "all", ("all", "hits"))
    check_choice("selection mechanism", selection, MECHANISMS)
    check_kind("The prior", prior, EffectPrior | str | None, "an EffectPrior, or 'clinical-trials'")
    check_number("The intercept", 1 if intercept is None else intercept, 0.5, 100)
    if prior is not None and scan is not None:
        raise InputError("Give a prior, or a scan to learn one from, but not both.")
    numbers = {"estimate": estimate, "ratio": ratio, "se": se, "variance": variance, "lower": lower}
    numbers |= {"upper": upper, "p": p, "log_p": log_p}
    numbers |= {"replication_estimate": replication_estimate, "replication_se": replication_se}
    labels = {"visitors": visitors, "conversions": conversions, "experiment": experiment}
    labels |= {"variant": variant, "control": control, "shipped": shipped}
    if data is None and any(labels.values()):
        raise InputError("Experiments need a table, with a row for each arm or for each comparison.")
    source, columns = _one_result(numbers) if data is None else (data, stated_columns(numbers | labels))
    effects = read_effects(source, columns, ci_level, test, encoding=encoding, sheet=sheet, decimal=decimal)
    if best and not effects.experiments:
        effects.experiments = Experiments(np.zeros(len(effects.se), int), np.zeros(len(effects.se)))
    hits = np.flatnonzero(test.passes(effects.estimate / effects.se) & effects.is_sized)
    if data is None and sides == 1 and not len(hits):
        raise InputError(
            f"z = {effects.estimate[0] / effects.se[0]:.3f} is not above the one-sided threshold "
            f"{test.critical:.3f}, where the flat-prior posterior is improper."
        )
    if scan is not None:
        beliefs = of_a_scan(_read_scan(scan, columns, ci_level, test, encoding), effects, test, intercept)
    else:
        beliefs = (
            learnt(effects, test, table, intercept, selection) if prior is None else stated(prior, intercept)
        )
    if selection == "redraw-data":
        beliefs = replace(beliefs, repeated=deflated(test, intercept))
    understood = (
        effects.understood[1:] if data is None else effects.understood
    )  # one result has no rows to count
    understood = [*understood, *_assumptions(effects, beliefs, test, selection)]
    answers = beside_their_rows(effects, hits, answers_for(effects, hits, beliefs, test, level, progress))
    return Correction(answers, understood, test, selection, level, effects, beliefs, race, progress)
