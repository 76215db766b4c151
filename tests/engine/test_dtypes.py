"""What the unsigned types and float8 mean, in values worked out by hand."""

import numpy as np
import pytest

import opwire as ow
from opwire_kernels.dtypes import FLOAT8_E4M3FN, FLOAT8_E5M2, FLOAT8S
from tests.support import DEVICES

on_every_device = pytest.mark.parametrize("device", DEVICES)


@on_every_device
def test_a_cast_to_float8_saturates(device):
    x = np.float32([2000, -2000, 464, 1e9, -np.inf, 0.3, np.nan])
    wanted = {
        "float8_e4m3fn": [448, -448, 448, 448, -448, 0.3125, np.nan],
        "float8_e5m2": [2048, -2048, 448, 57344, -57344, 0.3125, np.nan],
    }
    for dtype, values in wanted.items():
        y = ow.place(device).cast(x, dtype)
        assert y.dtype.name == dtype
        np.testing.assert_array_equal(y.astype(np.float64), values)


@on_every_device
@pytest.mark.parametrize("fuse", [True, False])
def test_a_program_rounds_to_float8_where_it_says_so(device, fuse):
    def function(a, infinite):
        again = ow.cast(ow.cast(infinite, "float32"), FLOAT8_E5M2)
        return {"product": ow.cast(a @ a, FLOAT8_E4M3FN), "again": again}

    feed = {"a": np.float32([[30, 0], [0, 3.3]]), "infinite": np.array([np.inf], FLOAT8_E5M2)}
    outputs = ow.place(device).run(ow.trace(function, **feed), feed, fuse=fuse).outputs
    assert outputs["product"].astype(np.float64).tolist() == [[448, 0], [0, 11]]
    assert outputs["again"].astype(np.float64).tolist() == [57344]


def test_an_infinite_scalar_stays_infinite_where_float8_can_hold_it():
    padded = [ow.pad(np.ones(0, dtype), [(1, 0)], -np.inf) for dtype in FLOAT8S]
    assert [float(each[0]) for each in padded] == [-448, -np.inf]


def test_float8_is_not_computed_on():
    with pytest.raises(ow.UnsupportedDtype, match=r"add: .* got float8_e5m2"):
        ow.add(np.ones(2, FLOAT8_E5M2), 1)


def test_uint64_keeps_its_top_bit():
    x, top = np.uint64([2**64 - 1, 2**63 + 1, 5]), 2**64 - 1
    assert ow.add(x, top).tolist() == [top - 1, 2**63, 4]
    assert ow.clip(x, max=2**63 + 2).tolist() == [2**63 + 2, 2**63 + 1, 5]
    assert ow.cast([1e30, -1.0, 2.0**63], "uint64").tolist() == [top, 0, 2**63]


@pytest.mark.torch
@pytest.mark.parametrize("name", ["uint16", "uint32", "uint64", *(x.name for x in FLOAT8S)])
def test_pytorchs_tensors_are_taken(name):
    import torch

    y = ow.flip(torch.tensor([[1, 2], [3, 96]]).to(getattr(torch, name)).T, axis=0)
    assert (y.dtype.name, y.astype(np.float64).tolist()) == (name, [[2, 96], [1, 3]])
