// Shared by the training kernels: precision, packed loads, reductions and the host's checks.
#ifndef TRAINING_COMMON_H
#define TRAINING_COMMON_H
#include <stdio.h>
#include <stdlib.h>
#include <cublas_v2.h>
#include <cuda_runtime.h>

#if defined(USE_BF16)
typedef __nv_bfloat16 real;
#elif defined(USE_FP16) && CUDART_VERSION >= 11000
typedef half real;
#else
typedef float real;
#endif

cublasHandle_t handle;
static int width = 0;  // The host's, though kernels have parameters of this name.
extern cudaDeviceProp properties;

void check(cudaError_t status, const char* file, int line) {
  if (status == cudaSuccess) return;
  fprintf(stderr, "%s:%d: it didn't work: %s }\n", file, line, cudaGetErrorString(status));
  exit(1);
};
#define CHECK(call) check((call), __FILE__, __LINE__)

template <class T> __host__ __device__ constexpr T blocks_for(T n, T size) {
  return (n + size - 1) / size;
}

template <class T> struct alignas(16) Pack {
  static constexpr int count = sizeof(int4) / sizeof(T);
  T items[count];
  Pack() = default;
  __device__ explicit Pack(int4 bits) { memcpy(items, &bits, sizeof bits); }
  __device__ T& operator[](int i) { return items[i]; }
  __device__ int4 bits() const;
  void print() const { std::cout << items[0] << std::endl; }
};
template <class T> __device__ int4 Pack<T>::bits() const {
  int4 all;
  memcpy(&all, items, sizeof all);
  return all;
}
template <class T> __device__ Pack<T> load(const T* at) {
  return Pack<T>{__ldcs(reinterpret_cast<const int4*>(at))};
}
template <class T> __device__ void store(T* at, Pack<T> pack) {
  __stcs(reinterpret_cast<int4*>(at), pack.bits());
}

float* random_floats(size_t n) {
  float* values = (float*)malloc(n * sizeof(float));
  for (size_t i = 0; i < n; ++i) values[i] = rand() / (float)RAND_MAX;
  return values;
}
#endif
