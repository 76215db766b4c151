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
    """Why `need` ("gpu", "sim", "nvrtc", "torch" or "triton") is not to be had, or None."""
    if package := {"nvrtc": "cupy", "torch": "torch", "triton": "triton"}.get(need):
        return None if importlib.util.find_spec(package) else f"{package} is not installed"
    try:
        ow.place({"gpu": "cuda", "sim": "cuda-sim"}[need])
    except ow.DeviceUnavailable as error:
        return str(error)
    return None


def require(need):
    """Skips visibly without `need`, or fails if `OPWIRE_TEST_REQUIRE` names it."""
    if reason := missing(need):
        if need in os.environ.get("OPWIRE_TEST_REQUIRE", "").split(","):
            pytest.fail(f"{need} is required here: {reason}", pytrace=False)
        pytest.skip(f"no {need}: {reason}", allow_module_level=True)
