"""Two servers behind nginx with deploy/nginx.conf."""

import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.deploy.dockerfile import ROOT
from tests.deploy_live import common
from tests.servers import eventually, running

URL = "http://127.0.0.1:8080"
PORTS = (8001, 8002)
# One process that keeps its user, since the namespace has no other.
MAIN = """
daemon off;
master_process off;
user root;
pid nginx.pid;
events {{}}
http {{
    access_log access.log;
    {temporary}
    include {root}/deploy/nginx.conf;
}}
"""


@pytest.fixture
def servers(tmp_path):
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temporary = " ".join(f"{kind}_temp_path {kind};" for kind in kinds)
    (tmp_path / "main.conf").write_text(MAIN.format(temporary=temporary, root=ROOT))
    with (
        running("--port", PORTS[0], "--max-jobs", common.MAX_JOBS, token=common.TOKEN) as first,
        running("--port", PORTS[1], "--max-jobs", common.MAX_JOBS, token=common.TOKEN) as second,
        common.started(
            ["nginx", "-p", tmp_path, "-c", "main.conf", "-e", "stderr"], tmp_path / "error.log"
        ),
    ):
        eventually(lambda: common.get(f"{URL}/readyz"))
        yield first, second


def has_unread_request(port):
    sockets = subprocess.check_output(["ss", "-Htn", "state", "established", f"sport = :{port}"])
    return any(int(line.split()[0]) for line in sockets.splitlines())


def test_no_case_is_lost_with_a_server(servers, tmp_path):
    victim, survivor = servers
    expected = common.validate(survivor.url)
    with ThreadPoolExecutor() as threads:
        validation = threads.submit(common.validate, URL)
        try:
            eventually(lambda: sum("jobs" in entry for entry in victim.log("request")) >= 3, 120)
            # Stopped first, so that it is sure to die holding a request.
            victim.process.send_signal(signal.SIGSTOP)
            eventually(lambda: has_unread_request(PORTS[0]))
        finally:
            victim.process.kill()
        assert validation.result() == expected
    assert f":{PORTS[0]}/v1/execute" in (tmp_path / "error.log").read_text()


def test_a_large_tensor_passes(servers):
    common.check_a_large_tensor(URL)


def test_a_refusal_and_its_request_id_pass(servers):
    request_id = common.check_a_wrong_token(URL)
    eventually(lambda: any(request_id in server.output.read_text() for server in servers))
