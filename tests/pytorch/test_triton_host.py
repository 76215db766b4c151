"""Host code that insists on a GPU works on the CPU, or is unsupported. A fault stays a fault."""

import subprocess
import sys
import textwrap

import pytest
import torch

from tests.pytorch.helpers import judge, passes
from tests.support import FULL, require

require("triton")

import triton  # noqa: E402
import triton.language as tl  # noqa: E402

from opwire_judge.loading import load_named  # noqa: E402
from opwire_judge.traced.interpreter.launches import interpreting  # noqa: E402
from opwire_judge.traced.needs_gpu import for_want_of_a_gpu  # noqa: E402
from opwire_judge.user_code import call_user  # noqa: E402

slow = pytest.mark.skipif(not FULL, reason="it takes seconds; set OPWIRE_TEST_FULL=1")
no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="these calls succeed with a GPU")


@triton.jit
def scales(x, out, count, factor):
    for start in range(tl.program_id(0) * 16, count, tl.num_programs(0) * 16):
        at = start + tl.arange(0, 16)
        tl.store(out + at, tl.load(x + at, at < count) * factor, at < count)


def scaled(x, factor):
    if not (x.is_cuda and torch.cuda.is_available()) or x.is_cpu or x.device.type == "cpu":
        return x * 2
    if x.device.type != "cuda" or x.device.type not in ("cuda", "xpu"):
        raise ValueError("expected a CUDA tensor")
    driver = triton.runtime.driver.active
    assert x.device == driver.get_active_torch_device()
    assert driver.get_current_target().backend == "cuda"
    assert torch.cuda.get_device_capability() >= (8, 0)
    processors = torch.cuda.get_device_properties(x.device).multi_processor_count
    assert processors == driver.utils.get_device_properties(x.device.index)["multiprocessor_count"]
    out = torch.empty(x.shape, dtype=x.dtype, device="cuda")
    with torch.cuda.device(x.device.index):
        scales[(processors // 66,)](x.cuda().to("cuda:0").contiguous(), out, x.numel(), factor)
    torch.cuda.synchronize()
    return out.to(device=torch.device("cuda"))


class Doubled(torch.autograd.Function):
    forward = staticmethod(lambda context, x: scaled(x, 2.0))
    backward = staticmethod(lambda context, upstream: scaled(upstream, 2.0))


def test_a_usual_wrapper_gets_a_verdict_on_its_kernel_and_not_on_its_fallback():
    inputs, options = (torch.randn(50),), {"level": "quick"}
    report = passes(lambda x: x * 2, Doubled, inputs, grad=True, **options)
    assert report.subject.endswith("on the CPU, in Triton's interpreter")
    (failure,) = judge(lambda x: x * 2, lambda x: scaled(x, 3.0), inputs, **options).failures
    assert failure.kind == "value"


def function_in_a_file(folder, body, head=""):
    text = f"import torch\n{head}\ndef candidate(x):\n{textwrap.indent(body, '    ')}\n"
    (path := folder / "host_code.py").write_text(text)
    return load_named(f"{path}:candidate")


def note_on(folder, body, head=""):
    candidate = function_in_a_file(folder, body, head)
    with interpreting():
        with pytest.raises(Exception) as caught:
            call_user(candidate, torch.zeros(4))
        return for_want_of_a_gpu(caught.value)


@pytest.mark.parametrize(
    "body",
    [
        "assert x.is_cuda",
        "assert (\n  x.dim() == 1\n  and x.is_cuda\n), 'a message'",
        "assert all(t.is_cuda and t.is_contiguous() for t in [x])",
        "if not x.is_cuda or x.dim() != 1:\n  raise ValueError('no')",
        "device = x.device\nif device.type != 'cuda':\n  raise TypeError",
        "if x.is_cuda:\n  pass\nelse:\n  raise RuntimeError",
        "kind = x.device.type\nassert kind == 'cuda'",
        "gpu = torch.device('cuda')\nassert x.device == gpu",
        *[
            pytest.param(body, marks=no_gpu)
            for body in [
                "assert torch.cuda.is_available()",
                "torch.empty(4, device='cuda')",
                "x.cuda()",
                "torch.cuda.nvtx.range_push('a')",
                "torch.cuda.get_device_properties(0)",
                "torch.cuda.current_stream()",
                "torch.cuda.Stream()",
                "torch.cuda.Event()",
                "torch.Generator('cuda')",
                "with torch.cuda.device(x.device): pass",
                "with torch.cuda.device(0): pass",
            ]
        ],
    ],
)
def test_what_fails_only_for_want_of_a_gpu_gets_advice(body, tmp_path):
    note = note_on(tmp_path, body)
    assert "(at host_code.py:" in note and "run it on a GPU" in note


@pytest.mark.parametrize("head", ["", "import triton"])
@pytest.mark.parametrize(
    "body",
    [
        "assert x.is_cuda and x.dim() == 2, 'x must be a CUDA tensor'",
        "assert all(t.is_cuda and t.dim() == 2 for t in [x])",
        "if not x.is_cuda or x.dim() != 2:\n  raise RuntimeError('x must be a CUDA tensor')",
        "device = 'cdua'\nassert device in ('cuda', 'cpu')",
        "assert x.dtype == torch.int8",
        "x.view(3, device='cuda')",
        "x.is_cuda or x.is_cpu; x[9]",
        "torch.cuda.no_such_function()",
    ],
)
def test_a_fault_beside_a_check_of_the_device_stays_a_fault(body, head, tmp_path):
    assert note_on(tmp_path, body, head) is None


def test_a_candidate_that_needs_a_gpu_is_unsupported(tmp_path):
    candidate = function_in_a_file(tmp_path, "assert x.is_cuda\nreturn -x")
    report = judge(torch.neg, candidate, (torch.randn(4),), level="quick")
    assert not report.ok and not report.failures
    assert "it needs a GPU: AssertionError (at host_code.py:4)" in str(report)


def test_other_code_sees_the_cpu_and_nothing_outlasts_the_interpreter(tmp_path):
    def state():
        active = triton.runtime.driver._active
        return type(torch), type(torch.cuda), dict(vars(torch.Tensor)), torch.empty, active

    asks = function_in_a_file(tmp_path, "return x.is_cuda, x.device.type == 'cpu', torch.empty")
    before, x = state(), torch.zeros(1)
    with interpreting():
        seen = call_user(asks, x)
        assert torch.nn.Linear(1, 1).cuda().weight.is_cuda and str(x.device) == "cpu"
    assert seen == (False, True, torch.empty) and state() == before and not x.is_cuda


COMPILES = """
import torch, triton
from opwire_judge.traced.interpreter.launches import interpreting

def function(x):
    return x.to(torch.float64) + torch.ones(4, device=x.device) + x.is_cuda + x.is_cpu

def check():
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
    assert compiled(torch.ones(4)).tolist() == [3] * 4
    torch._dynamo.reset()

with interpreting():
    check()
check()
"""


@slow
def test_torch_compile_is_not_disturbed_even_if_it_is_first_imported_meanwhile():
    subprocess.run([sys.executable, "-c", COMPILES], check=True)


@slow
def test_a_launch_under_torch_compile_is_interpreted():
    @torch.compile(backend="eager")
    def candidate(x):
        scales[(1,)](x, out := torch.empty_like(x), len(x), 2.0)
        return out + 1

    passes(lambda x: x * 2 + 1, candidate, (torch.randn(20),), level="quick", grad=False)
