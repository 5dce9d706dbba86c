"""What a survival fit found, in plain words."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pandas as pd

from misspec.analysis.wording import in_words, label, number, with_interval
from misspec.errors import counted
from misspec.workflows.survival.candidates import BY_ARM
from misspec.workflows.survival.comparison import OVERALL
from misspec.workflows.survival.result.checks import PROPORTIONAL
from misspec.workflows.survival.result.observed import KAPLAN_MEIER

if TYPE_CHECKING:
    from misspec.workflows.survival.result.survival_fit import SurvivalFit

_FEW_EVENTS = 5
_MOST_LED = 3  # contrasts in the findings


def _rows(table: pd.DataFrame, family: str, quantity: str, at: float) -> pd.DataFrame:
    chosen = (table["family"] == family) & (table["quantity"] == quantity) & (table["at"] == at)
    return table[chosen].set_index("profile")


def _estimate(row: Any) -> str:
    return with_interval(row["median"], row["lower"], row["upper"])


def _answer(fit: "SurvivalFit") -> str:
    """The RMST or, with several profiles, its differences."""
    unit, level = f" {fit.unit}" if fit.unit else "", f"{100 * fit.plan.level:g}%"

    def spelt_out(row: Any, ending: str = "") -> str:
        return _estimate(row).replace(" (", f"{unit}{ending} ({level} interval ")

    areas = _rows(fit.headline, fit.preferred, "rmst", fit.horizon)
    span = fit.plan.moment(fit.horizon)
    subject = f"Mean survival up to {span}, the restricted mean (RMST),"
    first, *others = fit.profiles
    if not others:
        return f"{subject} is {spelt_out(areas.iloc[0])}{first and ' for '}{first}."
    clauses: list[str] = []
    unsettled = []
    differences = _rows(fit.headline, fit.preferred, "rmst_difference", fit.horizon)
    for other, (_, row) in zip(others[:_MOST_LED], differences.iterrows(), strict=False):
        ending = f" for {other}" if clauses else f" for {other} than for {first}"
        if row["median"] < 0:
            turned = {"median": -row["median"], "lower": -row["upper"], "upper": -row["lower"]}
            clauses.append(f"shorter by {spelt_out(turned, ending)}")
        else:
            clauses.append(f"longer by {spelt_out(row, ending)}")
        unsettled += [other] if row["lower"] <= 0 <= row["upper"] else []
    text = f"{subject} is {in_words(clauses)}."
    if len(others) == 1:
        own, base = (_estimate(areas.loc[name]).partition(" ")[0] for name in (others[0], first))
        text += f" That is {own} against {base}."
    if unsettled:
        whose = f" for {in_words(unsettled)}" if len(others) > 1 else ""
        text += f" The data leave the sign of the difference open{whose}."
    if len(others) > _MOST_LED:
        text += f" The tables have {counted(len(others) - _MOST_LED, 'more difference')}."
    return text


def _its_basis(fit: "SurvivalFit", quantity: str) -> str:
    members = fit.pools.get(OVERALL, [fit.preferred])
    if len(members) == 1:
        return f"This is by the {next(iter(members))} model."
    are_judged = fit.comparison["elpd"].notna().any()
    text = (
        f"This pools the {len(members)} models that "
        f"{'the data do not rule out' if are_judged else 'were fitted'}"
    )
    rows = fit.summary[(fit.summary["quantity"] == quantity) & fit.summary["family"].isin(members)]
    if rows["profile"].nunique() > 1:
        return f"{text}."
    medians = rows["median"] * (-1 if (rows["median"] < 0).all() else 1)
    if number(medians.min()) == number(medians.max()):
        return f"{text}, which agree on it."
    whose = "differences" if quantity == "rmst_difference" else "answers"
    return f"{text}, whose own {whose} run from {number(medians.min())} to {number(medians.max())}."


def _against_kaplan_meier(fit: "SurvivalFit", quantity: str) -> Iterator[str]:
    inside = fit.observed.inside
    observed, modelled = (_rows(fit.headline, own, quantity, inside) for own in (KAPLAN_MEIER, fit.preferred))
    for profile, row in observed[:_MOST_LED].iterrows():
        subject = "RMST" if quantity == "rmst" else "difference in RMST"
        yield (
            f"Inside follow-up, to {fit.plan.moment(inside)}, the "
            f"{subject}{profile and ' for '}{profile} is {_estimate(modelled.loc[profile])}. Kaplan-Meier, "
            f"with no model, gives {_estimate(row)}."
        )


def _on_models(fit: "SurvivalFit") -> Iterator[str]:
    compared = fit.comparison[fit.comparison["elpd"].notna()]
    close, rejected = (compared.loc[compared["rejected"] == own, "family"].tolist() for own in (False, True))
    if len(compared) > 1:
        verdict = f"reject {in_words(rejected)}" if rejected else "reject none of the others"
        verdict = verdict if close[1:] else "reject the others"
        pooling = (
            " The overall answer weighs equally those that are not rejected, and its interval spans all of "
            "theirs."
        )
        yield (
            f"By leave-one-out prediction, {close[0]} fits best. The data "
            f"{verdict}.{pooling * bool(close[1:])}"
        )
    if close and fit.plan.fits_jointly and all(name.endswith(BY_ARM) for name in close):
        yield "The arms differ in shape: the data reject every model that fits them jointly."
    if len(fit.data.arm_rows) > 1 and not fit.plan.fits_apart:
        yield "The arms were not fitted apart, so the intervals assume that they share their shape."


def _doubts(fit: "SurvivalFit", in_the_answer: bool) -> Iterator[str]:
    """The fits that are not ok, among those that the answer rests on or among the others."""
    table = fit.comparison
    is_member = table["family"].isin(list(fit.pools.get(OVERALL, [fit.preferred])))
    doubted = table[(table["status"] != "ok") & (is_member == in_the_answer)]
    for (status, reason), rows in doubted.groupby(["status", "reason"], sort=False):
        verb = "fit is" if len(rows) == 1 else "fits are"
        yield f"The {in_words(rows['family'])} {verb} {status}: {reason}."


def _alarms(fit: "SurvivalFit") -> Iterator[str]:
    flagged = fit.checks().frame.query("flag != ''")
    is_of_arms = flagged["check"] == PROPORTIONAL
    yield from (f"Hazards are not proportional. {text}" for text in flagged.loc[is_of_arms, "reading"])
    flagged = flagged[~is_of_arms]
    models = flagged["model"] if "model" in flagged else pd.Series(fit.preferred, flagged.index)
    is_used = models.isin(list(fit.pools.get(OVERALL, [fit.preferred])))
    if is_used.any():
        kinds = in_words(flagged.loc[is_used, "check"].str.partition(", ")[0].unique())
        yield (
            f"A check is flagged for {in_words(models[is_used].unique())} ({kinds}). That bears on the "
            "answer, and the report's table of checks says what is amiss."
        )
    elif len(flagged):
        yield f"A check is flagged for {in_words(models.unique())}, but for no model that the answer uses."


def findings(fit: "SurvivalFit") -> Iterator[str]:
    quantity = "rmst_difference" if len(fit.profiles) > 1 else "rmst"
    yield f"{_answer(fit)} {_its_basis(fit, quantity)}"
    if fit.horizon > fit.plan.known_until:
        ending = "The external data end" if fit.plan.known_until > fit.follow_up else "Follow-up ends"
        yield (
            f"{ending} at {fit.plan.moment(float(number(fit.plan.known_until, 4)))}. Beyond that, each "
            "curve is its family's assumption, which the data cannot check."
        )
    yield from _on_models(fit)
    yield from _doubts(fit, in_the_answer=False)
    yield from _alarms(fit)
    yield from _against_kaplan_meier(fit, quantity)


def _scarcity(fit: "SurvivalFit") -> Iterator[str]:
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


def warnings(fit: "SurvivalFit") -> list[str]:
    """Where the data are too few to speak, and which of the answer's fits are not ok."""
    on_fits = list(_doubts(fit, in_the_answer=True))
    if fit.pools and (status := fit.status(OVERALL)) != "ok":
        on_fits.append(f"So the overall answer is {status} too.")
    unseen = (
        f"Nobody was observed before {fit.origin:g}. The tables count from time 0, so they extrapolate back "
        "to it. The figures do not."
    )
    return list(filter(None, [*_scarcity(fit), " ".join(on_fits), unseen * bool(fit.origin)]))
