"""How far `fit`'s posterior medians are from flexsurv's maximum-likelihood estimates, in posterior SDs.

    PYTHONPATH=tests python benchmarks/flexsurv_agreement.py FOLDER

The folder has `survival/`, with the data sets and `flexsurv_fits.csv`. They are GPL, and not part of this
project.
"""

import sys
from pathlib import Path

import pandas as pd

from flexsurv_fits import ANALYSES, channing_gengamma, gaps

if __name__ == "__main__":

    def read(name):
        return pd.read_csv(Path(sys.argv[1]) / name)

    table = pd.concat(gaps(read, *analysis) for analysis in ANALYSES)
    print(table.pivot_table("gap", ["dataset", "covariates"], "family", "max").round(2).to_string())
    print(f"{len(table)} values, of which {(table['gap'] > 0.35).sum()} are over 0.35 posterior SD away.")
    print(channing_gengamma(read).round(2))
