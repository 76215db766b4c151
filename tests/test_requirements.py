"""What pyproject.toml declares, against what is imported and what is tested."""

import re
import sys
import tomllib
from pathlib import Path

import grimp
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from tests.test_structure import ROOMS

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]
DISTRIBUTIONS = {"cupy": "cupy-cuda12x", "cuda": "cuda-pathfinder"}


def requirements(*extras):
    lines = PROJECT["dependencies"] + [line for extra in extras for line in EXTRAS[extra]]
    return {canonicalize_name(each.name): each for each in map(Requirement, lines)}


def test_all_that_is_imported_is_declared():
    graph = grimp.build_graph(*ROOMS, include_external_packages=True, cache_dir=None)
    imported = {module.partition(".")[0] for module in graph.modules}
    needed = imported - set(ROOMS) - sys.stdlib_module_names
    names = {canonicalize_name(DISTRIBUTIONS.get(module, module)) for module in needed}
    assert names - set(requirements("server", "cuda12", "torch", "ray")) == set()


def test_the_lowest_versions_that_are_tested_are_those_that_are_declared():
    text = (ROOT / "tests/lowest/constraints.txt").read_text(encoding="utf-8")
    pins = re.findall(r"(?m)^([\w.-]+)==(\S+)", text)
    declared = {
        name: next(Version(each.version) for each in wanted.specifier if each.operator == ">=")
        for name, wanted in requirements("server").items()
    }
    assert {canonicalize_name(name): Version(version) for name, version in pins} == declared
