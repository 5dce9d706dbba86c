"""Reading experiments: conversions and visitors, which variants are rivals, and which were shipped."""

import itertools
import re
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from misspec.errors import InputError, listing
from misspec.readers.effects.cells import counts, fractions
from misspec.readers.effects.effects import Effects, Experiments
from misspec.readers.table import UserTable
from misspec.readers.tally import Tally

_WORDS = {
    "visitors": (
        "visitors",
        "users",
        "sessions",
        "visits",
        "impressions",
        "participants",
        "sample size",
        "n",
    ),
    "conversions": (
        "conversions",
        "converted",
        "successes",
        "clicks",
        "orders",
        "purchases",
        "signups",
        "events",
    ),
    "rate": ("conversion rate", "rate", "cvr", "cr", "ctr"),
}
_CONTROLS = ("control", "ctrl", "baseline", "original", "holdout", "placebo", "a", "0")
_VARIANTS = ("variant", "treatment", "treated", "variation", "challenger", "test", "b")
_LABELS = {
    "experiment": ("experiment", "experiment id", "experiment name", "test id", "test name"),
    "variant": ("variant", "variation", "variant name", "arm", "group", "treatment", "cell"),
    "shipped": ("shipped",),
}
_YES, _NO = (
    ("yes", "y", "true", "1", "1 0", "shipped", "x"),
    ("no", "n", "false", "0", "0 0", "not shipped", ""),
)


def _forms(role: str, sides: Iterable[str]) -> list[str]:
    """The names of a count, with an arm before it or after it."""
    pairs = itertools.product(sides, _WORDS[role])
    return [" ".join(order).strip() for pair in pairs for order in (pair, pair[::-1])]


def headers() -> list[str]:
    """Names that mark the header row."""
    forms = [form for role in _WORDS for form in _forms(role, ("", "control", "a")) if len(form) > 2]
    return [form.replace(" ", joiner) for form in (*forms, *_LABELS["experiment"]) for joiner in " _"]


def _words(text: object) -> str:
    return re.sub(r"[\W_]+", " ", str(text).casefold()).strip()


def _named(table: UserTable, forms: Iterable[str]) -> list[str]:
    known = set(forms)
    return list(dict.fromkeys(name for name in table.names if _words(name) in known))


def _count_column(table: UserTable, role: str, sides: Iterable[str] = ("",)) -> str | None:
    found = _named(table, _forms(role, sides))
    if len(found) > 1:
        option = "--visitors" if role == "visitors" else "--conversions"
        raise InputError(f"{listing(map(repr, found))} could each be the {role}. Name the one with {option}.")
    return found[0] if found else None


def count_columns(table: UserTable, stated: Mapping[str, str]) -> list[tuple[str, str]]:
    """The visitors and the conversions or their rate: one pair for a row of one arm, or two for both arms."""

    def names(role: str, *others: str) -> list[str]:
        if role in stated:
            given = [stated[role]] if table.find([stated[role]]) else stated[role].split(",")
            return [table.name(name.strip()) for name in given]
        for own in (role, *others):
            if all(wide := [_count_column(table, own, sides) for sides in (_CONTROLS[:-1], _VARIANTS)]):
                return list(map(str, wide))
            if long := _count_column(table, own):
                return [long]
        return []

    visitors, conversions = names("visitors"), names("conversions", "rate")
    if (
        len(visitors) == 2
        and "visitors" not in stated
        and _count_column(table, "visitors", ["c", "variant c"])
    ):
        raise InputError("The table has columns for a third arm. Give each variant a row of its own.")
    if len(visitors) == len(conversions) <= 2:
        return list(zip(visitors, conversions, strict=True))
    if stated.keys() & {"visitors", "conversions"}:
        raise InputError(
            "Name one column each with --visitors and --conversions or, if a row has both arms, two each: "
            f"the control's, a comma, and the variant's. The columns are: {listing(table.names, 40)}."
        )
    return []


def _label_column(table: UserTable, role: str, stated: Mapping[str, str], *more: str) -> str | None:
    if role in stated:
        return table.name(stated[role])
    return next((found[0] for form in (*_LABELS[role], *more) if (found := _named(table, [form]))), None)


def _labels(table: UserTable, column: str) -> pd.Series:
    return (
        table.text(column).to_pandas().str.normalize("NFKC").str.replace(r"\s+", " ", regex=True).str.strip()
    )


def _arm(table: UserTable, tally: Tally, visitors: str, conversions: str) -> tuple[np.ndarray, np.ndarray]:
    """Each row's visitors and conversions."""
    size = counts(table, visitors)
    is_rate = any(f" {word} " in f" {_words(conversions)} " for word in _WORDS["rate"])
    if is_rate or "%" in "".join(table.text(conversions).drop_null()[:50].to_pylist()):
        rates, is_per_cent = fractions(table, conversions)
        is_unmarked = not is_per_cent and ("%" in conversions or (rates[tally.used] > 1).any())
        hits = size * rates / (100 if is_unmarked else 1)
    else:
        hits = counts(table, conversions)
        remedy = "If it is a rate, write it with % or put 'rate' in its name."
        tally.refuse(hits % 1 > 0, f"Column {conversions!r} is not a whole number", remedy)
    tally.leave_out(np.isnan(size + hits), f"with no {visitors} or no {conversions}")
    tally.refuse(
        (size % 1 != 0) | (size < 0), f"Column {visitors!r} is not a count", "Check its decimal mark."
    )
    tally.refuse(
        (hits < 0) | (hits > size),
        f"Column {conversions!r} is negative, or exceeds {visitors!r},",
        "Count each visitor as converted once at most.",
    )
    tally.leave_out(size == 0, f"with 0 {visitors}")
    return size, hits


def _experiment_codes(table: UserTable, column: str | None) -> np.ndarray:
    """An empty cell is the experiment above it, as a spreadsheet's merged cells are."""
    if column is None:
        return np.zeros(len(table), int)
    codes = pd.factorize(_labels(table, column).str.casefold().ffill())[0]
    return np.where(codes < 0, codes.max() + 1 + np.arange(len(codes)), codes)


def _controls(
    table: UserTable, stated: Mapping[str, str], codes: np.ndarray, tally: Tally
) -> tuple[np.ndarray, str]:
    """For each row, the place of its experiment's control or -1. And how those were known."""
    if not (column := _label_column(table, "variant", stated)):
        raise InputError(
            "No column names each row's variant. Name it with --variant. The columns are: "
            f"{listing(table.names, 40)}."
        )
    written = _labels(table, column)
    tally.leave_out(written.isna().to_numpy(), f"with no {column}")
    labels = written.map(_words)[tally.used]
    rows = pd.DataFrame({"experiment": codes[tally.used], "label": written.str.casefold()[tally.used]})
    tally.refuse(
        np.isin(np.arange(len(table)), rows.index[rows.duplicated()]),
        f"An experiment has the same {column} again",
        "Keep one row for each variant, or name the column of experiments with --experiment.",
    )
    known = [_words(stated["control"])] if "control" in stated else _CONTROLS
    if "control" not in stated:
        labels = labels.mask(labels.str.contains(r"\bcontrol\b"), "control").str.removeprefix("variant ")
    ranks = labels.map({label: rank for rank, label in enumerate(known)}).dropna()
    if ranks.empty:
        wanted = f"called {stated['control']!r}" if "control" in stated else "plainly a control"
        raise InputError(
            f"No {column} is {wanted}. "
            f"Name it with --control. They are: {listing(written.dropna().unique())}."
        )
    firsts = ranks[ranks == ranks.groupby(rows["experiment"]).transform("min")]
    tally.refuse(
        np.isin(np.arange(len(table)), firsts.index[rows["experiment"][firsts.index].duplicated()]),
        "An experiment has a second control",
        "Name the one to compare with in --control.",
    )
    places = np.full(codes.max() + 1, -1)
    places[codes[firsts.index]] = firsts.index
    return places[codes], f"the {column} {listing(map(repr, written[firsts.index].unique()), 4)}"


def _shipped(table: UserTable, stated: Mapping[str, str], tally: Tally) -> np.ndarray | None:
    if not (column := _label_column(table, "shipped", stated)):
        return None
    words = _labels(table, column).fillna("").map(_words)
    tally.refuse(
        ~words.isin(_YES + _NO).to_numpy(), f"Column {column!r} is not yes or no", "Write one of those."
    )
    return words.isin(_YES).to_numpy()


@np.errstate(all="ignore")
def read_counts(table: UserTable, pairs: list[tuple[str, str]], stated: Mapping[str, str]) -> Effects:
    """Each variant's effect is the log of its conversion rate over its control's."""
    tally = Tally(table)
    arms = [_arm(table, tally, *pair) for pair in pairs]
    column = _label_column(table, "experiment", stated, "test", "site", "centre", "center", "study", "trial")
    is_control = np.zeros(len(table), bool)
    if len(arms) == 2:
        codes = _experiment_codes(table, column) if column else np.arange(len(table))
        control = f"{pairs[0][1]!r} of {pairs[0][0]!r}"
    else:
        codes = _experiment_codes(table, column)
        places, control = _controls(table, stated, codes, tally)
        tally.leave_out(places < 0, "whose experiment has no control")
        is_control = places == np.arange(len(table))
        arms.insert(0, (arms[0][0][places], arms[0][1][places]))
    sizes, hits = np.array(arms).swapaxes(0, 1)
    tally.leave_out(~is_control & (hits.sum(axis=0) == 0), "with no conversion in either arm")
    halves = 0.5 * ((hits == 0) | (hits == sizes)).any(axis=0)
    sizes, hits = sizes + 2 * halves, hits + halves
    variances = 1 / hits - 1 / sizes
    understood, used = tally.summary(), tally.used & ~is_control
    if not used.any():
        raise InputError("No experiment has a variant beside its control.")
    understood.append(
        f"The effect is the ratio of a variant's rate, {pairs[-1][1]!r} of {pairs[-1][0]!r}, to that of its "
        f"control, {control}. It is corrected on the log scale. The controls' median rate is "
        f"{np.median((hits[0] / sizes[0])[used]):.2%}."
    )
    shipped = _shipped(table, stated, tally)
    # Rows that each have their own control's counts share it only if those are the same.
    is_shared = pd.Series(arms[0][0][used]).groupby(codes[used]).transform("nunique").to_numpy() == 1
    control_se = np.sqrt(variances[0, used]) * is_shared
    experiments = Experiments(codes[used], control_se, None if shipped is None else shipped[used])
    estimate, se = np.diff(np.log(hits / sizes), axis=0)[0], np.sqrt(variances.sum(axis=0))
    every = np.ones(used.sum(), bool)
    return Effects(table, used, estimate[used], se[used], every, every, understood, experiments=experiments)


def experiments_in(table: UserTable, stated: Mapping[str, str], used: np.ndarray) -> Experiments | None:
    """Of a table of estimates, if it has a column of experiments or of what was shipped."""
    tally = Tally(table)
    tally.used &= used
    column, shipped = _label_column(table, "experiment", stated), _shipped(table, stated, tally)
    if column is None and shipped is None:
        return None
    codes = _experiment_codes(table, column) if column else np.arange(len(table))
    return Experiments(codes[used], np.zeros(used.sum()), None if shipped is None else shipped[used])
