from pathlib import Path

import pandas as pd
import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

REFERENCE = Path(__file__).resolve().parents[2] / "shared" / "reference"


@pytest.fixture(scope="session")
def reference():
    """Reads a table of other packages' data and answers.

    Most are GPL, so they are kept outside the project.
    """
    if not REFERENCE.is_dir():
        pytest.skip("the reference data are not present")
    return lambda name: pd.read_csv(REFERENCE / name)
