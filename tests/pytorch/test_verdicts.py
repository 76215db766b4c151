"""Sound kernels pass and wrong ones fail, with no tolerance given."""

import pytest
import torch
import torch.nn.functional as F

from tests.pytorch.helpers import (
    DTYPES,
    add_rms_norm,
    faults,
    fused_add_rms_norm,
    judge,
    make_rows,
    passes,
    with_gradient_times,
)


def test_a_fused_kernel_with_two_results_passes_in_the_three_usual_dtypes():
    report = passes(add_rms_norm, fused_add_rms_norm, make_rows)
    assert sorted(cell.dtype for cell in report.cells) == sorted(DTYPES)
    assert all(cell.gradient.counts["passed"] > 10 for cell in report.cells)
    assert report.counts["not run"] == 0


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_dropped_tail_fails(dtype):
    def candidate(x, residual, weight):
        return fused_add_rms_norm(x, residual, weight, counted=32)

    assert "forward" in dict(faults(add_rms_norm, candidate, make_rows, dtypes=[dtype]))


@pytest.mark.parametrize("factor", [0.99, 1.01])
def test_a_bfloat16_gradient_that_is_one_percent_off_fails(factor):
    def swiglu(a, b):
        return F.silu(a) * b

    inputs = tuple(torch.randn(32, 128, dtype=torch.bfloat16) for _ in range(2))
    found = faults(swiglu, with_gradient_times(factor, swiglu), inputs, level="quick")
    assert found == {("gradient", "systematic")}
    passes(swiglu, with_gradient_times(1, swiglu), inputs, level="quick")


def test_truncation_to_bfloat16_fails():
    def truncating(x):
        return (x.float().sin().view(torch.int32) & -65536).view(torch.float32).bfloat16()

    assert ("forward", "truncated") in faults(
        torch.sin, truncating, (torch.randn(4096).bfloat16(),)
    )


def test_a_softmax_with_no_shift_fails():
    def unshifted(x):
        return x.exp() / x.exp().sum(-1, keepdim=True)

    assert ("forward", "nan") in faults(lambda x: x.softmax(-1), unshifted, (torch.randn(4, 40),))


def capped_loss(logits, labels):
    return F.cross_entropy(30 * torch.tanh(logits / 30), labels)


@pytest.mark.parametrize("masks_after_the_cap", [True, False])
def test_a_cap_that_revives_padding_lanes_fails_and_its_twin_passes(masks_after_the_cap):
    def kernel(logits, labels):
        padded = F.pad(logits, (0, 1), value=-torch.inf)
        capped = 30 * torch.tanh(padded / 30)
        capped = capped.masked_fill(padded.isinf(), -torch.inf) if masks_after_the_cap else capped
        return (capped.logsumexp(-1) - capped.gather(1, labels[:, None])[:, 0]).mean()

    right = capped_loss(torch.full((1, 3), -400.0), torch.tensor([0]))
    assert right.item() == pytest.approx(1.0986123)
    inputs = (torch.randn(5, 3), torch.tensor([0, 1, 2, 1, 0]))
    assert judge(capped_loss, kernel, inputs).ok == masks_after_the_cap


def test_a_mean_that_counts_ignored_rows_fails():
    def kernel(logits, labels):
        return F.cross_entropy(logits, labels, reduction="none").mean()

    inputs = (torch.randn(4, 7), torch.tensor([1, -100, 6, 2]))
    assert ("forward", "value") in faults(F.cross_entropy, kernel, inputs, level="quick")


def test_a_copy_that_is_cached_by_address_fails():
    packed = {}

    def kernel(x, weight):
        _, copy = packed.setdefault(weight.data_ptr(), (weight, weight.clone()))
        return x @ copy

    report = judge(torch.matmul, kernel, (torch.randn(3, 8), torch.randn(8, 5)), grad=False)
    assert "same buffers" in report.failures[0].case


def test_an_element_that_is_never_written_fails():
    def kernel(x):
        out = torch.empty_like(x)
        out[:-1] = x[:-1].relu()
        return out

    assert faults(torch.relu, kernel, (torch.randn(100),), grad=False)


def test_an_ignored_parameter_that_starts_at_zero_fails():
    inputs = (torch.randn(4, 16), torch.zeros(16))
    assert faults(lambda x, bias: x + bias, lambda x, bias: x + 0, inputs, level="quick")


def test_strides_are_kept_and_others_are_tried_on_request():
    def assumes_dense(x):
        return x.as_strided(x.shape, (x.shape[1], 1)).neg()

    x = torch.randn(6, 5)
    passes(torch.neg, assumes_dense, (x,), grad=False)
    assert faults(torch.neg, assumes_dense, (x.T,), grad=False)
    assert faults(torch.neg, assumes_dense, (x,), grad=False, layouts=True)
    passes(add_rms_norm, fused_add_rms_norm, make_rows, dtypes=["float32"], layouts=True)


def test_an_upstream_gradient_gets_other_strides_too():
    class AssumesDense(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x * 2)
        backward = staticmethod(lambda context, dy: dy.as_strided(dy.shape, (dy.shape[1], 1)) * 2)

    found = faults(lambda x: x * 2, AssumesDense, (torch.randn(6, 5),), layouts=True)
    assert {stage for stage, _ in found} == {"gradient"}


def as_tf32(x):
    return (x.view(torch.int32) & -8192).view(torch.float32)


def test_tf32_needs_its_allowance_which_does_not_excuse_bfloat16():
    inputs, options = (torch.randn(16, 64), torch.randn(64, 16)), {"grad": False}
    assert faults(torch.mm, lambda a, b: as_tf32(a) @ as_tf32(b), inputs, **options)
    options["allow"] = ["tf32"]
    passes(torch.mm, lambda a, b: as_tf32(a) @ as_tf32(b), inputs, **options)
    assert faults(torch.mm, lambda a, b: (a.bfloat16() @ b.bfloat16()).float(), inputs, **options)


def test_a_fast_intrinsic_needs_its_allowance():
    def fast_sine(x):
        return (x.double().sin() * 2**21).round().div(2**21).float()

    inputs = (torch.rand(500) * 6 - 3,)
    assert faults(torch.sin, fast_sine, inputs, grad=False)
    passes(torch.sin, fast_sine, inputs, grad=False, allow=["fast-math"])


@pytest.mark.parametrize("name", ["exp", "sigmoid"])
def test_exponentials_as_triton_compiles_them_need_no_allowance(name):
    def exp(x):
        y = torch.exp2(x * 1.4426950408889634)
        return torch.where(y < 2.0**-126, 0, y)

    kernel = exp if name == "exp" else lambda x: 1 / (1 + exp(-x))
    passes(getattr(torch, name), kernel, (torch.linspace(-87, 87, 2000),), grad=False)


def test_zeros_that_would_pass_every_case_are_no_pass():
    report = judge(lambda x: x * 0, torch.zeros_like, (torch.randn(8),), grad=False)
    assert not report.ok and not report.failures
    assert "zeros would have passed" in str(report)


def test_each_named_dtype_needs_a_pass_of_more_than_one_element():
    def no_halves(x):
        if x.dtype != torch.float32:
            raise NotImplementedError("float32 only")
        return -x

    report = judge(torch.neg, no_halves, (torch.randn(8),), dtypes=["float32", "bfloat16"])
    assert not report.ok and "passed in bfloat16" in str(report)
    assert not judge(torch.neg, torch.neg, (torch.randn(1),), level="quick").ok


def test_a_forward_only_kernel_passes_unless_gradients_are_demanded():
    inputs, options = (torch.randn(9),), {"level": "quick"}
    report = passes(torch.exp, lambda x: x.detach().exp(), inputs, **options)
    assert "only the forward pass was judged" in str(report)
    found = faults(torch.exp, lambda x: x.detach().exp(), inputs, grad=True, **options)
    assert found == {("gradient", "missing")}
    report = passes(torch.exp, with_gradient_times(2, torch.exp), inputs, grad=False, **options)
    assert not report.cells[0].gradient.counts


def test_a_candidates_exception_fails_with_its_own_line():
    def kernel(x):
        raise RuntimeError("no such tile")

    (failure,) = judge(torch.neg, kernel, (torch.randn(3),), level="quick").failures
    line = kernel.__code__.co_firstlineno + 1
    assert failure.message == f"RuntimeError: no such tile (at test_verdicts.py:{line})"


def test_a_seed_decides_everything_and_the_callers_state_is_left_alone():
    def candidate(x, residual, weight):
        return fused_add_rms_norm(x, residual, weight, counted=47)

    before = torch.get_rng_state()
    options = {"dtypes": ["float32"], "level": "quick", "grad": False}
    first, second = (judge(add_rms_norm, candidate, make_rows, **options) for _ in range(2))
    assert list(map(str, first.failures)) == list(map(str, second.failures)) != []
    assert torch.equal(before, torch.get_rng_state())


def test_a_dtype_that_the_inputs_ignore_has_not_passed():
    inputs = lambda dtype: (torch.randn(4),)  # noqa: E731
    report = judge(torch.neg, torch.neg, inputs, dtypes=["bfloat16"], level="quick")
    assert not report.ok and report.inconclusive.endswith("passed in bfloat16")


def test_a_finite_mask_fails():
    def padded(x):
        return F.pad(x, (0, 28), value=-1e4).softmax(-1)[:, :100]

    assert faults(lambda x: x.softmax(-1), padded, (torch.randn(3, 100),), grad=False)


def test_elu_may_come_from_a_plain_exponential():
    passes(F.elu, lambda x: torch.where(x > 0, x, x.clamp(max=0).exp() - 1), (torch.randn(4, 100),))


def test_a_failure_names_a_rounded_number_that_left_its_tensor():
    def centred(x):
        return x - x.mean().item()

    report = judge(centred, torch.neg, (torch.randn(30),), level="quick")
    assert any("keep it in a tensor" in note for note in report.notes)


def test_scores_that_all_lie_far_below_zero_are_tried():
    def weights(q, k):
        return (q @ k.T).softmax(-1)

    def from_zero(q, k):
        scores = q @ k.T
        found = (scores - scores.amax(-1, keepdim=True).clamp(min=0)).exp()
        return found / found.sum(-1, keepdim=True)

    inputs = (torch.randn(2, 16), torch.randn(64, 16))
    assert faults(weights, from_zero, inputs, grad=False) == {("forward", "nan")}


def test_a_result_that_underflows_as_a_whole_is_not_too_small():
    report = judge(torch.exp, torch.exp, (torch.randn(4, 64) - 500,), level="quick")
    assert not report.failures


def test_errors_that_saturate_are_not_taken_for_systematic():
    def wave(x, y):
        return (x * y.exp()).sin()

    def by_powers_of_two(x, y):
        return (x * (y * 1.4426950408889634).exp2()).sin()

    inputs = (torch.randn(5, 50), 16 + torch.rand(5, 1))
    report = judge(wave, by_powers_of_two, inputs, fixed=["x", "y"], grad=False, level="quick")
    assert report.counts["passed"] and not report.failures


def test_a_resize_may_round_its_positions_otherwise():
    def resized(x):
        return F.interpolate(x, 530, mode="linear")

    def by_a_matrix(x):
        at = ((torch.arange(530) + 0.5) / 530 * 370 - 0.5).clamp(0, 369)
        return x @ (1 - (at - torch.arange(370)[:, None]).abs()).clamp(min=0)

    passes(resized, by_a_matrix, (torch.randn(1, 2, 370),), level="quick")
