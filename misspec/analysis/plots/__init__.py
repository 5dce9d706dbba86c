"""Figures. Each function takes a result and returns a matplotlib `Figure`."""

from misspec.analysis.plots.chains import diagnostics, mixing, rank, rank_ecdf, trace
from misspec.analysis.plots.corrections import corrected, sites, spike_slab, total
from misspec.analysis.plots.effects import absolute_errors, calibration, interval_lengths
from misspec.analysis.plots.headline import extrapolation, forest
from misspec.analysis.plots.measures import against, heat_map, lollipop, zip_plot
from misspec.analysis.plots.overview import margins, overview
from misspec.analysis.plots.posteriors import curves, posteriors, replicated
from misspec.analysis.plots.survival import cumulative_hazards, hazards, predictive, reconstruction, survival
from misspec.analysis.plots.trials import power, stopping

__all__ = [
    "absolute_errors",
    "against",
    "calibration",
    "corrected",
    "cumulative_hazards",
    "curves",
    "diagnostics",
    "extrapolation",
    "forest",
    "hazards",
    "heat_map",
    "interval_lengths",
    "lollipop",
    "margins",
    "mixing",
    "overview",
    "posteriors",
    "power",
    "predictive",
    "rank",
    "rank_ecdf",
    "reconstruction",
    "replicated",
    "sites",
    "spike_slab",
    "stopping",
    "survival",
    "total",
    "trace",
    "zip_plot",
]
