"""How a study's fits went: the counts, what went wrong for which estimands, and the worst chains."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from misspec.analysis.performance.rows import LEFT_OUT, has_numbers
from misspec.analysis.performance.scores import Scores
from misspec.analysis.report.document import Picture, Section, plot
from misspec.analysis.tables import Table, capitalised, in_words, number
from misspec.errors import MisspecError, counted

type Replay = Callable[..., Any]

_MOST_CAUSES = 3
_MOST_REASONS = 40
_SAMPLERS = {
    "importance": "importance sampling",
    "adaptive": "adaptive importance sampling",
    "hierarchical": "nested importance sampling",
    "exact": "exact formulas",
    "function": "its own function",
    "nuts": "NUTS",
    "gibbs": "Gibbs",
    "metropolis-hastings": "Metropolis-Hastings",
    "bayesbag": "BayesBag",
}


def sampler_words(name: str) -> str:
    return _SAMPLERS.get(name, name)


def _troubles(result: Scores) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Each status and reason that was not ok with its rows of estimates, the commonest first."""
    estimates = result.estimates
    rows = estimates.loc[
        estimates["status"] != "ok",
        [*result.scenario_names, "replicate", "method", "estimand", "status", "reason"],
    ]
    groups = rows.groupby(["status", "reason"], sort=False)
    fits = rows.drop_duplicates(rows.columns.drop("estimand")).value_counts(["status", "reason"])
    for status, reason in fits.index:
        yield status, reason, groups.get_group((status, reason))


def _count(rows: pd.DataFrame) -> int:
    return len(rows.drop(columns="estimand").drop_duplicates())


def _concerned(result: Scores, rows: pd.DataFrame) -> pd.Series:
    """The count of each estimand among some troubled rows. It is empty if they are of whole fits."""
    counts = rows["estimand"].value_counts()
    theirs = result.estimates.loc[result.estimates["method"].isin(rows["method"].unique()), "estimand"]
    return counts if len(counts) < theirs.nunique() else counts[:0]


def _trouble_line(result: Scores, status: str, reason: str, rows: pd.DataFrame) -> str:
    is_everyones = status == "dropped" or len(result.methods) == 1
    fits = counted(_count(rows), "fit") + (
        "" if is_everyones else f" of {in_words(rows['method'].unique(), 3)}"
    )
    if (counts := _concerned(result, rows)).empty:
        verb = "" if status == "failed" else "were " if _count(rows) > 1 else "was "
        return f"{fits} {verb}{status}: {reason}."
    names = [f"{result.words(name)} ({count:,})" for name, count in counts.items()]
    subject = (
        f"estimates of {in_words(names, 3)} are"
        if names[1:]
        else f"estimate of {result.words(counts.index[0])} is"
    )
    return f"In {fits}, the {subject} {status}: {reason}. The other estimands are unaffected."


def fit_summary(result: Scores) -> list[str]:
    """How many fits were ok and, of the others, what was wrong and whether with some estimands alone."""
    total, sound = len(result.fits), int((result.fits["status"] == "ok").sum())
    if sound == total:
        return [
            f"All {total:,} fits passed their checks." if total > 1 else f"It has {counted(total, 'fit')}."
        ]
    troubles = _troubles(result)
    lines = [_trouble_line(result, *own) for _, own in zip(range(_MOST_CAUSES), troubles, strict=False)]
    more = ["The report's diagnostics have the rarer causes."] if next(troubles, None) else []
    return [f"Of {counted(total, 'fit')}, {sound:,} passed every check.", *lines, *more]


def _whole(value: float) -> str:
    return f"{value:,.0f}" if np.isfinite(value) else ""


def _outcomes(result: Scores) -> Table:
    fits, counts = result.fits, result.status_counts().set_index("method")
    names = ["fits", "ok", *(name for name in (*LEFT_OUT, "escalated") if counts[name].any())]
    headers = {"ok": "OK", "escalated": "Passed on to NUTS"}
    columns: dict[str, Any] = {"Method": counts.index}
    columns |= {headers.get(name, capitalised(name)): counts[name].map("{:,}".format) for name in names}
    answered = fits[has_numbers(fits)]
    by_method = answered.groupby("method", sort=False)
    if np.isfinite(fits["ess"]).any():
        columns["Median ESS"] = by_method["ess"].median().map(_whole)
        columns["Lowest ESS"] = by_method["ess"].min().map(_whole)
    if "sampler" in fits:
        used = by_method["sampler"].agg(lambda own: ", ".join(map(sampler_words, own.value_counts().index)))
        columns["Fitted by"] = used
    notes = ["ESS is the effective sample size."] * ("Median ESS" in columns)
    notes += ["A fit that was passed on is also counted under its outcome."] * ("escalated" in names)
    return Table(pd.DataFrame(columns, counts.index).fillna(""), "Fits by outcome.", notes, 1)


def _reasons(result: Scores) -> Table:
    rows = [
        (
            method,
            status,
            _count(own),
            in_words(map(result.words, _concerned(result, own).index)) or "all",
            reason,
        )
        for _, (status, reason, troubled) in zip(range(_MOST_REASONS), _troubles(result), strict=False)
        for method, own in troubled.groupby("method", sort=False)
    ]
    if "escalated" in (fits := result.fits):
        passed = fits.loc[fits["escalated"].fillna("") != "", ["method", "escalated"]].value_counts()
        rows += [(method, "passed on", n, "all", why) for (method, why), n in passed[:_MOST_REASONS].items()]
    frame = pd.DataFrame(rows, columns=["Method", "Outcome", "Fits", "Estimands", "Reason"])
    return Table(frame, "Why fits were not ok, or were passed on to NUTS.", keys=1)


def chain_pictures(fit: Any, name: str) -> list[Picture]:
    """Of an ArviZ object."""
    pictures = [Picture("trace", f"Trace plot of {name}.", plot("trace", fit))]
    if fit.posterior.sizes["chain"] > 1:
        caption = "Rank plot of the same chains. Chains that agree stay close to zero."
        pictures.append(Picture("rank", caption, plot("rank", fit)))
    return pictures


def _worst_chains(result: Scores, chains: pd.DataFrame, replay: Replay | None) -> tuple[str, list[Picture]]:
    worst = chains.iloc[np.lexsort((chains["ess"], chains["status"] == "ok"))[0]]
    scenario = result.describe_scenario(worst)
    name = f"replicate {worst['replicate']} of {worst['method']}{scenario and ' with '}{scenario}"
    text = f"Of the fits that ran Markov chains, the worst is {name} (ESS {number(worst['ess'])})."
    if replay is None:
        return f"{text} The study's code is not loaded, so no replicate is replayed.", []
    try:
        fit = replay(int(worst["replicate"]), worst["method"], **worst[result.scenario_names])
    except MisspecError as error:
        return f"{text} It has no chains to show: {error}", []
    return text, chain_pictures(fit, name)


def diagnostics_section(result: Scores, notes: list[str], replay: Replay | None) -> Section:
    """Traces are drawn only of Markov chains. Other samplers' draws have no order, and so nothing to show."""
    fits = result.fits
    text, pictures = [" ".join(fit_summary(result)), *notes], []
    if "rhat" in fits and len(chains := fits[has_numbers(fits) & fits["rhat"].notna()]):
        words, traces = _worst_chains(result, chains, replay)
        caption = "Range, quartiles and median over all fits. R-hat applies only where chains were run."
        text.append(words)
        pictures = [Picture("diagnostics", caption, plot("diagnostics", result)), *traces]
    return Section("Diagnostics", text=text, tables=[_outcomes(result), _reasons(result)], pictures=pictures)
