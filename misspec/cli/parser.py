"""The commands and their options. Each default is stated by the function that the command calls."""

import argparse
from collections.abc import Callable
from pathlib import Path

import misspec
from misspec.definitions.family_names import CURE_SUFFIX, FLEXIBLE_FAMILIES, STANDARD_FAMILIES


def _numbers(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} should look like NAME=VALUE")
    return name.strip(), value.strip()


def _profile(text: str) -> dict[str, str]:
    return dict(map(_pair, text.split(",")))


def _at_least(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least {least}")
        return int(text)

    return whole_number


def _add_file_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the file").add_argument
    add("--encoding", help="if it is not UTF-8")
    add("--sheet", help="of an Excel workbook")
    add("--decimal", choices=".,", metavar="MARK", help="'.' or ',', if 1,234 could mean either")


def _add_survival_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", metavar="FILE", help="CSV, TSV, Excel, Parquet or SAS transport; 'lung' is an example"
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
    add("--covariates", metavar="A,B", help="columns, or a formula such as 'age + C(stage)'")
    add("--reference", type=_pair, action="append", metavar="COL=LEVEL", help="a reference level")
    add("--endpoint", metavar="CODE", help="the PARAMCD to use in an ADaM table")
    add = parser.add_argument_group("the models").add_argument
    add(
        "--family",
        metavar="F,G",
        help=(
            f"{', '.join(STANDARD_FAMILIES)} (default: all those), "
            f"{', '.join(FLEXIBLE_FAMILIES)}, or any with {CURE_SUFFIX}"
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
    add("--level", type=float, help="of the intervals (default: 0.95)")
    _add_file_options(parser)


def _add_run_options(parser: argparse.ArgumentParser, replicates: int) -> None:
    add = parser.add_argument_group("the run").add_argument
    add("--replicates", type=_at_least(1), metavar="N", help=f"for each scenario (default: {replicates})")
    add(
        "--workers",
        type=_at_least(1),
        metavar="W",
        help="processes (default: all cores, if the study is long)",
    )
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
    _add_file_options(parser)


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
        if name != "correct":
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
    fit.add_argument("--discount", type=float, metavar="RATE", help="a yearly rate, such as 0.035")
    fit.add_argument(
        "--year", type=float, metavar="LENGTH", help="a year in the data's unit, such as 365.25 (default: 1)"
    )
    fit.add_argument(
        "--draws", type=_at_least(1), metavar="N", help="also write this many curves to curve_draws.csv"
    )
    _add_correct_options(command("correct", "Correct significant results for the winner's curse."))
    _add_combine_options(command("combine", "Pool a discovery with its replications at other sites."))
    stress = command("stress", "Test a survival analysis against rival truths.")
    _add_survival_options(stress)
    _add_run_options(stress, 200)
    return main
