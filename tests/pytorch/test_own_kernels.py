"""A specification passes as its own candidate, and so do PyTorch's fused and compiled kernels."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.pytorch.helpers import DTYPES, add_rms_norm, judge, make_rows, passes
from tests.support import FULL

LEVEL = "standard" if FULL else "quick"


def attention(q, k, v):
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    hidden = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
    return scores.masked_fill(hidden, -torch.inf).softmax(-1) @ v


def layer_norm(x, weight=1, bias=0):
    centred = x - x.mean(-1, keepdim=True)
    return centred * (centred.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * weight + bias


FUSED = {
    "attention": (
        attention,
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
        [(1, 2, 33, 16)] * 3,
    ),
    "layer_norm": (layer_norm, lambda x: F.layer_norm(x, (70,)), [(9, 70)]),
    "rms_norm": (
        lambda x, w: (
            (x.float() * (x.float().square().mean(-1, True) + 1e-6).rsqrt()).type_as(x) * w
        ),
        lambda x, w: F.rms_norm(x, w.shape, w, 1e-6),
        [(9, 70), (70,)],
    ),
    "cross_entropy": (
        lambda x: (x.logsumexp(-1) - x[:, 3]).mean(),
        lambda x: F.cross_entropy(x, torch.full((9,), 3)),
        [(9, 70)],
    ),
    "gelu": (lambda x: x * (1 + torch.erf(x / math.sqrt(2))) / 2, F.gelu, [(500,)]),
    "silu": (lambda x: x * x.sigmoid(), F.silu, [(500,)]),
    "log_softmax": (lambda x: x - x.logsumexp(-1, True), lambda x: x.log_softmax(-1), [(5, 99)]),
    "linear": (lambda x, w, b: x @ w.T + b, F.linear, [(7, 300), (11, 300), (11,)]),
}

OWN = {
    "conv and pool": (
        lambda x, w: F.max_pool2d(F.conv2d(x, w, padding=1).relu(), 2),
        [(2, 3, 8, 8), (4, 3, 3, 3)],
    ),
    "transposed conv": (lambda x, w: F.conv_transpose1d(x, w, stride=2), [(2, 3, 9), (3, 4, 3)]),
    "group norm": (lambda x, w: F.group_norm(x, 2, w), [(2, 4, 11), (4,)]),
    "resize": (lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"), [(1, 2, 5, 5)]),
    "scan": (lambda x: x.cumsum(-1) + x.sigmoid().cumprod(-1), [(3, 40)]),
    "sort": (lambda x: x.sort().values[:, :3], [(6, 12)]),
    "variance": (lambda x: torch.std_mean(x, -1), [(6, 50)]),
    "einsum": (lambda a, b: torch.einsum("bij,bkj->bik", a, b).tril(), [(2, 5, 9), (2, 5, 9)]),
    "a branch on a value": (lambda x: x.sin() if x.sum().item() > 0 else x.cos(), [(30,)]),
    "writes to a view": (lambda x: (y := x.clone(), y[:, ::2].mul_(3))[0], [(4, 6)]),
    "complex": (
        lambda x, a: torch.view_as_real(
            torch.view_as_complex(x.float()) * torch.polar(torch.ones(5), a.float())
        ).to(x.dtype),
        [(3, 5, 2), (5,)],
    ),
}


def maker(shapes):
    return lambda dtype: tuple(torch.randn(shape, dtype=dtype) for shape in shapes)


@pytest.mark.parametrize("name", FUSED)
def test_a_fused_kernel_passes_against_its_formula(name):
    formula, fused, shapes = FUSED[name]
    passes(formula, fused, maker(shapes), dtypes=DTYPES, level=LEVEL)


def test_the_cpus_layer_norm_really_adds_its_bias_gradient_in_half():
    def fused(x, weight, bias):
        return F.layer_norm(x, weight.shape, weight, bias)

    x, weight, bias = (each.bfloat16() for each in maker([(999, 8), (8,), (8,)])(torch.float32))
    fused(x, weight, bias.requires_grad_()).sum().backward()
    assert bias.grad[0] == 256
    report = judge(layer_norm, fused, (x, weight, bias), level="quick")
    assert {failure.gradient_of for failure in report.failures} == {"bias"}
    passes(layer_norm, fused, maker([(9, 70), (70,), (70,)]), dtypes=["float32"], level=LEVEL)


@pytest.mark.parametrize("name", [*OWN, *FUSED])
def test_a_specification_passes_as_its_own_candidate(name):
    *_, function, shapes = (OWN | FUSED)[name]
    report = passes(function, function, maker(shapes), dtypes=DTYPES, level=LEVEL)
    assert not report.notes


@pytest.mark.parametrize(
    "module",
    [
        lambda: nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(5), nn.Dropout().eval()),
        lambda: nn.TransformerEncoderLayer(8, 2, 16).eval(),
        lambda: nn.GRU(8, 4),
        lambda: nn.utils.parametrizations.weight_norm(nn.Linear(8, 4)),
    ],
)
def test_a_module_passes_as_its_own_candidate(module):
    module = module()
    passes(module, module, (torch.randn(3, 5, 8),), dtypes=DTYPES, level=LEVEL)


def test_an_op_with_no_rule_gets_a_note():
    def spectrum(x):
        return torch.fft.rfft(x).abs()

    report = passes(spectrum, spectrum, (torch.randn(2, 32),), level="quick")
    assert any("_fft_r2c" in note and "no rule" in note for note in report.notes)


@pytest.mark.sim
def test_a_compiled_kernel_passes():
    passes(add_rms_norm, torch.compile(add_rms_norm), make_rows, dtypes=["bfloat16"], level=LEVEL)


def test_a_compiled_specification_is_traced_as_it_was_written():
    compiled = torch.compile(add_rms_norm, backend="eager")
    passes(compiled, add_rms_norm, make_rows, dtypes=["float32"], level="quick")


def test_many_results_that_share_one_rounding_are_not_taken_for_truncation():
    def deep(x, weight):
        for _ in range(10):
            x = torch.sigmoid(torch.tanh(x * weight))
        return x

    inputs = (torch.randn(8, 64) / 512, torch.randn(64) / 512)
    passes(deep, deep, inputs, dtypes=["bfloat16"], level=LEVEL)


def test_a_compiled_candidate_is_compiled_for_every_dtype_and_size():
    def doubles_bfloat16(graph, inputs):
        is_wrong = any(getattr(x, "dtype", None) == torch.bfloat16 for x in inputs)
        return (lambda *given: [2 * y for y in graph(*given)]) if is_wrong else graph

    compiled = torch.compile(lambda x: x.sin(), backend=doubles_bfloat16, dynamic=False)
    inputs, dims = lambda dtype, n: (torch.randn(n, dtype=dtype),), {"n": range(2, 7)}
    report = judge(torch.sin, compiled, inputs, dims=dims, level="quick", grad=False)
    assert {failure.dtype for failure in report.failures} == {"bfloat16"}


def test_noise_that_overflows_leaves_a_verdict():
    def total(x):
        return x.logsumexp(-1)

    passes(total, total, maker([(7, 300)]), dtypes=["bfloat16"])
