// What only a GPU runs: tensor cores of two generations, cuda/std, pipelines and a grid's barrier.
#include <cooperative_groups.h>
#include <cub/block/block_radix_sort.cuh>
#include <cuda/std/tuple>
#include <cuda_fp16.h>
#include <cuda_pipeline.h>
#include <mma.h>

using namespace nvcuda;

__global__ void tile_product(const half* a, const half* b, float* c) {
  wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> left;
  wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::row_major> right;
  wmma::fragment<wmma::accumulator, 16, 16, 16, float> sum;
  wmma::fill_fragment(sum, 0.0f);
  wmma::load_matrix_sync(left, a, 16);
  wmma::load_matrix_sync(right, b, 16);
  wmma::mma_sync(sum, left, right, sum);
  wmma::store_matrix_sync(c, sum, 16, wmma::mem_row_major);
}

// Multiplies 64 x 16 ones by 16 x 8 ones, so that every sum is 16 in any layout.
__global__ void group_product(float* c) {
  __shared__ alignas(128) half ones[2048];
  for (int i = threadIdx.x; i < 2048; i += 128) ones[i] = 1.0f;
  asm volatile("fence.proxy.async;" ::: "memory");
  __syncthreads();
  uint64_t tile = (__cvta_generic_to_shared(ones) & 0x3FFFF) >> 4 | 8ULL << 16 | 16ULL << 32;
  float d[4] = {};
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  asm volatile(
      "wgmma.fence.sync.aligned;\n"
      "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %4, 1, 1, 1, 0, 0;\n"
      "wgmma.commit_group.sync.aligned;\n"
      "wgmma.wait_group.sync.aligned 0;"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"(tile) : "memory");
#endif
  for (int i = 0; i < 4; ++i) c[4 * threadIdx.x + i] = d[i];
}

__global__ void swap_pairs(const int* x, int* y) {
  auto [a, b] = cuda::std::make_tuple(x[2 * threadIdx.x], x[2 * threadIdx.x + 1]);
  y[2 * threadIdx.x] = b, y[2 * threadIdx.x + 1] = a;
}

__global__ void staged_copy(const int* x, int* y) {
  __shared__ int stage[64];
  __pipeline_memcpy_async(stage + threadIdx.x, x + threadIdx.x, sizeof(int));
  __pipeline_commit();
  __pipeline_wait_prior(0);
  y[threadIdx.x] = stage[threadIdx.x];
}

__global__ void sort_block(const int* x, int* y) {
  typedef cub::BlockRadixSort<int, 64, 1> Sort;
  __shared__ Sort::TempStorage storage;
  int keys[1] = {x[threadIdx.x]};
  Sort(storage).Sort(keys);
  y[threadIdx.x] = keys[0];
}

__global__ void reverse_grid(int* x) {
  cooperative_groups::grid_group grid = cooperative_groups::this_grid();
  int value = x[grid.size() - 1 - grid.thread_rank()];
  grid.sync();
  x[grid.thread_rank()] = value;
}
