"""Small specifications, and a seeded `validate`."""

import torch
import torch.nn.functional as F

import opwire as ow

DTYPES = ["float32", "float16", "bfloat16"]


def judge(specification, candidate, inputs=None, **options):
    options = {"seed": 1, "place": "cpu"} | options
    return ow.validate(specification, candidate=candidate, inputs=inputs, **options)


def passes(*arguments, **options):
    report = judge(*arguments, **options)
    assert report.ok, str(report)
    return report


def faults(*arguments, **options):
    """Each failure's stage and kind."""
    report = judge(*arguments, **options)
    assert report.failures and not report.ok, str(report)
    return {(failure.stage, failure.kind) for failure in report.failures}


def add_rms_norm(x, residual, weight):
    h = x + residual
    return F.rms_norm(h, weight.shape, weight, 1e-6), h


def fused_add_rms_norm(x, residual, weight, counted=None):
    """Its mean takes the first `counted` elements of a row."""
    h = x.float() + residual.float()
    scale = torch.rsqrt(h[:, :counted].square().mean(-1, keepdim=True) + 1e-6)
    return (h * scale * weight.float()).to(x.dtype), h.to(x.dtype)


def make_rows(dtype, T=4, H=48):
    return tuple(torch.randn(shape, dtype=dtype) for shape in [(T, H), (T, H), (H,)])


def with_gradient_times(factor, function):
    """`function` in float32, whose gradients are `factor` times the right ones."""

    def candidate(*tensors):
        wide = [x.float() for x in tensors]
        scaled = [x.detach() + factor * (x - x.detach()) for x in wide]
        return function(*scaled).to(tensors[0].dtype)

    return candidate
