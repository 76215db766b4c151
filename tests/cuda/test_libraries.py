"""The libraries are those of CuPy's CUDA, whatever else is installed or loaded.

The other version is a stand-in here. `make test-wheels` does the same with PyTorch's real wheels.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from opwire_kernels.backends.cuda import libraries, nvrtc
from opwire_kernels.backends.cuda.simulator.compiler import find_compiler

pytestmark = [pytest.mark.nvrtc, pytest.mark.sim]

WITH_ANOTHER_NVRTC = """
import ctypes, sys
ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
from opwire_kernels.backends.cuda import nvrtc
source = '#include <cuda_fp16.h>\\n__global__ void k(__half* y) { *y = __float2half(1); }'
print(nvrtc.version(), nvrtc.compile_source(source, 90, names=["k"]).names["k"])
"""


def build(path, source):
    """Makes a shared library that goes by its file's name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    flags = "-shared", "-fPIC", "-nostdlib", f"-Wl,-soname,{path.name}", "-xc", "-", "-o", path
    subprocess.run([*find_compiler().command, *flags], input=source.encode(), check=True)
    return path


def test_another_version_that_is_installed_and_loaded_is_not_used(tmp_path):
    other, folder = {12: (13, "cu13"), 13: (12, "cuda_nvrtc")}[nvrtc.cuda_major()]
    wheel = tmp_path / "nvidia" / folder
    source = "int nvrtcVersion(int* major, int* minor) { *major = 99; *minor = 0; return 0; }"
    library = build(wheel / "lib" / f"libnvrtc.so.{other}", source)
    (wheel / "include").mkdir()
    for header in ("cuda_fp16.h", "cuda_runtime.h"):
        (wheel / "include" / header).write_text("#error the wrong headers")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    command = [sys.executable, "-c", WITH_ANOTHER_NVRTC, library]
    printed = subprocess.check_output(command, env=environment, text=True)
    assert printed.split() == [nvrtc.version(), "_Z1kP6__half"]


def test_a_wheel_brings_its_own_companions(tmp_path, monkeypatch):
    for major in (97, 98):
        folder = tmp_path / "nvidia" / f"cu{major}" / "lib"
        build(folder / f"libcublas.so.{major}", f"int version(void) {{ return {major}; }}")
        build(folder / f"libcublasLt.so.{major}", "")
    monkeypatch.syspath_prepend(tmp_path)
    assert libraries.load("cublas", 97).version() == 97
    mapped = Path("/proc/self/maps").read_text()
    assert "libcublasLt.so.97" in mapped and ".so.98" not in mapped


def test_a_missing_version_is_named_and_no_other_is_taken():
    with pytest.raises(OSError, match=r"libnvrtc\.so\.96"):
        libraries.load("nvrtc", 96)


def test_nested_headers_come_from_the_wheel_of_the_same_version(tmp_path, monkeypatch):
    for folder in ("cu13/include/cccl", "cuda_cccl/include"):
        (tmp_path / "nvidia" / folder / "cub").mkdir(parents=True)
        (tmp_path / "nvidia" / folder / "cub/cub.cuh").touch()
    monkeypatch.syspath_prepend(tmp_path)
    found = libraries.header_folder("cccl", 12, "cub/cub.cuh")
    assert found == str(tmp_path / "nvidia/cuda_cccl/include")
