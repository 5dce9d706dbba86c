"""Our figures beside flexsurv's and survextrap's, and real trials rebuilt from their curves.

    PYTHONPATH=tests python benchmarks/published.py FOLDER

The folder has `survival/`, with those packages' data sets. They are GPL, and not part of this project.
"""

import sys
from pathlib import Path

import pandas as pd

from digitised_trials import DIGITISERS, LUNG, REAL_TRIALS, error_in_ses, real_trial
from published_extrapolations import flexsurv, survextrap


def read(name):
    return pd.read_csv(Path(sys.argv[1]) / name)


if __name__ == "__main__":
    print(flexsurv(read).round(4).to_string())
    for family in ("spline-hazard-2", None):
        print(family or "the seven families", survextrap(read, family).round(2).to_string(), sep="\n")
    for name, trial in ({"lung": LUNG} | {name: real_trial(read, name) for name in REAL_TRIALS}).items():
        errors = ", ".join(f"{error_in_ses(trial, **options):.3f}" for options in DIGITISERS)
        print(f"{name}, rebuilt: the log hazard ratio is off by {errors} SE.")
