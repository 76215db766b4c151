// A teaching sample: a sum in one pass, whose last block adds up the others' parts.
#include <iostream>
#include <vector>
#include <cooperative_groups.h>
#include <helper_cuda.h>
#include <helper_timer.h>
#include <thrust/device_vector.h>

using namespace std;
using namespace cooperative_groups;

const int THREADS = 64;
int n = 1 << 20;
StopWatch* timer = NULL;
__device__ unsigned finished = 0;
__constant__ float weights[2] = {1, 1};

template <class T> struct DynamicShared {
  __device__ operator T*() {
    extern __shared__ int words[];
    return (T*)words;
  }
};

template <class T> T total(const vector<T>& values) { return accumulate(values.begin(), values.end(), T()); }

__device__ float block_total(thread_group group, float* parts, float value) {
  for (int half = group.size() / 2; half; half /= 2) {
    parts[group.thread_rank()] = value;
    group.sync();
    if (group.thread_rank() < half) value += parts[group.thread_rank() + half];
    sync(group);
  }
  return value;
}

extern "C" __global__ void sum_once(const float* x, volatile float* parts, float* result, int n) {
  __shared__ bool is_last;
  float total = 0;
  for (int i = this_grid().thread_rank(); i < n; i += this_grid().size()) total += x[i] * weights[i % 2];
  total = block_total(this_thread_block(), DynamicShared<float>(), total);
  if (threadIdx.x == 0) {
    parts[blockIdx.x] = total;
    __threadfence();
    is_last = atomicInc(&finished, gridDim.x) == gridDim.x - 1;
  }
  __syncthreads();
  if (!is_last) return;
  total = threadIdx.x < min(gridDim.x, THREADS) ? parts[threadIdx.x] : 0;
  total = block_total(this_thread_block(), DynamicShared<float>(), total);
  if (threadIdx.x == 0) *result = total, finished = 0;
}

int main() try {
  thrust::device_vector<float> x(n, 1), parts(THREADS + 1);
  sum_once << <THREADS, THREADS, THREADS * sizeof(float) >> > (x.data().get(), parts.data().get(), parts.data().get() + THREADS, n);
  cout << parts[THREADS] << endl;
} catch (const exception& error) {
  return 1;
}
