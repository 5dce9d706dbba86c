"""The part of a study's record that describes its code."""

from collections.abc import Callable
from functools import partial
from typing import Any

from misspec.inference.isolation import attempt
from misspec.inference.posterior.outcomes import Failure
from misspec.studies.methods.describing import of_generator
from misspec.studies.run.runner import Runner
from misspec.studies.run.simulation import Simulator


def descriptions(runner: Runner, simulator: Simulator) -> dict[str, Any]:
    """Of the generator and the methods, on a pilot that the preflight has looked at.

    Whatever cannot be described is left out, so that a description never costs a run.
    """
    context = simulator.context
    if not len(context.pilot):
        return {}

    def tried(work: Callable[[], Any], otherwise: Any) -> Any:
        found = attempt(work, int(context.pilot.ids[0]))
        return otherwise if isinstance(found, Failure) else found

    generated = tried(partial(of_generator, runner.generate, context), {})
    return {
        "generated": generated | {"scenario": simulator.scenario.key},
        "models": {
            name: tried(partial(method.descriptions, context), []) for name, method in runner.methods.items()
        },
    }
