"""PyTorch candidates on a server, end to end."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import opwire as ow
from tests.judging.helpers import HEADERS, comparable, judge, post, python, write
from tests.server.clients import assert_refused, get
from tests.servers import running
from tests.support import FULL

pytestmark = pytest.mark.torch
EXAMPLES = Path(__file__).parents[2] / "examples"
slow = pytest.mark.skipif(
    not FULL, reason="it builds for half a minute; OPWIRE_TEST_FULL=1 runs it"
)

TRITON = """
    import torch, triton, triton.language as tl
    from sizes import BLOCK

    @triton.jit
    def kernel(x, y, n, BLOCK: tl.constexpr):
        at = tl.arange(0, BLOCK)
        tl.store(y + at, tl.load(x + at, at < n) * 2, at < n)

    def forward(x):
        y = torch.zeros_like(x)
        kernel[(1,)](x, y, len(x), BLOCK)
        return y
"""


@pytest.mark.triton
def test_a_client_with_no_frameworks_judges_saves_and_replays(roomy, project):
    for name in ("torch", "triton"):
        write(f"../absent/{name}.py", f"raise SystemExit('the client imported {name}')")
    write("kernels/fused.py", TRITON)
    write("kernels/sizes.py", "BLOCK = 16")

    def opwire(*arguments):
        path = ":".join(
            [str(project.parent / "absent"), *map(str, Path(ow.__file__).parents[2].glob("*/"))]
        )
        named = ("--spec", "spec.py:double", "--candidate", "kernels/fused.py:forward")
        return python(roomy, "-m", "opwire", *arguments, *named, PYTHONPATH=path)

    options = ["--inputs", "spec.py:make", "--dtype", "bfloat16", "--level", "quick", "--seed", 1]
    run = opwire("validate", *options, "--dim", "N=9", "--time", "--json", "ok.json")
    assert run.returncode == 0 and "in Triton's interpreter" in run.stdout, run.stderr
    assert (
        "not timed: in Triton's" in run.stdout
        and not json.loads(Path("ok.json").read_text())["timings"]
    )
    run = opwire("validate", *options, "--dim", "N=9,17", "--failures", "failures")
    assert run.returncode == 1 and "x: bfloat16[17]" in run.stdout, run.stderr
    saved = next(Path("failures").iterdir())
    assert opwire("replay", saved).returncode == 1
    write("kernels/sizes.py", "BLOCK = 32")
    assert opwire("replay", saved).returncode == 0


def test_the_report_is_the_one_that_this_process_gives(roomy, project):
    import torch

    write(
        "same_report.py",
        """
        def forward(x, by, names): return x * by + (x > 2)
        def right(x, by, names): return x * by
        """,
    )
    example = (
        torch.linspace(-3, 3, 24).view(4, 6).T.requires_grad_(),
        2.5,
        {"a": [torch.int8, None]},
    )
    options = {
        "candidate": "same_report.py:forward",
        "inputs": example,
        "level": "quick",
        "seed": 4,
    }
    there, here = (
        ow.validate("same_report.py:right", place=x, **options) for x in (roomy.place, "cpu")
    )
    assert there.failures and comparable(there) == comparable(here)
    assert there.failures[0].inputs["x"].strides == (4, 24)


def test_examples_may_be_numpy_arrays(roomy, project):
    inputs = [(np.linspace(-1, 1, 9, dtype=np.float16)[::-2],)]
    report = judge(roomy, "def forward(x): return x + x", inputs=inputs, dtypes=None, grad=None)
    assert report.ok and report.cells[0].dtype == "float16" and report.cells[0].gradient.counts


def test_a_script_may_define_its_kernel_and_pass_the_functions(roomy, project):
    write(
        "check.py",
        """
        import torch
        import opwire as ow

        gpu = ow.connect()

        def mine(x):
            return x.clamp(min=0) * float(open("csrc/one.txt").read())

        for files in (["csrc"], []):
            print(ow.validate(torch.nn.functional.relu, candidate=mine, inputs=(torch.randn(9),),
                              place=gpu, files=files, grad=False, level="quick", seed=1))
        """,
    )
    write("csrc/one.txt", "1")
    run = python(roomy, "check.py")
    first, second = run.stdout.split("Validation of")[1:]
    assert "PASSED" in first and "FileNotFoundError" in second, run.stderr
    assert 'File "check.py", line 7, in mine' in second


def test_files_in_kernelbenchs_format_are_judged_and_timed(roomy, project):
    shutil.copy(EXAMPLES / "kernelbench" / "problem.py", ".")
    write("solution.py", "from problem import Model\nclass ModelNew(Model): pass")
    options = {"level": "quick", "seed": 1, "grad": False, "time": True}
    report = ow.validate("problem.py", candidate="solution.py", place=roomy.place, **options)
    assert report.ok and [each.stage for each in report.timings] == ["forward"], report


@slow
def test_load_inline_builds_once_for_two_requests(roomy, project):
    write("twice.h", "inline float twice(float x) { return 2 * x; }")
    source = """
        import os, pathlib
        from torch.utils.cpp_extension import load_inline
        CODE = pathlib.Path("twice.h").read_text()
        CODE += "at::Tensor f(at::Tensor x) { return x * twice(1); }"
        forward = load_inline("mine", CODE, functions=["f"]).f
    """
    built = []
    for _ in range(2):
        assert judge(roomy, source, files=["twice.h"]).ok
        built += [x.stat().st_mtime_ns for x in roomy.folder.glob("cache/builds/*/*/mine/*.so")]
    assert len(built) == 2 and built[0] == built[1]


@slow
def test_torch_compile_works(roomy, project):
    assert judge(roomy, "import torch\nforward = torch.compile(lambda x: x + x)", grad=True).ok


@pytest.mark.parametrize(
    ("source", "error", "words"),
    [
        (
            "print('hello')\nimport absent",
            ow.InvalidArgument,
            r"'absent' \(at kernel.py:2\)(.|\n)*hello",
        ),
        ("def forward(:", ow.InvalidArgument, "SyntaxError"),
        ("def forwards(x): ...", ow.InvalidArgument, "did you mean 'forwards'"),
        (
            "import os\nprint('bye')\nos._exit(0)",
            ow.WorkerCrashed,
            r"status 0 while it was loading(.|\n)*line 3(.|\n)*bye",
        ),
    ],
)
def test_a_file_that_cannot_be_loaded_is_an_error(roomy, project, source, error, words):
    with pytest.raises(error, match=words):
        judge(roomy, source)


def test_the_server_lists_what_it_can_judge(roomy):
    import torch

    info = get(roomy, "/v1/info", headers=HEADERS).json()
    assert info["judges"] == ["devices", "pytorch"] and not info["cannot_judge"]
    assert set(info["versions"]) == {"torch", "triton", "nvcc"}
    assert torch.__version__.startswith(info["versions"]["torch"])


def test_it_is_off_without_allow_kernels(project):
    with running() as server, ow.connect(server.url) as server.place:
        with pytest.raises(ow.Forbidden, match="--allow-kernels"):
            judge(server, "def forward(x): return x + x")
        function = {"files": {}, "candidate": "os:abort"}
        assert_refused(post(server, function=function), 403, "forbidden", "--allow-kernels")


def test_a_server_without_pytorch_says_so(monkeypatch):
    from opwire_server import Settings
    from opwire_server.validation import abilities

    monkeypatch.setattr(abilities.importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ow.DeviceUnavailable, match="extra `torch`"):
        abilities.Abilities(Settings(allow_kernels=True)).check("pytorch")


def test_each_file_gets_its_own_helper_of_a_name(roomy, project):
    def judged(place):
        options = {"inputs": "spec.py:make", "dtypes": "float32", "level": "quick", "seed": 1}
        return ow.validate("ref/twin.py:f", candidate="new/twin.py:f", place=place, **options)

    for folder, factor in (("ref", 2), ("new", 3)):
        write(f"{folder}/twin.py", "from twin_impl import core as f")
        write(f"{folder}/twin_impl.py", f"def core(x): return x * {factor}")
    assert judged(roomy.place).failures and judged("cpu").failures
    write("ref/twin.py", "def f(x):\n    from twin_impl import core\n    return core(x)")
    with pytest.raises(ow.InvalidArgument, match="each have a module 'twin_impl'"):
        judged(roomy.place)


@pytest.mark.parametrize("has_init", [True, False])
def test_a_file_in_a_package_may_use_relative_imports(roomy, project, has_init):
    write("lib/fused.py", "from .util import TWO\ndef forward(x): return x * TWO")
    write("lib/util.py", "TWO = 2")
    if has_init:
        write("lib/__init__.py", "from .fused import forward")
    assert judge(roomy, candidate="lib/fused.py:forward").ok


def test_a_module_is_judged_in_the_mode_that_it_is_in(roomy, project, monkeypatch):
    source = """
        import torch
        class Layer(torch.nn.Module):
            def forward(self, x): return x * (2 if self.training else 3)
        model = torch.nn.Sequential(Layer())
    """
    write("with_modes.py", source)
    monkeypatch.syspath_prepend(project)
    from with_modes import model

    assert judge(roomy, candidate=model).ok and judge(roomy, candidate=model.eval()).failures


@pytest.mark.parametrize(("line", "kind"), [("os.abort()", "crash"), ("1 / 0", "error")])
def test_a_model_that_cannot_be_built_at_one_size_fails_only_there(roomy, project, line, kind):
    common = """
        import os, torch
        N = 4
        def get_inputs(): return [torch.randn(N)]
        def get_init_inputs(): return [N]
        class {}(torch.nn.Module):
            def __init__(self, n):
                super().__init__()
                self.by = {}
            def forward(self, x): return x * self.by
    """
    write("problem.py", common.format("Model", 2))
    write("solution.py", common.format("ModelNew", f"{line} if n == 7 else 2 + (n == 5)"))
    options = {"dims": {"N": [5, 7, 9]}, "level": "quick", "seed": 1, "place": roomy.place}
    report = ow.validate("problem.py", candidate="solution.py", **options)
    assert {x.kind: len(x.inputs["x"]) for x in report.failures} == {"value": 5, kind: 7}
    assert report.counts["passed"]
