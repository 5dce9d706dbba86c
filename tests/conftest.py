import gc
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import settings

import misspec

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

# Compiled graphs leave millions of lasting objects, which the collector would walk again and again.
gc.set_threshold(100_000)

REFERENCE = Path(__file__).resolve().parents[2] / "shared" / "reference"


@pytest.fixture(scope="session")
def reference():
    """Reads a table of other packages' data and answers.

    Most are GPL, so they are kept outside the project.
    """
    if not REFERENCE.is_dir():
        pytest.skip("the reference data are not present")
    return lambda name: pd.read_csv(REFERENCE / name)


@pytest.fixture
def corrected(tmp_path):
    def from_text(text, alpha=5e-8, **options):
        (tmp_path / "table.txt").write_text(text)
        return misspec.correct(tmp_path / "table.txt", alpha, **options)

    return from_text
