"""opwire's pytest plugin: the `opwire_place` fixture and its options.

pytest imports this module in every run, so it stands outside the package and imports opwire
(and with it NumPy) only when a test asks for the fixture.
"""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from opwire import Place


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("opwire")
    group.addoption(
        "--opwire-url",
        metavar="URL",
        help="server behind the opwire_place fixture (default: OPWIRE_URL, else this process); "
        "its token is read from OPWIRE_TOKEN",
    )
    group.addoption(
        "--opwire-device",
        metavar="DEVICE",
        help="device of the opwire_place fixture: auto (default), cpu, cuda, cuda:N or cuda-sim",
    )
    group.addoption(
        "--opwire-require-gpu",
        action="store_true",
        help="fail the tests that use opwire_place unless it is a real GPU",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "opwire_gpu: skip unless opwire_place is a real GPU")


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if isinstance(item, pytest.Function) and item.get_closest_marker("opwire_gpu"):
            item.fixturenames.insert(0, "_opwire_gpu")


@pytest.fixture(scope="session")
def opwire_place(pytestconfig: pytest.Config) -> "Iterator[Place]":
    """The opwire place chosen by --opwire-url and --opwire-device."""
    import opwire

    url = pytestconfig.getoption("opwire_url") or os.environ.get("OPWIRE_URL")
    name = pytestconfig.getoption("opwire_device")
    try:
        place = opwire.connect(url, device=name) if url else opwire.place(name or "auto")
        device = place.device
    except opwire.OpwireError as error:
        raise pytest.fail.Exception(f"opwire_place: {error}", pytrace=False) from None
    try:
        if pytestconfig.getoption("opwire_require_gpu") and device.kind != "cuda":
            pytest.fail(f"--opwire-require-gpu: {_no_gpu(place)}", pytrace=False)
        yield place
    finally:
        # Local places are shared with the rest of the process.
        if url:
            place.close()


@pytest.fixture
def _opwire_gpu(opwire_place: "Place") -> None:
    if opwire_place.device.kind != "cuda":
        pytest.skip(_no_gpu(opwire_place))


def _no_gpu(place: "Place") -> str:
    return f"needs a GPU, but opwire_place is {place.device}. {place.device.note}".strip()
