// A library's back end: kernels made by macros, overloads, quantised blocks and host classes.
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <algorithm>
#include <iostream>
#include <memory>
#include "backend/context.h"

#define GROUP 32
#define GLUE_(a, b) a##b
#define GLUE(a, b) GLUE_(a, b)

extern "C" {
typedef struct {
  half scale;
  int8_t values[GROUP];
} quantised_group;
static_assert(sizeof(quantised_group) == sizeof(half) + GROUP, "there must be no padding");
enum rounding { ROUND_NONE, ROUND_DOWN = 4 };
const char* backend_name(void);
}

struct Affine {
  float scale;
  short shift;
  double limit;
  __host__ explicit Affine(const std::string& text) { std::istringstream(text) >> scale; }
  __device__ float operator()(float x) const { return fmin(x * scale + shift, limit); }
};

class Pool final : public Allocator {
 public:
  explicit Pool(size_t bytes) : free_{bytes}, blocks_{} { cudaMalloc(&base_, bytes); }
  ~Pool() override;

 private:
  size_t free_;
  std::vector<std::unique_ptr<char[]>> blocks_;
  void* base_ = nullptr;
};
Pool::~Pool() { cudaFree(base_); }
REGISTER_ALLOCATOR(Pool)

inline __host__ __device__ float2 operator*(float2 a, float b) { return {a.x * b, a.y * b}; }
std::ostream& operator<<(std::ostream& out, float2 a) { return out << a.x; }

#define ELEMENTWISE(name, T, ...)                                             \
  static __global__ void GLUE(name, _kernel)(const T* x, T* y, int n) {       \
    int i = blockIdx.x * blockDim.x + threadIdx.x;                            \
    if (i < n) y[i] = __VA_ARGS__;                                            \
  }                                                                           \
  void name(context& on, const T* x, T* y, int n) {                           \
    GLUE(name, _kernel)<<<(n + 255) / 256, 256, 0, on.stream()>>>(x, y, n);   \
  }
ELEMENTWISE(square, float, x[i] * x[i])
ELEMENTWISE(clip, float, fminf(fmaxf(x[i], -1), 1))

template <rounding R> static __global__ void dequantise(const void* __restrict__ raw, float2* y) {
  const auto& group = static_cast<const quantised_group*>(raw)[blockIdx.x];
  float2 pair = make_float2(group.values[2 * threadIdx.x], group.values[2 * threadIdx.x + 1]);
  y[blockIdx.x * GROUP / 2 + threadIdx.x] = pair * __half2float(group.scale);
  if constexpr (R == ROUND_DOWN) asm("trap;");
}
template __global__ void dequantise<ROUND_DOWN>(const void*, float2*);

__global__ void convert(const float* x, __nv_fp8_e4m3* y, Affine f);
__global__ void convert(const float* x, __nv_fp8_e4m3* y, Affine f) {
  y[threadIdx.x] = __nv_fp8_e4m3(f(x[threadIdx.x]));
}
__global__ void convert(const __nv_fp8x4_e5m2* x, float4* y) {
  y[threadIdx.x] = static_cast<float4>(x[threadIdx.x]);
}
