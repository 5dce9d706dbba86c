"""The words, tables and figures for a survival fit."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from misspec.analysis.report.document import Picture, Report, Section, plot, provenance
from misspec.analysis.tables import Table, label, number, with_interval
from misspec.errors import listing

_FEW_EVENTS = 5


def _cells(rows: pd.DataFrame) -> list[str]:
    return list(map(with_interval, rows["median"], rows["lower"], rows["upper"]))


def _wide(fit: Any, quantities: Sequence[str], caption: str) -> Table:
    rows = fit.summary[fit.summary["quantity"].isin(quantities)]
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


def scarcity(fit: Any) -> Iterator[str]:
    """Plain statements of where there are too few events for the data to speak."""
    data = fit.data
    if (events := int(data.had_event.sum())) < _FEW_EVENTS:
        yield (
            f"With {events or 'no'} event{'s' * (events != 1)}, the posterior is proper but the prior drives "
            "it."
        )
    for name in data.covariates.factors if data.covariates and events else ():
        counts = pd.Series(data.had_event).groupby(data.covariates.frame[name], observed=True).sum()
        for level in counts.index[counts == 0]:
            yield f"There are no events with {name}={label(level)}, so the prior drives that arm's estimates."


def _findings(fit: Any) -> Iterator[str]:
    yield from scarcity(fit)
    comparison, summary = fit.comparison, fit.summary
    close = comparison.loc[comparison["elpd"].notna() & ~comparison["rejected"], "family"].tolist()
    if comparison["elpd"].count() > 1:
        rivals = f" The data cannot rule out {listing(close[1:])}." if close[1:] else ""
        rejected = f" They reject {listing(comparison.loc[comparison['rejected'], 'family'])}." * bool(
            comparison["rejected"].any()
        )
        yield (
            f"By leave-one-out prediction, {close[0]} fits "
            f"best.{rivals}{rejected if rivals else ' The data reject the others.'}"
        )
    for row in comparison[comparison["status"] != "ok"].itertuples():
        yield f"The {row.family} fit is {row.status}: {row.reason}."
    for quantity, words in (("rmst", "The RMST"), ("rmst_difference", "The difference in RMST")):
        for profile, rows in list(summary[summary["quantity"] == quantity].groupby("profile", sort=False))[
            :4
        ]:
            plausible = rows.loc[rows["family"].isin(close), "median"]
            spread = (
                f" The families that fit give {number(plausible.min())} to {number(plausible.max())}."
                * (len(plausible) > 1)
            )
            estimate = _cells(rows[rows["family"] == fit.preferred])[0]
            yield (
                f"{words} to {fit.horizon:g}{f' for {profile}' * bool(profile)} is {estimate} by the "
                f"{fit.preferred} model.{spread}"
            )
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


def _comparison(fit: Any) -> Table:
    table = fit.comparison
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


def _diagnostics(fit: Any) -> Section:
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


def sections(fit: Any) -> list[Section]:
    priors = [
        (name, "; ".join(f"{p} ~ {text}" for p, text in own.priors.items()))
        for name, own in fit.families.items()
    ]
    discounted = ["discounted_rmst", "discounted_mean"]
    tables = [
        _wide(fit, ["median", "mean", "rmst", *discounted], "Survival time"),
        _wide(fit, ["survival"], "Survival"),
    ]
    if len(fit.profiles) > 1:
        tables.append(
            _wide(fit, [f"{name}_difference" for name in ("median", "rmst", *discounted)], "Differences")
        )
        tables.append(_wide(fit, ["hazard_ratio"], "Hazard ratios"))
    own = fit.summary[
        (fit.summary["profile"] == "")
        & fit.summary["at"].isna()
        & ~fit.summary["quantity"].isin(["median", "mean", "discounted_mean"])
    ]
    parameters = Table(
        own[["family", "quantity"]].assign(estimate=_cells(own)),
        "Parameters, at covariates of zero, and coefficients.",
    )
    typical = " Other covariates are at their means, and Kaplan-Meier ignores them." * bool(
        fit.data.covariates and len(fit.data.covariates.arm_factors) < fit.data.covariates.frame.shape[1]
    )
    pictures = [
        Picture("survival", f"Posterior median curves.{typical}", plot("survival", fit)),
        Picture("hazards", "Posterior median hazards, on a log scale.", plot("hazards", fit)),
        Picture("posteriors", "The posterior of the RMST under each likelihood.", plot("posteriors", fit)),
    ]
    checks = fit.checks()
    flagged = checks.frame[checks.frame["flag"] != ""]
    alarms = [
        "A check is flagged for "
        f"{listing(flagged['model'].unique()) if 'model' in flagged else fit.preferred}."
    ] * bool(len(flagged))
    extrapolation = {name: own.model.family.extrapolation for name, own in fit.families.items()}
    return [
        Section(
            "Data and models",
            text=fit.data.understood,
            facts=extrapolation,
            tables=[Table(pd.DataFrame(priors, columns=["family", "priors"]), "Priors.")],
        ),
        Section("Estimates", list(_findings(fit)), tables=[*tables, parameters], pictures=pictures),
        *([Section("Comparison", tables=[_comparison(fit)])] if len(fit.families) > 1 else []),
        Section(
            "Checks",
            alarms,
            tables=[checks],
            pictures=[
                Picture(
                    "predictive",
                    "Posterior predictive checks, with all arms together.",
                    plot("predictive", fit),
                )
            ],
        ),
        _diagnostics(fit),
    ]


def display(parts: Sequence[Section]) -> Section:
    """The short form for a terminal or a notebook."""
    data, estimates, *others, _ = parts
    compares_families = len(others) > 1
    left_to_the_report = ("Hazard", "Parameters") if compares_families else ("Hazard",)
    chosen = [table for table in estimates.tables if not table.caption.startswith(left_to_the_report)]
    priors = [f"Priors for {family}: {text}" for family, text in data.tables[0].rows]
    return Section(
        "",
        [line for part in parts for line in part.findings],
        [*data.text, *priors],
        tables=[*chosen, *(part.tables[0] for part in others)],
    )


def report(parts: Sequence[Section], seed: int) -> Report:
    return Report("Parametric survival models", parts, provenance(seed))
