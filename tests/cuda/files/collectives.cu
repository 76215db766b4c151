// Each row of the result is one of the collectives of CUB or of cooperative groups.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cub/block/block_load.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>
namespace cg = cooperative_groups;

constexpr int THREADS = 96;

struct Larger {
  __device__ int operator()(int a, int b) const { return max(a, b); }
};
struct RunningTotal {
  int total;
  __device__ int operator()(int more) { return (total += more) - more; }
};

__global__ void with_cub(const int* x, int (*y)[THREADS]) {
  using Pair = cub::KeyValuePair<int, int>;
  using Scan = cub::BlockScan<int, THREADS>;
  __shared__ union {
    cub::BlockReduce<int, THREADS>::TempStorage reduce;
    cub::BlockReduce<Pair, THREADS>::TempStorage best;
    Scan::TempStorage scan;
  } block;
  __shared__ cub::WarpReduce<int, 16>::TempStorage halves[THREADS / 16];
  __shared__ cub::WarpScan<int>::TempStorage warps[THREADS / 32];
  int t = threadIdx.x, value = x[t], items[2];

  int sum = cub::BlockReduce<int, THREADS>(block.reduce).Sum(value, 70);
  __syncthreads();
  Pair best = cub::BlockReduce<Pair, THREADS>(block.best).Reduce({t, value}, cub::ArgMax());
  y[0][t] = t ? 0 : sum, y[1][t] = t ? 0 : best.key;
  __syncthreads();
  Scan(block.scan).ExclusiveSum(value, y[2][t], y[3][t]);
  __syncthreads();
  Scan(block.scan).ExclusiveScan(value, y[4][t], 3, Larger());
  __syncthreads();
  cub::BlockLoad<int, THREADS, 2>().Load(x, items, THREADS, 1);
  RunningTotal running = {100};
  Scan(block.scan).InclusiveSum(items, items, running);
  cub::BlockStore<int, THREADS, 2>().Store(y[5], items);
  int largest = cub::WarpReduce<int, 16>(halves[t / 16]).Reduce(value, Larger());
  y[7][t] = t % 16 ? 0 : largest;
  cub::WarpScan<int>(warps[t / 32]).ExclusiveSum(value, y[8][t], y[9][t]);
}

__global__ void with_groups(const int* x, int (*y)[THREADS]) {
  auto block = cg::this_thread_block();
  auto warp = cg::tiled_partition<32>(block);
  cg::thread_block_tile<8> eight = cg::tiled_partition<8>(warp);
  int t = block.thread_rank(), value = x[t];
  y[0][t] = cg::reduce(eight, value, cg::greater<int>());
  y[1][t] = cg::inclusive_scan(warp, value);
  y[2][t] = cg::exclusive_scan(eight, value, cg::plus<int>());
  y[3][t] = eight.shfl(make_int4(0, 0, 0, value), 2).w + eight.shfl_down(t, 3) + eight.shfl_xor(t, 1);
  y[4][t] = eight.ballot(t % 2) + 1000 * eight.meta_group_rank() + 10000 * warp.meta_group_size();
  y[5][t] = cg::reduce(cg::binary_partition(warp, t % 2), value, cg::plus<int>());
  y[6][t] = cg::tiled_partition(block, 4).thread_rank() + warp.any(t == 40);
}
