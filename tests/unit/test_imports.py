"""The import rules of docs/architecture.md."""

import ast

import pytest
from support import ROOT

PACKAGE_DIRECTORY = ROOT / "src/asv_jax"
# A package may import those that follow it.
LAYERS = ["commands", "plugin", "reporting", "sampling", "analysis", "storage", "suites", "builds", "system"]
STANDALONE_PACKAGES = ["stats", "worker"]
HARDWARE_MODULES = {f"asv_jax.system.{name}" for name in ("hardware", "gpus", "cgroups")}


def list_imports(package):
    """Return each imported module and name, with the imports inside functions."""
    imports = set()
    for path in (PACKAGE_DIRECTORY / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imports.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path} has a relative import"
                imports.update([node.module, *(f"{node.module}.{alias.name}" for alias in node.names)])
    assert imports
    return imports


def list_imported_packages(package):
    return {name.split(".")[1] for name in list_imports(package) if name.startswith("asv_jax.")}


def test_every_package_has_a_rule():
    assert {path.parent.name for path in PACKAGE_DIRECTORY.glob("*/__init__.py")} == {*LAYERS, *STANDALONE_PACKAGES}


@pytest.mark.parametrize("package", LAYERS)
def test_a_layer_imports_no_higher_layer(package):
    assert list_imported_packages(package) & set(LAYERS[: LAYERS.index(package)]) == set()


@pytest.mark.parametrize("package", STANDALONE_PACKAGES)
def test_a_standalone_package_imports_only_itself(package):
    assert list_imported_packages(package) <= {package}


def test_analysis_reads_no_hardware():
    assert list_imports("analysis") & HARDWARE_MODULES == set()


@pytest.mark.parametrize("package", [name for name in (*LAYERS, *STANDALONE_PACKAGES) if name != "plugin"])
def test_only_the_plugin_imports_asv(package):
    assert "asv" not in {name.split(".")[0] for name in list_imports(package)}


@pytest.mark.parametrize("package", [*LAYERS, "stats"])
def test_the_host_does_not_import_jax(package):
    assert {name.split(".")[0] for name in list_imports(package)} & {"jax", "jaxlib"} == set()
