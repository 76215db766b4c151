"""The `cuda12` extra beside PyTorch's wheels of CUDA 13, all real. Run by `make test-wheels`."""

import ctypes
import json
import subprocess
import sys
from pathlib import Path

import pytest

from opwire_kernels.backends.cuda import cublas_calls, libraries

STEPS = Path(__file__).with_name("steps.py")


@pytest.mark.parametrize(
    "order", ["opwire", "opwire torch", "torch opwire", "cupy opwire torch", "torch cupy opwire"]
)
def test_each_keeps_its_own_libraries(order):
    done = subprocess.run([sys.executable, STEPS, *order.split()], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert found["opwire"] == {"cupy": 12, "nvrtc": 12, "headers": 12, "cublas": 12}
    if "torch" in order:
        assert found["torch"] == {"torch": 13, "nvrtc": 13, "cublas": 13}


def test_our_signature_of_the_product_is_the_headers():
    header = Path(libraries.header_folder("cublas", 12, "cublas_api.h"), "cublas_api.h").read_text()
    parameters = header.partition(" cublasGemmStridedBatchedEx(")[2].partition(")")[0].split(",")
    wide = ["*" in each or "Handle" in each or "long long" in each for each in parameters]
    assert [ctypes.sizeof(kind) == 8 for kind in cublas_calls._PRODUCT] == wide
