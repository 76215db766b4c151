/* A file that benchmarks itself: a reference on the CPU, several kernels, launchers and main.
   nvcc -O3 -lcublas training.cu -o training */
#include <assert.h>
#include <omp.h>
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include "common.h"
#include "common.h"
namespace cg = cooperative_groups;

void residual(float* out, const float* a, const float* b, int n) {
#pragma omp parallel for
  for (int i = 0; i < n; ++i) out[i] = a[i] + b[i];
}

__global__ void residual(real* out, const real* a, const real* b, long n) {
  long i = (blockIdx.x * blockDim.x + threadIdx.x) * Pack<real>::count;
  if (i >= n) return;
  Pack<real> x = load(a + i), y = load(b + i);
  for (int k = 0; k < x.count; ++k) x[k] = (real)((float)x[k] + (float)y[k]);
  store(out + i, x);
}

// One warp for each row. Spare warps leave before the barrier.
__global__ void __launch_bounds__(128)
normalise(float* __restrict__ out, float* mean, const float* x, const float* gain, int rows,
          int width) {
  extern __shared__ float gains[];
  cg::thread_block block = cg::this_thread_block();
  cg::thread_block_tile<32> warp = cg::tiled_partition<32>(block);
  int row = blockIdx.x * warp.meta_group_size() + warp.meta_group_rank();
  if (row >= rows) return;
  if (warp.meta_group_rank() == 0)
    for (int i = warp.thread_rank(); i < width; i += warp.size()) gains[i] = gain[i];
  block.sync();
  float sum = 0, squares = 0;
#pragma unroll 4
  for (int i = warp.thread_rank(); i < width; i += warp.size()) sum += x[row * width + i];
  float centre = cg::reduce(warp, sum, cg::plus<float>{}) / width;
  if (warp.thread_rank() == 0 && mean != nullptr) __stcs(mean + row, centre);
  for (int i = warp.thread_rank(); i < width; i += 32) squares += powf(x[row * width + i] - centre, 2);
  float scale = rsqrtf(cg::reduce(warp, squares, cg::plus<float>{}) / width + 1e-5f);
  for (int i = warp.thread_rank(); i < width; i += 32)
    out[row * width + i] = (x[row * width + i] - centre) * scale * gains[i];
}

// The simulator cannot run this one, which must not stand in the way of the others.
__global__ void lane_numbers(unsigned* out) {
  asm volatile("mov.u32 %0, %%laneid;" : "=r"(out[threadIdx.x]));
}

#if 0
It isn't finished: __global__ void faster(float* out {
#endif

void sum(int version, real* out, const real* a, const real* b, long n, cudaStream_t stream = 0) {
  switch (version) {
    case 1: residual<<<blocks_for(n, 256L), 256, 0, stream>>>(out, a, b, n); break;
    default: printf("no version %d\n", version), exit(1);
  }
  CHECK(cudaGetLastError());
}

int main(int argc, char** argv) {
  real* on_device;
  CHECK(cudaMalloc(&on_device, 1'000'000 * sizeof(real)));
  sum(argc > 1 ? atoi(argv[1]) : 1, on_device, on_device, on_device, 1000);
}
