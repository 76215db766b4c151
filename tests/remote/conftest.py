import pytest

from opwire.remote import RemoteExecutor, senders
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


@pytest.fixture(params=["direct", "proxied"])
def url(request, mock, monkeypatch):
    """A URL that leads to `mock`, which plays the server or else a proxy in front of it."""
    if request.param == "direct":
        return mock.url
    monkeypatch.setenv("HTTP_PROXY", mock.url)
    return "http://far.invalid:8000"


@pytest.fixture
def pauses(monkeypatch):
    """The pauses between attempts, recorded instead of taken."""
    taken = []

    async def sleep(_, seconds):
        taken.append(seconds)

    monkeypatch.setattr(senders.BlockingSender, "sleep", sleep)
    monkeypatch.setattr(senders.AsyncSender, "sleep", sleep)
    return taken
