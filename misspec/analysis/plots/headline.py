"""The figures that lead a submission: the answer for all arms together, and how the models differ on it."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import ScaledTranslation

from misspec.analysis.plots.fitted import (
    FOLLOW_UP,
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
    WIDTH,
    Figure,
    Look,
    height_of_rows,
    label_rows,
    legend,
    panels,
    styled,
    wrapped,
)

_ROW_HEIGHT = 0.2
_LABEL_WIDTH = 18


def _numbers_at_risk(
    axis: Axes, counts: Mapping[str, np.ndarray], ticks: np.ndarray, colours: Mapping[str, str]
) -> None:
    beside = axis.get_yaxis_transform() + ScaledTranslation(-0.29, 0, axis.figure.dpi_scale_trans)
    for row, (profile, numbers) in enumerate(counts.items()):
        for time, count in zip(ticks, numbers, strict=True):
            axis.text(time, row, f"{count:,.0f}", ha="center", va="center", fontsize=8, color=INK)
        axis.plot(0, row, "s", color=colours[profile], transform=beside, clip_on=False)
    label_rows(axis, list(counts), _LABEL_WIDTH)
    axis.set_title("number at risk", loc="left", fontsize=8, pad=2)
    axis.tick_params(length=0, pad=28, labelbottom=False)
    axis.set_frame_on(False)


@styled
def extrapolation(fit: FittedFamilies) -> Figure:
    """The leading answer for all arms: in the trial, with numbers at risk, and to the horizon."""
    check_fit(fit)
    profiles, spans, times = fit.profiles[:MOST_PANELS], spans_of(fit), times_of(fit)
    colours, observed = colours_of(profiles), fit.observed
    lines = sum(wrapped(name, _LABEL_WIDTH, 3).count("\n") + 1 for name in observed.exact)
    heights = [2.6, _ROW_HEIGHT * lines] if lines else [2.6]
    figure = Figure(figsize=(WIDTH, 0.9 + sum(heights)), layout="constrained")
    grid = figure.add_gridspec(len(heights), len(spans), height_ratios=heights)
    middle, lower, upper = fit.band(fit.preferred, "survival", times)
    for column, (title, end) in enumerate(spans.items()):
        axis = figure.add_subplot(
            grid[0, column], title=title * (len(spans) > 1), xlabel=fit.time_label, ylim=(0, 1.02)
        )
        ticks = time_axis(axis, fit, end)
        for place, (profile, colour) in enumerate(colours.items()):
            axis.fill_between(times, lower[place], upper[place], color=colour, alpha=0.18, linewidth=0)
            axis.plot(times, middle[place], color=colour, linewidth=1.6)
            if profile in observed.curves:
                draw_steps(axis, observed.curves[profile], fit.origin, color=colour, linewidth=0.8)
        axis.tick_params(labelleft=column == 0)
        if column == 0:
            axis.set_ylabel(survival_label(fit))
            if lines:
                _numbers_at_risk(
                    figure.add_subplot(grid[1, 0], sharex=axis), observed.at_risk(ticks), ticks, colours
                )
    entries: list[tuple[str, Look]] = [
        (name, {"color": own, "linewidth": 5}) for name, own in colours.items() if name
    ]
    entries.append((f"{fit.preferred}, with its interval", {"color": GREY, "linewidth": 1.6}))
    entries += [(observed.name, {"color": GREY, "linewidth": 0.8, "drawstyle": "steps-mid"})] * bool(
        observed.curves
    )
    legend(figure, entries + [("end of follow-up", FOLLOW_UP)] * (len(spans) > 1))
    return figure


@styled
def forest(fit: FittedFamilies) -> Figure:
    """The RMST to the horizon under each model, or its differences if there are arms."""
    check_fit(fit)
    quantity, words = ("rmst_difference", "difference in RMST") if len(fit.profiles) > 1 else ("rmst", "RMST")
    by_profile = dict(
        list(fit.summary[fit.summary["quantity"] == quantity].groupby("profile", sort=False))[:MOST_PANELS]
    )
    names = list(dict.fromkeys([fit.preferred, *fit.comparison["family"], *fit.methods]))
    names = [name for name in names if name in fit.methods]
    rejected, style = set(fit.comparison.query("rejected")["family"]), model_looks(fit)
    x_label = f"{words} to {fit.horizon:g}" + (f" {fit.unit}" if fit.unit else "")
    figure, axes = panels(list(by_profile), x_label, "", 3, height_of_rows(names), stretch=False, sharey=True)
    for axis, rows in zip(axes, by_profile.values(), strict=True):
        rows = rows.set_index("family")
        axis.axvspan(*rows.loc[fit.preferred, ["lower", "upper"]], color=GREY, alpha=0.15, linewidth=0)
        for place, name in enumerate(names):
            colour = style[name]["color"] if name in style else INK
            axis.hlines(place, rows["lower"][name], rows["upper"][name], colour, linewidth=1.4)
            axis.plot(
                rows["median"][name],
                place,
                "o",
                color=colour,
                markerfacecolor="white" if name in rejected else colour,
            )
        if quantity != "rmst":
            axis.axvline(0, color=GREY, linewidth=0.8)
        label_rows(axis, names)
    mark: Look = {"color": INK, "marker": "o"}
    rejection = [("rejected by the data", mark | {"markerfacecolor": "white"})] * bool(rejected)
    legend(figure, [("median and interval", mark), *rejection])
    return figure
