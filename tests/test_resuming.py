"""A folder never holds rows that a fresh run would not give."""

import shutil
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd
import pytest

import misspec
from examples import assert_same, exponential, normal_sample, t_interval, weibull_times
from misspec import InputError, Method, Study
from misspec.analysis.report.document import versions
from misspec.studies.storage.fingerprint import fingerprint

STORED = Path(__file__).parent / "stored"
SETTINGS = {"shift": 0.0}


def run(study, replicates=40, **options):
    return study.run(replicates, 1, workers=1, progress=False, **options)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def late(y, amount):
    """An edit to `amount` shows in few replicates, and in none of the first."""
    return {"mu": y.mean() + amount * (y.mean() > 0.35)}


def with_default(amount):
    def method(y, amount=amount):
        return late(y, amount)

    return method


def with_global(amount):
    SETTINGS["shift"] = amount
    return lambda y: late(y, shift_now())


def shift_now():
    return SETTINGS["shift"]


def with_file(amount, folder):
    (folder / "setting").write_text(str(amount))
    return lambda y: {"mu": y.mean() + float((folder / "setting").read_text())}


def with_limits_from_a_file(amount, folder):
    (folder / "setting").write_text(str(amount))
    return lambda y: {"mu": (y.mean(), -9, 9 + float((folder / "setting").read_text()))}


def with_own_import(amount, folder):
    """As in a new process, the module is not loaded until the method runs."""
    (folder / "my_shift.py").write_text(f"def amount():\n    return {float(amount)}\n")
    shutil.rmtree(folder / "__pycache__", ignore_errors=True)
    sys.modules.pop("my_shift", None)

    def method(y):
        from my_shift import amount

        return late(y, amount())

    return method


def with_look_up(amount):
    helpers = ModuleType("helpers")
    helpers.shift = lambda: amount
    return lambda y, how="shift": late(y, getattr(helpers, how)())


class Tilted:
    def __init__(self, amount):
        self._amount = amount

    def sample(self, problem):
        for draws in misspec.samplers.Auto().sample(problem):
            yield misspec.samplers.Draws(problem, draws.rows, draws.points + self._amount, draws.weights)


@dataclass
class Shifted:
    amount: float

    def fit(self, batch):
        for id_, data in zip(batch.ids, batch.data, strict=True):
            yield misspec.Answer(id_, late(data["y"], self.amount))


def resampling(amount):
    pool = np.linspace(-1, 1, 4000)
    pool[[5, 1300, 2777]] += amount
    return lambda rng: ({"y": rng.choice(pool, 20)}, {"mu": 0})


def edited_estimand(amount):
    estimands = {"rate": (lambda rate: rate) if amount == 1 else (lambda rate: rate * 1.001)}
    return Study(weibull_times, {"m": Method(exponential, estimands=estimands)})


EDITS = {
    "an estimand": lambda amount, _: edited_estimand(amount),
    "a partial": lambda amount, _: Study(normal_sample, {"m": partial(late, amount=amount)}),
    "a default": lambda amount, _: Study(normal_sample, {"m": with_default(amount)}),
    "a global in a helper": lambda amount, _: Study(normal_sample, {"m": with_global(amount)}),
    "a file": lambda amount, folder: Study(normal_sample, {"m": with_file(amount, folder)}),
    "limits": lambda amount, folder: Study(normal_sample, {"m": with_limits_from_a_file(amount, folder)}),
    "an import": lambda amount, folder: Study(normal_sample, {"m": with_own_import(amount, folder)}),
    "a look-up": lambda amount, _: Study(normal_sample, {"m": with_look_up(amount)}),
    "a sampler": lambda amount, _: Study(weibull_times, {"m": Method(exponential, Tilted(amount / 100))}),
    "a method object": lambda amount, _: Study(normal_sample, {"m": Shifted(amount)}),
    "a pool": lambda amount, _: Study(resampling(amount), {"m": t_interval}),
    "a labelled value": lambda amount, _: Study(normal_sample, {"m": late}, {"amount": {"some": amount}}),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_is_refused_and_one_written_as_a_float_is_none(edit, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    out = tmp_path / "out"
    run(EDITS[edit](1, tmp_path), 150, out=out)
    before = contents(out)
    with pytest.raises(
        InputError, match="differs in the generator" if edit == "a pool" else "differs in method 'm'"
    ):
        run(EDITS[edit](2, tmp_path), 200, out=out)
    assert contents(out) == before
    same = EDITS[edit](1.0, tmp_path)
    assert_same(run(same, 200, out=out), run(same, 200))
    assert {path for path in before if path.suffix == ".parquet"} <= contents(out).keys()


def test_changed_data_are_refused_for_a_method_that_is_not_in_the_run(tmp_path):
    run(Study(resampling(0), {"old": t_interval}), 150, out=tmp_path)
    with pytest.raises(InputError, match="differs in the generator"):
        run(Study(resampling(1), {"new": t_interval}), 5, out=tmp_path)


def test_a_method_that_counts_its_calls_is_not_refitted(tmp_path):
    calls = []

    def counted(y):
        calls.append(1)
        return t_interval(y)

    for replicates in (100, 110, 120):
        before = len(calls)
        run(Study(normal_sample, {"m": counted}), replicates, out=tmp_path)
    assert len(calls) - before < 20


def test_errors_are_retried_after_they_pass_or_are_mended(tmp_path):
    def short_of_memory():
        return (tmp_path / "short").exists()

    def generate(rng):
        data, truth = normal_sample(rng)
        if data["y"][1] > 1.5 and short_of_memory():
            raise MemoryError
        return data, truth

    def buggy(y):
        if y[0] > 1 and short_of_memory():
            raise MemoryError
        return t_interval(y if y[0] > -1 else None)

    out = tmp_path / "out"
    (tmp_path / "short").touch()
    assert set(run(Study(generate, {"m": buggy}), out=out).estimates["status"]) == {"ok", "failed", "dropped"}
    (tmp_path / "short").unlink()
    assert_same(run(Study(generate, {"m": buggy}), out=out), run(Study(generate, {"m": buggy})))
    mended = run(Study(generate, {"m": t_interval}), out=out)
    assert set(mended.estimates["status"]) == {"ok"}
    assert_same(misspec.load(out), mended)
    assert sum(len(pd.read_parquet(path)) for path in (out / "batches").iterdir()) == 40


def test_a_folder_knows_that_its_run_was_interrupted(tmp_path):
    def generate(rng):
        if rng.bit_generator.seed_seq.spawn_key[0] == 35 and not (tmp_path / "calm").exists():
            raise KeyboardInterrupt
        return normal_sample(rng)

    run(Study(generate, {"m": t_interval}), out=tmp_path / "out")
    assert not misspec.load(tmp_path / "out").complete
    (tmp_path / "calm").touch()
    run(Study(generate, {"m": t_interval}), out=tmp_path / "out")
    assert misspec.load(tmp_path / "out").complete


@pytest.mark.parametrize("version", [1, 2])
def test_a_result_stored_in_any_format_opens_whole(version):
    folder = STORED / f"format-{version}"
    before = contents(folder)
    result = misspec.load(folder)
    expected = pd.read_csv(STORED / "format-1-estimates.csv").fillna({"reason": "", "gaps": ""})
    pd.testing.assert_frame_equal(result.estimates[expected.columns], expected, check_dtype=False)
    assert result.complete
    assert result.elements["mu"].name == "mu"
    assert contents(folder) == before


@pytest.mark.parametrize("version", [1, 2])
def test_a_folder_in_any_format_resumes_unless_its_study_has_changed(version, tmp_path, monkeypatch):
    later = versions() | {"misspec": "a later release"}
    monkeypatch.setattr("misspec.studies.study.versions", lambda: later)
    out = shutil.copytree(STORED / f"format-{version}", tmp_path / "out")
    with pytest.raises(InputError, match="differs in method 'spike-slab'"):
        run(misspec.winners_curse_study("near-threshold", prior_xi=0.3), 10, out=out)
    study = misspec.winners_curse_study("near-threshold")
    assert_same(run(study, 10, out=out), run(study, 10))
    assert_same(misspec.load(out), run(study, 10))


def test_fingerprints_ignore_comments_and_see_values():
    def first(x):
        """One docstring."""
        return x + 1

    def second(x):
        # a comment
        return x + 1.0

    assert fingerprint(first) == fingerprint(second) != fingerprint(lambda x: x + 2)
    assert fingerprint([1, 2], [3]) != fingerprint([1], [2, 3])
    truth = misspec.Truth("weibull", shape=2, scale=1)
    unused = fingerprint(truth)
    truth.values()
    assert unused == fingerprint(truth) != fingerprint(misspec.Truth("weibull", "same", shape=3, scale=1))
