"""Races, barriers and stray reads on the simulator: each fault beside sound kernels like it."""

import numpy as np
import pytest

import opwire as ow

pytestmark = pytest.mark.sim

X = np.random.default_rng(5).uniform(1, 2, 128).astype(np.float32)
T = np.arange(128)

# Two blocks of 64 threads. x is an input, and y, z and n start as zeros. A line is a statement's.
IN_STEP = (
    "s[t] = x[t]; __syncthreads(); volatile float* v = s;\n"
    "if (t < 32) for (int by = 32; by; by /= 2) v[t] += v[t + by];\n"
    "if (i == 0) y[0] = s[0];"
)
PAST_AN_ARRAY = "s[t] = x[i]; __syncthreads();\ny[i] = s[t + 1];"
WRITES_PAST = ["s[t + 1] = x[i];", "s[t] = 0; __syncthreads(); s[t + 1] += x[i];"]
FROM_ABSENT_LANES = "if (t < 8) y[i] = x[i] + __shfl_down_sync(0xff, x[i], 8);"
FAULTS = {
    **dict.fromkeys(WRITES_PAST, "{0}: .*out of bounds"),
    FROM_ABSENT_LANES: "undefined value: {0}: lane 0 shuffles from lane 8",
    IN_STEP: "missing barrier.* on {1}",
    PAST_AN_ARRAY: "{1}: index 64 is out of bounds",
    "y[0] += x[i];": r"race in global memory: thread 1 on {0} and thread 0 on {0} both .*atomic",
    "if (t == 0) y[0] += x[i];": "thread 0 of another block on {0} both update",
    "y[0] = fmaxf(y[0], x[i]);": "both update one value",
    "y[0] = x[i];": r"thread 1 writes flat index 0 of argument 1 on {0}, and thread 0 writes",
    "y[i] = x[i];\nz[i] = y[i ^ 1];": "writes flat index 1 .* on {0}, .* reads it on {1}|"
    "reads flat index 0 .* on {1}, .* writes it on {0}",
    "y[i] = x[i];\n__syncthreads();\nz[i] = y[i ^ 64];": "on {2}, .*another block .* on {0}",
    "y[i] = x[i]; __threadfence(); z[i] = y[i ^ 64];": "nothing to order the two blocks",
    "if (i < 127) y[i] = y[i + 1] + 1;": "race in global memory",
    "if (i == 0) y[0] = 0;\natomicAdd(y, x[i]);": "updates .* on {1}, .* writes it on {0}|"
    "writes .* on {0}, .* updates it on {1}",
    "atomicAdd(y, x[i]);\nz[i] = y[0];": "reads .* on {1}, .* updates it on {0}",
    "counter += 1; __syncthreads(); n[i] = counter;": "a __device__ variable",
    "((half*)y)[i / 2] = x[i];": "race in global memory",
    "((char*)n)[4 * i + 2] = 1;\n((int*)z)[i] = n[i ^ 1];": "race in global memory",
    "((float4*)y)[i / 4] = ((const float4*)x)[i % 32];": "race in global memory",
    "memcpy(y, x + i, sizeof *y);": "race in global memory",
    "s[t] = x[i];\natomicAdd(y, s[t ^ 32]);": "missing barrier.* on {1}, .* on {0}",
    "if (t < 32) s[0] = 7;\ny[i] = s[0]; atomicAdd(z, x[i]);": "missing barrier",
    "y[i] = x[i + 1];": r"{0}: read out of bounds, past the end of argument 0, at flat index 128 ",
    "y[i] = x[i - 1];": "{0}: read out of bounds, before the start .* at flat index -1 ",
    "float v = x[i + 1];\nif (i < 127) y[i] = v;": "{0}: read out of bounds",
    "z[i] = y[i + 1];": "read out of bounds, past the end of argument 1",
    "y[i] = first(((const half*)x)[2 * i + 2]);": "{0}: read out of bounds",
    "y[i] = __ldg((const float4*)x + i / 4 + 1).x;": "{0}: read out of bounds",
    "float v[3]; memcpy(v, x + i, sizeof v); y[i] = v[0];": "{0}: read out of bounds",
    "if (t < 9) __syncthreads(); else __syncthreads();": "divergent barrier",
    "for (int k = 0; k < t % 2; ++k) __syncthreads();\n__syncthreads();": "{1}: divergent barrier"
    ".* on {0}|{0}: divergent barrier.* on {1}",
}
SOUND = {
    "if (t >= 40) return; s[t] = x[i]; __syncthreads(); y[i] = s[39 - t];": np.where(
        T % 64 < 40, X[T // 64 * 64 + 39 - T % 64], 0
    ),
    "if (t % 2) { y[i] = __syncthreads_count(1); }": T % 2 * 32,
    "y[0] = 3; y[1] = y[0];": 3 * (T < 2),
    "y[0] = 3; atomicAdd(z, x[i]);": 3 * (T < 1),
    "z[i] = x[i]; __syncthreads(); y[i] = z[i ^ 63];": X[T ^ 63],
    "z[i] = x[i]; __syncwarp(); y[i] = z[i ^ 31];": X[T ^ 31],
    "((half*)z)[i] = i; ((char*)n)[i] = 1; y[i] = ((half*)z)[i];": T,
    "add_by_swapping(y, x[i]); atomicAdd(z, x[i]);": X.sum() * (T < 1),
    "if (i > n[0]) atomicMax(n, i); z[atomicAdd(n + 1, 1)] = i; y[i] = 1;": T * 0 + 1,
    "s[t] = x[i]; float v = s[t ^ 32]; if (n[0]) y[1] = v; atomicAdd(y, x[i]);": X.sum() * (T < 1),
    "if (atomicAdd(n, 1) == 127) n[0] = 0, y[0] = 5;": 5 * (T < 1),
    # A lock, and a block that waits for a flag of the one before it.
    "while (atomicCAS(n, 0, 1)) {} y[0] += i; __threadfence(); atomicExch(n, 0);": 8128 * (T < 1),
    "volatile int* flag = n; if (i == 0) { z[0] = 4; __threadfence(); *flag = 1; }"
    "if (i == 64) { while (!*flag) {} y[0] = z[0]; }": 4 * (T < 1),
    "if (i < 127) y[i] = x[i + 1];": [*X[1:], 0],
    "float* own = &s[2 * t]; if (t < 32) *own = 1, y[i] = *own;": 1 * (T % 64 < 32),
}
FAR = "y[i] = 1 + 0 * (int)x[i + 100000];z[i] = x[i + 100000];"
BODIES = [*FAULTS, *SOUND, FAR]
SOURCE = """#include <cuda_fp16.h>
__device__ int counter;
__device__ __noinline__ float first(half h) { return h; }
__device__ void add_by_swapping(float* at, float term) {
  int seen = *(int*)at, expected;
  do {
    expected = seen;
    seen = atomicCAS((int*)at, expected, __float_as_int(__int_as_float(expected) + term));
  } while (seen != expected);
}
__global__ void k(const float* x, float* y, float* z, int* n, int choice) {
  __shared__ float s[64];
  int t = threadIdx.x, i = blockIdx.x * 64 + t;
  switch (choice) {
"""
SOURCE += "".join(f"case {at}: {{\n{body}\n}} break;\n" for at, body in enumerate(BODIES)) + "}}"


def run(body, **keywords):
    """All the bodies are one kernel, so that they cost one compile."""
    outs = [ow.Out(128, dtype, fill=0) for dtype in ("float32", "float32", "int32")]
    args = [X, *outs, np.int32(BODIES.index(body))]
    return ow.place("cuda-sim").launch(SOURCE, "k", 2, 64, args, **keywords)[0]


def message(body):
    first = SOURCE.partition(f"\n{body}\n")[0].count("\n") + 2
    return FAULTS[body].format(*(rf"line {first + offset}\b" for offset in range(3)))


@pytest.mark.parametrize("body", FAULTS)
def test_a_fault_is_reported_with_its_lines(body):
    with pytest.raises(ow.DeviceFault, match=message(body)):
        run(body)


@pytest.mark.parametrize("body", SOUND)
def test_a_sound_kernel_raises_no_alarm(body):
    np.testing.assert_allclose(run(body), SOUND[body], rtol=1e-5)


@pytest.mark.parametrize(
    ("kind", "body", "first"),
    [
        ("race", "y[0] += x[i];", X.sum()),
        ("race", "y[0] = x[i];", X[-1]),
        ("race", IN_STEP, X[:64].sum()),
        ("read", "y[i] = x[i + 1];", X[1]),
        ("read", PAST_AN_ARRAY, X[1]),
        ("read", FROM_ABSENT_LANES, X[0]),
        ("barrier", "if (t < 9) __syncthreads(); else __syncthreads();", 0),
    ],
)
def test_warn_turns_only_its_own_kind_into_a_warning(kind, body, first):
    with pytest.warns(ow.KernelWarning, match=f"^kernel k: .*{message(body)}") as caught:
        assert run(body, warn=[kind])[0] == pytest.approx(first)
    assert [each.filename for each in caught] == [__file__]
    with pytest.raises(ow.DeviceFault, match=message(body)):
        run(body, warn=sorted({"race", "read", "barrier"} - {kind}))


@pytest.mark.parametrize("body", WRITES_PAST)
def test_a_write_past_an_array_is_no_read(body):
    with pytest.raises(ow.DeviceFault, match="out of bounds"):
        run(body, warn=["read"])


def test_a_far_read_can_be_warned_of_too():
    with pytest.warns(ow.KernelWarning, match="far past the end of argument 0"):
        assert run(FAR, warn=["read"])[0] == 1


def test_a_fault_in_a_header_names_the_header():
    header = "\n__device__ void add(float* at) {\n  *at += 1;\n}"
    source = '#include "add.cuh"\n__global__ void k(float* y) { add(y); }'
    with pytest.raises(ow.DeviceFault, match=r"on line 3 of add\.cuh and thread 0 on line 3 of"):
        ow.place("cuda-sim").launch(
            source, "k", 1, 2, [ow.Out(1, "float32", 0)], headers={"add.cuh": header}
        )
