"""Reading any table of effects, by the columns that it turns out to have."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from misspec.definitions.selection import Significance
from misspec.errors import check_kind, check_probability
from misspec.readers.effects.columns import COLUMNS, LIFTS, find_columns, what_is_lacking
from misspec.readers.effects.effects import Effects, Experiments
from misspec.readers.effects.estimates import read_estimates
from misspec.readers.effects.experiments import count_columns, experiments_in, headers, read_counts
from misspec.readers.files import plain
from misspec.readers.sources import Source, read_table


def stated_columns(roles: Mapping[str, Any]) -> dict[str, str]:
    """Those of a function's options for naming columns that were given."""
    stated = {role: name for role, name in roles.items() if name is not None}
    for role, name in stated.items():
        check_kind(f"With a table, `{role}`", name, str, "the name of a column")
    return stated


def read_effects(
    source: Source, stated: Mapping[str, str], ci_level: float, test: Significance, **file_options: Any
) -> Effects:
    """`stated` names columns by their role. The others are recognised by their header."""
    check_probability("The level of the confidence limits", ci_level)
    known = [name for names in COLUMNS.values() for name in names]
    table = read_table(source, [*stated.values(), *known, *headers()], **file_options)
    columns = find_columns(table, stated)
    lacking, is_lift = what_is_lacking(table, columns), plain(columns.get("estimate", "")) in LIFTS
    may_count = (lacking or is_lift) and not stated.keys() & COLUMNS.keys()
    if (may_count or stated.keys() & {"visitors", "conversions"}) and (pairs := count_columns(table, stated)):
        return read_counts(table, pairs, stated)
    if lacking:
        raise lacking
    effects = read_estimates(table, columns, "estimate" in stated, ci_level, test)
    effects.experiments = experiments_in(table, stated, effects.used)
    if is_lift and not effects.experiments:
        effects.experiments = Experiments(np.arange(len(effects.se)), np.zeros(len(effects.se)))
    return effects
