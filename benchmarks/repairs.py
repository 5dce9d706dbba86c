"""What the repairs do to coverage when the model is wrong, and to width when it is right.

PYTHONPATH=tests python benchmarks/repairs.py [REPLICATES]
"""

import sys

from misfit_studies import heteroscedastic_study, weibull_study

if __name__ == "__main__":
    for study in (weibull_study(["sandwich", "tempered", "bayesbag"]), heteroscedastic_study()):
        print(study.run(int(sys.argv[1]) if sys.argv[1:] else 3000, seed=1).table(["coverage", "width"]))
