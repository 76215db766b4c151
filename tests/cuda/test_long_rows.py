"""Rows beyond registers: running extrema, packs at odd widths, and splits over many blocks."""

import numpy as np
import pytest

import opwire as ow
from opwire_kernels.backends.cuda.generate import fused
from tests.cuda.samples import WIDTHS, on_cuda, place, run_both, sample, templates_of
from tests.engine.conformance import assert_all_conform, made_case
from tests.support import FULL

INF, NAN = np.inf, np.nan
DTYPES = ["bfloat16", "float16", "float32", "float64"] if FULL else ["bfloat16", "float32"]


def finite_rows(width):
    bell = np.random.default_rng(width).standard_normal(width)
    ramp = np.linspace(-60, 60, width)
    return np.stack([bell, ramp, -ramp, bell * 40, np.rint(bell), bell + 1000, 0 * bell])


def hard_rows(width):
    """Each special value at each end, where it is in no pack, and in the middle."""
    rows = [np.full(width, -INF), *finite_rows(width)]
    for at in (0, width // 2, width - 1):
        for background, value in [(rows[1], INF), (rows[1], NAN), (rows[1], 99), (rows[0], -5)]:
            rows.append(np.where(np.arange(width) == at, value, background))
    rows.append(np.where(np.arange(width) < width - 9, -INF, rows[1]))
    rows.append(np.where(np.arange(width) % 5003 == 5002, NAN, rows[2]))
    return np.stack(rows)


@pytest.fixture(params=["whole", "split"])
def stages(request, monkeypatch):
    """One block for each row, or many, as a few huge rows get."""
    if request.param == "split":
        monkeypatch.setattr(fused, "_WORTH_PEELING", 0)
        monkeypatch.setattr(fused, "_TRIPS_WORTH_SPLITTING", 2)


@on_cuda
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [32776, 33001])
def test_a_running_extremum_meets_every_special_value(device, dtype, width, stages):
    x = hard_rows(width).astype(dtype)
    ops = ["softmax", "log_softmax", "logsumexp", "argmax", "argmin"]
    cases = [made_case(op, x, axis=-1) for op in ops]
    labels = np.arange(len(x)) * 1499
    cases.append(made_case("cross_entropy", x, labels, reduction="none"))
    assert_all_conform(device, cases)


@on_cuda
@pytest.mark.parametrize("dtype", DTYPES)
def test_gradients_of_long_odd_rows(device, dtype, stages):
    x = finite_rows(33001).astype(dtype)
    g, vector = x[::-1].clip(-2, 2).astype(dtype), x[0]
    cases = [
        made_case("softmax", x, grad_output=g),
        made_case("logsumexp", x, grad_output=g[:, 0], axis=-1),
        made_case("cross_entropy", x, np.arange(7) * 5500, grad_output=g[-1, 0, ...]),
        made_case("layer_norm", x, vector, vector, grad_output=g),
        made_case("rms_norm", x, vector, grad_output=g),
    ]
    assert_all_conform(device, cases)


@on_cuda
def test_running_extrema_down_columns(device, stages):
    def functions(x):
        return {"total": ow.logsumexp(x.T, -1), "first": ow.argmax(x.T, -1)}

    x = np.ascontiguousarray(hard_rows(6000)[2:].T, np.float32)
    program = ow.trace(functions, x=x)
    got, expected = (ow.place(name).run(program, {"x": x}).outputs for name in (device, "cpu"))
    np.testing.assert_allclose(got["total"], expected["total"], rtol=1e-6)
    np.testing.assert_array_equal(got["first"], expected["first"])


@pytest.mark.parametrize("device", ["cpu", *on_cuda.args[1]])
def test_a_huge_rows_mean_and_variance_in_one_pass(device):
    """The first eighth of a row, whose mean is the pivot, may be unlike the rest."""
    x = finite_rows(2**17 + 3)
    x[0, : 2**14] += 50
    x[4], x[6] = 30000 + (x[4] > 3), 0.1
    x = x.astype(np.float32)
    assert_all_conform(device, [made_case("layer_norm", x, grad_output=x[::-1].clip(-1, 1))])
    deviations = x - x.mean(1, np.float64, keepdims=True)
    exact = deviations / np.sqrt((deviations**2).mean(1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(place(device).layer_norm(x), exact, rtol=2e-6, atol=2e-6)


@on_cuda
@pytest.mark.parametrize("dtype", WIDTHS)
def test_rows_that_start_at_every_alignment(device, dtype, monkeypatch):
    monkeypatch.setattr(fused, "MULTIPROCESSORS", 1)  # So that a few rows fill the device.
    samples = []
    for width in (8193, 8203):
        shape = (17, width)
        samples += [
            sample(lambda x, b: x - b, shape, (width,), dtype=dtype, templates="long_rows"),
            sample(lambda x, y: x[:, 1:] - y, (17, width + 1), (17, 1), dtype=dtype),
            sample(lambda x, b: ow.sum(x * b[::-1], -1), shape, (width,), dtype=dtype),
            sample(lambda x: ow.max(x[1:, 3:], -1), shape, dtype=dtype),
        ]
    assert templates_of(samples[0].launches) == "long_rows"
    assert all("const I head" in each.launches[0].source.text for each in samples[::4])
    run_both(place(device), samples)
