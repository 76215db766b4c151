"""Two softmax kernels that `allclose` cannot tell apart, and a validation that can.

Runs on the CUDA simulator, so it needs a C++ compiler and no GPU. To use a GPU, give its device:

    python examples/softmax_kernel.py [cuda]
"""

import sys

import numpy as np

import opwire as ow

SOUND = r"""
#include <math.h>

template <class Combine>
__device__ float block_reduce(float value, float identity, Combine combine) {
  __shared__ float per_warp[32];
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  for (int step = 16; step; step /= 2) value = combine(value, __shfl_xor_sync(~0u, value, step));
  if (lane == 0) per_warp[warp] = value;
  __syncthreads();
  value = lane < blockDim.x / 32 ? per_warp[lane] : identity;
  for (int step = 16; step; step /= 2) value = combine(value, __shfl_xor_sync(~0u, value, step));
  return value;
}

// One block for each row.
__global__ void softmax(const float* x, float* y, long long width) {
  x += blockIdx.x * width;
  y += blockIdx.x * width;

  float top = -INFINITY;
  for (long long i = threadIdx.x; i < width; i += blockDim.x) top = fmaxf(top, x[i]);
  top = block_reduce(top, -INFINITY, [](float a, float b) { return fmaxf(a, b); });

  float sum = 0;
  for (long long i = threadIdx.x; i < width; i += blockDim.x) sum += expf(x[i] - top);
  sum = block_reduce(sum, 0, [](float a, float b) { return a + b; });

  for (long long i = threadIdx.x; i < width; i += blockDim.x) y[i] = expf(x[i] - top) / sum;
}
"""

# The twin starts its maximum at 0. Any shift gives the same softmax, so it is right until a whole
# row is so far below 0 that the exponentials underflow.
TWIN = SOUND.replace("float top = -INFINITY;", "float top = 0;")


def candidate(place, source):
    def softmax(x, axis=-1):
        if x.size == 0:
            return np.empty_like(x)
        rows = np.moveaxis(np.atleast_1d(x), axis, -1)
        width = rows.shape[-1]
        args = [rows, ow.Out(rows.shape, x.dtype), np.int64(width)]
        threads = 32 if width <= 64 else 128
        (y,) = place.launch(source, "softmax", (x.size // width,), (threads,), args)
        return np.moveaxis(y, -1, axis).reshape(x.shape)

    return softmax


def main(device="cuda-sim"):
    x = np.random.default_rng(0).uniform(-1, 1, (64, 1000)).astype(np.float32)
    expected = np.exp(x) / np.exp(x).sum(axis=-1, keepdims=True)
    verdicts = {}
    with ow.place(device) as place:
        print(f"Running on {place.device}")
        for name, source in (("sound", SOUND), ("twin", TWIN)):
            softmax = candidate(place, source)
            report = ow.validate("softmax", candidate=softmax, dtypes=["float32"])
            verdicts[name] = np.allclose(softmax(x), expected), report.ok
            print(f"\n{name}: allclose on uniform inputs says {verdicts[name][0]}; opwire says:")
            print(report)
    return 0 if verdicts == {"sound": (True, True), "twin": (True, False)} else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
