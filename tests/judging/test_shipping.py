"""What travels to a server. None of this needs one, or PyTorch."""

import functools
import math
import os
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import opwire as ow
from opwire.shipping.callers import without_the_calls
from opwire.shipping.tasks import function_task
from opwire_judge.function_validation import FunctionValidation
from tests.judging.helpers import write


def shipped(candidate="kernel.py:forward", files=(), inputs=None, limit=1 << 20):
    return function_task(FunctionValidation("spec.py:double", candidate, inputs), files, limit)


def test_local_imports_travel_and_nothing_else(project, monkeypatch):
    write("ops/__init__.py", "from .names import *")
    write("ops/names.py", "")
    write("ops/gpu/__init__.py", "")
    write("ops/gpu/k.py", "import numpy, json, opwire\nfrom . import tiles\nfrom ..maths import f")
    write("ops/gpu/tiles.py", "def late():\n    import helper, loose.part, far")
    for name in ("ops/maths.py", "helper.py", "loose/part.py", "../lib/far.py"):
        write(name, "x = 1")
    for name in ("ops/unused.py", "loose/unused.py", "secret.txt"):
        write(name, "")
    monkeypatch.syspath_prepend(project.parent / "lib")
    task = shipped(" ops/gpu/k.py : forward")
    assert {name.removeprefix("project/") for name in task.files} == {
        *("spec.py", "helper.py", "loose/part.py", "lib/far.py", "ops/__init__.py"),
        *(
            "ops/names.py",
            "ops/maths.py",
            "ops/gpu/__init__.py",
            "ops/gpu/k.py",
            "ops/gpu/tiles.py",
        ),
    }
    assert (task.folder, task.candidate) == ("project", "ops/gpu/k.py:forward")
    assert task.search == ["project", "lib"]


def test_further_files_and_folders_keep_their_places_and_bytes(project):
    write("kernel.py", "this is not Python")
    for name in ("csrc/a.cu", "csrc/in/b.cuh", "csrc/.hidden", "csrc/__pycache__/c.pyc"):
        write(name, "")
    Path("table.bin").write_bytes(b"\xff\r\n\0")
    task = shipped(files=[Path("csrc"), "table.bin "])
    assert set(task.files) == {"spec.py", "kernel.py", "csrc/a.cu", "csrc/in/b.cuh", "table.bin"}
    assert task.files["table.bin"] == b"\xff\r\n\0"


def test_a_missing_file_and_too_many_bytes_are_named(project):
    with pytest.raises(ow.InvalidArgument, match=r"cannot read .*kernel\.py"):
        shipped()
    write("kernel.py", "#" * 2000)
    with pytest.raises(ow.TooLarge, match=r"--max-source-bytes.*kernel\.py"):
        shipped(limit=1000)


def test_an_object_is_named_by_the_file_that_holds_it(project, monkeypatch):
    write(
        "shipped_objects.py",
        """
        import functools
        def plain(x, by=2): return x * by
        class Op:
            @classmethod
            def apply(cls, x): return x
        tripled = functools.partial(plain, by=3)
        """,
    )
    monkeypatch.syspath_prepend(project)
    import shipped_objects as module

    monkeypatch.setitem(sys.modules, "shipped_objects", sys.modules.pop("shipped_objects"))
    for name in ("plain", "Op", "Op.apply", "tripled"):
        value = functools.reduce(getattr, name.split("."), module)
        assert shipped(value).candidate == f"shipped_objects.py:{name}"
    assert shipped(math.sin).candidate == "math:sin"
    # It has the name of the function that it wraps, and is another.
    with pytest.raises(ow.InvalidArgument, match="has no name at the top level"):
        shipped(functools.wraps(module.plain)(functools.partial(module.plain, by=5)))


def test_lambdas_closures_and_odd_arguments_get_advice(project):
    def closure(x):
        return x

    for candidate, problem in ((lambda x: x, "is a lambda"), (closure, "inside a function")):
        with pytest.raises(ow.InvalidArgument, match=f'{problem}.*top level.*"file.py:name"'):
            shipped(candidate)
    with pytest.raises(ow.InvalidArgument, match="make it in a function"):
        shipped("spec.py:double", inputs=(np.ones(2), os))


SCRIPT = """\
import opwire as ow; import math
import pytest
SCALE = [1]
SCALE[0] = 2
gpu = ow.connect()
for x in (1, 2):
    gpu.neg(x)
def forward(x):
    return x * SCALE[0] + math.pi * 0
@pytest.mark.parametrize(
    "a", [1]
)
def test_it(a):
    check()
def main():
    check()
def check():
    ow.validate("é", candidate=forward)
main()
raise SystemExit("running")
raise SystemExit("later")
"""


@pytest.mark.parametrize("start, end", [("", "\n"), ("\ufeff", "\r\n")])
def test_a_calling_script_travels_without_its_calls(tmp_path, start, end):
    source = (start + SCRIPT.replace("\n", end)).encode()
    (file := tmp_path / "script.py").write_bytes(without_the_calls(source, 20, ["forward"]))
    names = runpy.run_path(str(file))
    assert {name for name in names if not name.startswith("__")} == {"math", "SCALE", "forward"}
    assert names["forward"](3) == 6 and names["forward"].__code__.co_firstlineno == 8


def test_a_kernel_that_uses_opwire_keeps_it():
    source = b"import opwire as ow\ndef forward(x): return ow.neg(x)\now.connect()\n"
    assert without_the_calls(source, None, ["forward"]).endswith(b"ow.neg(x)\npass\n")


def test_a_name_that_the_calling_statement_sets_is_refused():
    source = b"kernel = abs\nfor kernel in (min, max):\n    validate(kernel)\n"
    with pytest.raises(ow.InvalidArgument, match="kernel is set inside the statement"):
        without_the_calls(source, 3, ["kernel"])


@pytest.mark.parametrize(
    "sweep",
    [
        "for BLOCK in (1, 2): ow.validate(forward)",
        "for n in (1, 2): TILE['n'] = n; ow.validate(forward)",
        "def main():\n global BLOCK\n BLOCK = 2; ow.validate(forward)\nmain()",
    ],
)
def test_a_sweep_over_a_global_is_refused(sweep):
    source = "import opwire as ow\nBLOCK, TILE = 1, {}\ndef forward(): return BLOCK, TILE\n" + sweep
    with pytest.raises(ow.InvalidArgument, match="would judge the old value"):
        without_the_calls(source.encode(), source.count("\n") + 1, ["forward"])


def test_a_constant_that_was_changed_after_the_import_is_refused(project, monkeypatch):
    write("drifting.py", "BLOCK = 8\ncalls = 0\ndef forward():\n global calls\n calls += 1")
    monkeypatch.syspath_prepend(project)
    import drifting

    drifting.forward()
    assert shipped(drifting.forward).candidate == "drifting.py:forward"
    drifting.BLOCK = 16
    with pytest.raises(ow.InvalidArgument, match=r"BLOCK is changed after drifting\.py"):
        shipped(drifting.forward)


def test_earlier_calls_through_a_helper_stay_behind():
    source = b"from checks import check\ndef forward(): pass\ncheck(forward)\ncheck(forward)\n"
    assert b"check" not in without_the_calls(source, 4, ["forward"], ["checks"])


def test_dots_in_a_path_do_not_make_a_package(project):
    write("v1.2/__init__.py", "")
    write("v1.2/kernel.new.py", "def forward(x): return -x")
    candidate = "v1.2/kernel.new.py:forward"
    assert ow.validate("neg", candidate=candidate, dtypes=["int8"], level="quick", seed=1).ok
    assert shipped(candidate).candidate == candidate
