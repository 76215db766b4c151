"""With no GPU, a kernel fails for what an sm_90 card would refuse, and for nothing else."""

import inspect
import os
import subprocess
import sys

import pytest
import torch

from tests.pytorch.helpers import judge, passes
from tests.support import require

require("triton")

import triton  # noqa: E402
import triton.language as tl  # noqa: E402
from triton.compiler.errors import CompilationError  # noqa: E402
from triton.runtime.errors import OutOfResources, PTXASError  # noqa: E402

from opwire_judge.traced.interpreter.launches import interpreting  # noqa: E402
from opwire_judge.user_code import error_with_line  # noqa: E402

SCALE = 2


@triton.jit
def odd_range(x, n):
    tl.store(x + tl.arange(0, 48), 1.0)  # here


@triton.jit
def changes_type(x, n):
    total = 0
    for at in range(4):  # here
        total += tl.load(x + at)
    tl.store(x, total)


@triton.jit
def shallow_dot(x, n):
    square = tl.load(x + tl.arange(0, 4)[:, None] * 4 + tl.arange(0, 4)[None, :]).to(tl.float16)
    tl.store(x, tl.sum(tl.dot(square, square)))  # here


@triton.jit
def reads_a_global(x, n):
    tl.store(x, SCALE)  # here


@triton.jit
def widens(x, n):
    tl.store(x + n.to(tl.int64), 1.0)  # here


@triton.jit
def leaves_a_loop(x, n):
    for at in range(4):
        if tl.load(x + at) > 0:
            break  # here


@triton.jit
def calls_a_helper(x, n):
    odd_range(x, n)


@triton.jit
def misuses_the_library(x, n):
    tl.store(x, tl.sum(tl.load(x + tl.arange(0, 4)), axis=3))  # here


def marked_line(kernel):
    lines, first = inspect.getsourcelines(kernel.fn)
    return first + ["# here" in line for line in lines].index(True)


@pytest.mark.parametrize(
    ("kernel", "culprit", "reason"),
    [
        (odd_range, odd_range, "power of 2"),
        (changes_type, changes_type, "Loop-carried variable total"),
        (shallow_dot, shallow_dot, "K >= 16"),
        (reads_a_global, reads_a_global, "Cannot access global variable SCALE"),
        (leaves_a_loop, leaves_a_loop, "Break"),
        (calls_a_helper, odd_range, "power of 2"),
        (misuses_the_library, misuses_the_library, "axis"),
    ],
    ids=lambda x: getattr(x, "__name__", ""),
)
def test_a_compile_error_names_its_reason_and_its_line(kernel, culprit, reason):
    with interpreting() as interpreter, pytest.raises(CompilationError) as caught:
        kernel[(1,)](torch.zeros(64), 2)
    text = error_with_line(caught.value)
    assert f"{kernel.__name__} does not compile for sm_90" in text and reason in text
    assert text.endswith(f"(at test_triton_compiler.py:{marked_line(culprit)})")
    assert not interpreter.notes


def test_only_the_specialization_that_is_refused_fails():
    def candidate(x):
        widens[(1,)](torch.zeros(64), len(x))
        return -x

    report = judge(
        torch.neg, candidate, lambda N: (torch.randn(N),), dims={"N": [1, 2]}, level="quick"
    )
    (failure,) = report.failures
    assert [x.shape for x in failure.inputs.values()] == [(1,)]
    assert f"test_triton_compiler.py:{marked_line(widens)}" in failure.message
    passes(torch.neg, candidate, (torch.randn(2),), level="quick")


@triton.jit
def increments(x, WIDTH: tl.constexpr = 64):
    tl.static_assert(WIDTH <= 64)
    at = tl.arange(0, WIDTH)
    tl.store(x + at, tl.load(x + at) + 1)


@pytest.fixture
def compiled(monkeypatch):
    """The names of the kernels that are put to the compiler."""
    names, real = [], triton.JITFunction._do_compile

    def listed(kernel, *args, **keywords):
        names.append(kernel.__name__)
        return real(kernel, *args, **keywords)

    monkeypatch.setattr(triton.JITFunction, "_do_compile", listed)
    return names


def test_each_specialization_is_compiled_once(compiled):
    kernel, x = triton.jit(increments.fn), torch.zeros(64)
    with interpreting():
        for width in (64, 32, 64, 32):
            kernel[[1]](x, width)
        for _ in range(2):
            with pytest.raises(CompilationError):
                kernel[(1,)](x, 128)
    assert compiled.count("increments") == 3 and x.tolist() == [4] * 32 + [2] * 32


def test_cudas_limits_on_a_launch_hold():
    x = torch.zeros(64)
    with interpreting():
        for grid in [(1, 65_536), (1, 1, 65_536), (2**31,)]:
            with pytest.raises(ValueError, match="CUDA refuses the grid"):
                increments[grid](x)
        with pytest.raises(TypeError, match="float"):
            increments[(64 / 64,)](x)
        with pytest.raises((OutOfResources, PTXASError), match="threads"):
            increments[(1,)](x, num_warps=64)
        with pytest.raises(KeyError, match="num_wraps"):
            increments[(1,)](x, num_wraps=4)
        with pytest.raises(TypeError) as caught:
            increments[(1,)]([x])
        assert "(at test_triton_compiler.py:" in error_with_line(caught.value)
        increments[(0, 65_536)](x)
    assert not x.any()


def test_what_the_assembler_refuses_is_a_fault_and_prints_nothing(capsys):
    @triton.jit
    def assembly(x):
        y = tl.inline_asm_elementwise("nag.f32 $0, $1;", "=f,f", [tl.load(x)], tl.float32, True, 1)
        tl.store(x, y)

    with interpreting(), pytest.raises(PTXASError, match="nag"):
        assembly[(1,)](torch.zeros(1))
    assert not capsys.readouterr().out


@triton.jit
def product(a, out, depth, K: tl.constexpr):
    i, k = tl.arange(0, 64), tl.arange(0, K)
    total = tl.zeros((64, 64), tl.float32)
    for start in range(0, depth, K):
        left = tl.load(a + i[:, None] * depth + start + k[None, :])
        total += tl.dot(left, tl.load(a + i[None, :] * depth + start + k[:, None]))
    tl.store(out + i[:, None] * 64 + i[None, :], total)


def test_too_much_shared_memory_is_refused_and_autotune_skips_it(compiled):
    a, out = torch.ones(64, 256, dtype=torch.float16), torch.zeros(64, 64)
    configs = [triton.Config({"K": 128}, num_stages=stages) for stages in (8, 2, 3)]
    tuned = triton.autotune(configs, ["depth"])(triton.jit(product.fn))
    with interpreting():
        tuned[(1,)](a, out, 256)
        with pytest.raises(OutOfResources, match=r"shared memory.*232448"):
            tuned.fn[(1,)](a, out, 256, **configs[0].all_kwargs())
    assert tuned.best_config is configs[1] and compiled == ["product"] * 2
    assert out.eq(256).all() and not tuned.cache


def tuned_increments(*widths, **options):
    return triton.autotune([triton.Config({"WIDTH": x}) for x in widths], [], **options)(increments)


def test_autotune_skips_only_what_it_skips_on_a_card():
    x = torch.zeros(64)
    with interpreting():
        tuned_increments(128, 64, restore_value=["x"])[(1,)](x)
        for widths, reason in [((48, 64), "power of 2"), ((128, 256), "a check fails")]:
            with pytest.raises(CompilationError, match=reason):
                tuned_increments(*widths)[(1,)](x)
    assert x.eq(1).all()


def test_autotunes_trial_changes_what_is_not_restored():
    kernel, first, second = tuned_increments(64, 32), torch.zeros(64), torch.zeros(64)
    with interpreting():
        kernel[(1,)](first)
        kernel[(1,)](second)
    assert first.eq(2).all() and second.eq(1).all()


def test_a_compiled_kernel_tells_its_needs_and_can_be_launched():
    x = torch.zeros(64)
    with interpreting():
        kernel = increments.warmup(x, 64, grid=(1,))
        kernel._init_handles()
        assert not x.any() and 4 < kernel.n_regs < 64 and ".target sm_90" in kernel.asm["ptx"]
        kernel[(2, 1, 1)](x, 64)
    assert x.eq(2).all()


def no_assembler(monkeypatch, folder):
    def fails(*_):
        raise RuntimeError("Cannot find ptxas")

    monkeypatch.setenv("TRITON_CACHE_DIR", str(folder))
    monkeypatch.setattr(triton.backends.backends["nvidia"].compiler, "make_cubin", fails)


def no_cache(monkeypatch, folder):
    (folder / "file").touch()
    monkeypatch.setenv("TRITON_CACHE_DIR", str(folder / "file"))


def only_interpreting(monkeypatch, folder):
    monkeypatch.setenv("TRITON_INTERPRET", "1")


@pytest.mark.parametrize("breaks", [no_assembler, no_cache, only_interpreting])
def test_a_compiler_that_cannot_work_is_a_note(breaks, monkeypatch, tmp_path):
    breaks(monkeypatch, tmp_path)
    x = torch.zeros(64)
    with interpreting() as interpreter:
        triton.jit(increments.fn)[(1,)](x)
        with pytest.raises(ValueError, match="power of 2"):
            odd_range[(1,)](x, 2)
    (note,) = interpreter.notes
    assert x.eq(1).all() and "a card may refuse a kernel that passes" in note


PRELOADS = """
import os, sys, torch, triton
from opwire_judge.traced.interpreter import known_answers, launches

def state():
    return len(os.listdir("/proc/self/task")), torch.cuda.is_initialized(), os.listdir(sys.argv[1])

def modules():
    return {name for name in sys.modules if name.startswith("triton")}

before = state()
launches.preload()
assert state() == before and triton.runtime.cache.triton_key.cache_info().currsize
if os.fork():
    sys.exit(os.wait()[1] != 0)
os.environ["TRITON_CACHE_DIR"], loaded = sys.argv[2], modules()
with launches.interpreting() as interpreter:
    triton.jit(known_answers.total)[(1,)](x := torch.ones(64))
assert x[0] == 64 and not interpreter.notes and modules() == loaded, modules() - loaded
"""


def test_a_process_may_fork_and_move_its_cache_after_preloading(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    first.mkdir()
    environment = os.environ | {"TRITON_CACHE_DIR": str(first)}
    subprocess.run([sys.executable, "-c", PRELOADS, first, second], env=environment, check=True)
    assert list(second.rglob("total.cubin")) and not list(first.iterdir())
