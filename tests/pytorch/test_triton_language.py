"""An interpreted kernel means what a compiled one means. Each of these is compiled too."""

import pytest
import torch

from tests.pytorch.helpers import judge, passes
from tests.support import require

require("triton")

import triton  # noqa: E402
import triton.language as tl  # noqa: E402
from triton.language import exp2  # noqa: E402
from triton.language.extra import libdevice  # noqa: E402
from triton.tools.tensor_descriptor import TensorDescriptor  # noqa: E402

from opwire_judge.traced.interpreter.faults import KernelFault  # noqa: E402
from opwire_judge.traced.interpreter.launches import interpreting  # noqa: E402
from opwire_judge.user_code import error_with_line  # noqa: E402

THREE = tl.constexpr(3)
X = torch.tensor([-2.5, 3.0, 0.5, -1.0, 2.0, -4.0, 1.5, 0.25])
AT = torch.arange(8)


@triton.jit
def applies(x, out, n, FORMULA: tl.constexpr):
    at = tl.arange(0, 8)
    tl.store(out + at, FORMULA(tl.load(x + at), at, n))


def result(formula, n=2, **options):
    with interpreting() as interpreter:
        applies[(1,)](X, out := torch.empty(8, dtype=torch.float64), n, formula, **options)
    assert not interpreter.notes
    return out


@triton.jit
def logic(x, at, n):
    return tl.where(x > 0 and at < 4, 1, 0) + tl.where(x > 0 or not at < 4, 2, 0)


@triton.jit
def extrema(x, at, n):
    return min(max(x, 0.0), n) + max(1, 2)


@triton.jit
def counters(x, at, n):
    for i in range(-3, n, 4):
        x += (i // 2).to(tl.float32)  # It rounds towards zero.
    for i in tl.range(n, 0, -1, num_stages=2):
        x += i.to(tl.float32)
    return x


@triton.jit
def names(x, at, n):
    low, high = 0.0, 1
    WIDTH: tl.constexpr = x.shape[0]
    return THREE * x + x.shape[0] * exp2(low.to(tl.float32)) + high.to(tl.float32) * WIDTH.value


@triton.jit
def scalar_mask(x, at, n):
    return tl.where((at < 4) & (tl.max(x) > 0.0), x, 0.0)


@triton.jit
def saturates(x, at, n):
    return (x * 1e9).to(tl.int32)


@triton.jit
def fuses(x, at, n):
    near = x * 0 + 1.000244140625
    return tl.fma(near, near, -(near * near))


@triton.jit
def integers(x, at, n):
    high = tl.umulhi(-at, at * 0 + 4)
    return high + (~at.to(tl.uint32) >> 31) + tl.histogram(at + 1, 8) * 100


@triton.jit
def affine(a, b, c, d):
    return a * c, b * c + d


@triton.jit
def recurrence(x, at, n):
    return tl.associative_scan((x * 0 + 2, x), 0, affine, reverse=True)[1]


@triton.jit
def larger(a, b):
    if a > b:
        return a
    return b


@triton.jit
def branching_reduction(x, at, n):
    return x + tl.reduce(x, 0, larger)


@triton.jit
def sorts(x, at, n):
    return tl.sort(x) + tl.flip(x, 0) * 100


@triton.jit
def rounded_by_name(x, at, n):
    bits = libdevice.float_as_int(libdevice.mul_rn(x, x))
    return libdevice.add_rn(libdevice.int_as_float(bits), libdevice.ldexp(x, at))


@triton.jit
def not_debugged(x, at, n):
    assert n < 0, "n is negative"
    return x


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (logic, ((X > 0) & (AT < 4)) + 2 * ((X > 0) | (AT >= 4))),
        (extrema, X.clamp(0, 2) + 2),
        (counters, X - 1 + 3),
        (names, 3 * X + 16),
        (scalar_mask, X * (AT < 4)),
        (saturates, (X * 1e9).double().clamp(-(2**31), 2**31 - 1)),
        (fuses, X * 0 + 2**-24),
        (integers, (AT > 0) * 103 + 1),
        (recurrence, (2.0 ** (AT - AT[:, None])).triu() @ X),
        (branching_reduction, X + 3),
        (sorts, X.sort().values + X.flip(0) * 100),
        (rounded_by_name, X * X + X * 2**AT),
        (not_debugged, X),
    ],
    ids=lambda x: getattr(x, "__name__", ""),
)
def test_a_formula_has_its_compiled_meaning(formula, expected):
    assert result(formula).tolist() == expected.tolist()


def test_arguments_have_their_compiled_types():
    offset = tl.constexpr(5)

    @triton.jit
    def typed(out, one, wide: tl.int64, pair, absent, FUNCTION: tl.constexpr = THREE):
        tl.store(out + tl.arange(0, one), wide * wide + offset)
        if absent is None:
            tl.store(pair[0] + 1, pair[1] * FUNCTION)

    out = torch.zeros(2, dtype=torch.int64)
    with interpreting():
        typed[lambda named: (len(named["out"]) - named["one"],)](out, 1, 2**20, (out, 7), None)
    assert out.tolist() == [2**40 + 5, 21]


def test_a_descriptor_may_come_from_the_host():
    @triton.jit
    def doubles(source, target):
        target.store([0, 0], source.load([0, 0]) * 2)

    x, out = torch.randn(5, 16).bfloat16(), torch.zeros(5, 16).bfloat16()
    with interpreting():
        doubles[(1,)](*(TensorDescriptor.from_tensor(each, [8, 16]) for each in (x, out)))
    assert torch.equal(out, x * 2)


@triton.jit
def square_product(a, b, out):
    at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    tl.store(out + at, tl.dot(tl.load(a + at), tl.load(b + at)))


def test_a_float32_dot_needs_the_allowance_for_tf32():
    def candidate(a, b):
        square_product[(1,)](a, b, out := torch.empty_like(a))
        return out

    inputs = torch.randn(32, 32), torch.randn(32, 32)
    assert judge(torch.matmul, candidate, inputs, level="quick").failures
    passes(torch.matmul, candidate, inputs, allow=["tf32"])
    with interpreting() as interpreter:
        candidate(*inputs)
    assert ['input_precision="ieee"' in note for note in interpreter.notes] == [True]


@triton.jit
def overflows(x, at, n):
    return at * 2**30


@triton.jit
def assumes(x, at, n):
    tl.assume(n < 0)
    return x


@triton.jit
def never_ends(x, at, n):
    for _ in range(0, 4, n - 2):
        x += 1
    return x


@pytest.mark.parametrize(
    ("formula", "debug", "reason"),
    [
        (not_debugged, True, "n is negative"),
        (overflows, True, "int32 overflow"),
        (assumes, False, "tl.assume"),
        (never_ends, False, "has the step 0"),
    ],
    ids=lambda x: getattr(x, "__name__", ""),
)
def test_a_fault_at_run_time_is_the_kernels(formula, debug, reason):
    with pytest.raises(KernelFault, match=reason) as caught:
        result(formula, debug=debug)
    line = formula.fn.__code__.co_firstlineno + 2
    assert error_with_line(caught.value).endswith(f"(at test_triton_language.py:{line})")


def test_a_stray_exchange_is_refused():
    @triton.jit
    def locks(x):
        tl.atomic_cas(x + 4, 0, 1)

    with interpreting(), pytest.raises(KernelFault, match="outside its tensors"):
        locks[(1,)](torch.zeros(4, dtype=torch.int32))


def test_a_lock_works_and_a_wait_for_a_later_program_is_unsupported():
    @triton.jit
    def waits(count, due):
        while tl.atomic_cas(count + 1, 0, 1) == 1:
            pass
        tl.atomic_add(count, 1)
        tl.atomic_xchg(count + 1, 0)
        while tl.load(count, volatile=True) < due:
            pass

    with interpreting():
        waits[(3,)](count := torch.zeros(2, dtype=torch.int32), 0)
        assert count.tolist() == [3, 0]
        with pytest.raises(NotImplementedError, match="waits for another"):
            waits[(2,)](count.zero_(), 2)


def test_any_error_of_the_interpreters_own_is_unsupported(monkeypatch):
    @triton.jit
    def cosine(x, at, n):
        return tl.cos(x)

    def candidate(x):
        applies[(1,)](x, out := torch.empty_like(x), 2, cosine)
        return out

    monkeypatch.setattr(triton.runtime.interpreter.InterpreterBuilder, "create_cos", divmod)
    report = judge(torch.cos, candidate, (X,), level="quick")
    line = cosine.fn.__code__.co_firstlineno + 2
    assert not report.ok and not report.failures
    assert "interpreter cannot run this" in str(report) and f"language.py:{line}" in str(report)


def test_a_kernels_module_gains_no_names():
    before = dict(globals())
    assert result(extrema)[0] == 2 and globals() == before
