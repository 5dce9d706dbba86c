"""The names under which a table of effects may hold each thing."""

from collections.abc import Mapping

from misspec.errors import InputError, listing
from misspec.readers.files import plain
from misspec.readers.table import UserTable

LIFTS = ("lift", "uplift", "relative_lift", "relative lift")
COLUMNS = {
    "estimate": (
        *("beta", "estimate", "effect", "effect_size", "b", "log_or", "logor", "log_hr", "loghr", "yi"),
        *("coef", "coefficient", *LIFTS),
    ),
    "ratio": (
        *("odds_ratio", "hazard_ratio", "risk_ratio", "odds ratio", "hazard ratio", "risk ratio"),
        *("or", "hr", "rr"),
    ),
    "se": (
        *("standard_error", "standard error", "se", "log(or)_se", "stderr", "std_err", "std_error"),
        *("std.error", "std. error", "sebeta", "sei"),
    ),
    "variance": ("vi",),
    "lower": (
        *("ci_lower", "lower", "l95", "lcl", "lci", "conf.low", "ci_low", "lower_ci", "lower ci"),
        "lci_effect",
    ),
    "upper": (
        *("ci_upper", "upper", "u95", "ucl", "uci", "conf.high", "ci_high", "upper_ci", "upper ci"),
        "uci_effect",
    ),
    "p": ("p_value", "p", "p.value", "p-value", "p value", "pvalue", "pval", "p_bolt_lmm", "p_bolt_lmm_inf"),
    "log_p": ("neg_log_10_p_value", "neg_log10_p", "log10p", "log(p)"),
    "replication_estimate": ("replication_estimate", "replication_beta", "beta_rep", "rep_beta"),
    "replication_se": ("replication_se", "se_rep", "rep_se"),
}
_EFFECT = ("estimate", "ratio")
_PRECISION = ("se", "variance", "lower", "upper", "p", "log_p")
HTP = "REGENIE's HTP"
_LAYOUTS = {
    "GWAS-SSF": {"standard_error", "base_pair_location"},
    "PLINK 2": {"#chrom", "id", "test"},
    "REGENIE": {"id", "log10p", "extra"},
    HTP: {"effect", "lci_effect", "uci_effect"},
    "SAIGE": {"markerid", "p.value"},
    "METAL": {"markername"},
    "BOLT-LMM": {"p_bolt_lmm_inf"},
    "PLINK 1.9": {"snp", "p", "a1"},
}


def layout_of(table: UserTable) -> str:
    """The genetics program that wrote it, if its header shows one."""
    header = set(map(plain, table.names))
    return next((name for name, marks in _LAYOUTS.items() if marks <= header), "")


def find_columns(table: UserTable, stated: Mapping[str, str]) -> dict[str, str]:
    found = {
        role: table.name(stated[role]) if role in stated else table.find(names)
        for role, names in COLUMNS.items()
    }
    # What the user names is used, whatever else the header offers.
    for family in (_EFFECT, _PRECISION):
        if stated.keys() & set(family):
            found |= {role: None for role in family if role not in stated}
    return {role: name for role, name in found.items() if name}


def what_is_lacking(table: UserTable, columns: Mapping[str, str]) -> InputError | None:
    names = f"The columns are: {listing(table.names, 40)}."
    if not columns.keys() & set(_EFFECT):
        if table.find(["zscore", "z"]):
            return InputError(
                "The table has z-scores but no effect sizes, which a correction needs. In METAL, use SCHEME "
                "STDERR."
            )
        return InputError(
            "No column holds the effect. Name it with --estimate, or --ratio for a ratio, or name counts "
            f"with --conversions and --visitors. {names}"
        )
    if not (columns.keys() & {"se", "variance", "p", "log_p"} or columns.keys() >= {"lower", "upper"}):
        return InputError(
            "No column gives the precision. Name it with --se, --variance, --lower and --upper, or --p. "
            f"{names}"
        )
    if len(columns.keys() & {"replication_estimate", "replication_se"}) == 1:
        return InputError("A replication needs both --replication-estimate and --replication-se.")
    return None
