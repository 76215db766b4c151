import pytest

from opwire.remote import RemoteExecutor, waiting
from tests.remote.mock import Awaited, Mock


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in (
        "opwire_url",
        "opwire_token",
        "http_proxy",
        "https_proxy",
        "all_proxy",
        "no_proxy",
    ):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def mock():
    with Mock() as server:
        yield server


@pytest.fixture(params=[RemoteExecutor, Awaited], ids=["blocking", "asyncio"])
def connect(request):
    return request.param


@pytest.fixture
def pauses(monkeypatch):
    """The pauses between attempts, recorded instead of taken."""
    taken = []

    async def sleep(_, seconds):
        taken.append(seconds)

    monkeypatch.setattr(waiting.Blocking, "sleep", sleep)
    monkeypatch.setattr(waiting.Yielding, "sleep", sleep)
    return taken
