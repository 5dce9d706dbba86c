"""Covariates: from column names or a formula to a design matrix, and to the profiles that are reported."""

import keyword
import re
import unicodedata
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from misspec.analysis.wording import label, number
from misspec.errors import InputError, check_choice, describe, listing
from misspec.readers.files import plain
from misspec.readers.table import UserTable
from misspec.readers.tally import Tally

MOST_COEFFICIENTS = 100
MOST_ARMS = 12
_CONTROL = (
    r"(?i)\b(controls?|ctrl|placebo|pbo|comparator|standard|usual care|soc|bsc|observation|untreated|sham)\b"
)
_TREATMENT = r"(?i)treat|trt|(?<![a-z])(arm|rx|therapy|drug|regimen)"
_CODE = r"(?i)((arm|group) ?)?(\w|[\d.]+)|no|yes|false|true"
# A column in a formula: any word that is not a string, a function or a keyword argument. R's names have dots.
_WORD = re.compile(
    r"""'[^']*'|"[^"]*"|`(?P<quoted>[^`]+)`|(?<![\w.])(?P<bare>[^\W\d][\w.]*+)(?!\s*(?:\(|=[^=]))"""
)


def formula_of(table: UserTable, covariates: str | Sequence[str]) -> tuple[str, list[str]]:
    """A formula for names or terms, and the columns that it uses."""
    if isinstance(covariates, str):
        covariates = [covariates] if table.find([covariates]) else re.split(r",(?![^(\[]*[)\]])", covariates)
    terms = []
    for term in filter(None, map(str.strip, covariates)):
        is_name = table.find([term]) or not re.search(r"[-+*:(`]", term)
        terms.append(f"`{table.name(term)}`" if is_name else term)
    used: dict[str, None] = {}

    def quoted(found: re.Match[str]) -> str:
        word = found["quoted"] or found["bare"]
        if word is None or (word.startswith(("np.", "contr.")) and not table.find([word])):
            return found[0]
        used[name := table.name(word)] = None
        return name if name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"

    return _WORD.sub(quoted, " + ".join(terms)), list(used)


def _essence(level: str) -> str:
    """Labels that differ only in case, spacing, a final full stop or Unicode form are one arm."""
    return plain(unicodedata.normalize("NFKC", level)).removesuffix(".")


def spelt_alike(labels: pd.Series, used: np.ndarray | slice = slice(None)) -> pd.Series:
    """Each label in the commonest of its spellings among the rows that are `used`."""
    spellings = labels[used].value_counts().sort_index().sort_values(kind="stable").index
    usual = {_essence(spelling): spelling for spelling in spellings}
    return labels.map({spelling: usual[_essence(spelling)] for spelling in spellings})


def read_covariate(table: UserTable, name: str, tally: Tally, reference: Any = None) -> pd.Series:
    """A column as numbers or, if it holds labels or has a `reference` level, as categories."""
    numbers, unreadable = table.parse(name)
    given = (
        table.frame[table.frame.columns[table.names.index(table.name(name))]]
        if table.frame is not None
        else None
    )
    declared = list(map(str, given.cat.categories)) if given is not None and given.dtype == "category" else []
    if reference is None and not declared and len(unreadable) * 2 <= np.isfinite(numbers).sum():
        numbers = table.numbers(name)  # mostly numbers, so anything else is a slip
        tally.leave_out(np.isnan(numbers), f"with no {table.name(name)}")
        tally.refuse(
            np.isinf(numbers),
            f"Column {table.name(name)!r} is infinite",
            "Correct it, or leave the cell empty.",
        )
        return pd.Series(numbers)
    text = table.text(name).to_pandas()
    tally.leave_out(text.isna().to_numpy(), f"with no {table.name(name)}")
    if not declared:
        text = spelt_alike(text, tally.used)
    levels = declared or sorted(text[tally.used].unique(), key=_essence)
    if reference is not None:
        check_choice(f"level of {name}", str(reference), levels)
        levels.sort(key=lambda level: level != str(reference))
    return text.astype(pd.CategoricalDtype(levels))


@dataclass
class Covariates:
    frame: pd.DataFrame
    x: np.ndarray
    names: list[str]
    spec: Any
    by: str | None = None
    """The column that alone defines the arms, if one was named."""
    referenced: Collection[str] = ()
    """The columns whose reference level was stated."""

    @classmethod
    def build(cls, formula: str, frame: pd.DataFrame) -> Covariates:
        from formulaic import model_matrix

        for name in frame.select_dtypes("category"):
            frame[name] = frame[name].cat.remove_unused_categories()
            if (levels := len(frame[name].cat.categories)) > MOST_COEFFICIENTS:
                raise InputError(
                    f"Covariate {name!r} has {levels:,} different labels, and the limit is "
                    f"{MOST_COEFFICIENTS}."
                )
        if constant := [name for name in frame if frame[name].nunique() < 2]:
            raise InputError(
                f"Covariate {constant[0]!r} is the same in every row that is used. Leave it out."
            )
        try:
            with warnings.catch_warnings(action="ignore"):
                matrix = model_matrix(f"1 + {formula}", frame, na_action="raise", context={})
        except Exception as error:
            raise InputError(f"Cannot use the covariates {formula!r}: {describe(error)}") from None
        if matrix.columns[0] != "Intercept":
            raise InputError("The covariates cannot drop the intercept: it is the family's own location.")
        names = [
            re.sub(r"C\((\w+)[^\[]*\)\[", r"\1[", name)
            .replace("[T.", "[")
            .replace("`", "")
            .replace(".0]", "]")
            for name in matrix.columns[1:]
        ]
        x = matrix.to_numpy(float)[:, 1:]
        if len(names) > MOST_COEFFICIENTS or not np.isfinite(x).all():
            raise InputError(
                f"The covariates must give finite values and at most {MOST_COEFFICIENTS} coefficients. They "
                f"give {len(names)}."
            )
        centred = x - x.mean(axis=0)
        own_share = (
            np.abs(np.diag(np.linalg.qr(centred, mode="r"))) if len(x) > len(names) else np.zeros(len(names))
        )
        if redundant := [
            n
            for n, own, whole in zip(names, own_share, np.linalg.norm(centred, axis=0), strict=True)
            if own <= 1e-8 * whole
        ]:
            raise InputError(
                f"The effect of {listing(redundant)} cannot be told from the other covariates'. Leave it out."
            )
        return cls(frame, x, names, matrix.model_spec)

    def take(self, rows: np.ndarray) -> Covariates:
        return replace(self, frame=self.frame.iloc[rows].reset_index(drop=True), x=self.x[rows])

    def names_of(self, column: str) -> list[str]:
        """The coefficients of the terms that use a column."""
        known = {plain(name): name for name in self.frame}
        check_choice("covariate", plain(column), known)
        return [self.names[place - 1] for place in self.spec.variable_indices[known[plain(column)]]]

    @cached_property
    def factors(self) -> list[str]:
        """The covariates that define arms: labels, and numbers with two values or wrapped in C()."""
        wrapped = set(re.findall(r"C\(`?([^,)`]+)", str(self.spec.formula)))
        return [
            n
            for n in self.frame
            if self.frame[n].dtype == "category" or n in (*wrapped, self.by) or self.frame[n].nunique() == 2
        ]

    @cached_property
    def arm_factors(self) -> list[str]:
        """As many factors, from the first, as give a readable number of arms."""
        factors = [self.by] if self.by else self.factors
        while len(factors) > 1 and len(self.frame[factors].drop_duplicates()) > MOST_ARMS:
            factors = factors[:-1]
        return factors

    @cached_property
    def arms(self) -> pd.DataFrame:
        """The values that define each arm."""
        if not self.arm_factors:
            return pd.DataFrame(index=[0])
        return self.frame.groupby(self.arm_factors, observed=True).size().index.to_frame(index=False)

    def arm_of(self, frame: pd.DataFrame) -> np.ndarray:
        """The arm of each row of covariates, or -1 for a row that is in none."""
        if not self.arm_factors:
            return np.zeros(len(frame), int)
        return pd.MultiIndex.from_frame(self.arms).get_indexer(
            pd.MultiIndex.from_frame(frame[self.arm_factors])
        )

    def control(self) -> dict[str, Any]:
        """The treatment's column and control level: as stated, as labelled, or the first of some codes."""
        factors = [self.by] if self.by else self.factors
        levels = {name: self.frame[name].drop_duplicates().sort_values().tolist() for name in factors}
        treatments = {
            name: own
            for name, own in levels.items()
            if re.search(_TREATMENT, name) or any(re.search(_CONTROL, label(v)) for v in own)
        }
        levels = treatments or levels  # a reference level for `stage` says nothing of the controls
        stated = [{name: own[0]} for name, own in levels.items() if name in self.referenced]
        labelled = [{name: v} for name, own in levels.items() for v in own if re.search(_CONTROL, label(v))]
        coded = [
            {name: own[0]}
            for name, own in levels.items()
            if len(levels) == 1 and all(re.fullmatch(_CODE, label(v)) for v in own)
        ]
        for found in (stated, labelled, coded):
            if len(found) == 1:
                return found[0]
        choices = "; ".join(f"{name} is {listing(map(label, own), 6)}" for name, own in levels.items())
        raise InputError(
            f"It is not clear which arm is the control: {choices}. Say so with one --reference COL=LEVEL "
            "(reference= in Python)."
        )

    @cached_property
    def _typical(self) -> dict[str, Any]:
        return {n: own.mode()[0] if n in self.factors else own.mean() for n, own in self.frame.items()}

    def profiles(
        self, wanted: Sequence[Mapping[str, Any]] | None = None, brief: bool = False
    ) -> dict[str, dict[str, Any]]:
        """The values that each profile sets, by its label. The default is each arm.

        A label also gives the typical values of the rest, unless they are many or it is to be `brief`.
        """
        rows = list(map(self._checked, wanted)) if wanted else self.arms.to_dict("index").values()
        is_whole = len(self._typical) <= 3 and not (brief or self.by)

        def text(row: Mapping[str, Any]) -> str:
            return ", ".join(
                f"{n}={label(v) if n in row or n in self.factors else number(v)}"
                for n, v in {**self._typical, **row}.items()
                if n in row or is_whole
            )

        return {text(row) or ("average" if brief else "typical"): row for row in rows}

    def completed(self, rows: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
        """Rows of covariates, with typical values for those that are not named."""
        return pd.DataFrame([{**self._typical, **row} for row in rows]).astype(self.frame.dtypes)

    def design(self, frame: pd.DataFrame) -> np.ndarray:
        """x for new rows, which must mean what it does for the data even if a term has `age.mean()` in it."""
        count = len(self.frame)
        joined = pd.concat([self.frame, frame.astype(self.frame.dtypes)], ignore_index=True)
        with warnings.catch_warnings(action="ignore"):
            matrix = self.spec.get_model_matrix(joined, na_action="ignore").to_numpy(float)
        if not np.isfinite(matrix).all():
            raise InputError("The covariates' formula is not finite at one of the profiles.")
        if np.array_equal(matrix[:count, 1:], self.x):
            return matrix[count:, 1:]
        # The new rows moved a summary. If that only shifts or rescales columns, the data's rows undo it.
        restored = matrix @ np.linalg.lstsq(matrix[:count], self.x)[0]
        if changed := np.flatnonzero(
            abs(restored[:count] - self.x).max(axis=0) > 1e-7 * self.x.std(axis=0)
        ).tolist():
            raise InputError(
                f"The term {self.names[changed[0]]} depends on the other rows, so it has no value at a "
                "profile. Write its summary as a number, or use center() or scale()."
            )
        return restored[count:]

    def _checked(self, profile: Mapping[str, Any]) -> dict[str, Any]:
        row: dict[str, Any] = {}
        for name, value in profile.items():
            check_choice("covariate", name, self.frame)
            if self.frame[name].dtype == "category":
                row[name] = str(value)
            elif not np.isfinite(row.setdefault(name, float(pd.to_numeric(value, errors="coerce")))):
                raise InputError(f"In a profile, {name} must be a number, not {value!r}.")
            if self.frame[name].dtype == "category" or f"C({name}" in str(self.spec.formula):
                check_choice(f"level of {name}", row[name], self.frame[name].drop_duplicates().sort_values())
        return row
