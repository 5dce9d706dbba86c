"""How well `correct` does on small tables, on hits alone, and on the total of some experiments' winners.

PYTHONPATH=tests python benchmarks/effect_tables.py
"""

import pandas as pd

from simulated_tables import TUNED, UNTUNED, score, score_totals

DESIGNS = {
    "40 experiments of one variant": {"variants": 1},
    "40 of three variants": {},
    "40 of three, with small effects": {"sd": 0.015},
    "400 of two": {"count": 400, "variants": 2},
}

if __name__ == "__main__":
    tables = {name: score(kind, 2 * kind.tables) for name, kind in (TUNED | UNTUNED).items()}
    print(pd.DataFrame(tables).T.round(3).to_string())
    print(
        pd.DataFrame({name: score_totals(200, **own) for name, own in DESIGNS.items()}).T.round(3).to_string()
    )
