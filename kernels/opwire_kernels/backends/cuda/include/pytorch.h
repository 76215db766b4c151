// What the kernels of PyTorch extensions use of its headers. It is read in the place of any of
// them, as if it were the user's own, so only what a kernel needs of it is compiled.
#pragma once

#define TORCH_VERSION_MAJOR 2
#define TORCH_VERSION_MINOR 8
#define TORCH_VERSION_PATCH 0
#define C10_DEVICE __device__
#define C10_HOST __host__
#define C10_HOST_DEVICE __host__ __device__
#define C10_ALWAYS_INLINE __forceinline__
#define C10_RESTRICT __restrict__
#define C10_WARP_SIZE 32
#define C10_LIKELY(condition) (condition)
#define C10_UNLIKELY(condition) (condition)
#define C10_LAUNCH_BOUNDS_1(threads) __launch_bounds__(threads)
#define C10_LAUNCH_BOUNDS_2(threads, blocks) __launch_bounds__(threads, blocks)
#define CUDA_KERNEL_ASSERT(condition) assert(condition)
#define CUDA_KERNEL_LOOP_TYPE(i, n, Index)                                          \
  for (int64_t opwire_at = blockIdx.x * (int64_t)blockDim.x + threadIdx.x,          \
               opwire_step = gridDim.x * (int64_t)blockDim.x;                       \
       opwire_at < (n); opwire_at += opwire_step)                                   \
    if (Index i = opwire_at; true)
#define CUDA_KERNEL_LOOP(i, n) CUDA_KERNEL_LOOP_TYPE(i, n, int)

// Two of one half type give that type, rounded. With a float or a double they give that, and an
// integer is first rounded to the half type.
#define OPWIRE_MIXED_OPERATOR(Name, sign, Other, Result)                                   \
  __device__ inline Result operator sign(Name a, Other b) { return (Result)a sign (Result)b; } \
  __device__ inline Result operator sign(Other a, Name b) { return (Result)a sign (Result)b; }
#define OPWIRE_HALF_OPERATOR(Name, sign)                                                     \
  __device__ inline Name operator sign(Name a, Name b) { return (float)a sign (float)b; }    \
  __device__ inline Name& operator sign##=(Name& a, Name b) { return a = a sign b; }         \
  __device__ inline float& operator sign##=(float& a, Name b) { return a sign##= (float)b; } \
  OPWIRE_MIXED_OPERATOR(Name, sign, float, float)                                            \
  OPWIRE_MIXED_OPERATOR(Name, sign, double, double)                                          \
  OPWIRE_MIXED_OPERATOR(Name, sign, int, Name) OPWIRE_MIXED_OPERATOR(Name, sign, int64_t, Name)
#define OPWIRE_HALF_COMPARISON(Name, sign)                                                   \
  __device__ inline bool operator sign(Name a, Name b) { return (float)a sign (float)b; }    \
  template <class T, class = typename std::enable_if<std::is_arithmetic<T>::value>::type>    \
  __device__ bool operator sign(Name a, T b) { return (float)a sign b; }                     \
  template <class T, class = typename std::enable_if<std::is_arithmetic<T>::value>::type>    \
  __device__ bool operator sign(T a, Name b) { return a sign (float)b; }
#define OPWIRE_HALF_TYPE(Name, Native, name)                                          \
  struct Name {                                                                       \
    unsigned short x;                                                                 \
    struct from_bits_t {};                                                            \
    __device__ static constexpr from_bits_t from_bits() { return {}; }                \
    Name() = default;                                                                 \
    __device__ constexpr Name(unsigned short bits, from_bits_t) : x(bits) {}          \
    __device__ Name(float value) : x(__##name##_as_ushort(__float2##name(value))) {}  \
    __device__ Name(const Native& value) : x(__##name##_as_ushort(value)) {}          \
    __device__ operator Native() const { return __ushort_as_##name(x); }              \
    __device__ operator float() const { return __##name##2float(__ushort_as_##name(x)); } \
  };                                                                                  \
  __device__ inline Name operator-(Name a) { return -(float)a; }                      \
  __device__ inline Name __ldg(const Name* at) { return *at; }                        \
  OPWIRE_HALF_OPERATOR(Name, +) OPWIRE_HALF_OPERATOR(Name, -)                         \
  OPWIRE_HALF_OPERATOR(Name, *) OPWIRE_HALF_OPERATOR(Name, /)                         \
  OPWIRE_HALF_COMPARISON(Name, <) OPWIRE_HALF_COMPARISON(Name, <=)                    \
  OPWIRE_HALF_COMPARISON(Name, >) OPWIRE_HALF_COMPARISON(Name, >=)                    \
  OPWIRE_HALF_COMPARISON(Name, ==) OPWIRE_HALF_COMPARISON(Name, !=)

// Unlike CUDA's conversion, PyTorch's does not saturate.
#define OPWIRE_BYTE_TYPE(Name, format)                                                       \
  struct Name {                                                                              \
    unsigned char x;                                                                         \
    struct from_bits_t {};                                                                   \
    __device__ static constexpr from_bits_t from_bits() { return {}; }                       \
    Name() = default;                                                                        \
    __device__ constexpr Name(unsigned char bits, from_bits_t) : x(bits) {}                  \
    __device__ Name(float value) : x(__nv_cvt_float_to_fp8(value, __NV_NOSAT, format)) {}    \
    __device__ operator float() const { return __half2float(__nv_cvt_fp8_to_halfraw(x, format)); } \
  };

namespace c10 {
OPWIRE_HALF_TYPE(Half, __half, half)
OPWIRE_HALF_TYPE(BFloat16, __nv_bfloat16, bfloat16)
OPWIRE_BYTE_TYPE(Float8_e4m3fn, __NV_E4M3)
OPWIRE_BYTE_TYPE(Float8_e5m2, __NV_E5M2)
namespace cuda { namespace compat {
using ::abs; using ::exp; using ::ceil; using ::copysign; using ::floor; using ::log;
using ::log1p; using ::max; using ::min; using ::pow; using ::sincos; using ::sqrt; using ::rsqrt;
using ::tan; using ::tanh; using ::normcdf;
} }
}  // namespace c10

#define OPWIRE_HALF_LIMITS(T, most, least, step)               \
  template <> struct numeric_limits<T> {                       \
    static constexpr bool is_integer = false, is_signed = true, has_infinity = true; \
    __device__ static T lowest() { return -most; }             \
    __device__ static T min() { return least; }                \
    __device__ static T max() { return most; }                 \
    __device__ static T epsilon() { return step; }             \
    __device__ static T infinity() { return INFINITY; }        \
    __device__ static T quiet_NaN() { return NAN; }            \
  };
namespace std {
OPWIRE_HALF_LIMITS(c10::Half, 65504.0f, 6.103515625e-5f, 9.765625e-4f)
OPWIRE_HALF_LIMITS(c10::BFloat16, 3.38953139e38f, FLT_MIN, 7.8125e-3f)
}  // namespace std

#define OPWIRE_BYTE_LIMITS(T, most, least, step)                            \
  template <> struct numeric_limits<T> {                                    \
    static constexpr bool is_integer = false, is_signed = true;             \
    __device__ static constexpr T lowest() { return {most | 128, {}}; }     \
    __device__ static constexpr T min() { return {least, {}}; }             \
    __device__ static constexpr T max() { return {most, {}}; }              \
    __device__ static constexpr T epsilon() { return {step, {}}; }          \
  };
namespace std {
OPWIRE_BYTE_LIMITS(c10::Float8_e4m3fn, 0x7E, 0x08, 0x20)
OPWIRE_BYTE_LIMITS(c10::Float8_e5m2, 0x7B, 0x04, 0x34)
}  // namespace std

namespace at {
using namespace c10;
namespace cuda { namespace detail {} }
namespace native { namespace memory {
template <class T, int N> struct alignas(sizeof(T) * N) aligned_vector { T val[N]; };
} }

template <class T, bool = (sizeof(T) < 4), bool = __is_class(T)> struct OpMathType {
  typedef T type;
};
template <class T> struct OpMathType<T, true, true> { typedef float type; };
template <class T> using opmath_type = typename OpMathType<T>::type;
template <class T, bool OnCuda> using acc_type = typename std::conditional<
    std::is_integral<T>::value && !std::is_same<T, bool>::value, int64_t, opmath_type<T>>::type;

template <class T> __device__ constexpr T ceil_div(T a, T b) { return (a + b - 1) / b; }
template <class T> __device__ constexpr T round_up(T a, T b) { return ceil_div(a, b) * b; }

// `launch` makes the packed one from an array: see `user/signature.py`.
template <class T> struct DefaultPtrTraits {};
template <class T> struct RestrictPtrTraits {};
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits,
          class Index = int64_t>
struct TensorAccessor {
  T* first;
  const Index *sizes, *strides;
  __device__ T* data() const { return first; }
  __device__ Index size(Index axis) const { return sizes[axis]; }
  __device__ Index stride(Index axis) const { return strides[axis]; }
  __device__ decltype(auto) operator[](Index i) const {
    typedef TensorAccessor<T, N - 1, Traits, Index> Part;
    if constexpr (N == 1) return first[i * *strides];
    else return Part{first + i * *strides, sizes + 1, strides + 1};
  }
};
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits,
          class Index = int64_t>
struct GenericPackedTensorAccessor {
  T* first;
  Index sizes[N], strides[N];
  __device__ T* data() const { return first; }
  __device__ Index size(Index axis) const { return sizes[axis]; }
  __device__ Index stride(Index axis) const { return strides[axis]; }
  __device__ decltype(auto) operator[](Index i) const {
    return TensorAccessor<T, N, Traits, Index>{first, sizes, strides}[i];
  }
};
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits,
          class Index = int64_t>
using PackedTensorAccessor = GenericPackedTensorAccessor<T, N, Traits, Index>;
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
using PackedTensorAccessor32 = GenericPackedTensorAccessor<T, N, Traits, int32_t>;
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
using PackedTensorAccessor64 = GenericPackedTensorAccessor<T, N, Traits, int64_t>;
}  // namespace at

namespace torch { using namespace at; }

template <class T> struct OpwireNative { typedef T Type; };
template <> struct OpwireNative<int64_t> { typedef unsigned long long Type; };
template <> struct OpwireNative<c10::Half> { typedef __half Type; };
template <> struct OpwireNative<c10::BFloat16> { typedef __nv_bfloat16 Type; };
template <class T, class Value> __device__ T gpuAtomicAdd(T* at, Value value) {
  typedef typename OpwireNative<T>::Type Native;
  Native term = T(value);
  return atomicAdd((Native*)at, term);
}
template <class T, class Value> __device__ void gpuAtomicAddNoReturn(T* at, Value value) {
  gpuAtomicAdd(at, value);
}
// Templates, so that a file's own overloads come first.
template <class = void> __device__ c10::Half atomicAdd(c10::Half* at, c10::Half value) {
  return gpuAtomicAdd(at, value);
}
template <class = void> __device__ c10::BFloat16 atomicAdd(c10::BFloat16* at, c10::BFloat16 value) {
  return gpuAtomicAdd(at, value);
}
