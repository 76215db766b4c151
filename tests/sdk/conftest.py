import pytest

import opwire as ow
from tests.servers import running
from tests.support import DEVICES

TOKEN = "a-token-for-the-tests"


@pytest.fixture(scope="session")
def server():
    with running("--device", "cpu", "--allow-kernels", token=TOKEN) as started:
        yield started


@pytest.fixture(scope="session")
def gpu_server():
    with running("--device", "cuda", "--allow-kernels", token=TOKEN) as started:
        yield started


@pytest.fixture(scope="session")
def server_variables(server):
    return {"OPWIRE_URL": server.url, "OPWIRE_TOKEN": TOKEN}


@pytest.fixture(scope="session", params=DEVICES)
def device(request):
    return request.param


@pytest.fixture(scope="session", params=["local", "remote"])
def place(request, device):
    """Each device, in this process and over HTTP."""
    if request.param == "local":
        yield ow.place(device)
    else:
        started = request.getfixturevalue("gpu_server" if device == "cuda" else "server")
        with ow.connect(started.url, token=TOKEN, device=device) as remote:
            yield remote
