"""One replicate or method cannot harm another, or the process that runs it."""

import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import misspec
from examples import exponential, normal, normal_sample, run, t_interval, weibull_times
from misspec import InputError, Method, Rule, Study
from misspec.studies.run import processes


def test_nested_data_and_scenario_values_do_not_leak():
    def generate(rng, doses):
        doses.append(9)
        y = rng.normal(size=5)
        data = {"parts": [y], "nested": {"inner": {"y": y}}, "thing": SimpleNamespace(y=y)}
        return data | {"table": pd.DataFrame({"y": [y]})}, {"total": 4 * y.sum() + 3}

    def total(parts, nested, thing, table, doses):
        arrays = parts[0], nested["inner"]["y"], thing.y, table["y"][0]
        answer = sum(map(np.sum, arrays)) + sum(doses)
        for values in (*arrays, doses):
            values[0] = 100
        return {"total": answer}

    estimates = run(generate, {"a": total, "b": total}, 5, scenarios=[{"doses": [1, 2]}]).estimates
    np.testing.assert_allclose(estimates["mean"], estimates["truth"])


def test_an_estimand_cannot_change_the_draws_or_the_data():
    def shifted(mu, y):
        mu += 5
        y[:] = 0
        return mu

    def generate(rng):
        return normal_sample(rng)[0], {"shifted": 5, "centred": 0, "mu": 0}

    method = Method(
        normal, estimands={"shifted": shifted, "centred": lambda draws, y: draws["mu"] - y.mean()}
    )
    result = run(generate, method, 3)
    means = result.estimates.pivot(index="replicate", columns="estimand", values="mean")
    np.testing.assert_allclose(means["mu"], [result.data(i)["y"].mean() for i in range(3)], atol=0.02)
    np.testing.assert_allclose(means["shifted"], means["mu"] + 5)
    np.testing.assert_allclose(means["centred"], 0, atol=0.02)


def seeds_numpy(rng):
    np.random.seed(1)
    return {"y": np.random.normal(size=5) + rng.normal()}, {"mu": 0}


def seeds_python(rng):
    random.seed(1)
    return {"y": np.array([random.gauss() for _ in range(5)])}, {"mu": 0}


def makes_its_own(rng):
    return {"y": np.random.default_rng(1).normal(size=5)}, {"mu": 0}


@pytest.mark.parametrize("generate", [seeds_numpy, seeds_python, makes_its_own])
def test_a_generator_that_sets_its_own_seed_is_refused(generate):
    with pytest.raises(InputError, match="sets a seed of its own"):
        run(generate, t_interval)


def test_a_fixed_design_and_a_seed_drawn_from_rng_are_accepted():
    def generate(rng):
        np.random.seed(rng.integers(2**32))
        return {"y": np.random.default_rng(1).normal(size=5) + np.random.normal(size=5)}, {"mu": 0}

    assert run(generate, t_interval).estimates["mean"].nunique() == 20


@pytest.mark.parametrize("bad", [pd.NA, "none", [0, 1]])
@pytest.mark.parametrize("replicate", [0, 25])
def test_a_true_value_that_is_no_number_costs_its_replicate(bad, replicate):
    def generate(rng):
        is_odd = rng.bit_generator.seed_seq.spawn_key[0] == replicate
        return normal_sample(rng)[0], {"mu": bad if is_odd else 0}

    estimates = run(generate, t_interval, 30).estimates
    assert estimates.query("status != 'ok'")["replicate"].tolist() == [replicate]


def numbered(rng):
    return normal_sample(rng)[0] | {"number": rng.bit_generator.seed_seq.spawn_key[0]}, {"mu": 0}


def spin():
    while True:
        try:
            sum(range(1000))
        except Exception:
            continue


def hangs(how):
    def method(y, number):
        if number == 20:
            how()
        return t_interval(y)

    return method


def hangs_in_an_estimand(number, mu):
    return hangs(spin)(np.arange(3.0), number) and mu


@pytest.mark.parametrize(
    "method",
    [
        hangs(threading.Event().wait),
        hangs(spin),
        hangs(sys.exit),
        Method(normal, estimands={"mu": hangs_in_an_estimand}),
    ],
    ids=["waits", "spins", "exits", "estimand"],
)
def test_a_fit_that_hangs_or_exits_costs_only_itself(method):
    result = Study(numbered, {"m": method}).run(25, workers=1, time_limit=2, progress=False)
    (row,) = result.estimates.query("status != 'ok'").itertuples()
    assert row.replicate == 20
    assert row.reason.startswith(("TimeLimitError", "SystemExit"))


def test_the_time_limit_holds_in_a_workers_thread():
    study = Study(numbered, {"m": hangs(spin)})
    with ThreadPoolExecutor(1) as executor:
        result = study.run(25, executor=executor, time_limit=1, progress=False)
    assert result.estimates.query("status != 'ok'")["replicate"].tolist() == [20]


def test_ctrl_c_names_the_fit_in_hand():
    def interrupt():
        raise KeyboardInterrupt

    result = run(numbered, {"slow": hangs(interrupt)}, 25)
    assert not result.complete
    assert "In hand: replicate 20 of method 'slow'." in result.notes


def test_a_worker_with_other_versions_is_refused(monkeypatch):
    class Elsewhere(ThreadPoolExecutor):
        def submit(self, *arguments):
            theirs = processes.versions() | {"pymc": "5.0.0"}
            monkeypatch.setattr(processes, "versions", lambda: theirs)
            return super().submit(*arguments)

    with Elsewhere(1) as executor, pytest.raises(InputError, match=r"A worker has pymc 5\.0\.0, not 6"):
        Study(normal_sample, {"t": t_interval}).run(5, executor=executor, progress=False)


@pytest.mark.slow
def test_helpers_join_a_long_run_by_default_and_change_no_row(monkeypatch, tmp_path):
    import os

    parent = os.getpid()

    def method(y):
        if os.getpid() != parent:
            (tmp_path / "helped").touch()
        elif not (tmp_path / "helped").exists():
            time.sleep(0.05)
        return {"mu": y.mean(), "process": os.getpid()}

    monkeypatch.setattr(processes.loky, "cpu_count", lambda: 2)
    study = Study(lambda rng: ({"y": rng.normal(size=3)}, {"mu": 0}), {"mean": method})
    result = study.run(3000, seed=1, progress=False)
    assert result.estimates["process"].nunique() == 2
    assert result.estimates["mean"].equals(
        study.run(3000, seed=1, workers=1, progress=False).estimates["mean"]
    )


JAX_SCRIPT = """
import jax, numpy as np, pymc as pm, misspec

def settings():
    return dict(jax.config.values), jax.random.normal(jax.random.key(0), 3).tolist()

jax.config.update("jax_numpy_rank_promotion", "raise")
before = settings()
truth = misspec.Truth("gamma", shape=2, rate=1)
methods = {"m": misspec.SurvivalModel("gamma")}
study = misspec.Study(lambda rng: (truth.sample(rng, 30), truth.values()), methods)
result = study.run(2, workers=1, progress=False)
assert set(result.estimates["status"]) == {"ok"} and not result.notes
assert settings() == before
with pm.Model() as model:
    pm.Normal("x")
assert model.compile_logp(mode="JAX")({"x": 0.0}).dtype == "float64"
"""


@pytest.mark.slow
def test_the_users_jax_is_left_as_it_was():
    subprocess.run([sys.executable, "-c", JAX_SCRIPT], check=True)


def impossible(y):
    with pm.Model() as model:
        pm.Exponential("obs", pm.Gamma("rate", 1, 1), observed=-y)
    return model


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: run(weibull_times, impossible, 200), "failed on every data set tried: the density is zero"),
        (lambda: run(normal_sample, Method(normal, "quadrature")), "exactly one continuous parameter"),
        (lambda: run(normal_sample, Method(t_interval, "nuts")), "plain function, so it takes no sampler"),
        (lambda: Rule(above=[0.2, 0.3]), "is one number"),
        (lambda: Rule(above=1, below=0), "Nothing is above 1 and below 0"),
        (lambda: Rule(above=0, probability="0.9"), "probability must be a number"),
        (lambda: misspec.posterior(normal, {"y": [1.0]}, np.random.default_rng(1)), "seed must be a whole"),
        (lambda: misspec.check(normal, {"y": [1.0]}, 1.5), "seed must be a whole"),
        (lambda: misspec.calibrate(normal, [1.0]), "DataFrame, or a dict"),
        (lambda: misspec.robust(exponential, "bayesbag", 50.5), "whole number"),
        (lambda: misspec.hpd_set([1, 2, 3], weights=[1, -1]), "a weight for each draw"),
        (lambda: misspec.samplers.NUTS(target_accept=95), "between 0 and 1"),
        (lambda: Method(normal, misspec.samplers.NUTS), r"as in NUTS\(\)"),
        (lambda: Method(normal, estimands=["mu"]), "Estimands look like"),
        (lambda: Method(normal(np.ones(2))), "not a Model"),
        (lambda: Study(normal_sample, {"t": t_interval}, nulls={"mu": [0, 1]}), "one number for each"),
        (lambda: Study(normal_sample, {"t": t_interval}, 5), "Scenarios are a dict"),
        (lambda: Study(normal_sample, {"t": t_interval}).run(seed=np.random.default_rng(1)), "seed must be"),
        (lambda: Study(normal_sample, {"t": t_interval}).run(mcse=0.01), "must be a dict"),
        (lambda: Study(normal_sample, {"t": t_interval}).run(executor=4), "Dask client"),
        (lambda: run(normal_sample, t_interval).data(-1), "whole number"),
    ],
)
def test_a_wrong_argument_is_refused_at_once(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_a_cap_on_the_replicates_needs_no_memory_of_its_own():
    result = Study(normal_sample, {"t": t_interval}).run(10**12, mcse={"bias": 0.02}, progress=False)
    assert 100 <= len(result.estimates) < 300


def test_annotations_may_name_what_only_a_type_checker_imports():
    def generate(rng: Generator, n: Count):  # noqa: F821
        return {"y": rng.exponential(size=n)}, {"rate": 1}

    def model(y: NDArray) -> Model:  # noqa: F821
        return exponential(y)

    def log_survival(t: Tensor, rate: Tensor):  # noqa: F821
        return -rate * t

    result = Study(generate, {"m": model}, {"n": [20]}).run(3, progress=False)
    assert (result.estimates["status"] == "ok").all()
    family = misspec.Family("own", log_survival, priors={"rate": pm.Exponential.dist(1)}, location="rate")
    assert family.parameters == ["rate"]
