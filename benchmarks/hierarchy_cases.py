"""How often the default sampler is sound, and how often silently wrong, on hierarchical models.

    PYTHONPATH=tests python benchmarks/hierarchy_cases.py [DATASETS] [CASE ...]

Half of each case's data sets are fitted centred and half not. A case with a slow answer gets fewer.
"""

import sys

import pandas as pd

from hierarchy_answers import CASES, ONE_SCALE, OTHERS, run_case


def main(datasets=60, *names):
    rows = []
    for name in names or CASES:
        each = max(int(datasets) // (2 if name in ONE_SCALE else 6 if name in OTHERS else 20), 1)
        for seed, centred in enumerate((True, False)):
            kind = "others" if name in OTHERS else "one scale"
            rows.append(run_case(name, each, centred, seed) | {"centred": centred, "kind": kind})
            print(rows[-1], file=sys.stderr, flush=True)
    table = pd.DataFrame(rows)
    print(table.to_string(index=False))
    print(table.groupby("kind")[["fits", "ok", "fast", "wrong"]].sum().to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
