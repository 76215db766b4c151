"""Starting, stopping, and what is left afterwards."""

import signal
import subprocess
import sys
from pathlib import Path

import httpx
import msgpack
import numpy as np
import pytest
from fastapi import Request
from fastapi.testclient import TestClient

from opwire_server import Settings, background, create_app
from opwire_server.app import build_app
from opwire_server.http.exchange import Exchange
from opwire_server.service import Service
from tests.server import clients as c
from tests.servers import eventually, is_running


def test_sigterm_finishes_what_it_can_within_its_bound(tmp_path):
    began = [tmp_path / "finite", tmp_path / "endless"]
    with (
        c.rigged_server(cpu_workers=2, drain_timeout=2) as server,
        c.sent(server, c.neg(rig="sleep", seconds=0.5, touch=str(began[0]))) as finite,
        c.sent(server, c.neg(rig="hang", touch=str(began[1]))) as endless,
        c.raw(server, c.head(1 << 20)),
        c.raw(server),
    ):
        eventually(lambda: all(path.exists() for path in began))
        server.process.terminate()
        c.assert_negated(c.read_results(finite)[0])
        c.assert_refused(c.answer(endless), 503, "busy", "shutting down")
        assert server.process.wait(30) == 0
        assert not any(is_running(int(path.read_text())) for path in began)
        assert [entry for entry in server.log() if entry["level"] == "error"] == []


def test_no_worker_outlives_a_killed_server(tmp_path):
    began = tmp_path / "began"
    with c.rigged_server() as server, c.sent(server, c.neg(rig="hang", touch=str(began))):
        eventually(began.exists)
        server.process.send_signal(signal.SIGKILL)
        eventually(lambda: not is_running(int(began.read_text())))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_shared_memory_has_no_name_and_is_given_back(plain):
    def shared_kilobytes(pid):
        return int(Path(f"/proc/{pid}/status").read_text().split("RssShmem:")[1].split()[0])

    pids = plain.process.pid, plain.workers()["cpu"]
    c.assert_serves(plain, np.ones(4 << 20, np.float32))
    assert not any("/dev/shm" in Path(f"/proc/{pid}/maps").read_text() for pid in pids)
    # Small requests must not keep a large arena alive.
    eventually(lambda: c.assert_serves(plain) or max(map(shared_kilobytes, pids)) < 1024)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_huge_request_is_not_resident_in_the_server_too(plain):
    def peak_kilobytes():
        status = Path(f"/proc/{plain.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0])

    before = peak_kilobytes()
    c.assert_serves(plain, np.arange(33 << 20, dtype=np.int32))
    assert peak_kilobytes() - before < 48 << 10


def test_background_ends_with_its_block(capfd):
    with background(Settings(device="cpu", token="secret")) as url:
        assert c.HTTP.get(f"{url}/readyz").status_code == 200
        assert c.HTTP.get(f"{url}/v1/info").status_code == 401
    with pytest.raises(httpx.ConnectError):
        httpx.get(f"{url}/readyz", trust_env=False)
    assert capfd.readouterr() == ("", "")


def test_the_app_works_under_another_host_and_a_prefix():
    x = np.arange(1 << 19, dtype=np.float32)
    app = create_app(Settings(device="cpu", token=None))
    with TestClient(app, root_path="/gpu") as client:
        response = client.post("/gpu/v1/execute", content=c.body(c.neg(x)), headers=c.MSGPACK)
        c.assert_negated(msgpack.unpackb(response.content)["results"][0], x)
        assert response.headers["x-request-id"]
        assert client.get("/gpu/v1/info").json()["device"]["kind"] == "cpu"
        assert client.get("/gpu/v1/execute").json()["error"]["code"] == "method_not_allowed"
        assert 'route="/v1/execute",status="200"' in client.get("/gpu/metrics").text


def test_another_route_can_use_the_same_admission():
    service = Service(Settings(device="cpu", token="secret", max_request_bytes=1 << 20))
    app = build_app(service)

    @app.post("/v1/length")
    async def length(request: Request) -> int:
        return len((await service.admission.receive(Exchange.of(request), ["text/plain"])).view)

    def post(size, token="secret", label="text/plain"):
        headers = {"Authorization": f"Bearer {token}", "Content-Type": label}
        return client.post("/v1/length", content=bytes(size), headers=headers)

    with TestClient(app) as client:
        assert post(1 << 20).json() == 1 << 20
        c.assert_refused(post(1, token="wrong"), 401, "unauthorized")
        c.assert_refused(post(1, label="image/png"), 415, "unsupported_media_type", "text/plain")
        c.assert_refused(post(2 << 20), 413, "too_large", "--max-request-bytes")
    assert service.admission.uploads.held == 0


def test_a_worker_does_not_import_the_web_stack():
    check = "import sys, opwire_server.workers.main; sys.exit('pydantic' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_a_kubernetes_service_link_is_not_taken_for_the_port(monkeypatch):
    monkeypatch.setenv("OPWIRE_PORT", "tcp://127.0.0.1:80")
    assert Settings().port == 8000


def test_every_setting_has_a_variable_and_is_documented(monkeypatch):
    monkeypatch.setenv("OPWIRE_MAX_JOBS", "7")
    assert (Settings().max_jobs, Settings(max_jobs=8).max_jobs) == (7, 8)
    manual = (Path(__file__).parents[2] / "docs/operations.md").read_text()
    flags = ["--" + name.replace("_", "-") for name in Settings.model_fields if name != "token"]
    assert [flag for flag in flags if f"`{flag}`" not in manual] == []
