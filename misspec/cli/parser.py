"""The commands and their options. Each default is stated by the function that the command calls."""

import argparse
from collections.abc import Callable
from pathlib import Path

import misspec
from misspec.definitions.family_names import CURE_SUFFIX, FLEXIBLE_FAMILIES, STANDARD_FAMILIES
from misspec.definitions.units import IN_A_YEAR


def _numbers(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} should look like NAME=VALUE")
    return name.strip(), value.strip()


def _profile(text: str) -> dict[str, str]:
    return dict(map(_pair, text.split(",")))


def _ancillary(text: str) -> tuple[str, str | None]:
    return _pair(text) if "=" in text else (text, None)


def _at_least(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least {least}")
        return int(text)

    return whole_number


def _add_file_options(parser: argparse.ArgumentParser, *others: str) -> None:
    add = parser.add_argument_group("the file").add_argument
    add("--encoding", help="if it is not UTF-8")
    add("--decimal", choices=".,", metavar="MARK", help="'.' or ',', if 1,234 could mean either")
    if "sheet" in others:
        add("--sheet", help="of an Excel workbook")
    if "missing" in others:
        add("--missing", metavar="M[,M]", help="further markers of a missing value, such as 999")


def _add_extrapolation_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("beyond the trial").add_argument
    add("--discount", type=float, metavar="RATE", help="a yearly rate, such as 0.035")
    add(
        "--life-table",
        metavar="FILE",
        help="age, qx or mx, and perhaps sex: the families become excess hazards",
    )
    add("--age", metavar="A", help="in years at time 0, for the life table: a number or a column")
    add("--male", metavar="M", help="the share of men, or COL=VALUE (default: the column sex, or else half)")
    add(
        "--wane",
        type=_numbers,
        metavar="FROM,TO",
        help="the times between which the treatment's effect fades",
    )
    add(
        "--external",
        metavar="FILE",
        help="start, stop, at_risk, survivors: a registry of people like the controls",
    )


def _add_survival_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", metavar="FILE", help="CSV, TSV, Excel, Parquet, SAS, Stata or SPSS; 'lung' is an example"
    )
    add = parser.add_argument_group("the data").add_argument
    add(
        "--time",
        required=True,
        metavar="COL",
        help="time of the event or of censoring, or an interval's lower end",
    )
    add("--event", metavar="COL", help="whether the event happened")
    add("--event-value", metavar="V[,V]", help="the values that mean an event, if that is not clear")
    add(
        "--upper", metavar="COL", help="in place of --event: an interval's upper end, empty if right censored"
    )
    add("--entry", metavar="COL", help="time of delayed entry")
    add("--start", metavar="COL", help="the date on which follow-up began, if the times are dates")
    add("--unit", choices=IN_A_YEAR, help="of the times, if their column's name does not say")
    add("--year", type=float, metavar="LENGTH", help="a year in the times' unit, if it is none of those")
    add("--weights", metavar="COL", help="case weights, or counts of subjects")
    add("--covariates", metavar="A,B", help="columns, or a formula such as 'age + C(stage)'")
    add("--reference", type=_pair, action="append", metavar="COL=LEVEL", help="a reference level")
    add("--endpoint", metavar="CODE", help="the PARAMCD to use in an ADaM table")
    add("--where", type=_pair, action="append", metavar="COL=VALUE", help="use only the rows with this value")
    models = parser.add_argument_group("the models")
    arms = models.add_mutually_exclusive_group().add_argument
    arms("--by", metavar="COL", help="fit these arms only apart (default: arms are fitted both ways)")
    arms("--joint", dest="by", action="store_false", help="fit the arms only jointly")
    add = models.add_argument
    add(
        "--ancillary",
        type=_ancillary,
        action="append",
        metavar="PARAMETER[=A,B]",
        help="a further parameter that the covariates reach, such as shape",
    )
    add(
        "--family",
        metavar="F,G",
        help=(
            f"{', '.join(STANDARD_FAMILIES)} (default: all those), "
            f"{', '.join(FLEXIBLE_FAMILIES)}, spline-hazard-K, spline-odds-K, or any with {CURE_SUFFIX}"
        ),
    )
    add(
        "--prior",
        dest="priors",
        type=_pair,
        action="append",
        metavar="NAME=PRIOR",
        help="such as 'weibull.shape=LogNormal(0, 0.5)'",
    )
    add("--times", type=_numbers, metavar="T,U", help="at which to give survival")
    add("--horizon", type=float, metavar="T", help="of the RMST")
    add(
        "--profile",
        dest="profiles",
        type=_profile,
        action="append",
        metavar="A=1,B=x",
        help="covariate values to report (default: each arm)",
    )
    add("--average", action="store_true", help="average the curves over the trial's subjects")
    add("--level", type=float, help="of the intervals (default: 0.95)")
    _add_extrapolation_options(parser)
    _add_file_options(parser, "sheet", "missing")


def _add_workers(add: Callable[..., object]) -> None:
    add("--workers", type=_at_least(1), metavar="W", help="processes (default: all cores, if that pays)")


def _add_run_options(parser: argparse.ArgumentParser, replicates: int) -> None:
    add = parser.add_argument_group("the run").add_argument
    add("--replicates", type=_at_least(1), metavar="N", help=f"for each scenario (default: {replicates})")
    _add_workers(add)
    add("--scheduler", metavar="ADDRESS", help="of a Dask cluster to run on")
    add("--mcse", type=_pair, action="append", metavar="MEASURE=SE", help="stop early at this Monte Carlo SE")


def _add_threshold_options(parser: argparse.ArgumentParser, alpha_help: str, is_required: bool) -> None:
    parser.add_argument("--alpha", type=float, required=is_required, help=alpha_help)
    parser.add_argument(
        "--sides", type=int, choices=(1, 2), help="1 if only positive effects could pass (default: 2)"
    )
    parser.add_argument("--level", type=float, help="of the intervals (default: 0.95)")


def _add_column_options(parser: argparse.ArgumentParser, title: str, *more: str) -> None:
    add = parser.add_argument_group(title).add_argument
    for name in ("estimate", "ratio", "se", "variance", "lower", "upper", "p", *more):
        add(f"--{name}", metavar="X")
    add("--ci-level", type=float, metavar="L", help="of --lower and --upper (default: 0.95)")


def _add_combine_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="FILE", help="a table with a row for each site")
    _add_threshold_options(parser, "the threshold that the discovery passed (default: 0.05)", False)
    parser.add_argument("--discovery", metavar="SITE", help="(default: the most significant)")
    parser.add_argument("--scale", type=float, metavar="S", help="of the priors (default: follows the data)")
    _add_column_options(parser, "columns that are not recognised", "site")
    _add_file_options(parser, "sheet")


def _add_correct_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", metavar="FILE", nargs="?", help="hits, experiments or a whole scan; omit it for one result"
    )
    _add_threshold_options(parser, "the threshold at which results were selected", True)
    title = "columns that are not recognised or, without a file, one result's numbers"
    _add_column_options(parser, title, "log-p", "replication-estimate", "replication-se")
    add = parser.add_argument_group("experiments").add_argument
    for name in ("visitors", "conversions"):
        add(f"--{name}", metavar="COL[,COL]", help="if a row has both arms, the control's first")
    for name in ("experiment", "variant", "shipped"):
        add(f"--{name}", metavar="COL")
    add("--control", metavar="LABEL", help="the variant that the others are compared with")
    add("--best", choices=("highest", "lowest"), help="which variant wins (default: highest)")
    add = parser.add_argument_group("the prior, which by default is learnt from the table").add_argument
    add("--prior", choices=("clinical-trials",), help="a published one")
    add("--scan", metavar="FILE", help="the whole scan that the rows were taken from")
    add("--intercept", type=float, metavar="X", help="the known inflation of z², as from LD score regression")
    add(
        "--table",
        choices=("all", "hits"),
        help="whether the rows are all the tests (default: judged from their z)",
    )
    add("--xi", type=float, help="the share of real effects, with --slab-sd (default: 0.5)")
    add("--slab-sd", type=float, metavar="SD", help="the SD of real effects, on the log scale for ratios")
    add(
        "--selection",
        choices=("redraw-both", "redraw-data"),
        help="how the results were selected (default: redraw-both)",
    )
    _add_file_options(parser, "sheet")


def _add_export_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("exports").add_argument
    add("--draws", type=_at_least(1), metavar="N", help="also write this many curves to curve_draws.csv")
    add("--workbook", action="store_true", help="also write workbook.xlsx, for a cost-effectiveness model")
    add("--cycle", type=float, metavar="LENGTH", help="of the workbook's cycles (default: a month)")


def _add_reconstruct_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("curve", metavar="CURVE", help="a table of time and survival, and perhaps arm")
    parser.add_argument("--at-risk", required=True, metavar="FILE", help="a table of time and at_risk")
    parser.add_argument("--events", type=_at_least(0), metavar="N", help="their total, if it was published")
    _add_file_options(parser)


def parser() -> argparse.ArgumentParser:
    main = argparse.ArgumentParser(prog="misspec", description=misspec.__doc__)
    main.add_argument("--version", action="version", version=f"misspec {misspec.__version__}")
    commands = main.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        # Options that are not given stay out, so that each default is stated once, by the Python twin.
        own = commands.add_parser(name, help=summary, description=summary, argument_default=argparse.SUPPRESS)
        own.add_argument(
            "--out",
            type=Path,
            metavar="DIR",
            help=f"for the tables and report.html (default: results/{'NAME' if name == 'run' else name})",
        )
        own.add_argument("--figures", choices=("png", "pdf", "svg"), help="save the figures in this form too")
        if name not in ("correct", "reconstruct"):
            own.add_argument("--seed", type=_at_least(0), metavar="S", help="(default: 0)")
        return own

    run = command("run", "Run a simulation study.")
    run.add_argument(
        "study",
        metavar="STUDY",
        help="survival, winners-curse, replication, or a Python file that defines `study`",
    )
    run.add_argument(
        "--set",
        type=_pair,
        action="append",
        metavar="NAME=VALUE",
        help="a built-in study's setting, such as n=50,200",
    )
    _add_run_options(run, 1000)
    fit = command("fit", "Fit parametric survival models to real data.")
    _add_survival_options(fit)
    _add_export_options(fit)
    _add_workers(fit.add_argument)
    _add_correct_options(command("correct", "Correct significant results for the winner's curse."))
    _add_combine_options(command("combine", "Pool a discovery with its replications at other sites."))
    stress = command("stress", "Test a survival analysis against rival truths.")
    _add_survival_options(stress)
    _add_run_options(stress, 200)
    _add_reconstruct_options(command("reconstruct", "Rebuild patients from a published survival curve."))
    return main
