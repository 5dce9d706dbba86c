"""Other thresholds for a finished study's rules, from the probabilities that it stored."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from misspec.analysis.trials.characteristics import Characteristics
from misspec.analysis.trials.threshold import Threshold
from misspec.definitions.rules import Rule
from misspec.errors import InputError, check_choice, check_probability, listing
from misspec.inference.posterior.outcomes import Fits
from misspec.studies.run.runner import Runner
from misspec.studies.trials.sequential import Sequential

_CONTINUED_AT_ONCE = 1024


def _asked(given: Any, keys: Sequence[str]) -> Any:
    """What a request says for one method's element, which has these keys in order of precedence."""
    method, *names = keys
    if not isinstance(given, Mapping):
        return given
    own = given.get(method)
    if isinstance(own, Mapping) and (found := _asked(own, ["", *names])) is not None:
        return found
    found = (given.get(key) for key in (method, *names))
    return next((own for own in found if not isinstance(own, Mapping | None)), None)


def _new_rule(asked: Any, old: Rule, estimand: str) -> Rule:
    asked = asked.probability if isinstance(asked, Threshold) else asked
    if not isinstance(asked, Rule | Real):
        raise InputError(f"Give a probability or a `Rule` for {estimand}, not {asked!r}.")
    rule = asked if isinstance(asked, Rule) else replace(old, probability=float(asked))
    if (rule.above, rule.below) != (old.above, old.below):
        raise InputError(
            f"Only the probability in {old.describe(estimand)} was stored, so other bounds need another run."
        )
    return rule


def _check_keys(result: Characteristics, given: Any) -> None:
    names = [*result.methods, *(text for own in result.elements.values() for text in (own.name, own.label))]
    for key, own in given.items() if isinstance(given, Mapping) else ():
        check_choice("method or estimand", key, dict.fromkeys(names))
        _check_keys(result, own)


def rescored(result: Characteristics, given: Any) -> tuple[pd.DataFrame, dict[str, dict[str, Rule]]]:
    """The estimates with new decisions, and each method's rule for each element."""
    _check_keys(result, given)
    estimates, has_changed = result.estimates.copy(deep=False), False
    rules: dict[str, dict[str, Rule]] = {}
    for (method, estimand), rows in result.with_rules(None).groupby(["method", "estimand"], sort=False):
        asked, old = (
            _asked(given, [method, estimand, result.elements[estimand].name]),
            result.rule_of(method, estimand),
        )
        assert old is not None
        if result.stops_on(method, estimand):
            if asked is not None:
                raise InputError(
                    f"Another threshold would stop the trials of {method!r} at other looks, so they need "
                    "another run. `threshold` finds the one to use. To rescore other methods, give them by "
                    "name."
                )
            continue
        rule = rules.setdefault(method, {})[estimand] = (
            old if asked is None else _new_rule(asked, old, estimand)
        )
        if asked is not None:
            estimates.loc[rows.index, "decision"] = _evidence(rows, rule, "probability") > rule.probability
            has_changed = True
    if not has_changed:
        raise InputError("None of those estimands has a rule, so no probability was stored for it.")
    return estimates, rules


def _evidence(rows: pd.DataFrame, rule: Rule | None, column: str) -> pd.Series:
    """The highest threshold at which each row would succeed."""
    if (rows[column].isna() & (rows["decision"].fillna(False) | rows["lower"].notna())).any():
        raise InputError(
            f"{rows['method'].iloc[0]!r} gives limits alone, which suit no other threshold. Have it return a "
            "SciPy distribution, or name the other methods."
        )
    evidence = rows[column].fillna(0).where(rows["status"] != "failed", 0)
    return evidence.where(rule.allows_mean(rows["mean"]), 0) if rule else evidence


def _continued(runner: Runner, method: str, scenario: int, replicates: np.ndarray) -> pd.Series:
    """The peaks that some trials would reach, had they not stopped for success."""
    sequential = runner.methods[method]
    assert isinstance(sequential, Sequential)
    unstopped, simulator = replace(sequential, stops_for_success=False), runner.simulator(scenario)
    peaks: dict[int, float] = {}
    with runner.working():
        for chunk in np.array_split(replicates, len(replicates) // _CONTINUED_AT_ONCE + 1):
            for fits in unstopped.outcomes(simulator.batch(simulator.simulate(chunk))) if len(chunk) else ():
                if isinstance(fits, Fits):
                    peaks |= dict(zip(fits.ids.tolist(), fits.columns["peak_probability"], strict=True))
    return pd.Series(peaks, dtype=float)


def threshold_for(
    result: Characteristics,
    rows: pd.DataFrame,
    alpha: float,
    live: Callable[[dict[str, Any]], tuple[Runner, int]],
) -> Threshold:
    """From one method's ruled rows. `live` gives the code for a scenario, which only some designs need."""
    check_probability("alpha", alpha)
    if rows["method"].nunique() > 1:
        raise InputError(f"Name the method, among {listing(rows['method'].unique())}.")
    method, found = rows["method"].iloc[0], []
    stops = {result.stops_on(method, estimand) for estimand in rows["estimand"].unique()}
    if len(stops) > 1:
        raise InputError(
            f"Name the estimand, as {method!r} stops on only some of {listing(rows['estimand'].unique())}."
        )
    design = result.designs[method] if stops == {True} else None
    for text, own in rows.groupby(result.scenario_texts(rows), sort=False):
        if not own["is null"].any():
            continue
        column = "peak_probability" if design else "probability"
        each = [
            _evidence(part, None if design else result.rule_of(method, str(name)), column)
            for name, part in own.groupby("estimand")
        ]
        evidence = pd.concat(each).where(own["is null"], 0).groupby(own["replicate"]).max()
        threshold = Threshold.of(evidence.to_numpy(), alpha, str(text))
        if design and threshold.upper > design.leading[1].probability:
            is_early = own["is null"] & own["decision"] & (own["stopped_at"] < len(design.success))
            runner, index = live(own[result.scenario_names].iloc[0].to_dict())
            later = _continued(runner, method, index, own.loc[is_early, "replicate"].unique())
            threshold = Threshold.of(
                np.fmax(evidence, later.reindex(evidence.index)).to_numpy(), alpha, str(text)
            )
        found.append(threshold)
    if not found:
        raise InputError("No scenario has a null: a true value of which the rule's claim is false. Add one.")
    strictest = max(found, key=lambda own: own.probability)
    tails = (1 - strictest.probability) * design.tail_shares if design else ()
    return replace(strictest, by_look=tuple(None if np.isnan(tail) else float(1 - tail) for tail in tails))
