"""opwire's pytest plugin: the `opwire_place` fixture, and the way to run a failure again.

pytest imports this module in every run, so it stands outside the package and imports opwire
(and with it NumPy) only when a test asks for the fixture.
"""

import os
import shlex
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from opwire import Place, Report

seed: int | None = None
"""What `validate` takes where a test gives it no seed."""

_unsuccessful: "list[Report]" = []


def note(report: "Report") -> None:
    """`validate` calls this with each report that is not ok."""
    if "PYTEST_CURRENT_TEST" in os.environ:
        _unsuccessful.append(report)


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
    group.addoption(
        "--opwire-seed",
        metavar="N",
        type=int,
        help="seed of each validation that sets none (default: a fresh one each time)",
    )
    group.addoption(
        "--opwire-failures",
        metavar="DIR",
        help="save the failures behind each failed test here, for `opwire replay`",
    )


def pytest_configure(config: pytest.Config) -> None:
    global seed
    seed = config.getoption("opwire_seed")
    config.addinivalue_line("markers", "opwire_gpu: skip unless opwire_place is a real GPU")


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if isinstance(item, pytest.Function) and item.get_closest_marker("opwire_gpu"):
            item.fixturenames.insert(0, "_opwire_gpu")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    outcome = (yield).get_result()
    reports, _unsuccessful[:] = _unsuccessful[:], []
    if outcome.failed and reports:
        text = "\n".join(line for report in reports for line in _advice(item, report))
        if hasattr(outcome.longrepr, "addsection"):
            outcome.longrepr.addsection("opwire", text)
        else:
            outcome.sections.append(("opwire", text))


def _advice(item: pytest.Item, report: "Report") -> Iterator[str]:
    config = item.config
    test = shlex.quote(config.cwd_relative_nodeid(item.nodeid))
    device = config.getoption("opwire_device")
    flags = f"--opwire-seed {report.seed}" + f" --opwire-device {device}" * bool(device)
    yield f"to run it again: pytest {test} {flags}"
    if not (folder := config.getoption("opwire_failures")):
        yield from ["add --opwire-failures DIR to save its cases"] * bool(report.failures)
        return
    try:
        # A test may have changed the working directory.
        paths = report.save_failures(config.invocation_params.dir / os.path.expanduser(folder))
    except OSError as error:
        yield f"cannot save its cases in {folder}: {error.strerror}"
        return
    candidate = "" if report.device else " --candidate FILE:NAME"
    yield from (f"saved for: opwire replay {shlex.quote(str(path))}{candidate}" for path in paths)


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
