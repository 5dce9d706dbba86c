"""Whether a study that is killed at 20 random moments, and resumed each time, equals an unbroken one.

PYTHONPATH=tests python benchmarks/kills.py
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import misspec
import workloads

study = misspec.Study(workloads.small_data, {"small": workloads.small}, {"n": [20, 200]})

if __name__ == "__main__" and sys.argv[1:]:
    study.run(10**6, seed=1, workers=1, out=sys.argv[1], progress=False)
elif __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for delay in np.random.default_rng(0).uniform(0, 3, 20):
            lock = Path(folder, "study.json")
            seen = lock.exists() and lock.stat().st_mtime_ns
            with subprocess.Popen([sys.executable, __file__, folder]) as process:
                while (
                    lock.exists() and lock.stat().st_mtime_ns
                ) == seen:  # a kill during the imports tests nothing
                    time.sleep(0.01)
                time.sleep(delay)
                process.kill()
        done = int(misspec.load(folder).estimates["replicate"].max()) + 100
        resumed, unbroken = (study.run(done, seed=1, out=out).estimates for out in (folder, None))
    pd.testing.assert_frame_equal(resumed, unbroken, check_exact=True)
    print(f"After 20 kills, all {len(resumed):,} rows equal an unbroken run's, to the last bit.")
