"""Figures. Each function takes a result and returns a matplotlib `Figure`."""

from misspec.analysis.plots.chains import diagnostics, mixing, rank, rank_ecdf, trace
from misspec.analysis.plots.effects import (
    absolute_errors,
    calibration,
    corrected,
    interval_lengths,
    spike_slab,
)
from misspec.analysis.plots.forest import forest
from misspec.analysis.plots.measures import against, heat_map, lollipop, zip_plot
from misspec.analysis.plots.posteriors import curves, posteriors
from misspec.analysis.plots.survival import hazards, predictive, survival
from misspec.analysis.plots.trials import power, stopping

__all__ = [
    "absolute_errors",
    "against",
    "calibration",
    "corrected",
    "curves",
    "diagnostics",
    "forest",
    "hazards",
    "heat_map",
    "interval_lengths",
    "lollipop",
    "mixing",
    "posteriors",
    "power",
    "predictive",
    "rank",
    "rank_ecdf",
    "spike_slab",
    "stopping",
    "survival",
    "trace",
    "zip_plot",
]
