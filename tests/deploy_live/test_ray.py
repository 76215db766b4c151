"""deploy/ray-serve.yaml on a real Ray cluster of one node, with replicas on the CPU."""

import json
import re
import secrets
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

import opwire as ow
from opwire_server.ray_serve import application
from tests.deploy.tools import DEPLOY
from tests.deploy_live import common
from tests.servers import eventually, is_running

BIN = Path(sys.executable).parent
URL = "http://127.0.0.1:8000"
STATUS = "http://127.0.0.1:8265/api/serve/applications/"
METRICS_PORT = 8090
SILENCE_SECONDS = 20
RAY_TOKEN = secrets.token_hex()


@pytest.fixture(scope="module")
def cluster():
    # Not under tmp_path, which is too long for the sockets that Ray makes there.
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("RAY_AUTH_TOKEN", RAY_TOKEN)
        patch.setenv("PYTHONPATH", common.TORCH_PACKAGES)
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


def spawned(package):
    """The processes that a replica has spawned, from one package of the server."""
    lines = subprocess.check_output(["ps", "-ewwo", "args"], text=True).splitlines()
    return [line for line in lines if f"opwire_server.{package}" in line]


def exported(name, **labels):
    """The values of one of our metrics among Ray's, by replica."""
    values = Counter()
    for line in (ask_ray(f"http://127.0.0.1:{METRICS_PORT}/metrics") or "").splitlines():
        found = dict(re.findall(r'(\w+)="(.*?)"', line))
        if line.startswith(f"ray_opwire_{name}{{") and labels.items() <= found.items():
            values[found["replica"]] += float(line.split()[-1])
    return values


def replicas_of(status):
    assert status["status"] == "RUNNING", status
    eventually(lambda: common.get(f"{URL}/readyz"))
    return {replica["replica_id"] for replica in status["deployments"]["opwire"]["replicas"]}


def test_a_validation_through_two_replicas(deploy, cluster):
    replicas = replicas_of(deploy(device="cpu", max_jobs=common.MAX_JOBS))
    assert len(replicas) == len(spawned("workers")) == 2
    assert common.validate(URL, "client") == common.validate(URL, "server")
    eventually(lambda: set(exported("validations_total", outcome="ok")) == replicas, 60)
    common.check_a_large_tensor(URL)
    eventually(lambda: set(exported("jobs_total")) == replicas, 60)
    logged = f'"request_id": "{common.check_a_wrong_token(URL)}"'
    logs = cluster / "session_latest" / "logs"
    eventually(lambda: any(logged in path.read_text() for path in logs.glob("worker-*.err")))
    subprocess.run([BIN / "serve", "shutdown", "--yes"], check=True)
    eventually(lambda: not spawned("workers") + spawned("runners"), 120)


def test_candidates_wait_in_the_replicas_and_end_with_their_clients(deploy, tmp_path, token_file):
    replicas = replicas_of(deploy({"ray_actor_options": {}}, device="cpu", allow_kernels=True))
    candidate = common.HeldCandidate(tmp_path)

    def total(name, **labels):
        values = exported(name, kind="pytorch", **labels)
        return sum(values[replica] for replica in replicas)

    command = [*candidate.command(URL), "--token-file", token_file]
    with common.started(command, tmp_path / "client.log") as client:
        runner = candidate.runner()
        client.kill()
    eventually(lambda: not is_running(runner), 60)
    eventually(lambda: total("validations_total", outcome="abandoned") == 1, 60)

    # As many as one client sends to each. A replica has one CPU here, and so one runner.
    count = 16
    with ThreadPoolExecutor(count) as threads:
        try:
            validations = [
                threads.submit(candidate.validate, URL, timeout=SILENCE_SECONDS)
                for _ in range(count)
            ]
            eventually(lambda: total("validation_queue_depth") == count - 2, 120)
            assert total("runners_busy") == 2
            # Only heartbeats that Ray passes on at once keep the clients waiting.
            time.sleep(SILENCE_SECONDS + 1)
            with ow.connect(URL, token=common.TOKEN, timeout=60) as place:
                assert place.neg([1.0]).tolist() == [-1.0]
        finally:
            candidate.release()
        for validation in validations:
            validation.result()
    eventually(lambda: total("validations_total", outcome="ok") == count, 60)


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
