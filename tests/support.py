"""What this machine can test, and how much of each matrix to run."""

import functools
import importlib.util
import os

import pytest

import opwire as ow

FULL = os.environ.get("OPWIRE_TEST_FULL") == "1"
"""Set by `make test-full`: run whole matrices, not samples."""

DEVICES = [
    "cpu",
    pytest.param("cuda-sim", marks=pytest.mark.sim),
    pytest.param("cuda", marks=pytest.mark.gpu),
]


@functools.cache
def missing(need):
    """Why `need` ("gpu", "sim" or "nvrtc") is not to be had, or None."""
    if need == "nvrtc":
        return None if importlib.util.find_spec("cupy") else "CuPy is not installed"
    try:
        ow.place({"gpu": "cuda", "sim": "cuda-sim"}[need])
    except ow.DeviceUnavailable as error:
        return str(error)
    return None
