"""Reading a table of estimated effects, in the layouts that users and genetics programs write."""

from collections.abc import Mapping
from dataclasses import dataclass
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
    rows: np.ndarray
    estimate: np.ndarray
    se: np.ndarray
    is_ratio: bool
    replication: tuple[np.ndarray, np.ndarray] | None
    understood: list[str]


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
    logs, tiny = np.log(values), np.flatnonzero(needed & (values < 1e-300))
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
    if (test := table.find(["TEST"])) and (
        additive := _rows_where(table, test, {"add", "add-wgr-lr", "add-wgr-firth"})
    ).any():
        tally.leave_out(~additive, f"whose {test} is not ADD")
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


@np.errstate(all="ignore")
def read_effects(
    source: Source, stated: Mapping[str, str], ci_level: float = 0.95, p_sides: int = 2, **file_options: Any
) -> Effects:
    """`stated` names columns by their role in `COLUMNS`. The others are recognised by their header."""
    check_probability("The level of the confidence limits", ci_level)
    table = read_table(
        source, [*stated.values(), *(name for names in COLUMNS.values() for name in names)], **file_options
    )
    columns, tally = _find_columns(table, stated), Tally(table)
    _only_variants(table, tally)
    estimate = table.numbers(columns["estimate"]) if "estimate" in columns else None
    is_ratio = "ratio" in columns and (estimate is None or bool(np.isnan(estimate).all()))
    effect = columns["ratio" if is_ratio else "estimate"]

    def on_scale(column: str, logged: bool = is_ratio) -> np.ndarray:
        values = table.numbers(column)
        if logged:
            tally.refuse(
                values <= 0,
                f"Column {column!r} is 0 or less",
                "A ratio is positive. If these are log ratios, name them with --estimate.",
            )
        return np.log(values) if logged else values

    estimate = on_scale(effect) if is_ratio or estimate is None else estimate
    tally.leave_out(~np.isfinite(estimate), f"with no {effect}")
    se, sources = np.full(len(table), np.nan), []
    if "se" in columns:
        se = table.numbers(columns["se"])
        tally.refuse(
            se <= 0,
            f"Column {columns['se']!r} is 0 or less",
            "A standard error is positive: give more digits, or leave the cell empty.",
        )
        sources.append(f"is {columns['se']!r}" + " (on the log scale)" * is_ratio)
    if (needed := tally.used & np.isnan(se)).any() and columns.keys() >= {"lower", "upper"}:
        lower, upper = on_scale(columns["lower"]), on_scale(columns["upper"])
        names = f"{columns['lower']!r} and {columns['upper']!r}"
        tally.refuse(
            needed & ((lower > estimate) | (estimate > upper) | (lower >= upper)),
            f"{names} do not enclose {effect!r}",
            "Check their order and scale.",
        )
        if not is_ratio:
            _refuse_hidden_ratios(estimate, lower, upper, needed, effect)
        se = np.where(needed, (upper - lower) / (2 * ndtri((1 + ci_level) / 2)), se)
        sources.append(f"comes from the {100 * ci_level:g}% limits {names}")
    if (needed := tally.used & np.isnan(se)).any() and (
        role := next((r for r in ("log_p", "p") if r in columns), None)
    ):
        z = np.abs(
            ndtri_exp(
                _log_p_values(table, columns[role], role == "log_p", tally, needed)[needed] - np.log(p_sides)
            )
        )
        se = np.array(se)
        se[needed] = np.abs(estimate[needed]) / z
        sources.append(
            f"comes from the {'two' if p_sides == 2 else 'one'}-sided p-value in {columns[role]!r}"
        )
    tally.leave_out(~(np.isfinite(se) & (se > 0)), "with nothing to give a standard error")
    replication = None
    if "replication_se" in columns:
        again, again_se = (
            on_scale(
                columns["replication_estimate"],
                is_ratio and "beta" not in plain(columns["replication_estimate"]),
            ),
            table.numbers(columns["replication_se"]),
        )
        tally.refuse(
            again_se <= 0,
            f"Column {columns['replication_se']!r} is 0 or less",
            "A standard error is positive.",
        )
        replication = again[tally.used], again_se[tally.used]
    header = set(map(plain, table.names))
    layout = next((f"The layout is {name}. " for name, marks in _LAYOUTS.items() if marks <= header), "")
    scale = ", a ratio, corrected on the log scale" * is_ratio
    understood = [
        *tally.summary(),
        f"{layout}The effect is {effect!r}{scale}. Its SE {', or else '.join(sources)}.",
    ]
    if replication:
        understood.append(
            f"Replications are in {columns['replication_estimate']!r} and {columns['replication_se']!r}."
        )
    return Effects(
        table,
        np.flatnonzero(tally.used),
        estimate[tally.used],
        se[tally.used],
        is_ratio,
        replication,
        understood,
    )


def _refuse_hidden_ratios(
    estimate: np.ndarray, lower: np.ndarray, upper: np.ndarray, rows: np.ndarray, column: str
) -> None:
    """Ratios taken for differences would all look significant. Their limits give them away."""
    estimate, lower, upper = (
        values[rows & np.isfinite(lower + upper)] for values in (estimate, lower, upper)
    )
    if len(estimate) and (lower > 0).all():
        off_centre = np.abs((lower + upper) / 2 - estimate) / (upper - lower)
        off_centre_in_logs = np.abs(np.log(lower * upper) / 2 - np.log(estimate)) / np.log(upper / lower)
        if np.median(off_centre) > max(0.02, 2 * np.median(off_centre_in_logs)):
            raise InputError(
                f"The limits are symmetric about {column!r} on the log scale, so it looks like a ratio. Name "
                "it with "
                f"--ratio (ratio= in Python). If it is a difference, give its standard error."
            )
