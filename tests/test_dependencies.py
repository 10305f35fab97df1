"""All that is imported is declared, and each declared floor is a version that is tested."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
OPTIONAL = EXTRAS["dask"] + EXTRAS["onnx"] + EXTRAS["parquet"] + EXTRAS["stats"]
DECLARED = [Requirement(r) for r in PROJECT["dependencies"] + OPTIONAL]


def imported_in(folder):
    """The top-level packages that the folder's files import."""
    modules = set()
    for file in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                modules |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                modules.add(node.module.split(".")[0])
    return modules


def test_tests_and_benchmarks_share_only_the_simulations():
    assert "benchmarks" not in imported_in("tests")
    assert "tests" not in imported_in("benchmarks")
    assert not {"tests", "benchmarks"} & imported_in("simulations")


def test_every_imported_package_is_declared():
    modules = imported_in("src")
    # ArviZ is imported only where the user has installed it.
    modules -= {"rung", "arviz", *sys.stdlib_module_names}
    providers = packages_distributions()
    imported = {canonicalize_name(providers[module][0]) for module in modules}
    assert imported == {each.name for each in DECLARED}


def test_the_oldest_tier_pins_each_floor():
    pins = re.findall(r"^(\S+)==(\S+)", (ROOT / "constraints-oldest.txt").read_text(), re.M)
    for each in DECLARED:
        (floor,) = (bound for bound in each.specifier if bound.operator == ">=")
        assert min(Version(v) for name, v in pins if name == each.name) == Version(floor.version)
