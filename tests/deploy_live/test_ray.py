"""deploy/ray-serve.yaml on a real Ray cluster of one node, with replicas on the CPU."""

import json
import re
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
import yaml

import opwire as ow
from opwire_server.ray_serve import application
from tests.deploy.tools import DEPLOY
from tests.deploy_live import common
from tests.servers import eventually

BIN = Path(sys.executable).parent
URL = "http://127.0.0.1:8000"
STATUS = "http://127.0.0.1:8265/api/serve/applications/"
METRICS_PORT = 8090
RAY_TOKEN = secrets.token_hex()


@pytest.fixture(scope="module")
def cluster():
    # Not under tmp_path, which is too long for the sockets that Ray makes there.
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("RAY_AUTH_TOKEN", RAY_TOKEN)
        command = [
            *(BIN / "ray", "start", "--head", "--block", "--disable-usage-stats"),
            # Ray's resources are only counts, so it hands out GPUs that are not there.
            *("--num-cpus=4", "--num-gpus=2", "--object-store-memory=500000000"),
            *(f"--temp-dir={folder}", f"--metrics-export-port={METRICS_PORT}"),
        ]
        log = Path(folder, "head.log")
        with common.started(command, log) as head:
            eventually(lambda: "Ray runtime started" in log.read_text() or head.poll(), 300)
            assert head.poll() is None, log.read_text()
            yield Path(folder)


@pytest.fixture
def deploy(cluster, token_file, tmp_path):
    """Deploys the sample with two replicas and other `args`. Gives its status once settled."""

    def run(options=None, **args):
        config = yaml.safe_load((DEPLOY / "ray-serve.yaml").read_text())
        (app,) = config["applications"]
        app["args"] |= {"token_file": str(token_file), **args}
        app["deployments"][0]["autoscaling_config"]["max_replicas"] = 2
        app["deployments"][0] |= options or {}
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
        subprocess.run([BIN / "serve", "deploy", tmp_path / "config.yaml"], check=True)
        return eventually(settled, 240)

    yield run
    subprocess.run([BIN / "serve", "shutdown", "--yes"], check=True)


def ask_ray(url):
    # These answers cost Ray too much to be asked for without a pause.
    time.sleep(0.5)
    return common.get(url, {"Authorization": f"Bearer {RAY_TOKEN}"})


def settled():
    reply = ask_ray(STATUS)
    status = reply and json.loads(reply)["applications"].get("opwire")
    # Ray tries a failed constructor again and again, but says at once why it failed.
    if status and (status["status"] != "DEPLOYING" or "failed to start" in reply):
        return status
    return None


def workers():
    """The processes that a replica has spawned."""
    lines = subprocess.check_output(["ps", "-ewwo", "args"], text=True).splitlines()
    return [line for line in lines if "opwire_server.workers" in line]


def replicas_that_ran_jobs():
    text = ask_ray(f"http://127.0.0.1:{METRICS_PORT}/metrics") or ""
    return set(re.findall(r'(?m)^ray_opwire_jobs_total{.*\breplica="(\w+)"', text))


def test_a_validation_through_two_replicas(deploy, cluster):
    status = deploy(device="cpu", max_jobs=common.MAX_JOBS)
    assert status["status"] == "RUNNING", status
    replicas = {r["replica_id"] for r in status["deployments"]["opwire"]["replicas"]}
    assert len(replicas) == len(workers()) == 2
    eventually(lambda: common.get(f"{URL}/readyz"))
    common.validate(URL)
    common.check_a_large_tensor(URL)
    eventually(lambda: replicas_that_ran_jobs() == replicas, 60)
    logged = f'"request_id": "{common.check_a_wrong_token(URL)}"'
    logs = cluster / "session_latest" / "logs"
    eventually(lambda: any(logged in path.read_text() for path in logs.glob("worker-*.err")))
    subprocess.run([BIN / "serve", "shutdown", "--yes"], check=True)
    eventually(lambda: not workers(), 120)


@pytest.mark.parametrize(
    ("options", "args", "cause"),
    [
        ({}, {}, "NVIDIA driver"),
        ({"ray_actor_options": {"num_cpus": 1}}, {}, "needs num_gpus"),
        ({}, {"device": "cpu", "token_file": None}, "without a token"),
    ],
)
def test_the_status_says_why_a_replica_cannot_start(deploy, options, args, cause):
    if cause == "NVIDIA driver" and ow.place("auto").device.kind == "cuda":
        pytest.skip("this machine has a GPU")
    status = deploy(options, **args)
    assert cause in status["deployments"]["opwire"]["message"]


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ({"device": "auto"}, "Ray chooses"),
        ({"token": "secret"}, "token_file"),
        ({"tls_cert": "server.pem"}, "http_options"),
        ({"max_job": 1}, "max_job"),
    ],
)
def test_bad_args_are_refused(args, cause):
    with pytest.raises((ow.InvalidArgument, ValueError), match=cause):
        application(args)
