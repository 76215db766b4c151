"""Turns the `gpu`, `sim` and `nvrtc` markers into visible skips, or failures where required."""

import os

import pytest

from tests.support import missing


def pytest_runtest_setup(item):
    required = os.environ.get("OPWIRE_TEST_REQUIRE", "").split(",")
    for need in ("gpu", "sim", "nvrtc"):
        if item.get_closest_marker(need) and (reason := missing(need)):
            if need in required:
                pytest.fail(f"{need} is required here: {reason}", pytrace=False)
            pytest.skip(f"no {need}: {reason}")
