"""What the simulator catches in our own kernels, its 16-bit floats, and its compilers."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from opwire_kernels.backends.cuda.device import GeneratedSource
from opwire_kernels.backends.cuda.simulator import Simulator
from opwire_kernels.dtypes import BFLOAT16, FLOAT16
from opwire_kernels.errors import DeviceFault, DeviceUnavailable, InvalidArgument
from tests.cuda.devices import on_both, shared_device
from tests.support import FULL

BODIES = {
    "overrun": "y[threadIdx.x + 1] = y[0];",
    "underrun": "y[(int)threadIdx.x - 1] = 0;",
    "misaligned": "*(float4*)y = *(float4*)(y + 1);",
    "divergent": "if (threadIdx.x < 40) __syncthreads(); __syncthreads();",
    "split_warp": "if (threadIdx.x % 2) __syncwarp(); __syncthreads();",
    "shared_overrun": "extern __shared__ float s[]; s[threadIdx.x] = 1;",
    "unset": "__shared__ float s[64]; __syncthreads(); y[threadIdx.x] = s[threadIdx.x];"
    "__syncthreads(); s[threadIdx.x] = 1;",
    "no_barrier": "__shared__ float s[64]; s[threadIdx.x] = 1; __syncwarp();"
    "y[threadIdx.x] = s[63 - threadIdx.x];",
    "absent_lane": "if (threadIdx.x < 16) y[threadIdx.x] = __shfl_down_sync(~0u, 1.0f, 8);",
}


def run(name, blocks=1):
    device = shared_device("cuda-sim")
    template = 'extern "C" __global__ void {}(float* y) {{ {} }}'
    sources = [GeneratedSource(key, template.format(key, body)) for key, body in BODIES.items()]
    kernel = device.load(sources)[list(BODIES).index(name)]
    y = np.zeros(64, np.float32)
    _, buffer, _ = device.upload([y, y, y])
    device.launch(kernel, (blocks, 1, 1), (64, 1, 1), [buffer], shared_bytes=128)
    device.download([(buffer, y)])
    return y


@pytest.mark.sim
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("overrun", "wrote past the end of argument 0"),
        ("underrun", "wrote before the start of argument 0"),
        ("misaligned", "misaligned address.*float4"),
        ("divergent", "divergent barrier: .* wait at another"),
        ("split_warp", "divergent warp"),
        ("shared_overrun", "past the end of dynamic shared memory"),
    ],
)
def test_faults_are_raised_and_leave_it_usable(name, message):
    with pytest.raises(DeviceFault, match=f"kernel {name}.*{message}"):
        run(name)
    assert run("absent_lane")[0] == 1


@pytest.mark.sim
def test_undefined_values_are_nan():
    assert np.isnan(run("unset", blocks=2)).all()
    assert np.isnan(run("no_barrier")).tolist() == [True] * 32 + [False] * 32
    assert np.isnan(run("absent_lane")[:16]).tolist() == [False] * 8 + [True] * 8


@pytest.mark.sim
def test_arguments_must_have_the_parameters_sizes():
    device = shared_device("cuda-sim")
    (kernel,) = device.load(
        [GeneratedSource("sized", 'extern "C" __global__ void sized(int, char) {}')]
    )
    with pytest.raises(InvalidArgument, match=r"\[4, 1\] bytes, got \[8, 1\]"):
        device.launch(kernel, (1, 1, 1), (1, 1, 1), [np.int64(0), np.int8(0)])


CONVERT = """
extern "C" __global__ void convert_{name}(const float* x, {type}* rounded, float* back, int n) {{
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  rounded[i] = __float2{name}_rn(x[i]), rounded[n + i] = __float2{name}_rd(x[i]);
  rounded[2 * n + i] = __float2{name}_ru(x[i]), rounded[3 * n + i] = __float2{name}_rz(x[i]);
  back[i] = rounded[i];
}}"""


@on_both
@pytest.mark.parametrize(
    ("dtype", "name", "type"), [(FLOAT16, "half", "half"), (BFLOAT16, "bfloat16", "nv_bfloat16")]
)
@np.errstate(all="ignore")
def test_every_16_bit_value_and_every_tie_between_them(kind, dtype, name, type):
    grid = np.arange(65536, dtype=np.uint16).view(dtype).astype(np.float32)
    ties = (grid[:-1] / 2 + grid[1:] / 2).astype(np.float32)
    edges = np.float32([65519.99, 65520, 1e-45, 3.4e38, -3.4e38, 1e10])
    x = np.concatenate([grid, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), edges])
    device = shared_device(kind)
    source = GeneratedSource(f"convert_{name}", CONVERT.format(name=name, type=type))
    (kernel,) = device.load([source], "#include <cuda_bf16.h>")
    rounded, back = np.empty((4, x.size), dtype), np.empty_like(x)
    buffers = device.allocate_many([rounded.nbytes, back.nbytes])
    args = [*device.upload([x]), *buffers, np.int32(x.size)]
    device.launch(kernel, (x.size // 256 + 1, 1, 1), (256, 1, 1), args)
    device.download(list(zip(buffers, (rounded, back), strict=True)))

    known = ~np.isnan(x)
    assert np.isnan(back[~known]).all()
    assert back[known].tobytes() == x[known].astype(dtype).astype(np.float32).tobytes()
    x, (_, down, up, inward) = x[known], rounded[:, known].astype(np.float32)
    values = np.unique(grid[~np.isnan(grid)])
    assert np.array_equal(down, values[np.searchsorted(values, x, "right") - 1])
    assert np.array_equal(up, values[np.searchsorted(values, x, "left")])
    assert np.array_equal(inward, np.where(x < 0, up, down))


def test_a_missing_or_broken_compiler_is_explained(monkeypatch):
    for program, cause in [("no-such-compiler", "not found"), ("false", "that works")]:
        monkeypatch.setenv("CXX", program)
        with pytest.raises(DeviceUnavailable, match=rf"needs a C\+\+ compiler.*{cause}"):
            Simulator()


@pytest.mark.sim
@pytest.mark.skipif(not FULL, reason="compiles everything again; part of the full suite")
@pytest.mark.parametrize("compiler", ["c++ -DOPWIRE_SIM_PORTABLE", "clang++"])
def test_other_toolchains(compiler):
    if not shutil.which(compiler.split()[0]):
        pytest.skip(f"{compiler} is not installed")
    folder = os.path.dirname(__file__)
    names = ["user_kernels", "user_mistakes", "whole_files"]
    files = [*(f"{folder}/test_{name}.py" for name in names), __file__]
    command = [sys.executable, "-m", "pytest", "-q", "-m", "sim", "-k", "not toolchains", *files]
    assert subprocess.run(command, env={**os.environ, "CXX": compiler}).returncode == 0
