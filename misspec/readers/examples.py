"""The data that ship with the package."""

from pathlib import Path

import pandas as pd

from misspec.errors import check_choice

EXAMPLES = {"lung": Path(__file__).parent.parent / "data" / "lung.csv"}


def example(name: str = "lung") -> pd.DataFrame:
    """The North Central Cancer Treatment Group's lung cancer data (Loprinzi et al. 1994).

    `time` is in days, and `status` is 1 for censored and 2 for dead. See `data/README.md` for the credit.
    """
    check_choice("example", name, EXAMPLES)
    return pd.read_csv(EXAMPLES[name])
