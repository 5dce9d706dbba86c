"""How a study's fits went: the counts, what went wrong for which estimands, and the worst chains."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from misspec.analysis.performance.rows import LEFT_OUT, has_numbers
from misspec.analysis.performance.scores import Scores
from misspec.analysis.report.document import Picture, Section, plot
from misspec.analysis.tables import Table
from misspec.analysis.wording import capitalised, in_words, number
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


@dataclass
class _Trouble:
    """The rows of estimates that share a status other than ok, and its reason."""

    status: str
    reason: str
    rows: pd.DataFrame
    """Of `method`, `estimand`, the number of their `fit`, and the `size` of that fit in rows."""

    @property
    def fits(self) -> int:
        return self.rows["fit"].nunique()

    @property
    def estimands(self) -> pd.Series:
        """The count of each. It is empty if the trouble is with whole fits."""
        counts = self.rows["estimand"].value_counts()
        return counts if len(self.rows) < self.rows.drop_duplicates("fit")["size"].sum() else counts[:0]


def _troubles(result: Scores, most: int) -> list[_Trouble]:
    """The commonest first."""
    estimates = result.estimates
    if (estimates["status"] == "ok").all():
        return []
    fit = estimates.groupby([*result.scenario_names, "replicate", "method"], dropna=False).ngroup()
    rows = estimates[["method", "estimand", "status", "reason"]].assign(fit=fit, size=np.bincount(fit)[fit])
    groups = rows[rows["status"] != "ok"].groupby(["status", "reason"])
    commonest = groups["fit"].nunique().nlargest(most).index
    return [_Trouble(status, reason, groups.get_group((status, reason))) for status, reason in commonest]


def _trouble_line(result: Scores, trouble: _Trouble) -> str:
    status, counts = trouble.status, trouble.estimands
    fits = counted(trouble.fits, "fit")
    if status != "dropped" and len(result.methods) > 1:
        fits += f" of {in_words(trouble.rows['method'].unique(), 3)}"
    if counts.empty:
        verb = "" if status == "failed" else "were " if trouble.fits > 1 else "was "
        return f"{fits} {verb}{status}: {trouble.reason}."
    subject = f"estimate of {result.words(counts.index[0])} is"
    if len(counts) > 1:
        names = (f"{result.words(name)} (in {count:,})" for name, count in counts.items())
        subject = f"estimates of {in_words(names, 3)} are"
    others = " The other estimands are unaffected by this." * (len(counts) < len(result.estimands))
    return f"In {fits}, the {subject} {status}: {trouble.reason}.{others}"


def fit_summary(result: Scores) -> list[str]:
    """How many fits were ok and, of the others, what was wrong and whether with some estimands alone."""
    total, sound = len(result.fits), int((result.fits["status"] == "ok").sum())
    if sound == total > 1:
        return [f"All {total:,} fits passed their checks."]
    troubles = _troubles(result, _MOST_CAUSES + 1)
    lines = [_trouble_line(result, own) for own in troubles[:_MOST_CAUSES]]
    more = ["The report's diagnostics have the rarer causes."] if troubles[_MOST_CAUSES:] else []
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
    rows = []
    for trouble in _troubles(result, _MOST_REASONS):
        for method, own in trouble.rows.groupby("method", sort=False):
            part = replace(trouble, rows=own)
            estimands = in_words(map(result.words, part.estimands.index)) or "all"
            rows.append((method, part.status, part.fits, estimands, part.reason))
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
