"""How close `correct` comes to the true prior's answer, on simulated genome scans.

PYTHONPATH=tests python benchmarks/effect_scans.py
"""

import pandas as pd

from simulated_scans import SCANS, score_scan

if __name__ == "__main__":
    print(
        pd.DataFrame(score_scan(name, seed) for name in SCANS for seed in (1, 2, 3))
        .round(4)
        .to_string(index=False)
    )
