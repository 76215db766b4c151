"""Each mistake in a user's kernel or launch is named, and the next launch works."""

import numpy as np
import pytest

from opwire_kernels.dtypes import BFLOAT16
from opwire_kernels.errors import (
    CompileError,
    DeviceFault,
    InvalidArgument,
    Timeout,
    UnsupportedDtype,
)
from opwire_kernels.jobs import Out
from tests.cuda.devices import launch, on_both

X = np.arange(64, dtype=np.float32)
Y = Out(64, "float32")
N = np.int32(64)

NEGATE = """__global__ void k(const float* x, float* y, int n) {
  if (threadIdx.x < n) y[threadIdx.x] = -x[threadIdx.x];
}"""

ANYWHERE = {
    "y[t] = x[t]; y[t + 1] = x[t + 1];": r"past the end of argument 1 .*flat index 64$",
    "y[t] = 0; y[t - 3] = 0;": r"before the start of argument 1 .*flat index -3 to -1$",
    "y[t] = 0; x[64 + t] = 0;": r"past the end of argument 0 \(float32 input",
    "y[t] = x[t] = x[t] * (t != 5);": r"changed an input: 1 element.*first at \[5\]",
    "if (t < 60) y[t] = 0;": r"never written: 4 of 64 .*first at \[60\]",
    "": "never written: 64 of 64",
}
SIMULATED = {
    "y[t] += x[t];": "never written.*fill=",
    "y[t + 100000] = 0;": "far past the end of argument 1",
    "y[t - 100000] = 0;": "far before the start of argument 1",
    "for (size_t i = t;; ++i) y[i] = 0;": "past the end of argument 1 .*flat index 64 to",
    "y[t] = x[t * 1000];": "read out of bounds, far past the end of argument 0",
    "*(float*)(size_t)x[0] = 1;": "write through a null pointer",
    "y[t] = ((float*)(size_t)x[0])[t];": "read through a null pointer",
    "*(float*)((size_t)x[1] << 20) = 1;": "illegal address",
    "y[t] = *(float*)((size_t)x[1] << 50);": "read out of bounds, at the illegal address",
    "y[t] = t / (int)x[0];": "crashed.*division by zero",
    "*(float4*)(y + 1) = make_float4(0, 0, 0, 0);": r"line \d+: misaligned address",
    "__trap();": r"line \d+: .*__trap",
    "assert(t < 7);": "assertion `t < 7` failed .*thread 7,",
    "s[t + 1] = 0;": r"index 64 is out of bounds.*float ?\[64\]",
    "extern __shared__ int d[]; d[t] = 0;": "dynamic shared memory.*shared_bytes=0",
    "if (t < 16) __syncthreads(); y[t] = 0; __syncthreads();": "divergent barrier.*another",
    "if (t < 32) __syncthreads();\nelse __syncthreads();": "divergent barrier.*another, on line",
    "if (t % 32) __syncwarp(); __syncthreads();": "divergent warp",
    "y[t] = __shfl_sync(0xffff, t, 0);": "lane 16 is missing from its own mask",
    "s[t] = x[t]; y[t] = s[63 - t];": "missing barrier",
    "s[t] = x[t]; y[t] = t ? s[t - 1] : 0;": "missing barrier",
    "s[t] = x[t]; __syncwarp(); y[t] = s[t ^ 32];": r"missing barrier.*no __syncthreads\(\) barr",
    "s[t] = x[t]; y[t] = s[(t + 1) % 64] + s[(t + 63) % 64];": "missing barrier",
    "s[t] = x[t]; __syncthreads(); y[t] = s[63 - t]; s[t] = 0;": "missing barrier",
    "s[t] = 0; atomicAdd(s, 1); __syncthreads(); y[t] = s[0];": "missing barrier",
    "s[t] = 0; __syncthreads(); s[0] += 1; __syncthreads(); y[t] = s[0];": "use an atomic",
    "if (t) s[t] = 0; __syncthreads(); y[t] = s[0];": "shared memory that no thread has set",
    "y[t] = 0; if (t < 8) y[t] = __shfl_down_sync(0xff, t, 4);": "lane 8, which is not taking",
    "for (volatile int always = 1; always;) {}": "",
}


def run(kind, body):
    """All the bodies are one kernel, so that they cost one compile."""
    bodies = [*ANYWHERE, *SIMULATED]
    cases = "\n".join(f"case {number}: {{ {text} }} break;" for number, text in enumerate(bodies))
    source = f"""__global__ void k(float* x, float* y, int choice) {{
      __shared__ float s[64];
      int t = threadIdx.x;
      switch (choice) {{ {cases} }}
    }}"""
    return launch(kind, source, "k", 1, 64, [X, Y, np.int32(bodies.index(body))])


def assert_still_works(kind):
    assert np.array_equal(launch(kind, NEGATE, "k", 1, 64, [X, Y, N])[0], -np.arange(64))


@on_both
@pytest.mark.parametrize("body", ANYWHERE)
def test_faults_that_both_devices_report(kind, body):
    with pytest.raises(DeviceFault, match=f"^kernel k: .*{ANYWHERE[body]}"):
        run(kind, body)
    assert_still_works(kind)


@pytest.mark.sim
@pytest.mark.parametrize("body", [body for body, message in SIMULATED.items() if message])
def test_faults_that_the_simulator_reports(body):
    with pytest.raises(DeviceFault, match=f"^kernel k: .*{SIMULATED[body]}"):
        run("cuda-sim", body)
    assert_still_works("cuda-sim")


@pytest.mark.sim
def test_an_endless_kernel_times_out(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("OPWIRE_KERNEL_TIMEOUT", "0.3")
        with pytest.raises(Timeout, match=r"after 0\.3 s.*OPWIRE_KERNEL_TIMEOUT"):
            run("cuda-sim", "for (volatile int always = 1; always;) {}")
        patch.setenv("OPWIRE_KERNEL_TIMEOUT", "soon")
        with pytest.raises(InvalidArgument, match="OPWIRE_KERNEL_TIMEOUT in seconds"):
            assert_still_works("cuda-sim")
    assert_still_works("cuda-sim")


@pytest.mark.sim
def test_endless_recursion_crashes_only_the_child():
    source = """__device__ int down(volatile int* n) { volatile int m = *n; return down(&m) + m; }
    __global__ void k(int* y) { *y = down(y); }"""
    with pytest.raises(DeviceFault, match="too deep a stack"):
        launch("cuda-sim", source, "k", 1, 1, [Out(1, "int32")])


@on_both
def test_too_much_static_shared_memory(kind):
    source = """__global__ void k(int* y) {
      __shared__ int s[13000];
      s[threadIdx.x] = 1; __syncthreads(); *y = s[*y];
    }"""
    with pytest.raises((CompileError, InvalidArgument), match="shared"):
        launch(kind, source, "k", 1, 1, [Out(1, "int32", 0)])


@on_both
@pytest.mark.parametrize(
    ("source", "name", "message"),
    [
        ("#include <math.h>\n\n__global__ void k() {\n  oops = 1;\n}", "k", r"\.cu[:(]4\b.*oops"),
        ("__global__ void k() {\n  int i = 0\n}", "k", r"kernel\.cu[:(][23]\b"),
        ("__global__ void k() { // }\n  if (1) {\n}", "k", "cu:1: .*never closed"),
        ('#include "own.h"\n__global__ void k() { own(); }', "k", "left out: own.h.*headers="),
        ("__global__ void relu() {}", "rleu", "defines relu; did you mean 'relu'"),
        ("template <class T> __global__ void k(T*) {}", "k", "template arguments"),
        ("template <class T> __global__ void k() {\n T::oops(); }", "k<int>", r"\.cu[:(]2\b"),
        ("__host__ void f() {}\n__global__ void k() { f(); }", "k", "f, at kernel.cu:1, .*host"),
        ("__device__ int absent();\n__global__ void k() { absent(); }", "k", "absent"),
        ("__device__ void k() {}\n__global__ void other() {}", "k", "no __global__ function"),
        ("", "k", "no __global__ function"),
    ],
)
def test_compile_errors(kind, source, name, message):
    with pytest.raises(CompileError, match=f"(?s)^kernel {name}: .*({message})") as caught:
        launch(kind, source, name, 1, 1, [])
    assert len(str(caught.value)) < 1500


@on_both
@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([X, Y], r"expected 3 arguments, got 2.*\(const float32\*, float32\*, int32\)"),
        ([X, Y, np.int64(64)], "argument 2: expected a NumPy scalar of int32, got the int64"),
        ([X, Y, np.float32(64)], "argument 2: expected a NumPy scalar of int32"),
        ([X, Y, np.uint32(2**31)], "argument 2: expected a value that fits int32"),
        ([X, Y, np.array(64, np.int32)], "argument 2: .*got an array"),
        ([X, Y, 64], r"argument 2: .*np\.int32"),
        ([X, np.int64(0), N], "argument 1: expected an array or an Out"),
        ([X.astype("f8"), Y, N], "argument 0: expected a buffer of float32, got .* float64"),
        ([X, Out(64, "int32"), N], "argument 1: expected a buffer of float32"),
        ([Y, X, N], "argument 0: expected an input array"),
        ([X, "y", N], "argument 1: expected an array, an Out or a NumPy scalar"),
        ([X, Y, None], "argument 2: expected a NumPy scalar of int32, got None"),
        ([X, Out(1, "int8", 128), N], "fill that int8 can hold"),
        ([X, Out(1, "int8", float("nan")), N], "fill that int8 can hold"),
        ([X, Out(1, "float32", "0"), N], "fill that float32 can hold"),
    ],
)
def test_arguments_that_do_not_fit(kind, args, message):
    with pytest.raises(InvalidArgument, match=message):
        launch(kind, NEGATE, "k", 1, 64, args)


@on_both
def test_the_two_half_types_are_told_apart(kind):
    source = "#include <cuda_fp16.h>\n__global__ void k(const half*) {}"
    with pytest.raises(InvalidArgument, match="buffer of float16, got an array of bfloat16"):
        launch(kind, source, "k", 1, 1, [np.ones(1, BFLOAT16)])
    with pytest.raises(UnsupportedDtype, match=r"argument 0: .*complex128"):
        launch(kind, source, "k", 1, 1, [np.ones(1, complex)])


@on_both
@pytest.mark.parametrize(
    ("field", "values"),
    [
        ("source", [None, b"text", "a\0b", "\ud800"]),
        ("name", [None, "", "k; int x", "k\n", "k<(>", "k)", "1k", "k" * 2000]),
        ("grid", [(), (1, 1, 1, 1), (1.0,), (True,), (-1,), (2**31,), (1, 65536), "1", None]),
        ("block", [(0,), (1025,), (32, 32, 2), (1, 1, 65)]),
        ("shared_bytes", [-1, 1.5, 2**40, None]),
        ("args", [None, X, [N] * 10_000]),
        ("headers", ["a.h", {"a.h": b""}, {3: ""}, {'a"\n.h': ""}, {"a.h": "\0"}]),
        ("warn", [None, ["write"], [3], [["race"]]]),
        (
            "options",
            [
                ["-arch=native"],
                "-O3",
                None,
                [3],
                ["-I/etc"],
                ["-fplugin=x"],
                ["-DA\n"],
                ["--fmad=maybe"],
            ],
        ),
    ],
)
def test_malformed_jobs(kind, field, values):
    job = {"source": NEGATE, "name": "k", "grid": 1, "block": 64, "args": [X, Y, N]}
    for value in values:
        with pytest.raises(InvalidArgument, match=field):
            launch(kind, **{**job, field: value})
