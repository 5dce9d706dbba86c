"""How wrong is a Bayesian answer when the model is wrong or the data were selected, and what to report."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that `misspec --help` and `misspec correct` never import PyMC or JAX.
_HOMES = {
    "Study": "studies.study",
    "Method": "studies.methods.method",
    "Rule": "studies.scoring",
    "Result": "studies.result",
    "load": "studies.result",
    "Truth": "studies.generators.survival",
    "Selection": "studies.generators.selection",
    "robust": "studies.methods.repairs",
    "pick_by_loo": "studies.methods.composites",
    "stack": "studies.methods.composites",
    "calibrate": "studies.diagnostics.calibration",
    "check": "workflows.check",
    "posterior": "studies.methods.single",
    "survival_study": "studies.builtin.survival",
    "winners_curse_study": "studies.builtin.winners_curse",
    "Family": "models.survival.families",
    "SurvivalModel": "models.survival.model",
    "HPDSet": "analysis.posterior.sets",
    "hpd_set": "analysis.posterior.draws",
    "performance": "analysis.performance.table",
    "kaplan_meier": "analysis.kaplan_meier",
    "EffectPrior": "analysis.selection.effect_prior",
    "fit": "workflows.survival.fit",
    "correct": "workflows.correct.correct",
    "stress": "workflows.survival.stress",
    "example": "readers.examples",
    "InputError": "errors",
    "RunError": "errors",
}
_MODULES = {"plots": "analysis.plots", "samplers": "inference.samplers", "models": "models"}

__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"misspec.{_HOMES[name]}"), name)
    if name in _MODULES:
        return import_module(f"misspec.{_MODULES[name]}")
    raise AttributeError(f"module 'misspec' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
