"""Figures of how well the samplers did."""

import warnings
from typing import Any

import numpy as np

from misspec.analysis.performance.scores import Scores
from misspec.analysis.plots.style import (
    GREY,
    INK,
    WIDTH,
    Figure,
    height_of_rows,
    label_rows,
    legend,
    log_axis,
    looks,
    panels,
    styled,
    wrapped,
)
from misspec.errors import InputError, check_kind

_MOST_VARIABLES = 4


def _spread(result: Scores, columns: dict[str, tuple[str, bool]], fits: Any) -> Figure:
    style = looks(result.methods)
    columns = {
        name: form for name, form in columns.items() if name in fits and np.isfinite(fits[name]).any()
    } or {"ess": columns["ess"]}
    figure, axes = panels(
        [""] * len(columns), columns=4, height=max(height_of_rows(result.methods), 1.2), sharey=True
    )
    for axis, (name, (title, logarithmic)) in zip(axes, columns.items(), strict=True):
        for place, method in enumerate(result.methods):
            values = fits.loc[fits["method"] == method, name].to_numpy(float)
            if len(values := values[np.isfinite(values)]):
                least, low, middle, high, most = np.quantile(values, [0, 0.25, 0.5, 0.75, 1])
                axis.hlines(
                    [place, place], [least, low], [most, high], style[method]["color"], linewidth=[1, 4]
                )
                axis.plot(middle, place, markeredgecolor=INK, markeredgewidth=0.6, **style[method])
        axis.set_xlabel(title)
        if logarithmic and (fits[name] > 0).any():
            axis.set_xscale("log")
            axis.set_xlim(axis.get_xlim()[0] / 2.5, axis.get_xlim()[1] * 2.5)
            log_axis(axis.xaxis)
            axis.tick_params(axis="x", rotation=45 if len(columns) > 1 else 0)
    label_rows(axes[0], result.methods)
    return figure


@styled
def diagnostics(result: Scores) -> Figure:
    """The range, quartiles and median of each method's ESS and, where chains were run, of R-hat."""
    check_kind("The result", result, Scores, "that of a study")
    return _spread(result, {"ess": ("effective sample size", True), "rhat": ("R-hat", False)}, result.fits)


@styled
def mixing(result: Any) -> Figure:
    """For a study of samplers: ESS per second, acceptance rate and lag-one autocorrelation."""
    if not hasattr(result, "timings"):
        raise InputError("This figure needs the result of a study.")
    totals = result.timings.groupby("method")[["seconds", "fits"]].sum()
    fits = result.fits.assign(speed=lambda f: f["ess"] * f["method"].map(totals["fits"] / totals["seconds"]))
    columns = {
        "speed": ("ESS per second", True),
        "acceptance": ("acceptance rate", False),
        "autocorrelation": ("autocorrelation", False),
    }
    return _spread(result, columns if np.isfinite(fits["speed"]).any() else {"ess": ("ESS", False)}, fits)


def _arviz(plot: str, fit: Any, x_label: str, y_label: str) -> Any:
    if not hasattr(getattr(fit, "posterior", None), "to_dataset"):
        raise InputError("This figure needs an ArviZ object, such as `fit[family]` or `result.replay(0)`.")
    import arviz as az
    from matplotlib import pyplot

    posterior = fit.posterior.to_dataset()
    scalars = {}
    for name in fit.attrs.get("parameters", list(posterior)):
        draws = posterior[name].to_numpy().reshape(*posterior[name].shape[:2], -1)
        for i in range(min(draws.shape[2], _MOST_VARIABLES)):
            scalars[wrapped(name if draws.shape[2] == 1 else f"{name}[{i}]", 36)] = draws[:, :, i].astype(
                float
            )
    shown = dict(list(scalars.items())[:_MOST_VARIABLES])
    size = {
        "figsize": (WIDTH, 0.5 + 2.0 * ((len(shown) + 1) // 2)),
        "layout": "constrained",
        "FigureClass": Figure,
    }
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        drawn = getattr(az, plot)(
            az.from_dict({"posterior": shown}), backend="matplotlib", col_wrap=2, figure_kwargs=size
        )
    figure = drawn.viz["figure"].item()
    pyplot.close(figure)
    for axis in figure.axes:
        axis.set(xlabel=x_label, ylabel=y_label)
        for line in axis.lines:
            line.set(linewidth=0.6, alpha=0.8)
    legend(figure, [(f"chain {chain}", {"color": f"C{chain}"}) for chain in range(posterior.sizes["chain"])])
    return figure


@styled
def trace(fit: Any) -> Figure:
    """ArviZ's trace plot for the first few parameters of a replayed replicate, or of any other fit."""
    return _arviz("plot_trace", fit, "draw", "value")


@styled
def rank(fit: Any) -> Figure:
    """ArviZ's rank plot for the same. Chains that agree stay near zero."""
    return _arviz("plot_rank", fit, "fractional rank", "ECDF less uniform")


@styled
def rank_ecdf(calibration: Any) -> Figure:
    """For a calibration: how far each quantity's ranks are from uniform, with a simultaneous band."""
    if not hasattr(calibration, "verdicts"):
        raise InputError("This figure needs the result of `misspec.calibrate`.")
    worst = calibration.verdicts.sort_values("p_value", kind="stable")[:12].sort_index()["quantity"]
    figure, axes = panels(
        list(worst), "fractional rank", "ECDF less uniform", height=2.0, sharex=True, sharey=True
    )
    for axis, name in zip(axes, worst, strict=True):
        test = calibration.tests[name]
        axis.fill_between(
            test.grid, test.lower - test.grid, test.upper - test.grid, color=GREY, alpha=0.25, linewidth=0
        )
        axis.plot(test.grid, test.ecdf - test.grid)
    legend(
        figure,
        [
            ("ranks of the truth", {"color": "C0"}),
            ("band for a right sampler", {"color": GREY, "alpha": 0.4, "linewidth": 7}),
        ],
    )
    return figure
