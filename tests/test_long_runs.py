import errno
import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import misspec
from examples import assert_same
from misspec import InputError, Method, RunError, Study
from misspec.studies.storage.store import Store


def make_study(prior_sd=5.0, spread=1.0, sizes=(10, 25), extra=False, hook=None, **options):
    """Made of closures, which reach workers by value as a notebook's functions do."""

    def generate(rng, n):
        if hook:
            hook(rng.bit_generator.seed_seq.spawn_key[0])
        return {"y": rng.normal(1, spread, n)}, {"mu": 1.0}

    def normal(y):
        with pm.Model() as model:
            pm.Normal("obs", pm.Normal("mu", 0, prior_sd), pm.LogNormal("sigma"), observed=y)
        return model

    methods = {"normal": normal} | ({"mean": lambda y: {"mu": (y.mean(), y.min(), y.max())}} if extra else {})
    return Study(generate, methods, {"n": sizes}, **options)


def run(study, replicates=150, seed=1, **options):
    return study.run(replicates, seed, **{"workers": 1, "progress": False} | options)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def unbroken():
    return run(make_study())


def test_more_replicates_scenarios_and_methods_compute_only_what_is_new(tmp_path):
    run(make_study(sizes=[25]), 40, out=tmp_path)
    grown = run(make_study(extra=True), 60, out=tmp_path)
    assert_same(grown, run(make_study(extra=True), 60))
    assert sum(len(pd.read_parquet(path)) for path in (tmp_path / "batches").iterdir()) == len(
        grown.estimates
    )
    before = set((tmp_path / "batches").iterdir())
    assert len(run(make_study(sizes=[10]), 5, out=tmp_path).estimates) == 5
    assert set((tmp_path / "batches").iterdir()) == before


def test_a_stored_result_is_scored_and_reported_without_the_code(tmp_path):
    result = run(make_study(), 30, out=tmp_path)
    result.pseudo_true(200)
    loaded = misspec.load(tmp_path)
    assert_same(loaded, result)
    pd.testing.assert_frame_equal(
        loaded.performance(against="pseudo-truth"), result.performance(against="pseudo-truth")
    )
    assert (
        loaded.report(tmp_path / "report.html").read_text()
        == result.report(tmp_path / "live.html").read_text()
    )
    assert {"format", "seed", "versions", "scenarios", "methods"} <= json.loads(
        (tmp_path / "study.json").read_text()
    ).keys()
    with pytest.raises(InputError, match="code is needed"):
        loaded.replay(0, n=10)


@pytest.mark.parametrize(
    ("study", "seed", "named"),
    [
        (make_study(), 2, "the seed"),
        (make_study(spread=2), 1, "the generator"),
        (make_study(prior_sd=5.1), 1, "method 'normal'"),
        (make_study(level=0.9), 1, "the interval level"),
    ],
)
def test_a_changed_study_is_refused_by_name_and_changes_nothing(study, seed, named, tmp_path):
    run(make_study(), 3, out=tmp_path)
    before = contents(tmp_path)
    with pytest.raises(InputError, match=f"differs in {named}"):
        run(study, 10, seed, out=tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.slow
def test_a_changed_sampler_or_a_change_seen_only_in_new_scenarios_is_refused(tmp_path):
    run(make_study(sizes=[10]), 3, out=tmp_path)
    resampled = make_study()
    resampled.methods["normal"] = Method(resampled.methods["normal"].function, "gibbs")
    for study in (resampled, make_study(prior_sd=1, sizes=[99])):
        with pytest.raises(InputError, match="method 'normal'"):
            run(study, 3, out=tmp_path)


def test_a_folder_in_use_is_refused(tmp_path):
    with Store(tmp_path).locked(), pytest.raises(InputError, match="in use"):
        run(make_study(), out=tmp_path)


def test_ctrl_c_returns_what_is_done_and_the_run_resumes(tmp_path, unbroken):
    armed = [True]

    def interrupt(replicate):
        if replicate == 100 and armed:
            raise KeyboardInterrupt

    partial = run(make_study(hook=interrupt), out=tmp_path)
    assert not partial.complete
    assert 0 < len(partial.estimates) < len(unbroken.estimates)
    armed.clear()
    assert_same(run(make_study(hook=interrupt), out=tmp_path), unbroken)


def test_a_full_disk_gives_a_clear_message_and_the_run_resumes(tmp_path, monkeypatch, unbroken):
    def fills_up(_):
        if any((tmp_path / "batches").glob("*.parquet")):
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patched:
        patched.setattr(os, "fsync", fills_up)
        with pytest.raises(RunError, match=r"No space left.*resume"):
            run(make_study(), out=tmp_path)
    assert_same(run(make_study(), out=tmp_path), unbroken)


def dies_once(marker):
    parent = os.getpid()

    def hook(replicate):
        if replicate == 70 and os.getpid() != parent and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)

    return hook


@pytest.mark.slow
def test_two_workers_equal_one_even_if_a_worker_is_killed(tmp_path, unbroken):
    with pytest.warns(UserWarning, match="A worker died"):
        assert_same(run(make_study(hook=dies_once(tmp_path / "died")), workers=2), unbroken)


@pytest.mark.slow
def test_dask_equals_one_worker_even_if_a_worker_is_killed(tmp_path, unbroken):
    from distributed import Client, LocalCluster

    with (
        LocalCluster(n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        assert_same(
            run(make_study(hook=dies_once(tmp_path / "died")), workers=None, executor=client), unbroken
        )
    assert (tmp_path / "died").exists()


SCRIPT = """
import sys, time, misspec

def generate(rng):
    time.sleep(0.004)
    return {"y": rng.normal(size=5)}, {"mu": 0}

study = misspec.Study(generate, {"mean": lambda y: {"mu": (y.mean(), y.min(), y.max())}})
study.run(1500, out=sys.argv[1], workers=int(sys.argv[2]), progress=False)
"""


@pytest.mark.slow
def test_a_script_without_a_main_guard_survives_sigkill_and_resumes_on_workers(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, tmp_path / "script.py", tmp_path / "out"]
    with subprocess.Popen([*command, "1"]) as process:
        while process.poll() is None and not any((tmp_path / "out").glob("batches/*.parquet")):
            time.sleep(0.05)
        process.kill()
    assert 0 < len(misspec.load(tmp_path / "out").estimates) < 1500
    subprocess.run([*command, "2"], check=True)
    expected = Study(
        lambda rng: ({"y": rng.normal(size=5)}, {"mu": 0}),
        {"mean": lambda y: {"mu": (y.mean(), y.min(), y.max())}},
    )
    assert_same(misspec.load(tmp_path / "out"), run(expected, 1500, 0))
    assert np.unique(misspec.load(tmp_path / "out").estimates["replicate"]).size == 1500
