"""Specifications whose shapes depend on their values."""

import torch

from tests.pytorch.helpers import faults, judge, passes


def experts(x, logits, weights, count=4):
    shares, chosen = logits.softmax(-1).topk(2)
    out = torch.zeros_like(x)
    for expert in range(count):
        rows, slots = torch.where(chosen == expert)
        out.index_add_(0, rows, (x[rows] @ weights[expert]) * shares[rows, slots, None])
    return out


def make(dtype):
    return [torch.randn(shape, dtype=dtype) for shape in [(64, 8), (64, 4), (4, 8, 8)]]


def without_the_last_expert(*tensors):
    return experts(*tensors, count=3)


def test_a_mask_may_decide_the_results_shape():
    passes(lambda x: x[x > 0], lambda x: x[x > 0], (torch.randn(4, 10),), level="quick")


def test_a_loop_over_experts_passes_as_its_own_candidate():
    passes(experts, experts, make, level="quick")


def test_a_difference_fails_where_the_selection_is_clear():
    assert faults(experts, without_the_last_expert, make, level="quick", dtypes=["float32"])


def test_a_difference_is_neither_a_failure_nor_a_pass_where_rounding_selects():
    def kept(x, y):
        return x[x + y > 1]

    def kept_in_float32(x, y):
        return x[x.float() + y.float() > 1]

    x, y = torch.tensor([[1, 2, 0], [2**-10, 0, 0]], dtype=torch.bfloat16)
    report = judge(kept, kept_in_float32, (x, y), level="quick", fixed=["x", "y"])
    assert not report.ok and not report.failures
    assert "rounding decides" in report.inconclusive and "test_selections.py" in report.inconclusive
