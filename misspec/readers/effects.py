"""Reading a table of estimated effects, in the layouts that users and genetics programs write."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import ndtri, ndtri_exp

from misspec.errors import InputError, check_probability, listing
from misspec.readers.files import plain
from misspec.readers.table import Source, Tally, UserTable, read_table

COLUMNS = {
    "estimate": (
        "beta",
        "estimate",
        "effect",
        "effect_size",
        "b",
        "log_or",
        "logor",
        "log_hr",
        "loghr",
        "yi",
        "coef",
        "coefficient",
    ),
    "ratio": (
        "odds_ratio",
        "hazard_ratio",
        "risk_ratio",
        "odds ratio",
        "hazard ratio",
        "risk ratio",
        "or",
        "hr",
        "rr",
    ),
    "se": (
        "standard_error",
        "standard error",
        "se",
        "log(or)_se",
        "stderr",
        "std_err",
        "std_error",
        "std.error",
        "std. error",
        "sebeta",
        "sei",
    ),
    "lower": ("ci_lower", "lower", "l95", "lcl", "lci", "conf.low", "ci_low", "lower_ci", "lower ci"),
    "upper": ("ci_upper", "upper", "u95", "ucl", "uci", "conf.high", "ci_high", "upper_ci", "upper ci"),
    "p": ("p_value", "p", "p.value", "p-value", "p value", "pvalue", "pval", "p_bolt_lmm_inf", "p_bolt_lmm"),
    "log_p": ("neg_log_10_p_value", "neg_log10_p", "log10p", "log(p)"),
    "replication_estimate": ("replication_estimate", "replication_beta", "beta_rep", "rep_beta"),
    "replication_se": ("replication_se", "se_rep", "rep_se"),
}
_CHECKED_ROWS = 2000
_LAYOUTS = {
    "GWAS-SSF": {"standard_error", "base_pair_location"},
    "PLINK 2": {"#chrom", "id", "test"},
    "REGENIE": {"id", "log10p", "extra"},
    "SAIGE": {"markerid", "p.value"},
    "METAL": {"markername"},
    "BOLT-LMM": {"p_bolt_lmm_inf"},
    "PLINK 1.9": {"snp", "p", "a1"},
}


@dataclass
class Effects:
    """The usable rows of a table. Ratios are on the log scale."""

    table: UserTable
    used: np.ndarray
    estimate: np.ndarray
    se: np.ndarray
    is_ratio: bool
    replication: tuple[np.ndarray, np.ndarray] | None
    understood: list[str]

    def rows(self, chosen: np.ndarray) -> np.ndarray:
        """The places in the table of some of the usable rows."""
        return chosen if self.used.all() else np.flatnonzero(self.used)[chosen]


def _log_p_values(
    table: UserTable, column: str, is_log: bool, tally: Tally, needed: np.ndarray
) -> np.ndarray:
    """Natural logs of the p-values. One too small for a float, such as 1e-400, is read from its text."""
    values = table.numbers(column)
    if is_log:  # some programs write log10 p and some minus that, and p is at most 1
        return -np.abs(values) * np.log(10)
    tally.refuse(
        needed & ((values < 0) | (values > 1)),
        f"Column {column!r} is not between 0 and 1",
        "If it holds -log10 p, name it with --log-p.",
    )
    logs = np.log(values)
    tiny = np.flatnonzero(needed & (values < 1e-300))
    logs[tiny] = [
        float(Decimal(text.replace(",", ".").replace("−", "-")).ln())
        for text in table.text(column, tiny).to_pylist()
    ]
    tally.refuse(
        needed & np.isinf(logs),
        f"Column {column!r} is 0, with no standard error to go by,",
        "Give the SE, or the p-value in full, such as 1e-400.",
    )
    return logs


def _rows_where(table: UserTable, column: str, values: set[str]) -> np.ndarray:
    cells = table.columns[table.names.index(column)].cast(pa.string())
    spellings = [text for text in cells.unique().to_pylist() if text and plain(text) in values]
    return pc.is_in(cells, pa.array(spellings, pa.string())).to_numpy()


def _only_variants(table: UserTable, tally: Tally) -> None:
    if (test := table.find(["TEST"])) and table.find(["ID", "SNP"]):
        if (additive := _rows_where(table, test, {"add", "add-wgr-lr", "add-wgr-firth"})).any():
            tally.leave_out(~additive, f"whose {test} is not ADD")
        elif (
            table.find(["#CHROM", "CHROM", "CHR"]) and len(kinds := table.text(test).drop_null().unique()) > 1
        ):
            raise InputError(
                f"Column {test!r} has {listing(kinds.to_pylist())} and no ADD, so it is not clear which rows "
                "are variants. Keep only those."
            )
    if extra := table.find(["EXTRA"]):
        tally.leave_out(_rows_where(table, extra, {"test_fail"}), "marked TEST_FAIL")


def _find_columns(table: UserTable, stated: Mapping[str, str]) -> dict[str, str]:
    found = {
        role: table.name(stated[role]) if role in stated else table.find(names)
        for role, names in COLUMNS.items()
    }
    # What the user names is used, whatever else the header offers.
    for family in (("estimate", "ratio"), ("se", "lower", "upper", "p", "log_p")):
        if stated.keys() & set(family):
            found |= {role: None for role in family if role not in stated}
    columns = {role: name for role, name in found.items() if name}
    if not columns.keys() & {"estimate", "ratio"}:
        if table.find(["zscore", "z"]):
            raise InputError(
                "The table has z-scores but no effect sizes, which a correction needs. In METAL, use SCHEME "
                "STDERR."
            )
        raise InputError(
            "No column holds the effect. Name it with --estimate, or --ratio for a ratio. The columns are: "
            f"{listing(table.names, 40)}."
        )
    if not (columns.keys() & {"se", "p", "log_p"} or columns.keys() >= {"lower", "upper"}):
        raise InputError(
            "No column gives the precision. Name it with --se, --lower and --upper, or --p. The columns "
            f"are: {listing(table.names, 40)}."
        )
    if len(columns.keys() & {"replication_estimate", "replication_se"}) == 1:
        raise InputError("A replication needs both --replication-estimate and --replication-se.")
    return columns


class _Reader:
    def __init__(self, table: UserTable, columns: Mapping[str, str]) -> None:
        self.table = table
        self.columns = columns
        self.tally = Tally(table)
        _only_variants(table, self.tally)
        estimate = table.numbers(columns["estimate"]) if "estimate" in columns else None
        self.is_ratio = "ratio" in columns and (estimate is None or bool(np.isnan(estimate).all()))
        self.effect = columns["ratio" if self.is_ratio else "estimate"]
        self.estimate = self._on_scale(self.effect, True) if self.is_ratio or estimate is None else estimate
        self.tally.leave_out(~np.isfinite(self.estimate), f"with no {self.effect}")

    def _on_scale(self, column: str, is_ratio: bool) -> np.ndarray:
        values = self.table.numbers(column)
        if is_ratio:
            self.tally.refuse(
                values <= 0,
                f"Column {column!r} is 0 or less",
                "A ratio is positive. If these are log ratios, name them with --estimate.",
            )
        return np.log(values) if is_ratio else values

    def _positive(self, column: str) -> np.ndarray:
        se = self.table.numbers(column)
        self.tally.refuse(
            se <= 0,
            f"Column {column!r} is 0 or less",
            "A standard error is positive: give more digits, or leave the cell empty.",
        )
        return se

    def standard_errors(self, reach: float, p_sides: int) -> tuple[np.ndarray, list[str]]:
        """Each row's SE from the best source that it has, and those sources in words."""
        columns = self.columns
        se = np.broadcast_to(np.nan, len(self.table))
        sources = []
        if "se" in columns:
            se = self._positive(columns["se"])
            sources.append(f"is {columns['se']!r}" + (" (on the log scale)" if self.is_ratio else ""))
        if (needed := self.tally.used & np.isnan(se)).any() and columns.keys() >= {"lower", "upper"}:
            lower, upper = (self._on_scale(columns[end], self.is_ratio) for end in ("lower", "upper"))
            names = f"{columns['lower']!r} and {columns['upper']!r}"
            amiss = (lower > self.estimate) | (self.estimate > upper) | (lower >= upper)
            self.tally.refuse(
                needed & amiss, f"{names} do not enclose {self.effect!r}", "Check their order and scale."
            )
            se = np.where(needed, (upper - lower) / (2 * reach), se)
            sources.append(f"comes from the limits {names}, which are {reach:.3g} SEs from it")
        role = next((role for role in ("log_p", "p") if role in columns), None)
        if role and (needed := self.tally.used & np.isnan(se)).any():
            z = -ndtri_exp(
                _log_p_values(self.table, columns[role], role == "log_p", self.tally, needed)
                - np.log(p_sides)
            )
            if p_sides == 1:
                self.tally.refuse(
                    needed & (z * self.estimate < 0),
                    f"The one-sided {columns[role]!r} contradicts the sign of {self.effect!r}",
                    "It is below 0.5 just when the effect is positive.",
                )
            se = np.where(needed, np.abs(self.estimate / z), se)
            sources.append(
                f"comes from the {'two' if p_sides == 2 else 'one'}-sided p-value in {columns[role]!r}"
            )
        self.tally.leave_out(~(np.isfinite(se) & (se > 0)), "with nothing to give a standard error")
        return se, sources

    def replication(self) -> tuple[np.ndarray, np.ndarray] | None:
        if "replication_se" not in self.columns:
            return None
        column = self.columns["replication_estimate"]
        again = self._on_scale(column, self.is_ratio and "beta" not in plain(column))
        return again[self.tally.used], self._positive(self.columns["replication_se"])[self.tally.used]


def _clearly_nearer(misses: np.ndarray, other_misses: np.ndarray, least: float) -> bool:
    """Whether another reading of a table explains its redundant columns much better than ours does."""
    known = np.isfinite(misses + other_misses)
    return bool(
        known.any() and np.mean(np.abs(misses[known])) > max(least, 3 * np.mean(np.abs(other_misses[known])))
    )


def _check_scale(table: UserTable, columns: Mapping[str, str], is_ratio: bool, reach: float) -> None:
    """Refuse ratios that pass for differences, which all look significant, and SEs of the ratio itself."""
    sample = replace(table, columns=[column[:_CHECKED_ROWS] for column in table.columns])
    roles = ("ratio" if is_ratio else "estimate", "se", "lower", "upper", "p")
    value, se, lower, upper, p = (
        sample.parse(columns[role])[0] if role in columns else np.full(len(sample), np.nan) for role in roles
    )
    z = -ndtri(p / 2)
    log_width = np.log(upper / lower)
    if is_ratio:
        implied = np.where(np.isfinite(log_width), log_width / (2 * reach), np.abs(np.log(value) / z))
        if _clearly_nearer(np.log(se / implied), np.log(se / value / implied), 0.05):
            raise InputError(
                f"Column {columns['se']!r} looks like the SE of the ratio, not of its log. Use the limits "
                "with --lower and --upper, or the p-value with --p."
            )
    elif not (value <= 0).any() and (
        _clearly_nearer(
            ((lower + upper) / 2 - value) / (upper - lower),
            (np.log(lower * upper) / 2 - np.log(value)) / log_width,
            0.02,
        )
        or (
            _clearly_nearer(value / se - z, np.abs(np.log(value)) / se - z, 1)
            and np.nanmedian(np.abs(np.abs(np.log(value)) / se - z)) < 0.1
        )
    ):
        raise InputError(
            f"Going by its limits or p-values, {columns['estimate']!r} looks like a ratio. Name it with "
            "--ratio (ratio= in Python). If it is a difference, name its standard error with --se."
        )


@np.errstate(all="ignore")
def read_effects(
    source: Source, stated: Mapping[str, str], ci_level: float = 0.95, p_sides: int = 2, **file_options: Any
) -> Effects:
    """`stated` names columns by their role in `COLUMNS`. The others are recognised by their header."""
    check_probability("The level of the confidence limits", ci_level)
    table = read_table(
        source, [*stated.values(), *(name for names in COLUMNS.values() for name in names)], **file_options
    )
    columns = _find_columns(table, stated)
    reach = float(ndtri((1 + ci_level) / 2))
    reader = _Reader(table, columns)
    se, sources = reader.standard_errors(reach, p_sides)
    _check_scale(table, columns, reader.is_ratio, reach)
    header = set(map(plain, table.names))
    layout = next((f"The layout is {name}. " for name, marks in _LAYOUTS.items() if marks <= header), "")
    scale = ", a ratio, corrected on the log scale" if reader.is_ratio else ""
    understood = [
        *reader.tally.summary(),
        f"{layout}The effect is {reader.effect!r}{scale}. Its SE {', or else '.join(sources)}.",
    ]
    if replication := reader.replication():
        understood.append(
            f"Replications are in {columns['replication_estimate']!r} and {columns['replication_se']!r}."
        )
    used = reader.tally.used
    estimate, se = (values if used.all() else values[used] for values in (reader.estimate, se))
    return Effects(table, used, estimate, se, reader.is_ratio, replication, understood)
