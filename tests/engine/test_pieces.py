"""Attention in blocks and convolution in pieces: within the budgets, and in bounded memory."""

import itertools
import subprocess
import sys

import numpy as np
import pytest

import opwire as ow
from opwire_judge import catalogue
from opwire_kernels.backends.cuda.generate import packing, tiling
from opwire_kernels.compiler.pipeline import plan_op
from opwire_kernels.ops import attention, convolution
from tests.engine.conformance import assert_all_conform, made_case
from tests.support import DEVICES, FULL

on_every_device = pytest.mark.parametrize("device", DEVICES)
DTYPES = ["bfloat16", "float16", "float32", "float64"] if FULL else ["bfloat16", "float32"]


def small_cases(op, dtype, most):
    cases = catalogue.cases(op, dtype, "standard", 7)
    return [case for case in cases if case.inputs[0].size <= most]


@on_every_device
@pytest.mark.parametrize("dtype", DTYPES)
def test_attention_in_tiny_blocks(device, dtype, monkeypatch):
    monkeypatch.setattr(attention, "BLOCK_QUERIES", 4)
    monkeypatch.setattr(attention, "LEAST_SCORES", 1)
    # Each shape is compiled anew, so by default the later features run on the CPU alone.
    cases = small_cases("attention", dtype, 450 if device == "cpu" or FULL else 400)
    assert_all_conform(device, [x for x in cases if device == "cpu" or FULL or not x.features])


def hard_heads(random, queries, keys):
    def normal(rows, scale=1.0, depth=8):
        return random.standard_normal((2, rows, depth)) * scale

    q, k, v, g = normal(queries), normal(keys), normal(keys), normal(queries)
    yield "ordinary", q, k, v, g
    yield "exact scores", np.rint(q), np.rint(k), np.rint(v * 9), np.rint(g * 9)
    yield "even weights", q * 0, k, v + 4, g
    yield "peaked weights", q * 9, k * 9, v, g
    yield "huge values", q, k, v * 2.0**110, g * 2.0**-20
    yield "huge gradients", q, k, v, g * 2.0**105
    yield "tiny gradients", q, k * 2.0**8, v * 2.0**-60, g * 2.0**-68
    # All but the first key get a subnormal weight, and the first has a value of zero.
    faint, loud = np.zeros_like(k), v * 2.0**40
    faint[:, 1:, 0], loud[:, 0] = random.uniform(-290, -250, keys - 1), 0
    yield "subnormal weights", np.ones_like(q), faint, loud, g


@on_every_device
@pytest.mark.parametrize(
    ("queries", "keys", "causal"), [(600, 520, True), (300, 700, True), (270, 257, False)]
)
def test_bfloat16_weights_in_two_terms_stay_within_the_budgets(
    device, queries, keys, causal, monkeypatch
):
    monkeypatch.setattr(attention, "LEAST_SCORES", 1)
    cases = []
    for label, *tensors in hard_heads(np.random.default_rng(keys), queries, keys):
        q, k, v, g = (x.astype("bfloat16") for x in tensors)
        cases.append(made_case("attention", q, k, v, grad_output=g, label=label, causal=causal))
    assert_all_conform(device, cases)


def test_an_infinite_value_stays_infinite_through_two_terms():
    q, k, v = np.random.default_rng(0).standard_normal((3, 300, 8)).astype("bfloat16")
    v[5, 0] = np.inf
    assert (ow.place("cpu").attention(q, k, v)[:, 0] == np.inf).all()


def test_a_long_row_whose_variance_overflows_is_normalised_like_a_short_one():
    x = np.linspace(0, 1e21, 2**17, dtype=np.float32)
    assert not ow.place("cpu").layer_norm(x).any() and not ow.place("cpu").layer_norm(x[::8]).any()


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("grad", [False, True])
def test_attention_plans_memory_in_line_with_the_length(dtype, causal, grad):
    def peak(length):
        specs = [ow.Spec((4, length, 16), dtype)] * 3
        return plan_op("attention", specs, {"causal": causal}, grad).peak_bytes

    assert peak(32768) < 4.2 * peak(8192)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"] if FULL else ["float32"])
def test_long_attention_with_gradients_runs_on_the_cpu_in_768_mebibytes(dtype):
    script = f"""
import re, numpy as np, opwire as ow
q, k = np.random.default_rng(0).standard_normal((2, 2, 12288, 16)).astype({dtype!r})
ones = np.ones_like(q)
y, (dq, dk, dv) = ow.place("cpu").vjp("attention", q, k, ones, grad_output=ones)
assert np.allclose(y.astype("f"), 1) and abs(dv.astype("f").mean() - 1) < 1e-3
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 768 * 1024


@on_every_device
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("elements", [150, 2000])
def test_convolution_in_tiny_pieces(device, dtype, elements, monkeypatch):
    monkeypatch.setattr(convolution, "PIECE_ELEMENTS", elements)
    cases = small_cases("conv2d", dtype, 500)
    assert_all_conform(device, cases if FULL or device == "cpu" else cases[::5])


@on_every_device
@pytest.mark.parametrize("data_format", ["NCHW", "NHWC"])
def test_images_in_packs_with_a_thread_for_each_window(device, data_format, monkeypatch):
    """These are the kernels that large images get."""
    monkeypatch.setattr(packing, "_WORTH_A_VARIANT", 0)
    monkeypatch.setattr(tiling, "MULTIPROCESSORS", 0)
    random, cases = np.random.default_rng(0), []

    def tensor(*shape):
        return np.rint(random.standard_normal(shape) * 3).astype("bfloat16")

    for width, stride in itertools.product([16, 12, 7], [1, 2]):
        x = tensor(9, 8, 6, width).transpose(*map("NCHW".index, data_format))
        attrs = {"stride": stride, "padding": 1, "data_format": data_format}
        for op, others, more in [
            ("max_pool2d", [], {"window": 3}),
            ("avg_pool2d", [], {"window": 3}),
            ("conv2d", [tensor(8, 1, 3, 3), tensor(8)], {"groups": 8}),
            ("conv2d", [tensor(8, 8, 3, 3)], {}),
        ]:
            g = tensor(*ow.place("cpu").call(op, x, *others, **attrs, **more).shape)
            cases.append(made_case(op, x, *others, grad_output=g, **attrs, **more))
    assert_all_conform(device, cases)


@pytest.mark.parametrize("shape", [(64, 128, 56, 56), (1, 64, 1024, 1024)])
@pytest.mark.parametrize("grad", [False, True])
def test_convolution_never_holds_its_whole_window_matrix(shape, grad):
    x, weight = ow.Spec(shape, "bfloat16"), ow.Spec((shape[1], shape[1], 3, 3), "bfloat16")
    plan = plan_op("conv2d", [x, weight], {"padding": 1}, grad)
    assert plan.peak_bytes < 2 * plan.result_bytes + 7 * convolution.PIECE_ELEMENTS
