"""Triton kernels on a CPU, imported with no setting of Triton's."""

import pytest
import torch

from tests.pytorch.helpers import DTYPES, judge, passes
from tests.support import require

require("triton")

import triton  # noqa: E402
import triton.language as tl  # noqa: E402
from triton.language.extra.libdevice import tanh  # noqa: E402

from opwire_judge.traced.interpreter import known_answers  # noqa: E402


@triton.jit
def elementwise(x, out, count, scale, FORMULA: tl.constexpr, READS_PAST: tl.constexpr = False):
    at = tl.arange(0, 64)
    values = tl.load(x + at, (at < count) | READS_PAST)
    tl.store(out + at, FORMULA(values, scale), at < count)


def launcher(formula, dtype=None, **constants):
    def candidate(x):
        out = torch.empty_like(x, dtype=dtype)
        elementwise[(1,)](x, out, x.numel(), 0.3, formula, **constants)
        return out

    return candidate


@triton.jit
def arithmetic(x, scale):
    return (x * x + x) * scale


@triton.jit
def from_libdevice(x, scale):
    wide = x.to(tl.float32)
    return tanh(wide) + tl.extra.cuda.libdevice.erf(wide) + tl.extra.libdevice.fast_sinf(wide)


@triton.jit
def methods(x, scale):
    wide = x.to(tl.float32)
    return wide.sigmoid() * wide.sum(0) + wide.cumsum(0)


@pytest.mark.parametrize(
    ("formula", "specification"),
    [
        (arithmetic, lambda x: (x * x + x) * 0.3),
        (from_libdevice, lambda x: x.tanh() + x.erf() + x.sin()),
        (methods, lambda x: x.sigmoid() * x.sum() + x.cumsum(0)),
    ],
)
def test_a_sound_kernel_passes_in_every_dtype(formula, specification):
    inputs = (torch.randn(50),)
    report = passes(specification, launcher(formula), inputs, dtypes=DTYPES, level="quick")
    assert report.subject.endswith("on the CPU, in Triton's interpreter")


def test_a_cast_to_float8_rounds_to_nearest_and_saturates():
    @triton.jit
    def enlarged(x, scale):
        return x * 256

    def specification(x):
        return (x * 256).clamp(-448, 448).to(torch.float8_e4m3fn)

    passes(
        specification, launcher(enlarged, torch.float8_e4m3fn), (torch.randn(64),), level="quick"
    )


@triton.autotune([triton.Config({"K": 16}), triton.Config({"K": 32})], [], reset_to_zero=["out"])
@triton.jit
def split_product(a, b, out, K: tl.constexpr):
    i, k = tl.arange(0, 16), tl.program_id(0) * K + tl.arange(0, K)
    left, right = (
        tl.load(a + i[:, None] * 32 + k[None, :]),
        tl.load(b + k[:, None] * 16 + i[None, :]),
    )
    tl.atomic_add(out + i[:, None] * 16 + i[None, :], tl.dot(left, right, input_precision="ieee"))


def test_products_atomics_and_autotune_work():
    def candidate(a, b):
        out = a.new_zeros(16, 16)
        split_product[lambda meta: (32 // meta["K"],)](a, b, out)
        return out

    def halves(a, b):
        return a[:, :16] @ b[:16] + a[:, 16:] @ b[16:]

    inputs = (torch.randn(16, 32), torch.randn(32, 16))
    passes(halves, candidate, inputs, dtypes=DTYPES, level="quick")


@triton.jit
def row_totals(x, out, width, negates):
    total = tl.zeros((16,), tl.float32)
    for start in range(0, width, 16):
        at = start + tl.arange(0, 16)
        total += tl.load(x + tl.program_id(0) * width + at, at < width, other=0.0)
    tl.store(out + tl.program_id(0), tl.where(negates, -tl.sum(total), tl.sum(total)))


def test_loops_and_flags_may_be_decided_at_run_time():
    def candidate(x):
        row_totals[(len(x),)](x, out := x.new_empty(len(x)), x.shape[1], True)
        return out

    passes(lambda x: -x.sum(1), candidate, (torch.randn(3, 40),), dtypes=DTYPES, level="quick")


@triton.jit
def by_descriptors(x, out, count):
    source = tl.make_tensor_descriptor(x, [count], [1], [64])
    tl.make_tensor_descriptor(out, [count], [1], [64]).store([0], source.load([0]) * 2)


@triton.jit
def by_block_pointers(x, out, count):
    values = tl.load(tl.make_block_ptr(x, [count], [1], [0], [64], [0]), boundary_check=[0])
    tl.store(tl.make_block_ptr(out, [count], [1], [0], [64], [0]), values * 2, boundary_check=[0])


@pytest.mark.parametrize("kernel", [by_descriptors, by_block_pointers], ids=lambda x: x.fn.__name__)
def test_blocks_of_memory_are_read_and_written(kernel):
    if kernel is by_block_pointers and tuple(map(int, triton.__version__.split(".")[:2])) >= (3, 9):
        pytest.skip("Triton 3.9 has no block pointers")

    def candidate(x):
        triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
        kernel[(1,)](x, out := torch.empty_like(x), len(x))
        return out

    passes(lambda x: x * 2, candidate, (torch.randn(48),), dtypes=DTYPES, level="quick")


def test_extrema_drop_a_nan_as_on_a_gpu():
    @triton.jit
    def bounded(x, scale):
        nan = (x - x) / (x - x)
        return tl.maximum(nan, x) + tl.minimum(x, nan) + tl.clamp(nan, 1.0, 2.0)

    passes(lambda x: x + x + 1, launcher(bounded), (torch.randn(50),), level="quick")


def test_a_read_past_the_end_fails_only_where_it_is_used():
    inputs, options = (torch.randn(50),), {"level": "quick"}
    passes(lambda x: (x * x + x) * 0.3, launcher(arithmetic, READS_PAST=True), inputs, **options)
    reads = launcher(methods, READS_PAST=True)
    report = judge(lambda x: x.sigmoid() * x.sum() + x.cumsum(0), reads, inputs, **options)
    assert {failure.kind for failure in report.failures} == {"nan"}


def test_a_write_past_the_end_fails_with_its_line():
    @triton.jit
    def unmasked(out):
        tl.store(out + tl.arange(0, 64), 1.0)

    def candidate(x):
        unmasked[(1,)](out := torch.empty_like(x))
        return out

    (failure,) = judge(torch.ones_like, candidate, (torch.randn(50),), level="quick").failures
    line = unmasked.fn.__code__.co_firstlineno + 2
    assert f"writes 14 elements outside its tensors (at test_triton.py:{line})" in failure.message


def test_what_the_interpreter_cannot_run_is_unsupported():
    @triton.jit
    def assembly(x, scale):
        return tl.inline_asm_elementwise("neg.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)

    report = judge(torch.neg, launcher(assembly), (torch.randn(8),), level="quick")
    assert not report.ok and not report.failures and "inline_asm" in str(report)


def test_an_interpreter_that_gives_wrong_answers_is_not_trusted(monkeypatch):
    @triton.jit
    def idle(x_pointer, out):
        pass

    monkeypatch.setattr(known_answers, "_samples", idle)
    report = judge(torch.neg, launcher(arithmetic), (torch.randn(8),), level="quick")
    assert not report.failures and "wrong answers to known questions" in str(report)


def test_triton_is_left_as_it_was_found():
    def state():
        owners = (tl, tl.core, tl.math, tl.tensor, tl.extra.libdevice, triton.JITFunction)
        return [dict(vars(owner)) for owner in owners], tanh

    before = state()
    judge(torch.neg, launcher(from_libdevice), (torch.randn(8),), level="quick")
    assert state() == before
