"""The Dockerfile's own install, start and health commands. See `containers`."""

import contextlib
import json
import os
import re
import signal
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from packaging.utils import canonicalize_name

import opwire as ow
from tests.deploy import dockerfile
from tests.deploy_live import common, containers
from tests.servers import eventually, running

GPU_IMAGES = {"cuda12": 12, "cuda13": 13, "gpu-torch": 13}
"""With their versions of CUDA."""
IMAGE = dockerfile.image("cpu")
URL = f"http://127.0.0.1:{IMAGE.port}"

COMPILE = """
from opwire_kernels.backends.cuda import libraries, nvrtc

source = '''#include <cuda_fp16.h>
#include <cuda_bf16.h>
__global__ void widen(const __half* a, const __nv_bfloat16* b, float* y) {
    *y = __half2float(*a) + __bfloat162float(*b);
}'''
assert nvrtc.compile_source(source, 90, names=["widen"]).cubin.startswith(b"\\x7fELF")
print(nvrtc.version(), nvrtc._library()[1])
print(*(libraries.load(name, nvrtc.cuda_major())._name for name in ("nvrtc", "cublas")))
"""


def run(name, arguments, environment=None):
    command = containers.command(name, arguments, environment)
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


@contextlib.contextmanager
def serving(token_file, *flags, mounts=(), **environment):
    """The cpu image, with the token as Compose mounts it."""
    mounts = ["--ro-bind", token_file, "/run/secrets/token", *mounts]
    environment["OPWIRE_TOKEN_FILE"] = "/run/secrets/token"
    command = containers.command("cpu", IMAGE.entrypoint, environment, mounts)
    with running(*flags, command=command) as server:
        yield server


def first_process(sandbox):
    (child,) = Path(f"/proc/{sandbox.pid}/task/{sandbox.pid}/children").read_text().split()
    return int(child)


def test_the_sandbox_is_as_strict_as_the_deployments():
    script = 'id -u; echo $$; for d in "$HOME" /opt/opwire /dev/shm; do touch "$d/x"; done'
    done = run("cpu", ["sh", "-c", script])
    assert done.stdout.split() == ["10001", "1"]
    assert done.stderr.count("Read-only file system") == 3


@pytest.mark.parametrize("name", containers.IMAGES)
def test_all_that_is_installed_is_pinned_and_readable(name):
    pins = set(dockerfile.pins(containers.IMAGES[name][0]))
    paths = list((containers.STORE / name / "opt").rglob("*"))
    # Not those that a package carries within itself, as setuptools does.
    found = [path.stem.split("-") for path in paths if path.match("site-packages/*.dist-info")]
    installed = {(canonicalize_name(package), version) for package, version in found}
    assert installed - pins == {("opwire", ow.__version__)}
    assert [path for path in paths if not path.lstat().st_mode & stat.S_IROTH] == []


def test_the_cpu_image_passes_a_validation(token_file):
    with serving(token_file) as server:
        assert server.url == f"http://0.0.0.0:{IMAGE.port}"
        assert run("cpu", IMAGE.healthcheck).returncode == 0
        common.validate(URL, "client")
        common.validate(URL, "server")
        common.check_a_large_tensor(URL)
        common.check_a_wrong_token(URL)
    eventually(lambda: run("cpu", IMAGE.healthcheck).returncode == 1)


def test_sigterm_finishes_a_request_and_exits_with_zero(token_file):
    with serving(token_file) as server, ThreadPoolExecutor() as threads:
        place = ow.connect(URL, token=common.TOKEN, retries=0)
        first = first_process(server.process)
        worker = int(Path(f"/proc/{first}/task/{first}/children").read_text())
        os.kill(worker, signal.SIGSTOP)
        x = np.arange(1 << 20, dtype=np.int32)
        answer = threads.submit(place.neg, x)
        held = r'opwire_buffered_bytes{direction="in"} [1-9]'
        eventually(lambda: re.search(held, common.get(f"{URL}/metrics")))
        os.kill(first, signal.SIGTERM)
        eventually(lambda: server.log("draining"))
        os.kill(worker, signal.SIGCONT)
        assert np.array_equal(answer.result(), -x)
        assert server.process.wait(60) == 0
        assert [json.loads(line) for line in server.output.read_text().splitlines()]


def test_the_health_check_follows_the_port_and_tls(token_file, tmp_path):
    pem = tmp_path / "server.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=example.test"
    subprocess.run([*request.split(), "-keyout", pem, "-out", pem], check=True)
    environment = {"OPWIRE_PORT": "8443", "OPWIRE_TLS_CERT": "/run/secrets/server.pem"}
    with serving(token_file, mounts=["--ro-bind", pem, "/run/secrets/server.pem"], **environment):
        assert run("cpu", IMAGE.healthcheck, environment).returncode == 0


def test_it_does_not_start_without_a_token():
    done = run("cpu", IMAGE.entrypoint)
    assert done.returncode == 2
    assert "OPWIRE_TOKEN" in done.stderr


@pytest.mark.parametrize("name", GPU_IMAGES)
def test_the_gpu_image_does_not_start_without_a_gpu(name):
    entrypoint = dockerfile.image(containers.IMAGES[name][0]).entrypoint
    # The sandbox has no /dev/nvidia*, even where this machine does.
    done = run(name, entrypoint, {"OPWIRE_TOKEN": common.TOKEN})
    assert done.returncode == 2
    assert "NVIDIA driver" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("name", GPU_IMAGES)
def test_the_gpu_image_has_its_compiler_headers_and_cublas_from_wheels(name):
    done = run(name, ["python", "-c", COMPILE])
    assert done.returncode == 0, done.stderr
    version, *paths = done.stdout.split()
    assert version.startswith(f"{GPU_IMAGES[name]}.")
    assert [path.startswith("/opt/opwire/") for path in paths] == [True] * 3, paths
