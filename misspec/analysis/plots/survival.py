"""Figures that set each survival model against what was observed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from misspec.analysis.plots.fitted import (
    FOLLOW_UP,
    OBSERVED,
    FittedFamilies,
    check_fit,
    colours_of,
    draw_steps,
    model_looks,
    spans_of,
    survival_label,
    time_axis,
    times_of,
)
from misspec.analysis.plots.style import (
    GREY,
    INK,
    MOST_PANELS,
    Figure,
    Look,
    legend,
    log_axis,
    panels,
    styled,
)
from misspec.errors import InputError, as_list, check_choice

_BAND: Look = {"color": GREY, "alpha": 0.22}


def _models(
    fit: FittedFamilies, quantity: str, y_label: str
) -> tuple[Figure, list[tuple[str, Axes]], list[tuple[str, Look]]]:
    """Every model's curve, with a row for each profile: the figure, its panels by profile, and its key."""
    profiles, spans, style = fit.profiles[:MOST_PANELS], spans_of(fit), model_looks(fit)
    places = [(place, profile, span) for place, profile in enumerate(profiles) for span in spans]
    titles = [
        ", ".join(filter(None, [profile, span if len(spans) > 1 else ""])) for _, profile, span in places
    ]
    columns = 2 if len(spans) > 1 or len(profiles) == 4 else 3
    figure, axes = panels(titles, fit.time_label, y_label, columns, 2.2, sharey=True)
    times = times_of(fit)[1 if quantity == "hazard" else 0 :]  # a hazard may be infinite at the origin
    bands = {name: fit.band(name, quantity, times) for name in [*style, fit.preferred]}
    for axis, (place, _, span) in zip(axes, places, strict=True):
        axis.fill_between(times, *bands[fit.preferred][1:, place], linewidth=0, **_BAND)
        for name, look in style.items():
            axis.plot(times, bands[name][0, place], **look)
        time_axis(axis, fit, spans[span])
    entries = [(name, look) for name, look in style.items() if look["linestyle"] == "-"]
    entries += [("the same by arm", {"color": GREY, "linestyle": "--"})] * (len(entries) < len(style))
    entries.append((f"{fit.preferred} interval", _BAND | {"linewidth": 7}))
    entries += [("end of follow-up", FOLLOW_UP)] * (len(spans) > 1)
    return figure, [(profile, axis) for (_, profile, _), axis in zip(places, axes, strict=True)], entries


@styled
def survival(fit: FittedFamilies) -> Figure:
    """Every model against Kaplan-Meier, in the trial and out to the horizon."""
    check_fit(fit)
    figure, axes, entries = _models(fit, "survival", survival_label(fit))
    curves = fit.observed.curves
    for profile, axis in axes:
        if profile in curves:
            draw_steps(axis, curves[profile], fit.origin, **OBSERVED)
        axis.set_ylim(0, 1.02)
    legend(figure, entries + [(fit.observed.name, OBSERVED)] * bool(curves))
    return figure


@styled
def hazards(fit: FittedFamilies) -> Figure:
    """Every model's hazard against the smoothed observed one. Beyond follow-up they are assumptions."""
    check_fit(fit)
    figure, axes, entries = _models(fit, "hazard", f"hazard (per {fit.unit[:-1]})" if fit.unit else "hazard")
    smoothed = {profile: own for profile, own in fit.observed.hazards().items() if len(own)}
    heights = np.concatenate(
        [line.get_ydata() for _, axis in axes for line in axis.lines[: len(model_looks(fit))]]
    )
    low, high = np.quantile(heights[np.isfinite(heights) & (heights > 0)], [0.02, 0.98])
    limits: Look = {"color": INK, "linewidth": 0.7, "linestyle": (0, (1, 1.5))}
    for profile, axis in axes:
        if (own := smoothed.get(profile)) is not None:
            axis.plot(own["time"], own["hazard"], color=INK, linewidth=1.8)
            axis.plot(own["time"], own[["lower", "upper"]], **limits)
        axis.set(yscale="log", ylim=(max(low, high / 1e3) / 2, high * 2))
        log_axis(axis.yaxis)
    observed = [("smoothed observed", {"color": INK, "linewidth": 1.8}), ("its 95% limits", limits)]
    legend(figure, entries + observed * bool(smoothed))
    return figure


@styled
def cumulative_hazards(fit: FittedFamilies) -> Figure:
    """Each arm's observed cumulative hazard against time, both on log scales."""
    check_fit(fit)
    curves = fit.observed.curves
    if not curves:
        raise InputError("This figure needs profiles that are arms of the trial.")
    figure, (axis,) = panels([""], f"{fit.time_label}, log scale", "cumulative hazard, log scale", height=2.2)
    colours = colours_of(fit.profiles[:MOST_PANELS])
    for profile, curve in curves.items():
        shown = curve[curve["survival"].between(1e-9, 1 - 1e-9)]
        axis.step(
            shown["time"], -np.log(shown["survival"]), where="post", color=colours[profile], linewidth=1.3
        )
    if any(np.size(line.get_xydata()) for line in axis.lines):
        axis.set(xscale="log", yscale="log")
        log_axis(axis.xaxis)
        log_axis(axis.yaxis)
    legend(figure, [(profile or fit.observed.name, {"color": colours[profile]}) for profile in curves])
    return figure


@styled
def predictive(fit: FittedFamilies, families: str | Sequence[str] | None = None) -> Figure:
    """Each arm's Kaplan-Meier curve among those of trials simulated from each model, censored alike."""
    check_fit(fit)
    names = list(fit.predictive) if families is None else as_list(families)
    for name in names or [None]:
        check_choice("family", name, fit.predictive)
    checks = {name: fit.predictive[name] for name in names}
    titles = [f"{family}, p = {check.p_value:.3f}" for family, check in checks.items()]
    figure, axes = panels(titles, fit.time_label, "Kaplan-Meier", 3, 1.6, sharex=True, sharey=True)
    colours = colours_of(list(next(iter(fit.predictive.values())).arms))
    for axis, check in zip(axes, checks.values(), strict=True):
        for arm, own in check.arms.items():
            limits = np.quantile(own.replicated, [0.025, 0.975], axis=0)
            axis.fill_between(own.grid, *limits, color=colours[arm], alpha=0.25, linewidth=0)
            axis.plot(own.grid, own.observed, color=colours[arm], linewidth=1.2)
    observed = [(f"observed{arm and ', '}{arm}", {"color": colour}) for arm, colour in colours.items()]
    legend(figure, [*observed, ("95% of simulated trials", _BAND | {"linewidth": 7})])
    return figure


@styled
def reconstruction(rebuilt: Any) -> Figure:
    """A digitised curve's points, and the Kaplan-Meier curve of the patients rebuilt from them."""
    if not hasattr(rebuilt, "patients"):
        raise InputError("This figure needs the result of `misspec.reconstruct`.")
    figure, (axis,) = panels([""], "time", "survival", height=2.4)
    colours = colours_of(list(rebuilt.arms))
    for arm, own in rebuilt.arms.items():
        axis.plot(own.curve["time"], own.curve["survival"], "o", color=colours[arm], markersize=3.5)
        times = np.array([0, *own.rebuilt.times, own.patients["time"].max()])
        axis.step(times, own.rebuilt.survival_at(times), where="post", color=INK, linewidth=0.6)
    axis.set_ylim(0, 1.02)
    given = [
        (arm or "published", {"color": colour, "marker": "o", "linestyle": ""})
        for arm, colour in colours.items()
    ]
    legend(figure, [*given, ("rebuilt", OBSERVED)])
    return figure
