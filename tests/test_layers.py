import ast
import re
import sys
import tomllib
from pathlib import Path

import pytest

import misspec

PACKAGE = Path(misspec.__file__).parent
EVERYWHERE = {"errors", "progress", "definitions"}
MAY_IMPORT = {
    "errors": set(),
    "progress": set(),
    "definitions": set(),
    "models": set(),
    "analysis": set(),
    "readers": {"analysis"},
    "inference": {"models", "analysis"},
    "studies": {"models", "analysis", "inference"},
    "workflows": {"models", "analysis", "readers", "inference", "studies"},
    "cli": {"misspec", "analysis", "studies"},
}


def imported(source, package):
    """The full names that some code imports, anywhere and in any form."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else ()
            yield from (".".join(filter(None, [*base, node.module, alias.name])) for alias in node.names)


def layers_used(source, package):
    """A public name counts as "misspec", through which any layer could be reached."""
    inner = [name.split(".")[1:2] for name in imported(source, package) if name.split(".")[0] == "misspec"]
    return {parts[0] if parts and parts[0] in MAY_IMPORT else "misspec" for parts in inner}


def modules_of(layer):
    return [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/**/*.py")]


@pytest.mark.parametrize(
    ("source", "layer"),
    [
        ("import misspec.studies.study", "studies"),
        ("from misspec import studies", "studies"),
        ("from ..studies import study", "studies"),
        ("def f():\n    from misspec.studies.study import Study", "studies"),
        ("from misspec import Study", "misspec"),
        ("import misspec", "misspec"),
    ],
)
def test_every_form_of_import_is_seen(source, layer):
    assert layers_used(source, ("misspec", "inference")) == {layer}


def test_every_module_is_in_a_layer():
    found = {path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")}
    assert found - {"__init__", "__main__"} == set(MAY_IMPORT)


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_imports_run_one_way(layer):
    for path in modules_of(layer):
        used = layers_used(path.read_text(encoding="utf-8"), path.relative_to(PACKAGE.parent).parent.parts)
        assert used <= {layer, *EVERYWHERE, *MAY_IMPORT[layer]}, path


def test_inference_knows_nothing_of_studies():
    assert modules_of("inference")
    for path in modules_of("inference"):
        source = path.read_text(encoding="utf-8")
        assert "studies" not in layers_used(source, path.relative_to(PACKAGE.parent).parent.parts), path
        assert "misspec.studies" not in source, path


@pytest.mark.parametrize("layer", ["definitions", "analysis", "readers", "cli", "workflows/correct"])
def test_the_light_layers_import_neither_pymc_nor_jax(layer):
    for path in modules_of(layer):
        libraries = {name.split(".")[0] for name in imported(path.read_text(encoding="utf-8"), ("misspec",))}
        assert not libraries & {"pymc", "pytensor", "jax"}, path


def test_no_folder_has_over_twelve_modules():
    for folder in {path.parent for path in PACKAGE.rglob("*.py")}:
        assert len([path for path in folder.glob("*.py") if path.name != "__init__.py"]) <= 12, folder


def test_every_library_that_is_imported_is_declared():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    optional = [
        need for extra, needs in project["optional-dependencies"].items() if extra != "dev" for need in needs
    ]
    declared = {
        name.replace("-", "_")
        for name in re.findall(r"[a-z][\w-]*", " ".join(project["dependencies"] + optional))
    }
    used = {
        name.split(".")[0]
        for path in PACKAGE.rglob("*.py")
        for name in imported(path.read_text(), ("misspec",))
    }
    assert used - set(sys.stdlib_module_names) - declared == {"misspec"}
