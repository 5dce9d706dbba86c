"""Whether the interval that `fit` leads with covers a long-horizon RMST, whichever family is the truth.

    PYTHONPATH=tests python benchmarks/headline.py [REPLICATES]

Each trial has two arms of 200, followed to 2 with some dropout. Under half of its subjects have the event.
"""

import sys

import pandas as pd

from headline_studies import CROSSING, SHARED, headline_study

LAWS = {f"{family}, shared": law for family, law in SHARED.items()}
LAWS |= {f"{family}, crossing": law for family, law in CROSSING.items()}


def true_model(law):
    family, shapes = law.split(", ")
    if shapes == "shared":
        return family
    return "weibull by arm" if family == "exponential" else f"{family} by arm"


def scores(rows):
    """The lower of the arms' coverages, and the median width."""
    coverage = rows.groupby("estimand")["covered"].mean().min()
    return f"{coverage:.3f} ({(rows['upper'] - rows['lower']).median():.1f})"


if __name__ == "__main__":
    replicates = int(sys.argv[1]) if sys.argv[1:] else 250
    result = headline_study(LAWS, n=400, follow_up=2, dropout=0.05).run(replicates, seed=1)
    rows = result.estimates
    is_true = rows["method"] == rows["law"].astype(str).map(true_model)
    rows = pd.concat(
        [rows[rows["method"].isin(["overall", "stacked"])], rows[is_true].assign(method="true model")]
    )
    quantity = rows["estimand"].map(lambda text: result.elements[text].name).rename("quantity")
    cells = rows.groupby(["law", quantity, "method"], sort=False, observed=True).apply(scores)
    print(cells.unstack(["quantity", "method"], sort=False).to_string())
    print(result.status_counts().to_string())
    print(f"The Monte Carlo SE of a coverage of 0.95 is {(0.95 * 0.05 / replicates) ** 0.5:.3f}.")
