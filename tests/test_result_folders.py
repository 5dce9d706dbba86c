"""Saving replaces all of our own files, and none of the user's."""

import json

import pytest

import misspec
from examples import normal_sample, t_interval
from misspec import InputError

MANIFEST = ".misspec-files.json"
CORRECTION = {"corrected.csv", "report.html", "figures/corrected.png", "figures/posteriors.png", MANIFEST}


@pytest.fixture(scope="module")
def hit():
    return misspec.correct(estimate=0.3, se=0.1)


@pytest.fixture(scope="module")
def no_hit():
    """It has no figures."""
    return misspec.correct(estimate=0.1, se=0.1)


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


@pytest.mark.parametrize("has_manifest", [True, False])
def test_all_of_an_earlier_save_is_replaced(has_manifest, hit, no_hit, tmp_path):
    hit.save(tmp_path)
    assert set(contents(tmp_path)) == CORRECTION
    (tmp_path / "figures/mine.png").write_bytes(b"mine")
    if not has_manifest:  # as version 0.1.0 left it
        (tmp_path / MANIFEST).unlink()
        (tmp_path / "curve_draws.csv").write_text("family,profile,draw,time,survival\nweibull,,0,0,1\n")
        (tmp_path / "summary.csv").write_text("site,total\n")
    no_hit.save(tmp_path)
    left = {"corrected.csv", "report.html", "figures/mine.png", MANIFEST}
    assert set(contents(tmp_path)) == (left if has_manifest else left | {"summary.csv"})
    assert b"nothing to correct" in contents(tmp_path)["report.html"]


@pytest.mark.parametrize("name", ["corrected.csv", "report.html"])
def test_a_file_that_the_user_has_added_to_is_theirs(name, no_hit, tmp_path):
    no_hit.save(tmp_path)
    with (tmp_path / name).open("a") as file:
        file.write("my note")
    before = contents(tmp_path)
    with pytest.raises(InputError, match=f"{name} was not written by misspec.*Move or rename it"):
        no_hit.save(tmp_path)
    assert contents(tmp_path) == before


def test_a_figure_gives_way_to_the_users(hit, tmp_path):
    (tmp_path / "figures").mkdir()
    (tmp_path / "figures/corrected.png").write_bytes(b"mine")
    hit.save(tmp_path)
    assert contents(tmp_path)["figures/corrected.png"] == b"mine"
    assert set(contents(tmp_path)) == CORRECTION | {"figures/corrected-2.png"}


def test_a_report_named_outright_is_replaced_and_is_then_ours(no_hit, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    assert "nothing to correct" in no_hit.report(tmp_path / "report.html").read_text()
    no_hit.save(tmp_path)
    assert set(contents(tmp_path)) == {"corrected.csv", "report.html", MANIFEST}


def test_a_manifest_cannot_reach_outside_its_folder(no_hit, tmp_path):
    no_hit.save(tmp_path / "out")
    files = json.loads((tmp_path / "out" / MANIFEST).read_text())["files"]
    (tmp_path / "copy.csv").write_bytes((tmp_path / "out/corrected.csv").read_bytes())
    (tmp_path / "out" / MANIFEST).write_text(
        json.dumps({"files": files | {"../copy.csv": files["corrected.csv"]}})
    )
    no_hit.save(tmp_path / "out")
    assert (tmp_path / "copy.csv").exists()


def test_a_stored_study_is_left_alone(no_hit, tmp_path):
    result = misspec.Study(normal_sample, {"t": t_interval}).run(5, out=tmp_path, workers=1, progress=False)
    (tmp_path / "pseudo_true.parquet").write_bytes(b"the store's")
    stored = contents(tmp_path)
    result.save(tmp_path)
    no_hit.save(tmp_path)
    assert set(contents(tmp_path)) == {*stored, "corrected.csv", "report.html", MANIFEST}
    assert {name: contents(tmp_path)[name] for name in stored} == stored
