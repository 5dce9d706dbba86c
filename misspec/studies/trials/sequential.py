"""A method that looks at a trial as it goes, and stops it for success or futility."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np

from misspec.analysis.wording import label
from misspec.definitions.rules import Conditions, Design, Rule
from misspec.errors import InputError, as_list, check_choice, listing
from misspec.inference.arguments import Signature
from misspec.inference.batch import Batch, Context
from misspec.inference.posterior.outcomes import Failure, Outcome
from misspec.studies.methods.describing import Description, summary_line
from misspec.studies.methods.method import as_method
from misspec.studies.methods.protocol import BaseMethod, Estimable, Estimator, MethodLike
from misspec.studies.scoring import effort_for
from misspec.studies.trials.looks import CUTS, UNITS, Cut, Look, check_rows, row_count
from misspec.studies.trials.stopping import Judged
from misspec.studies.verdicts import EXTRA_EFFORTS

type Rules = Mapping[str, Rule | Sequence[Rule]]
type Looks = Sequence[float] | Callable[..., Sequence[float]]

_MOST_LOOKS = 200


@dataclass
class _Trials:
    """What has happened so far to each of a batch's trials, by id."""

    peaks: dict[int, float] = field(default_factory=dict)
    doubts: dict[int, str] = field(default_factory=dict)

    def doubt(self, ids: np.ndarray, reasons: Any, look: int) -> None:
        for id_, reason in zip(ids.tolist(), np.broadcast_to(reasons, len(ids)), strict=True):
            if reason:
                self.doubts.setdefault(id_, f"at look {look + 1}, {reason}")

    def raise_peaks(self, ids: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        peaks = np.fmax([self.peaks.get(id_, np.nan) for id_ in ids.tolist()], probabilities)
        self.peaks.update(zip(ids.tolist(), peaks.tolist(), strict=True))
        return peaks


@dataclass(eq=False)
class Sequential(BaseMethod):
    base: BaseMethod
    looks: Looks
    cut: str | Cut
    design: Design = field()  # required here, though other methods have none
    stops_for_success: bool = True
    """If not, `peak_probability` is known for a stricter threshold than the design's."""

    def describe(self) -> str:
        unit = f" {UNITS[self.cut]}" if isinstance(self.cut, str) else ""
        when = (
            f"{len(self.design.success)} times"
            if callable(self.looks)
            else f"at {listing(map(label, self.looks))}{unit}"
        )
        cut = "" if isinstance(self.cut, str) else summary_line(self.cut).rstrip(".")
        how = f" ({cut})" if cut else ""
        return f"{self.base.describe()} The trial is analysed {when}{how}. {self.design.describe()}".lstrip()

    def descriptions(self, context: Context) -> list[Description]:
        return self.base.descriptions(self._contexts(context)[-1])

    def _looks(self, context: Context) -> list[Look]:
        def made() -> list[Look]:
            given = (
                self.looks(**Signature(self.looks).pick(context.settings))
                if callable(self.looks)
                else self.looks
            )
            values = _checked_looks(given, self.cut)
            if len(values) != len(self.design.success):
                raise InputError(f"There are {len(values)} looks, and rules for {len(self.design.success)}.")
            return [Look(value, self.cut, context.settings) for value in values]

        return context.choices.once((self, "looks"), made)

    def _contexts(self, context: Context) -> list[Context]:
        return [context.pilot.take([]).changed(look).context for look in self._looks(context)]

    def _known(self, name: str, context: Context) -> Estimable:
        return context.choices.once(
            (self, "estimable"), lambda: self.base.estimable(name, self._contexts(context)[-1])
        )

    def estimable(self, name: str, context: Context) -> Estimable:
        looks = [look.at for look in self._looks(context)]
        if len(context.pilot) and self.cut == "rows":
            check_rows(max(context.pilot.data, key=row_count), looks)
        if len(context.pilot) and not isinstance(self.cut, str):
            offered = {
                "the data": context.pilot.data[0],
                "the scenario": context.settings,
                "the look": ["look"],
            }
            Signature(self.cut).check(f"The cut of method {name!r}", offered)
        return self._known(name, context)

    def takes(self, settings: Collection[str]) -> set[str]:
        functions = [own for own in (self.looks, self.cut) if callable(own)]
        return self.base.takes(settings).union(
            *(Signature(own).pick(dict.fromkeys(settings)) for own in functions)
        )

    def behaviour(self, context: Context) -> Any:
        return [look.at for look in self._looks(context)], self.base.behaviour(self._contexts(context)[-1])

    def notes(self, context: Context) -> list[str]:
        return list(dict.fromkeys(note for own in self._contexts(context) for note in self.base.notes(own)))

    def _at_look(self, number: int, seen: Batch, known: Estimable) -> Iterator[Judged | Failure]:
        """Each trial's verdict, from more draws for as long as it is too close to call."""
        rules = [rule for _, rule in (*self.design.success[number], *self.design.futility[number])]
        usual = seen.extra_effort
        ample = max(effort_for(rules) // seen.context.effort, usual)
        efforts = sorted({usual, *(ample * effort for effort in EXTRA_EFFORTS)})
        for effort in efforts:
            again = []
            for outcome in self.base.outcomes(replace(seen, extra_effort=effort)) if len(seen) else ():
                if isinstance(outcome, Failure):
                    yield outcome
                elif len(outcome):
                    judged = Judged.of(outcome, self.design, number, known, seen.context.level)
                    is_open = (judged.is_close & (effort < efforts[-1])) | (
                        judged.is_far_out & (effort < ample)
                    )
                    again += outcome.ids[is_open].tolist()
                    yield judged.take(~is_open)
            seen = seen.take(np.isin(seen.ids, again))

    def fit(self, batch: Batch) -> Iterator[Outcome]:
        looks, known, trials = self._looks(batch.context), self._known("", batch.context), _Trials()
        for number, look in enumerate(looks):
            seen, is_last, stopped = batch.changed(look), number == len(looks) - 1, []
            places = {id_: place for place, id_ in enumerate(batch.ids.tolist())}
            for found in self._at_look(number, seen, known):
                if isinstance(found, Failure):
                    # A look that gives no answer, as one with no events may not, cannot stop the trial.
                    trials.doubt(found.ids, found.reason, number)
                    yield from [found] if is_last else []
                    continue
                fits, succeeds = found.fits, found.success & self.stops_for_success
                stops = succeeds | found.futility | is_last
                peaks = trials.raise_peaks(
                    fits.ids, 1 - (1 - found.leading) / self.design.tail_shares[number]
                )
                trials.doubt(fits.ids[~stops], fits.columns["reason"][~stops], number)
                if stops.any():
                    ids = fits.ids[stops].tolist()
                    outputs = [look.outputs(batch.data[places[id_]], seen.data[places[id_]]) for id_ in ids]
                    columns = {name: [own[name] for own in outputs] for name in outputs[0]}
                    cause = np.select([succeeds, found.futility], ["success", "futility"], "")[stops]
                    ended = fits.take(stops).doubted([trials.doubts.get(id_, "") for id_ in ids])
                    yield ended.with_outputs(
                        stopped_at=number + 1, stopped_for=cause, peak_probability=peaks[stops], **columns
                    )
                    stopped += ids
            batch = batch.take(~np.isin(batch.ids, stopped))
            if not len(batch):
                return


def _checked_looks(looks: Any, cut: str | Cut) -> list[float]:
    values = as_list(looks)
    are_numbers = all(isinstance(value, Real) and float(value) > 0 for value in values)
    if not (0 < len(values) <= _MOST_LOOKS and are_numbers and (np.diff(values) > 0).all()):
        raise InputError(f"The looks must be up to {_MOST_LOOKS} increasing numbers above 0, not {looks!r}.")
    if cut in ("rows", "events") and any(value % 1 for value in values):
        raise InputError(f"Looks that count {UNITS[str(cut)]} must be whole numbers, not {looks!r}.")
    return values


def _by_look(kind: str, given: Any, count: int) -> tuple[Conditions, ...]:
    each = list(given) if isinstance(given, list | tuple) else [given] * count
    if len(each) != count:
        raise InputError(
            f"There are {count} looks, and {len(each)} entries in `{kind}`. Give one dict, or one for each."
        )
    is_dicts = all(isinstance(look, Mapping | None) for look in each)
    pairs = [
        [(n, rule) for n, own in (look or {}).items() for rule in as_list(own)] for look in each if is_dicts
    ]
    if not (is_dicts and all(isinstance(rule, Rule) for look in pairs for _, rule in look)):
        raise InputError(
            f"`{kind}` is a dict of estimands and their `misspec.Rule`, or a list of such dicts."
        )
    return tuple(map(tuple, pairs))


def sequential(
    method: MethodLike,
    looks: Looks,
    success: Rules | Sequence[Rules | None],
    futility: Rules | Sequence[Rules | None] | None = None,
    *,
    cut: str | Cut = "rows",
) -> Estimator:
    """A method that analyses a trial at each of some `looks`, and answers with the fit at which it stopped.

    The generator draws the whole trial, in order of enrolment. A look sees its first so many rows or, with a
    `cut` of "calendar" or "events", a survival trial at that date or event. A `cut` of your own takes `look`,
    data and scenario values by name, and returns the data that are seen. `looks` may be a function of
    scenario values.

    `success` and `futility` give an estimand a rule, or a list of rules. All of a dict's must be met. A list
    has a dict for each look, or None where there is no stopping. Success is judged first.
    """
    base = as_method(method)
    if base.design:
        raise InputError("This method already takes looks.")
    if not callable(cut):
        check_choice("cut", cut, CUTS)
    lists = [own for own in (success, futility) if isinstance(own, list | tuple)]
    if callable(looks) and not lists:
        raise InputError("If `looks` is a function, give `success` as a list, with a dict for each look.")
    looks = looks if callable(looks) else _checked_looks(looks, cut)
    count = len(lists[0] if callable(looks) else looks)
    design = Design(_by_look("success", success, count), _by_look("futility", futility, count))
    if not any(design.success):
        raise InputError("A sequential design needs a rule for success.")
    return Sequential(base, looks, cut, design)
