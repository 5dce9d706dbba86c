"""Fitting all the models of an analysis, with helpers where that pays."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from misspec.progress import progress_bar
from misspec.studies.run.processes import helpers_for, shared_out
from misspec.workflows.survival.candidates import Candidate, candidates_of
from misspec.workflows.survival.plan import Plan
from misspec.workflows.survival.result.checks import part_readings, predictive_of
from misspec.workflows.survival.result.estimates import Estimates
from misspec.workflows.survival.result.model_fit import ModelFit

# Rough seconds, which only decide how many helpers to start.
_EACH_PART, _EACH_ROW = 0.5, 0.001


def _ahead(candidate: Candidate, arguments: Mapping[str, np.ndarray], will_show: bool) -> ModelFit:
    """A fit with all that will be asked of it, which would otherwise be left to the one process."""
    fitted = ModelFit(candidate, arguments)
    if not fitted.has_draws:
        return fitted
    for part in fitted.parts.values():
        part.work_ahead(fitted.is_sound)
    if will_show:
        predictive_of(fitted)
        part_readings(fitted)
        Estimates(candidate.plan, {candidate.name: fitted}, {}).summary(candidate.name)
    return fitted


def fit_models(plan: Plan, rivals: Sequence[str], workers: int | None, progress: bool) -> dict[str, ModelFit]:
    """The plan's models. With further families as `rivals`, all are to serve as truths, and none is shown."""
    candidates, arguments = candidates_of(plan, rivals), plan.arguments()
    parts = sum(len(own.parts) for own in candidates)
    seconds = _EACH_PART * parts + _EACH_ROW * len(plan.data) * len(candidates)
    helpers = min(helpers_for(seconds) if workers is None else workers - 1, len(candidates) - 1)
    work = partial(_ahead, will_show=not rivals) if helpers else ModelFit
    # With the slowest first, the processes finish together.
    in_turn = sorted(candidates, key=lambda own: len(own.model.family.parameters))[::-1]
    fits = {}
    with progress_bar(parts, progress) as bar:
        for fitted in shared_out(partial(work, arguments=arguments), in_turn, helpers):
            fits[fitted.candidate.name] = fitted
            bar.update(len(fitted.parts))
    return {own.name: fits[own.name] for own in candidates}
