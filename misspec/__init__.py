"""How wrong is a Bayesian answer when the model is wrong or the data were selected, and what to report."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that `misspec --help` and `misspec correct` never import PyMC or JAX.
_HOMES = {
    "Study": "studies.study",
    "Method": "studies.method",
    "Rule": "studies.design",
    "Result": "studies.result",
    "load": "studies.result",
    "Truth": "studies.truths",
    "Selection": "studies.selection",
    "robust": "studies.repairs",
    "pick_by_loo": "studies.composites",
    "stack": "studies.composites",
    "calibrate": "studies.calibration",
    "check": "studies.checks",
    "posterior": "studies.single",
    "survival_study": "studies.builtin.survival",
    "winners_curse_study": "studies.builtin.winners_curse",
    "Family": "models.families",
    "SurvivalModel": "models.survival",
    "HPDSet": "analysis.sets",
    "hpd_set": "analysis.draws",
    "performance": "analysis.performance",
    "kaplan_meier": "analysis.kaplan_meier",
    "EffectPrior": "analysis.effect_prior",
    "fit": "workflows.fit",
    "correct": "workflows.correct",
    "stress": "workflows.stress",
    "example": "readers.examples",
    "InputError": "errors",
    "RunError": "errors",
}
_MODULES = {"plots": "analysis.plots", "samplers": "studies.samplers", "models": "models"}

__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"misspec.{_HOMES[name]}"), name)
    if name in _MODULES:
        return import_module(f"misspec.{_MODULES[name]}")
    raise AttributeError(f"module 'misspec' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
