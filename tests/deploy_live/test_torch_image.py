"""The gpu-torch image, with its own PyTorch for CUDA, and the CPU as its device."""

import json
import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

import opwire as ow
from tests.deploy import dockerfile
from tests.deploy_live import common, containers
from tests.servers import eventually, running

NAME = "gpu-torch"
IMAGE = dockerfile.image(NAME)
URL = f"http://127.0.0.1:{IMAGE.port}"
DRIVER = {"LD_LIBRARY_PATH": "/run/driver"}

PRELOAD = """
import ctypes, importlib, sys

starts = ctypes.c_int.in_dll(ctypes.CDLL("libcuda.so.1"), "starts")
importlib.import_module(f"opwire_server.runners.{sys.argv[1]}").preload()
print(starts.value, "torch" in sys.modules)

import torch
torch.cuda.is_available()
print(starts.value)
"""


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    """The mount of a stand-in for the driver."""
    folder = tmp_path_factory.mktemp("driver")
    source = Path(__file__).with_name("stand_in_driver.c")
    options = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
    subprocess.run(["gcc", *options, "-o", folder / "libcuda.so.1", source], check=True)
    return ["--ro-bind", folder, DRIVER["LD_LIBRARY_PATH"]]


@pytest.fixture(scope="module")
def server(driver, tmp_path_factory):
    cache = ["--bind", tmp_path_factory.mktemp("cache"), IMAGE.environment["OPWIRE_CACHE_DIR"]]
    environment = DRIVER | {"OPWIRE_TOKEN": common.TOKEN}
    command = containers.command(NAME, IMAGE.entrypoint, environment, [*driver, *cache])
    # A build can take minutes on a busy machine.
    flags = ("--device", "cpu", "--allow-kernels", "--case-timeout", 900)
    with running(*flags, command=command) as started:
        yield started


@pytest.fixture
def place(server):
    with ow.connect(URL, token=common.TOKEN) as connected:
        yield connected


@pytest.mark.parametrize(
    ("runner", "has_torch"), [("function_runner", True), ("device_runner", False)]
)
def test_a_launcher_does_not_start_cuda(driver, runner, has_torch):
    """Without NVML, as here, merely asking PyTorch for a GPU starts CUDA. No fork survives that."""
    environment = DRIVER | {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
    command = containers.command(NAME, ["python", "-c", PRELOAD, runner], environment, driver)
    assert subprocess.check_output(command, text=True).split() == ["0", str(has_torch), "1"]


def test_pytorch_and_nvcc_are_for_the_same_cuda(server):
    script = "import torch; print(torch.version.cuda)"
    cuda = subprocess.check_output(containers.command(NAME, ["python", "-c", script]), text=True)
    info = json.loads(common.get(f"{URL}/v1/info", {"Authorization": f"Bearer {common.TOKEN}"}))
    assert info["judges"] == ["devices", "pytorch"]
    assert info["versions"]["nvcc"].startswith(f"{cuda.strip()}.")


@pytest.mark.parametrize("way", ["load_inline", "torch_compile", "cupy", "tritons_launcher"])
def test_a_candidate_builds(place, way):
    file = common.CANDIDATES / "built.py"
    common.validate_candidate(place, f"{file}:twice", f"{file}:with_{way}", f"{file}:make")


def test_a_triton_kernel_is_judged(place):
    folder = dockerfile.ROOT / "examples" / "kernelbench"
    report = common.validate_candidate(place, folder / "problem.py", folder / "solution.py")
    assert "Triton's interpreter" in report.subject


def test_a_device_is_judged(place):
    ow.assert_valid("softmax", place=place, level="quick", seed=1, judge="server")


def test_orphans_are_reaped_and_sigterm_ends_it_with_zero(server, place):
    """It comes last, since it stops the server."""
    (init,) = psutil.Process(server.process.pid).children()
    (serving,) = init.children()
    ow.assert_valid("neg", place=place, level="quick", seed=1, judge="server")
    launchers = [x for x in serving.children() if "runners.launcher" in " ".join(x.cmdline())]
    orphans = [child for launcher in launchers for child in launcher.children()]
    assert orphans
    for process in (*launchers, *orphans):
        process.kill()
    eventually(lambda: not any(psutil.pid_exists(orphan.pid) for orphan in orphans))
    os.kill(init.pid, signal.SIGTERM)
    assert server.process.wait(60) == 0
