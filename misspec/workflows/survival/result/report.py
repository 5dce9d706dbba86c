"""The report on a survival fit, and its one screen."""

from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd

from misspec.analysis.report.document import Picture, Report, Section, plot, provenance
from misspec.analysis.report.fits import chain_pictures, sampler_words
from misspec.analysis.report.screen import Screen
from misspec.analysis.tables import Table, frame_of
from misspec.errors import counted
from misspec.workflows.survival.comparison import OVERALL
from misspec.workflows.survival.result import tables
from misspec.workflows.survival.result.findings import findings, warnings

if TYPE_CHECKING:
    from misspec.workflows.survival.result.sampled import Sampled
    from misspec.workflows.survival.result.survival_fit import SurvivalFit

_REST = "The priors, each model and the checks are in .report('report.html'), .summary and .checks()."
_BEST_CHECKED = 3  # models whose predictive checks are drawn
_LONG = 8  # rows, above which a table of details is folded away
_POOLING = (
    "The models are compared by leave-one-out prediction (PSIS-LOO). The data reject one that predicts worse "
    "than the best by over 4 and by over 2 SEs. The overall answer is an equal mixture of the posteriors of "
    "the others, with an interval that spans all of theirs. The stacked answer mixes them by stacking "
    "weights."
)


def _parts(fit: "SurvivalFit") -> dict[str, "Sampled"]:
    fitted = {name: own for name, own in fit.families.items() if own.has_draws}
    return {
        f"{name}, {arm}" if arm else name: part
        for name, own in fitted.items()
        for arm, part in own.parts.items()
    }


def priors_table(fit: "SurvivalFit") -> Table:
    rows = (
        (family, name, prior) for family, part in _parts(fit).items() for name, prior in part.priors.items()
    )
    notes = ["Each is in PyMC's parameterisation. The defaults follow the scale of the data."]
    if fit.data.covariates:
        notes.append(
            "A parameter that ends in _at_mean holds at the covariates' means, and beta has their effects."
        )
    return Table(frame_of(["Model", "Parameter", "Prior"], rows), "Priors.", notes, 2)


def _answer(fit: "SurvivalFit") -> Section:
    whose = "overall answer" if fit.pools else f"{fit.preferred} model"
    caption = f"Survival by the {whose}, with its pointwise {100 * fit.plan.level:g}% interval"
    caption += f", against {fit.observed.name}." if fit.observed.curves else "."
    covariates = fit.data.covariates
    if covariates and len(covariates.arm_factors) < covariates.frame.shape[1]:
        others = "take typical values" if fit.plan.projection.shares is None else "are averaged over"
        caption += f" Other covariates {others}, and {fit.observed.name} ignores them."
    pictures = [Picture("extrapolation", caption, plot("extrapolation", fit))]
    if len(fit.methods) > 1:
        caption = "The answer under each model, best fit first. The grey band is the overall interval."
        pictures.append(Picture("forest", caption, plot("forest", fit)))
    return Section("Answer", list(findings(fit)), tables=_leading_tables(fit), pictures=pictures)


def _leading_tables(fit: "SurvivalFit") -> list[Table]:
    ratios = [tables.parameters(fit, only_ratios=True)] if len(fit.plan.families) == 1 else []
    return [tables.headline(fit), *ratios]


def _each_model(fit: "SurvivalFit") -> Section:
    pictures = [
        Picture(
            "hazards", "Posterior median hazards, against the smoothed observed ones.", plot("hazards", fit)
        )
    ]
    if len(fit.methods) > 1:
        pictures.insert(0, Picture("survival", "Each model's posterior median curve.", plot("survival", fit)))
    details = [*tables.estimates(fit), tables.parameters(fit)]
    shown = [tables.comparison(fit), *(replace(own, is_minor=len(fit.methods) > 1) for own in details)]
    return Section("Each model" if len(fit.methods) > 1 else "The model", tables=shown, pictures=pictures)


def _checks(fit: "SurvivalFit") -> Section:
    ranked = [name for name in fit.comparison["family"] if name in fit.predictive]
    misfits = [name for name in ranked[_BEST_CHECKED:] if fit.predictive[name].reading().flagged]
    drawn = [*ranked[:_BEST_CHECKED], *misfits[:_BEST_CHECKED]]
    which = (
        "each model"
        if drawn == ranked
        else "the models that fit best" + ", and some that are flagged" * bool(misfits)
    )
    caption = f"The observed curves among those of trials simulated from {which}. A small p means a misfit."
    pictures = [Picture("predictive", caption, plot("predictive", fit, drawn))]
    if fit.observed.curves:
        caption = (
            "Log-cumulative hazards. Parallel lines mean proportional hazards, and straight ones a Weibull."
        )
        pictures.insert(0, Picture("cumulative-hazards", caption, plot("cumulative_hazards", fit)))
    checks = replace(fit.checks(), caption="Every check.")
    flagged = replace(
        checks,
        caption="The checks that are flagged.",
        layout=checks.shown.query("Flag != ''").drop(columns="Flag"),
    )
    is_long = len(checks.frame) > _LONG
    shown = [flagged, replace(checks, is_minor=True)] if is_long else [checks]
    return Section("Checks", tables=shown, pictures=pictures)


def _methods(fit: "SurvivalFit") -> Section:
    tails = {own.candidate.family_name: own.model.family.extrapolation for own in fit.families.values()}
    text = [" ".join(fit.data.understood), *[_POOLING] * (OVERALL in fit.pools)]
    return Section("Data and methods", text=text, facts=tails, tables=[priors_table(fit)])


def _diagnostics(fit: "SurvivalFit") -> Section:
    """Traces are drawn only of Markov chains. Other samplers' draws have no order, and so nothing to show."""
    import arviz as az

    from misspec.inference.samplers.mcmc.chains import Chains, diagnose

    parts = _parts(fit)
    found = {name: diagnose(Chains(part.chains[None])) for name, part in parts.items()}
    rows = [
        (
            name,
            sampler_words(parts[name].columns["sampler"]),
            f"{own['ess'][0]:,.0f}",
            f"{own['rhat'][0]:.3f}",
        )
        for name, own in found.items()
    ]
    frame = pd.DataFrame(rows, columns=["Model", "Sampler", "Effective sample size", "R-hat"])
    table = Table(frame, "Each fit's draws, for its worst parameter.", keys=1, is_minor=len(rows) > _LONG)
    lowest = min(own["ess"][0] for own in found.values())
    text = [f"The lowest effective sample size of any parameter, in the bulk or the tails, is {lowest:,.0f}."]
    pictures = []
    if chains := [name for name, own in parts.items() if pd.notna(own.columns.get("rhat"))]:
        worst = min(chains, key=lambda name: found[name]["ess"][0])
        sample = parts[worst].sample
        draws = {name: sample.variables[name] for name in sample.parameters}
        pictures = chain_pictures(az.from_dict({"posterior": draws}), f"{worst}, whose chains mixed worst")
    return Section("Diagnostics", text=text, tables=[table], pictures=pictures)


def screen(fit: "SurvivalFit") -> Screen:
    return Screen(list(findings(fit)), _leading_tables(fit), warnings(fit), fit.data.understood, _REST)


def report(fit: "SurvivalFit") -> Report:
    sections = [_answer(fit), _each_model(fit), _checks(fit), _methods(fit), _diagnostics(fit)]
    subtitle = f"{counted(len(fit.families), 'model')}, fitted to {counted(len(fit.data), 'row')}."
    return Report("Parametric survival models", sections, provenance(fit.plan.seed), subtitle, warnings(fit))
