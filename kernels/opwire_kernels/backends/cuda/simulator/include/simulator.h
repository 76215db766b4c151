// CUDA C++ for the host's compiler. It includes no system header: every unit pays to parse this.
#pragma once
#include "sim_abi.h"

#define __CUDACC__ 1
#define __CUDA_ARCH__ 800
#define __CUDA_ARCH_LIST__ 800
#define __CUDACC_VER_MAJOR__ 12
#define __CUDACC_VER_MINOR__ 0
#define CUDART_VERSION 12000
#define NULL __null
#ifdef OPWIRE_SIM_WATCH
// GCC reports no access for a struct that a call takes from memory, so calls are inlined.
#define __global__ __attribute__((flatten))
#else
#define __global__
#endif
#define __device__
#define __host__
#define __constant__
#define __managed__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __maxnreg__(registers)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__ __align__
#define __builtin_assume(condition) ((void)0)
// All fibers share one system thread, so this is static storage. It is also a segment of its
// own, which the runtime can find and poison.
#define __shared__ thread_local

#define OPWIRE_SIM_INLINE inline __attribute__((always_inline))
#define OPWIRE_SIM_UNCHECKED __attribute__((no_sanitize("thread", "undefined")))
#define OPWIRE_SIM_LINE int line = __builtin_LINE()

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  constexpr dim3(uint3 v) : x(v.x), y(v.y), z(v.z) {}
  constexpr operator uint3() const { return {x, y, z}; }
};

// Constant as each fiber sees them: the runtime restores them whenever it resumes one.
#pragma GCC visibility push(default)
extern const uint3 threadIdx __asm__(OPWIRE_SIM_PREFIX "opwire_sim_thread_index");
extern const uint3 blockIdx __asm__(OPWIRE_SIM_PREFIX "opwire_sim_block_index");
extern const dim3 blockDim __asm__(OPWIRE_SIM_PREFIX "opwire_sim_block_size");
extern const dim3 gridDim __asm__(OPWIRE_SIM_PREFIX "opwire_sim_grid_size");
extern const unsigned opwire_sim_lane;
// As in CUDA, this is no constant expression.
extern const int warpSize __asm__(OPWIRE_SIM_PREFIX "opwire_sim_warp_size");
extern "C" int printf(const char*, ...);
#pragma GCC visibility pop

#ifdef __clang__
#define OPWIRE_SIM_CONSTANT_START __attribute__((require_constant_initialization))
#else
#define OPWIRE_SIM_CONSTANT_START __constinit
#endif
typedef struct CUstream_st* cudaStream_t;
// NVRTC has this built in, and `for (int i : {1, 2})` needs it.
namespace std {
template <class T> class initializer_list {
  const T* first_;
  size_t count_;
  constexpr initializer_list(const T* first, size_t count) : first_(first), count_(count) {}

 public:
  constexpr initializer_list() : first_(nullptr), count_(0) {}
  constexpr size_t size() const { return count_; }
  constexpr const T* begin() const { return first_; }
  constexpr const T* end() const { return first_ + count_; }
};
}  // namespace std
namespace nvcuda::wmma {}
// This takes the place of an `asm` statement, and is an error unless the compiler can drop it.
void opwire_sim_inline_ptx() __attribute__((error("this is inline PTX")));

#define __trap() opwire_sim_fault(0, __LINE__, "the kernel called __trap()")
#ifdef NDEBUG
#define assert(...) ((void)0)
#else
#define assert(...) \
  ((__VA_ARGS__) ? (void)0 : opwire_sim_fault(0, __LINE__, "assertion `%s` failed", #__VA_ARGS__))
#endif

namespace opwire_sim {
template <class T> struct Same { typedef T Type; };

template <class To, class From> OPWIRE_SIM_INLINE To bits_as(From from) {
  To to{};
  __builtin_memcpy((void*)&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}

template <int... I> struct Indices {};
template <int N, int... I> struct Count : Count<N - 1, N - 1, I...> {};
template <int... I> struct Count<0, I...> { typedef Indices<I...> Type; };

// Instantiated once per signature, not per kernel.
template <class Indices, class... P> struct Caller;
template <int... I, class... P> struct Caller<Indices<I...>, P...> {
  static constexpr unsigned sizes[] = {sizeof(P)..., 0};
  OPWIRE_SIM_UNCHECKED static void invoke(const Entry* entry, void** arguments) {
    (*(void (*const*)(P...))entry->kernel)(*(P*)arguments[I]...);
  }
};

static void* shared() {
  static thread_local char anchor;
  return &anchor;
}

template <class... P> constexpr Entry opwire_entry_for(void (*const* kernel)(P...)) {
  typedef Caller<typename Count<sizeof...(P)>::Type, P...> Call;
  return {Call::sizes, Call::invoke, kernel, shared};
}
}  // namespace opwire_sim

#define OPWIRE_SIM_EXPORT(symbol, ...)                                              \
  static constexpr auto symbol##_pointer = &__VA_ARGS__;                            \
  extern "C" __attribute__((visibility("default"))) const opwire_sim::Entry symbol = \
      opwire_sim::opwire_entry_for(&symbol##_pointer);

#include "sim_checks.h"
#include "sim_vectors.h"
#include "sim_maths.h"
#include "sim_intrinsics.h"
#include "sim_threads.h"

#ifdef OPWIRE_SIM_WATCH
// CUDA allows `__shared__ alignas(16) float x[4]`. The host allows only an attribute there.
namespace opwire_sim {
template <size_t Bytes> constexpr size_t alignment() { return Bytes; }
template <class T> constexpr size_t alignment() { return alignof(T); }
}  // namespace opwire_sim
#define alignas(...) __attribute__((aligned(opwire_sim::alignment<__VA_ARGS__>())))
#endif
