"""Sound kernels in the styles that people write (model-written), each with its right answer."""

from typing import NamedTuple

import ml_dtypes
import numpy as np
import scipy.special

from opwire_kernels.jobs import Out

BF16 = np.dtype(ml_dtypes.bfloat16)
RANDOM = np.random.default_rng(7)
X = RANDOM.standard_normal(1000).astype(np.float32)
ROWS = RANDOM.standard_normal((5, 300)).astype(np.float32)
A, B = (RANDOM.standard_normal(shape).astype(np.float32) for shape in ((37, 21), (21, 45)))
BYTES = RANDOM.integers(0, 256, 5000).astype(np.uint8)
CUBE = np.arange(3 * 5 * 7, dtype=np.int64).reshape(3, 5, 7)
HALF, BRAIN = X.astype(np.float16), X.astype(BF16)
N = np.int32(X.size)


class Sample(NamedTuple):
    source: str
    name: str
    grid: tuple
    block: tuple
    args: list
    expected: list
    keywords: dict = {}  # noqa: RUF012
    tolerance: float = 1e-5


def like(array):
    return Out(array.shape, array.dtype)


SAMPLES = {}

SAMPLES["standard headers"] = Sample(
    r"""
    #include <cuda_runtime.h>
    #include <math.h>
    #include <cstdint>
    #include "float.h"
    #include <stdio.h>
    #include <assert.h>
    #include <limits>
    #include <algorithm>
    typedef long long int64_t;
    __constant__ float table[2] = {1.0f, 0.5f};
    static __device__ __forceinline__ float cdf(float x) { return 1 + std::erf(x * M_SQRT1_2); }
    extern "C" __global__ void __launch_bounds__(256, 2)
    gelu(const float* __restrict__ x, float* __restrict__ y, const size_t n) {
      assert(n < INT_MAX && "too long");
      if (n == SIZE_MAX) printf("never %d\n", threadIdx.x);
      static_assert(sizeof(std::uint16_t) == 2, "");
      for (int64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
        float v = std::max(__ldg(x + i), -std::numeric_limits<float>::infinity());
        y[i] = isnan(v) ? NAN : fminf(max(table[1] * v * cdf(v), -INFINITY), FLT_MAX);
      }
    }""",
    *("gelu", (2,), (256,), [X, like(X), np.int64(X.size)]),
    [X * scipy.special.ndtr(X)],
)

SAMPLES["tiled matmul"] = Sample(
    """
    __global__ void matmul(const float* a, const float* b, float* c, int m, int n, int k) {
      __shared__ float left[TILE][TILE + 1], right[TILE][TILE];
      int row = blockIdx.y * TILE + threadIdx.y, column = blockIdx.x * TILE + threadIdx.x;
      float sum = 0;
      for (int t = 0; t < k; t += TILE) {
        int p = t + threadIdx.x, q = t + threadIdx.y;
        left[threadIdx.y][threadIdx.x] = row < m && p < k ? a[row * k + p] : 0;
        right[threadIdx.y][threadIdx.x] = q < k && column < n ? b[q * n + column] : 0;
        __syncthreads();
        #pragma unroll
        for (int i = 0; i < TILE; ++i) sum = fmaf(left[threadIdx.y][i], right[i][threadIdx.x], sum);
        __syncthreads();
      }
      if (row < m && column < n) c[row * n + column] = sum;
    }""",
    *("matmul", (3, 3), (16, 16), [A, B, like(A @ B), *np.int32([37, 45, 21])]),
    [A @ B],
    {"options": ["-DTILE=16", "-O3", "-use_fast_math", "--std=c++14", "-lineinfo"]},
)

SAMPLES["template with dynamic shared memory"] = Sample(
    """
    namespace ops {
    template <class T> struct Shared {
      __device__ inline operator T*() {
        extern __shared__ __align__(sizeof(T)) unsigned char raw[];
        return reinterpret_cast<T*>(raw);
      }
    };
    template <typename T, unsigned BLOCK> __global__ void sum(const T* x, T* total, int n) {
      T* part = Shared<T>();
      unsigned t = threadIdx.x, i = blockIdx.x * BLOCK + t;
      part[t] = i < n ? x[i] : T(0);
      __syncthreads();
      for (unsigned s = BLOCK / 2; s >= 32; s >>= 1) {
        if (t < s) part[t] += part[t + s];
        __syncthreads();
      }
      if (t >= 32) return;
      for (unsigned s = 16; s; s >>= 1) {
        if (t < s) part[t] += part[t + s];
        __syncwarp();
      }
      if (t == 0) atomicAdd(total, part[0]);
    }
    }""",
    *("ops::sum<double, 128>", (8,), (128,), [X.astype("f8"), Out((), "float64", fill=0), N]),
    [X.sum(dtype="f8")],
    {"shared_bytes": 128 * 8},
)

SAMPLES["block reduction by shuffles"] = Sample(
    """
    #include <cuda_fp16.h>
    #define FULL_MASK 0xffffffff
    template <class F> __inline__ __device__ float block_reduce(float v, float identity, F f) {
      static __shared__ float shared[32];
      int lane = threadIdx.x % warpSize, warp = threadIdx.x / warpSize;
      for (int d = 16; d > 0; d /= 2) v = f(v, __shfl_down_sync(FULL_MASK, v, d));
      if (lane == 0) shared[warp] = v;
      __syncthreads();
      float unset_beyond_the_last_warp = shared[lane];
      v = lane < blockDim.x / 32 ? unset_beyond_the_last_warp : identity;
      for (int d = 16; d > 0; d /= 2) v = f(v, __shfl_xor_sync(FULL_MASK, v, d, 32));
      return v;
    }
    __global__ void softmax(const half* x, __half* y, int width) {
      x += blockIdx.x * width, y += blockIdx.x * width;
      float top = -INFINITY, sum = 0;
      for (int i = threadIdx.x; i < width; i += blockDim.x) top = fmaxf(top, x[i]);
      top = block_reduce(top, -INFINITY, [](float a, float b) { return fmaxf(a, b); });
      for (int i = threadIdx.x; i < width; i += blockDim.x) sum += __expf((float)x[i] - top);
      sum = block_reduce(sum, 0, [](float a, float b) { return a + b; });
      for (int i = threadIdx.x; i < width; i += blockDim.x)
        y[i] = __float2half(__fdividef(expf(__half2float(x[i]) - top), sum));
    }""",
    *("softmax", (5,), (128,), [ROWS.astype("f2"), Out(ROWS.shape, "float16"), np.int32(300)]),
    [scipy.special.softmax(ROWS.astype("f2").astype("f4"), axis=1).astype("f2")],
    tolerance=1e-3,
)

SAMPLES["pairs of halves"] = Sample(
    """
    #include <cuda_bf16.h>
    __global__ void twice(const half2* a, const __nv_bfloat162* b, half* c, nv_bfloat16* d,
                          __half factor, __nv_bfloat16 other) {
      int i = blockIdx.x * blockDim.x + threadIdx.x;
      half2 zero = __float2half2_rn(0.f);
      reinterpret_cast<half2*>(c)[i] = __hmax2(__hfma2(a[i], __half2half2(factor), zero), zero);
      float2 wide = __bfloat1622float2(b[i] * __bfloat162bfloat162(other));
      __nv_bfloat162 back = __floats2bfloat162_rn(wide.x, wide.y);
      d[2 * i] = __low2bfloat16(back) > (nv_bfloat16)0 ? back.x : __float2bfloat16(0);
      d[2 * i + 1] = __hgt(back.y, CUDART_ZERO_BF16) ? __high2bfloat16(back) : nv_bfloat16(0.0);
    }""",
    *("twice", (5,), (100,), [HALF, BRAIN, like(HALF), like(BRAIN), np.float16(3), BF16.type(3)]),
    [np.maximum(HALF * np.float16(3), 0), np.maximum(BRAIN * BF16.type(3), BF16.type(0))],
    tolerance=0,
)

SAMPLES["vectors over plain buffers"] = Sample(
    """
    struct __align__(16) Four { float v[4]; };
    enum Mode { COPY, NEGATE };
    __global__ void move(const float4* a, const void* b, const uint4* c, Four* y, Mode m, bool on) {
      float4 p = a[threadIdx.x], q = static_cast<const float4*>(b)[threadIdx.x];
      Four r;
      memcpy(&r, c + threadIdx.x, sizeof r);
      float4 sum = make_float4(p.x + q.x, p.y + q.y, p.z + q.z, p.w + q.w);
      for (int i = 0; i < 4; ++i) r.v[i] += (m == NEGATE && on ? -1 : 1) * (&sum.x)[i];
      y[threadIdx.x] = r;
    }""",
    *("move", (1,), (250,), [X, X, X, like(X), np.int32(1), np.True_]),
    [-X],
)

SAMPLES["histogram"] = Sample(
    """
    extern __shared__ unsigned int bins[];
    __device__ float atomic_max(float* at, float value) {
      int old = *(int*)at, assumed;
      do {
        assumed = old;
        old = atomicCAS((int*)at, assumed, __float_as_int(fmaxf(value, __int_as_float(assumed))));
      } while (assumed != old);
      return __int_as_float(old);
    }
    __global__ void histogram(const uint8_t* x, unsigned* counts, float* top, bool* any, int n) {
      __shared__ int seen;
      if (threadIdx.x == 0) seen = 0;
      for (int i = threadIdx.x; i < 256; i += blockDim.x) bins[i] = 0;
      __syncthreads();
      for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += blockDim.x * gridDim.x) {
        atomicAdd(&bins[x[i]], 1);
        atomic_max(top, x[i]);
        if (x[i] > 100) seen |= 1;  // A race, but every thread writes the same value.
      }
      __syncthreads();
      for (int i = threadIdx.x; i < 256; i += blockDim.x) atomicAdd(counts + i, bins[i]);
      any[blockIdx.x] = seen;
    }""",
    *("histogram", (3,), (96,)),
    [BYTES, Out(256, "int32", 0), Out((), "float32", -np.inf), Out(3, "bool"), np.int32(5000)],
    [np.bincount(BYTES).astype("i4"), np.float32(255), np.ones(3, bool)],
    {"shared_bytes": 1024},
)

SAMPLES["three dimensions"] = Sample(
    """
    __global__ void reverse(const long long (*x)[5][7], int64_t* y) {
      dim3 at(blockIdx.x * blockDim.x + threadIdx.x, blockIdx.y * blockDim.y + threadIdx.y,
              blockIdx.z * blockDim.z + threadIdx.z);
      if (at.x < 7 && at.y < 5 && at.z < 3) y[(at.x * 5 + at.y) * 3 + at.z] = x[at.z][at.y][at.x];
    }""",
    *("reverse", (2, 2, 2), (4, 3, 2), [CUBE, like(CUBE.T)]),
    [CUBE.T],
)

LANES = np.arange(32)
SAMPLES["warp functions"] = Sample(
    """
    __global__ void warp(int (*y)[32]) {
      int lane = threadIdx.x, scan = lane;
      for (int d = 1; d < 32; d *= 2) {
        int below = __shfl_up_sync(~0u, scan, d);
        if (lane >= d) scan += below;
      }
      y[0][lane] = scan;
      y[1][lane] = __shfl_sync(~0u, lane, 3, 8);
      y[2][lane] = __shfl_down_sync(~0u, (double)lane, 2, 16);
      unsigned odd = __ballot_sync(~0u, lane & 1);
      y[3][lane] = lane & 1 ? __shfl_xor_sync(odd, lane, 2) : __popc(__ballot_sync(~odd, lane < 9));
      y[4][lane] = __any_sync(~0u, lane == 5) + 2 * __all_sync(~0u, lane) + __ffs(odd);
      y[5][lane] = __match_any_sync(~0u, lane / 4) >> (lane & 28);
      y[6][lane] = __reduce_add_sync(~0u, lane) + __reduce_max_sync(~0u, -lane - 1);
      y[7][lane] = __syncthreads_count(lane < 7) + __syncthreads_and(lane) + __syncthreads_or(lane);
      y[8][lane] = __activemask() >> lane & 1;
    }""",
    *("warp", (1,), (32,), [Out((9, 32), "int32")]),
    [
        np.int32(
            np.broadcast_arrays(
                *(LANES.cumsum(), LANES // 8 * 8 + 3, np.where(LANES % 16 < 14, LANES + 2, LANES)),
                *(np.where(LANES % 2, LANES ^ 2, 5), 3, 15, 495, 8, 1),
            )
        )
    ],
)

UNIT = np.linspace(0.01, 0.99, 64)
SAMPLES["maths"] = Sample(
    """
    __global__ void maths(const double* in, double (*y)[64]) {
      int t = threadIdx.x;
      double x = in[t], s, c;
      sincos(x, &s, &c);
      y[0][t] = erfinv(2 * x - 1), y[1][t] = normcdfinv(x), y[2][t] = erfcx(30 * x);
      y[3][t] = sinpi(7 * x) + cospi(5 * x), y[4][t] = rsqrt(x) + s * c + pow(x, 2) + exp10(x);
      y[5][t] = __float2int_rn(t + 0.5f) + __double2int_rd(-x) + min(t, 3) + abs(-t) + __clz(t);
      y[6][t] = sqrt((double)t) + pow(2.0f, t % 5) + fmax(x, 0.5) + __saturatef(t);
    }""",
    *("maths", (1,), (64,), [UNIT, Out((7, 64), "float64")]),
    [
        np.array(
            [
                scipy.special.erfinv(2 * UNIT - 1),
                scipy.special.ndtri(UNIT),
                scipy.special.erfcx(30 * UNIT),
                np.sin(7 * np.pi * UNIT) + np.cos(5 * np.pi * UNIT),
                UNIT**-0.5 + np.sin(2 * UNIT) / 2 + UNIT**2 + 10**UNIT,
                [round(t + 0.5) - 1 + min(t, 3) + t + 32 - t.bit_length() for t in range(64)],
                [t**0.5 + 2 ** (t % 5) + max(UNIT[t], 0.5) + min(t, 1) for t in range(64)],
            ]
        )
    ],
    tolerance=1e-12,
)
