"""Running a command: refuse what can be refused, compute, save, and only then print."""

import ast
import runpy
import sys
import traceback
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import misspec
from misspec.definitions.signatures import parameters_of
from misspec.errors import InputError, MisspecError, check_choice, describe

if TYPE_CHECKING:
    from misspec.studies.study import Study

_BUILT_IN = {
    "survival": "survival_study",
    "winners-curse": "winners_curse_study",
    "replication": "replication_study",
}
_TABLES = {
    "run": ["estimates.parquet", "performance.csv"],
    "stress": ["estimates.parquet", "performance.csv"],
    "fit": ["summary.csv", "comparison.csv", "headline.csv"],
    "reconstruct": ["patients.csv"],
    "correct": ["corrected.csv", "all_rows.csv", "best.csv"],
    "combine": ["combined.csv", "sites.csv"],
}
_INPUTS = ("data", "curve", "at_risk", "life_table", "external", "scan")
_EXPORTS = {"draws": "curve_draws.csv", "workbook": "workbook.xlsx", "cycle": "workbook.xlsx"}
INTERRUPTED = 130


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except ValueError, SyntaxError:
        return text.split(",") if "," in text else text


def _built_in_study(name: str, settings: dict[str, str]) -> "Study":
    make = getattr(misspec, _BUILT_IN[name])
    offered = [option.name for option in parameters_of(make) if option.name != "decisions"]
    for setting in settings:
        check_choice("setting", setting, offered)
    try:
        return make(**{setting: _literal(value) for setting, value in settings.items()})
    except (TypeError, AttributeError) as error:
        raise InputError(f"A value of --set is of the wrong kind: {error}") from None


def _study_in_file(name: str) -> "Study":
    sys.path.insert(0, str(Path(name).resolve().parent))
    try:
        names = runpy.run_path(name)
    except MisspecError:
        raise
    except Exception as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == name
        ]
        where = f"{name}, line {lines[-1]}," if lines else name
        raise InputError(f"{where} raised {describe(error)}") from None
    if "study" not in names or not isinstance(names["study"], misspec.Study):
        raise InputError(f"{name} must define `study = misspec.Study(...)`.")
    return names["study"]


def _study(name: str, settings: dict[str, str]) -> "Study":
    if name in _BUILT_IN:
        return _built_in_study(name, settings)
    if not Path(name).is_file():
        raise InputError(f"{name!r} is neither a file nor a built-in study ({', '.join(_BUILT_IN)}).")
    if settings:
        raise InputError("--set is for the built-in studies.")
    return _study_in_file(name)


def _client(address: str) -> Any:
    try:
        from distributed import Client

        return Client(address, timeout=10)
    except ImportError:
        raise InputError("--scheduler needs Dask. Install misspec with its `dask` extra.") from None
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {describe(error)}") from None


def _check_out(out: Path, command: str, options: dict[str, Any]) -> None:
    """Refuse now what saving would refuse after all the work."""
    from misspec.analysis.report.folder import ResultFolder  # it brings pandas, which --help can do without

    folder = ResultFolder(out)
    for path in (options[name] for name in _INPUTS if name in options):
        if folder.would_remove(Path(path)):
            raise InputError(f"Writing to {out} would replace {path}. Choose another --out.")
    folder.check_free([*_TABLES[command], *(file for name, file in _EXPORTS.items() if name in options)])


def _check_cycle(saving: dict[str, Any], options: dict[str, Any]) -> None:
    """Refuse now a workbook that would be too large even for one profile."""
    from misspec.analysis.workbook import cycle_times

    cycle_times(options.get("horizon", saving["cycle"]), None, saving["cycle"], saving.get("draws", 1000), 1)


def _as_arguments(options: dict[str, Any], stack: ExitStack) -> dict[str, Any]:
    """The options as the Python functions take them."""
    options = options | {
        name: dict(options[name])
        for name in ("reference", "priors", "set", "where", "ancillary")
        if name in options
    }
    if "mcse" in options:
        options["mcse"] = {measure: _literal(value) for measure, value in options["mcse"]}
    if "scheduler" in options:
        options["executor"] = stack.enter_context(_client(options.pop("scheduler")))
    if options.get("data") == "lung" and not Path("lung").is_file():
        options["data"] = misspec.example("lung")
    if "slab_sd" in options:
        if "prior" in options:
            raise InputError("Give --prior or --slab-sd, but not both.")
        options["prior"] = misspec.EffectPrior.spike_slab(options.pop("xi", 0.5), options.pop("slab_sd"))
    if "xi" in options:
        raise InputError("--xi needs --slab-sd.")
    return options


def _compute(command: str, arguments: dict[str, Any], out: Path) -> Any:
    if command == "run":
        study = _study(arguments.pop("study"), arguments.pop("set", {}))
        return study.run(out=out, **arguments)
    if command == "stress":
        return misspec.stress(out=out, **arguments)
    return getattr(misspec, command)(**arguments)


def execute(command: str, options: dict[str, Any]) -> int:
    """Run a command, and give its exit status."""
    from misspec.analysis.report.reportable import as_saved  # it brings pandas, which --help can do without

    out = options.pop("out", Path("results") / Path(options.get("study", command)).stem)
    _check_out(out, command, options)
    saving = {name: options.pop(name) for name in (*_EXPORTS, "figures") if name in options}
    if "cycle" in saving:
        _check_cycle(saving, options)
    with ExitStack() as stack:
        result = _compute(command, _as_arguments(options, stack), out)
    if not getattr(result, "complete", True):
        message = f"Interrupted. The finished batches are in {out}, and the same command resumes them."
        print(message, file=sys.stderr)
        return INTERRUPTED
    result.save(out, **saving)
    with suppress(BrokenPipeError):  # a reader such as `head` may have had enough
        print(as_saved(result, out), flush=True)
    return 0
