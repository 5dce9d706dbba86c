"""Looking at each scenario's pilot before a run, and refusing a study that is plainly wrong."""

import inspect
import itertools
import random
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from misspec.analysis.performance.estimand import Estimand
from misspec.analysis.wording import label
from misspec.definitions.rules import named_rules
from misspec.errors import InputError, check_choice, listing
from misspec.inference.arguments import Signature, is_library, unwrapped
from misspec.studies.estimands import Target, labels_of, true_array
from misspec.studies.methods.composites import SHARED_BATCH
from misspec.studies.methods.protocol import Estimable
from misspec.studies.run.runner import Runner, Task, named_if_interrupted
from misspec.studies.run.simulation import Simulator
from misspec.studies.storage.fingerprint import fingerprint

_MOST_DATA_BYTES = 10**9
_BATCH_BYTES = 2**26
_LARGEST_BATCH = 4096
_LATER_TRIALS = 2  # data sets tried in each further scenario, for a method that has failed so far
_FROM_RNG = "Draw every random number from its `rng` argument"


def _target(method: str, name: str, truth: Any, own: Estimable, others: Collection[Estimable]) -> Target:
    try:
        shape = true_array(truth).shape
    except TypeError, ValueError:
        raise InputError(f"The true value {name!r} must be a number or an array of numbers.") from None
    offered = tuple(own.shapes.get(name, shape))
    if shape != offered and np.prod(shape) * np.prod(offered) != 1:
        raise InputError(
            f"The true value {name!r} has shape {shape}, but in method {method!r} it has {offered}."
        )
    labels = list(labels_of(truth))
    # A method without coordinates takes another's, so that their rows pair up.
    known = [one.coords.get(name, ()) for one in (own, *others)]
    axes = []
    for axis, length in enumerate(shape):
        given = [coords[axis] for coords in known if len(coords) > axis and coords[axis] is not None]
        axes.append([label(value) for value in (given[0] if given else labels) or range(length)])
    is_labelled = bool(labels) and len(shape) == 1
    if is_labelled and sorted(labels) != sorted(axes[0]):
        raise InputError(
            f"The true value {name!r} is labelled {listing(labels)}, but the model has {listing(axes[0])}."
        )
    if is_labelled and not own.coords.get(name):
        axes[0] = labels
    elements = tuple(Estimand(name, coords) for coords in itertools.product(*axes))
    target = Target(name, shape, elements, tuple(axes[0]) if is_labelled else (), name not in own.points_only)
    if name in own.chosen and not shape:
        raise InputError(
            f"Method {method!r} chooses an arm of {name!r}, so its true value needs one for each arm."
        )
    return target.of_the_chosen() if name in own.chosen else target


def _far_below_limits(rows: pa.Table) -> set[str]:
    """The estimands whose numbers look like (lower, estimate, upper)."""
    mean, median, lower, upper = (rows[name].to_numpy() for name in ("mean", "median", "lower", "upper"))
    is_below = (mean == median) & (lower - mean > (upper - lower) / 20)
    return set(rows["estimand"].filter(is_below).to_pylist())


def _seeds_global_state(simulator: Simulator) -> bool:
    """Whether two replicates leave a global generator in one state, whatever state they find it in."""
    before = np.random.get_state(), random.getstate()
    ends = []
    for number in list(simulator.pilot.data)[:2]:
        np.random.seed(number)
        random.seed(number)
        simulator.simulate([number])
        ends.append((np.random.get_state(legacy=False)["state"]["key"].tobytes(), random.getstate()[1][:-1]))
    np.random.set_state(before[0])
    random.setstate(before[1])
    return any(first == second for first, second in zip(*ends, strict=True))


def _makes_own_generator(generate: Any) -> bool:
    with suppress(OSError, TypeError):
        return bool(
            re.search(r"default_rng|RandomState|random_state|seed", inspect.getsource(unwrapped(generate)))
        )
    return False


class Preflight:
    """Looks at each scenario in turn, and then gives the runner each method's targets."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._targets: dict[tuple[str, str], Sequence[Target]] = {}
        self._errors: dict[str, str] = {}
        self._tracebacks: dict[str, str] = {}
        self._offered: dict[str, dict[str, None]] = {name: {} for name in runner.methods}
        self._truths: dict[str, None] = {}
        self._trials = dict.fromkeys(runner.methods, 0)
        self._working: set[str] = set()
        self._disordered: dict[str, set[str]] = {}
        self.largest_batches: list[int] = []
        runner.targets = self._targets

    def look_at(self, index: int) -> Simulator:
        runner, scenario = self._runner, self._runner.scenarios[index]
        with named_if_interrupted("the generator", scenario):
            simulator = runner.simulator(index)
            self._check_data(simulator)
        self._truths |= dict.fromkeys(simulator.truths)
        found = {}
        for name, method in runner.methods.items():
            with named_if_interrupted(f"method {name!r}", scenario):
                found[name] = method.estimable(name, simulator.context)
        for name, own in found.items():
            self._offered[name] |= dict.fromkeys(own.names)
            if own.error and simulator.pilot.data:
                self._errors[name] = own.error
                self._tracebacks[name] = own.traceback
            truths = {n: truth for n, truth in simulator.truths.items() if n in own.shapes}
            targets = [_target(name, n, truth, own, found.values()) for n, truth in truths.items()]
            self._targets[scenario.key, name] = targets
            if targets and name not in self._working:
                self._try_fitting(index, name, list(simulator.pilot.data))
        return simulator

    def _check_data(self, simulator: Simulator) -> None:
        pilot = simulator.pilot
        if (size := pilot.bytes_each) > _MOST_DATA_BYTES:
            raise InputError(
                f"A data set has {size / 1e9:.1f} GB, and the limit is {_MOST_DATA_BYTES / 1e9:g} GB."
            )
        most = SHARED_BATCH if self._runner.shares_fits else _LARGEST_BATCH
        self.largest_batches.append(int(np.clip(_BATCH_BYTES // max(size, 1), 1, most)))
        if not pilot.data:
            self._errors[""] = next(iter(pilot.dropped.values())).reason
            return
        first, *others = pilot.data
        again = simulator.simulate([first])
        data_print = fingerprint(pilot.data[first])
        if again.data and fingerprint(again.data[first], again.truths[first]) != fingerprint(
            pilot.data[first], pilot.truths[first]
        ):
            raise InputError(
                f"The generator gave different data from the same seed. {_FROM_RNG}, not from `np.random`."
            )
        if others and not self._truths:  # once is enough
            is_fixed = all(fingerprint(pilot.data[number]) == data_print for number in others)
            if _seeds_global_state(simulator) or (
                is_fixed and self._ignores_rng_for_its_own(simulator, first)
            ):
                raise InputError(
                    f"The generator sets a seed of its own, so its replicates repeat each other. {_FROM_RNG}."
                )

    def _ignores_rng_for_its_own(self, simulator: Simulator, number: int) -> bool:
        return not simulator.uses_rng(number) and _makes_own_generator(self._runner.generate)

    def _try_fitting(self, index: int, name: str, numbers: Sequence[int]) -> None:
        """Fit the pilot's data sets one by one, until they have given numbers in the right order."""
        for number in numbers[:_LATER_TRIALS] if self._trials[name] else numbers:
            self._trials[name] += 1
            rows = self._runner.run_here(Task(index, np.array([number]), (name,))).table
            if set(rows["status"].to_pylist()) != {"failed"}:
                # An estimate may rightly lie outside its limits, as with no events, but not every time.
                disordered = _far_below_limits(rows)
                self._disordered[name] = disordered & self._disordered.get(name, disordered)
                if not self._disordered[name]:
                    self._working.add(name)
                    return
                self._errors[name] = (
                    f"the estimate of {min(self._disordered[name])!r} is outside its limits. "
                    "Give (estimate, lower, upper), in that order"
                )
                continue
            self._errors[name] = rows["reason"][0].as_py()
            self._tracebacks[name] = rows["traceback"][0].as_py() if "traceback" in rows.column_names else ""

    def finish(self) -> None:
        if not self._truths:
            cause = self._errors.get("", "the dict is empty")
            raise InputError(f"No replicate gave data with true values: {cause}.")
        for name, offered in self._offered.items():
            if not offered or (self._trials[name] and name not in self._working):
                cause = self._errors.get(name, "it gave no estimate")
                traceback = self._tracebacks.get(name, "")
                own = [line for line in traceback.splitlines() if ", line " in line and not is_library(line)]
                where = "".join(f" ({line})" for line in own[-1:])
                refusal = InputError(f"Method {name!r} failed on every data set tried: {cause}{where}")
                if traceback:
                    refusal.add_note(traceback)
                raise refusal
        self._check_truths_are_estimated()
        self._check_scoring()
        self._check_scenario_names()
        # A scenario in which nothing could be built still gets its rows, so that its failures are counted.
        typical = {name: targets for (_, name), targets in self._targets.items() if targets}
        self._runner.targets = {key: targets or typical[key[1]] for key, targets in self._targets.items()}

    def _check_truths_are_estimated(self) -> None:
        offered = {name for names in self._offered.values() for name in names}
        if orphans := [name for name in self._truths if name not in offered]:
            variables = "; ".join(f"{name}: {listing(names, 40)}" for name, names in self._offered.items())
            raise InputError(
                f"The true value {listing(map(repr, orphans))} matches no variable of any method. "
                f"They have {variables}."
            )
        if idle := [name for name in self._offered if name not in self._working]:
            raise InputError(
                f"Method {idle[0]!r} estimates none of the true values ({listing(self._truths)}). "
                f"It has {listing(self._offered[idle[0]], 40)}."
            )

    def _check_scoring(self) -> None:
        scoring = self._runner.scoring
        elements = [e for targets in self._targets.values() for target in targets for e in target.elements]
        names = dict.fromkeys(text for element in elements for text in (element.name, element.label))
        rules = named_rules(scoring.decisions)
        for method in filter(None, (method for method, _, _ in rules)):
            check_choice("method, among the decisions,", method, self._runner.methods)
        if unknown := [
            name for name in (*scoring.nulls, *(name for _, name, _ in rules)) if name not in names
        ]:
            raise InputError(
                f"A null value or decision is set for {unknown[0]!r}. The estimands are {listing(names, 40)}."
            )

    def _check_scenario_names(self) -> None:
        """A misspelt name would leave the generator's default in force, without a sign."""
        scenarios = self._runner.scenarios
        signature = Signature(self._runner.generate, skip=1)
        values = scenarios[0].values
        taken = set(signature.pick(values)).union(*(m.takes(values) for m in self._runner.methods.values()))
        used = [name for name in values if name in taken]
        are_distinct = len({repr([s.labels[name] for name in used]) for s in scenarios}) == len(scenarios)
        for name in values:
            is_caption = are_distinct and all(isinstance(s.values[name], str) for s in scenarios)
            if name not in taken and not is_caption:
                raise InputError(
                    f"Nothing takes the scenario's {name!r}. The generator takes {listing(signature.names)}."
                )
