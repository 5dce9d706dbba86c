"""Real trials reduced to what a paper prints of them, and rebuilt."""

import numpy as np
import pandas as pd

import misspec
from misspec.analysis.hazards import log_hazard_ratios
from misspec.analysis.kaplan_meier import RiskSets

LUNG = misspec.example().assign(arm=lambda d: d["sex"], event=lambda d: d["status"] - 1)
DIGITISERS = [{"decimals": 2}, {"decimals": 3}, {"decimals": 3, "points": 300, "noise": 0.003}]
REAL_TRIALS = {
    "cetuximab": ["months", "death", "treat"],
    "bc": ["recyrs", "censrec", "group"],
    "veteran": ["time", "status", "trt"],
}


def real_trial(read, name):
    return read(f"survival/{name}.csv")[REAL_TRIALS[name]].set_axis(["time", "event", "arm"], axis=1)


def subjects(table):
    return RiskSets(table["time"].to_numpy(float), table["event"].to_numpy())


def published(patients, decimals=3, counts=6, points=None, noise=0.0):
    """A curve as a digitiser gives it, at its steps or on an even grid, and its numbers at risk."""
    own, end = subjects(patients), patients["time"].max()
    times = np.r_[0, own.times, end] if points is None else np.linspace(0, end, points)
    survival = own.survival_at(times) + np.random.default_rng(0).normal(0, noise, len(times))
    ticks = np.linspace(0, end, counts, endpoint=False)
    curve = pd.DataFrame({"time": times, "survival": survival.round(decimals)})
    return curve, pd.DataFrame({"time": ticks, "at_risk": own.at_risk(ticks)})


def error_in_ses(trial, **options):
    arms = [own for _, own in trial.groupby("arm")]
    real, se = log_hazard_ratios(list(map(subjects, arms)))
    rebuilt = [subjects(misspec.reconstruct(*published(own, **options)).patients) for own in arms]
    return np.abs(log_hazard_ratios(rebuilt)[0] - real).max() / se.min()
