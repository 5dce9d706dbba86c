"""What the repairs do to coverage when the model is wrong, and to width when it is right.

python benchmarks/repairs.py [REPLICATES]
"""

import sys

import numpy as np
import pymc as pm
from scipy import special

import misspec


def weibull_study(repairs, shapes=(0.5, 1)):
    def generate(rng, shape):
        return {"y": rng.weibull(shape, 1000)}, {"rate": 1 / special.gamma(1 + 1 / shape)}

    def exponential(y):
        with pm.Model() as model:
            pm.Exponential("obs", pm.Gamma("rate", 1, 1), observed=y)
        return model

    methods = {"plain": exponential} | {how: misspec.robust(exponential, how) for how in repairs}
    return misspec.Study(generate, methods, {"shape": shapes})


def heteroscedastic_study():
    def generate(rng, noise):
        x = rng.normal(size=500)
        return {"x": x, "y": 1 + 2 * x + rng.normal(size=500) * (1 if noise == "constant" else np.abs(x))}, {
            "slope": 2
        }

    def line(x, y):
        with pm.Model() as model:
            pm.Normal(
                "obs",
                pm.Normal("level", 0, 10) + pm.Normal("slope", 0, 10) * x,
                pm.HalfNormal("sigma", 5),
                observed=y,
            )
        return model

    return misspec.Study(
        generate,
        {"plain": line, "sandwich": misspec.robust(line, "sandwich")},
        {"noise": ["heteroscedastic", "constant"]},
    )


if __name__ == "__main__":
    for study in (weibull_study(["sandwich", "tempered", "bayesbag"]), heteroscedastic_study()):
        print(study.run(int(sys.argv[1]) if sys.argv[1:] else 3000, seed=1).table(["coverage", "width"]))
