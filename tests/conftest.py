"""What the markers do.

Those that name a need become visible skips, or failures where it is required. `real_sizes`
keeps the cases that most tests leave out.
"""

import functools

import pytest

from opwire_judge import catalogue
from tests.support import FULL, require


@pytest.fixture(autouse=True)
def small_cases_only(request, monkeypatch):
    """Leaves out the cases at real models' sizes, which take seconds for each op and dtype.

    They stay in for tests marked `real_sizes`, in other processes, and with `OPWIRE_TEST_FULL=1`.
    """
    if not (FULL or request.node.get_closest_marker("real_sizes")):
        small = functools.partial(catalogue.cases, real_sizes=False)
        monkeypatch.setattr(catalogue, "cases", small)


def pytest_runtest_setup(item):
    for need in ("gpu", "sim", "nvrtc", "torch", "triton"):
        if item.get_closest_marker(need):
            require(need)
