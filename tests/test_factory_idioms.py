"""However a factory uses its data, each replicate must get the posterior of that replicate's own model."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

from examples import run


def generate(rng):
    return {"y": rng.exponential(size=12), "arm": (rng.random(12) < 0.5).astype(int)}, {"rate": 1}


def conjugate(y, a=1.0, b=1.0):
    with pm.Model() as model:
        pm.Exponential("obs", pm.Gamma("rate", a, b), observed=y)
    return model


def with_data_container(y, arm):
    with pm.Model() as model:
        pm.Exponential("obs", pm.Gamma("rate", 1, 5 * y.mean()), observed=pm.Data("y", y))
    return model


def with_coords(y, arm):
    with pm.Model(coords={"subject": np.arange(len(y))}) as model:
        pm.Exponential("obs", pm.Gamma("rate", 1, 1), observed=y, dims="subject")
    return model


def with_closure(y, arm):
    with pm.Model() as model:
        weights = np.asarray(arm, float)
        pm.CustomDist(
            "obs", pm.Gamma("rate", 1, 1), logp=lambda t, rate: weights * np.log(rate) - rate * t, observed=y
        )
    return model


def with_shared_closure(y, arm):
    with pm.Model() as model:
        weights, rate = pm.Data("weights", arm * 1.0), pm.Gamma("rate", 1, 1)
        pm.Deterministic("expected", weights / rate)
        pm.CustomDist("obs", rate, logp=lambda t, rate: weights * np.log(rate) - rate * t, observed=y)
    return model


def with_fallback(y, arm):
    try:
        b = float(y.max())
    except TypeError:
        b = 1.0
    return conjugate(y, b=b)


def with_evaluated_container(y, arm):
    with pm.Model() as model:
        times = pm.Data("times", y)
        pm.Exponential("obs", pm.Gamma("rate", 1, times.eval().max()), observed=times)
    return model


def rare_branch(y):
    return 30.0 if y.max() > 5.5 else 1.0


# Each is the factory, the posterior's shape and rate, and whether it needs the numbers themselves.
IDIOMS = {
    "observed": (lambda y, arm: conjugate(y), lambda y, arm: (13, 1 + y.sum()), False),
    "tensor methods": (
        lambda y, arm: conjugate(y, np.exp(np.log(y).max()), y.mean()),
        lambda y, arm: (12 + y.max(), y.mean() + y.sum()),
        False,
    ),
    "mask": (lambda y, arm: conjugate(y[arm > 0]), lambda y, arm: (1 + arm.sum(), 1 + y @ arm), False),
    "mean under a mask": (
        lambda y, arm: conjugate(y, b=y[y > 0.2].mean()),
        lambda y, arm: (13, y[y > 0.2].mean() + y.sum()),
        False,
    ),
    "pm.Data": (with_data_container, lambda y, arm: (13, 5 * y.mean() + y.sum()), False),
    "len": (lambda y, arm: conjugate(y, len(y)), lambda y, arm: (24, 1 + y.sum()), False),
    "coords": (with_coords, lambda y, arm: (13, 1 + y.sum()), False),
    "np.mean": (
        lambda y, arm: conjugate(y, b=9 * np.mean(y)),
        lambda y, arm: (13, 9 * y.mean() + y.sum()),
        False,
    ),
    "float": (
        lambda y, arm: conjugate(y, int(arm.sum()) + 1, float(np.median(y))),
        lambda y, arm: (13 + arm.sum(), np.median(y) + y.sum()),
        True,
    ),
    "equality": (
        lambda y, arm: conjugate(y * np.where(arm == 1, 3.0, 1.0)),
        lambda y, arm: (13, 1 + y @ (1 + 2 * arm)),
        False,
    ),
    "rare equality": (
        lambda y, arm: conjugate(y * np.where(arm.sum() == 9, 5.0, 1.0)),
        lambda y, arm: (13, 1 + y.sum() * (5 if arm.sum() == 9 else 1)),
        False,
    ),
    "rare branch": (
        lambda y, arm: conjugate(y, rare_branch(y)),
        lambda y, arm: (12 + rare_branch(y), 1 + y.sum()),
        True,
    ),
    "rare clip": (
        lambda y, arm: conjugate(y, b=max(1.0, y.max() - 4)),
        lambda y, arm: (13, max(1, y.max() - 4) + y.sum()),
        True,
    ),
    "equality mask": (
        lambda y, arm: conjugate(y[arm == 1]),
        lambda y, arm: (1 + arm.sum(), 1 + y @ arm),
        False,
    ),
    "closure": (with_closure, lambda y, arm: (1 + arm.sum(), 1 + y.sum()), True),
    "shared closure": (with_shared_closure, lambda y, arm: (1 + arm.sum(), 1 + y.sum()), False),
    "rare equality of two data": (
        lambda y, arm: conjugate(y, 20 if arm[:4].sum() == arm[:4].size else 1),
        lambda y, arm: (32 if arm[:4].all() else 13, 1 + y.sum()),
        True,
    ),
    "a container's value": (with_evaluated_container, lambda y, arm: (13, y.max() + y.sum()), True),
    "swallowed error": (with_fallback, lambda y, arm: (13, y.max() + y.sum()), True),
}


def assert_gamma_posteriors(result, posterior):
    assert (result.estimates["status"] == "ok").all()
    for row in result.estimates.itertuples():
        shape, rate = posterior(**result.data(row.replicate))
        law = stats.gamma(shape, scale=1 / rate)
        assert [row.mean, row.sd] == pytest.approx([law.mean(), law.std()], rel=5e-3)


@pytest.mark.parametrize("idiom", IDIOMS)
def test_each_idiom_gives_the_right_posterior(idiom):
    factory, posterior, is_slower = IDIOMS[idiom]
    result = run(generate, factory, 80 if "rare" in idiom else 12)
    assert_gamma_posteriors(result, posterior)
    assert bool(result.notes) == is_slower


def in_a_frame(rng):
    data, truths = generate(rng)
    labels = np.where(data["arm"], "treated", "control")
    return {"trial": pd.DataFrame(data | {"label": labels})}, truths


FRAME_IDIOMS = {
    "columns": (
        lambda trial: conjugate(trial["y"][trial.arm != 0].values, len(trial), trial.y.std()),
        lambda trial: (12 + trial.arm.sum(), np.std(trial.y, ddof=1) + trial.y @ trial.arm),
        False,
    ),
    "rows and a matrix": (
        lambda trial: conjugate(trial[trial.arm == 0][["y", "arm"]].to_numpy().sum(1), b=np.std(trial.y)),
        lambda trial: (13 - trial.arm.sum(), np.std(trial.y) + trial.y @ (1 - trial.arm)),
        False,
    ),
    "labels": (
        lambda trial: conjugate(trial.y[trial.label == "treated"]),
        lambda trial: (1 + trial.arm.sum(), 1 + trial.y @ trial.arm),
        False,
    ),
    **{
        name: (
            lambda trial, codes=codes: conjugate(trial.y[codes(trial) == 1]),
            lambda trial: (1 + trial.arm.sum(), 1 + trial.y @ trial.arm),
            False,
        )
        for name, codes in {
            "sorted codes": lambda trial: pd.factorize(trial.label, sort=True)[0],
            "codes of numbers": lambda trial: pd.factorize(trial.arm, sort=True)[0],
            "categories": lambda trial: trial["label"].astype("category").cat.codes.values,
            "a Categorical": lambda trial: pd.Categorical(trial.label, ["control", "treated"]).codes,
            "NumPy's codes": lambda trial: np.unique(trial.label, return_inverse=True)[1],
            "a map": lambda trial: trial.label.map({"control": 0, "treated": 1}),
            "text": lambda trial: trial.label.str.startswith("t"),
        }.items()
    },
    "labels in the order met": (
        lambda trial: conjugate(trial.y[pd.factorize(trial.label)[0] == 0]),
        lambda trial: (1 + (trial.arm == trial.arm[0]).sum(), 1 + trial.y @ (trial.arm == trial.arm[0])),
        True,
    ),
}


@pytest.mark.parametrize("idiom", FRAME_IDIOMS)
def test_a_dataframe_answers_as_pandas_would(idiom):
    factory, posterior, is_slower = FRAME_IDIOMS[idiom]
    result = run(in_a_frame, factory, 6)
    assert_gamma_posteriors(result, posterior)
    assert bool(result.notes) == is_slower


def test_a_label_that_the_pilot_never_met_gets_its_own_model():
    def rare_site(rng):
        site = np.array(["b", "b", "c", "c", "a" if rng.random() < 0.04 else "b"])
        return {"y": rng.exponential(1, 5), "site": site}, {"rate": 1}

    def factory(y, site):
        names, codes = np.unique(site, return_inverse=True)
        return conjugate(y[codes == 0], a=len(names))

    def posterior(y, site):
        first = y[site == min(site)]
        return len(set(site)) + len(first), 1 + first.sum()

    result = run(rare_site, factory, 60, seed=3)
    odd = [replicate for replicate in range(60) if "a" in result.data(replicate)["site"]]
    assert min(odd) >= 16
    assert_gamma_posteriors(result, posterior)


def test_a_note_quotes_the_line_to_change():
    def factory(y):
        scale = np.median(y)
        return conjugate(y, b=scale)

    (note,) = run(generate, factory, 2).notes
    assert "`scale = np.median(y)`" in note
    assert "in the generator" in note


def test_the_rare_cases_above_do_occur():
    result = run(generate, lambda y: {"rate": (1, 0, 2)}, 80)
    datasets = [result.data(replicate) for replicate in range(80)]
    assert 0 < sum(data["y"].max() > 5.5 for data in datasets) < 10
    assert 0 < sum(data["arm"].sum() == 9 for data in datasets) < 10


@pytest.mark.parametrize("factory", [conjugate, lambda y: conjugate(y, b=len(y) / len(y))])
def test_data_may_change_length_and_go_from_whole_to_fractional(factory):
    def changing(rng):
        y = rng.exponential(3, rng.integers(1, 20))
        return {"y": np.ceil(y).astype(int) if rng.random() < 0.5 else y}, {"rate": 1}

    assert_gamma_posteriors(run(changing, factory, 30), lambda y: (1 + len(y), 1 + y.sum()))


def test_the_factory_is_not_called_for_each_replicate():
    calls = []

    def counted(y):
        calls.append(1)
        return conjugate(y)

    run(generate, counted, 300)
    assert len(calls) < 10


def test_a_factory_may_take_scenario_values():
    result = run(generate, lambda y, b: conjugate(y, b=b), 1, scenarios={"b": [1, 50]})
    for row in result.estimates.itertuples():
        assert row.mean == pytest.approx(13 / (row.b + result.data(0, b=row.b)["y"].sum()), rel=1e-3)


def test_censored_likelihoods_agree_however_they_are_written():
    import workloads

    names = ("small", "small_with_censored", "small_with_masks", "small_with_data")
    result = run(workloads.small_data, {name: getattr(workloads, name) for name in names}, 5)
    means = result.estimates.pivot(index=["replicate", "estimand"], columns="method", values="mean")
    assert np.ptp(means.to_numpy(), axis=1).max() < 1e-4
    assert not result.notes


def test_an_index_out_of_range_fails_its_replicate():
    def grouped(rng):
        return {"y": rng.normal(size=3), "group": rng.integers(0, [4, 4, 5])}, {"m": np.zeros(4)}

    def factory(y, group):
        with pm.Model() as model:
            pm.Normal("obs", pm.Normal("m", shape=4)[group], observed=y)
        return model

    result = run(grouped, factory, 30, seed=2)
    beyond = [result.data(replicate)["group"].max() == 4 for replicate in range(30)]
    assert any(beyond)
    assert list(result.fits["status"]) == ["failed" if flag else "ok" for flag in beyond]
