"""The words, tables and figures for a survival fit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from misspec.analysis.report.document import Picture, Report, Section, plot, provenance
from misspec.analysis.tables import Table, label, number, with_interval
from misspec.errors import counted, listing
from misspec.workflows.survival.candidates import BY_ARM
from misspec.workflows.survival.comparison import OVERALL
from misspec.workflows.survival.result.checks import PROPORTIONAL
from misspec.workflows.survival.result.observed import KAPLAN_MEIER

if TYPE_CHECKING:
    from misspec.workflows.survival.result.sampled import Sampled
    from misspec.workflows.survival.result.survival_fit import SurvivalFit

_FEW_EVENTS = 5
_MOST_LED = 4  # profiles or contrasts in the findings


@dataclass(frozen=True)
class Assessment:
    """The tables of a fit that take time to compute. They are ready before a word is written."""

    comparison: pd.DataFrame
    summary: pd.DataFrame
    headline: pd.DataFrame
    checks: Table


def _cells(rows: pd.DataFrame) -> list[str]:
    return list(map(with_interval, rows["median"], rows["lower"], rows["upper"]))


def _wide(fit: "SurvivalFit", summary: pd.DataFrame, quantities: Sequence[str], caption: str) -> Table:
    rows = summary[summary["quantity"].isin(quantities)]
    columns = [
        q if np.isnan(at) else f"{q} ({at:g})" for q, at in zip(rows["quantity"], rows["at"], strict=True)
    ]
    rows = rows.assign(cell=_cells(rows), column=columns)
    families = list(dict.fromkeys([fit.preferred, *rows["family"]]))
    order = pd.MultiIndex.from_product([rows["profile"].unique(), families])
    wide = rows.pivot(index=["profile", "family"], columns="column", values="cell").reindex(order)[
        rows["column"].unique()
    ]
    wide = (
        wide.dropna(how="all").fillna("").rename_axis(index=["profile", "family"], columns=None).reset_index()
    )
    return Table(
        wide if fit.data.covariates else wide.drop(columns="profile"),
        f"{caption}: posterior median and {100 * fit.plan.level:g}% interval.",
    )


def _in_unit(fit: "SurvivalFit", text: str) -> str:
    return f"{text}, in {fit.unit}" if fit.unit else text


def _headline(fit: "SurvivalFit", headline: pd.DataFrame) -> Table:
    rows = headline.assign(quantity=headline["quantity"].str.removesuffix("_difference"))
    return _wide(fit, rows, ["rmst", "discounted_rmst"], _in_unit(fit, "Restricted mean survival time"))


def scarcity(fit: "SurvivalFit") -> Iterator[str]:
    """Plain statements of where there are too few events for the data to speak."""
    data = fit.data
    if (events := int(data.had_event.sum())) < _FEW_EVENTS:
        how_many = counted(events, "event") if events else "no events"
        yield f"With {how_many}, the posterior is proper but the prior drives it."
    if not (data.covariates and events):
        return
    for name in data.covariates.factors:
        counts = pd.Series(data.had_event).groupby(data.covariates.frame[name], observed=True).sum()
        for level in counts.index[counts == 0]:
            yield f"There are no events with {name}={label(level)}, so the prior drives that arm's estimates."


def _answers(fit: "SurvivalFit", assessment: Assessment) -> Iterator[str]:
    """The RMST and its differences, each with the models' range, and Kaplan-Meier's beside it."""
    summary, inside = assessment.summary, fit.observed.inside
    cells = assessment.headline.assign(cell=_cells).set_index(["family", "profile", "quantity", "at"])["cell"]
    members = fit.pools.get(OVERALL, {})
    how = OVERALL if fit.pools else f"by the {fit.preferred} model"
    for quantity, words in (("rmst_difference", "The difference in RMST"), ("rmst", "The RMST")):
        by_profile = list(summary[summary["quantity"] == quantity].groupby("profile", sort=False))
        for profile, rows in by_profile[:_MOST_LED]:
            whose = f" for {profile}" if profile else ""
            estimate = cells[fit.preferred, profile, quantity, fit.horizon]
            text = f"{words} to {fit.plan.with_unit(fit.horizon)}{whose} is {estimate} {how}."
            if len(medians := rows.loc[rows["family"].isin(members), "median"]) > 1:
                text += f" The models that fit give {number(medians.min())} to {number(medians.max())}."
            if observed := cells.get((KAPLAN_MEIER, profile, quantity, inside)):
                modelled = cells[fit.preferred, profile, quantity, inside]
                sooner = f"To {inside:g} it is {modelled}, and " if inside < fit.horizon else ""
                text += f" {sooner}{KAPLAN_MEIER} gives {observed}."
            yield text


def _on_models(fit: "SurvivalFit", comparison: pd.DataFrame) -> Iterator[str]:
    compared = comparison[comparison["elpd"].notna()]
    close, rejected = (compared.loc[compared["rejected"] == own, "family"].tolist() for own in (False, True))
    if len(compared) > 1:
        others = (
            f"The data cannot rule out {listing(close[1:])}." if close[1:] else "The data reject the others."
        )
        if close[1:] and rejected:
            others += f" They reject {listing(rejected)}."
        yield f"By leave-one-out prediction, {close[0]} fits best. {others}"
    if close[1:]:
        yield f"The overall answer pools those {len(close)} models equally. Its interval spans all of theirs."
    if close and fit.plan.fits_jointly and all(name.endswith(BY_ARM) for name in close):
        yield "The arms differ in shape: the data reject every model that fits them jointly."
    if len(fit.data.arm_rows) > 1 and not fit.plan.fits_apart:
        yield "The arms were not fitted apart, so the intervals assume that they share their shape."
    for row in comparison[comparison["status"] != "ok"].itertuples():
        yield f"The {row.family} fit is {row.status}: {row.reason}."
    if fit.pools and (status := fit.status(OVERALL)) != "ok":
        yield f"So the overall answer is {status} too."


def _findings(fit: "SurvivalFit", assessment: Assessment) -> Iterator[str]:
    yield from _answers(fit, assessment)
    yield from scarcity(fit)
    yield from _on_models(fit, assessment.comparison)
    if fit.horizon > fit.plan.known_until:
        ending = "The external data end" if fit.plan.known_until > fit.follow_up else "Follow-up ends"
        yield (
            f"{ending} at {number(fit.plan.known_until, 4)}. Beyond that, each curve is its family's "
            "assumption, which the data cannot check."
        )
    if fit.origin:
        yield (
            f"Nobody was observed before {fit.origin:g}. The tables count from time 0, so they extrapolate "
            "back to it. The figures do not."
        )


def _comparison(table: pd.DataFrame) -> Table:
    shown = {
        name: table[name].map(lambda v, d=digits: "" if pd.isna(v) else f"{v:z.{d}f}")
        for name, digits in {
            "elpd": 1,
            "elpd_diff": 1,
            "diff_se": 1,
            "p_loo": 1,
            "weight": 2,
            "high_k": 0,
            "aic": 1,
            "bic": 1,
        }.items()
        if table[name].notna().any()
    }
    status = table["status"].mask(table["rejected"] & (table["status"] == "ok"), "rejected")
    caption = (
        "PSIS-LOO with stacking weights, AIC and BIC. high_k counts observations whose LOO term is in doubt."
    )
    return Table(pd.DataFrame({"family": table["family"], **shown, "status": status}), caption)


def _parts(fit: "SurvivalFit") -> dict[str, "Sampled"]:
    fitted = {name: own for name, own in fit.families.items() if own.has_draws}
    return {
        f"{name}, {arm}" if arm else name: part
        for name, own in fitted.items()
        for arm, part in own.parts.items()
    }


def _diagnostics(fit: "SurvivalFit") -> Section:
    import arviz as az

    from misspec.inference.samplers.mcmc.chains import Chains, diagnose

    samples = {name: part.sample for name, part in _parts(fit).items()}
    chains = {name: diagnose(Chains(sample.points[None])) for name, sample in samples.items()}
    rows = [
        (name, samples[name].columns["sampler"], f"{own['ess'][0]:.0f}", f"{own['rhat'][0]:.3f}")
        for name, own in chains.items()
    ]
    worst = min(chains, key=lambda name: chains[name]["ess"][0])
    tree = az.from_dict(
        {"posterior": {name: samples[worst].variables[name] for name in samples[worst].parameters}}
    )
    table = Table(
        pd.DataFrame(rows, columns=["family", "sampler", "ESS", "R-hat"]),
        "The worst parameter's ESS (bulk or tail) and R-hat, over four chains.",
    )
    pictures = [
        Picture("trace", f"Trace plot of {worst}, the fit with the lowest ESS.", plot("trace", tree)),
        Picture("rank", "Rank plot of the same chains.", plot("rank", tree)),
    ]
    return Section("Diagnostics", tables=[table], pictures=pictures)


def _priors(fit: "SurvivalFit") -> dict[str, str]:
    return {
        family: "; ".join(f"{name} ~ {text}" for name, text in part.priors.items())
        for family, part in _parts(fit).items()
    }


def _main_tables(fit: "SurvivalFit", summary: pd.DataFrame) -> list[Table]:
    discounted = ["discounted_rmst", "discounted_mean"]
    tables = [
        _wide(fit, summary, ["median", "mean", "rmst", *discounted], _in_unit(fit, "Survival time")),
        _wide(fit, summary, ["survival"], "Survival"),
    ]
    if len(fit.profiles) > 1:
        differences = [f"{name}_difference" for name in ("median", "rmst", *discounted)]
        tables.append(_wide(fit, summary, differences, _in_unit(fit, "Differences")))
    return tables


def _parameters(summary: pd.DataFrame) -> Table:
    derived = ["median", "mean", "discounted_mean"]
    derived += ["time_ratio", *(f"{name}_difference" for name in derived)]
    rows = summary[summary["at"].isna() & ~summary["quantity"].isin(derived)]
    columns = ["family", "profile", "quantity"] if (rows["profile"] != "").any() else ["family", "quantity"]
    caption = "Parameters at covariates of zero, coefficients, and the ratios that they imply."
    return Table(rows[columns].assign(estimate=_cells(rows)), caption)


def _alarms(fit: "SurvivalFit", checks: Table) -> list[str]:
    flagged = checks.frame[checks.frame["flag"] != ""]
    is_of_arms = flagged["check"] == PROPORTIONAL
    found = [f"Hazards are not proportional. {text}" for text in flagged.loc[is_of_arms, "reading"]]
    if len(flagged := flagged[~is_of_arms]):
        families = listing(flagged["model"].unique()) if "model" in flagged else fit.preferred
        found.append(f"A check is flagged for {families}.")
    return found


def _answer(fit: "SurvivalFit", assessment: Assessment) -> Section:
    caption = f"The {fit.preferred} curves with their pointwise intervals, in the trial and to the horizon."
    covariates = fit.data.covariates
    if covariates and len(covariates.arm_factors) < covariates.frame.shape[1]:
        others = "take typical values" if fit.plan.projection.shares is None else "are averaged over"
        caption += f" Other covariates {others}, and {fit.observed.name} ignores them."
    pictures = [
        Picture("extrapolation", caption, plot("extrapolation", fit)),
        Picture("forest", "The RMST under each model, against the leading interval.", plot("forest", fit)),
    ]
    tables = [_headline(fit, assessment.headline)]
    return Section("Answer", list(_findings(fit, assessment)), tables=tables, pictures=pictures)


def _estimates(fit: "SurvivalFit", summary: pd.DataFrame) -> Section:
    tables = _main_tables(fit, summary)
    if len(fit.profiles) > 1:
        tables.append(
            _wide(fit, summary, ["hazard_ratio", "time_ratio"], "Ratios of hazards, and of median times")
        )
    tables.append(_parameters(summary))
    pictures = [
        Picture("survival", "Each model's posterior median curve.", plot("survival", fit)),
        Picture(
            "hazards", "Posterior median hazards against the smoothed observed ones.", plot("hazards", fit)
        ),
    ]
    return Section("Each model", tables=tables, pictures=pictures)


def _checks(fit: "SurvivalFit", checks: Table) -> Section:
    pictures = [Picture("predictive", "Posterior predictive checks, arm by arm.", plot("predictive", fit))]
    if fit.observed.curves:
        caption = (
            "Log-cumulative hazards. Parallel lines mean proportional hazards, and straight ones a Weibull."
        )
        pictures.insert(0, Picture("cumulative-hazards", caption, plot("cumulative_hazards", fit)))
    return Section("Checks", _alarms(fit, checks), tables=[checks], pictures=pictures)


def display(fit: "SurvivalFit", assessment: Assessment) -> Section:
    """The short form for a terminal or a notebook."""
    summary = assessment.summary
    details = [_parameters(summary)] if len(fit.plan.families) == 1 else []
    priors = [
        f"Priors for {name}: {text}" for name, text in _priors(fit).items() if f"{BY_ARM}, " not in name
    ]
    tables = [*_main_tables(fit, summary), *details, _comparison(assessment.comparison), assessment.checks]
    return Section(
        "",
        [*_findings(fit, assessment), *_alarms(fit, assessment.checks)],
        [*fit.data.understood, *priors],
        tables=[*tables, _headline(fit, assessment.headline)],
    )


def report(fit: "SurvivalFit", assessment: Assessment) -> Report:
    priors = Table(pd.DataFrame(_priors(fit).items(), columns=["family", "priors"]), "Priors.")
    extrapolation = {
        own.candidate.family_name: own.model.family.extrapolation for own in fit.families.values()
    }
    sections = [
        _answer(fit, assessment),
        Section("Data and models", text=fit.data.understood, facts=extrapolation, tables=[priors]),
        Section("Comparison", tables=[_comparison(assessment.comparison)]),
        _estimates(fit, assessment.summary),
        _checks(fit, assessment.checks),
        _diagnostics(fit),
    ]
    return Report("Parametric survival models", sections, provenance(fit.plan.seed))
