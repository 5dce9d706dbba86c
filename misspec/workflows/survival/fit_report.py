"""The words, tables and figures for a survival fit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from misspec.analysis.report.document import Picture, Report, Section, plot, provenance
from misspec.analysis.tables import Table, label, number, with_interval
from misspec.errors import counted, listing

if TYPE_CHECKING:
    from misspec.workflows.survival.survival_fit import SurvivalFit

_FEW_EVENTS = 5


@dataclass(frozen=True)
class Assessment:
    """The tables of a fit that take time to compute. They are ready before a word is written."""

    comparison: pd.DataFrame
    summary: pd.DataFrame
    checks: Table


def _cells(rows: pd.DataFrame) -> list[str]:
    return list(map(with_interval, rows["median"], rows["lower"], rows["upper"]))


def _wide(fit: "SurvivalFit", summary: pd.DataFrame, quantities: Sequence[str], caption: str) -> Table:
    rows = summary[summary["quantity"].isin(quantities)]
    columns = [
        q if np.isnan(at) else f"{q} ({at:g})" for q, at in zip(rows["quantity"], rows["at"], strict=True)
    ]
    rows = rows.assign(cell=_cells(rows), column=columns)
    order = pd.MultiIndex.from_product([rows["profile"].unique(), fit.methods])
    wide = rows.pivot(index=["profile", "family"], columns="column", values="cell").reindex(order)[
        rows["column"].unique()
    ]
    wide = wide.rename_axis(index=["profile", "family"], columns=None).reset_index()
    return Table(
        wide if fit.profile_rows else wide.drop(columns="profile"),
        f"{caption}: posterior median and {100 * fit.level:g}% HPD interval.",
    )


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


def _findings(fit: "SurvivalFit", assessment: Assessment) -> Iterator[str]:
    yield from scarcity(fit)
    comparison = assessment.comparison
    summary = assessment.summary
    close = comparison.loc[comparison["elpd"].notna() & ~comparison["rejected"], "family"].tolist()
    if comparison["elpd"].count() > 1:
        rejected = comparison.loc[comparison["rejected"], "family"].tolist()
        others = (
            f"The data cannot rule out {listing(close[1:])}." if close[1:] else "The data reject the others."
        )
        if close[1:] and rejected:
            others += f" They reject {listing(rejected)}."
        yield f"By leave-one-out prediction, {close[0]} fits best. {others}"
    for row in comparison[comparison["status"] != "ok"].itertuples():
        yield f"The {row.family} fit is {row.status}: {row.reason}."
    for quantity, words in (("rmst", "The RMST"), ("rmst_difference", "The difference in RMST")):
        by_profile = list(summary[summary["quantity"] == quantity].groupby("profile", sort=False))
        for profile, rows in by_profile[:4]:
            estimate = _cells(rows[rows["family"] == fit.preferred])[0]
            whose = f" for {profile}" if profile else ""
            text = f"{words} to {fit.horizon:g}{whose} is {estimate} by the {fit.preferred} model."
            plausible = rows.loc[rows["family"].isin(close), "median"]
            if len(plausible) > 1:
                text += f" The families that fit give {number(plausible.min())} to {number(plausible.max())}."
            yield text
    if fit.horizon > fit.follow_up:
        yield (
            f"Follow-up ends at {number(fit.follow_up, 4)}. Beyond it, each curve is its family's "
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
        }.items()
    }
    status = table["status"].mask(table["rejected"] & (table["status"] == "ok"), "rejected")
    caption = "PSIS-LOO, with stacking weights. high_k counts observations whose term is in doubt."
    return Table(pd.DataFrame({"family": table["family"], **shown, "status": status}), caption)


def _diagnostics(fit: "SurvivalFit") -> Section:
    import arviz as az

    from misspec.inference.samplers.mcmc.chains import Chains, diagnose

    samples = {name: own.sample for name, own in fit.families.items() if own.sample}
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
        Picture("trace", f"Trace plot of {worst}, the family with the lowest ESS.", plot("trace", tree)),
        Picture("rank", "Rank plot of the same chains.", plot("rank", tree)),
    ]
    return Section("Diagnostics", tables=[table], pictures=pictures)


def _priors(fit: "SurvivalFit") -> dict[str, str]:
    return {
        family: "; ".join(f"{name} ~ {text}" for name, text in own.priors.items())
        for family, own in fit.families.items()
    }


def _main_tables(fit: "SurvivalFit", summary: pd.DataFrame) -> list[Table]:
    discounted = ["discounted_rmst", "discounted_mean"]
    tables = [
        _wide(fit, summary, ["median", "mean", "rmst", *discounted], "Survival time"),
        _wide(fit, summary, ["survival"], "Survival"),
    ]
    if len(fit.profiles) > 1:
        differences = [f"{name}_difference" for name in ("median", "rmst", *discounted)]
        tables.append(_wide(fit, summary, differences, "Differences"))
    return tables


def _parameters(summary: pd.DataFrame) -> Table:
    is_derived = summary["at"].notna() | summary["quantity"].isin(["median", "mean", "discounted_mean"])
    rows = summary[(summary["profile"] == "") & ~is_derived]
    caption = "Parameters, at covariates of zero, and coefficients."
    return Table(rows[["family", "quantity"]].assign(estimate=_cells(rows)), caption)


def _alarms(fit: "SurvivalFit", checks: Table) -> list[str]:
    flagged = checks.frame[checks.frame["flag"] != ""]
    if flagged.empty:
        return []
    families = listing(flagged["model"].unique()) if "model" in flagged else fit.preferred
    return [f"A check is flagged for {families}."]


def _estimates(fit: "SurvivalFit", assessment: Assessment) -> Section:
    tables = _main_tables(fit, assessment.summary)
    if len(fit.profiles) > 1:
        tables.append(_wide(fit, assessment.summary, ["hazard_ratio"], "Hazard ratios"))
    tables.append(_parameters(assessment.summary))
    caption = "Posterior median curves."
    covariates = fit.data.covariates
    if covariates and len(covariates.arm_factors) < covariates.frame.shape[1]:
        caption += " Other covariates are at their means, and Kaplan-Meier ignores them."
    pictures = [
        Picture("survival", caption, plot("survival", fit)),
        Picture("hazards", "Posterior median hazards, on a log scale.", plot("hazards", fit)),
        Picture("posteriors", "The posterior of the RMST under each likelihood.", plot("posteriors", fit)),
    ]
    return Section("Estimates", list(_findings(fit, assessment)), tables=tables, pictures=pictures)


def display(fit: "SurvivalFit", assessment: Assessment) -> Section:
    """The short form for a terminal or a notebook."""
    several = len(fit.families) > 1
    detail = _comparison(assessment.comparison) if several else _parameters(assessment.summary)
    priors = [f"Priors for {family}: {text}" for family, text in _priors(fit).items()]
    return Section(
        "",
        [*_findings(fit, assessment), *_alarms(fit, assessment.checks)],
        [*fit.data.understood, *priors],
        tables=[*_main_tables(fit, assessment.summary), detail, assessment.checks],
    )


def report(fit: "SurvivalFit", assessment: Assessment) -> Report:
    priors = Table(pd.DataFrame(_priors(fit).items(), columns=["family", "priors"]), "Priors.")
    extrapolation = {name: own.model.family.extrapolation for name, own in fit.families.items()}
    sections = [
        Section("Data and models", text=fit.data.understood, facts=extrapolation, tables=[priors]),
        _estimates(fit, assessment),
    ]
    if len(fit.families) > 1:
        sections.append(Section("Comparison", tables=[_comparison(assessment.comparison)]))
    caption = "Posterior predictive checks, with all arms together."
    predictive = Picture("predictive", caption, plot("predictive", fit))
    alarms = _alarms(fit, assessment.checks)
    sections.append(Section("Checks", alarms, tables=[assessment.checks], pictures=[predictive]))
    sections.append(_diagnostics(fit))
    return Report("Parametric survival models", sections, provenance(fit.seed))
