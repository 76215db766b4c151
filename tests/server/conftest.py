import pytest

from tests.server.clients import rigged_server
from tests.servers import running


def _checked(server):
    yield server
    assert [entry for entry in server.log() if "traceback" in entry] == []


@pytest.fixture(scope="session")
def plain():
    """`opwire serve` on the CPU, with every default."""
    with running() as server:
        yield from _checked(server)


@pytest.fixture(scope="session")
def rigged():
    with rigged_server(max_queue=3) as server:
        yield from _checked(server)


@pytest.fixture(scope="session")
def tight():
    """Rigged, and with every limit within easy reach."""
    with rigged_server(
        max_request_bytes=8 << 20,
        max_response_bytes=24 << 20,
        max_job_memory_bytes=64 << 20,
        max_jobs=20,
        max_program_nodes=3,
        job_timeout=1,
        header_timeout=0.5,
        transfer_timeout=1,
    ) as server:
        yield from _checked(server)
