"""The shape of the source: which way imports go, and that a class's name means one thing."""

import ast
import collections
import graphlib
from pathlib import Path

import grimp
import pytest

ROOT = Path(__file__).parent.parent
ROOMS = {
    "opwire_kernels": "kernels",
    "opwire_judge": "judge",
    "opwire_server": "server",
    "opwire": "client",
}
"""Each package, and its source root. A package imports only those before it."""


@pytest.fixture(scope="module")
def imports():
    """Each module's direct imports, with those inside functions and those for annotations."""
    graph = grimp.build_graph(*ROOMS, cache_dir=None)
    return {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}


def test_no_module_imports_itself_by_way_of_others(imports):
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports)


def test_imports_go_from_the_client_down_to_the_engine(imports):
    def floor(module):
        return list(ROOMS).index(module.partition(".")[0])

    upwards = [
        (module, other)
        for module, others in imports.items()
        for other in others
        if floor(other) > floor(module)
    ]
    assert upwards == []


def test_the_records_of_a_report_know_no_renderer(imports):
    assert not [each for each in imports["opwire_judge.reports.records"] if ".render" in each]


def test_no_two_classes_share_a_name():
    files = collections.defaultdict(list)
    for package, root in ROOMS.items():
        for path in (ROOT / root / package).rglob("*.py"):
            for node in ast.parse(path.read_text(encoding="utf-8")).body:
                if isinstance(node, ast.ClassDef):
                    files[node.name.lstrip("_")].append(path.relative_to(ROOT).as_posix())
    assert {name: paths for name, paths in files.items() if len(paths) > 1} == {}
