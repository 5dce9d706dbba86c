"""Work that is shared among processes gives what one process would."""

import os
import threading
import time

import numpy as np
import psutil
import pytest

import misspec
from misspec import InputError
from misspec.inference.samplers import SAMPLERS
from misspec.studies.run.processes import helpers_for, shared_out


def waiting_for_a_helper(folder):
    """A function that says whether it is in a helper. In this process it first waits until one has begun."""
    parent, sign = os.getpid(), folder / "helped"

    def is_in_helper():
        if os.getpid() != parent:
            sign.touch()
        deadline = time.monotonic() + 120
        while not sign.exists():
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return os.getpid() != parent

    return is_in_helper


def test_each_item_is_done_once_and_comes_back_as_itself(tmp_path):
    is_in_helper, items = waiting_for_a_helper(tmp_path), [[n] for n in range(5)]
    found = list(shared_out(lambda item: (item, is_in_helper()), items, 1))
    assert sorted(id(item) for item, _ in found) == sorted(map(id, items))
    assert {where for _, where in found} == {True, False}


@pytest.mark.parametrize("mishap", [lambda: os._exit(1), lambda: 1 / 0, threading.Lock])
def test_what_a_helper_cannot_do_or_send_back_is_done_here(mishap, tmp_path):
    is_in_helper = waiting_for_a_helper(tmp_path)
    found = shared_out(lambda item: mishap() if is_in_helper() else item, ["a", "b", "c"], 1)
    assert sorted(found) == ["a", "b", "c"]


def test_work_that_cannot_be_sent_is_done_here():
    lock = threading.Lock()
    assert list(shared_out(lambda item: (item, lock.locked()), "ab", 1)) == [("a", False), ("b", False)]


def test_an_interruption_leaves_no_helper_behind(tmp_path):
    is_in_helper = waiting_for_a_helper(tmp_path)

    def work(_):
        if is_in_helper():
            time.sleep(600)
        helpers.extend(own for own in psutil.Process().children() if "LokyProcess" in " ".join(own.cmdline()))
        raise KeyboardInterrupt

    helpers = []
    with pytest.raises(KeyboardInterrupt):
        list(shared_out(work, "abc", 1))
    assert helpers
    assert not psutil.wait_procs(helpers, timeout=30)[1]


def test_a_helper_takes_on_no_helpers(tmp_path):
    is_in_helper = waiting_for_a_helper(tmp_path)
    assert dict(shared_out(lambda _: (is_in_helper(), helpers_for(1000)), "ab", 1))[True] == 0


def test_fit_refuses_a_wrong_number_of_workers():
    with pytest.raises(InputError, match="workers"):
        misspec.fit(misspec.example(), "time", "status", workers=0)


@pytest.mark.slow
@pytest.mark.parametrize("sampler", ["auto", "nuts"])
def test_a_helper_changes_nothing_in_a_survival_fit(sampler, tmp_path):
    is_in_helper = waiting_for_a_helper(tmp_path)

    class Patient:
        def sample(self, problem):
            is_in_helper()
            return SAMPLERS[sampler].sample(problem)

    def fit(**options):
        given = {"covariates": "sex", "family": "exponential,weibull", "progress": False}
        return misspec.fit(misspec.example(), "time", "status", **given, **options)

    fit(workers=1, sampler=sampler)  # Numba's fresh code and its cached code differ in their last bits
    shared, alone = fit(workers=2, sampler=Patient()), fit(workers=1, sampler=sampler)
    assert any("sample" not in vars(part) for own in shared.families.values() for part in own.parts.values())
    for result, name in ((shared, "shared"), (alone, "alone")):
        result.save(tmp_path / name, draws=10, workbook=True)
    for name in ("summary", "comparison", "headline", "curve_draws"):
        assert (tmp_path / f"shared/{name}.csv").read_text() == (tmp_path / f"alone/{name}.csv").read_text()
    assert shared.checks().frame.equals(alone.checks().frame)
    for name in alone.families:
        assert shared[name].equals(alone[name])
        assert np.isfinite(shared[name].log_likelihood.to_dataset().to_dataarray()).all()
