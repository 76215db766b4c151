"""What files written for nvcc take for granted, of the standard library and of PyTorch."""

import ml_dtypes
import numpy as np
import pytest

from opwire_kernels.jobs import Out
from tests.cuda.devices import launch, on_both, through_nvrtc

SOURCE = r"""
#include <torch/extension.h>
#if !defined(__NVCC__) || !defined(__linux__) || TORCH_VERSION_MAJOR < 2
#error not supported
#endif
using std::count;
using std::is_same_v;
typedef unsigned long long u_int64_t;
constexpr auto MOST = std::numeric_limits<c10::Float8_e4m3fn>::max();

template <size_t... I> inline __device__ __forceinline__ int sum(std::index_sequence<I...>) {
  return (I + ...);
}

__global__ void k(float* y, c10::Float8_e4m3fn* small, at::Half* total) {
  static_assert(std::conjunction_v<std::is_convertible<int, float>, std::is_trivial<float>>);
  static_assert(!std::is_convertible_v<int*, float> && std::numeric_limits<int>::digits == 31);
  static_assert(is_same_v<std::make_unsigned_t<short>, unsigned short>);
  register ulong count = 0;
  for (uint_fast16_t step : {1, 2}) count += step;
  extern __shared__ float staged[1];
  [](float value) { staged[0] = value; }(offsetof(float4, z));
  y[0] = std::min(count, u_int64_t(9)) + max(int64_t(4), 2L);
  y[1] = staged[0] + std::max({1, 5, 2}) + sum(std::make_index_sequence<4>{});
  y[2] = c10::cuda::compat::sqrt(4.0f) + at::Half(0x3C00, at::Half::from_bits());
  small[0] = MOST, small[1] = 1.3f;
  atomicAdd(total, at::Half(2));
}
"""


@on_both
def test_they_give_the_right_values(kind):
    args = [Out(3, "float32"), Out(2, ml_dtypes.float8_e4m3fn), Out((), "float16", fill=1)]
    y, small, total = launch(kind, SOURCE, "k", 1, 1, args, shared_bytes=4)
    assert (y.tolist(), small.astype(np.float32).tolist(), total) == ([7, 19, 3], [448, 1.25], 3)


@pytest.mark.nvrtc
def test_nvrtc_takes_them():
    assert "st.global" in through_nvrtc(SOURCE, "k").ptx
