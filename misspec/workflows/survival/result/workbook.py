"""The sheets of a workbook for a cost-effectiveness model."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from misspec.analysis.report.document import provenance
from misspec.analysis.workbook import Heading, Row, rows_of, write_workbook
from misspec.models.survival.links import LINKS
from misspec.progress import progress_bar
from misspec.workflows.survival.comparison import OVERALL

if TYPE_CHECKING:
    from misspec.workflows.survival.result.survival_fit import SurvivalFit

_DECIMALS = 8


def _about(fit: "SurvivalFit", family: str, sheets: Sequence[str]) -> Iterator[Row]:
    yield Heading(["Sheet", "Holds"])
    yield ["Headline", "The RMST that the report leads with, and Kaplan-Meier's inside follow-up."]
    yield [
        "Curves",
        "Mean survival at the start of each cycle, for each model and profile. It is not discounted.",
    ]
    for sheet, profile in zip(sheets, fit.profiles, strict=True):
        whose = f" for {profile}" if profile else ""
        yield [
            sheet,
            f"Draws of survival{whose} from the {family} model: a row for each draw, a column for each time.",
        ]
    yield ["Parameters", "Each model's posterior means, their covariance, and its lower Cholesky factor."]
    yield ["Summary, Comparison", "Every estimate; LOO, AIC and BIC."]
    yield []
    yield Heading(["Note", ""])
    yield ["Draws", "Use the same row of every sheet of draws together. Any run of rows represents them all."]
    if family == OVERALL:
        yield [
            "Overall",
            "Its draws share equally among the models not rejected. Its interval spans theirs, so is wider.",
        ]
    yield [
        "Parameters",
        "They are flexsurv's, at covariates of zero. They leave out mortality, waning and averaging.",
    ]
    yield ["Time", fit.unit or f"the unit of {fit.time_label!r}"]
    yield from (["Data", line] for line in fit.data.understood)
    yield from map(list, provenance(fit.plan.seed).items())


def _curves(fit: "SurvivalFit", times: np.ndarray, draws: int, family: str) -> Iterator[Row]:
    families = list(dict.fromkeys([family, *fit.methods]))
    names = [f"{own}: {profile}" if profile else own for own in families for profile in fit.profiles]
    means = np.vstack([fit.quantity(own, "survival", times, draws).mean(axis=0) for own in families])
    yield Heading(["cycle", fit.time_label, *names])
    for cycle, (time, row) in enumerate(zip(times, means.T.round(_DECIMALS), strict=True)):
        yield [cycle, time, *row]


def _draws(values: np.ndarray, sources: np.ndarray, times: np.ndarray, bar: Any) -> Iterator[Row]:
    yield Heading(["draw", "family", *times])
    for draw, (source, row) in enumerate(zip(sources, values.round(_DECIMALS).tolist(), strict=True)):
        yield [draw, source, *row]
        bar.update()


def _parameters(fit: "SurvivalFit") -> Iterator[Row]:
    """A block for each part of each model, on scales where the posterior is near normal."""
    for family, fitted in fit.families.items():
        for arm, part in fitted.parts.items() if fitted.has_draws else ():
            scaled = {
                name if link == "identity" else f"{link}({name})": LINKS[link].scaled(draws)
                for name, link, draws in fitted.parameters(part)
            }
            free = {name: draws for name, draws in scaled.items() if np.ptp(draws) > 0}
            covariance = np.atleast_2d(np.cov(list(free.values())))
            factor = np.linalg.cholesky(covariance + 1e-12 * np.diag(np.diag(covariance)))
            matrices = [f"{kind}: {name}" for kind in ("covariance", "Cholesky") for name in free]
            yield Heading(["family", "arm", "parameter", "mean", *matrices])
            for (name, draws), row in zip(free.items(), np.hstack([covariance, factor]), strict=True):
                yield [family, arm, name, draws.mean(), *row]
            yield from ([family, arm, name, draws[0]] for name, draws in scaled.items() if name not in free)
            yield []


def write(fit: "SurvivalFit", path: Path, times: np.ndarray, draws: int, family: str, progress: bool) -> Path:
    # A label may be too long for a sheet's name, or have characters that Excel refuses there.
    names = [f"Draws {place}" for place in range(1, len(fit.profiles) + 1)]
    values = fit.quantity(family, "survival", times, draws)
    sources = fit.estimates.sources(family, draws)
    with progress_bar(draws * len(names), progress, "row") as bar:
        sheets = {
            "About": _about(fit, family, names),
            "Headline": rows_of(fit.headline),
            "Curves": _curves(fit, times, draws, family),
            **{name: _draws(values[:, place], sources, times, bar) for place, name in enumerate(names)},
            "Parameters": _parameters(fit),
            "Summary": rows_of(fit.summary),
            "Comparison": rows_of(fit.comparison),
        }
        return write_workbook(sheets, path)
