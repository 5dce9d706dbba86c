"""What the `survival` study says of its comparison of samplers."""

import pandas as pd

from misspec.analysis.report.document import Picture, Section, plot
from misspec.analysis.tables import Table, frame_of
from misspec.analysis.wording import number
from misspec.inference.samplers import SAMPLERS
from misspec.studies.result import Result

_CHAINS = 4
_TRACED = "weibull: metropolis-hastings"
_HEADERS = {
    "ess": "Effective sample size (ESS)",
    "speed": "ESS per second",
    "acceptance": "Acceptance rate",
    "autocorrelation": "Autocorrelation",
    "gap": "Largest gap (SDs)",
}


def _means(comparison: Result) -> pd.DataFrame:
    """By method, which is a model and a sampler."""
    fits = comparison.estimates.assign(model=lambda own: own["method"].str.split(": ").str[0])
    reference = fits.groupby(["model", "replicate"])[["mean", "sd"]].transform("first")
    fits["gap"] = (fits["mean"] - reference["mean"]).abs() / reference["sd"]
    fits["ess"] = fits["ess"].mask(fits["sampler"] == "quadrature")
    seconds = comparison.timings.set_index("method").eval("seconds / fits")
    groups = fits.assign(ok=fits["status"] == "ok").groupby("method", sort=False)
    table = groups[["ess", "acceptance", "autocorrelation"]].mean()
    return table.assign(
        speed=table["ess"] / seconds, gap=groups["gap"].max(), fits=groups.size(), ok=groups["ok"].sum()
    )


def _claim(means: pd.DataFrame) -> str:
    names = ("metropolis-hastings", "gibbs")
    walk, gibbs = (means["speed"][f"weibull: {name}"] for name in names)
    per_draw = [
        means["ess"][f"weibull: {name}"] / (_CHAINS * getattr(SAMPLERS[name], "draws", 1)) for name in names
    ]
    wins = int(per_draw[0] > per_draw[1]) + int(walk > gibbs)
    return (
        "The claim that Metropolis-Hastings mixes better than Gibbs on the Weibull "
        f"{('does not hold', 'holds in part', 'holds')[wins]}: it gives {per_draw[0]:.2f} effective draws "
        f"per draw against {per_draw[1]:.2f}, and {walk:,.0f} per second against {gibbs:,.0f}."
    )


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else number(value, 2)


def _table(means: pd.DataFrame) -> Table:
    rows = (
        [
            *str(method).split(": "),
            *(_figure(own[name]) for name in _HEADERS),
            f"{own['ok']:.0f} of {own['fits']:.0f}",
        ]
        for method, own in means.iterrows()
    )
    notes = [
        "Each is a mean over the fits, for a fit's worst parameter. The gap is between a sampler's posterior "
        "mean of the rate and that of the default, auto. Quadrature is all but exact, so its ESS is left out."
    ]
    header = ["Model", "Sampler", *_HEADERS.values(), "Fits ok"]
    return Table(frame_of(header, rows), "The samplers, on the same censored Weibull data sets.", notes, 2)


def sampler_section(comparison: Result) -> Section:
    means = _means(comparison)
    pictures = [
        Picture(
            "mixing", "Each sampler's range, quartiles and median over the fits.", plot("mixing", comparison)
        ),
        Picture(
            "trace",
            "The Metropolis-Hastings chains of the Weibull model, on the first data set.",
            lambda: plot("trace", comparison.refit(0, _TRACED))(),
        ),
    ]
    return Section("Samplers", [_claim(means)], tables=[_table(means)], pictures=pictures)
