"""Every public argument works, or is refused at once with a message that names it."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import misspec
from examples import normal_sample, run, t_interval
from misspec import EffectPrior, Family, InputError, Selection, SurvivalModel, Truth, plots

RNG = np.random.default_rng(1)
LAW = Truth("exponential", rate=1)


@pytest.fixture(scope="module")
def result():
    return run(normal_sample, t_interval, scenarios={"n": [5, 10]}, decisions={"mu": misspec.Rule(above=0)})


@pytest.mark.parametrize("call", [misspec.fit, misspec.stress])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight": "wt.loss"}, "Unknown option 'weight'. Choose from: data, time"),
        ({"weights": "wt.loss"}, "negative or infinite"),
        ({"unit": "day"}, "Unknown unit 'day'"),
        ({"by": "age"}, "at most 12 arms"),
        ({"wane": (5, 6)}, "Waning needs arms"),
        ({"covariates": "sex", "wane": (6, 5)}, "Waning takes two times"),
        ({"covariates": "sex", "ancillary": "shap"}, "Unknown ancillary parameter 'shap'"),
        ({"covariates": "sex", "ancillary": {"shape": "age"}}, "Unknown covariate 'age'"),
        ({"age": 60}, "serve only a life table"),
        ({"where": {"sex": 3}}, "has no value 3"),
        ({"seed": RNG}, "The seed must be a whole number"),
        ({"seed": 1.5}, "The seed must be a whole number"),
        ({"level": "95%"}, "The level must be a number"),
        ({"horizon": [100, 200]}, "The horizon is one time"),
        ({"times": "a year"}, "The times must be numbers"),
        ({"family": 3}, "Unknown family 3"),
        ({"priors": "Gamma(1, 1)"}, "The priors must be a dict"),
        ({"priors": {"shape": stats.gamma(2)}}, "The prior of shape must be"),
        ({"covariates": [1.5]}, "A covariate must be the name of a column"),
        ({"covariates": "sex", "profiles": "sex=1"}, "A profile must be a dict"),
        ({"covariates": "sex", "reference": "sex"}, "`reference` must be a dict"),
        ({"entry": np.zeros(228)}, "`entry` must be the name of a column"),
        ({"sampler": "nutz"}, "Unknown sampler 'nutz'"),
        ({"discount": "3%"}, "discount"),
    ],
)
def test_fit_and_stress_refuse(call, options, message):
    with pytest.raises(InputError, match=message):
        call(misspec.example(), "time", "status", progress=False, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: misspec.stress("none.csv", "t", "e", replicates=2.5), "replicates must be a whole"),
        (lambda: misspec.stress("none.csv", "t", "e", mcse=0.01), "`mcse` must be a dict"),
        (lambda: misspec.correct(beta=1, se=1), "Unknown option 'beta'"),
        (lambda: misspec.correct(estimate=[1, 2], se=1), "give a table"),
        (lambda: misspec.correct(estimate=3, se=1, alpha="5%"), "alpha must be a number"),
        (lambda: misspec.correct(estimate=3, se=1, prior=0.5), "must be an EffectPrior"),
        (lambda: misspec.correct(pd.DataFrame({"beta": [3]}), se=1), "the name of a column"),
        (lambda: misspec.correct(estimate=3, se=1).posterior(4), "positions in a table of 1"),
        (lambda: misspec.performance({}), "must be a DataFrame"),
        (lambda: misspec.performance(pd.DataFrame({"mean": [1]})), "no column 'replicate'"),
        (lambda: misspec.kaplan_meier([1, 2], [1, 2]), "1 for an event and 0 for censoring"),
        (lambda: misspec.kaplan_meier([1, np.nan], [1, 1]), "none missing"),
        (lambda: misspec.kaplan_meier([1, 2], [1]), "one number for each subject"),
        (lambda: misspec.kaplan_meier([1], [1], [2]), "must not be after"),
        (lambda: misspec.survival_study(shapes=-1), "A shape must be above 0"),
        (lambda: misspec.survival_study(n=2.5), "n must be a whole number"),
        (lambda: misspec.survival_study(replicates=5), "Unknown option 'replicates'"),
        (lambda: misspec.winners_curse_study(slab_sd=[1, 0]), "slab_sd must be above 0"),
        (lambda: misspec.winners_curse_study(prior_xi=[0.1, 0.2]), "xi must be a number"),
        (lambda: Truth(3), "A law is a family"),
        (lambda: Truth(np.exp, rate=2), "takes no parameters"),
        (lambda: Truth("weibull", shape=[1, 2], scale=[1, 2, 3]), "matching shapes"),
        (lambda: LAW.sample(1, 10), "`rng` must be a NumPy Generator"),
        (lambda: LAW.sample(RNG, 10, follow_up=-1), "follow-up must be above 0"),
        (lambda: LAW.sample(RNG, 10, dropout=-1), "dropout must be a number from 0"),
        (lambda: LAW.values(horizon=-1), "must be above 0"),
        (lambda: Selection("redraw-both")(RNG, n=[10, 20]), "must each be one number"),
        (lambda: SurvivalModel("weibull", times="1"), "must be numbers"),
        (lambda: SurvivalModel("weibull", {"shape": "Gamma(1"}), "Cannot read the prior"),
        (lambda: Family("odd", "-rate * t", {"rate": 1}, "rate"), "must be a function"),
        (lambda: EffectPrior(["half"], [1]), "weights must be a number"),
        (lambda: EffectPrior.learn([1, np.nan], 1), "finite estimates"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r: plots.against(r, "size"), "Choose from: n"),
        (lambda r: plots.lollipop(r, ["bias", "rmse"]), "one name"),
        (lambda r: plots.zip_plot(r, n=[5, 10]), "Choose one value of n"),
        (lambda r: plots.heat_map(r.estimates), "that of a study"),
        (lambda r: plots.interval_lengths(r), "Unknown method 'spike-slab'"),
        (lambda r: plots.calibration(r), "No method gives the probability"),
        (lambda r: plots.survival(r), "the result of `misspec.fit`"),
        (lambda r: plots.corrected(r), "a result of `correct`"),
        (lambda r: plots.trace(r), "an ArviZ object"),
        (lambda r: r.performance(subgroup=3), "must be a condition"),
        (lambda r: r.table(measure="bias"), "Unknown option 'measure'"),
        (lambda r: r.curve_mse(until="3"), "`until` must be a number"),
    ],
)
def test_refusals_about_a_result(call, message, result):
    with pytest.raises(InputError, match=message):
        call(result)


def test_one_value_stands_for_a_list(result):
    (axis,) = plots.against(result, "n", "decision_rate").axes
    rates = result.estimates.groupby("n")["decision"].mean()
    assert axis.lines[-1].get_ydata().tolist() == rates.tolist()
    assert len(plots.heat_map(result, "mu", "rmse").axes) == 1
    assert result.table("bias", "mu").rows == result.table(["bias"], np.array(["mu"])).rows
    pd.testing.assert_frame_equal(
        misspec.performance(result.estimates, "n", "bias"), result.performance(np.array(["bias"]))
    )
    assert LAW.values(2)["survival"] == pytest.approx([np.exp(-2)], rel=1e-5)
    assert EffectPrior(0.5, 1) == EffectPrior.spike_slab(0.5, 1)
    model = SurvivalModel("weibull", times=2, covariates="age")([1.0, 2], [1, 1], x=[50.0, 60])
    assert (model.coords["covariate"], model.coords["at"]) == (("age",), (2,))
