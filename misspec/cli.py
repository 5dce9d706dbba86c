"""The command line. It only parses and calls, and imports nothing heavy until it has to."""

import argparse
import ast
import inspect
import runpy
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import misspec
from misspec.errors import InputError, MisspecError, check_choice, describe

_BUILT_IN = {"survival": "survival_study", "winners-curse": "winners_curse_study"}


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
            "exponential, weibull, gamma, lognormal, loglogistic, gompertz, gengamma (default: those "
            "seven), piecewise, weibull-mixture, or any with -cure"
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


def _add_correct_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", metavar="FILE", nargs="?", help="a table of hits or a whole scan; omit it for one result"
    )
    parser.add_argument(
        "--alpha", type=float, required=True, help="the threshold at which results were selected"
    )
    parser.add_argument(
        "--sides", type=int, choices=(1, 2), help="1 if only positive effects could pass (default: 2)"
    )
    parser.add_argument("--level", type=float, help="of the intervals (default: 0.95)")
    add = parser.add_argument_group(
        "columns that are not recognised or, without a file, one result's numbers"
    ).add_argument
    for name in (
        "estimate",
        "ratio",
        "se",
        "lower",
        "upper",
        "p",
        "log-p",
        "replication-estimate",
        "replication-se",
    ):
        add(f"--{name}", metavar="X")
    add("--ci-level", type=float, metavar="L", help="of --lower and --upper (default: 0.95)")
    add = parser.add_argument_group("the prior").add_argument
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
        "study", metavar="STUDY", help="survival, winners-curse, or a Python file that defines `study`"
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
    stress = command("stress", "Test a survival analysis against rival truths.")
    _add_survival_options(stress)
    _add_run_options(stress, 200)
    return main


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text.split(",") if "," in text else text


def _study(name: str, settings: dict[str, str]) -> Any:
    if name in _BUILT_IN:
        make = getattr(misspec, _BUILT_IN[name])
        for setting in settings:
            check_choice(
                "setting",
                setting,
                dict.fromkeys([*list(inspect.signature(make).parameters)[:-1], "level", "interval"]),
            )
        try:
            return make(**{setting: _literal(value) for setting, value in settings.items()})
        except (TypeError, AttributeError) as error:
            raise InputError(f"A value of --set is of the wrong kind: {error}") from None
    path = Path(name)
    if not path.is_file():
        raise InputError(f"{name!r} is neither a file nor a built-in study ({', '.join(_BUILT_IN)}).")
    if settings:
        raise InputError("--set is for the built-in studies.")
    sys.path.insert(0, str(path.resolve().parent))
    try:
        names = runpy.run_path(name)
    except MisspecError:
        raise
    except Exception as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == name
        ]
        raise InputError(
            f"{name}{f', line {lines[-1]},' if lines else ''} raised {describe(error)}"
        ) from None
    if "study" not in names or not isinstance(names["study"], misspec.Study):
        raise InputError(f"{name} must define `study = misspec.Study(...)`.")
    return names["study"]


def _client(address: str) -> Any:
    try:
        from distributed import Client

        return Client(address, timeout=10)
    except ImportError:
        raise InputError("--scheduler needs Dask. Install misspec with its `dask` extra.") from None
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {describe(error)}") from None


def _execute(command: str, options: dict[str, Any], stack: ExitStack) -> int:
    out = options.pop("out", Path("results") / Path(options.get("study", command)).stem)
    if any(path.is_file() for path in (out, *out.parents)):
        raise InputError(f"--out {out} is not a folder.")
    source = Path(options.get("data", ""))
    if source.resolve().parent == out.resolve() and source.stem in (
        "corrected",
        "summary",
        "comparison",
        "curve_draws",
        "estimates",
        "performance",
    ):
        raise InputError(f"Writing to {out} could overwrite {source}. Choose another --out.")
    options |= {name: dict(options[name]) for name in ("reference", "priors", "set") if name in options}
    if "mcse" in options:
        options["mcse"] = {measure: _literal(value) for measure, value in options["mcse"]}
    if "scheduler" in options:
        options["executor"] = stack.enter_context(_client(options.pop("scheduler")))
    if str(source) == "lung" and not source.is_file():
        options["data"] = misspec.example("lung")
    if "xi" in options or "slab_sd" in options:
        if "slab_sd" not in options:
            raise InputError("--xi needs --slab-sd.")
        options["prior"] = misspec.EffectPrior.spike_slab(options.pop("xi", 0.5), options.pop("slab_sd"))
    draws = options.pop("draws", 0)
    if command == "run":
        result = _study(options.pop("study"), options.pop("set", {})).run(out=out, **options)
    else:
        result = getattr(misspec, command)(**options, **({"out": out} if command == "stress" else {}))
    if not getattr(result, "complete", True):
        print(
            f"Interrupted. The finished batches are in {out}, and the same command resumes them.",
            file=sys.stderr,
        )
        return 130
    with suppress(BrokenPipeError):  # a reader such as `head` must not cost the files
        print(result, flush=True)
    result.save(out)
    if draws:
        from misspec.analysis.tables import write_csv

        write_csv(result.curve_draws(draws=draws), out / "curve_draws.csv")
    print(f"\nWrote {out / 'report.html'}, with the tables and figures beside it.")
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(parser().parse_args(arguments))
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace")  # a console that lacks ∪ should not cost the results
    try:
        with ExitStack() as stack:
            return _execute(options.pop("command"), options, stack)
    except (MisspecError, OSError) as error:
        print(f"misspec: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 130
