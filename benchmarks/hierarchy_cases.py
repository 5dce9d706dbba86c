"""How often the default sampler is sound, and how often silently wrong, on hierarchical models.

    PYTHONPATH=tests python benchmarks/hierarchy_cases.py [DATASETS] [CASE ...]

Half of each case's data sets are fitted centred and half not. A case with a slow answer gets fewer.
"""

import sys

import pandas as pd

from hierarchy_answers import CASES, ONE_SCALE, run_case


def main(datasets=100, *names):
    rows = []
    for name in names or CASES:
        each = max(int(datasets) // (2 if name in ONE_SCALE else 10), 1)
        for seed, centred in enumerate((True, False)):
            rows.append(run_case(name, each, centred, seed) | {"centred": centred})
            print(rows[-1], file=sys.stderr, flush=True)
    table = pd.DataFrame(rows)
    print(table.to_string(index=False))
    print(table[["fits", "ok", "fast", "wrong"]].sum().to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
