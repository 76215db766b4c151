"""Turns the markers that name a need into visible skips, or into failures where required."""

from tests.support import require


def pytest_runtest_setup(item):
    for need in ("gpu", "sim", "nvrtc", "torch", "triton"):
        if item.get_closest_marker(need):
            require(need)
