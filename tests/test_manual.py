"""The examples in the README, the docs and the notebooks run as they are written."""

import doctest
import inspect
import operator
import re
import shlex
from pathlib import Path

import pytest

import misspec
from misspec.analysis.performance import estimand
from misspec.analysis.posterior import sets
from misspec.analysis.selection import best_of_k
from misspec.cli import main
from misspec.definitions import selection
from misspec.models.survival import curves
from misspec.workflows.combine.combination import Combination
from misspec.workflows.correct.correction import Correction
from misspec.workflows.survival.result.survival_fit import SurvivalFit

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    """The (language, code) of each example, but for those marked as needing something that CI lacks."""
    found = re.findall(r"(<!-- not run.*-->\n)?```(python|console)\n((?s:.*?))```", page.read_text())
    return [(language, code) for marked, language, code in found if not marked]


@pytest.mark.manual
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for language, code in blocks(page):
        if language == "python":
            exec(code, names)
        else:
            assert [main(shlex.split(line)[1:]) for line in code.splitlines()] == [0] * code.count("\n")


@pytest.mark.manual
@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_notebooks_are_saved_with_output_and_run_at_a_small_size(path, tmp_path):
    import nbclient
    import nbformat

    notebook = nbformat.read(path, 4)
    assert any(
        "image/png" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())
    )
    for cell in notebook.cells:
        cell.source = re.sub(r"REPLICATES = [\d_]+", "REPLICATES = 24", cell.source)
    nbclient.execute(notebook, cwd=tmp_path, timeout=600)


@pytest.mark.manual
def test_the_two_arm_trial_is_short_and_has_its_type_one_error():
    code, names = blocks(ROOT / "docs" / "studies.md")[0][1], {}
    assert len(code.splitlines()) < 40
    exec(code.replace("seed=1", "seed=1, workers=1"), names)
    rates = names["result"].performance("decision_rate").dropna(subset="value")
    assert len(rates) == 10
    assert (rates.query("hr == 1")["value"] - 0.025).abs().max() < 3 * (0.025 * 0.975 / 2000) ** 0.5
    assert rates.query("hr == 0.7")["value"].between(0.5, 0.75).all()


def test_docstring_examples_hold():
    for module in (sets, curves, estimand, best_of_k, selection):
        assert doctest.testmod(module).failed == 0


def test_every_public_name_is_documented():
    api, figures = ((ROOT / "docs" / name).read_text() for name in ("api.md", "reports.md"))
    assert [
        name for name in misspec.__all__ if getattr(misspec, name) and not re.search(f"`{name}[`(]", api)
    ] == []
    assert [name for name in misspec.plots.__all__ if f"`{name}(" not in figures] == []


def named(name):
    """What a dotted name in the API reference stands for."""
    returned = {kind.__name__: kind for kind in (SurvivalFit, Correction, Combination)}
    owner, _, member = name.partition(".")
    return getattr(returned[owner], member) if owner in returned else operator.attrgetter(name)(misspec)


def signature_of(function):
    """The signature as the API reference writes it, without `self` or annotations."""
    parameters = inspect.signature(function).parameters.values()
    bare = [
        parameter.replace(annotation=parameter.empty) for parameter in parameters if parameter.name != "self"
    ]
    return str(inspect.Signature(bare)).replace("'", '"').replace("<factory>", "...")


def test_the_api_reference_gives_real_signatures():
    api = " ".join((ROOT / "docs" / "api.md").read_text().split())
    documented = dict(re.findall(r"`((?!to_|help)[\w.]+)(\(.*?\))`", api))
    assert len(documented) > 70
    assert documented == {name: signature_of(named(name)) for name in documented}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
