"""How often the default sampler is silently wrong, on posteriors chosen to be hard.

PYTHONPATH=tests python benchmarks/sampler_cases.py [DATASETS] [CASE ...]

A case with steps, edges or discrete variables gets a fifth as many data sets, as its exact answer is slow.
"""

import sys
import time

import pandas as pd

from hard_posteriors import CASES, run_case
from rough_posteriors import ROUGH


def main(datasets=200, *names):
    started, rows = time.perf_counter(), []
    for name in names or [*CASES, *ROUGH]:
        count = int(datasets) if name in CASES else max(int(datasets) // 5, 1)
        rows.append(run_case(name, count, cases=CASES | ROUGH))
        print(rows[-1], file=sys.stderr, flush=True)
    table = pd.DataFrame(rows)
    print(table.to_string(index=False))
    ok, wrong = table["ok"].sum(), table["wrong"].sum()
    print(
        f"Wrong: {wrong} of {ok} ok fits ({wrong / max(ok, 1):.2%}), in {time.perf_counter() - started:.0f} "
        "s."
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
