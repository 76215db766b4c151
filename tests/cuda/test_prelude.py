"""The prelude's arithmetic and conversions, bit for bit against the `cpu` place."""

import itertools

import numpy as np
import pytest

from opwire_kernels.dtypes import ALL, ALL_FLOATS, BOOL, INTEGERS, NUMBERS, is_narrow
from tests.cuda.samples import on_cuda, place


def edges(dtype):
    if dtype == BOOL:
        return np.array([False, True])
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        values = {limits.min, limits.min + 1, limits.max - 1, limits.max, *range(-7, 8)}
        return np.array(sorted(x for x in values if x >= limits.min), dtype)
    sizes = [0, 1e-320, 1e-44, 6e-8, 0.1, 0.5, 1, 2.5, 3, 7, 1e4, 6e4, 3e38, 1e308, np.inf, np.nan]
    with np.errstate(over="ignore"):
        return np.array([*sizes, *(-float(size) for size in sizes)]).astype(dtype)


def hard_to_round(dtype):
    """Ties of every narrower type, and their neighbours in `dtype`, over the whole range."""
    if is_narrow(dtype):
        return np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)
    if dtype == BOOL:
        return edges(dtype)
    ties = [
        (2**bits + odd, bits) for bits in (3, 4, 8, 11, 24, 53) for odd in (0, 1, 3, 2**bits - 1)
    ]
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        shifted = [tie << shift for tie, _ in [(1, 0), *ties] for shift in range(64)]
        values = [sign * (x + step) for x in shifted for step in (-1, 0, 1) for sign in (-1, 1)]
        return np.array([x for x in values if limits.min <= x <= limits.max], dtype)
    fractions = np.array([1.25, 1.5, 1.75, *(tie / 2**bits for tie, bits in ties)])
    with np.errstate(over="ignore"):
        middle = np.outer(2.0 ** np.arange(-152, 130), fractions).ravel().astype(dtype)
        near = [np.nextafter(middle, dtype.type(end)) for end in (0, np.inf)]
    return np.concatenate([x for part in (middle, *near) for x in (part, -part)] + [edges(dtype)])


def assert_same_bits(device, calls):
    results = []
    for name in (device, "cpu"):
        with place(name).batch() as batch:
            results.append([batch.call(op, *inputs, **attrs) for op, inputs, attrs in calls])
    for (op, inputs, attrs), *pending in zip(calls, *results, strict=True):
        got, expected = (each.result() for each in pending)
        bits = f"u{got.itemsize}"
        wrong = got.view(bits) != expected.view(bits)
        if got.dtype in ALL_FLOATS:
            with np.errstate(invalid="ignore"):
                wrong &= ~(np.isnan(got) & np.isnan(expected))
        shown = [x[wrong][:3] for x in (*inputs, got, expected)]
        assert not wrong.any(), f"{op} {attrs} of {inputs[0].dtype}: {shown}"


@on_cuda
@pytest.mark.parametrize("source", ALL, ids=str)
def test_every_cast_rounds_once_and_saturates(device, source):
    x = np.concatenate([hard_to_round(source), edges(source)])
    assert_same_bits(device, [("cast", [x], {"dtype": target.name}) for target in ALL])


@on_cuda
def test_arithmetic_on_every_pair_of_edge_values(device):
    calls = []
    for dtype in NUMBERS:
        a, b = (np.array(x) for x in zip(*itertools.product(edges(dtype), repeat=2), strict=True))
        calls += [(op, [a, b], {}) for op in ("add", "sub", "mul", "floor_divide", "remainder")]
        calls += [(op, [a], {}) for op in ("neg", "abs", "sign")]
        # Which zero wins a tie is not the same in NumPy on every processor.
        apart = (a != 0) | (b != 0)
        calls += [(op, [a[apart], b[apart]], {}) for op in ("maximum", "minimum")]
    assert_same_bits(device, calls)


@on_cuda
@pytest.mark.parametrize("op", ["maximum", "minimum"])
def test_the_second_operand_wins_a_tie(device, op):
    zeros = np.array([0.0, -0.0], np.float32)
    assert np.signbit(place(device).call(op, zeros, -zeros)).tolist() == [True, False]
