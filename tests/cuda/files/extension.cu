// A PyTorch extension: templates over dtypes, dispatch macros, accessors and bindings.
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/extension.h>

#include <optional>
#include <vector>

#include "../utils/dispatch.h"

using torch::Tensor;
using namespace torch::indexing;

namespace serving {
namespace {
template <typename T> __device__ __forceinline__ T swish(const T& x) {
  return (T)((float)x / (1.0f + expf((float)-x)));
}
}  // namespace

template <typename scalar_t, scalar_t (*ACTIVATE)(const scalar_t&)>
__global__ void gate_kernel(scalar_t* __restrict__ out, const scalar_t* __restrict__ in, int d) {
  const int64_t token = blockIdx.x;
  for (int64_t i = threadIdx.x; i < d; i += blockDim.x) {
    const scalar_t x = READ_ONLY(&in[token * 2 * d + i]), y = READ_ONLY(&in[token * 2 * d + d + i]);
    out[token * d + i] = x > -20 ? ACTIVATE(x) * y : scalar_t(0);
  }
}

template <typename scalar_t, std::enable_if_t<(sizeof(scalar_t) <= 8), int> = 0>
C10_LAUNCH_BOUNDS_1(1024)
__global__ void rms_kernel(scalar_t* x, const float epsilon, const int width) {
  using acc_t = at::acc_type<scalar_t, true>;
  using Reduce = cub::BlockReduce<typename Wide<scalar_t>::type, 1024>;
  __shared__ typename Reduce::TempStorage storage;
  __shared__ acc_t scale;
  acc_t squares = 0;
  x += blockIdx.x * width;
  for (int i = threadIdx.x; i < width; i += blockDim.x) squares += (acc_t)x[i] * x[i];
  squares = Reduce(storage).Reduce(squares, Add{}, blockDim.x);
  if (threadIdx.x == 0) scale = rsqrtf(squares / width + epsilon);
  __syncthreads();
  for (int i = threadIdx.x; i < width; i += blockDim.x) x[i] = x[i] * scale;
}
}  // namespace serving

template <typename scalar_t>
__global__ void column_sums(
    const torch::PackedTensorAccessor32<scalar_t, 2, torch::RestrictPtrTraits> x,
    torch::PackedTensorAccessor64<scalar_t, 1> sums) {
  CUDA_KERNEL_LOOP(i, x.size(0) * x.size(1)) {
    gpuAtomicAdd(&sums[i % x.size(1)], x[i / x.size(1)][i % x.size(1)]);
  }
}

std::vector<Tensor> gate(Tensor& out, Tensor& in, std::optional<Tensor> bias) {
  TORCH_CHECK(in.is_cuda(), "in must be on a GPU");
  const at::cuda::OptionalCUDAGuard guard(device_of(in));
  int d = in.size(-1) / 2;
  DISPATCH_FLOATS(in.scalar_type(), "gate", [&] {
#ifdef USE_ROCM
    dim3 block(std::min(d, 512));
#else
    dim3 block(std::min(d, 1024));
#endif
    serving::gate_kernel<scalar_t, serving::swish<scalar_t>>
        <<<in.numel() / in.size(-1), block, 0, at::cuda::getCurrentCUDAStream()>>>(
            out.data_ptr<scalar_t>(), in.data_ptr<scalar_t>(), d);
  });
  return {out};
}

TORCH_LIBRARY_IMPL(serving, CUDA, m) { m.impl("gate", &gate); }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("gate", &gate, R"(Gates it (in place})"); }
