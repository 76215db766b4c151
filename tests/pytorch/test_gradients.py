"""Which gradients are judged, and what a backward pass may start from."""

import torch
import torch.nn.functional as F

from tests.pytorch.helpers import faults, judge, passes, with_gradient_times


def test_an_input_with_no_gradient_may_come_first():
    def distance(teacher, student):
        return F.mse_loss(student, teacher.detach())

    inputs = (torch.randn(8), torch.randn(8))
    wrong = with_gradient_times(3, distance)
    assert faults(distance, wrong, inputs, level="quick") == {("gradient", "value")}


def test_a_kernel_that_breaks_only_in_training_fails():
    def candidate(x):
        return {}["typo"] if x.requires_grad else x * 2

    found = faults(lambda x: x * 2, candidate, (torch.randn(8),), level="quick")
    assert found == {("gradient", "error")}


def test_a_result_that_lacks_its_gradient_is_named():
    arguments = (lambda x: (x.sin(), x * 2), lambda x: (x.sin(), x.detach() * 2), (torch.randn(8),))
    assert "result[1] has no gradient" in str(passes(*arguments, level="quick"))
    assert not judge(*arguments, level="quick", grad=True).ok


class FromItsResult(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        scale = x.float().square().sum(-1, keepdim=True).add(1e-6).rsqrt()
        context.save_for_backward(y := (x * scale).to(x.dtype), scale)
        return y

    @staticmethod
    def backward(context, dy):
        y, scale = (each.float() for each in context.saved_tensors)
        return ((dy - y * (dy * y).sum(-1, keepdim=True)) * scale).to(dy.dtype)


def test_a_backward_pass_may_start_from_the_rounded_result():
    def unit_rows(x):
        wide = x.float()
        return (wide * wide.square().sum(-1, keepdim=True).add(1e-6).rsqrt()).to(x.dtype)

    inputs, options = (torch.randn(64, 64),), {"dtypes": ["bfloat16"], "level": "quick"}
    passes(unit_rows, FromItsResult, inputs, **options)
    assert faults(unit_rows, with_gradient_times(1.01, unit_rows), inputs, **options)


def test_a_row_whose_largest_gradient_is_not_judged_has_no_slope():
    def bounded(x):
        return (x / 2).tanh()

    inputs = (torch.randn(300, 32) * 256,)
    passes(bounded, with_gradient_times(1, bounded), inputs, dtypes=["bfloat16"], level="quick")


def test_copying_a_forward_only_result_into_an_input_is_still_forward_only():
    def step(x):
        x.copy_(x.detach() * 2)

    report = passes(lambda x: (x.mul_(2), None)[1], step, (torch.randn(8),), level="quick")
    assert "only the forward pass was judged" in str(report)
