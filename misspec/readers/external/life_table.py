"""Reading a life table."""

import numpy as np

from misspec.definitions.population import LifeTable
from misspec.errors import InputError, known_options, listing, reading
from misspec.readers.external.columns import column
from misspec.readers.sources import Source, read_table
from misspec.readers.subjects import as_male
from misspec.readers.table import UserTable
from misspec.readers.tally import Tally

_BOTH_SEXES = ("both", "both sexes", "total", "all", "persons")
_OLDEST = 130
_HIGHEST_RATE = 0.5  # under 80. No population comes near it, so a table that does is per 1,000 or in percent.
_AGE_BAND = r"^(\d+)\s*(?:\+|(?:-|–|to)\s*\d+|(?:and|or) (?:over|older))?(?: years?)?$"


def _ages(table: UserTable, name: str) -> np.ndarray:
    """Each row's first age. A band such as 1-4, 110+ or <1 starts at 1, 110 or 0."""
    ages, others = table.parse(name)
    bands = table.text(name, others).to_pandas().str.replace(r"^<\s*1\b.*", "0", regex=True)
    ages = ages.copy()
    ages[others] = bands.str.extract(_AGE_BAND)[0].astype(float)
    return ages


def _by_sex(table: UserTable, tally: Tally) -> list[np.ndarray]:
    """The rows for women and for men. They are the same rows if the table does not give both."""
    if not (name := table.find(["sex", "gender"])):
        return [tally.used, tally.used]
    text = table.text(name).to_pandas()
    male = as_male(text).to_numpy()
    if np.isfinite(male[tally.used]).any():
        tally.leave_out(text.str.lower().isin(_BOTH_SEXES).to_numpy(), "for both sexes")
    if text[tally.used].str.lower().nunique(dropna=False) == 1:
        return [tally.used, tally.used]
    tally.refuse(np.isnan(male), f"Column {name!r} is neither male nor female", "Write the sexes as words.")
    return [tally.used & (male == sex) for sex in (0, 1)]


def _rates(ages: np.ndarray, values: np.ndarray, are_chances: bool) -> tuple[np.ndarray, np.ndarray]:
    """One sex's ages in order, and its deaths a person-year."""
    order = np.argsort(ages, kind="stable")
    ages, values = ages[order], values[order]
    widths = np.diff(ages)
    if len(repeated := ages[1:][widths == 0]):
        raise InputError(f"Age {repeated[0]:g} has several rows. Keep one calendar year and one population.")
    if len(gaps := ages[:-2][np.diff(widths) < 0]):
        raise InputError(f"The ages after {gaps[0]:g} have a gap. Give a row for every age or band.")
    if not are_chances:
        return ages, values
    kept = values < 1  # an open last band has a chance of 1, which says nothing of its rate
    if not kept[:-1].all() or not kept.any():
        raise InputError("Column 'qx' is 1 before the last age. Remove the rows from there on.")
    widths = np.append(widths, widths[-1:] if len(widths) else 1)
    return ages[kept], -np.log1p(-values[kept]) / widths[kept]


@known_options
def life_table(source: Source, encoding: str = "utf-8", decimal: str | None = None) -> LifeTable:
    """Read a table with `age`, the rate `mx` or the chance `qx` of dying at that age, and perhaps `sex`."""
    with reading("the life table"):
        table = read_table(source, ["age", "mx", "qx", "sex"], encoding, decimal=decimal)
        tally = Tally(table)
        age, measure = column(table, ["age", "x"]), column(table, ["mx", "qx", "nmx", "nqx"])
        ages, values = _ages(table, age), table.fractions(measure)
        are_chances = "q" in measure.lower()
        tally.leave_out(np.isnan(values), f"with no {measure}")
        tally.refuse(~((ages >= 0) & (ages <= _OLDEST)), f"Column {age!r} is not an age", "Give it in years.")
        is_too_high = (values > _HIGHEST_RATE) & (ages < 80) & ~(are_chances & (values == 1))
        tally.refuse(
            (values < 0) | (values > (1 if are_chances else 10)) | is_too_high,
            f"Column {measure!r} is out of range",
            "Give it for one person, and not for 100 or 1,000.",
        )
        tally.summary()
        sexes = _by_sex(table, tally)
        if not all(rows.any() for rows in sexes):
            raise InputError(f"One sex is spelt in several ways: {listing(table.text('sex').unique())}.")
        each = [_rates(ages[rows], values[rows], are_chances) for rows in sexes]
    shared = np.unique(np.concatenate([own for own, _ in each]))
    shared = shared[shared >= max(own[0] for own, _ in each)]
    return LifeTable(shared, *(rates[np.searchsorted(own, shared, side="right") - 1] for own, rates in each))
