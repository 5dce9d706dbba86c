"""Covariates: from column names or a formula to a design matrix, and to the profiles that are reported."""

import keyword
import re
import unicodedata
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from misspec.analysis.tables import label, number
from misspec.errors import InputError, check_choice, describe, listing
from misspec.readers.files import plain
from misspec.readers.table import Tally, UserTable

MOST_COEFFICIENTS = 100
_MOST_PROFILES = 12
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
    spellings = text[tally.used].value_counts().sort_index().sort_values(kind="stable").index
    usual = {_essence(spelling): spelling for spelling in spellings}
    if not declared:
        text = text.map({spelling: usual[_essence(spelling)] for spelling in spellings})
    levels = declared or [usual[key] for key in sorted(usual)]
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

    @classmethod
    def build(cls, formula: str, frame: pd.DataFrame) -> "Covariates":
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

    @property
    def factors(self) -> list[str]:
        """The covariates that define arms: labels, and numbers with two values or wrapped in C()."""
        wrapped = set(re.findall(r"C\(`?([^,)`]+)", str(self.spec.formula)))
        return [
            n
            for n in self.frame
            if self.frame[n].dtype == "category" or n in wrapped or self.frame[n].nunique() == 2
        ]

    @property
    def arm_factors(self) -> list[str]:
        """As many factors, from the first, as give a readable number of arms."""
        factors = self.factors
        while len(factors) > 1 and len(self.frame[factors].drop_duplicates()) > _MOST_PROFILES:
            factors = factors[:-1]
        return factors

    def arms(self) -> tuple[np.ndarray, pd.DataFrame]:
        """Each subject's arm, and the values that define each arm."""
        if not (factors := self.arm_factors):
            return np.zeros(len(self.frame), int), pd.DataFrame(index=[0])
        groups = self.frame.groupby(factors, observed=True)
        return groups.ngroup().to_numpy(), groups.size().index.to_frame(index=False)

    def profiles(self, wanted: Sequence[Mapping[str, Any]] | None = None) -> dict[str, np.ndarray]:
        """Rows of the design by label: each arm by default.

        Covariates that are not named take typical values.
        """
        factors = self.factors
        typical = {n: self.frame[n].mode()[0] if n in factors else self.frame[n].mean() for n in self.frame}
        rows = (
            [self._checked(profile) for profile in wanted]
            if wanted
            else self.arms()[1].to_dict("index").values()
        )
        table = pd.DataFrame([typical | row for row in rows]).astype(self.frame.dtypes)
        matrix = self.spec.get_model_matrix(table).to_numpy(float)[:, 1:]
        labels = [
            ", ".join(
                f"{n}={label(v) if n in row or n in factors else number(v)}"
                for n, v in (typical | row).items()
                if n in row or len(typical) <= 3
            )
            for row in rows
        ]
        return dict(zip([text or "typical" for text in labels], matrix, strict=True))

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
