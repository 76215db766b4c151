"""Results of every form: containers, integers, float8, and writes to arguments."""

import pytest
import torch

from tests.pytorch.helpers import faults, judge, passes


def test_results_may_be_nested_and_of_mixed_dtypes():
    def specification(x, counts, scale):
        return {"y": [x * scale, (x > 0, counts + 1)], "total": x.float().sum()}

    inputs = (torch.randn(5, 7).half(), torch.arange(6), 0.5)
    passes(specification, specification, inputs)

    def wrong(x, counts, scale):
        return specification(x, counts + 1, scale)

    (failure,) = judge(specification, wrong, inputs, level="quick").failures
    assert failure.message.startswith("in result['y'][1][1], ")
    assert failure.attrs == {"scale": 0.5}


@pytest.mark.parametrize(
    ("candidate", "kind"),
    [
        (lambda x: (-x,), "missing"),
        (lambda x: None, "missing"),
        (lambda x: (-x, x.double()), "dtype"),
        (lambda x: (-x, x[None]), "shape"),
        (lambda x: (-x, x.tolist()), "error"),
    ],
)
def test_a_result_of_the_wrong_form_fails(candidate, kind):
    found = faults(lambda x: (-x, x + 0), candidate, (torch.randn(4),), level="quick")
    assert found == {("forward", kind)}


def test_an_argument_that_the_specification_writes_to_is_a_result():
    def double(x):
        x.mul_(2)

    x = torch.tensor([1.0, 2.0])
    passes(double, lambda x: x.add_(x), (x,), level="quick")
    (failure,) = judge(double, lambda x: x * 2, (x,), level="quick").failures
    assert "x as written" in failure.message
    assert x.tolist() == [1, 2]


def test_a_write_to_any_other_argument_needs_its_allowance():
    inputs, options = (torch.randn(8),), {"level": "quick", "grad": False}
    assert faults(torch.relu, torch.relu_, inputs, **options) == {("forward", "changed-input")}
    passes(torch.relu, torch.relu_, inputs, allow=["changed-input"], **options)


def route(logits):
    weights, experts = logits.softmax(-1).topk(2)
    return weights / weights.sum(-1, keepdim=True), experts


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_indices_may_differ_only_among_ties(dtype):
    def choosing(first):
        def kernel(logits):
            order = logits.flip(-1).float().argsort(dim=-1, descending=True, stable=True)
            experts = logits.shape[-1] - 1 - order[:, first : first + 2]
            return logits.gather(-1, experts).float().softmax(-1).to(logits.dtype), experts

        return kernel

    inputs = (torch.randn(16, 8),)
    passes(route, choosing(0), inputs, dtypes=[dtype])
    assert faults(route, choosing(1), inputs, dtypes=[dtype], level="quick")


def test_quantised_values_may_differ_only_at_a_rounding_boundary():
    def quantise(x, rounded=torch.round):
        scale = x.abs().amax(-1, keepdim=True).clamp(min=1e-5) / 127
        return rounded(x / scale).to(torch.int8), scale

    def by_reciprocal(x):
        most = x.abs().amax(-1, keepdim=True).clamp(min=1e-5)
        return (x * (127 / most)).round().to(torch.int8), most * (1 / 127)

    inputs = (torch.randn(8, 256),)
    passes(quantise, by_reciprocal, inputs)
    assert faults(quantise, lambda x: quantise(x, torch.trunc), inputs, level="quick")


def test_a_float8_result_must_saturate_as_its_specification_does():
    def specification(x):
        return (x * 16).clamp(-448, 448).to(torch.float8_e4m3fn)

    def overflowing(x):
        return torch.where(x.abs() > 29, torch.nan, x * 16).to(torch.float8_e4m3fn)

    inputs = (torch.randn(300),)
    passes(specification, specification, inputs, grad=False)
    assert ("forward", "nan") in faults(specification, overflowing, inputs, grad=False)


def test_repeated_indices_are_tried():
    class LosesRepeats(torch.autograd.Function):
        @staticmethod
        def forward(context, table, indices):
            context.shape, context.indices = table.shape, indices
            return table[indices]

        @staticmethod
        def backward(context, dy):
            return dy.new_zeros(context.shape).index_put_((context.indices,), dy), None

    inputs = (torch.randn(50, 4), torch.tensor([31, 7, 22, 40, 3]))
    assert ("gradient", "value") in faults(lambda table, at: table[at], LosesRepeats, inputs)
