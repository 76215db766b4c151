"""Ops on more than 2^32 elements, checked at the far end. The simulator runs them on a few rows.

The input is zero but for its last row, so an index that wraps finds a zero, or leaves the end of
the result unwritten. Each result is held to what the `cpu` place makes of that row.
"""

import importlib
import os

import numpy as np
import pytest

import opwire as ow
from tests.cuda.devices import on_both

WIDTH, FEW = 4096, 4
ROWS = {"cuda": 2**20 + FEW, "cuda-sim": 2 * FEW}
LAST = np.linspace(0, 16, WIDTH).astype(np.float16)
"""Its sum fits float16, and its exponentials add up to about as much as those of 2^30 zeros."""

CASES = {}


def case(tensors):
    """Registers a check that gives (got, expected), and may hold `tensors` times x's bytes."""

    def register(check):
        CASES[check.__name__] = check, tensors
        return check

    return register


def cpu():
    return ow.place("cpu")


@case(2)
def sin(place, xp, x):
    return place.sin(x)[-1], cpu().sin(LAST)


@case(2)
def bias_add(place, xp, x):
    return place.bias_add(x, xp.asarray(LAST))[-1], 2 * LAST


@case(2)
def softmax(place, xp, x):
    return place.softmax(x)[-1], cpu().softmax(LAST)


@case(2)
def softmax_of_a_few_huge_rows(place, xp, x):
    weights, zeros = np.exp(LAST.astype(np.float64)), x.size // FEW - WIDTH
    return place.softmax(x.reshape(FEW, -1))[-1, -WIDTH:], weights / (weights.sum() + zeros)


@case(2)
def layer_norm(place, xp, x):
    return place.layer_norm(x)[-1], cpu().layer_norm(LAST)


@case(1)
def cross_entropy(place, xp, x):
    labels = np.arange(len(x)) % 7 * 500
    losses = place.cross_entropy(x, xp.asarray(labels), reduction="none")
    ends = np.stack([0 * LAST, LAST])
    return losses[-2:], cpu().cross_entropy(ends, labels[-2:], reduction="none")


@case(1)
def sum_of_columns(place, xp, x):
    return place.sum(x, axis=0), LAST


@case(1)
def max_of_rows(place, xp, x):
    return place.max(x, axis=1)[-2:], np.float16([0, 16])


@case(1)
def argmax(place, xp, x):
    return place.argmax(x), x.size - WIDTH + LAST.argmax()


@case(2)
def transpose(place, xp, x):
    return place.transpose(x)[:, -1], LAST


@case(1)
def take(place, xp, x):
    return place.take(x, xp.asarray(np.int32([len(x) - 1])))[0], LAST


@case(2)
def cumsum(place, xp, x):
    return place.cumsum(x.reshape(-1))[-WIDTH:], cpu().cumsum(LAST)


@case(3)
def matmul(place, xp, x):
    last_columns = np.eye(WIDTH, 8, 8 - WIDTH, np.float16)
    return place.matmul(x, xp.asarray(last_columns))[-1], LAST[-8:]


@case(2)
def max_pool2d(place, xp, x):
    image = (1, 64, WIDTH // 64)
    pooled = place.max_pool2d(x.reshape(-1, *image), window=2)
    return pooled[-1], cpu().max_pool2d(LAST.reshape(1, *image), window=2)[0]


def cupy_with_room_for(nbytes):
    if "PYTEST_XDIST_WORKER" in os.environ:
        pytest.skip("needs the GPU's memory to itself: run it without --numprocesses")
    cupy = importlib.import_module("cupy")
    cupy.get_default_memory_pool().free_all_blocks()
    free, needed = cupy.cuda.runtime.memGetInfo()[0], nbytes + 2**30
    if free < needed:
        pytest.skip(f"needs {needed / 2**30:.0f} GiB of GPU memory; {free / 2**30:.0f} are free")
    return cupy


@on_both
@pytest.mark.parametrize(("check", "tensors"), CASES.values(), ids=CASES)
def test_the_far_end_is_right(kind, check, tensors):
    xp = cupy_with_room_for(tensors * ROWS[kind] * LAST.nbytes) if kind == "cuda" else np
    x = xp.zeros((ROWS[kind], WIDTH), np.float16)
    x[-1] = xp.asarray(LAST)
    got, expected = check(ow.place(kind), xp, x)
    got = got.get() if kind == "cuda" else got
    assert got.shape == expected.shape
    rtol = 2e-3 if got.dtype.kind == "f" else 0
    np.testing.assert_allclose(got.astype("f8"), expected.astype("f8"), rtol=rtol, atol=1e-6)
