"""Two servers behind nginx with deploy/nginx.conf."""

import contextlib
import os
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import opwire as ow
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
    include opwire.conf;
}}
"""
OURS = (ROOT / "deploy" / "nginx.conf").read_text()


@contextlib.contextmanager
def behind_nginx(folder, configuration, *flags, env=None):
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temporary = " ".join(f"{kind}_temp_path {kind};" for kind in kinds)
    (folder / "main.conf").write_text(MAIN.format(temporary=temporary))
    (folder / "opwire.conf").write_text(configuration)
    with (
        running("--port", PORTS[0], *flags, env=env, token=common.TOKEN) as first,
        running("--port", PORTS[1], *flags, env=env, token=common.TOKEN) as second,
        common.started(
            ["nginx", "-p", folder, "-c", "main.conf", "-e", "stderr"], folder / "error.log"
        ),
    ):
        eventually(lambda: common.get(f"{URL}/readyz"))
        yield first, second


@pytest.fixture
def servers(tmp_path):
    with behind_nginx(tmp_path, OURS, "--max-jobs", common.MAX_JOBS) as both:
        yield both


def judged(server):
    """The validations that a server has seen to their end."""
    return [x for x in server.log("request") if "judges" in x and x["status"] == 200]


def has_unread_request(port):
    sockets = subprocess.check_output(["ss", "-Htn", "state", "established", f"sport = :{port}"])
    return any(int(line.split()[0]) for line in sockets.splitlines())


def test_no_case_is_lost_with_a_server(servers, tmp_path):
    victim, survivor = servers
    expected = common.validate(survivor.url, "client")
    with ThreadPoolExecutor() as threads:
        validation = threads.submit(common.validate, URL, "client")
        try:
            eventually(lambda: sum("jobs" in entry for entry in victim.log("request")) >= 3, 120)
            # Stopped first, so that it is sure to die holding a request.
            victim.process.send_signal(signal.SIGSTOP)
            eventually(lambda: has_unread_request(PORTS[0]))
        finally:
            victim.process.kill()
        assert validation.result() == expected
    assert f":{PORTS[0]}/v1/execute" in (tmp_path / "error.log").read_text()


def test_two_servers_share_a_validation_and_one_can_finish_it(servers):
    victim, survivor = servers
    expected = common.validate(URL, "server")
    assert judged(victim) and judged(survivor)
    busy = r'opwire_runners_busy{kind="devices"} [1-9]'
    with ThreadPoolExecutor() as threads:
        validation = threads.submit(common.validate, URL, "server")
        try:
            eventually(lambda: re.search(busy, common.get(f"{victim.url}/metrics")), 120)
        finally:
            victim.process.kill()
        assert validation.result() == expected
    assert not any("jobs" in entry for server in servers for entry in server.log("request"))


def test_a_validation_outlasts_the_default_timeout(tmp_path):
    """A job that starts later, and is held up too, shows that the 60 s have passed."""
    defaults, count = re.subn(r"proxy_(read_timeout|buffering) .*", "", OURS)
    assert count == 2
    candidate, env = common.HeldCandidate(tmp_path), {"PYTHONPATH": common.TORCH_PACKAGES}
    with (
        ThreadPoolExecutor() as threads,
        behind_nginx(tmp_path, defaults, "--allow-kernels", env=env) as servers,
    ):
        validation = threads.submit(candidate.validate, URL)
        candidate.runner()
        workers = [pid for server in servers for pid in server.workers().values()]
        for pid in workers:
            os.kill(pid, signal.SIGSTOP)
        try:
            with (
                ow.connect(URL, token=common.TOKEN) as place,
                pytest.raises(ow.Timeout, match="a proxy timed out"),
            ):
                place.neg([1.0])
        finally:
            for pid in workers:
                os.kill(pid, signal.SIGCONT)
        assert not validation.done()
        candidate.release()
        validation.result()
        (entry,) = eventually(lambda: [x for server in servers for x in judged(server)])
        assert entry["seconds"] > 60


def test_a_large_tensor_passes(servers):
    common.check_a_large_tensor(URL)


def test_a_refusal_and_its_request_id_pass(servers):
    request_id = common.check_a_wrong_token(URL)
    eventually(lambda: any(request_id in server.output.read_text() for server in servers))
