"""Small programs that between them reach every kernel template, in every width of dtype."""

import functools
import inspect
import itertools
from typing import Any, NamedTuple

import numpy as np
import pytest

import opwire as ow
from opwire_kernels.backends.cuda.generate.work import Launch
from opwire_kernels.backends.cuda.schedule import schedule
from opwire_kernels.compiler.pipeline import plan_program
from opwire_kernels.dtypes import ALL_FLOATS, as_dtype
from tests.support import DEVICES

CUDA_DEVICES = DEVICES[1:]
WIDTHS = ("int8", "float16", "float32", "float64")
"""One dtype of each size."""


class Sample(NamedTuple):
    function: Any
    specs: tuple
    templates: str = ""
    """What its launches are called, in order."""
    grad: bool = False

    @property
    def program(self):
        names = inspect.signature(self.function).parameters
        return ow.trace(self.function, **dict(zip(names, self.specs, strict=False)))

    @property
    def plan(self):
        program = self.program
        outputs = list(program.outputs)
        return plan_program(program, outputs, outputs if self.grad else None)

    @property
    def launches(self):
        stages = schedule(self.plan).stages
        return [work for stage in stages for work in stage.work if isinstance(work, Launch)]


def sample(function, *shapes, dtype="float32", templates="", grad=False):
    """Each of `shapes` is a shape, in `dtype`, or a whole Spec."""
    specs = [shape if isinstance(shape, ow.Spec) else ow.Spec(shape, dtype) for shape in shapes]
    return Sample(function, tuple(specs), templates, grad)


def indices(count, dtype="int64"):
    return ow.Spec((count,), dtype)


def templates_of(launches):
    return " ".join(launch.source.name.rpartition("_")[0] for launch in launches)


def small_integers(spec, random):
    """Sums of these are exact in any order, so results can be compared bit for bit."""
    return random.integers(0 if spec.dtype.kind in "ub" else -2, 3, spec.shape).astype(spec.dtype)


def run_both(cuda, samples, exact=True):
    """Runs `samples` in one batch on a place, and holds the results to those of `cpu`."""
    random = np.random.default_rng(0)
    jobs = [_job(each, random) for each in samples]
    results = _run(cuda, jobs), _run(place("cpu"), jobs)
    for each, got, expected in zip(samples, *results, strict=True):
        for kind in ("outputs", "grads"):
            for name, value in (getattr(expected, kind) or {}).items():
                label = f"{kind}[{name}] of {each.specs}\n{each.program}"
                _compare(getattr(got, kind)[name], value, exact, label)


@functools.cache
def place(name):
    return ow.place(name)


def _run(where, jobs):
    with where.batch() as batch:
        pending = [batch.run(program, feed, grad_outputs=seeds) for program, feed, seeds in jobs]
    return [each.result() for each in pending]


def _job(each, random):
    program = each.program
    feed = {name: small_integers(spec, random) for name, spec in program.inputs.items()}
    plan = each.plan
    results = [ow.Spec(*plan.buffers[buffer]) for buffer in plan.results]
    seeds = {
        name: small_integers(spec, random)
        for name, spec in zip(program.outputs, results, strict=False)
    }
    return program, feed, seeds if each.grad else None


def _compare(got, expected, exact, label):
    if expected is None:
        assert got is None, label
        return
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype), label
    if got.dtype not in ALL_FLOATS:
        np.testing.assert_array_equal(got, expected, err_msg=label)
        return
    tolerance = 0 if exact else {1: 0, 2: 2.0**-7, 4: 2.0**-18, 8: 2.0**-46}[got.itemsize]
    got, expected = got.astype(np.float64), expected.astype(np.float64)
    scale = np.abs(expected).max(initial=0)
    np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance * scale, err_msg=label)


def chain(x, bias):
    return ow.ceil(-ow.sin(ow.bias_add(x, bias)) * 3.0)


def _moving(dtype):
    def of(function, *shapes, templates):
        return sample(function, *shapes, dtype=dtype, templates=templates)

    yield of(lambda x: -x, (1003,), templates="vector")
    yield of(lambda x, b: ow.bias_add(x, b), (2, 3, 4, 8), (3,), templates="vector")
    yield of(lambda x, b: ow.bias_add(x, b, "NHWC"), (2, 3, 16), (16,), templates="vector")
    yield of(lambda x, y: x[::-1, 1::2] * y, (9, 14), (7,), templates="strided")
    yield of(lambda x: x.T, (130, 129), templates="tiled")
    yield of(lambda x: ow.max(x, -1), (5, 160), templates="long_rows")
    yield of(lambda x: ow.sum(x, -1), (5, 33), templates="long_rows")
    yield of(lambda x: ow.sum(x, 0), (33, 48), templates="columns")
    yield of(lambda x: ow.min(x, 0), (33, 5), templates="columns")
    yield of(lambda x: ow.max(x), (300_001,), templates="long_rows long_rows")
    yield of(lambda x, i: ow.take(x, i), (5, 3), indices(9), templates="check_index gather")


def _normalising(dtype):
    def of(function, *shapes, templates, grad=False):
        return sample(function, *shapes, dtype=dtype, templates=templates, grad=grad)

    yield of(lambda x: ow.softmax(x), (3, 4096), templates="rows")
    yield of(lambda x: ow.log_softmax(x), (3, 515), templates="rows")
    yield of(lambda x: ow.softmax(x), (2, 32768), templates="")
    yield of(lambda x: ow.softmax(x), (2, 50257), templates="long_rows")
    yield of(lambda x, w, b: ow.layer_norm(x, w, b), (3, 768), (768,), (768,), templates="rows")
    yield of(lambda x, w: ow.rms_norm(x, w), (2, 70000), (70000,), templates="long_rows")
    yield of(lambda x: ow.softmax(x), (3, 4096), templates="rows", grad=True)
    yield of(
        lambda x, w, b: ow.layer_norm(x, w, b), (3, 768), (768,), (768,), templates="", grad=True
    )


def crowded():
    """As many operands as the planner fuses, each with its own strides in 8 axes and 64 bits."""

    def function(x):
        turns = list(itertools.islice(itertools.permutations(range(8)), 0, None, 1351))
        total, outputs = 0, {}
        for number, axes in enumerate(turns):
            total = outputs[f"y{number}"] = total + ow.transpose(x, axes)
        return outputs

    return sample(function, (16,) * 8)


def _others():
    def take(x, i):
        return ow.take(x, i)

    yield sample(chain, (32, 8), (8,), dtype="bfloat16", templates="vector")
    yield sample(lambda x, y: x < y, (100,), (100,), templates="vector")
    yield sample(lambda c, x: ow.where(c, x, 2), ow.Spec((99,), "bool"), (99,), templates="vector")
    yield sample(lambda x: ow.cast(x, "bfloat16"), (99,), dtype="int64", templates="vector")
    yield sample(lambda x: ow.cast(x, "int16"), (99,), dtype="float16", templates="vector")
    yield sample(lambda x: ow.cast(x, "float8_e5m2"), (99,), dtype="uint64", templates="vector")
    yield sample(lambda x: ow.cast(x, "uint64"), (99,), dtype="float8_e4m3fn", templates="vector")
    yield sample(lambda x, y: x // y + x % y, (99,), (99,), dtype="int32", templates="vector")
    yield sample(lambda x: ow.any(x, 0), (99, 32), dtype="bool", templates="columns")
    yield sample(lambda x: ow.all(x, 1), (32, 99), dtype="bool", templates="long_rows")
    yield sample(lambda x: ow.logsumexp(x.T, -1), (40, 64), templates="columns")
    yield sample(lambda x: ow.sum(x, 0), (999, 256), dtype="float16", templates="columns columns")
    yield sample(lambda x: ow.argmax(x, -1), (4, 100), templates="rows")
    yield sample(lambda x: ow.argmin(x, -1), (3, 9001), dtype="float16", templates="long_rows")
    yield sample(lambda x, b: x + b, (3, 9001), (9001,), dtype="bfloat16", templates="strided")
    yield sample(lambda x, b: x + b, (132, 9001), (9001,), dtype="bfloat16", templates="long_rows")
    for dtype in ("int8", "float16", "float64"):
        yield sample(lambda x: ow.pad(x, [(1, 0), (3, 8)], 2), (3, 5), dtype=dtype, templates="pad")
    for dtype in WIDTHS[1:]:
        yield sample(lambda x: ow.max_pool2d(x, 3, 2, 1), (9, 4, 32, 32), dtype=dtype, grad=True)
    yield sample(lambda x: ow.cumsum(x), (2, 3000), templates="row_scan scan row_scan")
    yield sample(lambda x: ow.cumsum(x), (3, 1000), dtype="bfloat16", templates="row_scan")
    yield sample(lambda x: ow.cumsum(x, 0), (3000, 2), dtype="float16", templates="scan scan scan")
    yield sample(lambda x: ow.cumsum(x, 0), (9, 5), dtype="int64", templates="scan")
    yield sample(lambda x: ow.cumsum(x, 0), (9, 5), dtype="float64", templates="scan")
    yield sample(lambda x: ow.sort(x)[1], (3, 40), dtype="int8", templates="sort_tiles")
    yield sample(lambda x: ow.topk(x, 9)[0], (1, 4100), dtype="float64", grad=True)
    yield sample(lambda x: (~x << 3 ^ x >> 1) & x | 5, (99,), dtype="int16", templates="vector")
    yield sample(take, (5, 8), indices(9, "int32"), templates="check_index gather")
    for dtype in ("bfloat16", "float32", "float64"):
        yield sample(take, (3, 8), indices(2000), dtype=dtype, grad=True)


SAMPLES = [
    *(each for dtype in WIDTHS for each in _moving(as_dtype(dtype))),
    *(each for dtype in WIDTHS[1:] for each in _normalising(dtype)),
    *_others(),
]

on_cuda = pytest.mark.parametrize("device", CUDA_DEVICES)
