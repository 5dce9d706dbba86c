"""The false-alarm rate and the power of the information-matrix check, measured with a study.

PYTHONPATH=tests python benchmarks/misfit_check.py [REPLICATES]
"""

import sys

from misfit_studies import alarm_rates

if __name__ == "__main__":
    rates = alarm_rates(int(sys.argv[1]) if sys.argv[1:] else 2000)
    print(rates.pivot_table("value", ["method", "law", "shape"], "n", sort=False).round(3))
    print(f"Monte Carlo SEs are at most {rates['mcse'].max():.3f}.")
